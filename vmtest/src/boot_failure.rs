//! Finds out why a kernel has not booted.

use crate::fault::Scanner;
use crate::guest::{Finish, Guest};
use crate::kmsg::Line;
use crate::{Accel, Error, wire};

/// Ends `guest`, whose kernel has not come up, and says why.
pub fn explain(guest: &mut Guest, release: &str, accel: Accel, symptom: &str) -> Error {
    let broken = guest.is_broken();
    let finish = guest.finish();
    let console = guest.console.take();
    // A kernel that got to say why it died has had a fault, which emulation must not paper over.
    let before_kernel = broken || console.iter().all(|line| Line::from_console(line).is_none());
    let mut error = describe(release, finish, &console, symptom);
    if before_kernel && accel == Accel::Kvm {
        error = error.help("KVM may not work on this machine; try --accel tcg");
    }
    error.before_kernel = before_kernel;
    error
}

fn describe(release: &str, finish: Finish, console: &[String], symptom: &str) -> Error {
    if let Finish::Qemu { status: Some(status), said } = &finish {
        return Error::infrastructure(format_args!("QEMU could not run kernel {release} ({status})"))
            .detail(said)
            .help("`kernbed doctor` checks QEMU and the accelerator");
    }
    let mut error = Error::infrastructure(format_args!("kernel {release} did not boot"));
    if let Some((_, reason)) = console.iter().find_map(|line| line.split_once(wire::CONSOLE_PREFIX)) {
        return error.detail(reason).help(
            "name the package or build tree that the image came from, to bring its modules and config",
        );
    }
    error = error.detail(symptom);
    if let Finish::Qemu { said, .. } = finish {
        error = error.detail(said.lines().take(3).collect::<Vec<_>>().join("\n"));
    }
    let mut scanner = Scanner::new(&[]);
    scanner.push_all(console.iter().filter_map(|line| Line::from_console(line)));
    match scanner.take().faults.first() {
        Some(fault) => error = error.detail(fault),
        None if console.is_empty() => error = error.detail("it printed nothing"),
        None => {
            error =
                error.detail("its last words:").detail(console[console.len().saturating_sub(12)..].join("\n"))
        }
    }
    error.help(
        "check the image and the kernel arguments; a slow kernel may need more memory or vm.boot-timeout",
    )
}
