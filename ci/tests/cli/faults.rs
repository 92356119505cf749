//! Kernels that warn, die or hang.

use kernbed_fixtures::{Ran, Running, toy_module};
use nix::sys::signal::SIGINT;

use crate::{KERNBED, run, script, text};

fn with_toy(flags: &[&str], text_of_script: &str) -> Ran {
    run(&[&["--module", text(&toy_module(env!("CARGO_TARGET_TMPDIR")))], flags].concat(), text_of_script)
}

#[test]
fn a_warning_fails_a_command_that_succeeds_unless_it_is_allowed() {
    let warn = "echo warn > /proc/toy; echo fine";
    let ran = with_toy(&["--allow-fault", "in other"], warn);
    ran.exits(123)
        .prints("fine\n")
        .says("kernel fault: WARNING in toy_warn\n")
        .says("asked to warn")
        .says("---[ end trace");
    with_toy(&["--allow-fault", "WARNING in toy_warn"], warn).exits(0).omits("kernel fault");
}

#[test]
fn an_oops_a_panic_and_a_power_off_are_faults() {
    with_toy(&[], "echo oops > /proc/toy")
        .exits(123)
        .says("kernel fault: BUG: kernel NULL pointer dereference in toy_oops\n");
    with_toy(&[], "echo panic > /proc/toy")
        .exits(123)
        .says("kernel fault: kernel panic: asked to panic\n")
        .says("toy_write");
    run(&[], "echo o > /proc/sysrq-trigger; sleep 100")
        .exits(123)
        .says("kernel fault: the guest powered off");
    run(&[], "perl -e 'syscall(169, 0xfee1dead, 672274793, 0xcdef0123, 0)'")
        .exits(123)
        .says("kernel fault: the guest halted");
    run(&[], "echo b > /proc/sysrq-trigger").exits(123).says("kernel fault: the guest restarted");
}

#[test]
fn a_lock_up_of_the_only_cpu_ends_the_run_with_no_time_limit() {
    let ran = with_toy(&["--cpus=1"], "echo 2 > /proc/sys/kernel/watchdog_thresh; echo lockup > /proc/toy");
    ran.exits(123).says("kernel fault: soft lockup in toy_spin\n");
}

#[test]
fn at_the_time_limit_a_guest_shows_what_it_was_doing() {
    run(&["--timeout=1"], "exec sleep 100")
        .exits(124)
        .says("time limit of 1 s")
        .says("sleep (pid ")
        .says("nanosleep");
    let frozen = with_toy(&["--cpus=1", "--timeout=1", "--accel=tcg"], "echo freeze > /proc/toy");
    frozen.exits(124).says("the guest's init does not answer").says("toy_spin");
}

#[test]
fn ctrl_c_ends_a_guest_that_is_too_stuck_to_take_it() {
    let toy = toy_module(env!("CARGO_TARGET_TMPDIR"));
    let freeze = "trap '' INT; echo ready; sleep 0.2; echo freeze > /proc/toy";
    let mut frozen = Running::start(&mut script(&["--cpus=1", "--module", text(&toy)], freeze));
    frozen.await_line("ready");
    // A guest that still answers ignores these, so go on until one finds it frozen.
    kernbed_fixtures::wait_until("it has ended", || {
        frozen.signal(SIGINT);
        std::thread::sleep(std::time::Duration::from_millis(200));
        !kernbed_fixtures::is_alive(frozen.child.id())
    });
    frozen.finish().exits(130);
}

#[test]
fn a_fault_during_the_boot_fails_every_warm_run() {
    // The kernel warns that this is too small, and boots on.
    let flags = ["--kernel-arg=rcutree.rcu_fanout_leaf=1"];
    for _ in 0..2 {
        run(&flags, "echo ran")
            .exits(123)
            .prints("ran\n")
            .says("WARNING in rcu_init_geometry\n  (while booting)");
    }
}

/// With a thread for each CPU, QEMU 7.2 ends this within seconds, in `Oops: int3`.
#[test]
fn code_can_be_patched_while_another_cpu_runs_it() {
    let script = "while :; do /bin/true; done &
        for round in $(seq 8); do for on in 1 0; do echo $on > /sys/kernel/tracing/events/sched/enable; done; done";
    run(&[], script).exits(0);
}

