//! A crate's doctests. rustdoc builds each and runs it at once, so it is given a tool that keeps the program instead.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::ExitStatus;

use kernbed_kernels::cache::Staging;
use kernbed_messages::{Context, Error, Result};
use kernbed_protocol::note::TestInfo;
use kernbed_protocol::{Program, Work};
use kernbed_results::text::UniqueNames;
use kernbed_results::{Cause, Evidence, SubtestFilter};

use super::build::{cargo_test, failed_test_in};
use super::complaints::Complaints;
use super::environment::Environment;
use crate::causes::end_causes;
use crate::kind::Preparation;
use crate::suite::{Adapter, Failing, Listing, Parsed, Parser, Selected, Suite, TestList, Together};

/// Stands in for rustdoc. Of two tools it would take neither, so the runner that Cargo may name is left out.
const RUSTDOC: &str = r#"#!/bin/sh
for word; do
    shift
    case $word in
    --test-runtool | --test-runtool-arg) is_value=1 ;;
    *) [ "$is_value" ] || set -- "$@" "$word"; is_value= ;;
    esac
done
case " $* " in *" --test "*) set -- "$@" --test-runtool "$KERNBED_DOCTESTS/keep" ;; esac
exec "$KERNBED_RUSTDOC" "$@"
"#;
/// rustdoc has by then begun the test's line in the log.
const KEEP: &str = r#"#!/bin/sh
copy=$(mktemp "$KERNBED_DOCTESTS/programs/XXXXXXXX") && cp "$1" "$copy" && chmod +x "$copy" &&
    printf '[kept]\t%s\t%s\t' "$copy" "$PWD" >> "$KERNBED_DOCTESTS/log"
"#;

/// What is left to do about a doctest.
#[derive(Debug, PartialEq)]
enum Doctest {
    Run {
        copy: String,
        dir: String,
        must_panic: bool,
    },
    /// It is only to be compiled, or must fail to.
    Passed,
    /// With what the compiler has said of it.
    FailedToBuild(String),
    Ignored,
}

/// The part of a suite that has the doctests of `cargo test ARGS`, if there are any.
pub fn prepare(
    preparation: &Preparation,
    args: &[String],
    environment: &Environment,
) -> Result<Option<Suite>> {
    let Preparation { name, flags, .. } = preparation;
    let folder = preparation.cache()?.stage()?;
    let log = furnish(folder.path()).cannot("write to the cache")?;

    let args: Vec<_> =
        args.iter().filter(|arg| !["--doc", "--no-fail-fast"].contains(&&arg[..])).cloned().collect();
    let (mut cargo, _compiler) = cargo_test(preparation, &["--doc", "--no-fail-fast"], &args)?;
    cargo.args(["--", "--test-threads=1", "--format=pretty", "--color=never"]);
    cargo.args(flags.filters.words());
    cargo.env("RUSTDOC", folder.path().join("rustdoc")).env("KERNBED_DOCTESTS", folder.path());
    cargo.env("KERNBED_RUSTDOC", preparation.variable("RUSTDOC").unwrap_or("rustdoc".into()));
    // A test that must panic fails here, and Cargo's words on that would mislead.
    let output = cargo.stdout(log).stderr(std::process::Stdio::piped()).output().cannot("run cargo")?;

    let log = fs::read_to_string(folder.path().join("log")).cannot("read what rustdoc has printed")?;
    let tests = read(&log);
    let explains_a_failure = |(_, test): &(_, Doctest)| {
        matches!(test, Doctest::FailedToBuild(_) | Doctest::Run { must_panic: true, .. })
    };
    let said = String::from_utf8_lossy(&output.stderr);
    let failed_crates = said.matches("error: doctest failed").count();
    let is_explained =
        tests.iter().any(explains_a_failure) && failed_crates <= log.matches("\ntest result: FAILED").count();
    // The library that Cargo has built may be only a dependency of the packages that are tested.
    if !output.status.success() && !is_explained && !said.contains("error: no library targets found") {
        return Err(Error::usage("`cargo test --doc` failed")
            .detail(said)
            .help("doctests take Rust 1.89 or later; `--tests` in `cargo` leaves them out"));
    }
    if tests.is_empty() {
        return Ok(None);
    }
    let inputs = vec![folder.path().join("programs")];
    let suite = preparation.suite(Doctests { tests, environment: environment.clone(), _programs: folder });
    Ok(Some(Suite { name: format!("{name}.doctests"), inputs, ..suite }))
}

/// Gives the log, which is empty.
fn furnish(folder: &Path) -> std::io::Result<File> {
    for (name, script) in [("rustdoc", RUSTDOC), ("keep", KEEP)] {
        fs::write(folder.join(name), script)?;
        fs::set_permissions(folder.join(name), fs::Permissions::from_mode(0o755))?;
    }
    fs::create_dir(folder.join("programs"))?;
    File::options().create(true).append(true).open(folder.join("log"))
}

/// Reads lines such as `test src/lib.rs - add (line 3) ... ok`, into which [`KEEP`] may have written.
fn read(log: &str) -> Vec<(String, Doctest)> {
    let (mut tests, mut names) = (Vec::new(), UniqueNames::default());
    for line in log.lines() {
        let (title, result) =
            line.strip_prefix("test ").and_then(|rest| rest.split_once(" ... ")).unwrap_or((MERGED, line));
        let test = match result.split('\t').collect::<Vec<_>>()[..] {
            ["[kept]", copy, dir, word, ..] => {
                Doctest::Run { copy: copy.into(), dir: dir.into(), must_panic: word == "FAILED" }
            }
            _ if title == MERGED => continue,
            ["ok"] => Doctest::Passed,
            [word] if word.starts_with("ignored") => Doctest::Ignored,
            _ => Doctest::FailedToBuild(said_of(title, log).into()),
        };
        tests.push((names.claim(&name_of(title)), test));
    }
    tests
}

