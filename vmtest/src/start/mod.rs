//! The ways to get an idle guest, and the choice between them.
//!
//! The warm ways restore a snapshot. They differ in how the guest gets the device of the root share,
//! which for virtiofs QEMU can neither save nor restore. Each is tried in turn, and a cold boot comes last.

mod replug;
mod strategy;
mod warm;

use std::sync::atomic::{AtomicBool, Ordering};

use kernbed_messages::{Error, notice};

use self::strategy::Strategy;
use crate::accel::Accel;
use crate::boot_failure::BootFailure;
use crate::boot_notes;
use crate::idle::Idle;
use crate::launch::{Booted, Launcher, Purpose};
use crate::vm::Vm;

/// Why a warm start has given no guest.
enum WarmFailure {
    /// Another way may do better.
    Strategy(Error),
    /// No snapshot may be kept, but a cold boot may do.
    Unfit(Error),
    /// Nothing would do better.
    Fatal(BootFailure),
}

/// Starts the guests of one machine.
pub struct Starter {
    /// Set for good once no warm start has worked. That is not remembered beyond this process, as its
    /// cause is usually one that passes, such as a full disk.
    cold: AtomicBool,
}

impl Starter {
    pub fn new(vm: &Vm) -> Self {
        Self { cold: (vm.cold || !vm.qemu_args.is_empty()).into() }
    }

    /// A pristine guest that has mounted the host's files.
    pub fn start(&self, launcher: &Launcher, accel: Accel) -> Result<Idle, BootFailure> {
        if self.cold.load(Ordering::Relaxed) {
            return start_cold(launcher, accel);
        }
        match start_warm(launcher, accel) {
            Ok(idle) => Ok(idle),
            Err(WarmFailure::Fatal(failure)) => Err(failure),
            Err(WarmFailure::Strategy(error) | WarmFailure::Unfit(error)) => {
                // If this fails too, its error is the one to show, and the warm start is not to blame.
                let idle = start_cold(launcher, accel)?;
                if !self.cold.swap(true, Ordering::Relaxed) {
                    notice::say(error.within("booting cold, as there can be no warm start"));
                }
                Ok(idle)
            }
        }
    }
}

fn start_cold(launcher: &Launcher, accel: Accel) -> Result<Idle, BootFailure> {
    let Booted { mut idle, wrong_clock, .. } =
        launcher.boot(accel, Purpose::ColdRun, launcher.kernel.arch().machine.no_hotplug)?;
    if let Some(error) = wrong_clock {
        return Err(error.into());
    }
    launcher.mount_host(&mut idle, accel, false, launcher.vm.boot_timeout)?;
    Ok(idle)
}

fn start_warm(launcher: &Launcher, accel: Accel) -> Result<Idle, WarmFailure> {
    let machine_id = warm::machine_id(launcher, accel);
    // It names the strategy that has worked where a faster one did not.
    let note = format!("start-{machine_id}");
    let remembered: Option<String> = boot_notes::recall(&launcher.cache, &note);
    let strategies = Strategy::all_for(launcher.kernel.arch(), launcher.share());
    let first = strategies.iter().position(|strategy| Some(strategy.name()) == remembered.as_deref());

    let mut last_error: Option<Error> = None;
    for &strategy in &strategies[first.unwrap_or(0)..] {
        match warm::start(launcher, accel, &machine_id, strategy) {
            Ok(idle) => {
                if let Some(error) = last_error {
                    let name = strategy.name();
                    notice::say(
                        error.within(format_args!("using the {name} warm start, as the faster one failed")),
                    );
                    boot_notes::remember(&launcher.cache, &note, name);
                }
                return Ok(idle);
            }
            Err(WarmFailure::Strategy(error)) => last_error = Some(error),
            Err(other) => return Err(other),
        }
    }
    Err(WarmFailure::Strategy(last_error.expect("every architecture has the plain strategy")))
}
