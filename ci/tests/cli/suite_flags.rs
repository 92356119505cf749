//! Under the gate, every flag in a suite's `flags` and every key of `[tests]` takes effect, or is refused.

use std::collections::BTreeSet;

use clap::{Args, Command};
use kernbed_fixtures::{KERNEL, fetch, output};
use kernbed_results::{Run, Test};
use kernbed_runner::flags::SuiteFlags;
use kernbed_verify::Loading;

use crate::agents::with_agent;
use crate::plain_objects::with_objects;
use crate::project::{Project, with_toy};

/// Some kselftests, and what the gate makes of them under each of some flags. The first flags are the control.
struct Scene {
    programs: &'static [(&'static str, &'static str)],
    results: &'static [(&'static str, &'static str)],
}

const SELECTING: Scene = Scene {
    programs: &[("a", "true"), ("b", "true"), ("c", "exit 4")],
    results: &[
        ("", "a pass, b pass, c skip"),
        (":a", "a pass"),
        ("--exact s: s:b", "b pass"),
        ("--skip :a", "b pass, c skip"),
        ("--name :a", "a pass"),
        ("--name-blacklist :a", "b pass, c skip"),
        ("--allow *b", "b pass"),
        ("--deny *b", "a pass, c skip"),
        ("--num 1,3", "a pass, c skip"),
        ("--no-skips", "a pass, b pass, c fail twice"),
        ("--repeat 2", "a pass, b pass, c skip, a pass, b pass, c skip"),
        ("--shuffle-seed 2", "c skip, a pass, b pass, shuffled"),
    ],
};

const SHOWING: Scene = Scene {
    programs: &[("a", "echo said in $SUITE.")],
    results: &[
        ("", "a pass"),
        ("--show-output", "a pass, shown"),
        ("--no-capture", "a pass, shown"),
        ("--verbose", "a pass, shown"),
        ("--shuffle", "a pass, shuffled"),
        ("--root absent", "a not_run, error"),
        // Debian's small flavour lacks it.
        ("--share 9p", "a not_run, error"),
    ],
};

const FAILING: Scene = Scene {
    programs: &[("a", "false"), ("b", "true")],
    results: &[
        ("", "a fail twice, b pass"),
        ("--retries 0", "a fail, b pass"),
        ("--retries 2", "a fail thrice, b pass"),
        ("--fail-fast --retries 0 -j1", "a fail, b not_run"),
    ],
};

const SLOW: Scene =
    Scene { programs: &[("a", "sleep 2")], results: &[("", "a pass"), ("--timeout 0.5", "a timeout twice")] };

/// Each passes only if the other runs meanwhile, or has run.
const MEETING: Scene = Scene {
    programs: &[
        ("a", "touch $SHARED-a; for _ in $(seq 50); do [ -e $SHARED-b ] && exit; sleep 0.2; done; false"),
        ("b", "touch $SHARED-b"),
    ],
    results: &[("--jobs 2 --retries 0", "a pass, b pass"), ("--jobs 1 --retries 0", "a fail, b pass")],
};

/// The work is due too late to be waited for, unless some time passes first.
const LATE_FAULT: Scene = Scene {
    programs: &[("a", "echo late 6000 > /proc/toy")],
    results: &[("--settle 0 --retries 0", "a pass"), ("--settle 2", "a fail, fault")],
};

const WARNING: Scene = Scene {
    programs: &[("a", "echo warn > /proc/toy")],
    results: &[("", "a fail, fault"), ("--allow-fault WARNING", "a pass")],
};

const PANIC: Scene = Scene {
    programs: &[("a", "echo panic > /proc/toy")],
    results: &[("", "a crash, fault"), ("--dump ../dumped", "a crash, fault, dumped")],
};

/// It passes on a retry if both guests come from one boot.
const BOOTING: Scene = Scene {
    programs: &[("a", "dmesg | head -200 | cmp - $SHARED || { dmesg | head -200 > $SHARED; false; }")],
    results: &[("--retries 1", "a pass twice"), ("--retries 1 --cold", "a fail twice")],
};

