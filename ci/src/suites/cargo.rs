//! Has Cargo build test binaries, and says where they are.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use cargo_metadata::Message;
use kernbed_vm::internal::Context;
use kernbed_vm::{Error, Result};

pub struct Target {
    pub name: String,
    pub program: PathBuf,
    /// The folder of its package, where Cargo would run it.
    pub dir: PathBuf,
}

/// What `cargo test ARGS` would run in `dir`.
pub fn test_binaries(args: &[String], dir: &Path) -> Result<Vec<Target>> {
    let mut cargo = Command::new(std::env::var_os("CARGO").unwrap_or("cargo".into()));
    cargo.args(["test", "--no-run", "--message-format=json-render-diagnostics"]).args(args).current_dir(dir);
    let output = cargo
        .stdin(Stdio::null())
        .stderr(Stdio::inherit())
        .output()
        .cannot(format_args!("run cargo in {}", dir.display()))?;
    if !output.status.success() {
        return Err(Error::usage(format_args!(
            "`cargo test --no-run{}` failed",
            args.iter().map(|arg| format!(" {arg}")).collect::<String>()
        )));
    }
    let target = |message| match message {
        Message::CompilerArtifact(artifact) if artifact.profile.test => Some(Target {
            name: artifact.target.name,
            program: artifact.executable?.into(),
            dir: artifact.manifest_path.parent()?.into(),
        }),
        _ => None,
    };
    let mut targets: Vec<_> =
        Message::parse_stream(&output.stdout[..]).flatten().filter_map(target).collect();
    targets.sort_by(|a, b| (&a.name, &a.dir, &a.program).cmp(&(&b.name, &b.dir, &b.program)));
    Ok(targets)
}
