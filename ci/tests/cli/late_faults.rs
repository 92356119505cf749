//! What goes wrong in the kernel after a test has ended, and time that is not the test's.

use kernbed_fixtures::{Running, output, scrubbed, toy_module};
use nix::sys::signal::Signal;

use crate::project::{Project, with_toy};
use crate::{BUILD_DIR, KERNBED, on_host, run, scratch, text};

#[test]
fn work_that_is_left_pending_is_waited_for_if_it_is_due_within_five_seconds() {
    let toy = toy_module(BUILD_DIR);
    run(&["--module", text(&toy)], "echo late 4500 > /proc/toy").exits(123).says("WARNING in toy_late");
    run(&["--module", text(&toy)], "echo late 6000 > /proc/toy").exits(0);
    run(&["--module", text(&toy), "--settle=2"], "echo late 6000 > /proc/toy").exits(123);
    let hides_its_timers = "--kernel-arg=initcall_blacklist=proc_kcore_init";
    run(&["--module", text(&toy), hides_its_timers], "test ! -e /proc/kcore; echo late 2000 > /proc/toy")
        .exits(123);
    let project = with_toy(
        "[suites.s]\nkind = \"command\"\ncommand = [\"sh\", \"-c\", \"echo late 1000 > /proc/toy\"]\n",
    );
    project.run("gate").exits(1).says("kernel fault after the test had ended: WARNING in toy_late");
}

#[test]
fn so_is_a_high_resolution_timer_that_sets_itself_again_and_a_thread_that_sleeps_or_runs() {
    let project = Project::new("kernel = \"apt:6.12\"");
    project.write(
        "late/late.c",
        r#"#include <linux/delay.h>
        #include <linux/kthread.h>
        #include <linux/module.h>
        static struct hrtimer timer;
        static int ticks;
        module_param(ticks, int, 0);
        static enum hrtimer_restart tick(struct hrtimer *timer) {
            hrtimer_forward_now(timer, NSEC_PER_SEC / 2);
            return WARN_ON(--ticks == 0) ? HRTIMER_NORESTART : HRTIMER_RESTART;
        }
        static char *wait = "";
        module_param(wait, charp, 0);
        static int sleeper(void *unused) {
            if (*wait == 'u') usleep_range(2000000, 2000001);
            if (*wait == 'm') msleep(3700);
            if (*wait == 's') mdelay(2000);
            for (int naps = 0; *wait == 'n' && naps < 100; naps++) msleep(5);
            return WARN_ON(1);
        }
        static int start(void) {
            if (!ticks) return PTR_ERR_OR_ZERO(kthread_run(sleeper, NULL, "sleeper"));
            hrtimer_init(&timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL);
            timer.function = tick;
            hrtimer_start(&timer, NSEC_PER_SEC / 2, HRTIMER_MODE_REL);
            return 0;
        }
        module_init(start);
        MODULE_LICENSE("GPL");"#,
    );
    project.run("run --module './late ticks=6' -- true").exits(123).says("WARNING in tick");
    for wait in ["usleep", "msleep", "spin", "naps"] {
        project
            .run(&format!("run --module './late wait={wait}' -- true"))
            .exits(123)
            .says("WARNING in sleeper");
    }
}

#[test]
fn a_panic_that_leaves_the_machine_standing_is_seen_while_output_is_still_on_its_way() {
    let (dir, toy) = (scratch(), toy_module(BUILD_DIR));
    let guest = "(sleep 2; echo panic > /proc/toy) > /dev/null 2>&1 & yes | head -c 100000";
    let script = format!(
        "set -o pipefail; kernbed run --module {toy:?} --memory 256M --dump core -- sh -c '{guest}' | (read -rn1; sleep 8; cat > /dev/null)"
    );
    on_host(dir.path(), &script).exits(123).says("kernel panic");
}

#[test]
fn time_in_which_the_host_did_not_run_the_guest_is_not_held_against_a_test() {
    let project =
        Project::new("[suites.s]\nkind = \"command\"\ncommand = [\"sh\", \"spins\"]\ntimeout = 3\n");
    // Its guest is always ready to run, and gets at most a fifth of the core that it shares with four rivals.
    project.write("spins", "timeout 5 sh -c 'while :; do :; done'; true");
    let core = nix::sched::sched_getcpu().unwrap().to_string();
    let on_that_core = |program| {
        let mut command = scrubbed("taskset");
        command.args(["-c", &core, program]).current_dir(project.path());
        command
    };
    let gate =
        || output(on_that_core(KERNBED).args(["gate", "-k", "apt:6.12", "--retries=0", "--accel=tcg"]));
    project.run("gate -k apt:6.12 --accel=tcg -- true").exits(0);
    let rivals = [(); 4].map(|()| Running::start(on_that_core("sh").args(["-c", "while :; do :; done"])));
    let spinning = gate();
    project.write("spins", "sleep 100");
    let sleeping = gate();
    for rival in rivals {
        rival.signal(Signal::SIGKILL);
        rival.finish();
    }
    spinning.exits(0);
    sleeping.exits(1).says("still running after its limit");
}
