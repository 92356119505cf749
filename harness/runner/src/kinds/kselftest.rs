//! `kind = "kselftest"`: installed kselftests. Each program is a test, and its own TAP gives its subtests.
//!
//! A program is run as the kernel's `kselftest/runner.sh` would run it, without the dozens of processes that
//! the script starts on the way.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use kernbed_kernels::BuildError;
use kernbed_kernels::search::find_program;
use kernbed_messages::{Error, Result};
use kernbed_protocol::note::TestInfo;
use kernbed_protocol::{Program, Work};
use kernbed_results::{Cause, Evidence, SubtestFilter, text};
use serde::Deserialize;

use super::program::FailureLines;
use super::tap_stream::{Belong, Expect, TapStream, rest_of};
use crate::causes::end_causes;
use crate::kind::{Keys, Kind, Preparation};
use crate::settings::SuiteTable;
use crate::suite::{Adapter, Listing, Parsed, Parser, Selected, Suite, TestList, Together};
use crate::tree::InTree;
use crate::tree::kselftests::{self, Installed, LIST};

pub const KIND: Kind = Kind::of::<KselftestKeys>("kselftest", HELP);

const HELP: &str = "give it either `dir`, the folder that has kselftest-list.txt, or the `targets` to build from the kernel's tree";
const DEFAULT_SECONDS: u64 = 45;
const SKIPPED: i32 = 4;
/// A runner that knows `KSFT_XFAIL` takes this for a failure that was expected.
const EXPECTED_FAILURE: i32 = 2;
/// What `timeout` exits with.
const TIMED_OUT: i32 = 124;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KselftestKeys {
    pub targets: Vec<String>,
    /// If not all of their programs are wanted: those that are, each with its seconds unless its own limit holds.
    #[serde(skip)]
    pub programs: Option<BTreeMap<String, Option<u64>>>,
}

impl Keys for KselftestKeys {
    fn prepare(&self, preparation: &Preparation) -> Result<Vec<Suite>, BuildError> {
        if self.targets.is_empty() {
            return Ok(vec![
                Kselftests::read(std::slice::from_ref(&preparation.dir), preparation)?
                    .into_suite(preparation),
            ]);
        }
        let Some((kernel, content)) = preparation.kernel.and_then(|it| Some((it, it.tests_from.as_ref()?)))
        else {
            let error =
                Error::usage("a suite has `targets`, and this kernel is not built from a source tree");
            return Err(error
                .help("name a source tree as the kernel, or leave the suite out with --suite")
                .into());
        };
        let mut targets = self.targets.clone();
        targets
            .retain(|target| !kernel.may_lack_tests || kselftests::exists(content, target).unwrap_or(true));
        if targets.is_empty() {
            return Ok(Vec::new());
        }
        let built = kernel.build.as_deref().map(|dir| (kernel.kernel.sha256(), dir));
        let installed = targets.iter().map(|target| kselftests::install(content, target, built));
        let installed = installed.collect::<Result<Vec<_>, _>>()?;
        let mut all = Kselftests::read(&Vec::from_iter(installed.iter().map(Installed::dir)), preparation)?;
        all.held = installed;
        if let Some(wanted) = &self.programs {
            all.are_picked = true;
            all.by_name.retain(|name, _| wanted.contains_key(name));
            all.by_name
                .iter_mut()
                .for_each(|(name, selftest)| selftest.seconds = wanted[name].or(selftest.seconds));
            if all.by_name.is_empty() {
                return Ok(Vec::new());
            }
        }
        Ok(vec![all.into_suite(preparation)])
    }

    fn are_complete(&self, table: &SuiteTable) -> bool {
        table.dir.is_some() == self.targets.is_empty()
    }

    fn in_tree(&self) -> Option<InTree> {
        (!self.targets.is_empty()).then(|| InTree::Kselftests(self.targets.clone()))
    }
}

impl Kselftests {
    /// Those that are installed in `tops`, of which there is at least one.
    fn read(tops: &[PathBuf], preparation: &Preparation) -> Result<Self> {
        let default_seconds = preparation.settings.tests.timeout.is_none().then_some(DEFAULT_SECONDS);
        let mut by_name = BTreeMap::new();
        for top in tops {
            for (name, path) in kselftests::listed_in(top)? {
                let seconds = match preparation.flags.run.policy.timeout {
                    Some(_) => None,
                    None => {
                        time_limit(&top.join(name.split(':').next().unwrap_or_default()).join("settings"))?
                            .or(default_seconds)
                    }
                };
                let file = path.file_name().unwrap_or_default().to_string_lossy();
                let args = preparation.variable(&variable_of_arguments(&file)).unwrap_or_default();
                let place = by_name.len();
                by_name.insert(name, Selftest { place, path, seconds, args });
            }
        }
        let runner = text::read(&tops[0].join("kselftest/runner.sh")).unwrap_or_default();
        let skips: &[i32] =
            if runner.contains("KSFT_XFAIL") { &[SKIPPED, EXPECTED_FAILURE] } else { &[SKIPPED] };
        Ok(Self { by_name, skips, tops: tops.into(), are_picked: false, held: Vec::new() })
    }

