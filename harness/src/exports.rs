// All that the crates kernbed and kernbed-lite export. Each includes this file, and brings its own
// `run_on_the_host`.

pub use kernbed_agent::{
    ASSERT_EQ, ASSERT_ERR, ASSERT_ERR_PTR, ASSERT_ERRNO, ASSERT_FAIL, ASSERT_FALSE, ASSERT_GE, ASSERT_GT,
    ASSERT_HAS_SUBSTR, ASSERT_LE, ASSERT_LT, ASSERT_MEMEQ, ASSERT_NEQ, ASSERT_NULL, ASSERT_OK, ASSERT_OK_FD,
    ASSERT_OK_PTR, ASSERT_STREQ, ASSERT_STRNEQ, ASSERT_TRUE, CHECK, Error, Result, by_kernel_series, skip,
    subtest,
};
pub use kernbed_bpf::{
    Attached, AttachedKprobe, BpfPin, BufferReader, Capability, Cgroup, Count, CountSource, Counters, CpuPin,
    CuedChild, DroppedCapabilities, Event, Globals, KernelModule, Kprobe, KprobeForm, KprobeQuery,
    Notification, Notifier, NotifierGroup, Notify, PerfAttr, PerfEvent, Plain, SampleBuffer, SignalInfo,
    Signals, Sysctl, TestInput, TestRun, TypedMap, UprobeTarget, attach_all, globals, kallsyms, load, net,
    open, rejection, test_run,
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
/// `module("veth")`, which also loads it, `cpus(2)`, `numa(2)`, and `disk("/dev/vda")` or `disk("/mnt/x")`.
///
/// `#[ignore]` works as in libtest, written below this attribute.
pub use kernbed_macros::selftest;
pub use libbpf_rs;

/// What a test file imports.
pub mod prelude {
    pub use libbpf_rs::MapCore as _;
    pub use libbpf_rs::skel::{OpenSkel as _, Skel as _};
    pub use libc;

    pub use crate::{
        ASSERT_EQ, ASSERT_ERR, ASSERT_ERR_PTR, ASSERT_ERRNO, ASSERT_FAIL, ASSERT_FALSE, ASSERT_GE, ASSERT_GT,
        ASSERT_HAS_SUBSTR, ASSERT_LE, ASSERT_LT, ASSERT_MEMEQ, ASSERT_NEQ, ASSERT_NULL, ASSERT_OK,
        ASSERT_OK_FD, ASSERT_OK_PTR, ASSERT_STREQ, ASSERT_STRNEQ, ASSERT_TRUE, CHECK, globals, load, open,
        selftest, skip,
    };
    #[doc(no_inline)]
    pub use crate::{
        BufferReader, CpuPin, CuedChild, Kprobe, PerfAttr, Result, Signals, TypedMap, UprobeTarget,
        attach_all, subtest, test_run,
    };
}

/// What our macros expand to. None of it is promised to anyone else.
#[doc(hidden)]
pub mod internal {
    pub use kernbed_agent::{Selftest, TESTS, TestReturn};
    pub use kernbed_bpf::Requirement;
    pub use kernbed_protocol::{embed_agent_note, embed_note};
    pub use linkme;

    /// A test binary is the agent in a guest, and starts its runner on the host.
    pub fn main() -> std::process::ExitCode {
        kernbed_agent::serve_if_agent(&kernbed_bpf::BpfToolkit).unwrap_or_else(crate::run_on_the_host)
    }
}

/// Defines the `main` of a test binary.
#[macro_export]
macro_rules! main {
    () => {
        $crate::internal::embed_agent_note!();

        fn main() -> ::std::process::ExitCode {
            $crate::internal::main()
        }
    };
}
