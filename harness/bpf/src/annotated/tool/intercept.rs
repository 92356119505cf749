//! Holds a command up whenever it is about to load a BPF program, by way of seccomp's notifications.

use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::process::{Child, Command};
use std::time::{Duration, Instant};

use libbpf_rs::libbpf_sys::BPF_PROG_LOAD;
use libc::{
    BPF_ABS, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W, seccomp_data, seccomp_notif, seccomp_notif_resp,
    sock_filter,
};
use nix::errno::Errno;

use crate::sys;

nix::ioctl_readwrite!(receive, b'!', 0, seccomp_notif);
nix::ioctl_readwrite!(send, b'!', 1, seccomp_notif_resp);

pub struct Listener(OwnedFd);

/// A call that waits until this is dropped.
pub struct HeldCall<'a> {
    listener: &'a Listener,
    id: u64,
    pub thread: u32,
    /// The address and the length of its `union bpf_attr`.
    pub attributes: (u64, usize),
}

pub fn spawn(mut command: Command) -> io::Result<(Child, Listener)> {
    // The filter is of one thread and its children, so the loads of this process pass by it.
    let in_a_thread = move || Ok((install_filter()?, command.spawn()?));
    let spawned: io::Result<_> =
        std::thread::spawn(in_a_thread).join().map_err(|_| io::Error::other("it panicked"))?;
    spawned.map(|(listener, child)| (child, listener))
}

fn install_filter() -> nix::Result<Listener> {
    let step = |code: u32, k, jf| sock_filter { code: code as u16, jt: 0, jf, k };
    let read = |offset: usize| step(BPF_LD | BPF_W | BPF_ABS, offset as u32, 0);
    let mut steps = [
        read(std::mem::offset_of!(seccomp_data, nr)),
        step(BPF_JMP | BPF_JEQ, libc::SYS_bpf as u32, 3),
        read(std::mem::offset_of!(seccomp_data, args)),
        step(BPF_JMP | BPF_JEQ, BPF_PROG_LOAD, 1),
        step(BPF_RET, libc::SECCOMP_RET_USER_NOTIF, 0),
        step(BPF_RET, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let filter = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    // SAFETY: the call reads the filter, and gives a new descriptor.
    let listener = unsafe {
        let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER;
        sys::new_fd(
            libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const filter) as i32
        )
    };
    listener.map(Listener)
}

impl Listener {
    /// `None` if none has come in that `time`, or if the command has ended.
    pub fn next(&self, time: Duration) -> nix::Result<Option<HeldCall<'_>>> {
        let mut ready = [nix::poll::PollFd::new(self.0.as_fd(), nix::poll::PollFlags::POLLIN)];
        let start = Instant::now();
        nix::poll::poll(&mut ready, time.as_millis() as u16)?;
        if !ready[0].revents().is_some_and(|events| events.contains(nix::poll::PollFlags::POLLIN)) {
            // Once no process has the filter, the poll returns at once.
            std::thread::sleep(time.saturating_sub(start.elapsed()).min(Duration::from_millis(10)));
            return Ok(None);
        }
        // SAFETY: the structure is of plain numbers, and the kernel wants it zeroed.
        let (result, call) = unsafe {
            let mut call: seccomp_notif = std::mem::zeroed();
            (receive(self.0.as_raw_fd(), &raw mut call), call)
        };
        match result {
            // A signal has interrupted it meanwhile.
            Err(Errno::ENOENT | Errno::EINTR) => Ok(None),
            other => other.map(|_| {
                let attributes = (call.data.args[1], call.data.args[2] as u32 as usize);
                Some(HeldCall { listener: self, id: call.id, thread: call.pid, attributes })
            }),
        }
    }
}

impl Drop for HeldCall<'_> {
    fn drop(&mut self) {
        let mut answer = seccomp_notif_resp {
            id: self.id,
            val: 0,
            error: 0,
            flags: libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32,
        };
        // SAFETY: the call reads the answer. It fails if a signal has interrupted the other, which then comes again.
        let _ = unsafe { send(self.listener.0.as_raw_fd(), &raw mut answer) };
    }
}
