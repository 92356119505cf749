//! `kind = "ctest"` and `kind = "meson"`: the tests of a build folder. Its own runner runs each, as only that knows
//! which must fail, what each must print, and what each needs first.

use std::collections::{BTreeSet, HashSet};
use std::process::ExitStatus;
use std::sync::OnceLock;

use kernbed_kernels::BuildError;
use kernbed_messages::{Error, Result};
use kernbed_protocol::note::TestInfo;
use kernbed_protocol::{Program, Work};
use kernbed_results::{Cause, Evidence, SubtestFilter};
use serde::Deserialize;

use super::failure_lines::FailureLines;
use super::program;
use crate::kind::{Keys, Kind, Preparation};
use crate::settings::{Policy, SuiteTable};
use crate::suite::{Adapter, Errand, Failing, Listing, Parsed, Parser, Selected, Suite, TestList, Together};

const HELP: &str = "give it `dir`, the build folder";
/// What either runner may take under emulation, before its test starts.
const SECONDS_TO_START: u64 = 60;
/// CTest refuses a pattern of more than 64 KiB.
const MOST_NAMES: usize = 500;
const CTESTS_TOTALS: &str = " tests failed out of ";
pub const CTEST: Kind = Kind::of::<CtestKeys>("ctest", HELP);
pub const MESON: Kind = Kind::of::<MesonKeys>("meson", HELP);

#[derive(Clone, Copy)]
enum Runner {
    Ctest,
    Meson,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CtestKeys {}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct MesonKeys {}

impl Keys for CtestKeys {
    fn prepare(&self, preparation: &Preparation) -> Result<Vec<Suite>, BuildError> {
        Runner::Ctest.prepare("ctest", preparation)
    }

    fn default_build(&self, table: &SuiteTable) -> Vec<String> {
        ["cmake", "--build", table.dir.as_deref().unwrap_or(".")].map(Into::into).into()
    }

    fn tool(&self) -> &'static [&'static str] {
        &["ctest", "--version"]
    }
}

impl Keys for MesonKeys {
    fn prepare(&self, preparation: &Preparation) -> Result<Vec<Suite>, BuildError> {
        Runner::Meson.prepare("meson", preparation)
    }

    fn are_complete(&self, table: &SuiteTable) -> bool {
        table.dir.is_some()
    }

    fn default_build(&self, table: &SuiteTable) -> Vec<String> {
        ["ninja", "-C", table.dir.as_deref().unwrap_or("."), "all", "meson-test-prereq"]
            .map(Into::into)
            .into()
    }

    fn tool(&self) -> &'static [&'static str] {
        &["meson", "--version"]
    }
}

impl Runner {
    fn prepare(self, name: &str, preparation: &Preparation) -> Result<Vec<Suite>, BuildError> {
        let has_a_limit =
            preparation.flags.run.policy.timeout.or(preparation.settings.tests.timeout).is_some();
        let program = preparation.find(&[name.into()])?;
        Ok(vec![preparation.suite_of(program, |program| BuildFolder {
            runner: self,
            program,
            has_a_limit,
            listed: OnceLock::new(),
        })])
    }
}

struct BuildFolder {
    runner: Runner,
    program: Program,
    /// The settings give one for its tests.
    has_a_limit: bool,
    listed: OnceLock<Vec<Listed>>,
}

#[derive(Deserialize)]
struct Listed {
    name: String,
    /// Meson's limit, in seconds. CTest has its own among the `properties`.
    timeout: Option<f64>,
    #[serde(default)]
    properties: Vec<Property>,
}

#[derive(Deserialize)]
struct Property {
    name: String,
    value: serde_json::Value,
}

impl Listed {
    fn property(&self, name: &str) -> Option<&serde_json::Value> {
        self.properties.iter().find(|it| it.name == name).map(|it| &it.value)
    }

    /// The tests that CTest runs before it. The clean-up of a fixture waits for all its users, and needs none.
    fn earlier(&self) -> impl Iterator<Item = &str> {
        let names = self.property("DEPENDS").filter(|_| self.property("FIXTURES_CLEANUP").is_none());
        names.and_then(|it| it.as_array()).into_iter().flatten().filter_map(|it| it.as_str())
    }

    /// Long enough for its own limit to come first. `None` if the usual one is.
    fn seconds(&self) -> Option<u64> {
        let of_ctest = self.property("TIMEOUT").and_then(|it| it.as_f64());
        let needed = (self.timeout.or(of_ctest)? as u64).saturating_add(SECONDS_TO_START);
        (needed > Policy::default().timeout().as_secs()).then_some(needed)
    }
}

#[derive(Deserialize)]
struct CtestListing {
    tests: Vec<Listed>,
}

