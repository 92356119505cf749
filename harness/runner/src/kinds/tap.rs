//! `kind = "tap"`: a command that prints TAP or KTAP. Each outermost result is a test, and so is the command.

use std::process::ExitStatus;
use std::sync::Arc;

use kernbed_kernels::BuildError;
use kernbed_messages::{Error, Result};
use kernbed_protocol::note::TestInfo;
use kernbed_protocol::{Program, Work};
use kernbed_results::{Cause, Evidence, Status, SubtestFilter, Verdict};
use serde::Deserialize;

use super::program;
use super::tap_stream::{Belong, Expect, TapStream};
use crate::causes::end_causes;
use crate::flags::{RunFlags, SuiteFlags};
use crate::kind::{Keys, Kind, Preparation, read_table};
use crate::settings::units::words;
use crate::suite::{Adapter, Listing, Parsed, Parser, Suite, TestList};

pub const KIND: Kind = Kind { name: "tap", help: "give it `command`", read };
/// What a script of Perl's exits with when it dies. No count of failures is as high.
const DIED: i32 = 255;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TapKeys {
    #[serde(deserialize_with = "words")]
    command: Vec<String>,
}

fn read(table: &toml::Table, flags: &[String]) -> Result<(Arc<dyn Keys>, SuiteFlags)> {
    let flags = SuiteFlags::parse(flags)?;
    let RunFlags { lists, policy, .. } = &flags.run;
    if flags.filters.are_given() || !lists.num.is_empty() || policy.shuffle || policy.shuffle_seed.is_some() {
        return Err(Error::usage(
            "its command runs whole, in its own order, so filters, -n and --shuffle have no effect",
        )
        .help("-a, -d, -t and -b choose among its results by name"));
    }
    Ok((Arc::new(read_table::<TapKeys>(table)?), flags))
}

impl Keys for TapKeys {
    fn prepare(&self, preparation: &Preparation) -> Result<Vec<Suite>, BuildError> {
        let program = preparation.find(&self.command)?;
        if program.path.ends_with("prove") {
            let help =
                r#"name its files, as in kind = "programs", programs = ["t/*.t"] and command = ["perl"]"#;
            return Err(Error::usage("prove prints a summary, and no TAP").help(help).into());
        }
        Ok(vec![preparation.suite_of(program, TapCommand)])
    }
}

/// What a kselftest exits with when it has skipped.
const SKIPPED: i32 = 4;

struct TapCommand(Program);

impl Adapter for TapCommand {
    fn list(&self, listing: &mut Listing) -> Result<TestList> {
        Ok(vec![TestInfo::named(&listing.suite.name).into()])
    }

    fn command(&self, _test: &TestInfo, _subtests: &SubtestFilter) -> Result<Work> {
        Ok(Work::Program(Program { lasts_as_its_output: true, ..self.0.clone() }))
    }

    fn parser(&self, _test: &TestInfo) -> Option<Box<dyn Parser>> {
        Some(Box::<TapOutput>::default())
    }

    fn reports_tests(&self) -> bool {
        true
    }
}

pub(super) struct TapOutput {
    stream: TapStream,
    has_failure: bool,
    /// The reason of the last result, if that is a skip.
    last_skip: Option<String>,
}

impl Default for TapOutput {
    fn default() -> Self {
        Self { stream: TapStream::new(Belong::ToTheLast), has_failure: false, last_skip: None }
    }
}

impl Parser for TapOutput {
    fn line(&mut self, line: &str) -> Parsed {
        let parsed = self.stream.line(line);
        let Parsed::Result(result) = &parsed else { return parsed };
        let Verdict { status, reason, .. } = result.verdict();
        self.has_failure |= status.is_failure();
        self.last_skip = reason.filter(|_| status == Status::Skip);
        parsed
    }

    fn finish(self: Box<Self>, status: Option<ExitStatus>) -> Evidence {
        let (has_run_a_test, error) = (self.stream.has_run_a_test, self.stream.error_at_the_end.clone());
        let has_skipped =
            self.stream.may_end_in_a_skip() && status.is_some_and(|status| status.code() == Some(SKIPPED));
        let mut whole = self.stream.finish(if has_skipped { Expect::Nothing } else { Expect::Plan });
        if has_skipped {
            whole.causes.push(Cause::Skip(format!("it exited with status {SKIPPED}")));
        }
        let has_result = has_run_a_test || self.last_skip.is_some() || !whole.subtests.is_empty();
        if let Some(reason) = self.last_skip.filter(|_| !has_run_a_test) {
            whole.causes.push(Cause::Skip(format!("every subtest skipped: {reason}")));
        }
        let has_failure =
            self.has_failure || whole.subtests.iter().any(|it| it.verdict().status.is_failure());
        // Where it has also stopped short, the status says more of why.
        let has_died = status.is_some_and(|status| status.code() == Some(DIED));
        let error = error.filter(|_| !has_skipped && status.is_some_and(|status| !status.success()));
        whole.causes.extend(end_causes(status, has_skipped || has_failure && !has_died && error.is_none()));
        whole.causes.extend(error.map(Cause::ReportedFailure));
        if !has_result {
            whole.causes.extend(program::failure_to_start(status));
        }
        whole
    }
}
