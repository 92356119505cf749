//! `kind = "go"`: the tests of Go packages, built on the host. Each top-level test is run in a process of its own.

mod output;
mod selection;

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use kernbed_kernels::cache::Staging;
use kernbed_kernels::{BuildError, CrossCompiler, fingerprint};
use kernbed_messages::{Context, Error, Result};
use kernbed_protocol::note::TestInfo;
use kernbed_protocol::{Program, Work};
use kernbed_results::SubtestFilter;
use serde::Deserialize;

use self::output::GoOutput;
use super::program;
use crate::kind::{Keys, Kind, Preparation};
use crate::suite::{Adapter, Errand, Failing, Listing, Parser, Selected, Suite, TestList, Together};

pub const KIND: Kind = Kind::of::<GoKeys>("go", "give it `packages`, as in [\"./...\"]");

/// For `go list -test`: a line for each package that has tests, with the source that Go makes to run them.
const WITH_TESTS: &str =
    "{{if and (eq .Name \"main\") .GoFiles}}{{.ImportPath}}\t{{.Dir}}\t{{index .GoFiles 0}}{{end}}";

const WITHOUT_TESTS: &str = "{{if not (or .TestGoFiles .XTestGoFiles)}}{{.ImportPath}}{{end}}";

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct GoKeys {
    packages: Vec<String>,
}

impl Keys for GoKeys {
    fn prepare(&self, preparation: &Preparation) -> Result<Vec<Suite>, BuildError> {
        let Preparation { name, env, dir, arch, .. } = preparation;
        let compiler = cross_compiler(preparation)?;
        let go = |args: &[&str]| go(preparation, compiler.as_ref(), args);
        let mut patterns: Vec<_> = self.packages.iter().map(String::as_str).collect();
        patterns.extend(self.packages.is_empty().then_some("./..."));
        let flags = test_flags(&go(&["env", "GOFLAGS"])?)?;
        // Go compiles and vets a package that has no tests too, and runs nothing of it.
        let without_tests = go(&[&["list", "-f", WITHOUT_TESTS, "--"], &patterns[..]].concat())?;
        if !without_tests.trim().is_empty() {
            go(&Vec::from_iter(["test"].into_iter().chain(without_tests.split_whitespace())))?;
        }
        let listing = go(&[&["list", "-test", "-f", WITH_TESTS, "--"], &patterns[..]].concat())?;

        // Go links a binary again only if the one that is there is out of date.
        let purpose = ["go".to_owned(), format!("{dir:?} {name} {env:?} {arch}")];
        let (workshop, own) = (preparation.cache()?.workshop(purpose)?, preparation.cache()?.stage()?);
        let mut packages = Vec::new();
        for line in listing.lines() {
            let [program, folder, main] = line.split('\t').collect::<Vec<_>>()[..] else { continue };
            // The files of a command of the user's are named from its folder.
            let Some(import_path) = program.strip_suffix(".test").filter(|_| main.starts_with('/')) else {
                continue;
            };
            let functions = functions_in(&fs::read_to_string(main).cannot(format_args!("read {main}"))?);
            let file = format!("{}.test", import_path.rsplit('/').next().unwrap_or_default());
            let [built, binary] = [workshop.path(), own.path()]
                .map(|top| top.join(fingerprint::key([import_path])).join(&file));
            go(&["test", "-c", "-o", &built.to_string_lossy(), import_path])?;
            // Another run may build there next, with other flags. Go then makes a new file.
            fs::create_dir(binary.with_file_name(""))
                .and_then(|()| fs::hard_link(built, &binary))
                .cannot("write to the cache")?;
            packages.push(Package {
                prefix: prefix(import_path, folder.as_ref(), dir),
                dir: folder.into(),
                binary,
                flags: flags.clone(),
                functions,
            });
        }
        workshop.leave()?;
        let inputs = packages.iter().map(|package| package.binary.clone()).collect();
        Ok(vec![Suite { inputs, ..preparation.suite(GoTests { packages, _binaries: own }) }])
    }

    fn tool(&self) -> &'static [&'static str] {
        &["go", "version"]
    }
}

/// Those of `GOFLAGS` that `go test` would hand to a test binary, but for `-failfast`: every test is to get its verdict.
fn test_flags(all: &str) -> Result<Vec<String>> {
    let mut flags = Vec::new();
    // Go takes a word in quotes too.
    let words = all.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
    for flag in words.map(|word| word.trim_start_matches('-').trim_start_matches("test.")) {
        match flag.split('=').next().unwrap_or(flag) {
            "count" | "cpu" | "fullpath" | "parallel" | "short" | "shuffle" | "timeout" => {
                flags.push(format!("-test.{flag}"))
            }
            "bench" | "fuzz" | "list" | "run" | "skip" => {
                return Err(Error::usage(format_args!(
                    "GOFLAGS has -{flag}, and the gate chooses the tests itself"
                ))
                .help("take it out; -a and -d choose among them"));
            }
            "exec" | "n" => {
                return Err(Error::usage(format_args!(
                    "GOFLAGS has -{flag}, and the gate runs the tests itself"
                ))
                .help("take it out; they run as root in the guest"));
            }
            _ => {}
        }
    }
    Ok(flags)
}

/// The tests, examples and fuzz targets in the source of a test binary's `main`, which has a line such as
/// `{"TestA", _test.TestA},` for each. The binary's own list comes through `TestMain`, which may print into it, or exit.
///
/// A package and its external tests may each have one of a name. They are run together.
fn functions_in(main: &str) -> BTreeSet<String> {
    let names = main.lines().filter_map(|line| Some(line.trim().strip_prefix("{\"")?.split_once('"')?.0));
    names.filter(|name| !name.starts_with("Benchmark")).map(Into::into).collect()
}