/// Each flag of the machine, with a command that succeeds only under it.
const MACHINE: [(&str, &str); 12] = [
    ("--coverage", "grep -q kernbed.coverage /proc/cmdline"),
    ("--cpus 4", "[ $(nproc) = 4 ]"),
    ("--memory 512M", "[ $(awk '/MemTotal/ { print $2 }' /proc/meminfo) -lt 600000 ]"),
    ("--numa 2", "[ -d /sys/devices/system/node/node1 ]"),
    ("--disk 8M", "[ -b /dev/vda ]"),
    ("--net", "[ $(ls /sys/class/net | wc -l) -gt 1 ]"),
    ("--module veth", "[ -d /sys/module/veth ]"),
    ("--headers", "[ -e /lib/modules/$(uname -r)/build/Makefile ]"),
    ("--kernel-arg mark=1", "grep -q mark=1 /proc/cmdline"),
    ("--qemu-arg -smbios --qemu-arg type=1,serial=mark", "grep -q mark /sys/class/dmi/id/product_serial"),
    ("--expose KERNBED_TEST_TOKEN", "[ -n \"$KERNBED_TEST_TOKEN\" ]"),
    ("--rw open", "grep -q /open /proc/mounts"),
];

/// Each with a part of the reason.
const REFUSED: [(&str, &str); 19] = [
    ("--kernel apt:6.1", "the gate chooses the kernels"),
    ("--arch arm64", "the gate chooses the kernels"),
    ("--config other.toml", "give --config to the command"),
    ("--report-dir out", "share one set of reports"),
    ("--json-summary out.json", "share one set of reports"),
    ("--format json", "share one screen"),
    ("--quiet", "share one screen"),
    ("--color never", "share one screen"),
    ("--list", "would run no test"),
    ("-l", "would run no test"),
    ("--count", "would run no test"),
    ("--shard 1/2", "give --shard to the gate"),
    ("--gdb", "no debugger"),
    ("--allow-skip a", "that is for nextest"),
    ("--bench", "only so that IDEs"),
    ("-Z unstable-options", "only so that IDEs"),
    ("--test", "only so that IDEs"),
    ("--ignored", "has no ignored tests"),
    ("--include-ignored", "has no ignored tests"),
];

/// Those that have a test of their own.
const OTHERS: &str = "--accel --symbols --no-vm --set --target --type --attach --no-attach --drop-cap";

const SCENES: [Scene; 9] = [SELECTING, SHOWING, FAILING, SLOW, MEETING, LATE_FAULT, WARNING, PANIC, BOOTING];

/// Each key, the scene that shows its effect, and the place of the flags there that it must act like.
const KEYS: [(&str, Scene, usize); 4] = [
    ("retries = 0", FAILING, 1),
    ("timeout = 0.5", SLOW, 1),
    ("jobs = 1\nretries = 0", MEETING, 1),
    ("settle = 2", LATE_FAULT, 1),
];

#[test]
fn no_flag_and_no_key_is_left_out_of_this_file() {
    let flags =
        SCENES.iter().flat_map(|scene| scene.results).chain(&MACHINE).chain(&REFUSED).map(|row| row.0);
    let walked: BTreeSet<_> = flags.chain([OTHERS]).flat_map(|flags| flags.split(' ')).collect();
    let declared = Loading::augment_args(SuiteFlags::augment_args(Command::new("")));
    for flag in declared.get_arguments().filter(|flag| !flag.is_positional()) {
        let name = flag
            .get_long()
            .map(|long| format!("--{long}"))
            .or(flag.get_short().map(|short| format!("-{short}")));
        assert!(walked.contains(name.as_deref().unwrap()), "{name:?}");
    }
    let all_keys = "expected one of `jobs`, `timeout`, `settle`, `retries`, `allow-skips`\n";
    Project::new("tests.other = 1").run("gate").exits(2).says(all_keys);
}

