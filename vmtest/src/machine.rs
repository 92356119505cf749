//! A machine that is ready to start guests, and the choice of accelerator for them.

use std::sync::Once;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use kernbed_kernels::Kernel;
use kernbed_messages::Result;
use kernbed_messages::notice::say;

use crate::accel::{self, Accel};
use crate::boot_failure::{BootFailure, Stage};
use crate::boot_watch::{self, WatchedBoot};
use crate::idle::Idle;
use crate::launch::Launcher;
use crate::session::Session;
use crate::start::Starter;
use crate::vm::Vm;
use crate::wire::{Job, Setup};

/// A [`Vm`] whose kernel is in the cache and whose settings have been checked.
pub struct Machine {
    launcher: Launcher,
    starter: Starter,
    kvm: AtomicBool,
}

impl Machine {
    /// Checks `vm`, and fetches its kernel if need be. Boots nothing.
    pub fn prepare(vm: &Vm) -> Result<Self> {
        let launcher = Launcher::new(vm)?;
        let mut kvm = accel::choose(vm.accel, launcher.kernel.arch(), &launcher.cache) == Accel::Kvm;
        if vm.coverage && std::mem::take(&mut kvm) {
            static SAID: Once = Once::new();
            SAID.call_once(|| say("using emulation, as --coverage needs that"));
        }
        Ok(Self { starter: Starter::new(vm), launcher, kvm: kvm.into() })
    }

    pub(crate) fn vm(&self) -> &Vm {
        &self.launcher.vm
    }

    /// The kernel that it boots.
    pub fn kernel(&self) -> &Kernel {
        &self.launcher.kernel
    }

    /// The accelerator in use. Until a guest has started, KVM may yet give way to emulation.
    pub fn accel(&self) -> Accel {
        if self.kvm.load(Ordering::Relaxed) { Accel::Kvm } else { Accel::Tcg }
    }

    /// How many of the host's cores a guest can keep busy.
    pub fn cores(&self) -> usize {
        let Launcher { qemu, vm, .. } = &self.launcher;
        if qemu.has_a_thread_for_each_cpu(self.accel()) { vm.cpus as usize } else { 1 }
    }

    /// Boots the kernel, and runs nothing in it. `limit_after` sees each line of the console, and may start a
    /// new time limit with it.
    pub fn watch_boot(&self, limit_after: &mut dyn FnMut(&str) -> Option<Duration>) -> Result<WatchedBoot> {
        boot_watch::watch(&self.launcher, self.accel(), limit_after)
    }

    /// Starts `job` in a pristine kernel.
    pub(crate) fn start(&self, mut job: Job) -> Result<Session> {
        let Launcher { vm, cache, kernel, plan, .. } = &self.launcher;
        let accel = self.accel();
        let may_fall_back = accel == Accel::Kvm && vm.accel == Accel::Auto;
        let idle = match self.start_idle(accel) {
            Ok(idle) => idle,
            Err(failure) if may_fall_back && failure.is_before_the_kernel() => {
                // If this fails too, the kernel is at fault, and KVM is not blamed.
                let idle = self.start_idle(Accel::Tcg).map_err(|failure| failure.error)?;
                if self.kvm.swap(false, Ordering::Relaxed) {
                    accel::kvm_failed(cache, failure.error.cause());
                }
                idle
            }
            Err(failure) => return Err(failure.error),
        };
        let covered_modules =
            self.launcher.covered_modules.iter().map(|module| module.name.clone()).collect();
        let setup = Setup { covered_modules, ..plan.setup(kernel, vm, &mut job)? };
        Session::begin(idle, setup, job, &self.launcher, self.accel())
    }

    fn start_idle(&self, accel: Accel) -> Result<Idle, BootFailure> {
        let start = || {
            if self.launcher.vm.coverage {
                self.launcher.prepare_coverage(accel)?;
            }
            self.starter.start(&self.launcher, accel)
        };
        match start() {
            Err(BootFailure { stage: Stage::HasOnly(share), .. }) if self.launcher.fall_back_to(share) => {
                start()
            }
            result => result,
        }
    }
}
