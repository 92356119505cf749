//! Builds a `perf_event_attr`.

use libbpf_rs::libbpf_sys::{self, perf_event_attr};

use crate::tracepoint;
use kernbed_agent::Result;

const HW_BREAKPOINT_W: u32 = 2;
const HW_BREAKPOINT_RW: u32 = 3;
const HW_BREAKPOINT_X: u32 = 4;

/// Describes a perf event. Each method sets the field of `perf_event_attr` that it is named for.
#[derive(Clone, Copy)]
#[must_use]
pub struct PerfAttr(pub(crate) perf_event_attr);

macro_rules! flags {
    ($($(#[$doc:meta])* $name:ident => $setter:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(mut self) -> Self {
            self.0.$setter(1);
            self
        }
    )*};
}

impl PerfAttr {
    /// An event of any `type` and `config`.
    pub fn new(kind: u32, config: u64) -> Self {
        Self(perf_event_attr {
            type_: kind,
            size: size_of::<perf_event_attr>() as u32,
            config,
            ..Default::default()
        })
    }

    /// A hardware breakpoint on the instruction at `address`, such as `function as *const ()`.
    pub fn breakpoint(address: *const ()) -> Self {
        Self::hardware_break(HW_BREAKPOINT_X, address.addr(), crate::arch::THIS.breakpoint_len)
    }

    /// A hardware watchpoint on writes to `place`, which has 1, 2, 4 or 8 bytes and is aligned to its size.
    pub fn watch_writes<T>(place: *const T) -> Self {
        Self::hardware_break(HW_BREAKPOINT_W, place.addr(), size_of::<T>())
    }

    /// A hardware watchpoint on reads of and writes to `place`.
    pub fn watch_accesses<T>(place: *const T) -> Self {
        Self::hardware_break(HW_BREAKPOINT_RW, place.addr(), size_of::<T>())
    }

    /// A software event, such as `libbpf_sys::PERF_COUNT_SW_PAGE_FAULTS`.
    pub fn software(counter: u32) -> Self {
        Self::new(libbpf_sys::PERF_TYPE_SOFTWARE, counter.into())
    }

    /// The event of a tracepoint, named as in `"sched/sched_switch"`.
    #[track_caller]
    pub fn tracepoint(name: &str) -> Result<Self> {
        Ok(Self::new(libbpf_sys::PERF_TYPE_TRACEPOINT, tracepoint::read(name, "id")?.trim().parse()?))
    }

    fn hardware_break(kind: u32, address: usize, len: usize) -> Self {
        let mut attr = Self::new(libbpf_sys::PERF_TYPE_BREAKPOINT, 0);
        attr.0.bp_type = kind;
        attr.0.__bindgen_anon_3.bp_addr = address as u64;
        attr.0.__bindgen_anon_4.bp_len = len as u64;
        attr
    }

    /// Takes a sample at every `period`th event.
    pub fn sample_period(mut self, period: u64) -> Self {
        self.0.__bindgen_anon_1.sample_period = period;
        self
    }

    /// Puts the instruction pointer in each sample.
    pub fn sample_ip(mut self) -> Self {
        self.0.sample_type |= u64::from(libbpf_sys::PERF_SAMPLE_IP);
        self
    }

    /// How exact a sample's instruction pointer must be, from 0 to 3.
    pub fn precise_ip(mut self, level: u8) -> Self {
        self.0.set_precise_ip(level.into());
        self
    }

    /// What the `SIGTRAP` of [`Self::sigtrap`] carries.
    pub fn sig_data(mut self, data: u64) -> Self {
        self.0.sig_data = data;
        self
    }

    /// Sets any other field, in libbpf-rs's own form of the structure.
    pub fn with(mut self, change: impl FnOnce(&mut perf_event_attr)) -> Self {
        change(&mut self.0);
        self
    }

    flags! {
        /// The threads and processes that are started later count too.
        inherit => set_inherit,
        /// With [`Self::inherit`], only the threads do.
        inherit_thread => set_inherit_thread,
        /// The event starts switched off.
        disabled => set_disabled,
        /// The event is never multiplexed out.
        pinned => set_pinned,
        /// What happens in the kernel does not count.
        exclude_kernel => set_exclude_kernel,
        /// What happens in the hypervisor does not count.
        exclude_hv => set_exclude_hv,
        /// Each sample raises `SIGTRAP` in the thread that caused it. This needs [`Self::remove_on_exec`].
        sigtrap => set_sigtrap,
        /// `exec` removes the event.
        remove_on_exec => set_remove_on_exec,
    }
}
