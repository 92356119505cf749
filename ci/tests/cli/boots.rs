//! Boots that are slow, kernels that set their clocks wrong, and guests that QEMU garbles.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use kernbed_fixtures::{Ran, output, toy_module};

use crate::project::{scripted, with_toy};
use crate::{BUILD_DIR, SmallKernel, kernbed, scratch};

/// Tells the kernel that its counter runs at 500 MHz, which is what a busy host once made it find.
const WRONG_CLOCK: &str = "tsc_early_khz=500000";
const POSSIBLE: &str = "00010246";
/// Flags that QEMU 7.2 once gave a guest on a busy host.
const IMPOSSIBLE: &str = "424f6b62";
const AGAIN: &str = "starting again, as QEMU has garbled";

/// How fast the clock of the guest of `run` goes, where the host's is 1. `run` lacks only its command.
fn rate_of_clock(mut run: Command) -> f64 {
    let ticks = "for tick in $(seq 30); do read now _ < /proc/uptime; echo $now; sleep 0.1; done";
    let mut child = run.args(["--", "sh", "-c", ticks]).stdout(Stdio::piped()).spawn().unwrap();
    let start = Instant::now();
    let lines = BufReader::new(child.stdout.take().unwrap()).lines();
    let times: Vec<(f64, f64)> =
        lines.map(|line| (line.unwrap().parse().unwrap(), start.elapsed().as_secs_f64())).collect();
    assert!(child.wait().unwrap().success());
    // A line can only be late, so of the first few and the last few take those that were least so.
    let promptest = |times: &[(f64, f64)]| {
        *times
            .iter()
            .min_by(|(guest_a, host_a), (guest_b, host_b)| (host_a - guest_a).total_cmp(&(host_b - guest_b)))
            .unwrap()
    };
    let (first, last) = (promptest(&times[..5]), promptest(&times[25..]));
    (last.0 - first.0) / (last.1 - first.1)
}

/// Writes a QEMU into `dir` that calls itself `version`. In its first boot alone, the kernel gets these `arguments`,
/// and its reports show these `flags`, as part of the machine's name.
fn qemu_that_spoils_a_boot(dir: &Path, version: &str, arguments: &str, flags: &str) -> PathBuf {
    let (qemu, spoilt) = (dir.join("qemu"), dir.join("spoilt"));
    let script = format!(
        "#!/bin/bash\n[[ $1 == --version ]] && exec echo version {version}\n\
         if [[ $* == *-initrd* ]] && mkdir {spoilt:?} 2> /dev/null; then\n\
         set -- \"${{@/panic=-1/panic=-1 {arguments}}}\" -smbios 'type=1,product=EFLAGS: {flags} PC'\nfi\n\
         exec qemu-system-x86_64 \"$@\"\n"
    );
    fs::write(&qemu, script).unwrap();
    fs::set_permissions(&qemu, fs::Permissions::from_mode(0o755)).unwrap();
    qemu
}

/// Shows a guest's command line, under such a QEMU 7.2.
fn after_a_spoilt_boot(arguments: &str, flags: &str) -> Ran {
    let dir = scratch();
    let kernel = SmallKernel::new(dir.path());
    let mut run = kernel.kernbed(&["run", "--accel=tcg", "--", "cat", "/proc/cmdline"]);
    let ran = output(run.env("KERNBED_QEMU", qemu_that_spoils_a_boot(dir.path(), "7.2", arguments, flags)));
    assert!(dir.path().join("spoilt").exists());
    assert_eq!(kernel.stored("snapshots").len(), usize::from(!ran.stdout.is_empty()));
    ran
}

#[test]
#[ignore = "full: is_booted_again"]
fn a_kernel_that_has_set_its_clock_wrong_is_booted_again() {
    after_a_spoilt_boot(WRONG_CLOCK, POSSIBLE).exits(0).says("panic=-1").omits(WRONG_CLOCK).omits("warning");
}

#[test]
#[ignore = "full: is_booted_again"]
fn a_kernel_that_has_died_or_warned_is_booted_again_only_if_its_flags_were_impossible() {
    let (dies, warns) = ("rdinit=/none", "rcutree.rcu_fanout_leaf=1");
    for arguments in [dies, warns] {
        after_a_spoilt_boot(arguments, IMPOSSIBLE).exits(0).says(AGAIN).says("panic=-1").omits(arguments);
    }
    after_a_spoilt_boot(dies, POSSIBLE).exits(125).says("did not boot");
    after_a_spoilt_boot(warns, POSSIBLE).exits(123).says("while booting");
}

#[test]
#[ignore = "full: is_booted_again"]
fn a_guest_that_is_garbled_in_its_set_up_is_booted_again_unless_the_command_could_have_left_traces() {
    let module = format!("--module={}", toy_module(BUILD_DIR).display());
    let run = |flag: &str| {
        let dir = scratch();
        let qemu = qemu_that_spoils_a_boot(dir.path(), "7.2", "panic_on_taint=0x1000", IMPOSSIBLE);
        let mut run = kernbed(&["run", "--accel=tcg", "--cold", &module, flag, "--", "echo", "ran"]);
        output(run.env("KERNBED_QEMU", qemu).current_dir(&dir))
    };
    run("--cpus=2").exits(0).prints("ran\n").says(AGAIN);
    run("--rw=.").exits(125).says("use QEMU 8.0 or newer").omits(AGAIN);
}