/// A project with a suite of `programs` for each of `all_flags`, which is named after its place there.
fn project_of(programs: &[(&str, &str)], all_flags: &[&str], keys: &str) -> Project {
    let project = with_toy(&format!("vm.rw = [\"shared\"]\n[tests]\n{keys}\n"));
    project.write("shared/empty", "");
    let mut settings = project.read("kernbed.toml");
    for (place, flags) in all_flags.iter().enumerate() {
        let (flags, shared) =
            (Vec::from_iter(flags.split_whitespace()), project.path().join(format!("shared/{place}")));
        settings += &format!(
            "[suites.{place}]\nkind = \"kselftest\"\ndir = \"{place}/in\"\nflags = {flags:?}\n\
             env = {{ SUITE = {place}, SHARED = {shared:?} }}\n"
        );
        for (name, script) in programs {
            project.write(&format!("{place}/in/s/{name}"), &format!("#!/bin/sh\n{script}\n"));
        }
        let list: String = programs.iter().map(|(name, _)| format!("s:{name}\n")).collect();
        project.write(&format!("{place}/in/kselftest-list.txt"), &list);
    }
    project.write("kernbed.toml", &settings);
    project
}

/// What the gate has made of each suite, in a few words.
fn results_of(project: &Project) -> Vec<String> {
    let screen = project.run("gate --report-dir out").stdout;
    let of_test = |test: &Test| {
        let tries = ["", " twice", " thrice"][test.attempts.len()];
        format!("{} {}{tries}", test.name.trim_start_matches("s:"), test.status.word())
    };
    let of_run = |run: &Run| {
        let remarks = [
            (run.shuffle_seed.is_some(), "shuffled"),
            (screen.contains(&format!("  | said in {}.", run.suite)), "shown"),
            (run.error.is_some(), "error"),
            (!run.faults.is_empty(), "fault"),
            (project.path().join(&run.suite).join("dumped").exists(), "dumped"),
        ];
        let remarks = remarks.into_iter().filter(|(holds, _)| *holds).map(|(_, word)| word.to_owned());
        run.tests.iter().map(of_test).chain(remarks).collect::<Vec<_>>().join(", ")
    };
    let mut runs = project.runs("out");
    runs.sort_by_key(|run| run.suite.parse::<u32>().unwrap());
    runs.iter().map(of_run).collect()
}

#[test]
fn the_flags_for_failures_and_faults_change_what_the_gate_finds() {
    play(&[FAILING, WARNING]);
}

#[test]
#[ignore = "full: each_flag_of_the_runner"]
fn each_flag_of_the_runner_changes_what_the_gate_finds() {
    play(&SCENES);
}

fn play(scenes: &[Scene]) {
    for &Scene { programs, results } in scenes {
        assert!(results[1..].iter().all(|row| row.1 != results[0].1), "{results:?}");
        let all_flags: Vec<_> = results.iter().map(|row| row.0).collect();
        let found = results_of(&project_of(programs, &all_flags, ""));
        assert_eq!(Vec::from_iter(all_flags.into_iter().zip(found.iter().map(String::as_str))), results);
    }
}

#[test]
#[ignore = "full: each_key_acts"]
fn each_key_acts_as_its_flag_does() {
    for (keys, scene, place) in KEYS {
        assert_eq!(results_of(&project_of(scene.programs, &[""], keys)), [scene.results[place].1], "{keys}");
    }
    let project = project_of(FAILING.programs, &["--retries 2"], "allow-skips = [\"a\"]");
    project.run("gate --retries 0 --report-dir out").exits(1).says("tests.allow-skips is for nextest alone");
    assert_eq!(project.test("out", "s:a").attempts.len(), 0, "the gate's own flag is the strongest");
}

