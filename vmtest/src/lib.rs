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
mod boot_failure;
mod boot_notes;
mod boot_watch;
mod clock;
mod codec;
mod command;
mod console;
mod counts;
mod coverage;
mod debugger;
mod disk;
mod door;
mod dump;
mod etc_files;
mod excerpt;
mod fault;
mod garbled;
mod guest;
mod health;
mod idle;
mod init_program;
mod initramfs;
mod kmsg;
mod launch;
mod machine;
mod nine_p;
mod outcome;
mod own_kernel;
mod qemu;
mod qemu_program;
mod qmp;
mod secrets;
mod session;
mod setup;
mod share;
mod shared_input;
mod snapshot;
mod start;
mod stolen_time;
mod streams;
mod supervisor;
mod terminal;
#[cfg(test)]
mod testing;
mod visit;
mod vm;
mod wire;
mod wrong_arch;

pub use accel::Accel;
pub use command::{Child, Command, Stdio};
pub use fault::Fault;
pub use kernbed_messages::{Error, ErrorKind, Result};
pub use outcome::{Outcome, Output};
pub use vm::Vm;

/// What kernbed's other crates use. None of it is promised to anyone else.
#[doc(hidden)]
pub mod internal {
    pub use crate::accel::kvm_problem;
    pub use crate::boot_watch::{BootEnd, WatchedBoot};
    pub use crate::counts::CounterFiles;
    pub use crate::coverage::{Covered, CoveredLine, Fate};
    pub use crate::disk::Disk;
    pub use crate::excerpt::{Excerpt, text_of};
    pub use crate::fault::{Findings, ReportId, Severity};
    pub use crate::garbled::again_if_garbled;
    pub use crate::guest::Control;
    pub use crate::init_program::get as init_program;
    pub use crate::machine::Machine;
    pub use crate::own_kernel::OwnKernel;
    pub use crate::qemu_program::{Qemu, find as find_qemu};
    pub use crate::secrets::is_a_path;
    pub use crate::session::{Session, SessionEvent};
    pub use crate::setup::is_of_the_system;
    pub use crate::visit::RunningGuest;
    pub use crate::vm::is_module_file;
    pub use crate::wire::{HOST_FILES, Stream};
    pub use crate::wrong_arch::check_program;
}
