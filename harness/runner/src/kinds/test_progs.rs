//! `kind = "test_progs"`: the runner of the kernel's BPF selftests, which is run once for each of its tests.

use std::process::ExitStatus;

use kernbed_kernels::BuildError;
use kernbed_messages::{Error, Result};
use kernbed_protocol::note::TestInfo;
use kernbed_protocol::{Program, Work};
use kernbed_results::{Cause, Evidence, Pattern, SubtestFilter};
use kernbed_vm::Vm;
use serde::Deserialize;

use super::program;
use crate::kind::{Keys, Kind, Preparation};
use crate::settings::units::words;
use crate::suite::{Adapter, Parsed, Parser, Suite, TestList};

pub const KIND: Kind = Kind::of::<TestProgsKeys>("test_progs", "give it `command`");

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TestProgsKeys {
    #[serde(deserialize_with = "words")]
    command: Vec<String>,
}

impl Keys for TestProgsKeys {
    fn prepare(&self, preparation: &Preparation) -> Result<Vec<Suite>, BuildError> {
        let mut program = preparation.find(&self.command)?;
        // Its own limit of 120 s would come before a longer one of ours, and look like a crash.
        let binary = std::fs::read(&program.path).unwrap_or_default();
        if memchr::memmem::find(&binary, b"\0watchdog-timeout\0").is_some() {
            program.args.insert(0, "--watchdog-timeout=0".into());
        }
        // It looks for its modules and objects in the folder that it is started in.
        let home = program.path.parent().filter(|_| !preparation.has_its_own_dir).map(ToOwned::to_owned);
        let suite = preparation.suite_of(program, TestProgs);
        Ok(vec![Suite { dir: home.unwrap_or(preparation.dir.clone()), ..suite }])
    }

    /// That of Linux 7.3 adds a certificate to a keyring before it runs any test.
    fn kernel_options(&self) -> &'static [&'static str] {
        &["KEYS", "CRYPTO", "ASYMMETRIC_KEY_TYPE", "ASYMMETRIC_PUBLIC_KEY_SUBTYPE", "X509_CERTIFICATE_PARSER"]
    }
}

struct TestProgs(Program);

impl Adapter for TestProgs {
    fn list(&self, suite: &Suite, vm: &Vm) -> Result<TestList> {
        program::list(&self.0.with_args(["-l"]), suite, vm, program::single_word)
    }

    fn command(&self, test: &TestInfo, subtests: &SubtestFilter) -> Result<Work> {
        // It parts a list at every comma, and has no escape for one.
        let list = |patterns: &[Pattern]| {
            let globs = patterns.iter().filter_map(|pattern| pattern.loosely(&[',']));
            globs.map(|glob| format!("{}/{glob}", test.name)).collect::<Vec<_>>().join(",")
        };
        let (only, except) = subtests.patterns();
        let mut program = self.0.with_args(["-a".into(), only.map_or(test.name.clone(), list)]);
        if !except.is_empty() {
            program = program.with_args(["-d".into(), list(except)]);
        }
        Ok(Work::Program(program))
    }

    fn parser(&self, test: &TestInfo) -> Option<Box<dyn Parser>> {
        Some(Box::new(Lines { test: test.name.clone(), verdict: None, has_failed_subtest: false }))
    }

    fn why_empty(&self) -> Option<Error> {
        program::lists_no_test(&self.0)
    }
}

struct Lines {
    test: String,
    /// What it has said of the test as a whole.
    verdict: Option<Vec<Cause>>,
    has_failed_subtest: bool,
}

impl Lines {
    /// `#12/1    test/subtest:OK`, or `#12      test:OK (SKIP: 1/2)`
    fn subtest_in(&mut self, line: &str) -> Option<Evidence> {
        // After its verdict, test_progs repeats the lines of what failed.
        if self.verdict.is_some() {
            return None;
        }
        let (number, rest) = line.strip_prefix('#')?.split_once(' ')?;
        if number.split('/').any(|part| part.parse::<u32>().is_err()) {
            return None;
        }
        let rest = rest.trim_start().strip_prefix(&self.test)?;
        if !number.contains('/') {
            self.verdict = Some(causes(rest.strip_prefix(':')?)?);
            return None;
        }
        let (name, word) = rest.strip_prefix('/')?.rsplit_once(':')?;
        let subtest = Evidence::finished(&format!("{name:.200}"), causes(word)?);
        self.has_failed_subtest |= subtest.verdict().status.is_failure();
        Some(subtest)
    }
}

impl Parser for Lines {
    fn line(&mut self, line: &str) -> Parsed {
        self.subtest_in(line).map_or(Parsed::Nothing, |subtest| Parsed::Result(subtest.into()))
    }

    fn finish(self: Box<Self>, status: Option<ExitStatus>) -> Evidence {
        // It fails a test for a failed subtest, and does not say whether for anything else.
        let is_explained = self.has_failed_subtest && self.verdict.is_some();
        let printed = if is_explained { Some(Vec::new()) } else { self.verdict };
        Evidence {
            causes: program::with_printed_verdict(printed, status, is_explained),
            ..Evidence::default()
        }
    }
}

fn causes(verdict: &str) -> Option<Vec<Cause>> {
    match verdict.split(' ').next()? {
        "OK" => Some(Vec::new()),
        "SKIP" => Some(vec![Cause::Skip("test_progs skipped it".into())]),
        "FAIL" => Some(vec![Cause::ReportedFailure("test_progs failed it".into())]),
        _ => None,
    }
}
