//! Serves a host folder to the guest over virtiofs.
//!
//! The server sets its umask, exits on a bad request and holds a descriptor for every file that
//! the guest knows, so each share gets a process. That process is the calling program again,
//! which [`ENTRY`] takes over before its `main`.

mod inode_numbers;
mod owners;
mod queues;
mod requests;
mod unnamed;

use std::io;
use std::io::Write;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::Duration;

use kernbed_kernels::child::{Tethered, memory_file};
use landlock::{ABI, AccessFs, PathBeneath, PathFd, Ruleset, RulesetAttr, RulesetCreatedAttr};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::socket::{self, AddressFamily, Backlog, SockFlag, SockType, UnixAddr};
use nix::unistd::{getegid, geteuid};
use vhost_user_backend::VhostUserDaemon;
use virtiofsd::filesystem::FileSystem;
use virtiofsd::passthrough::read_only::PassthroughFsRo;
use virtiofsd::passthrough::{CachePolicy, Config, PassthroughFs};
use virtiofsd::soft_idmap::cmdline::IdMap;
use vm_memory::{GuestMemoryAtomic, GuestMemoryMmap};

use self::queues::Queues;
use self::requests::Amended;
use crate::secrets::Hidden;

const ROLE: &str = "KERNBED_INTERNAL_SHARE";
const HIDDEN: &str = "KERNBED_INTERNAL_HIDDEN";
/// The bits of a mode that would let others on the host run a guest's file as the user.
pub const SET_ID: u32 = libc::S_ISUID | libc::S_ISGID;

/// With them, a `server` that root has started could make device nodes, and write to a set-id file that stays one.
pub fn drop_rights_of_root(server: &mut Command) {
    const CAP_FSETID: libc::c_ulong = 4;
    const CAP_MKNOD: libc::c_ulong = 27;
    // SAFETY: the closure makes two system calls, which take only numbers.
    unsafe {
        server.pre_exec(|| {
            libc::prctl(libc::PR_CAPBSET_DROP, CAP_FSETID);
            libc::prctl(libc::PR_CAPBSET_DROP, CAP_MKNOD);
            Ok(())
        })
    };
}

/// Starts a server for `dir`, which writes to `crowded` whenever it is short of descriptors.
/// Returns it, and the connection to hand to QEMU.
pub fn start(
    dir: &Path,
    writable: bool,
    hidden: &Hidden,
    crowded: io::PipeWriter,
) -> io::Result<(Tethered, OwnedFd)> {
    // The address is abstract, so anyone may connect. But the queue has room for one, and the
    // server accepts once: if we are not first, our own `connect` fails and nothing is served.
    let new_socket =
        |flags| socket::socket(AddressFamily::Unix, SockType::Stream, SockFlag::SOCK_CLOEXEC | flags, None);
    let (listener, connection) = (new_socket(SockFlag::empty())?, new_socket(SockFlag::SOCK_NONBLOCK)?);
    socket::bind(listener.as_raw_fd(), &UnixAddr::new_unnamed())?;
    socket::listen(&listener, Backlog::new(0)?)?;
    socket::connect(connection.as_raw_fd(), &socket::getsockname::<UnixAddr>(listener.as_raw_fd())?)?;

    let mut server = Command::new("/proc/self/exe");
    server.arg0("kernbed-share").env(ROLE, if writable { "rw" } else { "ro" }).current_dir(dir);
    let mut list = memory_file("hidden")?;
    list.write_all(&serde_json::to_vec(&hidden.entries)?)?;
    server.env(HIDDEN, format!("/proc/self/fd/{}", list.as_raw_fd())).stdin(listener).stdout(crowded);
    drop_rights_of_root(&mut server);
    // Keeps the linker from dropping the entry point along with an object file that nothing names.
    std::hint::black_box(&ENTRY);
    Ok((Tethered::spawn(server, vec![list.into()], libc::SIGKILL)?, connection))
}

