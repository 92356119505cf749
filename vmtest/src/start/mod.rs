//! The ways to get an idle guest, and the choice between them.
//!
//! The warm ways restore a snapshot. They differ in how the guest gets the device of the root share,
//! which for virtiofs QEMU can neither save nor restore. Each is tried in turn, and a cold boot comes last.

mod kept;
mod plain;
mod replug;
mod warm;

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kernbed_kernels::arch::Arch;
use kernbed_kernels::{Share, fingerprint};
use kernbed_messages::{Error, notice};

use crate::accel::Accel;
use crate::boot_failure::BootFailure;
use crate::guest::Guest;
use crate::idle::Idle;
use crate::launch::{Booted, Launcher, Purpose};
use crate::vm::Vm;

/// A way to give a restored guest its root share.
trait Strategy {
    /// What the user is told, and what tells its snapshots from those of another.
    fn name(&self) -> &'static str;

    /// What it needs on QEMU's command line.
    fn qemu_args(&self) -> &'static [&'static str] {
        &[]
    }

    /// Whether the kernel finds the device as it boots. Otherwise it looks for it after each restore.
    fn boots_with_the_device(&self) -> bool;

    /// Whether the snapshot has the device too. Otherwise one is plugged in after each restore.
    fn saves_the_device(&self) -> bool {
        false
    }

    /// Makes a stopped guest fit to be saved. What it returns is kept with the snapshot.
    fn before_save(&self, _guest: &mut Guest) -> io::Result<String> {
        Ok(String::new())
    }

    /// Finishes a restored guest that has its device, before it runs again.
    fn after_restore(&self, _guest: &mut Guest, _kept: &str) -> io::Result<()> {
        Ok(())
    }

    /// How long the share may take to answer before this way is given up.
    fn patience(&self, boot_timeout: Duration) -> Duration {
        boot_timeout
    }
}

/// Those that can work for `share` on `arch`, the fastest first.
fn strategies(arch: &Arch, share: Share) -> Vec<Box<dyn Strategy>> {
    let mut all: Vec<Box<dyn Strategy>> = Vec::new();
    match (share, arch.machine.pci_ports) {
        (Share::NineP, _) => all.push(Box::new(kept::Kept)),
        (Share::Virtiofs, Some(ports)) => all.push(Box::new(replug::Replug { ports })),
        (Share::Virtiofs, None) => {}
    }
    all.push(Box::new(plain::Plain));
    all
}

/// Why a warm start has given no guest.
enum WarmFailure {
    /// Another way may do better.
    Strategy(Error),
    /// No snapshot may be kept, but a cold boot may do.
    Unfit(Error),
    /// Nothing would do better.
    Fatal(BootFailure),
}

/// The strategy that has worked where a faster one did not. It holds until the host restarts.
#[derive(serde::Deserialize, serde::Serialize)]
struct Remembered {
    host_boot: String,
    strategy: String,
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
        notice::say(error.within("warning: what is timed in the guest will be wrong"));
    }
    launcher.mount_host(&mut idle, false, launcher.vm.boot_timeout)?;
    Ok(idle)
}

fn start_warm(launcher: &Launcher, accel: Accel) -> Result<Idle, WarmFailure> {
    let machine_id = warm::machine_id(launcher, accel);
    let note = format!("start-{machine_id}");
    let mut strategies = strategies(launcher.kernel.arch(), launcher.share());
    let remembered = launcher.cache.recall::<Remembered>(&note);
    if let Some(remembered) = remembered.filter(|note| note.host_boot == fingerprint::host_boot()) {
        let first = strategies.iter().position(|strategy| strategy.name() == remembered.strategy);
        strategies.drain(..first.unwrap_or(0));
    }

    let mut last_error: Option<Error> = None;
    for strategy in &strategies {
        match warm::start(launcher, accel, &machine_id, strategy.as_ref()) {
            Ok(idle) => {
                if let Some(error) = last_error {
                    let name = strategy.name();
                    notice::say(
                        error.within(format_args!("using the {name} warm start, as the faster one failed")),
                    );
                    // Failing to note it only means finding it out again.
                    let remembered =
                        Remembered { host_boot: fingerprint::host_boot(), strategy: name.into() };
                    let _ = launcher.cache.remember(&note, &remembered);
                }
                return Ok(idle);
            }
            Err(WarmFailure::Strategy(error)) => last_error = Some(error),
            Err(other) => return Err(other),
        }
    }
    Err(WarmFailure::Strategy(last_error.expect("every architecture has the plain strategy")))
}
