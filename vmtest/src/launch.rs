//! Starts QEMU and its file servers, and follows a guest until its init has the host's files.

use std::borrow::Cow;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::net::UnixListener;
use std::sync::{Arc, Once, OnceLock};
use std::time::Duration;

use kernbed_kernels::cache::{Cache, Staging};
use kernbed_kernels::child::memory_file;
use kernbed_kernels::{Checks, Kernel, Line, ModuleLines, Share, Symbols, checkers, fingerprint};
use kernbed_messages::notice::say;
use kernbed_messages::{Context, Error, Result};

use crate::accel::{self, Accel};
use crate::boot_failure::{self, BootFailure, Stage};
use crate::coverage::{self, QTEST_ARGS};
use crate::disk::Drive;
use crate::fault::Scanner;
use crate::guest::Guest;
use crate::idle::Idle;
use crate::qemu::{self, Invocation};
use crate::qemu_program::{self, Qemu};
use crate::setup::Plan;
use crate::vm::Vm;
use crate::wire::{self, FromGuest, ToGuest};
use crate::{clock, garbled, init_program, initramfs, kmsg, share};

/// A boot that has set its clock wrong is made again, up to this often in all.
const MOST_BOOTS: usize = 3;

/// All that a QEMU is started from.
pub struct Launcher {
    pub vm: Vm,
    pub cache: Cache,
    pub kernel: Arc<Kernel>,
    pub qemu: Qemu,
    pub plan: Plan,
    pub symbols: Arc<Symbols>,
    init: Cow<'static, [u8]>,
    /// Unset for as long as neither the settings nor the kernel's config have said, and virtiofs has not failed.
    share: OnceLock<Share>,
    line: Line,
    pub covered_modules: Vec<ModuleLines>,
    /// Where the kernel's own code lies. It is known only for coverage.
    kernel_text: OnceLock<Range<u64>>,
}

/// A kernel whose init is ready.
pub struct Booted {
    pub idle: Idle,
    /// What QEMU calls its version.
    pub qemu_version: String,
    /// Says how its clock runs, if that is not as the host's does.
    pub wrong_clock: Option<Error>,
}

/// Why a QEMU is started.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    /// To boot for a snapshot, with no device but perhaps that of the root share.
    Snapshot { with_root_share: bool },
    /// To wait for a snapshot, which may have the root share's device. The others are plugged in later.
    Restore { with_root_share: bool },
    /// To boot with every device, and run a command.
    ColdRun,
}

impl Launcher {
    pub fn new(vm: &Vm) -> Result<Self> {
        vm.check()?;
        // What is quick to check comes before a download.
        let known_qemu = (!vm.kernel.leaves_arch_open()).then(|| qemu_program::find(vm)).transpose()?;
        let cache = Cache::open(&vm.cache)?;
        if let Some(program) = known_qemu {
            Qemu::new(program, &cache)?;
        }
        let mut plan = Plan::new(vm, &cache)?;
        let kernel = vm.resolve_kernel()?;
        let vm = &with_checkers(vm.clone().resolved_kernel(kernel.clone()), &kernel)?;
        let qemu = Qemu::new(qemu_program::find(vm)?, &cache)?;
        accel::check(vm.accel, kernel.arch())?;
        let (share, line) = known_ways(&kernel, vm.share, &cache)?.unzip();
        let (share, line) = (share.map(OnceLock::from).unwrap_or_default(), line.unwrap_or(Line::Virtio));
        plan.fit_to(&kernel, vm, &cache)?;
        let mut symbols = kernel.symbols(&cache, vm.symbols)?;
        (symbols.own_modules, symbols.module_folders) = (plan.module_files(), plan.module_folders.clone());
        let init = init_program::get(&vm.kernel, &cache)?;
        let covered_modules = if vm.coverage { symbols.module_lines() } else { Vec::new() };
        Ok(Self {
            covered_modules,
            kernel_text: OnceLock::new(),
            vm: vm.clone(),
            kernel,
            cache,
            qemu,
            plan,
            symbols: symbols.into(),
            init,
            share,
            line,
        })
    }

    /// How the guest sees the host's files.
    pub fn share(&self) -> Share {
        self.share.get().copied().unwrap_or(Share::Virtiofs)
    }

    /// For a kernel that has turned out to have only `share`. Returns whether that is used from now on.
    pub fn fall_back_to(&self, share: Share) -> bool {
        let is_used = *self.share.get_or_init(|| share) == share;
        if is_used {
            // Failing to note it only means finding it out again.
            let _ = self.cache.remember(&share_note(&self.kernel, None), &(share, self.line));
        }
        is_used
    }