#[test]
#[ignore = "full: each_flag_of_the_machine"]
fn each_flag_of_the_machine_changes_the_guest() {
    let probes: String =
        MACHINE.iter().map(|(_, probe)| format!("{probe} && echo ok || echo not ok\n")).collect();
    let flags = MACHINE.map(|row| row.0).join(" ");
    let project =
        project_of(&[("a", &format!("echo 1..{}\n{probes}", MACHINE.len()))], &["", &flags], "retries = 0");
    project.write("1/in/open/empty", "");
    output(project.command("gate --report-dir out").env("KERNBED_TEST_TOKEN", "set")).exits(1);
    for (run, expected) in project.runs("out").iter().zip(["fail", "pass"]) {
        let found =
            MACHINE.iter().zip(&run.tests[0].subtests).map(|(row, probe)| (row.0, probe.status.word()));
        assert_eq!(Vec::from_iter(found), MACHINE.map(|row| (row.0, expected)));
    }
}

#[test]
fn the_accelerator_the_symbols_and_no_vm_are_heeded() {
    let project = project_of(SHOWING.programs, &["--accel tcg", "--symbols", "--no-vm"], "");
    output(project.command("gate --suite 0 --report-dir out").env("KERNBED_ACCEL", "kvm")).exits(0);
    assert_eq!(project.runs("out")[0].accelerator.as_deref(), Some("tcg"));
    let by_its_folder = format!("gate --suite 1 -k {:?}", fetch(KERNEL).0.dir());
    project.run(&by_its_folder).exits(3).says("no debug package of");
    project.run("gate --suite 2").exits(3).says("take --no-vm out of its flags");
}

#[test]
fn ignored_tests_run_where_a_suites_flags_ask_for_them() {
    let project = with_agent(r#"-DFIRST='"slow\0ignored="'"#);
    let settings = project.read("kernbed.toml");
    for (flags, expected) in [
        ("", &["pass passes", "skip slow"][..]),
        ("'--ignored'", &["pass slow"]),
        ("'--include-ignored'", &["pass passes", "pass slow"]),
    ] {
        project.write("kernbed.toml", &format!("{settings}flags = [{flags}]"));
        project.run("gate --report-dir out").exits(0);
        assert_eq!(project.statuses("out"), expected);
    }
}

#[test]
fn the_other_flags_are_refused_with_the_reason() {
    for (flags, reason) in REFUSED {
        project_of(&[], &[flags], "").run("gate").exits(2).says("in the suite 0").says(reason);
    }
    project_of(&[], &["--no-vm --module veth"], "")
        .run("gate")
        .exits(2)
        .says("--module has no effect without a VM");
    let tap = with_toy("[suites.s]\nkind = \"tap\"\ncommand = [\"true\"]\nflags = [\"--skip\", \"b\"]");
    tap.run("gate").exits(2).says("its command runs whole");
}

#[test]
fn a_suite_of_objects_has_flags_of_its_own() {
    let project = with_objects("");
    let failures = |flags: &str| {
        let flags = Vec::from_iter(flags.split_whitespace().chain(["--retries=0"]));
        project.write(
            "kernbed.toml",
            &format!("[suites.s]\nkind = \"verify\"\nobjects = [\"tool.bpf.c\"]\nflags = {flags:?}"),
        );
        project.run("gate -k apt:6.12 --report-dir out").exits(1);
        let subtests = project.test("out", "tool").subtests.into_iter();
        subtests.filter(|case| case.status.is_failure()).map(|case| case.name).collect::<Vec<_>>().join(" ")
    };
    assert_eq!(failures("--no-attach"), "guarded guarded/enabled=1 gone");
    assert_eq!(failures("--set enabled=1 --target gone=vfs_read --attach"), "guarded probe");
    assert_eq!(failures("--drop-cap CAP_SYS_ADMIN --drop-cap CAP_BPF"), "guarded gone probe");
}

#[test]
fn the_gates_list_replaces_a_suites_and_a_run_that_stopped_early_is_not_blessed() {
    let project = project_of(FAILING.programs, &["-a s:a,s:b --fail-fast -j1"], "retries = 0");
    project.run("gate -a s:b").exits(0).omits("s:a");
    project.run("gate --bless").exits(1).says("stay as they are");
    assert!(!project.path().join("expectations").exists());
}
