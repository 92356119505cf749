//! Has Cargo build the test binaries of a suite that has the key `cargo`.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use kernbed_kernels::cross;
use kernbed_messages::{Context, Error, Result};
use serde::Deserialize;

use crate::kind::Preparation;
use crate::settings::units::words;
use crate::suite::{Agent, Suite};

/// What we need of a `compiler-artifact` message. Cargo's other messages lack these fields.
#[derive(Deserialize)]
struct Artifact {
    manifest_path: PathBuf,
    target: CargoTarget,
    profile: Profile,
    executable: PathBuf,
}

#[derive(Deserialize)]
struct CargoTarget {
    name: String,
}

#[derive(Deserialize)]
struct Profile {
    test: bool,
}

pub const HELP: &str = "give it `cargo`, with the arguments of `cargo test`, or `command`, with a binary";

/// The keys of a kind whose binaries Cargo can build. It has one of them.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Binaries {
    pub cargo: Option<Vec<String>>,
    #[serde(deserialize_with = "words")]
    pub command: Vec<String>,
}

impl Binaries {
    pub fn are_named(&self) -> bool {
        self.cargo.is_some() == self.command.is_empty()
    }
}

/// A suite for each binary that `cargo test ARGS` would run, and that `accept` makes one of. Where there
/// are several, each adds its target to the name. `help` is for when there is none.
pub fn prepare(
    preparation: &Preparation,
    args: &[String],
    help: &str,
    accept: impl Fn(&Path) -> Result<Option<Suite>>,
) -> Result<Vec<Suite>> {
    let name = preparation.name;
    if name.is_empty() && !preparation.dir.ancestors().any(|dir| dir.join("Cargo.toml").exists()) {
        return Err(Error::usage("there is no suite to run")
            .help("`kernbed init` finds this project's tests; or add [suites.NAME] to kernbed.toml"));
    }
    let mut accepted = Vec::new();
    for artifact in test_binaries(args, preparation)? {
        accepted.extend(accept(&artifact.executable)?.map(|suite| (artifact, suite)));
    }
    if accepted.is_empty() {
        return Err(Error::usage("Cargo built no test binary of that kind").help(help));
    }
    let are_several = accepted.len() > 1;
    let mut all: Vec<Suite> = Vec::new();
    for (artifact, mut suite) in accepted {
        if name.is_empty() {
            suite.name = artifact.target.name;
        } else if are_several {
            suite.name = format!("{name}.{}", artifact.target.name);
        }
        while all.iter().any(|other| other.name == suite.name) {
            suite.name += "+";
        }
        // As Cargo would run it.
        suite.dir = artifact.manifest_path.with_file_name("").components().collect();
        if matches!(suite.adapter.agent(), Agent::Command(_)) {
            suite.root.clone_from(&suite.dir);
        }
        suite.env.push(("CARGO_MANIFEST_DIR".into(), Some(suite.dir.clone().into())));
        all.push(suite);
    }
    Ok(all)
}

fn test_binaries(args: &[String], preparation: &Preparation) -> Result<Vec<Artifact>> {
    let Preparation { dir, env, arch, .. } = preparation;
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["test", "--no-run", "--message-format=json-render-diagnostics"]).args(args).current_dir(dir);
    let has_target = args.iter().any(|arg| arg == "--target" || arg.starts_with("--target="));
    let mut compiler = None;
    if arch.is_foreign() && !has_target {
        cross::check_rust_target(arch, dir)?;
        cargo.envs(compiler.insert(preparation.cross_compiler()?).variables_for_cargo());
        cargo.env("CARGO_BUILD_TARGET", arch.tools.rust_target);
    }
    cargo.envs(*env).stdin(Stdio::null()).stderr(Stdio::inherit());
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
