//! Other machines than this one: other QEMUs, accelerators and kernels, and ones that lack something.

use std::fs;

use kernbed_fixtures::{Ran, debian, output, scrubbed, sh};

use crate::kernels::as_plain_user;
use crate::web_server::{serve, with_status};
use crate::{KERNBED, SmallKernel, kernbed, on_host, scratch, text};

/// Runs `steps` with an empty cache, where the CPU claims to run guests and `/dev/kvm` is a plain file.
fn with_sham_kvm(steps: &str) -> Ran {
    let dir = scratch();
    SmallKernel::new(dir.path());
    fs::write(dir.path().join("cpuinfo"), "flags : vmx\n").unwrap();
    let set_up = "mkdir dev; mount --rbind /dev dev; mount -t tmpfs none /dev; for node in null urandom; do ln -s $PWD/dev/$node /dev; done; : > /dev/kvm
        mount --bind cpuinfo /proc/cpuinfo; export KERNBED_CACHE=cache KERNBED_KERNEL=tree";
    on_host(dir.path(), &format!("unshare --map-root-user --mount sh -c '{set_up}; {steps}'"))
}

#[test]
fn a_kvm_that_opens_and_cannot_run_a_guest_gives_way_to_emulation_and_says_so_once() {
    let ran = with_sham_kvm(
        "kernbed run -- echo first; kernbed run -- echo second; kernbed run --accel kvm -- true; echo $?",
    );
    ran.prints("first\nsecond\n125\n").says("error: QEMU could not run kernel");
    assert_eq!(
        ran.stderr.matches("using emulation (KVM could not run the guest: ").count(),
        1,
        "{}",
        ran.stderr
    );
}

#[test]
fn doctor_names_what_is_missing() {
    output(&mut kernbed(&["doctor"]))
        .exits(0)
        .says("ok    QEMU: ")
        .says("ok    kernel: 6.12.")
        .says("ok    guest: ran `true`");
    let bare =
        output(kernbed(&["doctor"]).env("PATH", "").env_remove("KERNBED_QEMU").env_remove("KERNBED_CLANG"));
    bare.exits(3)
        .says("FAIL  QEMU: ")
        .says("help: sudo apt-get install qemu-system-x86")
        .says("FAIL  Rust: ");
    for package in
        ["clang", "gcc", "make", "pkg-config", "libc6-dev", "libelf-dev", "git bc bison flex pahole"]
    {
        bare.says(&format!("sudo apt-get install {package}"));
    }
}

#[test]
fn a_qemu_that_is_too_old_is_named() {
    let dir = scratch();
    let old = "printf '#!/bin/sh\\necho \"QEMU emulator version 6.2.0 (Debian 1:6.2+dfsg-2ubuntu6)\"' > qemu; chmod +x qemu";
    on_host(dir.path(), &format!("{old}; KERNBED_QEMU=./qemu kernbed run -- true"))
        .exits(125)
        .says("QEMU 6.2 is too old\n  kernbed needs 7.0 or newer");
}

#[test]
fn qemu_is_found_where_red_hat_keeps_it_and_no_other_tool_is_needed() {
    let dir = scratch();
    SmallKernel::new(dir.path());
    let steps = r#"mkdir libexec; ln -s "$(command -v "${KERNBED_QEMU:-qemu-system-x86_64}")" libexec/qemu-kvm
        mount --bind libexec /usr/libexec; own=$(command -v kernbed); unset KERNBED_QEMU
        KERNBED_CACHE=cache PATH=/nowhere "$own" run -k tree -- /bin/echo ran"#;
    fs::write(dir.path().join("steps"), steps).unwrap();
    on_host(dir.path(), "unshare --map-root-user --mount sh -e steps").exits(0).prints("ran\n");
}

#[test]
fn without_apt_the_error_gives_a_kernel_that_needs_none() {
    let dir = scratch();
    let steps = r#"own=$(command -v kernbed); mount -t tmpfs none /boot; unset KERNBED_KERNEL
        KERNBED_CACHE=cache PATH=/nowhere "$own" kernel fetch"#;
    fs::write(dir.path().join("steps"), steps).unwrap();
    on_host(dir.path(), "unshare --map-root-user --mount sh -e steps")
        .exits(3)
        .says("this machine has no apt")
        .says("export KERNBED_KERNEL=mainline:6.12");
}

#[test]
fn a_tree_that_git_refuses_for_its_owner_is_explained() {
    let dir = scratch();
    sh(&dir, "mkdir -p linux/kernel linux/init; cd linux; touch Kbuild Kconfig Makefile; git init -q", &[]);
    // git's own tests set this, as only root could give the tree away.
    let refused = "GIT_TEST_ASSUME_DIFFERENT_OWNER=1 KERNBED_CACHE=cache kernbed kernel build linux";
    on_host(dir.path(), refused)
        .exits(3)
        .says("linux, since it belongs to another user")
        .says("git config --global --add safe.directory");
}

