//! `kind = "libtest"`: a binary of ordinary Rust tests, which is run once for each `#[test]`.

use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;

use kernbed_kernels::BuildError;
use kernbed_messages::Result;
use kernbed_protocol::note::TestInfo;
use kernbed_protocol::{Program, Work};
use kernbed_results::{Cause, Evidence, SubtestFilter};

use super::cargo::doctests;
use super::command::ByStatus;
use super::failure_lines::FailureLines;
use super::{cargo, program};
use crate::agent_file::AgentFile;
use crate::flags::SuiteFlags;
use crate::kind::{Keys, Kind, Preparation};
use crate::settings::SuiteTable;
use crate::suite::{Adapter, Errand, Failing, Listing, Parsed, Parser, Selected, Suite, TestList, Together};

pub const KIND: Kind = Kind { name: "libtest", help: cargo::HELP, read };

/// Starts the line that libtest ends with.
const SUMMARY: &str = "test result: ";
/// Linux limits the length of a command.
const MOST_NAMES: usize = 5000;

struct LibtestKeys(cargo::Binaries);

fn read(table: &toml::Table, flags: &[String]) -> Result<(Arc<dyn Keys>, SuiteFlags)> {
    let (binaries, own_flags) = cargo::Binaries::read(table)?;
    Ok((Arc::new(LibtestKeys(binaries)), SuiteFlags::parse(&[&own_flags, flags].concat())?))
}

impl Keys for LibtestKeys {
    fn prepare(&self, preparation: &Preparation) -> Result<Vec<Suite>, BuildError> {
        let runs_ignored_tests = preparation.flags.filters.run_ignored_tests();
        let threads = preparation.flags.run.policy.jobs.flatten().map(|count| count.to_string());
        let threads = threads.or(preparation.variable("RUST_TEST_THREADS"));
        let adapter = |program| Libtest {
            program,
            dir: preparation.dir.clone(),
            threads: threads.clone(),
            runs_ignored_tests,
            filters: preparation.flags.filters.words(),
            harness: Harness::Libtest,
        };
        let Some(args) = &self.0.cargo else {
            return Ok(vec![preparation.suite_of(preparation.find(&self.0.command)?, adapter)]);
        };
        let build = cargo::Build::run(preparation, args)?;
        let mut parts = cargo::parts(preparation, &build, |binary| {
            let program = Program::at(&binary.executable);
            let harness = match binary.has_its_own_harness() {
                false => Harness::Libtest,
                true if program::holds(&program.path, SUMMARY) => Harness::Imitation,
                true => Harness::Other,
            };
            let is_ours = AgentFile::open(&program.path)?.is_some();
            Ok((!is_ours)
                .then(|| preparation.suite_of(program, |program| Libtest { harness, ..adapter(program) })))
        })?;
        if build.may_have_doctests {
            doctests::prepare(preparation, args, &build.environment)?
                .into_iter()
                .for_each(|part| cargo::add_part(&mut parts, part));
        }
        let library_path = build.library_path(preparation);
        parts.iter_mut().for_each(|part| part.env.push(library_path.clone()));
        Ok(cargo::refuse_none(parts, "a kernbed binary needs no `kind`")?)
    }

    fn are_complete(&self, _table: &SuiteTable) -> bool {
        self.0.are_named()
    }

    fn cargo_args(&self) -> Option<&[String]> {
        self.0.cargo.as_deref()
    }

    fn has_ignored_tests(&self) -> bool {
        true
    }
}

struct Libtest {
    program: Program,
    /// The paths of its sources start here, or above.
    dir: PathBuf,
    /// How many of its tests may run at once in one process, if the user has said so.
    threads: Option<String>,
    runs_ignored_tests: bool,
    /// For a binary that is one test.
    filters: Vec<String>,
    harness: Harness,
}

#[derive(Clone, Copy, PartialEq)]
enum Harness {
    Libtest,
    /// It can print libtest's summary, as one from `libtest-mimic` can. If it cannot list its tests, it is one test.
    Imitation,
    /// It is one test.
    Other,
}

