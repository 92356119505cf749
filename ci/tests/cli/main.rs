//! The `kernbed` command, on real kernels in real VMs.

mod action;
mod adoption;
mod after_a_failure;
mod agents;
mod arm64;
mod arm64_linux;
mod as_named;
mod blessing;
mod boots;
mod cache;
mod cargo;
mod covered;
mod crashes;
mod debug_kernel;
mod differential;
mod disks;
mod every_line;
mod excuses;
mod faults;
mod first_release;
mod foreign;
mod gate;
mod go;
mod guest;
mod host_edits;
mod hosts;
mod images;
mod init;
mod interface;
mod kernels;
mod kills;
mod kselftests;
mod kunit;
mod late_faults;
mod linux_bpf;
mod linux_bugs;
mod linux_coverage;
mod linux_patches;
mod lite;
mod losses;
mod mainline;
mod nine_p;
mod ordinary_programs;
mod own_modules;
mod plain_objects;
mod planted;
mod programs;
mod progress;
mod project;
mod pytest;
mod reach;
mod registry;
mod release;
mod reports;
mod reruns;
mod roots;
mod secrets;
mod serial_line;
mod side_by_side;
mod starts;
mod stored;
mod streams;
mod structure;
mod suite_flags;
mod terminal;
mod untested;
mod validate;
mod validate_lines;
mod verify;
mod web_server;
mod workflows;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use kernbed_fixtures::{KERNEL, Ran, fetch, linux, output, scrubbed, sh};
use tempfile::TempDir;

const BUILD_DIR: &str = env!("CARGO_TARGET_TMPDIR");
/// Debian's small flavour has no 9p, and this one has both shares.
const GENERIC: &str = "apt:6.12:generic";
const KERNBED: &str = env!("CARGO_BIN_EXE_kernbed");

fn kernbed(args: &[&str]) -> Command {
    let mut command = scrubbed(KERNBED);
    command.env("KERNBED_KERNEL", KERNEL).args(args);
    command
}

/// `kernbed run FLAGS -- sh -c SCRIPT`
fn script(flags: &[&str], script: &str) -> Command {
    kernbed(&[&["run"], flags, &["--", "sh", "-ec", script]].concat())
}

fn run(flags: &[&str], text: &str) -> Ran {
    output(&mut script(flags, text))
}

/// A host script in which `kernbed` is the command under test.
fn on_host(dir: &Path, text: &str) -> Ran {
    let bin = Path::new(KERNBED).parent().unwrap().display();
    let path = format!("{bin}:{}", std::env::var("PATH").unwrap());
    output(
        scrubbed("bash").current_dir(dir).env("PATH", path).env("KERNBED_KERNEL", KERNEL).args(["-c", text]),
    )
}

/// The folder of a Linux 6.12 that `kernbed kernel build` has built with these flags.
fn built_kernel(flags: &[&str]) -> String {
    let (tree, elsewhere) = (linux::source(BUILD_DIR), scratch());
    let built = output(kernbed(&["kernel", "build", text(&tree)]).args(flags).current_dir(&elsewhere));
    built.exits(0).stdout.trim().split('\t').nth(1).unwrap().to_owned()
}

/// A folder that any user can write to.
fn scratch() -> TempDir {
    let dir = tempfile::tempdir().unwrap();
    fs::set_permissions(&dir, fs::Permissions::from_mode(0o777)).unwrap();
    dir
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// [`KERNEL`] laid out in `dir/tree` as a package is, with only two modules so that it is quick to use.
struct SmallKernel {
    tree: PathBuf,
    release: String,
}

impl SmallKernel {
    fn new(dir: &Path) -> Self {
        let (kernel, _) = fetch(KERNEL);
        let layout = r#"mkdir -p tree/boot "tree/usr/lib/modules/$2/kernel"
            cp "$1/vmlinuz" "tree/boot/vmlinuz-$2"; cp "$1/config" "tree/boot/config-$2"
            cd "tree/usr/lib/modules/$2/kernel"
            cp "$1/modules/kernel/fs/overlayfs/overlay.ko" "$1/modules/kernel/drivers/net/veth.ko" .
            zstd -q --rm overlay.ko; gzip veth.ko"#;
        sh(dir, layout, &[kernel.dir(), kernel.release().as_ref()]);
        Self { tree: dir.join("tree"), release: kernel.release().to_owned() }
    }

    fn image(&self) -> PathBuf {
        self.tree.join(format!("boot/vmlinuz-{}", self.release))
    }

    /// `kernbed ARGS` on this kernel, with a cache of its own.
    fn kernbed(&self, args: &[&str]) -> Command {
        let mut command = kernbed(args);
        command.env("KERNBED_KERNEL", &self.tree).env("KERNBED_CACHE", self.cache());
        command
    }

    fn cache(&self) -> PathBuf {
        self.tree.with_file_name("cache")
    }

    /// The folders on one of its cache's shelves.
    fn stored(&self, shelf: &str) -> Vec<PathBuf> {
        fs::read_dir(self.cache().join("v1").join(shelf))
            .into_iter()
            .flatten()
            .map(|entry| entry.unwrap().path())
            .collect()
    }
}
