//! The work that virtme-ng, vmtest and test_progs can do too.

use std::fs;
use std::path::{Path, PathBuf};

use kernbed_fixtures::{KERNEL, debian, fetch, linux, repository, sh};

use crate::BUILD_DIR;
use crate::race::{Contender, quoted, race};
use crate::virtme_ng::{installed, virtme_ng};

fn ours(name: &'static str, flags: &str, command: &str, proof: &str) -> Contender {
    Contender::new(name, format!("kernbed run {flags} -- {command}"), proof)
}

/// Shows that each runs commands in that kernel, which also fills its caches, and then times `true`.
fn race_true<const N: usize>(
    release: &str,
    rounds: usize,
    all: impl Fn(&str, &str) -> [Contender; N],
) -> [f64; N] {
    all("uname -r", release).iter().for_each(|contender| drop(contender.run(BUILD_DIR.as_ref())));
    race(BUILD_DIR.as_ref(), rounds, all("true", ""))
}

pub fn start() {
    start_under(None);
}

/// `qemu_dir` has the QEMU that both are to use, if that is not this machine's.
fn start_under(qemu_dir: Option<&Path>) {
    let (image, flags) = (installed(KERNEL), format!("-k {KERNEL}"));
    let [warm, cold, peer] = race_true(fetch(KERNEL).0.release(), 7, |command, proof| {
        let cold = ours("kernbed, cold", &format!("{flags} --cold"), command, proof);
        let all = [ours("kernbed, warm", &flags, command, proof), cold, virtme_ng(&image, command, proof)];
        all.map(|contender| contender.preferring(qemu_dir))
    });
    println!("  warm is {:.1} times as fast, and cold {:.1} times", peer / warm, peer / cold);
}

pub fn python() {
    let command = "/usr/bin/python3 -c 'import json' && echo imported";
    let contenders = [
        ours("kernbed, warm", &format!("-k {KERNEL}"), command, "imported"),
        virtme_ng(&installed(KERNEL), command, "imported"),
    ];
    contenders[0].run(BUILD_DIR.as_ref());
    let [warm, peer] = race(BUILD_DIR.as_ref(), 5, contenders);
    println!("  {:.1} times as fast", peer / warm);
}

pub fn newest_qemu() {
    let dir = Path::new(BUILD_DIR).join("newest-qemu");
    if !dir.join("qemu-system-x86_64").exists() {
        debian::qemu("trixie-backports", &dir);
    }
    print!("  {}", sh(&dir, "./qemu-system-x86_64 --version | head -1", &[]));
    start_under(Some(&dir));
    one_test_under(Some(&dir));
}

pub fn arm64() {
    let on = |arch| ours(arch, &format!("-k {KERNEL} --arch {arch}"), "uname -m", arch);
    for arch in ["x86_64", "aarch64"] {
        on(arch).run(BUILD_DIR.as_ref());
    }
    let [x86, arm] = race(BUILD_DIR.as_ref(), 15, ["x86_64", "aarch64"].map(on));
    println!("  on arm64 a warm start takes {:.2} times as long", arm / x86);
}

pub fn shares() {
    let kernel = format!("{KERNEL}:generic");
    let [virtiofs, nine_p] = race_true(fetch(&kernel).0.release(), 15, |command, proof| {
        ["virtiofs", "9p"].map(|share| ours(share, &format!("-k {kernel} --share {share}"), command, proof))
    });
    println!("  over 9p a warm start takes {:.2} times as long", nine_p / virtiofs);
}

/// The release of a lean 6.12, and its folder in the cache.
pub fn lean_kernel() -> (String, String) {
    let dir = Path::new(BUILD_DIR).join("lean");
    fs::create_dir_all(&dir).unwrap();
    // vmtest shares the host's files through 9p.
    let options =
        ["NET_9P", "NET_9P_VIRTIO", "NETWORK_FILESYSTEMS", "9P_FS", "9P_FS_POSIX_ACL", "DEVTMPFS_MOUNT"];
    fs::write(dir.join("9p.config"), options.map(|name| format!("CONFIG_{name}=y\n")).concat()).unwrap();
    let built = sh(
        repository(),
        r#"kernbed kernel build "$1" --fragment "$2/9p.config""#,
        &[&linux::source(BUILD_DIR), &dir],
    );
    let (release, kernel) = built.trim().split_once('\t').unwrap();
    (release.into(), kernel.into())
}

