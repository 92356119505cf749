//! Has Cargo build the test binaries of a suite that has the key `cargo`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use kernbed_kernels::cross;
use kernbed_messages::{Context, Error, Result};
use serde::Deserialize;

use super::prepare::{Preparation, Prepared};
use crate::settings::SuiteSettings;

/// What we need of a `compiler-artifact` message. Cargo's other messages lack these fields.
#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    target: Target,
    profile: Profile,
    executable: PathBuf,
}

#[derive(Deserialize)]
struct Target {
    name: String,
}

#[derive(Deserialize)]
struct Profile {
    test: bool,
}

/// For the kinds whose binaries Cargo can build.
pub fn check_keys(suite: &SuiteSettings) -> Result<(), &'static str> {
    match suite.sources()[..] {
        ["cargo" | "command"] => Ok(()),
        _ => Err(
            "give it `cargo`, with the arguments of `cargo test`, or `command`, with a binary; or another `kind`",
        ),
    }
}

/// A suite for each binary that `cargo test ARGS` would run, and that `accept` makes one of. Where there
/// are several, each adds its target to the name. `help` is for when there is none.
pub fn prepare(
    preparation: &Preparation,
    args: &[String],
    help: &str,
    accept: impl Fn(&Path) -> Result<Option<Prepared>>,
) -> Result<Vec<Prepared>> {
    let name = &preparation.suite.name;
    if name.is_empty() && !preparation.dir.ancestors().any(|dir| dir.join("Cargo.toml").exists()) {
        return Err(Error::usage("there is no suite to run")
            .help("`kernbed init` finds this project's tests; or add [suites.NAME] to kernbed.toml"));
    }
    let mut accepted = Vec::new();
    for artifact in test_binaries(args, preparation)? {
        accepted.extend(accept(&artifact.executable)?.map(|prepared| (artifact, prepared)));
    }
    if accepted.is_empty() {
        return Err(Error::usage("Cargo built no test binary of that kind").help(help));
    }
    let are_several = accepted.len() > 1;
    let mut all: Vec<Prepared> = Vec::new();
    for (artifact, mut prepared) in accepted {
        if name.is_empty() {
            prepared.name = artifact.target.name;
        } else if are_several {
            prepared.name = format!("{name}.{}", artifact.target.name);
        }
        while all.iter().any(|other| other.name == prepared.name) {
            prepared.name += "+";
        }
        // As Cargo would run it.
        prepared.dir = artifact.manifest_path.with_file_name("").components().collect();
        prepared.env.push(("CARGO_MANIFEST_DIR".into(), Some(prepared.dir.clone().into())));
        all.push(prepared);
    }
    Ok(all)
}

fn test_binaries(args: &[String], preparation: &Preparation) -> Result<Vec<Artifact>> {
    let Preparation { dir, suite, arch, .. } = preparation;
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["test", "--no-run", "--message-format=json-render-diagnostics"]).args(args).current_dir(dir);
    let has_target = args.iter().any(|arg| arg == "--target" || arg.starts_with("--target="));
    let mut compiler = None;
    if arch.is_foreign() && !has_target {
        cross::check_rust_target(arch, dir)?;
        cargo.envs(compiler.insert(preparation.cross_compiler()?).variables_for_cargo());
        cargo.env("CARGO_BUILD_TARGET", arch.tools.rust_target);
    }
    cargo.envs(&suite.env).stdin(Stdio::null()).stderr(Stdio::inherit());
    let output = cargo.output().cannot(format_args!("run cargo in {}", dir.display()))?;
    if !output.status.success() {
        let args: String = args.iter().map(|arg| format!(" {arg}")).collect();
        return Err(Error::usage(format_args!("`cargo test --no-run{args}` failed")));
    }
    let lines = output.stdout.split(|byte| *byte == b'\n');
    let mut artifacts: Vec<Artifact> = lines.filter_map(|line| serde_json::from_slice(line).ok()).collect();
    artifacts.retain(|artifact| artifact.profile.test);
    artifacts.sort_by_key(|it| {
        (it.target.name.clone(), it.manifest_path.with_file_name(""), it.executable.clone())
    });
    Ok(artifacts)
}
