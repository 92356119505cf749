//! Gets a kernel to the point where its init is idle: by booting it, or by restoring a snapshot.

use std::fs::File;
use std::io;
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use crate::cache::{Cache, Shelf, Staging};
use crate::child::memory_file;
use crate::error::Context;
use crate::guest::{Arrival, Finish, Guest};
use crate::kernel::Kernel;
use crate::kmsg::Line;
use crate::qemu::{self, Invocation, Qemu};
use crate::session::Session;
use crate::setup::Plan;
use crate::snapshot::Snapshot;
use crate::wire::{FromGuest, Job, ToGuest};
use crate::{Accel, Command, Error, Result, Vm, accel, fingerprint, initramfs, notice, share};

/// A [`Vm`] whose kernel is in the cache and whose settings have been checked.
pub struct Machine {
    vm: Vm,
    cache: Cache,
    kernel: Kernel,
    qemu: Qemu,
    plan: Plan,
    kvm: AtomicBool,
    cold: AtomicBool,
}

/// An idle kernel.
pub(crate) struct Idle {
    pub guest: Guest,
    pub log: Vec<Line>,
    /// The folder of the socket for gdb.
    pub gdb: Option<Staging>,
}

/// Why a QEMU is started.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    Snapshot,
    Restore,
    ColdRun,
}

impl Machine {
    /// Checks `vm`, and fetches its kernel if need be. Boots nothing.
    pub fn prepare(vm: &Vm) -> Result<Self> {
        vm.check()?;
        let qemu = qemu::find(vm)?;
        let plan = Plan::new(vm)?;
        let cache = Cache::open(vm)?;
        let qemu = Qemu::new(qemu, &cache);
        let kernel = Kernel::resolve(vm, &cache, false)?;
        let kvm = AtomicBool::new(accel::choose(vm.accel, &cache) == Accel::Kvm);
        let cold = AtomicBool::new(vm.cold || !vm.qemu_args.is_empty());
        Ok(Self { vm: vm.clone(), cache, kernel, qemu, plan, kvm, cold })
    }

    /// The kernel that it boots.
    pub fn kernel(&self) -> &Kernel {
        &self.kernel
    }

    /// The accelerator in use. Until a guest has started, KVM may yet give way to emulation.
    pub fn accel(&self) -> Accel {
        if self.kvm.load(Ordering::Relaxed) { Accel::Kvm } else { Accel::Tcg }
    }

    /// How many of the host's cores a guest can keep busy.
    pub fn cores(&self) -> usize {
        if self.qemu.has_a_thread_for_each_cpu(self.accel()) { self.vm.cpus as usize } else { 1 }
    }

    /// Starts `command` in a pristine kernel, with a pipe for each of its three streams.
    pub fn start(&self, command: &Command) -> Result<Session> {
        self.start_job(command.job()?)
    }

    pub(crate) fn start_job(&self, job: Job) -> Result<Session> {
        let accel = self.accel();
        let idle = match self.wake(accel) {
            Err(error) if accel == Accel::Kvm && self.vm.accel == Accel::Auto && error.before_kernel => {
                // If this fails too, the kernel is at fault, and KVM is not blamed.
                let idle = self.wake(Accel::Tcg)?;
                if self.kvm.swap(false, Ordering::Relaxed) {
                    accel::kvm_failed(
                        &self.cache,
                        error.to_string().lines().nth(1).unwrap_or_default().trim(),
                    );
                }
                idle
            }
            result => result?,
        };
        if let Some(dir) = &idle.gdb {
            self.print_gdb_line(&dir.path().join("gdb"));
        }
        let setup = self.plan.setup(&self.kernel, &job)?;
        Session::begin(idle, setup, job, &self.vm, self.accel(), self.kernel.line_tables())
    }

    fn print_gdb_line(&self, socket: &Path) {
        let quote = |text: String| shlex::try_quote(&text).unwrap_or_default().into_owned();
        let symbols = self.kernel.symbols().map(|file| format!(" {}", quote(file.display().to_string())));
        let target = quote(format!("target remote {}", socket.display()));
        notice::say(format_args!("attach with: gdb -ex {target}{}", symbols.unwrap_or_default()));
    }