impl Adapter for Libtest {
    fn list(&self, listing: &mut Listing) -> Result<TestList> {
        let whole = TestInfo { filters_itself: true, ..TestInfo::named(&listing.suite.name) };
        if self.harness == Harness::Other {
            return Ok(vec![whole.into()]);
        }
        let mut list = |lister: &Program| program::list(lister, listing, name_in);
        let lister = self.program.with_args(["--list", "--format", "terse"]);
        let mut tests = match list(&lister) {
            Ok(tests) if !tests.is_empty() => tests,
            _ if self.harness == Harness::Imitation => return Ok(vec![whole.into()]),
            other => return other,
        };
        // Otherwise the binary itself says of each that it is ignored.
        if self.runs_ignored_tests {
            let ignored = list(&lister.with_args(["--ignored"]))?;
            for test in tests.iter_mut().filter(|test| ignored.iter().any(|other| other.name == test.name)) {
                *test = TestInfo { ignored: Some(String::new()), ..TestInfo::named(&test.name) }.into();
            }
        }
        Ok(tests)
    }

    fn command(&self, test: &TestInfo, _subtests: &SubtestFilter) -> Result<Work> {
        if test.filters_itself {
            return Ok(Work::Program(self.program.with_args(&self.filters)));
        }
        let program = self.program.with_args(test.ignored.as_ref().map(|_| "--ignored"));
        Ok(Work::Program(program.with_args(["--exact", "--nocapture", "--color=never", "--", &test.name])))
    }

    fn together(&self, tests: &[Selected], _failing: &Failing) -> Together {
        // An imitation may take only one name.
        if self.harness != Harness::Libtest {
            return Together::OneByOne;
        }
        let program = self.program.with_args(self.runs_ignored_tests.then_some("--include-ignored"));
        let program = program.with_args(self.threads.iter().map(|count| format!("--test-threads={count}")));
        let program = program.with_args(["--exact", "--color=never", "--"]);
        let errands = tests.chunks(MOST_NAMES).map(|group| Errand {
            work: Work::Program(program.with_args(group.iter().map(|(test, _)| &test.name))),
            culprit: cargo::failed_test_in,
            complaint: |line| line.strip_prefix("Error: "),
            prefix: String::new(),
            is_the_end: |line| line.starts_with(SUMMARY),
        });
        Together::InErrands(errands.collect())
    }

    fn parser(&self, test: &TestInfo) -> Option<Box<dyn Parser>> {
        if test.filters_itself {
            return Some(Box::<ByStatus>::default());
        }
        Some(Box::new(Verdict {
            summary: None,
            complaints: cargo::Complaints::new(&self.dir),
            failure_lines: FailureLines::default(),
        }))
    }
}

/// In a line of `--list`. `cargo test` runs a benchmark once, as a test.
fn name_in(line: &str) -> Option<&str> {
    [": test", ": bench", ": benchmark"].iter().find_map(|kind| line.strip_suffix(kind))
}

struct Verdict {
    /// The rest of the last line of the form `test result: ok. 1 passed; 0 failed; 0 ignored; …`.
    summary: Option<String>,
    complaints: cargo::Complaints,
    /// For a test that ends its process with no panic.
    failure_lines: FailureLines,
}

impl Parser for Verdict {
    fn line(&mut self, line: &str) -> Parsed {
        self.complaints.take(line);
        self.failure_lines.take(line);
        if let Some(counts) = line.strip_prefix(SUMMARY) {
            self.summary = counts.split("; finished").next().map(Into::into);
        }
        Parsed::Nothing
    }

    fn finish(self: Box<Self>, status: Option<ExitStatus>) -> Evidence {
        let Self { summary, complaints, failure_lines } = *self;
        let mut complaints = complaints.into_causes();
        if summary.is_none() && complaints.is_empty() {
            let causes = failure_lines.after(program::with_printed_verdict(None, status, false));
            return Evidence { causes, ..Evidence::default() };
        }
        let printed = summary.map(|counts| match std::mem::take(&mut complaints) {
            _ if counts.starts_with("ok. 1 passed; 0 failed") => Vec::new(),
            _ if counts.starts_with("ok. 0 passed; 0 failed; 1 ignored") => {
                vec![Cause::Skip("ignored".into())]
            }
            complaints if complaints.is_empty() => vec![Cause::ReportedFailure(counts)],
            complaints => complaints,
        });
        let is_explained = matches!(printed.as_deref(), Some([Cause::ReportedFailure(_), ..]));
        let mut causes = program::with_printed_verdict(printed, status, is_explained);
        causes.extend(is_explained.then_some(Cause::Contained));
        // Those of a test that has ended its process, as by a panic that cannot unwind.
        causes.extend(complaints);
        Evidence { causes, ..Evidence::default() }
    }
}