    fn into_suite(self, preparation: &Preparation) -> Suite {
        let programs = self.by_name.values().map(|selftest| selftest.path.clone());
        let inputs = programs.chain(self.tops.iter().map(|top| top.join(LIST))).collect();
        Suite { inputs, dir: self.tops[0].clone(), ..preparation.suite(self) }
    }
}

/// In seconds, if this file sets one.
fn time_limit(settings: &Path) -> Result<Option<u64>> {
    let text = text::read(settings).unwrap_or_default();
    let Some(value) = text.lines().filter_map(|line| line.trim().strip_prefix("timeout=")).next_back() else {
        return Ok(None);
    };
    match value.split('#').next().unwrap_or_default().trim().parse() {
        Ok(0) => Ok(Some(u32::MAX.into())),
        Ok(seconds) => Ok(Some(seconds)),
        Err(_) => Err(Error::usage(format_args!("{} has the timeout {value:?}", settings.display()))
            .help("write whole seconds, or 0 for no limit")),
    }
}

/// `KSELFTEST_ON_OFF_SH_ARGS` for `on-off.sh`.
fn variable_of_arguments(file: &str) -> String {
    let name = file.to_ascii_uppercase();
    format!("KSELFTEST_{}_ARGS", name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_"))
}

struct Selftest {
    /// In the list that the kernel's runner works through.
    place: usize,
    path: PathBuf,
    /// `None` if the limit of the suite, or of `[tests]`, holds.
    seconds: Option<u64>,
    args: String,
}

impl Selftest {
    /// Those that run it, in its own folder.
    fn words(&self) -> Result<Vec<String>> {
        let own = format!("./{}", self.path.file_name().unwrap_or_default().display());
        let file = File::open(&self.path)
            .map_err(|cause| Error::usage(format_args!("cannot read {}: {cause}", self.path.display())))?;
        if find_program(&self.path).is_some() {
            return Ok([own].into_iter().chain(self.args.split_whitespace().map(Into::into)).collect());
        }
        if find_program(self.path.with_file_name("ksft_runner.sh")).is_some() {
            return Ok(vec!["./ksft_runner.sh".into(), own]);
        }
        let first_line =
            BufReader::new(file.take(256)).lines().next().and_then(Result::ok).unwrap_or_default();
        match first_line.strip_prefix("#!") {
            Some(interpreter) => Ok(interpreter.split_whitespace().map(Into::into).chain([own]).collect()),
            None => Err(Error::usage(format_args!("{} is not executable", self.path.display()))),
        }
    }
}

struct Kselftests {
    by_name: BTreeMap<String, Selftest>,
    /// The exit statuses that its own runner takes for neither a pass nor a failure.
    skips: &'static [i32],
    tops: Vec<PathBuf>,
    /// They are a few that kernbed has chosen, and no other runner would run just these.
    are_picked: bool,
    /// Keeps those in the cache, if they lie there.
    held: Vec<Installed>,
}

impl Adapter for Kselftests {
    fn list(&self, _listing: &mut Listing) -> Result<TestList> {
        let test = |(name, selftest): (&String, &Selftest)| TestInfo {
            timeout_secs: selftest.seconds,
            ..TestInfo::named(name)
        };
        let mut listed = Vec::from_iter(&self.by_name);
        listed.sort_by_key(|(_, selftest)| selftest.place);
        Ok(listed.into_iter().map(|entry| test(entry).into()).collect())
    }

    fn command(&self, test: &TestInfo, _subtests: &SubtestFilter) -> Result<Work> {
        let selftest = &self.by_name[&test.name];
        let mut targets = self.held.iter().filter(|target| selftest.path.starts_with(target.dir()));
        if let Some(why) = targets.find_map(Installed::what_is_missing).filter(|_| !selftest.path.exists()) {
            return Err(Error::usage(format_args!("it does not build, as {why}")));
        }
        // Without it, a program that dies takes its last results with it.
        let line_by_line = find_program("stdbuf").map(|stdbuf| Program::at(stdbuf).with_args(["--output=L"]));
        let mut program = line_by_line.unwrap_or(Program::at("env")).with_args(selftest.words()?);
        program.dir = selftest.path.parent().map(Into::into);
        program.lasts_as_its_output = true;
        program
            .env
            .push(("kselftest_timeout".into(), selftest.seconds.unwrap_or(DEFAULT_SECONDS).to_string()));
        Ok(Work::Program(program))
    }

    fn together(&self, _tests: &[Selected], _failing: &[&str]) -> Together {
        if self.are_picked { Together::Never } else { Together::OneByOne }
    }

    fn parser(&self, _test: &TestInfo) -> Option<Box<dyn Parser>> {
        Some(Box::new(Output::new(self.skips)))
    }

    fn why_empty(&self) -> Option<Error> {
        Some(Error::usage(format_args!("{LIST} lists no test")))
    }
}

struct Output {
    stream: TapStream,
    skips: &'static [i32],
    has_failure: bool,
    failure_lines: FailureLines,
}

impl Output {
    fn new(skips: &'static [i32]) -> Self {
        Self {
            stream: TapStream::new(Belong::ToTheNext),
            skips,
            has_failure: false,
            failure_lines: FailureLines::default(),
        }
    }
}

impl Parser for Output {
    fn line(&mut self, line: &str) -> Parsed {
        self.failure_lines.take(line);
        // Some programs, such as `kcmp_test`, only count their results.
        let totals = line.strip_prefix("# Totals: pass:").and_then(|rest| rest.split_once(" fail:0 "));
        if let Some(count) = totals.and_then(|(passes, _)| passes.parse().ok()) {
            self.stream.take_count_of_passes(count);
        }
        let parsed = self.stream.line(line);
        self.has_failure |= matches!(&parsed, Parsed::Result(result) if result.verdict().status.is_failure());
        parsed
    }

    fn finish(self: Box<Self>, status: Option<ExitStatus>) -> Evidence {
        let code = status.and_then(|status| status.code());
        let skip = code.filter(|code| self.skips.contains(code));
        let has_skipped = skip.is_some();
        // Many of the programs print no TAP at all.
        let whole = self.stream.finish(if has_skipped { Expect::Nothing } else { Expect::PlanIfAny });
        let mut causes: Vec<_> =
            whole.causes.iter().filter(|cause| matches!(cause, Cause::Skip(_))).cloned().collect();
        causes.extend(skip.map(|code| Cause::Skip(format!("it exited with status {code}"))));
        causes.extend(
            (code == Some(TIMED_OUT))
                .then(|| Cause::ReportedTimeout(format!("it exited with status {TIMED_OUT}"))),
        );
        causes.extend(whole.causes.iter().filter(|cause| matches!(cause, Cause::PastLimit(_))).cloned());
        let subtests = rest_of(whole);
        let has_failure =
            self.has_failure || subtests.iter().any(|result| result.verdict().status.is_failure());
        causes.extend(self.failure_lines.after(end_causes(status, has_skipped || has_failure)));
        Evidence { causes, subtests, ..Evidence::default() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kinds::tests::read_with;

    #[test]
    fn the_programs_own_tap_counts_whatever_its_status() {
        for (printed, code, expected) in [
            ("no TAP at all", 0, "pass"),
            ("1..2\nok 1 a\n# ok 9 a remark\nok 2 b", 0, "a:pass; b:pass; pass"),
            ("1..10\nok 1 a", 0, "a:pass; fail[(the rest):fail]"),
            ("1..2\nok 1 a\nnot ok 2 b", 0, "a:pass; b:fail; pass"),
            ("Bail out! no memory", 0, "fail[(the rest):fail]"),
            ("Bail out! no memory\n1..0", 4, "fail[(the rest):fail]"),
            ("1..5\nok 1 # SKIP needs root", 4, "needs root:skip; skip"),
            ("1..0 # SKIP needs root", 0, "skip"),
            ("1..2\n# Totals: pass:2 fail:0 xfail:0", 0, "pass"),
            ("1..3\n# Totals: pass:2 fail:0 xfail:0", 0, "fail[(the rest):fail]"),
            ("1..2\nok 1 a\n# Totals: pass:2 fail:0 xfail:0", 0, "a:pass; fail[(the rest):fail]"),
            ("", 1, "fail"),
            ("", 2, "fail"),
            ("testing b... not ok 2 b", 0, "fail[(the rest):fail]"),
            ("", 124, "timeout"),
        ] {
            assert_eq!(
                read_with(Box::new(Output::new(&[SKIPPED])), printed, code),
                expected,
                "{printed:?}, then {code}"
            );
        }
    }
}