#[test]
fn reports_without_the_words_warning_and_bug_are_faults_too() {
    let dumps = [
        "[ BUG: Invalid wait context ]",
        "pagealloc: memory corruption",
        "bad: scheduling from the idle thread!",
    ];
    let script: String = dumps.iter().map(|line| format!("echo 'dump {line}' > /proc/toy; ")).collect();
    with_toy(&[], &format!("{script}echo tasklet > /proc/toy; sleep 0.1"))
        .exits(123)
        .says("kernel fault: BUG: Invalid wait context in toy_write\n")
        .says("kernel fault: pagealloc: memory corruption\n")
        .says("kernel fault: scheduling from the idle thread in toy_write\n")
        .says("kernel fault: a softirq changed the preempt count\n");
}

#[test]
fn a_taint_for_a_bug_is_a_fault_unless_a_report_accounts_for_it() {
    with_toy(&[], "for bit in 5 7 9; do echo taint $bit > /proc/toy; done")
        .exits(123)
        .says("kernel fault: the kernel is tainted by bad memory (B)")
        .says("kernel fault: the kernel is tainted by an oops (D)")
        .says("kernel fault: the kernel is tainted by a warning (W)");
    let script = "echo warn > /proc/toy; echo taint 6 > /proc/toy; echo 'kernbed: tainted B' > /dev/kmsg";
    with_toy(&["--allow-fault", "in toy_warn"], script).exits(0);
    with_toy(&["--allow-fault", "in toy_warn"], "echo warn > /proc/toy; echo taint 5 > /proc/toy").exits(123);
}

#[test]
fn with_no_vm_a_new_taint_is_a_fault_and_an_old_one_is_not() {
    let settings = r#"suites.s = { kind = "command", command = ["sh", "-c", "echo taint 5 > /proc/toy"], flags = ["--no-vm"] }"#;
    let script = format!(
        "cd /dev/shm; echo '{settings}' > kernbed.toml; unset KERNBED_KERNEL; echo taint 9 > /proc/toy
        {KERNBED} gate > said || echo status $?; grep -o 'tainted by .*' said | sort -u"
    );
    with_toy(&[], &script).prints("status 1\ntainted by bad memory (B)\n");
}

#[test]
fn a_report_that_tells_of_chance_has_one_title() {
    with_toy(&[], "sh -c 'echo rss > /proc/toy'")
        .exits(123)
        .says("kernel fault: BUG: Bad rss-counter state\n");
}

#[test]
fn a_stack_of_unknown_cause_is_a_note_and_one_that_was_asked_for_is_not() {
    with_toy(&[], "echo 'dump toy: odd' > /proc/toy")
        .exits(0)
        .says("note: the kernel printed a stack")
        .says("\"toy: odd\"");
    run(&[], "echo l > /proc/sysrq-trigger; echo t > /proc/sysrq-trigger").exits(0).omits("note:");
}

#[test]
fn a_fault_is_named_for_the_caller_of_its_helper_and_its_former_title_still_excuses_it() {
    let script = "for order in skb usercopy; do sh -c \"echo $order > /proc/toy\" || true; done";
    with_toy(&[], script)
        .exits(123)
        .says("kernel fault: kernel BUG in toy_overrun_skb\n")
        .says("kernel fault: kernel BUG in toy_overrun_copy\n");
    with_toy(
        &["--allow-fault", "kernel BUG in skb_panic", "--allow-fault", "kernel BUG in usercopy_abort"],
        script,
    )
    .exits(0);
}

#[test]
fn debug_turns_on_the_checkers_that_a_packaged_kernel_has() {
    let project = crate::project::Project::without_settings();
    project.write(
        "overrun/overrun.c",
        r#"#include <linux/module.h>
        #include <linux/slab.h>
        static int start(void) {
            char *volatile bytes = kmalloc(32, GFP_KERNEL);
            bytes[32] = 1;
            kfree(bytes);
            return 0;
        }
        module_init(start);
        MODULE_LICENSE("GPL");"#,
    );
    project
        .run("run -k apt:6.12 --debug --module ./overrun -- true")
        .exits(123)
        .says("turning on slub_debug=FZPU")
        .says("kernel fault: BUG");
}
