//! `kernbed foreign`, which only the gate calls: someone else's suite, run as a test binary runs its own.

use std::time::Duration;

use kernbed::internal::{Args, Dialect, FAULT_PREFIX, Program, Suite, SuiteKind, Work};
use kernbed_results::{Run, Selection, Status, Subtest, Test};
use kernbed_vm::{Command, Error, Result, Vm};

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Foreign {
    kind: SuiteKind,
    suite: String,
    #[arg(last = true, required = true)]
    command: Vec<String>,
    #[command(flatten)]
    args: Args,
}

impl Foreign {
    pub fn run(self) -> Result<u8> {
        let dialect = match self.kind {
            SuiteKind::Libtest => Dialect::Libtest,
            SuiteKind::TestProgs => Dialect::TestProgs,
            SuiteKind::Kselftest => Dialect::Kselftest,
            SuiteKind::Tap => Dialect::Tap,
            _ => Dialect::ExitStatus,
        };
        let (vm, dir) = (crate::settings(&self.args.vm)?.vm, crate::current_dir()?);
        let names = match dialect.list_args() {
            Some(args) => list(&self.command, args, &vm).map(|listing| dialect.names(&listing))?,
            None => vec![self.suite.clone()],
        };
        if names.is_empty() && dialect != Dialect::Libtest {
            return Err(Error::usage(format_args!("{} lists no test", self.command[0])));
        }
        let program = Program {
            command: self.command.clone(),
            dir: dir.clone(),
            dialect,
            allowed_faults: vm.allowed_faults().to_vec(),
        };
        let tests = names.into_iter().map(|name| (name, Work::Program(program.clone()))).collect();
        kernbed::internal::run(Suite::given(&self.suite, &dir, self.command, tests), self.args)
            .map(crate::status_of)
    }
}

/// In a guest, as `test_progs` loads a module even for this.
fn list(command: &[String], args: &[&str], vm: &Vm) -> Result<String> {
    let output = Command::new(&command[0])
        .args(&command[1..])
        .args(args)
        .vm(vm.clone())
        .timeout(Duration::from_secs(120))
        .output()?;
    // A fault that does not stop it will come again, with a test to blame.
    if output.outcome.exit_status().is_some_and(|status| status.success()) {
        return Ok(String::from_utf8_lossy(&output.stdout).into_owned());
    }
    let error = Error::infrastructure(format_args!(
        "{} did not list its tests (status {})",
        command[0],
        output.outcome.code()
    ));
    Err(output
        .outcome
        .faults()
        .iter()
        .fold(error.detail(String::from_utf8_lossy(&output.stderr)), Error::detail))
}

/// Makes each outermost result of a TAP command a test. The command stays one too, for what is its own.
pub fn split_up(run: &mut Run, selection: &Selection) {
    for round in std::mem::take(&mut run.tests) {
        run.tests.extend(split(round, selection));
    }
    run.faults.retain(|fault| fault.owner.is_none());
    for test in &mut run.tests {
        test.faults.iter_mut().for_each(|fault| fault.owner = Some(test.name.clone()));
        run.faults.extend(test.faults.iter().cloned());
    }
}

fn split(mut whole: Test, selection: &Selection) -> Vec<Test> {
    let mut tests = Vec::new();
    let (mut output, subtests) = (&whole.output[..], std::mem::take(&mut whole.subtests));
    let mut faults = std::mem::take(&mut whole.faults);
    for group in subtests.chunk_by(|a, b| a.number == b.number) {
        let Subtest { name, number, mut status, mut reason, flaky, duration_ms, .. } = group[0].clone();
        let inner = |subtest: &Subtest| Subtest {
            name: subtest.name.get(name.len() + 1..).unwrap_or(&subtest.name).into(),
            ..subtest.clone()
        };
        let subtests: Vec<_> = group[1..]
            .iter()
            .map(inner)
            .filter(|subtest| selection.includes(&name, Some(&subtest.name)))
            .collect();
        let messages = || whole.failures.iter().filter(|failure| failure.subtest.as_ref() == Some(&name));
        let titles: Vec<_> =
            messages().filter_map(|failure| failure.message.strip_prefix(FAULT_PREFIX)).collect();
        let own: Vec<_> = faults.extract_if(.., |fault| titles.contains(&&fault.title[..])).collect();
        let only_faults =
            !own.is_empty() && reason.as_ref().is_some_and(|reason| reason.starts_with(FAULT_PREFIX));
        let has_failure = |subtests: &[Subtest]| subtests.iter().any(|subtest| subtest.status.is_failure());
        let mut only_subtests_failed = has_failure(&group[1..]) && messages().count() == titles.len();
        if only_subtests_failed && own.is_empty() && !has_failure(&subtests) {
            // Those that failed are not selected.
            (status, reason, only_subtests_failed) = (Status::Pass, None, false);
        }
        let (output, rerun) =
            (take_lines_of(&mut output, &name), whole.rerun.clone().filter(|_| status.is_failure()));
        let test = Test {
            name,
            number,
            status,
            reason,
            flaky,
            duration_ms,
            subtests,
            faults: own,
            only_faults,
            only_subtests_failed,
            output,
            rerun,
            ..Test::default()
        };
        if selection.includes(&test.name, None) || !test.faults.is_empty() {
            tests.push(test);
        }
    }
    let (rest, number) = (output.to_owned(), subtests.last().map_or(0, |last| last.number) + 1);
    whole.failures.retain(|failure| failure.subtest.is_none());
    // What its results explain is theirs.
    if whole.only_subtests_failed && faults.is_empty() {
        whole = Test {
            name: whole.name,
            status: Status::Pass,
            duration_ms: whole.duration_ms,
            kernel_log: whole.kernel_log,
            ..Test::default()
        };
    } else if whole.status == Status::Crash {
        whole.reason = whole.reason.map(|reason| format!("{reason}, during its test {number}"));
    }
    let is_wanted = !selection.is_restricted() || whole.status.is_failure() || !tests.is_empty();
    let flaky = whole.flaky && tests.iter().all(|test| !test.flaky);
    tests.extend(is_wanted.then_some(Test {
        number,
        output: rest,
        faults,
        flaky,
        only_subtests_failed: false,
        ..whole
    }));
    tests
}

/// The start of `output`, up to the result line of the test `name` and our own lines about that.
fn take_lines_of(output: &mut &str, name: &str) -> String {
    let is_result = |line: &str| line.starts_with("ok") || line.starts_with("not ok");
    let count = output.lines().position(is_result).map_or(0, |at| at + 1);
    let lines: Vec<_> = output
        .split_inclusive('\n')
        .enumerate()
        .take_while(|(at, line)| *at < count || line.starts_with("FAIL ["))
        .map(|(_, line)| line)
        .collect();
    // The middle of a long output is cut, and with it some results.
    let is_its_own =
        lines.iter().any(|line| is_result(line) && (line.contains(name) || name.starts_with("test ")));
    let (taken, rest) =
        output.split_at(if is_its_own { lines.iter().map(|line| line.len()).sum() } else { 0 });
    *output = rest;
    taken.to_owned()
}
