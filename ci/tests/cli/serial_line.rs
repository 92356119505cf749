//! Kernels without `CONFIG_VIRTIO_CONSOLE`, which talk to the host over a serial port.

use std::path::Path;

use kernbed_fixtures::{fetch, linux, output, sh};

use crate::project::Project;
use crate::{BUILD_DIR, on_host, scratch, script, text};

/// `flags` name such a kernel.
fn carries_any_bytes_and_a_panic(dir: &Path, flags: &str) {
    let both_ways = format!(
        "head -c 300000 /dev/urandom > bytes; kernbed run {flags} -- sh -c '! [ -e /dev/vport0p1 ] && cat' < bytes | cmp - bytes"
    );
    on_host(dir, &both_ways).exits(0).omits("cold");
    let flags = Vec::from_iter(flags.split(' '));
    output(script(&flags, "echo c > /proc/sysrq-trigger").current_dir(dir)).exits(123).omits("booting");
}

#[test]
#[ignore = "full: without_that_driver"]
fn a_packaged_kernel_without_that_driver_runs_commands() {
    let (dir, (kernel, _)) = (scratch(), fetch("apt:6.1"));
    let lay_out = r#"mkdir -p boot "lib/modules/$2"; cp "$1/vmlinuz" "boot/vmlinuz-$2"
        grep -v VIRTIO_CONSOLE "$1/config" > "boot/config-$2"
        find "$1/modules/" -regex '.*/\(virtio\(fs\|_pci.*\|_ring\|\)\|fuse\|overlay\).ko' | xargs cp -t "lib/modules/$2""#;
    sh(&dir, lay_out, &[kernel.dir(), kernel.release().as_ref()]);
    carries_any_bytes_and_a_panic(dir.path(), "-k .");
}

#[test]
#[ignore = "full: without_virtio_console"]
fn without_virtio_console_linux_6_1_runs_commands_and_a_gate() {
    let flags = format!("-k {}", text(&linux::without_virtio_console(BUILD_DIR)));
    let project = Project::without_settings();
    carries_any_bytes_and_a_panic(project.path(), &flags);
    project.write(
        "kernbed.toml",
        "[suites.s]\nkind = \"tap\"\ncommand = [\"sh\", \"-c\", \"echo 1..2; echo ok; echo not ok\"]\n",
    );
    project.run(&format!("gate {flags} --report-dir out")).exits(1);
    assert_eq!(project.statuses("out"), ["pass test 1", "fail test 2", "pass s"]);
}
