//! `kernbed exec`: a further command in a guest that is running.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;

use kernbed_messages::{Error, Result};
use kernbed_results::text::one_line;
use kernbed_runner::interrupts::forward_to_a_guest;
use kernbed_vm::internal::RunningGuest;

const NOTES: &str = "\
It runs as root, in the folder and with the environment of the guest's own command. Only your own
guests can be reached. If there are several, they are listed.

Exit status: the command's own, or 128+N for signal N; 125 kernbed failed, or the guest has ended;
126 not executable; 127 not found.

Examples:
  kernbed exec                   a second terminal
  kernbed exec -- ip -d link
  kernbed exec -g 4711.2 -- dmesg";

/// That of the environment, if the guest's root has it.
const SHELL: &str = r#"command -v "$SHELL" > /dev/null && exec "$SHELL"; exec sh"#;

/// Open a second terminal, or run a command, in a guest that is running
#[derive(clap::Args)]
#[command(after_help = NOTES)]
pub struct Exec {
    /// The guest, if there are several. The part before its dot stands for all of that process
    #[arg(short, long, value_name = "NAME")]
    guest: Option<String>,
    /// Hand over the whole terminal, keys included, as a full-screen program needs
    #[arg(short, long)]
    tty: bool,
    /// The command and its arguments [default: a shell]
    #[arg(value_name = "CMD", trailing_var_arg = true)]
    command: Vec<OsString>,
}

impl Exec {
    pub fn run(self) -> Result<u8> {
        let guest = self.choose()?;
        let visit = match self.command.is_empty() {
            true => guest.start(["sh", "-c", SHELL].map(Into::into).into(), true)?,
            false => guest.start(self.command, self.tty)?,
        };
        forward_to_a_guest(visit.control.clone())?;
        let status = visit.wait()?;
        Ok(status.code().unwrap_or(128 + status.signal().unwrap_or_default()) as u8)
    }

    fn choose(&self) -> Result<RunningGuest> {
        let is_wanted = |guest: &RunningGuest| {
            self.guest
                .as_ref()
                .is_none_or(|name| guest.name == *name || guest.name.starts_with(&format!("{name}.")))
        };
        let (mut wanted, others): (Vec<_>, Vec<_>) = RunningGuest::all()?.into_iter().partition(is_wanted);
        let listed = |error: Error, guests: &[RunningGuest]| {
            let line = |guest: &RunningGuest| {
                format!("{}  {}  {:.100}", guest.name, guest.release(), guest.activity())
            };
            error.details(guests.iter().map(|guest| one_line(&line(guest)))).help("choose one with -g NAME")
        };
        match wanted.len() {
            1 => Ok(wanted.remove(0)),
            0 if others.is_empty() => {
                Err(Error::usage("no guest of yours is running").help("`kernbed shell` starts one"))
            }
            0 => Err(listed(Error::usage("no guest of that name is running"), &others)),
            _ => Err(listed(Error::usage("several guests are running"), &wanted)),
        }
    }
}
