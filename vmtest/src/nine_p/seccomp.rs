//! Has the host's kernel ask us before it carries out some of a child's system calls. That takes Linux 5.5.

use std::io::{self, IoSlice, IoSliceMut};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::Command;

use libc::{BPF_ABS, BPF_JEQ, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W, sock_filter};
use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer, SendAncillaryMessage,
    SendFlags,
};

// The requests of `linux/seccomp.h`.
const RECEIVE: libc::Ioctl = 0xc050_2100;
const SEND: libc::Ioctl = 0xc018_2101;
const SET_FLAGS: libc::Ioctl = 0x4008_2104;
/// The caller and we take turns on one processor, which from Linux 6.6 saves most of a call's delay.
const WAKE_UP_IN_TURN: libc::c_ulong = 1;
/// The places in a `seccomp_data`.
const NUMBER: u32 = 0;
const FIRST_ARGUMENT: u32 = 16;

pub struct Call {
    pub thread: u32,
    pub number: i64,
    pub args: [u64; 6],
}

pub enum Answer {
    /// The kernel carries it out.
    Go,
    /// It returns 0, and does nothing.
    Done,
    Fail(Errno),
}

/// `answer` is asked about each call of the numbers `always`, and about those `with_a_folder` whose first argument is
/// an open one.
pub fn watch(
    child: &mut Command,
    always: &[i64],
    with_a_folder: &[i64],
    answer: impl Fn(&Call) -> Answer + Send + 'static,
) -> io::Result<()> {
    let (filter, (ours, theirs)) = (filter(always, with_a_folder), UnixStream::pair()?);
    std::thread::spawn(move || receive_listener(&ours).map(|listener| serve(&listener, answer)));
    // SAFETY: the closure makes only system calls, and allocates nothing.
    unsafe { child.pre_exec(move || install(&filter, &theirs)) };
    Ok(())
}

fn filter(always: &[i64], with_a_folder: &[i64]) -> Vec<sock_filter> {
    let step = |code: u32, k: u32, jump: usize| sock_filter { code: code as u16, jt: jump as u8, jf: 0, k };
    let load = |place| step(BPF_LD | BPF_W | BPF_ABS, place, 0);
    let skip_if = |value, steps| step(BPF_JMP | BPF_JEQ | BPF_K, value, steps);
    let [allow, ask] =
        [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_USER_NOTIF].map(|it| step(BPF_RET | BPF_K, it, 0));

    let mut filter = vec![load(NUMBER)];
    for (place, number) in always.iter().chain(with_a_folder).enumerate() {
        let to_the_folder = always.len() + with_a_folder.len() - place;
        filter.push(skip_if(*number as u32, to_the_folder + if place < always.len() { 2 } else { 0 }));
    }
    filter.extend([allow, load(FIRST_ARGUMENT), skip_if(libc::AT_FDCWD as u32, 1), ask, allow]);
    filter
}

/// Runs in the child, and sends us the descriptor on which the kernel asks.
fn install(filter: &[sock_filter], to_parent: &UnixStream) -> io::Result<()> {
    nix::sys::prctl::set_no_new_privs()?;
    let program = libc::sock_fprog { len: filter.len() as u16, filter: filter.as_ptr().cast_mut() };
    let (mode, flags) = (libc::SECCOMP_SET_MODE_FILTER, libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    // SAFETY: the kernel only reads the program. The descriptor that it returns stays open until the `exec`.
    let listener = unsafe {
        BorrowedFd::borrow_raw(Errno::result(libc::syscall(libc::SYS_seccomp, mode, flags, &program))? as i32)
    };
    let (mut space, fds) = ([MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))], [listener]);
    let mut rights = SendAncillaryBuffer::new(&mut space);
    rights.push(SendAncillaryMessage::ScmRights(&fds));
    Ok(rustix::net::sendmsg(to_parent, &[IoSlice::new(b".")], &mut rights, SendFlags::empty()).map(drop)?)
}

fn receive_listener(from_child: &UnixStream) -> Option<OwnedFd> {
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut rights = RecvAncillaryBuffer::new(&mut space);
    rustix::net::recvmsg(from_child, &mut [IoSliceMut::new(&mut [0])], &mut rights, RecvFlags::CMSG_CLOEXEC)
        .ok()?;
    rights.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut fds) => fds.next(),
        _ => None,
    })
}

/// Returns when the child and all its children have gone.
fn serve(listener: &OwnedFd, answer: impl Fn(&Call) -> Answer) {
    // SAFETY: this request takes a number.
    unsafe { libc::ioctl(listener.as_raw_fd(), SET_FLAGS, WAKE_UP_IN_TURN) };
    loop {
        let mut fds = [PollFd::new(listener.as_fd(), PollFlags::POLLIN)];
        let _ = poll(&mut fds, PollTimeout::NONE);
        match fds[0].revents() {
            Some(events) if events.contains(PollFlags::POLLIN) => {}
            Some(events) if !events.contains(PollFlags::POLLHUP) => continue,
            _ => return,
        }
        let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
        let mut asked = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
        // SAFETY: the request writes a `seccomp_notif`. It fails if a signal has taken the caller away.
        if unsafe { libc::ioctl(listener.as_raw_fd(), RECEIVE, &mut asked) } < 0 {
            continue;
        }
        let (error, flags) =
            match answer(&Call { thread: asked.pid, number: asked.data.nr.into(), args: asked.data.args }) {
                Answer::Go => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
                Answer::Done => (0, 0),
                Answer::Fail(errno) => (-(errno as i32), 0),
            };
        let response = libc::seccomp_notif_resp { id: asked.id, val: 0, error, flags };
        // SAFETY: the request reads a `seccomp_notif_resp`.
        if unsafe { libc::ioctl(listener.as_raw_fd(), SEND, &response) } < 0 && Errno::last() == Errno::EINVAL
        {
            // The kernel is too old to go on with a call. Without us, each fails.
            return;
        }
    }
}
