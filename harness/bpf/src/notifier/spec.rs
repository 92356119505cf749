//! Describes a notifier.

use nix::errno::Errno;

use crate::kprobe::Kprobe;
use crate::uprobe::UprobeTarget;
use kernbed_agent::{During, Error, Result};

/// With its suffix, and without a NUL.
const MAX_NAME_BYTES: usize = 255;

#[derive(Clone, Debug)]
pub(super) enum Source {
    Tracepoint(String),
    Kprobe(Kprobe),
    Uprobe(UprobeTarget),
    Kretprobe(Kprobe),
}

/// One of a kretprobe's pair.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Half {
    Entry,
    Exit,
}

/// What a notifier is called and what it reports, for [`NotifierGroup::add`](super::NotifierGroup::add).
#[derive(Clone, Debug)]
#[must_use]
pub struct Notify {
    name: String,
    pub(super) source: Source,
    pub(super) token: u64,
    pub(super) pid: u32,
    pub(super) capture: bool,
    only: Option<Half>,
}

impl Notify {
    fn new(name: &str, source: Source) -> Self {
        Self { name: name.into(), source, token: 0, pid: 0, capture: false, only: None }
    }

    /// On a tracepoint, such as `"sched/sched_switch"`. Its arguments are the first six numbers and
    /// pointers in its record.
    pub fn tracepoint(name: &str, tracepoint: &str) -> Self {
        Self::new(name, Source::Tracepoint(tracepoint.into()))
    }

    /// On entry to a system call, such as `"openat"`.
    pub fn syscall(name: &str, syscall: &str) -> Self {
        Self::new(name, Source::Tracepoint(format!("syscalls/sys_enter_{syscall}")))
    }

    /// On entry to a kernel function.
    pub fn kprobe(name: &str, symbol: &str) -> Self {
        Self::new(name, Source::Kprobe(Kprobe::function(symbol)))
    }

    /// On entry to a function in user space, in any process that runs its file.
    pub fn uprobe(name: &str, target: &UprobeTarget) -> Self {
        Self::new(name, Source::Uprobe(target.clone()))
    }

    /// A pair on a kernel function: `NAME_entry` and `NAME_exit`, which are made and switched together.
    pub fn kretprobe(name: &str, symbol: &str) -> Self {
        Self::new(name, Source::Kretprobe(Kprobe::function(symbol)))
    }

    /// Makes only the `NAME_entry` of a kretprobe's pair.
    pub fn entry_only(self) -> Self {
        Self { only: Some(Half::Entry), ..self }
    }

    /// Makes only the `NAME_exit` of a kretprobe's pair.
    pub fn exit_only(self) -> Self {
        Self { only: Some(Half::Exit), ..self }
    }

    /// A number of the caller's, which each notification carries. The default is 0.
    pub fn token(self, token: u64) -> Self {
        Self { token, ..self }
    }

    /// Reports only what this process does. The default is every process.
    pub fn process(self, pid: u32) -> Self {
        Self { pid, ..self }
    }

    /// Has each notification carry the arguments, or on exit the return value.
    pub fn capture(self) -> Self {
        Self { capture: true, ..self }
    }

    /// The names on entry and on exit.
    #[track_caller]
    pub(super) fn names(&self) -> Result<[Option<String>; 2]> {
        let name = &self.name;
        let names = match self.source {
            Source::Kretprobe(_) => [(Half::Entry, "entry"), (Half::Exit, "exit")].map(|(half, suffix)| {
                self.only.is_none_or(|only| only == half).then(|| format!("{name}_{suffix}"))
            }),
            _ if self.only.is_some() => {
                return Err(Error::msg(format_args!(
                    "the notifier {name:.80} is no kretprobe, so it has no halves"
                )));
            }
            _ => [Some(name.clone()), None],
        };
        if name.is_empty()
            || name.contains('\0')
            || names.iter().flatten().any(|name| name.len() > MAX_NAME_BYTES)
        {
            let rule =
                format_args!("a notifier's name has 1 to {MAX_NAME_BYTES} bytes with its suffix, and no NUL");
            return Err(Errno::EINVAL).during(rule);
        }
        Ok(names)
    }
}
