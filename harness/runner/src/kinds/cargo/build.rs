//! Runs `cargo test --no-run`, and reads what that says.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use kernbed_kernels::{CrossCompiler, cross};
use kernbed_messages::{Context, Error, Result};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::environment::{Environment, cargo_program};
use crate::kind::Preparation;
use crate::settings::is_in_a_crate;

/// With one of these, `cargo test` runs only the targets that it names.
const SELECTORS: [&str; 11] = [
    "--doc",
    "--lib",
    "--bin",
    "--bins",
    "--example",
    "--examples",
    "--test",
    "--tests",
    "--bench",
    "--benches",
    "--all-targets",
];

/// What we need of a `compiler-artifact` message about an executable. Cargo's other messages lack these fields.
#[derive(Deserialize)]
pub struct TestBinary {
    pub manifest_path: PathBuf,
    pub target: CargoTarget,
    profile: Profile,
    pub executable: PathBuf,
}

/// The same about anything that is compiled.
#[derive(Deserialize)]
struct Artifact {
    package_id: String,
    target: CargoTarget,
}

#[derive(Deserialize)]
pub struct CargoTarget {
    pub name: String,
    kind: Vec<String>,
    doctest: bool,
}

#[derive(Deserialize)]
struct Profile {
    test: bool,
}

#[derive(Deserialize)]
struct BuildScript {
    linked_paths: Vec<String>,
}

#[derive(Default)]
pub struct Build {
    pub binaries: Vec<TestBinary>,
    /// The other executables, which tests find through `CARGO_BIN_EXE_NAME`.
    pub programs: Vec<PathBuf>,
    pub environment: Environment,
    /// `cargo test` would run doctests too, if it found any.
    pub may_have_doctests: bool,
    /// The folders of the libraries that build scripts have had linked.
    linked_paths: Vec<PathBuf>,
}

impl Build {
    /// Of what `cargo test ARGS` would run.
    pub fn run(preparation: &Preparation, args: &[String]) -> Result<Self> {
        let dir = &preparation.dir;
        if preparation.name.is_empty() && !is_in_a_crate(dir) {
            return Err(Error::usage("there is no suite to run")
                .help("`kernbed init` finds this project's tests; or add [suites.NAME] to kernbed.toml"));
        }
        if args.iter().any(|arg| arg == "--doc") {
            let environment = Environment::find(preparation, args, &[], &[])?;
            return Ok(Self { may_have_doctests: true, environment, ..Self::default() });
        }
        let (mut cargo, _compiler) =
            cargo_test(preparation, &["--no-run", "--message-format=json-render-diagnostics"], args)?;
        let output = cargo.output().cannot(format_args!("run cargo in {}", dir.display()))?;
        if !output.status.success() {
            let args: String = args.iter().map(|arg| format!(" {arg}")).collect();
            return Err(Error::usage(format_args!("`cargo test --no-run{args}` failed")));
        }
        let (mut binaries, others): (Vec<TestBinary>, Vec<_>) =
            messages(&output.stdout).partition(|it: &TestBinary| it.profile.test);
        let programs = Vec::from_iter(others.into_iter().map(|other| other.executable));
        let environment =
            Environment::find(preparation, args, &Vec::from_iter(messages(&output.stdout)), &programs)?;
        binaries.sort_by_key(|it| {
            (it.target.name.clone(), it.manifest_path.with_file_name(""), it.executable.clone())
        });

        let may_have_doctests = !name_targets(args)
            && messages(&output.stdout)
                .any(|artifact: Artifact| artifact.target.doctest && artifact.package_id.contains("path+"));
        // Each is `[KIND=]PATH`.
        let linked = messages(&output.stdout).flat_map(|script: BuildScript| script.linked_paths);
        let linked_paths =
            linked.map(|path| path.split_once('=').map_or(&path[..], |(_, path)| path).into()).collect();
        Ok(Self { binaries, programs, environment, may_have_doctests, linked_paths })
    }