    /// Starts QEMU, with `args` after the usual ones.
    pub fn launch(&self, accel: Accel, purpose: Purpose, args: &[&str]) -> Result<Idle> {
        let is_for_a_command = !matches!(purpose, Purpose::Snapshot { .. });
        let gdb = if is_for_a_command && self.vm.gdb { Some(self.cache.stage()?) } else { None };
        let drives = if is_for_a_command { self.plan.drives(&self.cache)? } else { Vec::new() };
        let text = self.kernel_text.get().filter(|_| is_for_a_command);
        let trace = text.map(|_| memory_file("code that has run")).transpose().cannot("make QEMU's log")?;
        let mut invocation = Invocation::new(&self.qemu, self.shape(accel));
        invocation.args(args);
        if let Some((text, trace)) = text.zip(trace.as_ref()) {
            invocation.args(&coverage::qemu_args(text).each_ref().map(String::as_str));
            invocation.file("-D", trace.try_clone().cannot("make QEMU's log")?);
            invocation.args(if args.contains(&QTEST_ARGS[1]) { &[] } else { &QTEST_ARGS });
        }
        let (guest, memory) = self
            .spawn(invocation, purpose, drives, gdb.as_ref())
            .cannot(format_args!("start {}", self.qemu.program.display()))?;
        Ok(Idle { guest, memory, log: Vec::new(), gdb, trace })
    }

    fn spawn(
        &self,
        mut invocation: Invocation,
        purpose: Purpose,
        drives: Vec<Drive>,
        gdb: Option<&Staging>,
    ) -> io::Result<(Guest, Vec<File>)> {
        let mut memory = Vec::new();
        for (node, mib) in self.vm.node_sizes().into_iter().enumerate() {
            let file = memory_file("guest memory")?;
            file.set_len(mib << 20)?;
            invocation.memory(node, file.try_clone()?, mib);
            memory.push(file);
        }
        drives.into_iter().enumerate().for_each(|(index, drive)| invocation.drive(index, drive));
        // A restore needs the image too: it decides which boot ROM the machine has.
        invocation.file("-kernel", File::open(self.kernel.image())?);
        let share = self.share();
        if matches!(purpose, Purpose::Restore { .. }) {
            invocation.args(&["-incoming", "defer"]);
        } else {
            invocation.file("-initrd", initramfs::build(&self.init, &self.kernel, share)?);
        }

        let shares = match purpose {
            Purpose::Snapshot { with_root_share } => usize::from(with_root_share),
            Purpose::Restore { .. } | Purpose::ColdRun => self.plan.shares().count(),
        };
        let (crowded, crowded_writer) = io::pipe()?;
        let mut servers = Vec::new();
        for (index, (dir, writable)) in self.plan.shares().take(shares).enumerate() {
            if share == Share::NineP {
                invocation.serve(index, File::open(dir)?, writable);
                continue;
            }
            let (server, connection) =
                share::start(dir, writable, &self.plan.hidden, crowded_writer.try_clone()?)?;
            invocation.socket(&wire::share_tag(index), connection);
            servers.push(server);
        }
        if share == Share::NineP && shares > 0 {
            invocation.guard_shares(&self.plan.hidden)?;
        }
        if self.vm.network && !matches!(purpose, Purpose::Snapshot { .. }) {
            invocation.args(&["-netdev", "user,id=net,ipv6=off"]);
        }
        let from_the_start = match purpose {
            Purpose::Snapshot { with_root_share } | Purpose::Restore { with_root_share } => {
                usize::from(with_root_share)
            }
            Purpose::ColdRun => usize::MAX,
        };
        for device in self.devices().take(from_the_start) {
            invocation.args(&["-device", &device.to_string()]);
        }
        if let Some(dir) = gdb {
            // By way of a descriptor, as a socket's own path can be 107 bytes at most.
            let dir = File::open(dir.path())?;
            invocation.gdb(UnixListener::bind(format!("/proc/self/fd/{}/gdb", dir.as_raw_fd()))?);
        }
        Ok((Guest::spawn(invocation, servers, crowded, &self.vm, self.kernel.arch())?, memory))
    }

    /// Those of the shares, the root's first, of the network and of the disks.
    fn devices(&self) -> impl Iterator<Item = serde_json::Value> {
        let shares = (0..self.plan.shares().count()).map(|index| qemu::share_device(self.share(), index));
        let network = self.vm.network.then(qemu::network_device);
        shares.chain(network).chain((0..self.vm.disks.len()).map(qemu::disk_device))
    }

    /// QEMU's arguments that shape the booted kernel, and so its snapshot.
    pub fn shape(&self, accel: Accel) -> Vec<String> {
        qemu::shape(&self.qemu, &self.vm, self.kernel.arch(), accel, self.line)
    }

