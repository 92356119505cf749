//! `kind = "test_progs"`: the runner of the kernel's BPF selftests. It is run once for each of its tests, and then for all.

use std::process::ExitStatus;

use kernbed_kernels::BuildError;
use kernbed_messages::{Error, Result};
use kernbed_protocol::note::TestInfo;
use kernbed_protocol::{Program, Work};
use kernbed_results::{Cause, Evidence, MAX_FAILURES, Pattern, SubtestFilter};
use serde::Deserialize;

use super::program;
use crate::kind::{Keys, Kind, Preparation};
use crate::settings::units::words;
use crate::suite::{Adapter, Errand, Failing, Listing, Parsed, Parser, Selected, Suite, TestList, Together};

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
        if program::holds(&program.path, "\0watchdog-timeout\0") {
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

impl TestProgs {
    fn work_for(&self, tests: &[Selected]) -> Work {
        let (mut allowed, mut denied) = (Vec::new(), Vec::new());
        for (test, subtests) in tests {
            // It parts a list at every comma, and has no escape for one.
            let entries = |patterns: &[Pattern]| {
                let globs = patterns.iter().filter_map(|pattern| pattern.loosely(&[',']));
                Vec::from_iter(globs.map(|glob| format!("{}/{glob}", test.name)))
            };
            let (only, except) = subtests.patterns();
            allowed.extend(only.map_or(vec![test.name.clone()], entries));
            denied.extend(entries(except));
        }
        let program = self.0.with_args(["-a".into(), allowed.join(",")]);
        Work::Program(if denied.is_empty() {
            program
        } else {
            program.with_args(["-d".into(), denied.join(",")])
        })
    }
}

impl Adapter for TestProgs {
    fn list(&self, listing: &mut Listing) -> Result<TestList> {
        program::list(&self.0.with_args(["-l"]), listing, program::single_word)
    }

    fn command(&self, test: &TestInfo, subtests: &SubtestFilter) -> Result<Work> {
        Ok(self.work_for(&[(test, subtests)]))
    }

    fn together(&self, tests: &[Selected], _failing: &Failing) -> Together {
        let errand = (!tests.is_empty()).then(|| Errand {
            work: self.work_for(tests),
            culprit: |line| {
                Some(line.strip_prefix('#')?.strip_suffix(":FAIL")?.split_once(' ')?.1.trim_start())
            },
            complaint: |line| is_a_failed_check(line).then_some(line),
            prefix: String::new(),
            is_the_end: |line| line.starts_with("Summary: "),
        });
        Together::InErrands(Vec::from_iter(errand))
    }

    fn parser(&self, test: &TestInfo) -> Option<Box<dyn Parser>> {
        Some(Box::new(Lines { test: test.name.clone(), ..Lines::default() }))
    }

    fn why_empty(&self) -> Option<Error> {
        program::lists_no_test(&self.0)
    }
}

#[derive(Default)]
struct Lines {
    test: String,
    /// What it has said of the test as a whole.
    verdict: Option<Vec<Cause>>,
    has_failed_subtest: bool,
    /// The failed checks since the last result. Those of the test itself come first, whenever they have failed.
    checks: Vec<Cause>,
    own_checks: Vec<Cause>,
}

impl Lines {
    /// `#12/1    test/subtest:OK`, or `#12      test:OK (SKIP: 1/2)`
    fn subtest_in(&mut self, line: &str) -> Option<Evidence> {
        // After its verdict, test_progs repeats the lines of what failed.
        if self.verdict.is_some() {
            return None;
        }
        if is_a_failed_check(line) && self.checks.len() < MAX_FAILURES {
            self.checks.push(Cause::ReportedFailure(format!("{:.300}", line.trim())));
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
        let (mut causes, checks) = (causes(word)?, std::mem::take(&mut self.checks));
        if is_failure(&causes) {
            self.has_failed_subtest = true;
            causes = or_checks(causes, checks);
        } else {
            self.own_checks.extend(checks);
        }
        Some(Evidence::finished(&format!("{name:.200}"), causes))
    }
}

impl Parser for Lines {
    fn line(&mut self, line: &str) -> Parsed {
        self.subtest_in(line).map_or(Parsed::Nothing, |subtest| Parsed::Result(subtest.into()))
    }

    fn finish(self: Box<Self>, status: Option<ExitStatus>) -> Evidence {
        // It fails a test for a failed subtest, and only the checks say whether for anything else.
        let is_explained = self.verdict.as_deref().is_some_and(is_failure);
        let checks = [self.own_checks, self.checks].concat();
        let verdict = self.verdict;
        let printed = match verdict {
            Some(_) if self.has_failed_subtest => Some(checks),
            Some(causes) if is_explained => Some(or_checks(causes, checks)),
            verdict => verdict,
        };
        let mut causes = program::with_printed_verdict(printed, status, is_explained);
        causes.extend(is_explained.then_some(Cause::Contained));
        Evidence { causes, ..Evidence::default() }
    }
}

fn is_a_failed_check(line: &str) -> bool {
    line.contains(":FAIL:") && !line.starts_with('#')
}

fn is_failure(causes: &[Cause]) -> bool {
    matches!(causes, [Cause::ReportedFailure(_)])
}

fn or_checks(bare_failure: Vec<Cause>, checks: Vec<Cause>) -> Vec<Cause> {
    if checks.is_empty() { bare_failure } else { checks }
}

fn causes(verdict: &str) -> Option<Vec<Cause>> {
    match verdict.split(' ').next()? {
        "OK" => Some(Vec::new()),
        "SKIP" => Some(vec![Cause::Skip("test_progs skipped it".into())]),
        "FAIL" => Some(vec![Cause::ReportedFailure("test_progs failed it".into())]),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::kinds::tests::parse_with;

    #[test]
    fn a_failed_subtest_hides_no_failed_check_of_its_test() {
        let reasons = |text: &str| {
            let results = parse_with(Box::new(Lines { test: "t".into(), ..Lines::default() }), text, 1);
            let of = |it: &Evidence| {
                Vec::from_iter(it.to_test().failures.into_iter().map(|failure| failure.message))
            };
            Vec::from_iter(results.iter().map(|it| of(it).join(" and ")))
        };
        let (own, a, b) = ("t:FAIL:own\n", "#1/1 t/a:OK\n", "b:FAIL:check\n#1/2 t/b:FAIL\n");
        assert_eq!(reasons(&[a, b, "#1 t:FAIL\n", b].concat()), ["", "b:FAIL:check", ""]);
        assert_eq!(reasons(&[own, a, b, "#1 t:FAIL"].concat()), ["", "b:FAIL:check", "t:FAIL:own"]);
        // Here nothing tells whose the first check is, and the subtest's failure is no longer the known one.
        assert_eq!(reasons(&[own, b, "#1 t:FAIL"].concat()), ["t:FAIL:own and b:FAIL:check", ""]);
    }
}
