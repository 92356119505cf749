//! Boots that are slow, and kernels that set their clocks wrong.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Instant;

use kernbed_fixtures::{Ran, output};

use crate::{SmallKernel, kernbed, scratch};

/// Tells the kernel that its counter runs at 500 MHz, which is what a busy host once made it find.
const WRONG_CLOCK: &str = "tsc_early_khz=500000";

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

/// Shows a guest's command line, under a QEMU 7.2 that adds `arguments` to the first boot alone.
fn after_a_spoilt_boot(arguments: &str) -> Ran {
    let dir = scratch();
    let kernel = SmallKernel::new(dir.path());
    let (qemu, spoilt) = (dir.path().join("qemu"), dir.path().join("spoilt"));
    let script = format!(
        "#!/bin/bash\n[[ $1 == --version ]] && exec echo version 7.2\nadded='{arguments}'\n\
         if [[ $* == *-initrd* ]] && mkdir {spoilt:?}; then set -- \"${{@/panic=-1/panic=-1 $added}}\"; fi\n\
         exec qemu-system-x86_64 \"$@\"\n"
    );
    fs::write(&qemu, script).unwrap();
    fs::set_permissions(&qemu, fs::Permissions::from_mode(0o755)).unwrap();
    let mut run = kernel.kernbed(&["run", "--accel=tcg", "--", "cat", "/proc/cmdline"]);
    let ran = output(run.env("KERNBED_QEMU", &qemu));
    assert!(spoilt.exists());
    assert_eq!(kernel.stored("snapshots").len(), usize::from(!ran.stdout.is_empty()));
    ran
}

#[test]
#[ignore = "full: is_booted_again"]
fn a_kernel_that_has_set_its_clock_wrong_is_booted_again() {
    after_a_spoilt_boot(WRONG_CLOCK).exits(0).says("panic=-1").omits(WRONG_CLOCK).omits("warning");
}

#[test]
#[ignore = "full: is_booted_again"]
fn a_kernel_that_has_died_is_booted_again_only_if_its_flags_were_impossible() {
    // The kernel quotes the name of a root that it cannot find, and panics.
    let dies_with = |flags: &str| after_a_spoilt_boot(&format!("rdinit=/none root=\"EFLAGS: {flags} \""));
    dies_with("81b3c202").exits(0).says("panic=-1").says("booting again, as QEMU has garbled");
    dies_with("00010246").exits(125).says("did not boot");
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