    /// What Cargo sorts the test binaries by: their packages, the kinds of their targets, and the names of those.
    pub fn place_of(&self, binary: &TestBinary) -> impl Ord + use<> {
        let variables = self.environment.of(&binary.manifest_path.with_file_name(""));
        let package = variables.into_iter().find(|(name, _)| name == "CARGO_PKG_NAME");
        let is_its_kind = |kind: &&str| binary.target.kind.iter().any(|own| own == kind);
        // A library has none of these, and so comes first.
        let kind = ["bin", "test", "bench", "example"].iter().position(is_its_kind);
        (package, kind, binary.target.name.clone())
    }

    /// `LD_LIBRARY_PATH` as Cargo sets it. The tests of a procedural macro need Rust's own library from there.
    pub fn library_path(&self, preparation: &Preparation) -> (OsString, Option<OsString>) {
        const NAME: &str = "LD_LIBRARY_PATH";
        let deps: BTreeSet<_> =
            self.binaries.iter().filter_map(|binary| binary.executable.parent()).collect();
        let profiles: Vec<_> = deps.iter().filter_map(|deps| deps.parent()).collect();
        let built =
            self.linked_paths.iter().filter(|path| profiles.iter().any(|profile| path.starts_with(profile)));
        let mut folders: Vec<PathBuf> = built.cloned().collect();
        folders.extend(profiles.into_iter().chain(deps).map(Path::to_owned));

        let mut rustc = Command::new(preparation.variable("RUSTC").unwrap_or("rustc".into()));
        let printed =
            rustc.arg("--print=target-libdir").envs(preparation.env).current_dir(&preparation.dir).output();
        let own = printed.ok().filter(|output| output.status.success() && !preparation.arch.is_foreign());
        folders.extend(own.map(|output| String::from_utf8_lossy(&output.stdout).trim().into()));
        folders.extend(preparation.variable(NAME).iter().flat_map(std::env::split_paths));
        (NAME.into(), std::env::join_paths(folders).ok())
    }
}

impl TestBinary {
    /// Whether its manifest says `harness = false`. Cargo's messages do not tell.
    pub fn has_its_own_harness(&self) -> bool {
        let manifest = kernbed_results::text::read(&self.manifest_path).unwrap_or_default();
        let manifest: toml::Table = manifest.parse().unwrap_or_default();
        let is_named =
            |table: &&toml::Value| table.get("name").and_then(toml::Value::as_str) == Some(&self.target.name);
        let table = match self.target.kind.first().map(String::as_str) {
            Some(kind @ ("test" | "bin" | "bench" | "example")) => {
                manifest.get(kind).and_then(toml::Value::as_array).and_then(|all| all.iter().find(is_named))
            }
            _ => manifest.get("lib"),
        };
        table.and_then(|table| table.get("harness")?.as_bool()) == Some(false)
    }
}

pub(super) fn name_targets(args: &[String]) -> bool {
    args.iter().any(|arg| SELECTORS.contains(&arg.split('=').next().unwrap_or(arg)))
}

/// The name in the line with which libtest begins the output of a test that has failed.
pub fn failed_test_in(line: &str) -> Option<&str> {
    line.strip_prefix("---- ")?.strip_suffix(" stdout ----")
}

fn messages<T: DeserializeOwned>(stdout: &[u8]) -> impl Iterator<Item = T> {
    stdout.split(|byte| *byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok())
}

/// `cargo test OWN ARGS`, for the guests' architecture, and the compiler that must stay in the cache while it runs.
pub(super) fn cargo_test(
    preparation: &Preparation,
    own: &[&str],
    args: &[String],
) -> Result<(Command, Option<CrossCompiler>)> {
    let Preparation { dir, env, arch, .. } = preparation;
    let mut cargo = Command::new(cargo_program());
    cargo.arg("test").args(own).args(args).current_dir(dir);
    let has_target = args.iter().any(|arg| arg == "--target" || arg.starts_with("--target="));
    let mut compiler = None;
    if arch.is_foreign() && !has_target {
        cross::check_rust_target(arch, dir)?;
        cargo.envs(compiler.insert(preparation.cross_compiler()?).variables_for_cargo());
        cargo.env("CARGO_BUILD_TARGET", arch.tools.rust_target);
    }
    cargo.envs(*env).stdin(Stdio::null()).stderr(Stdio::inherit());
    Ok((cargo, compiler))
}
