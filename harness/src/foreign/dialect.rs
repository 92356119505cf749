//! The kinds of foreign suite: how each lists its tests, runs one, and says how that went.

use std::fs::File;
use std::io::Write;
use std::os::fd::AsRawFd;
use std::process::{Command, ExitStatus};

use kernbed_results::{Pattern, Status, SubtestFilter};
use kernbed_vm::internal::memory_file;
use serde::{Deserialize, Serialize};

use super::tap::Tap;
use super::{Reported, by_status};
use crate::Result;

/// What a kselftest exits with when it has skipped.
const SKIPPED: i32 = 4;

#[doc(hidden)]
#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Serialize)]
pub enum Dialect {
    Libtest,
    TestProgs,
    /// `run_kselftest.sh`
    Kselftest,
    Tap,
    ExitStatus,
}

impl Dialect {
    /// The arguments that make it list its tests, if it can run one at a time.
    pub fn list_args(self) -> Option<&'static [&'static str]> {
        match self {
            Self::Libtest => Some(&["--list", "--format", "terse"]),
            Self::TestProgs | Self::Kselftest => Some(&["-l"]),
            Self::Tap | Self::ExitStatus => None,
        }
    }

    /// The names in what it has listed.
    pub fn names(self, listing: &str) -> Vec<String> {
        let name = |line| match self {
            Self::Libtest => str::strip_suffix(line, ": test"),
            // Its remarks, as on a module that it cannot load, come among the names.
            _ => Some(line.trim()).filter(|name| !name.is_empty() && !name.contains(' ')),
        };
        let mut names: Vec<_> = listing.lines().filter_map(name).map(str::to_owned).collect();
        names.sort();
        names.dedup();
        names
    }

    /// Has `command` run one test. The files must stay open meanwhile.
    pub(super) fn select(
        self,
        command: &mut Command,
        test: &str,
        filter: &SubtestFilter,
    ) -> Result<Vec<File>> {
        let mut lists = Vec::new();
        match self {
            Self::Libtest => drop(command.args(["--exact", "--nocapture", "--color=never", "--", test])),
            Self::Kselftest => drop(command.args(["-t", test])),
            Self::TestProgs => {
                let entries = |patterns: &[Pattern]| {
                    patterns
                        .iter()
                        .filter_map(|pattern| pattern.loosely(&['#']))
                        .map(|glob| format!("{test}/{glob}\n"))
                        .collect()
                };
                let (only, except) = filter.patterns();
                // In files, as there a comma parts nothing. It drops a line of one letter.
                for (flag, list) in
                    [("-a", only.map_or(format!("{test} \n"), entries)), ("-d", entries(except))]
                {
                    let mut file = memory_file("list")?;
                    file.write_all(list.as_bytes())?;
                    command.arg(flag).arg(format!("@/proc/{}/fd/{}", std::process::id(), file.as_raw_fd()));
                    lists.push(file);
                }
            }
            Self::Tap | Self::ExitStatus => {}
        }
        Ok(lists)
    }

    pub(super) fn reader(self, test: &str) -> Reader<'_> {
        Reader { dialect: self, test, tap: Tap::new(), verdict: None }
    }
}

/// Follows what one run of a program prints.
pub(super) struct Reader<'a> {
    dialect: Dialect,
    test: &'a str,
    tap: Tap,
    /// What it has said of the test as a whole.
    verdict: Option<Reported>,
}

impl Reader<'_> {
    /// Gives the verdict of a subtest, if `line` has one.
    pub fn take(&mut self, line: &str) -> Option<Reported> {
        match self.dialect {
            Dialect::Tap => return self.tap.take(line),
            Dialect::Kselftest => self.verdict = self.tap.take(line).or(self.verdict.take()),
            Dialect::Libtest => self.verdict = libtest_summary(line).or(self.verdict.take()),
            // After its verdict, test_progs repeats the lines of what failed.
            Dialect::TestProgs if self.verdict.is_none() => match test_progs_line(line, self.test)? {
                whole if whole.name.is_empty() => self.verdict = Some(whole),
                subtest => return Some(subtest),
            },
            Dialect::TestProgs | Dialect::ExitStatus => {}
        }
        None
    }

    /// The verdict of the test itself. `subtests_failed` explains a bad exit status, but not a signal.
    pub fn finish(self, status: ExitStatus, subtests_failed: bool) -> Reported {
        let (exit, explained) = (by_status(status), subtests_failed && status.code().is_some());
        let printed = match self.dialect {
            Dialect::ExitStatus => return exit,
            Dialect::Tap if status.code() == Some(SKIPPED) => {
                return Reported { status: Status::Skip, ..exit };
            }
            Dialect::Tap => {
                Some(self.tap.trouble().map_or(Reported::new("", Status::Pass, ""), |(status, reason)| {
                    Reported::new("", status, &reason)
                }))
            }
            _ => self.verdict,
        };
        match printed {
            Some(printed)
                if explained && (printed.status == Status::Pass || self.dialect == Dialect::TestProgs) =>
            {
                Reported::new("", Status::Pass, "")
            }
            Some(printed) if printed.status == Status::Fail || status.success() => printed,
            _ if status.success() => Reported::new("", Status::Fail, "it printed no verdict"),
            _ => Reported { status: Status::Fail, ..exit },
        }
    }
}

/// `test result: ok. 1 passed; 0 failed; 0 ignored; …`
fn libtest_summary(line: &str) -> Option<Reported> {
    Some(match line.strip_prefix("test result: ")? {
        counts if counts.starts_with("ok. 1 passed; 0 failed") => Reported::new("", Status::Pass, ""),
        counts if counts.starts_with("ok. 0 passed; 0 failed; 1 ignored") => {
            Reported::new("", Status::Skip, "ignored")
        }
        counts => Reported::new("", Status::Fail, counts.split("; finished").next().unwrap_or(counts)),
    })
}

/// `#12/1    test/subtest:OK`, or `#12      test:OK (SKIP: 1/2)`, which gives no name.
fn test_progs_line(line: &str, test: &str) -> Option<Reported> {
    let (number, rest) = line.strip_prefix('#')?.split_once(' ')?;
    let rest = rest
        .trim_start()
        .strip_prefix(test)
        .filter(|_| number.split('/').all(|part| part.parse::<u32>().is_ok()))?;
    let (name, verdict) = if number.contains('/') {
        rest.strip_prefix('/')?.rsplit_once(':')?
    } else {
        ("", rest.strip_prefix(':')?)
    };
    Some(match verdict.split(' ').next()? {
        "OK" => Reported::new(name, Status::Pass, ""),
        "SKIP" => Reported::new(name, Status::Skip, "test_progs skipped it"),
        "FAIL" => Reported::new(name, Status::Fail, "test_progs failed it"),
        _ => return None,
    })
}