    /// Has the guests that start from now on log their code. The first time, it takes a boot to learn which code is the kernel's own.
    pub fn prepare_coverage(&self, accel: Accel) -> Result<(), BootFailure> {
        let note = format!(
            "text-{}",
            fingerprint::key([self.kernel.boot_id()].into_iter().chain(self.shape(accel)))
        );
        let known = || self.kernel_text.get().cloned().or_else(|| self.cache.recall(&note));
        let _only_us = known().is_none().then(|| self.cache.exclusive(&note));
        let text = known().map_or_else(|| self.find_kernel_text(accel), Ok)?;
        // Failing to note it only means finding it out again.
        let _ = self.kernel_text.set(text.clone()).map(|()| self.cache.remember(&note, &text));
        Ok(())
    }

    fn find_kernel_text(&self, accel: Accel) -> Result<Range<u64>, BootFailure> {
        let mut idle = self.boot(accel, Purpose::Snapshot { with_root_share: false }, &[])?.idle;
        idle.guest.control.send(ToGuest::FindKernelText);
        match idle.await_answer(self.vm.boot_timeout) {
            Ok(FromGuest::KernelText { start: start @ 1.., end }) if start < end => Ok(start..end),
            Ok(_) => Err(Error::infrastructure("the kernel does not say where its code is")
                .help("--coverage needs CONFIG_KALLSYMS")
                .into()),
            Err(symptom) => Err(self.explain(&mut idle, accel, &symptom)),
        }
    }

    /// Boots the kernel until its init is ready, and again if it has set its clock wrong.
    pub fn boot(&self, accel: Accel, purpose: Purpose, args: &[&str]) -> Result<Booted, BootFailure> {
        for _ in 1..MOST_BOOTS {
            match self.boot_once(accel, purpose, args) {
                Ok(Booted { wrong_clock: Some(_), .. }) => {}
                booted => return booted,
            }
        }
        self.boot_once(accel, purpose, args)
    }

    fn boot_once(&self, accel: Accel, purpose: Purpose, args: &[&str]) -> Result<Booted, BootFailure> {
        let mut idle = self.launch(accel, purpose, args)?;
        let Ok(qemu_version) = idle.guest.qmp.greet() else {
            return Err(self.explain(&mut idle, accel, "QEMU did not answer"));
        };
        // It may have stopped before we were listening.
        if idle.guest.is_broken() {
            return Err(self.explain(&mut idle, accel, "the accelerator stopped the guest"));
        }
        match idle.await_answer(self.vm.boot_timeout) {
            Ok(FromGuest::Ready { release, file_systems }) if release == self.kernel.release() => {
                self.check_share(&file_systems)?;
                // A snapshot would keep the warning for good.
                self.check_flags(accel, idle.log.clone())?;
                match self.check_clock(&mut idle) {
                    Ok(wrong_clock) => Ok(Booted { idle, qemu_version, wrong_clock }),
                    Err(symptom) => Err(self.explain(&mut idle, accel, &symptom)),
                }
            }
            Ok(FromGuest::Ready { release, .. }) => {
                let expected = self.kernel.release();
                Err(Error::infrastructure(format_args!("the image of {expected} booted as {release}")).into())
            }
            Ok(_) => Err(self.explain(&mut idle, accel, "its init spoke out of turn")),
            Err(symptom) => Err(self.explain(&mut idle, accel, &symptom)),
        }
    }

    /// Only the boot tells this of a kernel whose config is not known.
    fn check_share(&self, file_systems: &[String]) -> Result<(), BootFailure> {
        let has = |share: &Share| file_systems.iter().any(|name| name == share.name());
        if has(&self.share()) {
            return Ok(());
        }
        let tried = self.vm.share.map_or(Share::ALL.to_vec(), |wanted| vec![wanted]);
        let error = Error::infrastructure(format_args!(
            "kernel {} cannot share the host's files",
            self.kernel.release()
        ))
        .details(tried.iter().map(|share| format!("it has no {share}")))
        .help(format_args!(
            "{}; for a module, name the tree or package that holds it",
            Share::how_to_get(&tried)
        ));
        // This boot has loaded only the modules of the share that it tried.
        let may_have =
            |share: &Share| has(share) || *share != self.share() && self.kernel.has_module(share.name());
        let stage = Share::ALL.into_iter().find(may_have).map_or(Stage::Other, Stage::HasOnly);
        Err(BootFailure { error, stage })
    }

    /// Fails if this `log` of a kernel shows that QEMU has garbled its flags.
    pub fn check_flags(&self, accel: Accel, log: impl IntoIterator<Item = kmsg::Line>) -> Result<()> {
        if !self.qemu.may_garble_the_flags(accel) {
            return Ok(());
        }
        let mut scanner = Scanner::new(self.kernel.arch(), &self.vm.allowed_faults);
        scanner.push_all(log);
        scanner.close();
        garbled::check(scanner.first_fault())
    }

