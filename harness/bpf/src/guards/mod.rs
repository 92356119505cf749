//! Guards that change the machine for a test, and put it back.

mod capabilities;
mod cgroup;
mod child;
mod cpu;
mod module;
mod pin;
mod sysctl;

pub use capabilities::{Capability, DroppedCapabilities};
pub use cgroup::Cgroup;
pub use child::CuedChild;
pub use cpu::CpuPin;
pub use module::KernelModule;
pub(crate) use module::modprobe;
pub use pin::BpfPin;
pub use sysctl::Sysctl;

/// Keeps a guard in the thread that it has changed.
pub(crate) type ThisThread = std::marker::PhantomData<*const ()>;

/// Fails the test if a guard could not undo its work, which also has its VM replaced.
pub(crate) fn restored<T>(result: Result<T, impl std::fmt::Display>, action: impl std::fmt::Display) {
    if let Err(cause) = result {
        kernbed_agent::record::fail("", 0, format_args!("cannot {action}: {cause}"));
    }
}