#[test]
#[ignore = "full: kernels_on_ubuntu"]
fn kernels_on_ubuntu_come_from_debians_archive_if_its_own_has_none() {
    let dir = scratch();
    let mirror = debian::archive();
    // As apt's proxy, this answers for Debian's archive from the mirror that this machine uses.
    let proxy = serve(move |request| {
        let Some(path) = request.path.strip_prefix("http://ftp.debian.org/debian/") else {
            return with_status(404, "");
        };
        let fetched =
            output(scrubbed("curl").args(["--fail", "--silent", "--location", &format!("{mirror}{path}")]));
        with_status(if fetched.status == 0 { 200 } else { 404 }, fetched.bytes)
    });
    let steps = format!(
        "echo UBUNTU_CODENAME=noble > os-release; mount --bind os-release /etc/os-release
        mkdir -p apt/apt.conf.d; mount --bind apt /etc/apt; : > apt/sources.list
        echo 'APT::Sandbox::User root;' > apt/apt.conf
        http_proxy=http://{proxy} KERNBED_CACHE=cache kernbed run -k apt:6.12 -- uname -r"
    );
    fs::write(dir.path().join("steps"), steps).unwrap();
    let ran = on_host(dir.path(), "unshare --map-root-user --mount sh -e steps");
    assert!(ran.exits(0).says("so it is sought in Debian's trixie").stdout.starts_with("6.12."), "{ran:?}");
}

#[test]
#[ignore = "full: matrix"]
fn matrix_of_kernels_and_qemus_as_a_plain_user() {
    let dir = scratch();
    let backported =
        [("bookworm-backports", "10."), ("trixie-backports", "11.1.")].map(|(suite, version)| {
            let qemu = debian::qemu(suite, &dir.path().join(suite));
            assert!(sh(&dir, "\"$1\" --version", &[&qemu]).contains(&format!("version {version}")));
            qemu
        });
    let kernels = [
        ("apt:5.10", "5.10.", true),
        ("apt:6.1", "6.1.0-", true),
        ("apt:6.12", "6.12.", true),
        ("apt:6.12:generic", "6.12.", false),
        ("apt:trixie-backports/7.3", "7.3.", true),
    ];
    for (spec, series, small) in kernels {
        for qemu in ["qemu-system-x86_64", text(&backported[0]), text(&backported[1])] {
            for start in ["first", "warm"] {
                let args = ["run", "-k", spec, "--", "sh", "-ec", "uname -r; : < /dev/net/tun; : > /written"];
                let ran = output(as_plain_user(dir.path(), &args).env("KERNBED_QEMU", qemu));
                let release = ran.exits(0).omits("cold").omits("deprecated").stdout.trim();
                assert!(
                    release.starts_with(series) && release.contains("cloud") == small,
                    "{spec} is {release}"
                );
                assert_eq!(ran.stderr.contains("booting"), start == "first", "{}", ran.stderr);
                println!("{spec} with {qemu}, {start}: {release}");
            }
            let args =
                ["run", "-k", spec, "--net", "--rw", ".", "--", "sh", "-ec", "ls /sys/class/net > devices"];
            output(as_plain_user(dir.path(), &args).env("KERNBED_QEMU", qemu)).exits(0).omits("booting");
            assert_eq!(sh(&dir, "wc -l < devices; rm -f devices", &[]).trim(), "2");
            if !small {
                let args = ["run", "-k", spec, "--share=9p", "--rw=.", "--", "findmnt", "-noFSTYPE", "."];
                output(as_plain_user(dir.path(), &args).env("KERNBED_QEMU", qemu))
                    .exits(0)
                    .prints("9p\n")
                    .omits("cold");
                let args =
                    ["run", "-k", spec, "--share=9p", "--", "sh", "-c", "ls -d /etc/hosts*; cat secret"];
                fs::write(dir.path().join("secret"), "in the open").unwrap();
                let mut command = as_plain_user(dir.path(), &args);
                command.env("KERNBED_QEMU", qemu).env("A_TOKEN_FILE", dir.path().join("secret"));
                output(&mut command).exits(1).says("/etc/hosts\n").omits("in the open");
            }
        }
    }
}

#[test]
#[ignore = "full: denied_kvm"]
fn denied_kvm_gives_way_to_emulation() {
    with_sham_kvm(
        "chmod 0 /dev/kvm; setpriv --bounding-set=-all --inh-caps=-all kernbed run --cold -- echo ran",
    )
    .prints("ran\n")
    .says("using emulation (/dev/kvm is closed to this user");
}

#[test]
#[ignore = "full: nested_kvm"]
fn nested_kvm_runs_cold_and_warm() {
    let dir = scratch();
    let kernel = SmallKernel::new(dir.path());
    // The emulated CPU under KVM gives sizes for its XSAVE areas that the inner kernel warns about.
    let steps = r#"cp "$1" kernbed; printf '[vm]\nkernel-args = ["noxsave"]\ncpus = 1\nmemory = 256\nboot-timeout = 600\n' > kernbed.toml
        export KERNBED_KERNEL=tree KERNBED_CACHE=/dev/shm/cache; unset KERNBED_QEMU
        where='cat /sys/devices/system/clocksource/*/available_clocksource | grep -c kvm-clock'
        for flags in --cold '' '--rw=.'; do ./kernbed run $flags -- sh -c "$where"; done"#;
    let outer = [
        "run",
        "-k",
        "apt:6.12:generic",
        "--accel=tcg",
        // With two on the one thread of QEMU 7.2, the inner kernel stalls as it boots.
        "--cpus=1",
        "--memory=3G",
        "--module=kvm_amd",
        "--",
        "sh",
        "-ec",
        steps,
        "sh",
        KERNBED,
    ];
    let ran = output(kernbed(&outer).current_dir(&dir));
    ran.exits(0).prints("1\n1\n1\n").omits("using emulation").omits("booting cold");
    assert_eq!(ran.stderr.matches(&format!("booting {} once", kernel.release)).count(), 1, "{}", ran.stderr);
}
