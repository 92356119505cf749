//! Finds out why a kernel has not booted.

use kernbed_kernels::{Kernel, Share};
use kernbed_messages::{Error, Result};

use crate::accel::Accel;
use crate::fault::{Fault, Scanner};
use crate::guest::{Finish, Guest};
use crate::kmsg::Line;
use crate::wire;

pub struct BootFailure {
    pub error: Error,
    pub stage: Stage,
}

/// How far a boot has come.
#[derive(Clone, Copy, PartialEq)]
pub enum Stage {
    /// QEMU ended by itself before the kernel had said anything.
    QemuExited,
    /// QEMU ran, but the kernel said nothing, or the accelerator gave up.
    KernelSilent,
    /// The kernel ran, and has another share than the one that was tried.
    HasOnly(Share),
    /// The kernel ran, or the trouble has nothing to do with the guest.
    Other,
}

impl BootFailure {
    /// Whether another accelerator may do better. A kernel that got to say why it died has had a fault,
    /// which emulation must not paper over.
    pub fn is_before_the_kernel(&self) -> bool {
        matches!(self.stage, Stage::QemuExited | Stage::KernelSilent)
    }
}

impl From<Error> for BootFailure {
    fn from(error: Error) -> Self {
        Self { error, stage: Stage::Other }
    }
}

/// Ends `guest`, whose kernel has not come up, and says why. An error of `check_log` is the better reason.
pub fn explain(
    guest: &mut Guest,
    kernel: &Kernel,
    accel: Accel,
    symptom: &str,
    check_log: impl FnOnce(Vec<Line>) -> Result<()>,
) -> BootFailure {
    let broken = guest.is_broken();
    let finish = guest.finish();
    let console = guest.console.take();
    let log = Vec::from_iter(console.iter().filter_map(|line| Line::from_console(line)));
    let kernel_spoke = !log.is_empty();
    if let Err(error) = check_log(log) {
        return error.into();
    }
    let stage = match finish {
        _ if kernel_spoke && !broken => Stage::Other,
        Finish::Qemu { status: Some(_), .. } => Stage::QemuExited,
        _ => Stage::KernelSilent,
    };
    let mut error = describe(kernel, finish, &console, symptom);
    if stage != Stage::Other && accel == Accel::Kvm {
        error = error.help("KVM may not work on this machine; try --accel tcg");
    }
    BootFailure { error, stage }
}

/// The first fault that these lines of the console show.
pub fn first_fault(kernel: &Kernel, console: &[String]) -> Option<Fault> {
    let mut scanner = Scanner::new(kernel.arch(), &[]);
    scanner.push_all(console.iter().filter_map(|line| Line::from_console(line)));
    scanner.take().faults.into_iter().next()
}

fn describe(kernel: &Kernel, finish: Finish, console: &[String], symptom: &str) -> Error {
    let release = kernel.release();
    if let Finish::Qemu { status: Some(status), said } = &finish {
        let help = if said.contains("fsdev") {
            "this QEMU may lack 9p, as Red Hat's does; name another with KERNBED_QEMU, or a kernel that has virtiofs"
        } else {
            "`kernbed doctor` checks QEMU and the accelerator"
        };
        return Error::infrastructure(format_args!("QEMU could not run kernel {release} ({status})"))
            .detail(said)
            .help(help);
    }
    let mut error = Error::infrastructure(format_args!("kernel {release} did not boot"));
    if let Some((_, reason)) = console.iter().find_map(|line| line.split_once(wire::CONSOLE_PREFIX)) {
        return error.detail(reason).help(
            "name the package or build tree that the image came from, to bring its modules and config",
        );
    }
    error = error.of_the_kernel().detail(symptom);
    if let Finish::Qemu { said, .. } = finish {
        error = error.details(said.lines().take(3));
    }
    error = match first_fault(kernel, console) {
        Some(fault) => error.detail(fault),
        None if console.is_empty() => error.detail("it printed nothing"),
        None => error.detail("its last words:").details(&console[console.len().saturating_sub(12)..]),
    };
    error.help(
        "check the image and the kernel arguments; a slow kernel may need more memory or vm.boot-timeout",
    )
}