    fn wake(&self, accel: Accel) -> Result<Idle> {
        if !self.cold.load(Ordering::Relaxed) {
            match self.wake_warm(accel)? {
                Ok(mut idle) => return self.plug_devices(&mut idle.guest).map(|()| idle),
                Err(error) => {
                    self.cold.store(true, Ordering::Relaxed);
                    notice::say(error.within("booting cold, as there can be no warm start"));
                }
            }
        }
        self.kernel.check()?;
        self.boot(accel, Purpose::ColdRun).map(|(idle, ..)| idle)
    }

    /// The outer error is a kernel that does not boot. The inner one only rules out a warm start.
    fn wake_warm(&self, accel: Accel) -> Result<Result<Idle>> {
        let identity = [
            self.kernel.boot_id(),
            fingerprint::of_path(&self.qemu.program),
            initramfs::INIT_ID.into(),
            env!("CARGO_PKG_VERSION").into(),
        ];
        let key = fingerprint::key(identity.into_iter().chain(qemu::shape(&self.qemu, &self.vm, accel)));
        let first = Snapshot::open(&self.cache, &key);
        match first.as_ref().map(|snapshot| self.restore(accel, snapshot)) {
            Some(Ok(idle)) => return Ok(Ok(idle)),
            Some(Err(error)) => notice::say(error.within("replacing the snapshot")),
            None => {}
        }
        let only_us = self.cache.exclusive(&key);
        let is_new = |snapshot: &Snapshot| first.as_ref().is_none_or(|first| !first.same_as(snapshot));
        let snapshot = match Snapshot::open(&self.cache, &key).filter(is_new) {
            Some(made_meanwhile) => Ok(made_meanwhile),
            None => {
                self.kernel.check()?;
                let _spinner = notice::progress(
                    format_args!("booting {} once, to start it warm from now on", self.kernel.release()),
                    None,
                );
                let (idle, memory, version) = self.boot(accel, Purpose::Snapshot)?;
                self.save(idle, &memory, version, &key)
            }
        };
        drop(only_us);
        Ok(snapshot.and_then(|snapshot| self.restore(accel, &snapshot)))
    }

    fn save(&self, mut idle: Idle, memory: &File, version: String, key: &str) -> Result<Snapshot> {
        let staging = self.cache.stage()?;
        Snapshot::save(&mut idle.guest, memory, version, idle.log, staging.path(), self.vm.boot_timeout)
            .cannot("save a snapshot")?;
        let _held = self.cache.commit(staging, Shelf::Snapshots, key)?;
        Snapshot::open(&self.cache, key)
            .ok_or_else(|| Error::infrastructure("the snapshot changed as soon as it was saved"))
    }

    fn restore(&self, accel: Accel, snapshot: &Snapshot) -> Result<Idle> {
        let (mut idle, memory) = self.launch(accel, Purpose::Restore)?;
        if let Err(error) = snapshot
            .restore(&mut idle.guest, &mut idle.log, &memory, self.vm.boot_timeout)
            .cannot("restore the snapshot")
        {
            return Err(match idle.guest.finish() {
                Finish::Qemu { said, .. } => error.detail(said),
                _ => error,
            });
        }
        idle.guest.control.send(ToGuest::Ping);
        self.await_init(&mut idle).map(|()| idle)
    }

    /// Those that a snapshot does not know of: all but the root share's.
    fn other_devices(&self) -> impl Iterator<Item = serde_json::Value> {
        (1..self.plan.shares().count())
            .map(qemu::share_device)
            .chain(self.vm.network.then(qemu::network_device))
    }

    fn plug_devices(&self, guest: &mut Guest) -> Result<()> {
        self.other_devices()
            .try_for_each(|device| guest.qmp.execute("device_add", device).map(drop))
            .cannot("give the guest its writable folders or its network")
            .map_err(|error| error.detail(guest.dead_server().unwrap_or_default()))
    }