impl BuildFolder {
    /// `name`, and all that it depends on.
    fn with_earlier<'a>(&'a self, name: &'a str) -> BTreeSet<&'a str> {
        let (mut all, mut open) = (BTreeSet::from([name]), vec![name]);
        while let Some(name) = open.pop() {
            let of_that_name = self.listed.get().into_iter().flatten().filter(|test| test.name == name);
            open.extend(of_that_name.flat_map(Listed::earlier).filter(|earlier| all.insert(earlier)));
        }
        all
    }

    fn work_for<'a>(&self, names: impl IntoIterator<Item = &'a str>) -> Work {
        let escaped = |letter: char| {
            if "\\^$.|?*+()[]".contains(letter) { format!("\\{letter}") } else { letter.into() }
        };
        Work::Program(match self.runner {
            Runner::Ctest => {
                let names = names.into_iter().map(|name| String::from_iter(name.chars().map(escaped)));
                self.program.with_args([
                    "--output-on-failure",
                    "-R",
                    &format!("^({})$", Vec::from_iter(names).join("|")),
                ])
            }
            Runner::Meson => {
                let program = self.program.with_args(["test", "--no-rebuild", "--print-errorlogs"]);
                program.with_args(names.into_iter().map(|name| format!(":{name}")))
            }
        })
    }
}

impl Adapter for BuildFolder {
    fn list(&self, listing: &mut Listing) -> Result<TestList> {
        let mut output =
            |args: &[&str]| program::output_of(&self.program.with_args(args.to_vec()), listing.vm, listing);
        let listed = match self.runner {
            Runner::Ctest => {
                serde_json::from_str(&output(&["--show-only=json-v1"])?).map(|it: CtestListing| it.tests)
            }
            Runner::Meson => serde_json::from_str::<Vec<Listed>>(&output(&["introspect", "--tests"])?),
        };
        let listed =
            listed.map_err(|cause| Error::infrastructure("cannot read its list of tests").detail(cause))?;
        let listed = self.listed.get_or_init(|| listed);
        // Those of one name are run together.
        let mut seen = HashSet::new();
        Ok(listed
            .iter()
            .filter(|test| seen.insert(&test.name))
            .map(|it| {
                TestInfo {
                    timeout_secs: it.seconds().filter(|_| !self.has_a_limit),
                    ..TestInfo::named(&it.name)
                }
                .into()
            })
            .collect())
    }

    fn command(&self, test: &TestInfo, _subtests: &SubtestFilter) -> Result<Work> {
        Ok(self.work_for(self.with_earlier(&test.name)))
    }

    fn together(&self, tests: &[Selected], _failing: &Failing) -> Together {
        let errands = tests.chunks(MOST_NAMES).map(|group| Errand {
            work: self.work_for(group.iter().map(|(test, _)| &test.name[..])),
            culprit: match self.runner {
                Runner::Ctest => |line| Some(result_of_ctest(line).filter(|(_, it)| it.is_a_failure())?.0),
                Runner::Meson => failure_of_meson,
            },
            complaint: |_| None,
            prefix: String::new(),
            is_the_end: |line| line.contains(CTESTS_TOTALS) || line.starts_with("Full log written"),
        });
        Together::InErrands(errands.collect())
    }

    fn parser(&self, test: &TestInfo) -> Option<Box<dyn Parser>> {
        let (runner, name, failure_lines) = (self.runner, test.name.clone(), FailureLines::default());
        Some(Box::new(Summary { runner, name, failure_lines, is_quoting: false, results: Vec::new() }))
    }

    fn why_empty(&self) -> Option<Error> {
        Some(
            Error::usage("its folder has no test")
                .help("`dir` must be the build folder, and not that of the source"),
        )
    }
}

/// How a runner says that a test has ended.
#[derive(PartialEq)]
enum Ending {
    Passed,
    Skipped,
    TimedOut,
    /// In these words.
    Failed(String),
}

impl Ending {
    fn is_a_failure(&self) -> bool {
        matches!(self, Self::TimedOut | Self::Failed(_))
    }
}

/// Reads `1/1 Test #2: name ......***Exception: SegFault  0.01 sec`.
fn result_of_ctest(line: &str) -> Option<(&str, Ending)> {
    let (count, rest) = line.split_once(" Test ")?;
    count.contains('/').then_some(())?;
    let (name, rest) = rest.split_once(": ")?.1.split_once(" ..")?;
    // The time is on a later line if it has quoted a pattern.
    let rest = rest.strip_suffix(" sec").and_then(|it| it.rsplit_once(' ')).map_or(rest, |(words, _)| words);
    let ending = match rest.trim_start_matches(['.', '*', ' ']).trim_end() {
        "Passed" => Ending::Passed,
        "Skipped" | "Not Run (Disabled)" => Ending::Skipped,
        "Timeout" => Ending::TimedOut,
        words => Ending::Failed(format!("CTest says: {}", words.replace("***", ", "))),
    };
    Some((name, ending))
}

