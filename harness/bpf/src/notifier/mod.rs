//! Notifiers: a word from the kernel each time that something happens, with no BPF to write.

mod spec;

mod progs {
    include!(concat!(env!("OUT_DIR"), "/progs.rs"));
}

use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::Duration;

use libbpf_rs::skel::OpenSkel;
use libbpf_rs::{Link, MapHandle, MapType, libbpf_sys};

use self::progs::notifier::{NotifierSkel, types};
pub use self::spec::Notify;
use self::spec::Source;
use crate::object::skeleton;
use crate::object::{BufferReader, TypedMap};
use crate::perf::PerfAttr;
use crate::{sys, tracepoint};
use kernbed_agent::{During, Error, Result};

const DEFAULT_CAPACITY: usize = 10_000;
const MAX_CAPACITY: usize = 10_000_000;

/// One thing that happened.
#[derive(Clone, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub struct Notification {
    name: Arc<str>,
    /// What was given to [`Notify::token`].
    pub token: u64,
    /// The process that it happened in.
    pub pid: u32,
    /// The thread that it happened in.
    pub tid: u32,
    /// The CPU that it happened on.
    pub cpu: u32,
    /// When it happened, by `CLOCK_MONOTONIC`.
    pub time: Duration,
    /// The arguments, if this is an entry and they were asked for. A function's are six registers,
    /// however many it takes.
    pub args: Vec<u64>,
    /// The register that holds the return value, if this is an exit and it was asked for.
    pub returned: Option<u64>,
}

impl Notification {
    /// The notifier's name, with `_entry` or `_exit` for a kretprobe's.
    pub fn name(&self) -> &str {
        &self.name
    }
}

/// What is known of a notifier, and is kept for the notifications that outlast it.
struct Sender {
    names: [Arc<str>; 2],
    token: u64,
    /// How many arguments it captures, if it captures.
    args: Option<usize>,
}

/// Delivers the notifications of any number of notifiers, in order, through one descriptor.
///
/// ```no_run
/// # use std::time::Duration;
/// # use kernbed::{NotifierGroup, Notify};
/// let mut group = NotifierGroup::new()?;
/// let mut opens = group.add(Notify::kretprobe("open", "do_sys_openat2").capture())?;
/// opens.enable();
/// std::fs::File::open("/")?;
/// assert_eq!(group.next_within(Duration::from_secs(5))?.name(), "open_entry");
/// # Ok::<(), kernbed::Error>(())
/// ```
///
/// The descriptor is readable when the kernel holds notifications. A call that gives one may have
/// fetched more, so [`drain`](Self::drain) before you poll.
pub struct NotifierGroup {
    reader: BufferReader<types::notification>,
    ring: MapHandle,
    dropped: TypedMap<u32, u64>,
    senders: Vec<Sender>,
}

impl AsFd for NotifierGroup {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.reader.as_fd()
    }
}

impl NotifierGroup {
    /// A group with room for 10,000 notifications that have not been read.
    #[track_caller]
    pub fn new() -> Result<Self> {
        Self::with_capacity(DEFAULT_CAPACITY)
    }

    /// A group with room for at least `count` notifications, up to 10,000,000. Each takes 80 to 160 bytes.
    #[track_caller]
    pub fn with_capacity(count: usize) -> Result<Self> {
        if count > MAX_CAPACITY {
            return Err(Error::msg(format_args!(
                "a notifier group has room for {MAX_CAPACITY} at most, not {count}"
            )));
        }
        let record = size_of::<types::notification>() + libbpf_sys::BPF_RINGBUF_HDR_SZ as usize;
        let bytes = (count * record + 1).next_power_of_two().max(sys::page_size());
        let options = libbpf_sys::bpf_map_create_opts {
            sz: size_of::<libbpf_sys::bpf_map_create_opts>() as _,
            ..Default::default()
        };
        let create = |kind, name, key, value, entries| {
            MapHandle::create(kind, Some(name), key, value, entries, &options)
        };
        let ring = create(MapType::RingBuf, "notifications", 0, 0, bytes as u32)
            .during("making a notifier group")?;
        let dropped = create(MapType::Array, "dropped", 4, 8, 1).during("making a notifier group")?;
        Ok(Self {
            reader: BufferReader::new(&ring)?,
            ring,
            dropped: TypedMap::new(&dropped)?,
            senders: Vec::new(),
        })
    }

