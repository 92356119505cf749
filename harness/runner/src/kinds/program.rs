//! What the adapters of other people's programs share.

use std::collections::HashSet;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use kernbed_messages::{Error, Result};
use kernbed_protocol::Program;
use kernbed_protocol::note::TestInfo;
use kernbed_results::{Cause, MAX_FAILURES};
use kernbed_vm::internal::text_of;
use kernbed_vm::{Command, Vm};

use crate::causes::end_causes;
use crate::suite::{Listing, TestList};

/// Makes a test of each line that `program` prints and `name_in` finds a name in.
pub fn list(program: &Program, listing: &mut Listing, name_in: fn(&str) -> Option<&str>) -> Result<TestList> {
    let (printed, mut seen) = (output_of(program, listing.vm, listing)?, HashSet::new());
    let names = printed.lines().filter_map(name_in).filter(|name| seen.insert(*name));
    Ok(names.map(|name| TestInfo::named(name).into()).collect())
}

/// What `program` prints in a guest of `vm`.
///
/// Never on the host: it may be of another architecture, and `test_progs` loads a module even for this.
pub fn output_of(program: &Program, vm: &Vm, listing: &mut Listing) -> Result<String> {
    let mut command = Command::new(&program.path);
    command.args(&program.args).vm(vm.clone()).timeout(Duration::from_secs(600));
    listing.suite.enter(&mut command).envs(program.env.iter().cloned());
    if let Some(dir) = &program.dir {
        command.current_dir(dir);
    }
    let output = command.output()?;
    let printed = text_of(&output.stdout);
    if !output.outcome.exit_status().is_some_and(|status| status.success()) {
        let (path, code) = (program.path.display(), output.outcome.code());
        return Err(Error::infrastructure(format_args!("{path} did not list its tests (status {code})"))
            .details(printed.lines().rev().take(10).collect::<Vec<_>>().iter().rev())
            .detail(text_of(&output.stderr))
            .details(output.outcome.faults()));
    }
    listing.faults.extend(output.outcome.faults().iter().cloned());
    Ok(printed)
}

/// The lines in which a program without TAP says what has failed. They tell one failure from another of its status.
#[derive(Default)]
pub struct FailureLines {
    lines: Vec<Cause>,
    /// The next line is the message of a Rust program's panic.
    has_panicked: bool,
    /// It stands in where no line says so.
    last: String,
}

impl FailureLines {
    pub fn take(&mut self, line: &str) {
        const WORDS: [&str; 8] =
            ["Assertion", "AssertionError", "ERROR", "FAIL", "FAILED", "TBROK", "TFAIL", "TWARN"];
        // Those of the sanitizers, and of GoogleTest.
        const PHRASES: [&str; 3] = ["Sanitizer: ", ": runtime error: ", ": Failure"];
        let is_a_message = std::mem::replace(&mut self.has_panicked, tells_of_a_panic(line))
            || line.split(|letter: char| !letter.is_alphanumeric()).any(|word| WORDS.contains(&word))
            || PHRASES.iter().any(|phrase| line.contains(phrase));
        if line.contains(char::is_alphabetic) {
            self.last = format!("{:.300}", line.trim());
        }
        if is_a_message && self.lines.len() < MAX_FAILURES {
            self.lines.push(Cause::ReportedFailure(format!("{:.300}", line.trim())));
        }
    }

    /// Adds them to the causes of the program's `end`, if that is a failure.
    pub fn after(mut self, mut end: Vec<Cause>) -> Vec<Cause> {
        if self.lines.is_empty() && !self.last.is_empty() {
            self.lines.push(Cause::ReportedFailure(self.last));
        }
        if matches!(end[..], [Cause::ReportedFailure(_) | Cause::Signal(_), ..]) {
            // A test of LTP says in its line all that its status does, and more.
            let is_of_ltp = |line: &Cause| matches!(line, Cause::ReportedFailure(text) if ["TFAIL: ", "TBROK: "].iter().any(|it| text.contains(it)));
            let (first, last): (Vec<_>, Vec<_>) = self.lines.into_iter().partition(is_of_ltp);
            end = [first, end, last].concat();
        }
        end
    }
}

/// Whether `line` is the first that a Rust program prints when it panics.
pub fn tells_of_a_panic(line: &str) -> bool {
    line.contains("' panicked at ") || line.contains(") panicked at ")
}

/// For a listing of one name a line, among remarks such as on a module that cannot be loaded.
pub fn single_word(line: &str) -> Option<&str> {
    Some(line.trim()).filter(|name| !name.is_empty() && !name.contains(' '))
}

/// Whether `file` has these bytes anywhere.
pub fn holds(file: &Path, bytes: impl AsRef<[u8]>) -> bool {
    memchr::memmem::find(&std::fs::read(file).unwrap_or_default(), bytes.as_ref()).is_some()
}

pub fn lists_no_test(program: &Program) -> Option<Error> {
    Some(Error::usage(format_args!("{} lists no test", program.path.display())))
}

/// The statuses with which a shell, `env` and the dynamic loader say that they could not run a program.
pub fn failure_to_start(status: Option<ExitStatus>) -> Option<Cause> {
    let code = status?.code().filter(|code| [126, 127].contains(code))?;
    Some(Cause::CannotStart(format!(
        "it exited with status {code}, which stands for a program that cannot be run"
    )))
}

/// The causes of a program that gives its own verdict, as those `printed`, and also has an exit status.
pub fn with_printed_verdict(
    printed: Option<Vec<Cause>>,
    status: Option<ExitStatus>,
    is_explained: bool,
) -> Vec<Cause> {
    let has_succeeded = status.is_some_and(|status| status.success());
    let mut causes =
        printed.unwrap_or_else(|| if has_succeeded { vec![Cause::NoVerdict] } else { Vec::new() });
    causes.extend(end_causes(status, is_explained));
    causes
}
