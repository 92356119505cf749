//! Attaches a program that has loaded, and detaches it again. What it needs for that is made anew, and has no traffic.

use std::net::UdpSocket;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};

use kernbed_agent::{AnnotatedObject, Result, Target, record};
use libbpf_rs::{MapHandle, MapType, ProgramType, TC_INGRESS, TcHookBuilder, libbpf_sys};
use nix::errno::Errno;

use super::chatter::Chatter;
use super::libbpf::Program;
use super::load::Load;
use super::target;
use crate::guards::Cgroup;
use crate::net::Netns;
use crate::perf::PerfAttr;
use crate::sys;

const LOOPBACK: i32 = 1;
/// The iterators that must be told what to go through.
const ITERATORS_WITH_A_PARAMETER: [&str; 4] = ["bpf_map_elem", "bpf_sk_storage_map", "cgroup", "sockmap"];

/// What a program is attached to.
enum Place {
    /// A function, a tracepoint or the like, which libbpf reads from the title.
    InTitle,
    /// The function that it was loaded for.
    Target,
    Kprobe {
        function: String,
        at_return: bool,
    },
    Xdp,
    Tcx,
    TcFilter,
    Cgroup,
    Namespace,
    Socket,
    SocketMap,
    PerfEvent,
}

/// Fails the case if its program cannot be attached. Returns why that was not tried, if it was not.
pub fn check(load: &Load, settings: &AnnotatedObject) -> Result<Option<String>> {
    let (program, given, (file, line)) = (load.program(), settings.targets.get(&load.program), load.start());
    let (place, fd) = match (place_of(&program, given), load.fd()) {
        (Ok(place), Some(fd)) => (place, fd),
        (place, _) => return Ok(place.err()),
    };
    let is_named = matches!(place, Place::InTitle | Place::Target | Place::Kprobe { .. });
    if !is_named && settings.dropped_capabilities != 0 {
        return Ok(Some("making a place for it may take the capabilities that are dropped".into()));
    }
    let chatter = Chatter::collect();
    if let Err(errno) = attach(&program, fd, &place)? {
        let to = given.map_or(program.title(), Target::to_string);
        let advice = if is_named { target::advice(&program) } else { String::new() };
        // The one number that the kernel lets out, and that has no name outside it.
        let errno = if errno == Errno::UnknownErrno { "ENOTSUPP".into() } else { format!("{errno:?}") };
        record::fail(file, line, format_args!("it loads, and cannot be attached to {to} ({errno}){advice}"));
        chatter.take().lines().for_each(|line| println!("  {line}"));
    }
    Ok(None)
}

/// The error says why it has none.
fn place_of(program: &Program, given: Option<&Target>) -> Result<Place, String> {
    use ProgramType::*;
    let (title, function) = (program.title(), target::in_title(program));
    let variety = title.split(['/', '.']).next().unwrap_or_default();
    let is_kprobe = ["kprobe", "kretprobe"].contains(&title.split('/').next().unwrap_or_default());
    let unnamed = || Err(format!("its title {title} does not say to what"));
    let kprobe =
        |function: &str| Ok(Place::Kprobe { function: function.into(), at_return: variety == "kretprobe" });
    match (program.kind(), given) {
        (_, Some(Target::None)) => Err("its target is none".into()),
        _ if title.starts_with('!') => Err("its title starts with !".into()),
        (_, Some(Target::Function(function))) if is_kprobe => kprobe(function),
        (Lsm, _) if variety == "lsm_cgroup" => Ok(Place::Cgroup),
        (Tracing, _) if variety == "iter" && ITERATORS_WITH_A_PARAMETER.contains(&&function[..]) => unnamed(),
        (Tracing | Lsm | Ext, _) if program.has_another_title() => Ok(Place::Target),
        (Tracing | Lsm | Ext, _) => Ok(Place::InTitle),
        (Kprobe | Tracepoint | RawTracepoint | RawTracepointWritable, _)
            if target::is_placeholder(&function) =>
        {
            unnamed()
        }
        // A probe in a program of user space is written as FILE:FUNCTION.
        (Kprobe, _) if variety.starts_with('u') && !function.contains(':') => unnamed(),
        (Kprobe, _) if is_kprobe && program.has_another_title() => kprobe(&function),
        (Kprobe | Tracepoint | RawTracepoint | RawTracepointWritable, _) if !program.has_another_title() => {
            Ok(Place::InTitle)
        }
        (Xdp, _) if program.attach_type() == libbpf_sys::BPF_XDP => Ok(Place::Xdp),
        // libbpf takes `tc/ingress` for tcx too, and older loaders do not.
        (SchedCls, _) if variety == "tcx" => Ok(Place::Tcx),
        (SchedCls, _) if variety != "netkit" => Ok(Place::TcFilter),
        (
            CgroupSkb | CgroupSock | CgroupSockAddr | CgroupDevice | CgroupSysctl | CgroupSockopt | SockOps,
            _,
        ) => Ok(Place::Cgroup),
        (SkLookup | FlowDissector, _) => Ok(Place::Namespace),
        (SocketFilter, _) => Ok(Place::Socket),
        (SkSkb, _) if function.is_empty() => unnamed(),
        (SkSkb | SkMsg, _) => Ok(Place::SocketMap),
        (PerfEvent, _) => Ok(Place::PerfEvent),
        _ => Err(format!("kernbed has nothing to attach a program with the title {title} to")),
    }
}

