//! `kind = "ctest"` and `kind = "meson"`: the tests of a build folder. Its own runner runs each, as only that knows
//! which must fail, what each must print, and what each needs first.

use std::collections::HashSet;
use std::process::ExitStatus;

use kernbed_kernels::BuildError;
use kernbed_messages::{Error, Result};
use kernbed_protocol::note::TestInfo;
use kernbed_protocol::{Program, Work};
use kernbed_results::{Cause, Evidence, SubtestFilter};
use serde::Deserialize;

use super::program::{self, FailureLines};
use crate::kind::{Keys, Kind, Preparation};
use crate::settings::{Policy, SuiteTable};
use crate::suite::{Adapter, Listing, Parsed, Parser, Selected, Suite, TestList, Together};

const HELP: &str = "give it `dir`, the build folder";
/// What either runner may take under emulation, before its test starts.
const SECONDS_TO_START: u64 = 60;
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

    fn tool(&self) -> &'static [&'static str] {
        &["meson", "--version"]
    }
}

impl Runner {
    fn prepare(self, name: &str, preparation: &Preparation) -> Result<Vec<Suite>, BuildError> {
        let has_a_limit =
            preparation.flags.run.policy.timeout.or(preparation.settings.tests.timeout).is_some();
        let program = preparation.find(&[name.into()])?;
        Ok(vec![preparation.suite_of(program, |program| BuildFolder { runner: self, program, has_a_limit })])
    }
}

struct BuildFolder {
    runner: Runner,
    program: Program,
    /// The settings give one for its tests.
    has_a_limit: bool,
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
    /// Long enough for its own limit to come first. `None` if the usual one is.
    fn seconds(&self) -> Option<u64> {
        let of_ctest =
            self.properties.iter().find(|it| it.name == "TIMEOUT").and_then(|it| it.value.as_f64());
        let needed = (self.timeout.or(of_ctest)? as u64).saturating_add(SECONDS_TO_START);
        (needed > Policy::default().timeout().as_secs()).then_some(needed)
    }
}

#[derive(Deserialize)]
struct CtestListing {
    tests: Vec<Listed>,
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
        let escaped = |letter: char| {
            if "\\^$.|?*+()[]".contains(letter) { format!("\\{letter}") } else { letter.into() }
        };
        Ok(Work::Program(match self.runner {
            Runner::Ctest => {
                let pattern = format!("^{}$", String::from_iter(test.name.chars().map(escaped)));
                self.program.with_args(["--output-on-failure", "-R", &pattern])
            }
            Runner::Meson => self.program.with_args([
                "test",
                "--no-rebuild",
                "--print-errorlogs",
                &format!(":{}", test.name),
            ]),
        }))
    }

    fn together(&self, _tests: &[Selected], _failing: &[&str]) -> Together {
        Together::OneByOne
    }

    fn parser(&self, test: &TestInfo) -> Option<Box<dyn Parser>> {
        let (runner, name, failure_lines) = (self.runner, test.name.clone(), FailureLines::default());
        Some(Box::new(Summary { runner, name, failure_lines, has_passed: false, has_skipped: false }))
    }

    fn why_empty(&self) -> Option<Error> {
        Some(
            Error::usage("its folder has no test")
                .help("`dir` must be the build folder, and not that of the source"),
        )
    }
}

/// Both runners exit with 0 after a skip, and even if they have found no such test.
struct Summary {
    runner: Runner,
    name: String,
    failure_lines: FailureLines,
    has_passed: bool,
    has_skipped: bool,
}

impl Parser for Summary {
    fn line(&mut self, line: &str) -> Parsed {
        self.failure_lines.take(line);
        match self.runner {
            // `1/1 Test #2: name ......   Passed    0.01 sec`
            Runner::Ctest => {
                let result = line.split_once(&format!(": {} .", self.name)).map_or("", |(_, result)| result);
                self.has_passed |= result.contains(" Passed ");
                self.has_skipped |= result.contains("***Skipped") || result.contains("(Disabled)");
            }
            // `Skipped:            1`
            Runner::Meson => {
                let counted = line
                    .split_once(':')
                    .filter(|(_, count)| count.trim().parse().is_ok_and(|it: u32| it > 0));
                self.has_passed |= matches!(counted, Some(("Ok" | "Expected Fail", _)));
                self.has_skipped |= matches!(counted, Some(("Skipped", _)));
            }
        }
        Parsed::Nothing
    }

    fn finish(self: Box<Self>, status: Option<ExitStatus>) -> Evidence {
        let skip = (self.has_skipped && !self.has_passed)
            .then(|| Cause::Skip("its own runner has skipped it".into()));
        let printed = (self.has_passed || self.has_skipped).then(|| Vec::from_iter(skip));
        let causes = self.failure_lines.after(program::with_printed_verdict(printed, status, false));
        Evidence { causes, ..Evidence::default() }
    }
}