#[test]
#[ignore = "full: is_booted_again"]
fn a_guest_that_is_garbled_before_a_suites_first_test_is_booted_again() {
    let project = with_toy(
        "vm.rw = [\".\"]\nvm.cold = true\nvm.accel = \"tcg\"\n\
         [suites.s]\nkind = \"tap\"\ncommand = [\"echo\", \"1..1\\nok 1 fine\"]\n",
    );
    let qemu = qemu_that_spoils_a_boot(project.path(), "7.2", "panic_on_taint=0x1000", IMPOSSIBLE);
    output(project.command("gate").env("KERNBED_QEMU", qemu)).exits(0).says(AGAIN);
}

#[test]
fn a_test_that_dies_with_impossible_flags_ends_the_run_with_an_error_about_qemu() {
    let project = scripted("echo 1..1; echo c > /proc/sysrq-trigger");
    let qemu = qemu_that_spoils_a_boot(project.path(), "7.2", "", IMPOSSIBLE);
    let ran = output(project.command("gate --cold --accel tcg").env("KERNBED_QEMU", qemu));
    ran.exits(3).says("use QEMU 8.0 or newer").omits(AGAIN);
}

#[test]
#[ignore = "full: is_booted_again"]
fn impossible_flags_excuse_only_a_kernels_first_fault() {
    let module = format!("--module={}", toy_module(BUILD_DIR).display());
    // The name of its process is in a report too.
    let garbled_panic = "printf 'EFLAGS: 1b3c202' > /proc/$$/comm; echo panic > /proc/toy";
    let run = |script: &str| {
        let dir = scratch();
        let mut run = kernbed(&["run", "--accel=tcg", "--cold", &module, "--", "sh", "-c", script]);
        output(run.env("KERNBED_QEMU", qemu_that_spoils_a_boot(dir.path(), "7.2", "", POSSIBLE)))
    };
    run(garbled_panic).exits(125).says("use QEMU 8.0 or newer").omits(AGAIN);
    run(&format!("echo warn > /proc/toy; {garbled_panic}")).exits(123).omits("QEMU has garbled");
}

#[test]
#[ignore = "full: is_booted_again"]
fn under_a_newer_qemu_no_guest_is_booted_again_for_its_flags() {
    let dir = scratch();
    let qemu = qemu_that_spoils_a_boot(dir.path(), "8.0", "rdinit=/none", IMPOSSIBLE);
    let mut run = kernbed(&["run", "--accel=tcg", "--cold", "--", "true"]);
    output(run.env("KERNBED_QEMU", qemu)).exits(125).says("did not boot").omits(AGAIN);
}

#[test]
#[ignore = "full: as_it_advances"]
fn a_boot_goes_on_for_as_long_as_it_advances() {
    let dir = scratch();
    let run = |arguments: &str| {
        let settings =
            format!("[vm]\naccel = \"tcg\"\ncold = true\nboot-timeout = 3\nkernel-args = [{arguments:?}]\n");
        fs::write(dir.path().join("kernbed.toml"), settings).unwrap();
        output(kernbed(&["run", "--", "true"]).current_dir(&dir))
    };
    // The console is slow, and with these the kernel prints so much that it needs more than 3 s.
    run("initcall_debug ignore_loglevel").exits(0);
    run("rdinit=/none root=/dev/none rootwait").exits(125).says("its init did not answer within");
}

#[test]
#[ignore = "full: clocks_on_a_busy_host"]
fn clocks_on_a_busy_host_are_within_two_percent_in_twenty_first_boots() {
    let (dir, is_busy) = (scratch(), AtomicBool::new(true));
    let run = |boot: u32| {
        let mut run =
            kernbed(&["run", "--accel=tcg", "-k", "apt:bullseye/5.10", &format!("--kernel-arg=boot={boot}")]);
        run.env("KERNBED_CACHE", dir.path());
        run
    };
    for boot in 0..20 {
        is_busy.store(true, Ordering::Relaxed);
        let booted = thread::scope(|scope| {
            for _ in 0..thread::available_parallelism().unwrap().get() {
                scope.spawn(|| {
                    while is_busy.load(Ordering::Relaxed) {
                        std::hint::spin_loop();
                    }
                });
            }
            let booted = scope.spawn(|| output(run(boot).args(["--", "true"]))).join();
            is_busy.store(false, Ordering::Relaxed);
            booted
        });
        booted.unwrap().exits(0).says("once, to start it warm").omits("booting cold");
        let rate = rate_of_clock(run(boot));
        println!("boot {boot}: {rate:.4}");
        assert!((rate - 1.0).abs() < 0.02, "the clock of boot {boot} runs at {rate}");
    }
}

#[test]
#[ignore = "full: clock_that_stays_wrong"]
fn clock_that_stays_wrong_is_refused_and_gets_no_snapshot() {
    let dir = scratch();
    let kernel = SmallKernel::new(dir.path());
    let ran = output(&mut kernel.kernbed(&["run", "--accel=tcg", "--kernel-arg", WRONG_CLOCK, "--", "true"]));
    ran.exits(125).says("times as fast as the host's");
    assert!(kernel.stored("snapshots").is_empty());
}
