//! `kind = "go"`: the tests of Go packages, built on the host. Each top-level test is run in a process of its own.

mod output;

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use kernbed_kernels::cache::Entry;
use kernbed_kernels::{BuildError, CrossCompiler, fingerprint};
use kernbed_messages::{Context, Error, Result};
use kernbed_protocol::note::TestInfo;
use kernbed_protocol::{Program, Work};
use kernbed_results::SubtestFilter;
use kernbed_vm::Vm;
use serde::Deserialize;

use self::output::{GoOutput, TEST_MAIN};
use super::program;
use crate::kind::{Keys, Kind, Preparation};
use crate::suite::{Adapter, Parser, Suite, TestList};

pub const KIND: Kind = Kind::of::<GoKeys>("go", "give it `packages`, as in [\"./...\"]");

/// For `go list`: a line for each package that has tests.
const WITH_TESTS: &str = "{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}\t{{.Dir}}{{end}}";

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
        let mut list = vec!["list", "-f", WITH_TESTS, "--"];
        list.extend(self.packages.iter().map(String::as_str));
        list.extend(self.packages.is_empty().then_some("./..."));
        let listing = go(&list)?;

        // Go links a binary again only if the one that is there is out of date.
        let purpose = ["go".to_owned(), format!("{dir:?} {name} {env:?} {arch}")];
        let workshop = preparation.cache()?.workshop(purpose)?;
        let mut packages = Vec::new();
        for (import_path, folder) in listing.lines().filter_map(|line| line.split_once('\t')) {
            let file = format!("{}.test", import_path.rsplit('/').next().unwrap_or_default());
            let binary = workshop.path().join(fingerprint::key([import_path])).join(file);
            go(&["test", "-c", "-o", &binary.to_string_lossy(), import_path])?;
            packages.push(Package {
                prefix: prefix(import_path, folder.as_ref(), dir),
                dir: folder.into(),
                binary,
            });
        }
        let inputs = packages.iter().map(|package| package.binary.clone()).collect();
        Ok(vec![Suite { inputs, ..preparation.suite(GoTests { packages, _binaries: workshop.leave()? }) }])
    }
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
}

impl Package {
    fn program(&self) -> Program {
        Program { dir: Some(self.dir.clone()), shows_stacks: true, ..Program::at(&self.binary) }
    }

    /// Its `TestMain` may exit first, and then the package lists no test, whatever it has.
    fn reaches_its_tests(&self, suite: &Suite, vm: &Vm) -> Result<bool> {
        let printed = program::listing(&self.program().with_args(["-test.run=^$"]), suite, vm)?;
        Ok(printed.lines().any(|line| line == "PASS"))
    }
}

struct GoTests {
    packages: Vec<Package>,
    _binaries: Entry,
}

/// What Go calls the test.
fn function_of(test: &TestInfo) -> &str {
    test.name.rsplit('.').next().unwrap_or_default()
}

impl Adapter for GoTests {
    fn list(&self, suite: &Suite, vm: &Vm) -> Result<TestList> {
        let is_test = |line: &&str| {
            ["Test", "Example", "Fuzz"].iter().any(|start| line.starts_with(start))
                && line.chars().all(|letter| letter.is_alphanumeric() || letter == '_')
        };
        let mut tests = Vec::new();
        for package in &self.packages {
            let listing = program::listing(&package.program().with_args(["-test.list=."]), suite, vm)?;
            let mut functions: Vec<_> = listing.lines().filter(is_test).collect();
            if functions.is_empty() && !package.reaches_its_tests(suite, vm)? {
                functions.push(TEST_MAIN);
            }
            // A package and its external tests may each have one of a name. They are run together.
            functions.sort_unstable();
            functions.dedup();
            for function in functions {
                let name = format!("{}{function}", package.prefix);
                tests.push(
                    TestInfo { module: package.dir.display().to_string(), ..TestInfo::named(name) }.into(),
                );
            }
        }
        Ok(tests)
    }

    fn command(&self, test: &TestInfo, _subtests: &SubtestFilter) -> Result<Work> {
        let package = self.packages.iter().find(|package| package.dir == Path::new(&test.module));
        let program = package.expect("the test was listed").program();
        let only_it = format!("-test.run=^{}$", function_of(test));
        Ok(Work::Program(program.with_args(["-test.v", "-test.paniconexit0", &only_it])))
    }

    fn parser(&self, test: &TestInfo) -> Option<Box<dyn Parser>> {
        Some(Box::new(GoOutput::new(function_of(test))))
    }

    fn why_empty(&self) -> Option<Error> {
        Some(Error::usage("the packages have no test").help("`packages` takes patterns such as \"./...\""))
    }
}
