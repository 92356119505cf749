//! The guest's init: prepares the kernel, waits for the host, then runs one command for it.
//!
//! Run with any other process id it serves a visit, or else is the guest's `modprobe`.
//!
//! It keeps to Rust 1.85, since Debian 13's compiler may have to build it for another architecture.

mod arguments;
mod boot;
#[path = "../src/codec.rs"]
mod codec;
mod counters;
mod cover;
mod debugging;
mod device;
mod disks;
mod distribution;
mod error;
mod folders;
#[path = "../src/health.rs"]
mod health;
mod input;
mod job;
mod leaks;
mod lock_ups;
mod modprobe;
mod named_modules;
mod network;
mod pending_work;
mod port;
mod processes;
mod refresh;
mod relay;
mod root;
mod sequencer;
mod shares;
mod sys;
mod timers;
mod visits;
mod watcher;
#[allow(dead_code, reason = "the host uses the other half")]
#[path = "../src/wire.rs"]
mod wire;
mod writes;

use std::os::fd::AsFd;
use std::process::ExitCode;

use error::{Context, Result};
use job::Spawned;
use port::Port;
use refresh::Refresher;
use wire::{FromGuest, Job, ToGuest};

const SIGHUP: i32 = 1;

fn main() -> ExitCode {
    let (result, prefix) = match std::process::id() {
        1 => (init(), wire::CONSOLE_PREFIX),
        _ if std::env::args_os().next().is_some_and(|name| name == visits::NAME) => return serve_a_visit(),
        _ => (modprobe::main(), "modprobe: "),
    };
    match result {
        Ok(()) => ExitCode::SUCCESS,
        Err(reason) => {
            eprintln!("{prefix}{reason}");
            // The console is slow, and the panic that follows the init's exit would cut it off.
            sys::drain_terminal(2);
            ExitCode::FAILURE
        }
    }
}

fn init() -> Result<()> {
    let release = boot::prepare()?;
    root::prepare()?;
    lock_ups::let_the_host_interrupt();
    let mut port = Port::open()?;
    // Before the snapshot, which then spares each start the reading of the log.
    let arguments = arguments::check();
    port.send_after_log(FromGuest::Ready { release, file_systems: shares::file_systems() });
    if let Err(reason) = serve(&mut port, arguments) {
        port.send_after_log(FromGuest::Failed { reason });
    }
    // The host ends the VM. Until then it may still ask for the kernel's last words.
    loop {
        port.receive()?;
    }
}

fn serve(port: &mut Port, arguments: Result<()>) -> Result<()> {
    let ToGuest::MountHost { file_system, scan_bus } = port.receive()? else {
        return Err("the host's first message is not to mount its files".into());
    };
    let shares = shares::Shares { file_system };
    shares.mount_host(scan_bus)?;
    port.send_after_log(FromGuest::HostMounted);
    let ToGuest::Start { setup, job } = port.receive()? else {
        return Err("the host's second message is not a command".into());
    };
    arguments?;
    sys::set_clock(setup.unix_nanos).cannot("set the clock")?;
    sys::reseed(&setup.entropy.0).cannot("reseed the random number generator")?;
    // With its cache, 9p never asks the host again by itself.
    let cached_share = std::fs::File::open(shares::HOST).ok().filter(|_| shares.file_system == "9p");
    let overlay = root::enter(&setup)?;
    let layers = ["/", wire::HOST_FILES].into_iter().filter(|_| overlay).flat_map(std::fs::File::open);
    let refresher = Refresher::new(layers.chain(cached_share).collect());
    shares.mount_writable(&setup.writable)?;
    port.writes = writes::Writes::watch(&setup.writable)?;
    disks::mount(&setup.disks)?;
    debugging::prepare(&setup);
    if setup.network {
        network::connect()?;
    }
    port.watcher.iter().for_each(|watcher| watcher.cover(&setup.covered_modules));
    named_modules::load(&setup.modules)?;
    if setup.is_debugged {
        port.send(&FromGuest::Sections { all: debugging::module_sections() });
        port.await_go()?;
    }
    run(port, &job, overlay, setup.is_debugged, refresher)
}

fn run(port: &mut Port, job: &Job, overlay: bool, is_debugged: bool, refresher: Refresher) -> Result<()> {
    let children = sys::child_exits().cannot("watch for exits")?;
    match job::spawn(job)? {
        Spawned::Running(running) => {
            port.send_after_log(FromGuest::Started { overlay });
            let group = -running.pid;
            // As when a terminal is closed.
            relay::run(port, running, children, is_debugged, job, refresher)
                .inspect_err(|_| _ = sys::kill(group, SIGHUP))
        }
        Spawned::ExecFailed { errno } => {
            port.send_after_log(FromGuest::ExecFailed { errno });
            Ok(())
        }
    }
}

/// It ends when the visitor leaves.
fn serve_a_visit() -> ExitCode {
    let Ok(line) = std::io::stdin().as_fd().try_clone_to_owned() else { return ExitCode::FAILURE };
    let mut port = Port::on(line.into());
    while let Ok(message) = port.receive() {
        let ToGuest::Join { job } = message else { continue };
        let layers = ["/", wire::HOST_FILES]
            .into_iter()
            .filter(|_| job.follows_the_host)
            .flat_map(std::fs::File::open);
        if let Err(reason) = run(&mut port, &job, true, false, Refresher::new(layers.collect())) {
            port.send(&FromGuest::Failed { reason });
        }
    }
    ExitCode::SUCCESS
}