    /// Returns the idle kernel, its memory, and QEMU's version.
    fn boot(&self, accel: Accel, purpose: Purpose) -> Result<(Idle, File, String)> {
        let (mut idle, memory) = self.launch(accel, purpose)?;
        let Ok(version) = idle.guest.qmp.greet() else {
            return Err(self.boot_failure(&mut idle.guest, "QEMU did not answer"));
        };
        // It may have stopped before we were listening.
        if idle.guest.is_broken() {
            return Err(self.boot_failure(&mut idle.guest, "the accelerator stopped the guest"));
        }
        self.await_init(&mut idle).map(|()| (idle, memory, version))
    }

    fn launch(&self, accel: Accel, purpose: Purpose) -> Result<(Idle, File)> {
        let gdb = (self.vm.gdb && purpose != Purpose::Snapshot).then(|| self.cache.stage()).transpose()?;
        let spawn = || -> io::Result<_> {
            let mut invocation = Invocation::new(&self.qemu, &self.vm, accel);
            let memory = memory_file("guest memory")?;
            memory.set_len(self.vm.memory_mib << 20)?;
            invocation.memory(memory.try_clone()?, self.vm.memory_mib);
            // A restore needs the image too: it decides which boot ROM the machine has.
            invocation.file("-kernel", File::open(self.kernel.image())?);
            match purpose {
                Purpose::Restore => invocation.await_snapshot(),
                _ => invocation.file("-initrd", initramfs::build(&self.kernel)?),
            }
            let (mut servers, (crowded, signal)) = (Vec::new(), io::pipe()?);
            let shares = if purpose == Purpose::Snapshot { 1 } else { qemu::MAX_SHARES };
            for (index, (dir, writable)) in self.plan.shares().take(shares).enumerate() {
                let (server, connection) = share::start(dir, writable, signal.try_clone()?)?;
                invocation.share(index, connection);
                servers.push(server);
            }
            if self.vm.network && purpose != Purpose::Snapshot {
                invocation.network();
            }
            if purpose != Purpose::Restore {
                invocation.device(&qemu::share_device(0));
            }
            if purpose == Purpose::ColdRun {
                invocation.args(&crate::arch::NO_HOTPLUG);
                self.other_devices().for_each(|device| invocation.device(&device));
            } else {
                invocation.expose_buses();
            }
            if let Some(dir) = &gdb {
                // By way of a descriptor, as a socket's own path can be 107 bytes at most.
                let dir = File::open(dir.path())?;
                invocation.gdb(UnixListener::bind(format!(
                    "/proc/self/fd/{}/gdb",
                    std::os::fd::AsRawFd::as_raw_fd(&dir)
                ))?);
            }
            Ok((Guest::spawn(invocation, servers, crowded, &self.vm)?, memory))
        };
        let (guest, memory) = spawn().cannot(format_args!("start {}", self.qemu.program.display()))?;
        Ok((Idle { guest, log: Vec::new(), gdb }, memory))
    }

    /// Waits for the init's first word: `Ready` after a boot, `Pong` after a restore.
    fn await_init(&self, idle: &mut Idle) -> Result<()> {
        let deadline = Instant::now().checked_add(self.vm.boot_timeout);
        let symptom = loop {
            match idle.guest.receive(deadline) {
                Some(Arrival::Message(FromGuest::Log { record })) => {
                    idle.log.extend(Line::from_record(&record.0))
                }
                Some(Arrival::Message(FromGuest::Ready { release })) if release != self.kernel.release() => {
                    return Err(Error::infrastructure(format_args!(
                        "the image of {} booted as {release}",
                        self.kernel.release()
                    )));
                }
                Some(Arrival::Message(FromGuest::Ready { .. } | FromGuest::Pong)) => return Ok(()),
                Some(Arrival::Closed | Arrival::Alarm { halted: true }) => {
                    break "it stopped before its init ran".to_owned();
                }
                Some(Arrival::Stopped) if idle.guest.is_broken() => {
                    break "the accelerator stopped the guest".to_owned();
                }
                None => break format!("its init did not answer within {} s", self.vm.boot_timeout.as_secs()),
                Some(_) => {}
            }
        };
        Err(self.boot_failure(&mut idle.guest, &symptom))
    }

    fn boot_failure(&self, guest: &mut Guest, symptom: &str) -> Error {
        crate::boot_failure::explain(guest, self.kernel.release(), self.accel(), symptom)
    }
}