pub fn lean() {
    let (dir, (release, kernel)) = (Path::new(BUILD_DIR).join("lean"), &lean_kernel());
    let image = installed(kernel);
    let vmtest = |command: &str, proof: &str| {
        let settings = dir.join(format!("{}.toml", command.replace(' ', "")));
        let text = format!(
            "[[target]]\nname = \"lean\"\nkernel = {image:?}\ncommand = {command:?}\nvm = {{ num_cpus = 2, memory = \"1G\" }}\n"
        );
        fs::write(&settings, text).unwrap();
        // It takes any /dev/kvm for one that works.
        let hide = r#"mkdir -p "$0.dev"; mount --rbind /dev "$0.dev"; mount -t tmpfs none /dev; ln -s "$0.dev"/* /dev; rm -f /dev/kvm; exec vmtest --config "$0""#;
        Contender::new(
            "vmtest",
            format!("unshare --map-root-user --mount sh -c {} {}", quoted(hide), quoted(settings)),
            proof,
        )
    };
    let [warm, first, second] = race_true(release, 5, |command, proof| {
        [
            ours("kernbed, warm", &format!("-k {}", quoted(kernel)), command, proof),
            virtme_ng(&image, command, proof),
            vmtest(command, proof),
        ]
    });
    println!("  {:.1} times as fast as the faster", first.min(second) / warm);
}

pub fn one_test() {
    one_test_under(None);
}

fn one_test_under(qemu_dir: Option<&Path>) {
    let built = linux::test_progs(BUILD_DIR);
    let line = format!("cd {} && cargo test -p prog_tests perf_skip -- -k {KERNEL}", quoted(repository()));
    let contenders = [
        Contender::new("cargo test", line, "ok. 1 passed"),
        virtme_ng(&installed(KERNEL), "./test_progs -t perf_skip", "perf_skip:OK"),
    ];
    let contenders = contenders.map(|contender| contender.preferring(qemu_dir));
    contenders[0].run(&built);
    let [ours, peer] = race(&built, 5, contenders);
    println!("  {:.1} times as fast", peer / ours);
}

/// The arguments with which `kernbed` runs the verifier's cases, and the file that lists those. Some of the
/// cases fail on that kernel.
pub fn verifier_cases() -> (String, PathBuf) {
    let tree = linux::source(BUILD_DIR);
    let verify = format!("verify -k {} --tree {}", linux::kernel_of(&tree), quoted(&tree));
    // Those that test_progs has under the same name, less the four that need its own C or a module.
    let selection = "-a 'verifier_*' -d '*_array_access,*_kfunc_prog_types,*_mtu,*_value_ptr_arith'";
    let list = Path::new(BUILD_DIR).join("verifier.list");
    fs::write(&list, sh(BUILD_DIR, &format!("kernbed {verify} -l {selection}"), &[])).unwrap();
    // Two guests with half of the peer's CPUs and memory each.
    (format!("{verify} -j2 --cpus 1 --memory 512M -a @{} --format test_progs", quoted(&list)), list)
}

pub fn verifier() {
    let (kernel, built) = (linux::kernel_of(&linux::source(BUILD_DIR)), linux::test_progs(BUILD_DIR));
    let (args, list) = verifier_cases();
    let line = format!("kernbed {args}");
    let (ran, _) = Contender::new("", &line, "").exits(1).run(&built);
    let summary = ran.stdout.lines().find(|line| line.starts_with("Summary: ")).unwrap();
    let ours = Contender::new("kernbed verify", line, summary).exits(1);
    // Without the kernel's config and this setting, test_progs skips the unprivileged cases.
    let image = installed(&kernel);
    let script = format!(
        "mount --bind {} /boot; echo 0 > /proc/sys/kernel/unprivileged_bpf_disabled; ./test_progs -j2 -a @{}",
        quoted(image.parent().unwrap()),
        quoted(&list)
    );
    let [ours, peer] =
        race(&built, 3, [ours, virtme_ng(&image, &script, summary.split(", ").next().unwrap()).exits(1)]);
    let files = fs::read_to_string(&list).unwrap().lines().count();
    println!("  {:.1} times as fast, for {files} files: {summary}", peer / ours);
}