    fn check_clock(&self, idle: &mut Idle) -> Result<Option<Error>, String> {
        // With `-icount` or a debugger, the guest's time is meant to be its own.
        if idle.gdb.is_some()
            || self.vm.qemu_args.iter().any(|arg| arg.to_string_lossy().ends_with("-icount"))
        {
            return Ok(None);
        }
        let rate = clock::wrong_rate(|| {
            idle.guest.control.send(ToGuest::ReadClock);
            match idle.await_answer(self.vm.boot_timeout)? {
                FromGuest::Clock { nanos } => Ok(Duration::from_nanos(nanos)),
                _ => Err("its init spoke out of turn".to_owned()),
            }
        })?;
        Ok(rate.map(|rate| {
            Error::infrastructure(format_args!(
                "after {MOST_BOOTS} boots, the guest's clock still runs {rate:.2} times as fast as the host's"
            ))
            .help("check the kernel's arguments, or try again when the host is less busy")
        }))
    }

    /// Ends a guest whose kernel has not come up, and says why.
    pub fn explain(&self, idle: &mut Idle, accel: Accel, symptom: &str) -> BootFailure {
        boot_failure::explain(&mut idle.guest, &self.kernel, accel, symptom, |log| {
            self.check_flags(accel, log)
        })
    }

    /// Plugs in the devices that no snapshot has, which are all but the root share's. Returns whether there are any.
    pub fn plug_other_devices(&self, guest: &mut Guest) -> Result<bool> {
        let others: Vec<_> = self.devices().skip(1).collect();
        for device in &others {
            let plugged = guest.qmp.execute("device_add", device.clone());
            plugged
                .cannot("give the guest its writable folders, its disks or its network")
                .map_err(|error| error.detail(guest.dead_server().unwrap_or_default()))?;
        }
        Ok(!others.is_empty())
    }

    /// Has the init mount the host's files, and waits until their server has answered it. With
    /// `scan_bus`, the kernel first looks for devices that it did not have when it booted.
    pub fn mount_host(
        &self,
        idle: &mut Idle,
        accel: Accel,
        scan_bus: bool,
        patience: Duration,
    ) -> Result<()> {
        idle.guest.control.send(ToGuest::MountHost { file_system: self.share().name().into(), scan_bus });
        let symptom = match idle.await_answer(patience) {
            Ok(FromGuest::HostMounted) => return Ok(()),
            Ok(FromGuest::Failed { reason }) => reason,
            Ok(_) => "its init spoke out of turn".into(),
            Err(symptom) => symptom,
        };
        let console = idle.guest.console.take();
        self.check_flags(accel, console.iter().filter_map(|line| kmsg::Line::from_console(line)))?;
        let error = Error::infrastructure("the guest cannot reach the host's files").detail(symptom);
        let error = error.details(idle.guest.dead_server());
        Err(error.details(boot_failure::first_fault(&self.kernel, &console)))
    }
}

/// `vm`, with the boot arguments that its `--debug` asks for.
fn with_checkers(mut vm: Vm, kernel: &Kernel) -> Result<Vm> {
    if vm.kernel.recipe.checks < Checks::Debug {
        return Ok(vm);
    }
    let config = kernel.config();
    let arguments = checkers::boot_arguments(config.as_ref());
    if !arguments.is_empty() {
        static SAID: Once = Once::new();
        SAID.call_once(|| say(format_args!("turning on {} at boot, to look for bugs", arguments.join(", "))));
    } else if config.is_some_and(|config| checkers::names(&config).is_empty()) {
        return Err(Error::usage(format_args!(
            "kernel {} has no checker that --debug could turn on",
            kernel.release()
        ))
        .help("name its source tree with -k"));
    }
    // The user's own come later, and so win.
    vm.kernel_args.splice(..0, arguments.into_iter().map(Into::into));
    Ok(vm)
}

fn share_note(kernel: &Kernel, wanted: Option<Share>) -> String {
    format!("share-{}", fingerprint::key([&kernel.boot_id()[..], wanted.map_or("", Share::name)]))
}

/// Checks that `kernel` can be a guest, and gives its share and its line if those are known. Reading a config takes too long for
/// every warm start, so the answer is kept.
fn known_ways(kernel: &Kernel, wanted: Option<Share>, cache: &Cache) -> Result<Option<(Share, Line)>> {
    let note = share_note(kernel, wanted);
    if let Some(ways) = cache.recall(&note) {
        return Ok(Some(ways));
    }
    let ways = kernel.check(wanted)?.or(wanted.map(|share| (share, Line::Virtio)));
    if let Some(ways) = &ways {
        let _ = cache.remember(&note, ways);
    }
    Ok(ways)
}
