//! insta compares snapshots in the guest. This brings the new ones that it leaves there to the host.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::path::{Component, Path, PathBuf};

use kernbed_vm::Vm;

use crate::plan::Plan;
use crate::suite::Suite;

const MAX_SNAPSHOT_BYTES: usize = 16 << 20;

/// The value of a variable as the suite's tests have it.
fn variable(suite: &Suite, name: &str) -> Option<OsString> {
    match suite.env.iter().rfind(|(known, _)| known == name) {
        Some((_, value)) => value.clone(),
        None => std::env::var_os(name),
    }
}

/// Without this in its environment, insta would run Cargo in the guest to find out.
pub fn workspace_root(suite: &Suite) -> OsString {
    variable(suite, "INSTA_WORKSPACE_ROOT").unwrap_or_else(|| suite.root.clone().into())
}

/// Opens the folders that insta has been asked to write to in place.
pub fn allow_writes(Plan { suite, agent, vm, .. }: &Plan) -> Vm {
    let mut vm = vm.clone();
    if agent.tests.is_empty() {
        return vm;
    }
    let is = |name, values: &[&str]| {
        variable(suite, name).is_some_and(|value| values.iter().any(|one| value == *one))
    };
    if is("INSTA_UPDATE", &["always", "1", "unseen", "force"]) || is("INSTA_FORCE_UPDATE", &["1"]) {
        vm = vm.writable(&agent.info.manifest_dir);
    }
    // If this list were lost, `cargo insta test --unreferenced=delete` would delete every snapshot.
    let references = variable(suite, "INSTA_SNAPSHOT_REFERENCES_FILE").map(PathBuf::from);
    match references.as_deref().and_then(Path::parent) {
        Some(dir) => vm.writable(dir),
        None => vm,
    }
}

/// A file that an agent is sending.
pub struct PendingSnapshot {
    /// From the workspace's root.
    path: PathBuf,
    content: Vec<u8>,
}

impl PendingSnapshot {
    pub fn new(path: String) -> Self {
        Self { path: path.into(), content: Vec::new() }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn push(&mut self, bytes: &[u8]) {
        if self.content.len() <= MAX_SNAPSHOT_BYTES {
            self.content.extend(bytes);
        }
    }

    /// Stores it, if it is a pending snapshot and nothing else.
    pub fn store(&self, suite: &Suite) -> io::Result<()> {
        if self.content.len() > MAX_SNAPSHOT_BYTES {
            return Err(io::Error::other("it is larger than the limit of 16 MiB"));
        }
        let name = self.path.file_name().unwrap_or_default().to_string_lossy();
        let is_inline = name.ends_with(".pending-snap");
        let is_pending = is_inline || name.ends_with(".snap.new") || name.contains(".snap.new.");
        if !is_pending || !self.path.components().all(|part| matches!(part, Component::Normal(_))) {
            return Err(io::Error::other("it is no pending snapshot"));
        }
        let root = variable(suite, "INSTA_PENDING_DIR").filter(|dir| !dir.is_empty());
        let path = Path::new(&root.unwrap_or_else(|| workspace_root(suite))).join(&self.path);
        fs::create_dir_all(path.parent().unwrap_or(&path))?;
        // The pending inline snapshots of one source file share a list.
        let mut file =
            fs::File::options().create(true).write(true).append(is_inline).truncate(!is_inline).open(path)?;
        file.write_all(&self.content)
    }
}