/// The outer error is of making the place.
fn attach(program: &Program, fd: BorrowedFd, place: &Place) -> Result<nix::Result<()>> {
    let kind = program.attach_type();
    let needs_a_network = matches!(place, Place::Xdp | Place::Tcx | Place::TcFilter | Place::Socket);
    let _inside = needs_a_network.then(Netns::enter_new).transpose()?;
    Ok(match place {
        Place::InTitle => program.attach().map(drop),
        Place::Kprobe { function, at_return } => program.attach_kprobe(function, *at_return).map(drop),
        Place::Target => link(fd, 0, kind),
        Place::Xdp => set_xdp(fd.as_raw_fd()).and_then(|()| set_xdp(-1)),
        Place::Tcx => link(fd, LOOPBACK, kind),
        Place::TcFilter => {
            let mut hook = TcHookBuilder::new(fd).ifindex(LOOPBACK).hook(TC_INGRESS);
            hook.create().and_then(|_| hook.attach()).and_then(|_| hook.detach()).map_err(|_| Errno::last())
        }
        Place::Cgroup => hook(fd, Cgroup::new()?.as_fd(), kind),
        Place::Namespace => link(fd, Netns::new()?.as_fd().as_raw_fd(), kind),
        Place::Socket => filter(fd, &UdpSocket::bind("127.0.0.1:0")?),
        Place::SocketMap => {
            let options = libbpf_sys::bpf_map_create_opts {
                sz: size_of::<libbpf_sys::bpf_map_create_opts>() as _,
                ..Default::default()
            };
            hook(fd, MapHandle::create(MapType::Sockmap, None::<&str>, 4, 4, 1, &options)?.as_fd(), kind)
        }
        Place::PerfEvent => {
            let event = PerfAttr::software(libbpf_sys::PERF_COUNT_SW_CPU_CLOCK).disabled().open()?;
            event.set_bpf(&fd).map_err(|error| Errno::from_raw(error.errno().unwrap_or(libc::EINVAL)))
        }
    })
}

fn set_xdp(program: i32) -> nix::Result<()> {
    // SAFETY: the call takes numbers, and no options.
    sys::check(unsafe { libbpf_sys::bpf_xdp_attach(LOOPBACK, program, 0, std::ptr::null()) }).map(drop)
}

/// `to` is a descriptor or an interface's index, as `kind` has it.
fn link(program: BorrowedFd, to: i32, kind: u32) -> nix::Result<()> {
    // SAFETY: the call takes numbers and no options, and gives a new descriptor.
    unsafe { sys::new_fd(libbpf_sys::bpf_link_create(program.as_raw_fd(), to, kind, std::ptr::null())) }
        .map(drop)
}

fn hook(program: BorrowedFd, to: BorrowedFd, kind: u32) -> nix::Result<()> {
    let (program, to) = (program.as_raw_fd(), to.as_raw_fd());
    // SAFETY: the calls take numbers.
    unsafe {
        sys::check(libbpf_sys::bpf_prog_attach(program, to, kind, 0))?;
        sys::check(libbpf_sys::bpf_prog_detach2(program, to, kind)).map(drop)
    }
}

fn filter(program: BorrowedFd, socket: &UdpSocket) -> nix::Result<()> {
    let (value, len) = (program.as_raw_fd(), size_of::<i32>() as u32);
    // SAFETY: the call reads one number.
    let result = unsafe {
        libc::setsockopt(
            socket.as_raw_fd(),
            libc::SOL_SOCKET,
            libc::SO_ATTACH_BPF,
            (&raw const value).cast(),
            len,
        )
    };
    Errno::result(result).map(drop)
}