#[used]
#[unsafe(link_section = ".init_array")]
static ENTRY: extern "C" fn() = {
    extern "C" fn entry() {
        let Some(role) = std::env::var_os(ROLE) else { return };
        // SAFETY: reads one number from the auxiliary vector.
        if unsafe { libc::getauxval(libc::AT_SECURE) } != 0 {
            // A set-id program must not take orders from its environment.
            return;
        }
        let result = serve(role == "rw");
        let _ = result.as_ref().inspect_err(|error| eprintln!("{error}"));
        // SAFETY: ends the process without running the host program's exit handlers.
        unsafe { libc::_exit(result.is_err().into()) }
    }
    entry
};

type Served = Result<(), Box<dyn std::error::Error>>;

fn serve(writable: bool) -> Served {
    let (_, most_files) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most_files, most_files)?;
    confine(writable)?;
    // A server that has lost one of its threads would leave the guest waiting for ever.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::abort()
    }));
    std::thread::spawn(move || watch_descriptors(most_files));
    let config = Config {
        root_dir: ".".into(),
        // Pages stay cached from one open to the next, and a changed file is noticed within a second.
        cache_policy: CachePolicy::Always,
        entry_timeout: Duration::from_secs(1),
        attr_timeout: Duration::from_secs(1),
        // It would hold a descriptor for every name that is listed.
        readdirplus: false,
        clean_noatime: true,
        // To `Amended`, which keeps it from the guest.
        announce_submounts: true,
        uid_map: Some(as_root(geteuid().as_raw())),
        gid_map: Some(as_root(getegid().as_raw())),
        guest_fd_limit: most_files.saturating_sub(32),
        ..Config::default()
    };
    if writable { run(PassthroughFs::new(config)?) } else { run(PassthroughFsRo::new(config)?) }
}

/// The guest keeps every file that it has looked at until its memory runs short, and each costs us
/// a descriptor. The library has no hook for that, so we look.
fn watch_descriptors(limit: u64) {
    loop {
        std::thread::sleep(Duration::from_millis(10));
        // A new descriptor gets the lowest free number, so all below it are in use.
        if !io::stdin()
            .as_fd()
            .try_clone_to_owned()
            .is_ok_and(|lowest| (lowest.as_raw_fd() as u64) < limit / 2)
        {
            let _ = nix::unistd::write(io::stdout(), b"!");
            std::thread::sleep(Duration::from_millis(100));
        }
    }
}

/// The user's files are root's in the guest, and whatever the guest makes is the user's.
fn as_root(id: u32) -> Vec<IdMap> {
    vec![
        IdMap::SquashGuest { from_guest: 0, to_host: id, count: u32::MAX },
        IdMap::Host { from_host: id, to_guest: 0, count: 1 },
    ]
}

/// Has the host's kernel refuse writes outside the share too, where it has Landlock.
fn confine(writable: bool) -> Served {
    let writes = AccessFs::from_write(ABI::V3);
    let mut rules = Ruleset::default().handle_access(writes)?.create()?;
    if writable {
        rules = rules.add_rule(PathBeneath::new(
            PathFd::new(".")?,
            writes & !(AccessFs::MakeChar | AccessFs::MakeBlock),
        ))?;
    }
    Ok(rules.restrict_self().map(drop)?)
}

fn run<F: FileSystem<Inode = u64, Handle = u64> + Send + Sync + 'static>(files: F) -> Served {
    let memory = GuestMemoryAtomic::new(GuestMemoryMmap::new());
    let hidden = serde_json::from_slice(&std::fs::read(std::env::var(HIDDEN)?)?)?;
    let backend = Arc::new(Queues::new(Amended::new(files, hidden), memory.clone()));
    let mut daemon =
        VhostUserDaemon::new("share".into(), backend, memory).map_err(|error| error.to_string())?;
    let mut listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?).into();
    daemon.start(&mut listener).map_err(|error| error.to_string())?;
    // It ends when QEMU does, which the daemon calls an error.
    let _ = daemon.wait();
    Ok(())
}