    /// Makes a notifier, which starts disabled. If one half of a pair cannot be made, neither is.
    #[track_caller]
    pub fn add(&mut self, notify: Notify) -> Result<Notifier> {
        let names = notify.names()?;
        let shown = |half: usize| {
            format!(
                "making the notifier {:.80}",
                names[half].as_ref().or(names[1].as_ref()).map_or("", |name| name)
            )
        };
        let fields = match &notify.source {
            Source::Tracepoint(name) if notify.capture => {
                Some(tracepoint::fields(&tracepoint::read(name, "format").during(shown(0))?))
            }
            _ => None,
        };
        let skeleton = self.load(&notify, fields.as_deref().unwrap_or_default()).during(shown(0))?;

        let (programs, mut links) = (&skeleton.progs, Vec::new());
        if names[0].is_some() {
            let link = match &notify.source {
                Source::Tracepoint(name) => PerfAttr::tracepoint(name)
                    .and_then(|attr| attr.open_for(-1, 0)?.attach(&programs.on_tracepoint)),
                Source::Kprobe(probe) | Source::Kretprobe(probe) => {
                    probe.open().and_then(|event| event.attach(&programs.on_entry))
                }
                Source::Uprobe(target) => programs
                    .on_entry
                    .attach_uprobe(false, -1, target.path(), target.offset())
                    .map_err(Error::from),
            };
            links.push(link.during(shown(0))?);
        }
        if let (Source::Kretprobe(probe), Some(_)) = (&notify.source, &names[1]) {
            let link = probe.clone().on_return().open().and_then(|event| event.attach(&programs.on_exit));
            links.push(link.during(shown(1))?);
        }
        let most = types::notification::default().values.len();
        let args = notify.capture.then(|| fields.map_or(most, |fields| fields.len().min(most)));
        self.senders.push(Sender {
            names: names.map(|name| name.unwrap_or_default().into()),
            token: notify.token,
            args,
        });
        Ok(Notifier { _links: links, skeleton })
    }

    fn load(&self, notify: &Notify, fields: &[tracepoint::Field]) -> Result<NotifierSkel<'static>> {
        let mut open = skeleton::open_skeleton::<progs::Notifier>()?;
        open.maps.notifications.reuse_fd(self.ring.as_fd())?;
        open.maps.dropped.reuse_fd(self.dropped.as_fd())?;
        let constants = open.maps.rodata_data.as_deref_mut().expect("the programs have constants");
        (constants.number, constants.only_pid) = (self.senders.len() as u32, notify.pid);
        constants.capture = notify.capture;
        for (place, field) in constants.fields.iter_mut().zip(fields) {
            *place = types::field { offset: field.offset, size: field.size, is_signed: field.signed.into() };
        }
        let on_tracepoint = matches!(notify.source, Source::Tracepoint(_));
        open.progs.on_tracepoint.set_autoload(on_tracepoint);
        open.progs.on_entry.set_autoload(!on_tracepoint);
        open.progs.on_exit.set_autoload(matches!(notify.source, Source::Kretprobe(_)));
        Ok(open.load()?)
    }

    /// The next notification. If none comes `within` that time, the error's `errno` is `ETIMEDOUT`.
    #[track_caller]
    pub fn next_within(&mut self, within: Duration) -> Result<Notification> {
        self.reader.next_within(within).map(|raw| self.explain(&raw))
    }

    /// Every notification that has not been read. It does not wait.
    #[track_caller]
    pub fn drain(&mut self) -> Result<Vec<Notification>> {
        Ok(self.reader.drain()?.iter().map(|raw| self.explain(raw)).collect())
    }

    /// How many notifications found the group full. With those delivered, that makes all that fired.
    ///
    /// The kernel does not fire a probe inside another, or inside a BPF program on the same CPU, nor
    /// a kretprobe in more calls at once than it has room for. Those count as neither.
    #[track_caller]
    pub fn dropped(&self) -> Result<u64> {
        self.dropped.get(0).map(Option::unwrap_or_default)
    }

    fn explain(&self, raw: &types::notification) -> Notification {
        let (sender, is_exit) = (&self.senders[raw.sender as usize / 2], raw.sender % 2 == 1);
        Notification {
            name: sender.names[usize::from(is_exit)].clone(),
            token: sender.token,
            pid: raw.pid,
            tid: raw.tid,
            cpu: raw.cpu,
            time: Duration::from_nanos(raw.time),
            args: raw.values[..sender.args.filter(|_| !is_exit).unwrap_or(0)].to_vec(),
            returned: sender.args.filter(|_| is_exit).map(|_| raw.values[0]),
        }
    }
}

/// A notifier, or a kretprobe's pair. Dropping it removes it from the kernel. What it has already
/// sent can still be read.
#[must_use = "dropping this removes the notifier"]
pub struct Notifier {
    _links: Vec<Link>,
    skeleton: NotifierSkel<'static>,
}

impl Notifier {
    /// Switches it on, both halves at one instant.
    pub fn enable(&mut self) {
        self.switch(1);
    }

    /// Switches it off.
    pub fn disable(&mut self) {
        self.switch(0);
    }

    fn switch(&mut self, value: u32) {
        let enabled = &mut crate::globals!(self.skeleton).enabled;
        // SAFETY: the pointer comes from a reference. The programs read the word on other CPUs.
        unsafe { std::sync::atomic::AtomicU32::from_ptr(enabled) }
            .store(value, std::sync::atomic::Ordering::SeqCst);
    }
}

impl Drop for Notifier {
    fn drop(&mut self) {
        // A forked child may hold its links for longer.
        self.disable();
    }
}
