//! What the adapters of other people's programs share.

use std::collections::HashSet;
use std::path::Path;
use std::process::ExitStatus;
use std::time::Duration;

use kernbed_messages::{Error, Result};
use kernbed_protocol::Program;
use kernbed_protocol::note::TestInfo;
use kernbed_results::Cause;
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
