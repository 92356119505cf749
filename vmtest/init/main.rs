//! The guest's init: prepares the kernel, waits for the host, then runs one command for it.
//!
//! Run with any other process id it is the guest's `modprobe`.

mod boot;
mod job;
mod modprobe;
mod network;
mod port;
mod processes;
mod relay;
mod root;
mod sys;
#[allow(dead_code, reason = "the host uses the other half")]
#[path = "../src/wire.rs"]
mod wire;

use std::fmt::Display;
use std::process::ExitCode;

use port::Port;
use wire::{FromGuest, ToGuest};

/// Errors here are only ever shown, so they are text.
type Result<T> = std::result::Result<T, String>;

trait Context<T> {
    /// Says what was being tried.
    fn cannot(self, action: impl Display) -> Result<T>;
}

impl<T> Context<T> for std::io::Result<T> {
    fn cannot(self, action: impl Display) -> Result<T> {
        self.map_err(|error| format!("cannot {action}: {error}"))
    }
}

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
    let mut port = Port::open()?;
    port.send_after_log(&FromGuest::Ready { release });
    if let Err(reason) = serve(&mut port) {
        port.send_after_log(&FromGuest::Failed { reason });
    }
    // The host ends the VM. Until then it may still ask for the kernel's last words.
    loop {
        port.receive()?;
    }
}

fn serve(port: &mut Port) -> Result<()> {
    let ToGuest::Start { setup, job } = port.receive()? else {
        return Err("the host's first message is not a command".into());
    };
    sys::set_clock(setup.unix_nanos).cannot("set the clock")?;
    sys::reseed(&setup.entropy.0).cannot("reseed the random number generator")?;
    let overlay = root::enter(&setup)?;
    if setup.network {
        network::connect()?;
    }
    for module in &setup.modules {
        modprobe::load(module)?;
    }
    let children = sys::child_exits().cannot("watch for exits")?;
    match job::spawn(&job)? {
        Ok(running) => {
            port.send_after_log(&FromGuest::Started { overlay });
            relay::run(port, running, children, !setup.writable.is_empty())
        }
        Err(errno) => {
            port.send_after_log(&FromGuest::ExecFailed { errno });
            Ok(())
        }
    }
}
