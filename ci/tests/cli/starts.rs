//! The plain warm start takes over where the fast one fails, and that is remembered.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use kernbed_fixtures::output;

use crate::{SmallKernel, scratch};

/// Runs two commands under a QEMU that does `mischief` first. Returns what the first run said.
fn start_twice(mischief: &str) -> String {
    let dir = scratch();
    let kernel = SmallKernel::new(dir.path());
    let (qemu, log) = (dir.path().join("qemu"), dir.path().join("starts"));
    let script = format!("#!/bin/sh\necho \"$*\" >> {log:?}\n{mischief}\nexec qemu-system-x86_64 \"$@\"\n");
    fs::write(&qemu, script).unwrap();
    fs::set_permissions(&qemu, fs::Permissions::from_mode(0o755)).unwrap();
    let run = || {
        let mut command =
            kernel.kernbed(&["run", "--rw", ".", "--", "sh", "-ec", "echo again >> ran; cat ran"]);
        output(command.env("KERNBED_QEMU", &qemu).current_dir(&dir))
    };

    let first = run();
    first.exits(0).prints("again\n").says("using the plain warm start, as the faster one failed");
    fs::remove_file(&log).unwrap();
    let second = run();
    second.exits(0).prints("again\nagain\n");
    assert_eq!(second.stderr, "");
    let starts = fs::read_to_string(log).unwrap();
    assert!(
        starts.lines().count() == 1 && starts.contains("-incoming") && !starts.contains("-object qtest"),
        "{starts}"
    );
    first.stderr.clone()
}

#[test]
#[ignore = "full: has_no_qtest"]
fn where_qemu_has_no_qtest() {
    let said = start_twice(
        r#"case "$*" in *"-object qtest"*) echo "invalid object type: qtest" >&2; exit 1;; esac"#,
    );
    assert!(said.contains("invalid object type: qtest"), "{said}");
}

#[test]
#[ignore = "full: replugged_share"]
fn where_the_replugged_share_does_not_answer() {
    // After a restore the device has fewer interrupts than the kernel has set up, which only a new look finds out.
    let said =
        start_twice(r#"case "$*" in *-incoming*) set -- "$@" -global vhost-user-fs-pci.vectors=1;; esac"#);
    assert!(said.contains("the guest cannot reach the host's files"), "{said}");
}
