//! Hands a guest in which a test has failed to the user.

use std::thread;
use std::time::{Duration, Instant};

use kernbed_messages::notice::say;
use kernbed_messages::{Context, Error, Result};
use kernbed_protocol::Program;
use kernbed_results::text::{one_line, printable};
use kernbed_results::{Test, explain};
use kernbed_vm::internal::RunningGuest;
use signal_hook::iterator::Signals;

use super::AgentSession;
use super::link::LinkEvent;
use crate::plan::Job;

/// Only bash takes its history from a variable alone.
const SHELL: &str = r#"export HISTFILE=/dev/.kernbed/history; printf '%s\n' "$0" > $HISTFILE
command -v bash > /dev/null && exec bash; exec sh"#;
const LINES_OF_THE_FAILURE: usize = 30;
const BETWEEN_LOOKS: Duration = Duration::from_millis(100);

impl AgentSession<'_> {
    /// `job` has come to this `failure`. Nothing that happens from now on counts for any verdict.
    pub fn open_shell(&mut self, job: &Job, failure: &Test) {
        let told = printable(&explain(failure));
        let lines = Vec::from_iter(told.lines());
        let last = String::from_iter(
            lines[lines.len().saturating_sub(LINES_OF_THE_FAILURE)..]
                .iter()
                .map(|line| format!("\n  | {line}")),
        );
        say(format_args!("{} has failed:{last}", one_line(&failure.name)));
        let program = self.plan.suite.adapter.command_by_hand(&job.test, &job.subtests);
        if let Err(error) = self.visit(program.unwrap_or_default()) {
            say(error);
        }
    }

    fn visit(&mut self, Program { path, args, dir, env, .. }: Program) -> Result<()> {
        let guest = self.link.name().filter(|_| self.is_answering).and_then(RunningGuest::named);
        let mut guest =
            guest.ok_or_else(|| Error::infrastructure("its guest has not survived, so it has no shell"))?;
        let words =
            path.to_str().filter(|path| !path.is_empty()).into_iter().chain(args.iter().map(String::as_str));
        let command = shlex::try_join(words).unwrap_or_default();
        let hint = if command.is_empty() {
            String::new()
        } else {
            format!(" The up arrow gives its command:\n  {command}")
        };
        say(format_args!(
            "this is a shell in its guest, and `exit` goes on with the other tests.{}",
            printable(&hint)
        ));
        guest.work_in(dir, &env);
        let visit = guest.start(["sh", "-c", SHELL, &command].map(Into::into).into(), true)?;
        let control = visit.control.clone();
        let mut resizes = Signals::new([libc::SIGWINCH]).cannot("watch the terminal's size")?;
        thread::scope(|scope| {
            let shell = scope.spawn(|| visit.wait());
            // The kernel's log must still be read, or the shell's output would wait behind it.
            while !shell.is_finished() {
                resizes.pending().for_each(|_| control.resize());
                if let Ok(LinkEvent::KernelDied) | Err(_) =
                    self.link.next(Some(Instant::now() + BETWEEN_LOOKS))
                {
                    control.hang_up();
                    break;
                }
            }
            shell.join().expect("a visit does not panic").map(drop)
        })
    }
}
