//! Runs a command in any Linux kernel, in a VM that sees the host's files and needs no root.
//!
//! [`Command`] mirrors [`std::process::Command`]. [`Vm`] says which kernel to run it in.
//!
//! ```no_run
//! use kernbed_vm::{Command, Vm};
//!
//! let output = Command::new("uname").arg("-r").vm(Vm::new().kernel("apt:6.12")).output()?;
//! assert!(output.outcome.success(), "{:?}", output.outcome.faults());
//! assert!(output.stdout.starts_with(b"6.12."));
//! # Ok::<(), kernbed_vm::Error>(())
//! ```
//!
//! The first command for a kernel fetches and boots it. Later ones restore a snapshot, each into
//! a kernel that has run nothing before.
//!
//! The host's files are served by a second copy of the calling program, which this crate takes
//! over before `main`. So link it into an executable, not a shared library.

mod accel;
mod arch;
mod boot_failure;
mod cache;
mod child;
mod command;
mod console;
mod error;
mod excerpt;
mod fault;
mod fingerprint;
mod guest;
mod initramfs;
mod kernel;
mod kmsg;
mod machine;
mod notice;
mod outcome;
mod qemu;
mod qmp;
mod replug;
mod search;
mod session;
mod setup;
mod share;
mod snapshot;
mod streams;
mod supervisor;
mod terminal;
#[cfg(test)]
mod testing;
mod vm;
mod wire;

pub use command::{Child, Command, Stdio};
pub use error::{Error, ErrorKind, Result};
pub use fault::Fault;
pub use outcome::{Outcome, Output};
pub use vm::{Accel, Vm};

/// What kernbed's other crates use. None of it is promised to anyone else.
#[doc(hidden)]
pub mod internal {
    pub use crate::accel::kvm_problem;
    pub use crate::cache::{Cache, Entry, Workshop};
    pub use crate::child::{Tethered, memory_file, run};
    pub use crate::error::Context;
    pub use crate::excerpt::Excerpt;
    pub use crate::fault::{Findings, Scanner, Severity};
    pub use crate::fingerprint::{key, of_path};
    pub use crate::guest::Control;
    pub use crate::kernel::{
        Build, Git, Kernel, KernelConfig, Listed, Recipe, Source, is_dispensable, list, relative_to,
    };
    pub use crate::kmsg::Line;
    pub use crate::machine::Machine;
    pub use crate::notice::{progress, say};
    pub use crate::qemu::find as find_qemu;
    pub use crate::search::find_program;
    pub use crate::session::{Event, Session};
    pub use crate::setup::is_module_file;
    pub use crate::wire::{GUEST_MARKER, Stream};
}