/// The part of the `log` about the failed doctest of this `title`, which may end in a mode such as `- compile`.
fn said_of<'a>(title: &str, log: &'a str) -> &'a str {
    let mut parts = log.split("\n---- ").filter_map(|part| part.split_once(" stdout ----\n"));
    let said = parts.find(|(failed, _)| title.starts_with(failed)).map_or("", |(_, said)| said);
    said.split("\nfailures:\n").next().unwrap_or(said).trim()
}

/// Its line would change with every edit above it, and a slash would part a test from a subtest.
fn name_of(title: &str) -> String {
    title.split(" (line ").next().unwrap_or(title).trim_end_matches(" -").replace('/', ".")
}

/// From the edition of 2024, rustdoc makes one program of most of a crate's doctests.
const MERGED: &str = "(merged)";

struct Doctests {
    tests: Vec<(String, Doctest)>,
    environment: Environment,
    _programs: Staging,
}

impl Doctests {
    fn find(&self, test: &TestInfo) -> &Doctest {
        &self.tests.iter().find(|(name, _)| *name == test.name).expect("the test was listed").1
    }
}

impl Adapter for Doctests {
    fn list(&self, _listing: &mut Listing) -> Result<TestList> {
        let info = |(name, test): &(String, Doctest)| TestInfo {
            ignored: (*test == Doctest::Ignored).then(String::new),
            filters_itself: true,
            ..TestInfo::named(name)
        };
        Ok(self.tests.iter().map(|test| info(test).into()).collect())
    }

    fn command(&self, test: &TestInfo, _subtests: &SubtestFilter) -> Result<Work> {
        match self.find(test) {
            Doctest::Run { copy, dir, .. } => {
                // With its own path, a program of many doctests gives each a process.
                let mut env = vec![("RUSTDOC_DOCTEST_BIN_PATH".into(), copy.clone())];
                env.extend(self.environment.of(dir.as_ref()));
                Ok(Work::Program(Program { dir: Some(dir.into()), env, ..Program::at(copy) }))
            }
            Doctest::Passed | Doctest::Ignored => Ok(Work::Program(Program::at("true"))),
            Doctest::FailedToBuild(said) => {
                let errors = said.lines().filter(|line| line.starts_with("error")).take(5);
                let errors = String::from_iter(errors.map(|error| format!("; {error:.200}")));
                Err(Error::usage(format_args!("the compiler has not done with it what it expects{errors}"))
                    .detail(format_args!("{said:.8000}")))
            }
        }
    }

    fn together(&self, _tests: &[Selected], _failing: &Failing) -> Together {
        Together::OneByOne
    }

    fn parser(&self, test: &TestInfo) -> Option<Box<dyn Parser>> {
        let must_panic = matches!(self.find(test), Doctest::Run { must_panic: true, .. });
        Some(Box::new(Ending {
            must_panic,
            is_merged: test.name.starts_with(MERGED),
            merged: Vec::new(),
            complaints: vec![(String::new(), no_complaints())],
        }))
    }
}

/// A doctest's panic names no line that has its source.
fn no_complaints() -> Complaints {
    Complaints::new("/".as_ref())
}

struct Ending {
    must_panic: bool,
    is_merged: bool,
    /// The title and the result of each doctest in a program that has many.
    merged: Vec<(String, String)>,
    /// Those of the program, and then those of each such doctest that has failed, with its title.
    complaints: Vec<(String, Complaints)>,
}

impl Parser for Ending {
    fn line(&mut self, line: &str) -> Parsed {
        let result = line.strip_prefix("test ").and_then(|rest| rest.split_once(" ... "));
        if let Some((title, word)) =
            result.filter(|(title, _)| title.contains(" (line ") && self.complaints.len() == 1)
        {
            self.merged.push((title.into(), word.into()));
        } else if let Some(title) = failed_test_in(line) {
            self.complaints.push((title.into(), no_complaints()));
        } else if let Some((_, complaints)) = self.complaints.last_mut() {
            complaints.take(line);
        }
        Parsed::Nothing
    }

    fn finish(mut self: Box<Self>, status: Option<ExitStatus>) -> Evidence {
        let (own, mut names, mut subtests) =
            (self.complaints.remove(0).1, UniqueNames::default(), Vec::new());
        for (title, word) in &self.merged {
            let said = self.complaints.extract_if(.., |(failed, _)| title.starts_with(&failed[..]));
            let mut causes = Vec::from_iter(said.flat_map(|(_, complaints)| complaints.into_causes()));
            match &word[..] {
                "ok" => {}
                _ if word.starts_with("ignored") => causes.push(Cause::Skip("ignored".into())),
                _ => causes.push(Cause::ReportedFailure("it has failed".into())),
            }
            subtests.push(Evidence::finished(&names.claim(&name_of(title)), causes));
        }
        let has_succeeded = status.is_some_and(|status| status.success());
        let mut causes = if has_succeeded || self.must_panic { Vec::new() } else { own.into_causes() };
        causes.extend(end_causes(status, self.must_panic || subtests.iter().any(Evidence::has_complained)));
        if self.is_merged && subtests.is_empty() {
            causes.push(Cause::Skip("the filters leave none of its doctests".into()));
        }
        if self.must_panic && has_succeeded {
            causes.push(Cause::ReportedFailure("it must panic, and did not".into()));
        }
        Evidence { causes, subtests, ..Evidence::default() }
    }
}
