//! The guest's init: prepares the kernel, waits for the host, then runs one command for it.
//!
//! Run with any other process id it is the guest's `modprobe`.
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
mod watcher;
#[allow(dead_code, reason = "the host uses the other half")]
#[path = "../src/wire.rs"]
mod wire;
mod writes;

use std::process::ExitCode;

use error::{Context, Result};
use job::Spawned;
use port::Port;
use wire::{FromGuest, ToGuest};

fn main() -> ExitCode {
    let (result, prefix) = match std::process::id() {
        1 => (init(), wire::CONSOLE_PREFIX),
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
    port.send_after_log(FromGuest::Ready { release, file_systems: shares::file_systems() });
    if let Err(reason) = serve(&mut port) {
        port.send_after_log(FromGuest::Failed { reason });
    }
    // The host ends the VM. Until then it may still ask for the kernel's last words.
    loop {
        port.receive()?;
    }
}

fn serve(port: &mut Port) -> Result<()> {
    let ToGuest::MountHost { file_system, scan_bus } = port.receive()? else {
        return Err("the host's first message is not to mount its files".into());
    };
    let shares = shares::Shares { file_system };
    shares.mount_host(scan_bus)?;
    port.send_after_log(FromGuest::HostMounted);
    let ToGuest::Start { setup, job } = port.receive()? else {
        return Err("the host's second message is not a command".into());
    };
    sys::set_clock(setup.unix_nanos).cannot("set the clock")?;
    sys::reseed(&setup.entropy.0).cannot("reseed the random number generator")?;
    // With its cache, 9p never asks the host again by itself.
    let cached_share = std::fs::File::open(shares::HOST).ok().filter(|_| shares.file_system == "9p");
    let overlay = root::enter(&setup)?;
    let layers = ["/", wire::HOST_FILES].into_iter().filter(|_| overlay).flat_map(std::fs::File::open);
    let refresher = refresh::Refresher::new(layers.chain(cached_share).collect());
    shares.mount_writable(&setup.writable)?;
    port.writes = writes::Writes::watch(&setup.writable)?;
    disks::mount(&setup.disks)?;
    debugging::prepare(&setup);
    if setup.network {
        network::connect()?;
    }
    arguments::check_sysctls()?;
    port.watcher.iter().for_each(|watcher| watcher.cover(&setup.covered_modules));
    named_modules::load(&setup.modules)?;
    if setup.is_debugged {
        port.send(&FromGuest::Sections { all: debugging::module_sections() });
        port.await_go()?;
    }
    let children = sys::child_exits().cannot("watch for exits")?;
    match job::spawn(&job)? {
        Spawned::Running(running) => {
            port.send_after_log(FromGuest::Started { overlay });
            relay::run(port, running, children, &setup, &job, refresher)
        }
        Spawned::ExecFailed { errno } => {
            port.send_after_log(FromGuest::ExecFailed { errno });
            Ok(())
        }
    }
}
