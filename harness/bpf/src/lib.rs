//! What tests use on the kernel: skeletons, maps, probes, notifiers, guards and annotated cases.
//!
//! Tests use this crate through `kernbed`. Only what that exports is promised to anyone.
#![allow(missing_docs, reason = "only what another crate exports is a public interface")]

mod annotated;
mod arch;
mod capture;
mod guards;
pub mod kallsyms;
mod kprobe;
mod leaks;
pub mod net;
mod notifier;
mod object;
mod perf;
mod plain;
mod requirement;
mod signals;
mod sys;
mod toolkit;
mod tracepoint;
mod uprobe;

pub use annotated::{Inspection, inspect};
pub use guards::{BpfPin, Capability, Cgroup, CpuPin, CuedChild, DroppedCapabilities, KernelModule, Sysctl};
pub use kprobe::{AttachedKprobe, Count, CountSource, Counters, Kprobe, KprobeForm, KprobeQuery};
pub use notifier::{Notification, Notifier, NotifierGroup, Notify};
pub use object::skeleton::{load_skeleton, open_skeleton};
pub use object::{
    Attached, BufferReader, Event, Globals, TestInput, TestRun, TypedMap, attach_all, rejection, test_run,
};
pub use perf::{PerfAttr, PerfEvent, SampleBuffer};
pub use plain::Plain;
pub use requirement::Requirement;
pub use signals::{SignalInfo, Signals};
pub use toolkit::BpfToolkit;
pub use uprobe::UprobeTarget;
