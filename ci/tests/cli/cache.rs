//! The cache under change, damage, crowding, a full disk and `kill -9`.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, MetadataExt};

use kernbed_fixtures::{Running, descendants, is_alive, output, sh, wait_until};
use nix::sys::signal::SIGKILL;

use crate::{SmallKernel, on_host, scratch};

const TRUE: [&str; 3] = ["run", "--", "true"];
const BOOTING: &str = "once, to start it warm";

#[test]
#[ignore = "full: many_runs"]
fn many_runs_on_an_empty_cache_prepare_and_boot_once() {
    let dir = scratch();
    let kernel = SmallKernel::new(dir.path());
    let runs: Vec<_> = (0..8)
        .map(|run| Running::start(&mut kernel.kernbed(&["run", "--", "echo", &run.to_string()])))
        .collect();
    let mut said = String::new();
    for (number, run) in runs.into_iter().enumerate() {
        said += &run.finish().exits(0).prints(&format!("{number}\n")).stderr;
    }
    assert_eq!((said.matches("preparing").count(), said.matches(BOOTING).count()), (1, 1), "{said}");
    assert!(kernel.stored("tmp").is_empty());
    assert_eq!(kernel.cache().join("v1").metadata().unwrap().mode() & 0o777, 0o700);
}

#[test]
#[ignore = "full: snapshot_is_replaced"]
fn a_snapshot_is_replaced_when_it_is_damaged_or_what_shaped_it_has_changed() {
    let dir = scratch();
    let kernel = SmallKernel::new(dir.path());
    let qemu = dir.path().join("qemu");
    sh(
        &dir,
        r#"printf '#!/bin/sh\nexec %s "$@"\n' "${KERNBED_QEMU:-qemu-system-x86_64}" > qemu; chmod +x qemu"#,
        &[],
    );
    let boots = |flags: &[&str]| {
        let ran =
            output(kernel.kernbed(&[&["run"], flags, &["--", "true"]].concat()).env("KERNBED_QEMU", &qemu));
        ran.exits(0).omits("cold").stderr.contains(BOOTING)
    };
    assert!(boots(&[]));
    assert!(!boots(&["--rw", ".", "--module", "veth"]), "these are applied after the restore");

    let file = |shelf, name| File::options().write(true).open(kernel.stored(shelf)[0].join(name)).unwrap();
    file("snapshots", "pages").set_len(1 << 20).unwrap();
    assert!(boots(&[]), "truncated");
    file("snapshots", "pages").write_all_at(b"rot", 1 << 20).unwrap();
    file("local", "vmlinuz").set_len(1 << 20).unwrap();
    assert!(boots(&[]), "overwritten, and its kernel truncated");
    sh(&dir, "touch qemu", &[]);
    assert!(boots(&[]), "another QEMU");
    assert!(boots(&["--memory=512M"]), "another setting");
    sh(&dir, r#"touch "$1""#, &[&kernel.image()]);
    assert!(!boots(&[]), "a kernel that was rebuilt to the same bytes");
    sh(&dir, r#"echo >> "$1""#, &[&kernel.image()]);
    assert!(boots(&[]), "and to others");
    assert!(!boots(&[]));

    output(&mut kernel.kernbed(&["kernel", "list"])).exits(0).says(&kernel.release).says("3 kernels in ");
    output(&mut kernel.kernbed(&["kernel", "gc"])).exits(0).says("; 0 B remain");
    assert!(kernel.stored("snapshots").is_empty() && kernel.stored("tmp").is_empty());
}

#[test]
fn a_kernel_whose_record_is_of_another_release_is_prepared_again_in_its_place() {
    let dir = scratch();
    let kernel = SmallKernel::new(dir.path());
    let fetch = || output(&mut kernel.kernbed(&["kernel", "fetch"]));
    fetch().exits(0).says("preparing");
    fetch().exits(0).omits("preparing");
    sh(&dir, r#"sed -i '/"boot_id"/d' "$1/kernel.json""#, &[&kernel.stored("local")[0]]);
    fetch().exits(0).says("preparing");
    assert_eq!(kernel.stored("local").len(), 1);
}

#[test]
#[ignore = "full: kill_9_at_any_stage"]
fn after_kill_9_at_any_stage_nothing_remains_and_the_next_run_works() {
    let dir = scratch();
    let kernel = SmallKernel::new(dir.path());
    let has = |shelf: &str, file: &str| kernel.stored(shelf).iter().any(|dir| dir.join(file).exists());
    let has_qemu = |children: &[(u32, String)]| children.iter().any(|(_, name)| name.starts_with("qemu"));
    // A wrapper that does not `exec` stands between us and QEMU.
    sh(
        &dir,
        r#"printf '#!/bin/sh\n%s "$@"\n' "${KERNBED_QEMU:-qemu-system-x86_64}" > wrapper; chmod +x wrapper"#,
        &[],
    );
    for stage in ["preparing", "booting", "saving", "restoring", "running"] {
        let mut run = Running::start(
            kernel
                .kernbed(&["run", "--", "sh", "-c", "echo ready; sleep 1000"])
                .env("KERNBED_QEMU", dir.path().join("wrapper")),
        );
        let mut children = Vec::new();
        if stage == "running" {
            run.await_line("ready");
        }
        wait_until(stage, || {
            children = descendants(run.child.id());
            match stage {
                "preparing" => has("tmp", "vmlinuz") || has("local", "vmlinuz"),
                "saving" => has("tmp", "pages") || has("snapshots", "pages"),
                "restoring" => has_qemu(&children) && children.len() > 2,
                _ => has_qemu(&children),
            }
        });
        run.signal(SIGKILL);
        run.finish().exits(137);
        wait_until("its children have gone", || !children.iter().any(|(pid, _)| is_alive(*pid)));
    }
    output(kernel.kernbed(&TRUE).env("KERNBED_QEMU", dir.path().join("wrapper"))).exits(0);
    assert!(kernel.stored("tmp").is_empty());
}

#[test]
fn a_full_disk_is_named_and_leaves_nothing_half_written() {
    let dir = scratch();
    SmallKernel::new(dir.path());
    fs::create_dir(dir.path().join("disk")).unwrap();
    let on_disk = |size: &str| {
        let steps = format!(
            "mount -t tmpfs -o size={size} none disk; KERNBED_CACHE=disk kernbed run -k tree -- echo ran; echo $? $(ls disk/v1/tmp)"
        );
        on_host(dir.path(), &format!("unshare --map-root-user --mount sh -c '{steps}'"))
    };
    on_disk("4M").prints("125\n").says("No space left on device").says("help: free some space");
    // There is room for the kernel, and not for its snapshot.
    on_disk("30M").prints("ran\n0\n").says("booting cold").says("No space left on device");
}
