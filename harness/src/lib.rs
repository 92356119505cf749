//! Kernel and BPF selftests that plain `cargo test` runs inside a real kernel, in a VM.
//!
//! A test binary has `harness = false`, and [`main!`] for its `main`. Each [`selftest`] in it runs
//! as root, in a process of its own, in the guest.
//!
//! ```no_run
//! use kernbed::prelude::*;
//!
//! #[selftest]
//! fn signals_arrive() -> Result<()> {
//!     let usr1 = Signals::count(libc::SIGUSR1)?;
//!     // SAFETY: the signal has a handler.
//!     ASSERT_OK!(unsafe { libc::raise(libc::SIGUSR1) }, "raise");
//!     ASSERT_EQ!(usr1.seen(), 1, "usr1_count");
//!     Ok(())
//! }
//!
//! kernbed::main!();
//! ```

mod agent;
mod annotated;
mod assert;
mod bpf;
mod error;
mod fixtures;
mod foreign;
pub mod kallsyms;
mod kprobe;
pub mod net;
mod notifier;
mod perf;
mod protocol;
mod registry;
mod requirement;
mod runner;
mod settings;
mod signals;
mod snapshots;
mod subtest;
mod sys;
mod tracepoint;
mod uprobe;

pub use bpf::{
    Attached, BufferReader, Event, Globals, Plain, TestRun, TypedMap, attach_all, rejection, test_run,
};
pub use error::{Error, Result};
pub use fixtures::{
    BpfPin, Capability, Cgroup, CpuPin, CuedChild, DroppedCapabilities, KernelModule, Sysctl,
};
/// Makes a function a test. It returns `()` or [`Result<()>`].
///
/// | option | meaning |
/// |---|---|
/// | `serial` | no other test runs on its kernel meanwhile. In VMs that is so for every test; this asks for it under `--no-vm` too |
/// | `serial = "group"` | no other test of the group runs meanwhile, on any kernel or in any process |
/// | `pristine` | it gets a VM in which nothing has run, and nothing runs after it |
/// | `timeout = 300` | its own time limit, in seconds |
/// | `requires(…)` | it skips, with the reason, unless the kernel has all of these |
///
/// The requirements are `config("KPROBES")`, `prog_type(Kprobe)`, `map_type(RingBuf)`,
/// `helper(Kprobe, send_signal)`, `kfunc("bpf_rcu_read_lock")`, `symbol("tcp_close")`,
/// `module("veth")`, which also loads it, and `cpus(2)`.
///
/// `#[ignore]` works as in libtest, written below this attribute.
pub use kernbed_macros::selftest;
pub use kprobe::{AttachedKprobe, Count, CountSource, Counters, Kprobe, KprobeForm, KprobeQuery};
pub use libbpf_rs;
pub use notifier::{Notification, Notifier, NotifierGroup, Notify};
pub use perf::{PerfAttr, PerfEvent, SampleBuffer};
pub use signals::{SignalInfo, Signals};
pub use snapshots::by_kernel_series;
pub use subtest::subtest;
pub use uprobe::UprobeTarget;

/// What a test file imports.
pub mod prelude {
    pub use libbpf_rs::MapCore as _;
    pub use libbpf_rs::skel::{OpenSkel as _, Skel as _};
    pub use libc;

    pub use crate::{
        ASSERT_EQ, ASSERT_ERR, ASSERT_ERR_PTR, ASSERT_ERRNO, ASSERT_FAIL, ASSERT_FALSE, ASSERT_GE, ASSERT_GT,
        ASSERT_HAS_SUBSTR, ASSERT_LE, ASSERT_LT, ASSERT_MEMEQ, ASSERT_NEQ, ASSERT_NULL, ASSERT_OK,
        ASSERT_OK_FD, ASSERT_OK_PTR, ASSERT_STREQ, ASSERT_STRNEQ, ASSERT_TRUE, BufferReader, CHECK, CpuPin,
        CuedChild, Kprobe, PerfAttr, Result, Signals, TypedMap, UprobeTarget, attach_all, globals, load,
        open, selftest, skip, subtest, test_run,
    };
}

/// What our macros and the `kernbed` command use. None of it is promised to anyone else.
#[doc(hidden)]
pub mod internal {
    pub use linkme;

    pub use crate::annotated::Annotated;
    pub use crate::assert::checks;
    pub use crate::bpf::skeleton::{load, open};
    pub use crate::error::Verdict;
    pub use crate::foreign::{Dialect, FAULT_PREFIX, Program};
    pub use crate::protocol::AGENT_FLAG;
    pub use crate::registry::{Body, Selftest, Suite, TESTS, Work};
    pub use crate::requirement::Requirement;
    pub use crate::runner::{Args, Ending, main, run, serve_if_agent};
    pub use crate::settings::{
        KernelEntry, Settings, SuiteKind, SuiteSettings, VmFlags, parse_seconds, parse_shard,
    };
}

/// Defines the `main` of a test binary.
#[macro_export]
macro_rules! main {
    () => {
        fn main() -> ::std::process::ExitCode {
            $crate::internal::main($crate::internal::Suite::linked(
                ::core::env!("CARGO_CRATE_NAME"),
                ::core::env!("CARGO_PKG_NAME"),
                ::core::env!("CARGO_MANIFEST_DIR"),
            ))
        }
    };
}