/// For this machine, Go turns cgo on if it finds a C compiler. For another it never does, and the tests that need
/// cgo would be left out without a word.
fn cross_compiler(preparation: &Preparation) -> Result<Option<CrossCompiler>> {
    if !preparation.arch.is_foreign() || preparation.variable("CGO_ENABLED").as_deref() == Some("0") {
        return Ok(None);
    }
    let compiler = preparation.cross_compiler();
    compiler.map(Some).map_err(|error| error.detail("that is for cgo, which CGO_ENABLED=0 turns off"))
}

/// Runs `go` on the host, and gives what it has printed.
fn go(preparation: &Preparation, compiler: Option<&CrossCompiler>, args: &[&str]) -> Result<String> {
    let Preparation { env, dir, arch, .. } = preparation;
    let mut go = Command::new("go");
    if arch.is_foreign() {
        go.env("GOARCH", arch.debian_name);
    }
    if let Some(compiler) = compiler {
        go.env("CGO_ENABLED", "1").env("CC", compiler.program());
    }
    go.args(args).envs(*env).current_dir(dir).stdin(Stdio::null()).stderr(Stdio::inherit());
    let output =
        go.output().cannot("run go").map_err(|error| error.help("install Go, and put it in PATH"))?;
    if !output.status.success() {
        return Err(Error::usage(format_args!("`go {}` failed in {}", args[0], dir.display())));
    }
    Ok(String::from_utf8_lossy(&output.stdout).into())
}

/// What stands before the names of a package's tests: `a.b.` for the folder `a/b` of the suite. It has no
/// slash, as that parts a test from a subtest.
fn prefix(import_path: &str, folder: &Path, suite_dir: &Path) -> String {
    let [folder, top] = [folder, suite_dir].map(|path| path.canonicalize().unwrap_or(path.into()));
    let place = folder.strip_prefix(top).unwrap_or(import_path.as_ref());
    place.iter().map(|part| format!("{}.", part.display())).collect()
}

struct Package {
    prefix: String,
    dir: PathBuf,
    binary: PathBuf,
    functions: BTreeSet<String>,
    flags: Vec<String>,
}

impl Package {
    fn program(&self) -> Program {
        let program = Program {
            dir: Some(self.dir.clone()),
            shows_stacks: true,
            lasts_as_its_output: true,
            ..Program::at(&self.binary)
        };
        program.with_args(["-test.paniconexit0"]).with_args(&self.flags)
    }

    fn has(&self, test: &TestInfo) -> bool {
        self.dir == Path::new(&test.module)
    }
}

struct GoTests {
    packages: Vec<Package>,
    _binaries: Staging,
}

/// What Go calls the test.
fn function_of(test: &TestInfo) -> &str {
    test.name.rsplit('.').next().unwrap_or_default()
}

impl Adapter for GoTests {
    fn list(&self, _listing: &mut Listing) -> Result<TestList> {
        let mut tests = Vec::new();
        for Package { prefix, dir, functions, .. } in &self.packages {
            let test = |function| TestInfo {
                module: dir.display().to_string(),
                ..TestInfo::named(format!("{prefix}{function}"))
            };
            tests.extend(functions.iter().map(|function| test(function).into()));
        }
        Ok(tests)
    }

    fn command(&self, test: &TestInfo, subtests: &SubtestFilter) -> Result<Work> {
        let package = self.packages.iter().find(|package| package.has(test)).expect("the test was listed");
        let flags = selection::for_subtests(function_of(test), subtests);
        if flags.skip.is_some() && !program::holds(&package.binary, "test.skip") {
            return Err(Error::usage(
                "a Go older than 1.20 cannot leave out subtests by a pattern with * before its end",
            )
            .help("deny them by their names, or by how those start"));
        }
        Ok(Work::Program(package.program().with_args(["-test.v"]).with_args(flags.words())))
    }

    fn together(&self, tests: &[Selected], _failing: &Failing) -> Together {
        let mut errands = Vec::new();
        for package in &self.packages {
            let own = Vec::from_iter(tests.iter().filter(|(test, _)| package.has(test)));
            let is_unfiltered =
                |subtests: &SubtestFilter| subtests.only.is_none() && subtests.except.is_empty();
            // A package with no tests still has its `init` and its `TestMain`.
            let runs = if own.len() == package.functions.len() && own.iter().all(|(_, it)| is_unfiltered(it))
            {
                vec![Vec::new()]
            } else {
                let each =
                    own.iter().map(|(test, subtests)| selection::for_subtests(function_of(test), subtests));
                selection::for_tests(&Vec::from_iter(each)).iter().map(|flags| flags.words()).collect()
            };
            errands.extend(runs.into_iter().map(|words| Errand {
                work: Work::Program(package.program().with_args(words)),
                culprit: |line| line.split_once("--- FAIL: ")?.1.split(' ').next(),
                complaint: output::complaint_in,
                prefix: package.prefix.clone(),
                is_the_end: |line| line.ends_with("FAIL"),
            }));
        }
        Together::InErrands(errands)
    }

    fn parser(&self, test: &TestInfo) -> Option<Box<dyn Parser>> {
        Some(Box::new(GoOutput::new(function_of(test), test.module.as_ref())))
    }

    fn why_empty(&self) -> Option<Error> {
        Some(Error::usage("the packages have no test").help("`packages` takes patterns such as \"./...\""))
    }
}
