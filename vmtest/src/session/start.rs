//! Has a guest that is ready start its command.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use kernbed_messages::{Error, ErrorKind, Result, notice};

use super::Session;
use crate::accel::Accel;
use crate::coverage::Coverage;
use crate::debugger;
use crate::door::Door;
use crate::fault::{Findings, Scanner};
use crate::idle::Idle;
use crate::launch::Launcher;
use crate::wire::{Job, Setup, ToGuest, Welcome};

impl Session {
    pub(crate) fn begin(
        idle: Idle,
        setup: Setup,
        job: Job,
        launcher: &Launcher,
        accel: Accel,
    ) -> Result<Self> {
        let Launcher { vm, kernel, symbols, .. } = launcher;
        let mut scanner = Scanner::new(kernel.arch(), &vm.allowed_faults);
        scanner.push_all(idle.log);
        scanner.booted();
        // The runner has its own moment at which a test waits.
        let waits_for_gdb = vm.gdb_wait && job.follows_the_host;
        let (program, working_dir) = (job.argv[0].clone(), job.cwd.clone());
        let activity = Vec::from_iter(job.argv.iter().map(|word| word.to_string_lossy())).join(" ");
        let welcome = Welcome { release: kernel.release().into(), activity, job: job.clone() };
        idle.guest.control.send(ToGuest::Start { setup: Box::new(setup), job: Box::new(job) });
        let mut session = Self {
            guest: idle.guest,
            scanner,
            backlog: VecDeque::new(),
            pings: 0,
            answer_due: None,
            locked_up: None,
            has_panicked: false,
            processes: None,
            started: false,
            dead: false,
            scan_due: None,
            symbols: symbols.clone(),
            working_dir,
            gdb: idle.gdb,
            has_sections: false,
            dump: launcher.plan.dump.clone(),
            gathering: None,
            coverage: idle.trace.map(|log| Coverage::new(log, launcher.covered_modules.clone())),
            door: None,
            has_disks: !vm.disks.is_empty(),
            lost_writes: None,
            may_garble: launcher.qemu.may_garble_the_flags(accel),
        };
        let error = match session.await_start(vm.boot_timeout, waits_for_gdb) {
            // A kernel that dies of a module that it was asked to load has had a fault like any other.
            Ok(started) if started || session.dead => {
                let (control, visitors) = (session.control(), session.guest.visitors.clone());
                // The command needs no visitors, so a sandbox that forbids the socket is no obstacle.
                session.door = Door::open(welcome, visitors, move |message| control.send(message)).ok();
                return Ok(session);
            }
            Ok(_) => Error::infrastructure("the guest hung before it could start the command")
                .detail(session.diagnose()),
            Err(error) if error.kind() == ErrorKind::Infrastructure => error,
            Err(error) => {
                let error =
                    Error::new(error.kind(), format_args!("cannot run {}: {error}", program.display()));
                let is_line = program.as_encoded_bytes().contains(&b' ');
                if is_line {
                    error.help("give each word as an argument of its own, or use sh -c")
                } else if vm.root.is_some() && error.kind() == ErrorKind::NotFound {
                    error.help("the root must have the command, or else its interpreter or loader")
                } else if vm.has_another_root() && error.kind() == ErrorKind::NotFound {
                    error.help(format_args!(
                        "a guest for {} has only the essential programs; --root names a folder or an image with more",
                        kernel.arch()
                    ))
                } else {
                    error
                }
            }
        };
        let Findings { log, faults, .. } = session.scanner.take();
        // The kernel's log says why it refused a module or a mount, after the shares have announced themselves.
        let said = log.lines().rev().take_while(|line| !line.contains("virtio")).take(4);
        let error = error.details(said.collect::<Vec<_>>().iter().rev());
        Err(error.details(faults))
    }

    /// Returns whether the command has started.
    fn await_start(&mut self, patience: Duration, waits_for_gdb: bool) -> Result<bool> {
        let mut deadline = Instant::now().checked_add(patience);
        if let Some(dir) = self.gdb.as_ref().map(|dir| dir.path().to_owned()) {
            self.wait_until(deadline, |session| session.has_sections)?;
            let is_held = waits_for_gdb && self.has_sections;
            if is_held {
                self.pause()?;
                deadline = None;
            }
            debugger::print_gdb_line(&dir, &self.symbols);
            if is_held {
                notice::say("the kernel is stopped; the command starts when gdb continues it");
            }
            self.guest.control.send(ToGuest::Go);
        }
        self.wait_until(deadline, |session| session.started)
    }
}