/// Reads `Skipped:            1`.
fn count_of_meson(line: &str) -> Option<Ending> {
    match line.split_once(':').filter(|(_, count)| count.trim().parse().is_ok_and(|it: u32| it > 0))?.0 {
        "Ok" | "Expected Fail" => Some(Ending::Passed),
        "Skipped" => Some(Ending::Skipped),
        "Timeout" => Some(Ending::TimedOut),
        words @ ("Fail" | "Unexpected Pass") => Some(Ending::Failed(format!("Meson says: {words}"))),
        _ => None,
    }
}

/// Reads `1/2 project:suite / name   FAIL   0.01s   exit status 1`.
fn failure_of_meson(line: &str) -> Option<&str> {
    let (_, rest) = line.trim_start().split_once(' ').filter(|(count, _)| count.contains('/'))?;
    let words = [" FAIL ", " TIMEOUT ", " ERROR ", " UNEXPECTEDPASS "];
    Some(words.iter().find_map(|word| rest.split_once(word))?.0.rsplit(" / ").next()?.trim())
}

/// How the process has ended, from the same line.
fn status_of_meson(line: &str) -> Option<Ending> {
    let words = line.split_once(" FAIL ").filter(|_| failure_of_meson(line).is_some())?.1.split_once("s ")?.1;
    Some(Ending::Failed(format!("Meson says: {}", words.trim())))
}

/// Both runners have one status for every failure. They exit with 0 after a skip, and even if they have found no such test.
struct Summary {
    runner: Runner,
    name: String,
    failure_lines: FailureLines,
    /// The runner is showing what the test has printed.
    is_quoting: bool,
    /// Of the tests that have that name.
    results: Vec<Ending>,
}

impl Summary {
    /// The output of a failed test follows its result.
    fn take_of_ctest(&mut self, line: &str) {
        if let Some((name, ending)) = result_of_ctest(line) {
            self.is_quoting = name == self.name;
            self.results.extend(self.is_quoting.then_some(ending));
        } else if line.starts_with("    ") && line.trim_start().starts_with("Start ")
            || line.contains(CTESTS_TOTALS)
        {
            self.is_quoting = false;
        } else if self.is_quoting {
            self.failure_lines.take(line);
        }
    }

    /// The output of a failed test stands between two rules, of which the first has scissors.
    fn take_of_meson(&mut self, line: &str) {
        let within_a_rule = line.starts_with("――――").then(|| line.trim_matches(['―', ' ']));
        let within_a_rule =
            within_a_rule.or(line.starts_with("--------").then(|| line.trim_matches(['-', ' '])));
        match within_a_rule {
            Some("✀" | "8<") => self.is_quoting = true,
            Some("") => self.is_quoting = false,
            // It marks a failed result of TAP so.
            _ if self.is_quoting || line.starts_with("▶ ") || line.starts_with("| ") => {
                self.failure_lines.take(line)
            }
            _ => self.results.extend(count_of_meson(line).or(status_of_meson(line))),
        }
    }
}

impl Parser for Summary {
    fn line(&mut self, line: &str) -> Parsed {
        match self.runner {
            Runner::Ctest => self.take_of_ctest(line),
            Runner::Meson => self.take_of_meson(line),
        }
        Parsed::Nothing
    }

    fn finish(self: Box<Self>, status: Option<ExitStatus>) -> Evidence {
        let has_passed = self.results.contains(&Ending::Passed);
        let cause = |ending: &Ending| match ending {
            Ending::Passed => None,
            Ending::Skipped => (!has_passed).then(|| Cause::Skip("its own runner has skipped it".into())),
            Ending::TimedOut => {
                Some(Cause::ReportedTimeout("its own runner has stopped it at its limit".into()))
            }
            Ending::Failed(words) => Some(Cause::ReportedFailure(words.clone())),
        };
        let printed = (!self.results.is_empty()).then(|| self.results.iter().filter_map(cause).collect());
        // CTest's status also tells of the tests that have run before it, and those have their own verdicts.
        let is_explained =
            self.results.iter().any(|it| it.is_a_failure() || matches!(self.runner, Runner::Ctest));
        let mut causes =
            self.failure_lines.after(program::with_printed_verdict(printed, status, is_explained));
        causes.extend(
            self.results.iter().any(|it| matches!(it, Ending::Failed(_))).then_some(Cause::Contained),
        );
        Evidence { causes, ..Evidence::default() }
    }
}
