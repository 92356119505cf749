//! Disks and NUMA nodes.

use std::fs;

use kernbed_fixtures::{output, sh};

use crate::project::Project;
use crate::{GENERIC, run, scratch, script, text};

#[test]
#[ignore = "full: two_nodes"]
fn disks_and_two_nodes_start_warm() {
    let steps = "cat /sys/block/vda/size; cmp -n 4096 /dev/vda /dev/zero; echo used > /dev/vda; findmnt -no SOURCE,FSTYPE /mnt/x
        ls /mnt/x; touch /mnt/x/new; numactl -H | grep -E 'available|cpus'";
    let expected =
        "4194304\n/dev/vdb ext4\nlost+found\navailable: 2 nodes (0-1)\nnode 0 cpus: 0\nnode 1 cpus: 1\n";
    for kernel in [&[][..], &["--share=9p", "-k", GENERIC]] {
        let flags = [&["--disk=2G", "--disk=100M:/mnt/x", "--numa=2"], kernel].concat();
        run(&flags, steps).exits(0).prints(expected).omits("cold");
        run(&flags, steps).exits(0).prints(expected).omits("booting");
    }
}

#[test]
fn an_image_keeps_a_guests_writes_only_in_a_writable_folder() {
    let dir = scratch();
    let make = "mkdir open; for file in closed,a=b open/image; do echo old > $file; truncate -s 1M $file; done; ln -s ../closed,a=b open/link";
    sh(&dir, make, &[]);
    let steps = "for disk in /dev/vd[ab]; do head -1 $disk; echo new | dd status=none conv=fsync of=$disk; head -1 $disk; done";
    let mut command = script(&["--rw=open", "--disk=open/link", "--disk=open/image"], steps);
    output(command.current_dir(&dir)).exits(0).prints("old\nnew\nold\nnew\n");
    assert_eq!(sh(&dir, "head -qn1 closed* open/image", &[]), "old\nnew\n");

    for (flags, message) in [
        (["--rw=open", "--disk=open/image", "--disk=open/image"], "clashes with an earlier one"),
        (["--rw=open", "--disk=1G:/mnt/x", "--disk=2G:/mnt/x"], "clashes with an earlier one"),
        (["--rw=open", "--disk=open/image", "--dump=open/image"], "is one of the guest's disks"),
    ] {
        output(script(&flags, "true").current_dir(&dir)).exits(125).says(message);
    }

    fs::write(dir.path().join("open/image"), b"QFI\xfb").unwrap();
    for (flag, message) in [
        ("--disk=open/image", "only a raw image can keep a guest's writes"),
        ("--disk=absent", "cannot use absent as a disk"),
        ("--disk=/dev/null", "it is not a plain file"),
        ("--disk=2T", "give it 1M to 1T"),
        ("--disk=1G:here", "name a folder by its whole path"),
        ("--disk=1G:/", "cannot mount a disk on /"),
        ("--disk=1G:/etc/passwd", "the guest needs what is there"),
        (&format!("--disk=1G:{}", text(dir.path())), "it would hide the writable "),
        ("--numa=3", "cannot have 3 NUMA nodes"),
        ("--numa=0", "give it 1 to 16 nodes"),
    ] {
        output(script(&["--rw=open", flag], "true").current_dir(&dir)).exits(125).says(message);
    }
}

#[test]
fn a_kernel_of_the_gate_can_have_its_own_disks_and_nodes() {
    let project = Project::new(
        r#"gate.kernels = [{ name = "k", kernel = "apt:6.12", disks = ["64M:/mnt/x"], numa = 2 }]
        [suites.s]
        kind = "command"
        command = ["ls", "/mnt/x/lost+found", "/sys/devices/system/node/node1"]"#,
    );
    project.run("gate").exits(0).says("1 pass");
}

#[test]
fn a_guest_cannot_have_the_next_one_write_to_another_file() {
    let project = Project::new(
        r#"vm = { rw = ["open"], disks = ["open/image"] }
        [suites.s]
        kind = "command"
        command = ["sh", "-c", "echo new | dd conv=fsync of=/dev/vda; echo ran >> open/count; ln -sf ../closed open/image; false"]"#,
    );
    sh(project.path(), "mkdir open; echo old > closed; truncate -s 1M closed open/image", &[]);
    project.run("gate -k apt:6.12 -j2").exits(1);
    assert_eq!(sh(project.path(), "head -1 closed; cat open/count", &[]), "old\nran\nran\n");
}
