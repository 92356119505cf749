//! What every warm start does: it makes a snapshot if there is none, and restores it.

use kernbed_kernels::cache::Shelf;
use kernbed_kernels::fingerprint;
use kernbed_messages::{Context, Error, Result, notice};
use serde_json::json;

use super::WarmFailure;
use super::replug::Buses;
use super::strategy::Strategy;
use crate::accel::Accel;
use crate::boot_failure::{BootFailure, Stage};
use crate::guest::Finish;
use crate::idle::Idle;
use crate::launch::{Booted, Launcher, Purpose};
use crate::snapshot::Snapshot;
use crate::{init_program, qemu};

/// The same for machines whose kernels boot alike.
pub fn machine_id(launcher: &Launcher, accel: Accel) -> String {
    let mut parts = vec![
        launcher.kernel.boot_id(),
        fingerprint::of_path(&launcher.qemu.program),
        launcher.share().name().into(),
        init_program::ID.into(),
        env!("CARGO_PKG_VERSION").into(),
    ];
    parts.extend(launcher.shape(accel));
    fingerprint::key(parts)
}

pub fn start(
    launcher: &Launcher,
    accel: Accel,
    machine_id: &str,
    strategy: Strategy,
) -> Result<Idle, WarmFailure> {
    let this = WarmStart { launcher, accel, strategy, key: fingerprint::key([machine_id, strategy.name()]) };
    let cache = &launcher.cache;
    let stored = Snapshot::open(cache, &this.key);
    if let Some(snapshot) = &stored {
        match this.restore(snapshot) {
            Err(WarmFailure::Strategy(error)) => notice::say(error.within("replacing the snapshot")),
            result => return result,
        }
    }
    let only_us = cache.exclusive(&this.key);
    let is_new = |snapshot: &Snapshot| stored.as_ref().is_none_or(|stored| !stored.same_as(snapshot));
    let snapshot = match Snapshot::open(cache, &this.key).filter(is_new) {
        Some(made_meanwhile) => made_meanwhile,
        None => this.make_snapshot()?,
    };
    drop(only_us);
    this.restore(&snapshot)
}

struct WarmStart<'a> {
    launcher: &'a Launcher,
    accel: Accel,
    strategy: Strategy,
    /// Of the snapshot in the cache.
    key: String,
}

impl WarmStart<'_> {
    fn make_snapshot(&self) -> Result<Snapshot, WarmFailure> {
        let kernel = &self.launcher.kernel;
        let _spinner = notice::progress(
            format_args!("booting {} once, to start it warm from now on", kernel.release()),
            None,
        );
        let purpose = Purpose::Snapshot { with_root_share: self.strategy.boots_with_the_device() };
        match self.launcher.boot(self.accel, purpose, self.strategy.qemu_args()) {
            Ok(Booted { wrong_clock: Some(error), .. }) => Err(WarmFailure::Unfit(error)),
            Ok(Booted { idle, qemu_version, .. }) => {
                self.save(idle, qemu_version).map_err(WarmFailure::Strategy)
            }
            // It may be the strategy's own arguments that QEMU has refused.
            Err(BootFailure { stage: Stage::QemuExited, error }) => Err(WarmFailure::Strategy(error)),
            Err(failure) => Err(WarmFailure::Fatal(failure)),
        }
    }

    fn save(&self, mut idle: Idle, qemu_version: String) -> Result<Snapshot> {
        let Launcher { cache, vm, kernel, .. } = self.launcher;
        let staging = cache.stage()?;
        idle.guest.qmp.execute("stop", json!({})).cannot("stop the guest")?;
        let kept = match self.strategy {
            Strategy::Replug(ports) => {
                Buses::new(&idle.guest.qtest, ports).unplug().cannot("save a snapshot")?
            }
            Strategy::Kept | Strategy::Plain => String::new(),
        };
        Snapshot::save(idle, kernel.arch(), qemu_version, kept, staging.path(), vm.boot_timeout)
            .cannot("save a snapshot")?;
        let _held = cache.commit(staging, Shelf::Snapshots, &self.key)?;
        Snapshot::open(cache, &self.key)
            .ok_or_else(|| Error::infrastructure("the snapshot changed as soon as it was saved"))
    }

    fn restore(&self, snapshot: &Snapshot) -> Result<Idle, WarmFailure> {
        let launcher = self.launcher;
        let purpose = Purpose::Restore { with_root_share: self.strategy.saves_the_device() };
        let mut idle =
            launcher.launch(self.accel, purpose, self.strategy.qemu_args()).map_err(WarmFailure::Strategy)?;
        if let Err(error) = self.resume(snapshot, &mut idle).cannot("restore the snapshot") {
            return Err(WarmFailure::Strategy(match idle.guest.finish() {
                Finish::Qemu { said, .. } => error.detail(said),
                Finish::PoweredOff | Finish::Reset => error,
            }));
        }
        let has_other_devices =
            launcher.plug_other_devices(&mut idle.guest).map_err(|error| WarmFailure::Fatal(error.into()))?;
        let scan_bus = has_other_devices || !self.strategy.boots_with_the_device();
        let patience = match self.strategy {
            // A device that was set up wrongly shows no error, and only never answers.
            Strategy::Replug(_) => launcher.vm.boot_timeout / 4,
            Strategy::Kept | Strategy::Plain => launcher.vm.boot_timeout,
        };
        match launcher.mount_host(&mut idle, self.accel, scan_bus, patience) {
            Ok(()) => Ok(idle),
            Err(error) if error.is_of_the_emulator() => Err(WarmFailure::Fatal(error.into())),
            Err(error) => Err(WarmFailure::Strategy(error)),
        }
    }

    fn resume(&self, snapshot: &Snapshot, idle: &mut Idle) -> std::io::Result<()> {
        snapshot.load(idle, self.launcher.vm.boot_timeout)?;
        if !self.strategy.saves_the_device() {
            idle.guest.qmp.execute("device_add", qemu::share_device(self.launcher.share(), 0))?;
        }
        if let Strategy::Replug(ports) = self.strategy {
            Buses::new(&idle.guest.qtest, ports).replay(snapshot.kept_for_strategy())?;
        }
        idle.guest.qmp.execute("cont", json!({})).map(drop)
    }
}
