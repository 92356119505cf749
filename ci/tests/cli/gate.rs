//! `kernbed gate` and `kernbed compare`.

use kernbed_fixtures::{Running, output, repository};
use nix::sys::signal::Signal;

use crate::on_host;
use crate::project::{Project, own_suite};

/// A suite that prints the file `tap`, on one kernel.
fn scripted() -> Project {
    Project::new(
        "gate.kernels = [{ name = \"k\", kernel = \"apt:6.12\" }]\n[suites.s]\nkind = \"tap\"\ncommand = [\"cat\", \"tap\"]\n",
    )
}

#[test]
fn without_its_entry_perf_skip_fails_the_gate_on_6_1() {
    let project = Project::new(&format!(
        "gate.kernels = [{{ name = \"6.1\", kernel = \"apt:6.1\" }}]\n{}",
        own_suite()
    ));
    let ours = |name: &str| std::fs::read_to_string(repository().join("ci/expectations").join(name)).unwrap();
    project.write("expectations/6.1.baseline", &ours("6.1.baseline"));
    let ran = output(
        project
            .command("gate -a perf_skip --report-dir out")
            .env("GITHUB_ACTIONS", "true")
            .env("GITHUB_WORKSPACE", repository())
            .env("GITHUB_STEP_SUMMARY", "step.md"),
    );
    ran.exits(1)
        .says("still failing, unexpected  perf_skip (prog_tests on 6.1, fail)")
        .says("rerun: kernbed gate --suite prog_tests -a perf_skip -k apt:6.1");
    ran.says(
        "\n::error file=prog_tests/suite/perf_skip.rs,line=14,title=still failing%2C unexpected%3A perf_skip",
    );
    assert_eq!(project.read("step.md").trim(), project.read("out/summary.md").trim());
    assert_eq!(project.runs("out")[0].tests[0].attempts.len(), 1, "it was run again in a fresh VM");

    project.write("expectations/6.1.expect", &ours("6.1.expect"));
    project
        .run("gate -a perf_skip -k apt:6.1 --report-dir out")
        .exits(0)
        .says("passed: 1 still failing")
        .says("(now: ");
    assert_eq!(project.runs("out")[0].tests[0].attempts.len(), 0, "a known failure is not");
    assert!(project.read("out/junit.xml").contains("<skipped message=\"expected failure: "));
}

#[test]
fn compare_shows_perf_skip_regressed_one_way_and_fixed_the_other() {
    let project = Project::new(&own_suite());
    project
        .run("compare apt:6.12 apt:6.1 -a perf_skip,perf_id --report-dir down")
        .exits(1)
        .says("regressed  perf_skip (prog_tests on apt-6.1, pass to fail)");
    assert_eq!(
        project.runs("down").iter().map(|run| &run.kernel.spec).collect::<Vec<_>>(),
        ["apt:6.12", "apt:6.1"]
    );
    project.run("gate -k apt:6.1 -a perf_skip,perf_id --report-dir old").exits(1);
    project.run("compare old/results.json apt:6.12 -a perf_skip,perf_id --report-dir up").exits(0);
    assert_eq!(project.findings("up"), ["fixed perf_skip"]);
    project.run("compare old old").exits(0).says("1 still failing");
}

#[test]
fn each_kind_of_change_gets_its_verdict_and_blessing_accepts_them() {
    let project = scripted();
    project.write(
        "tap",
        "1..6\nok 1 breaks\nnot ok 2 mends\nnot ok 3 stays\nok 4 skips\nok 5 goes\nok 6 a, \\#b\n",
    );
    project.write("expectations/j.expect", "");
    project.run("gate --report-dir out").exits(1).says("k has no baseline").says("j.expect is for no kernel");
    assert_eq!(
        project.findings("out"),
        ["new! mends", "new! stays"],
        "with no baseline, only failures count"
    );
    project.write(
        "expectations/k.expect",
        "\u{feff}# Mind this.\r\n\r\n fail\ts  stays # for good \r\nskip s nothing* # stale\r\n",
    );
    project.run("gate --bless").exits(0).says("warning: `nothing*` (k.expect:4) matches nothing in s on k");
    assert!(
        project
            .read("expectations/k.expect")
            .ends_with("stays # for good \r\nskip s nothing* # stale\r\nfail   s  mends  # not ok\r\n")
    );

    project.write("tap", "1..7\nnot ok 1 breaks\nok 2 mends\nnot ok 3 stays\nok 4 skips # SKIP why\nok 5 a, \\#b\nok 6 comes\nnot ok 7 comes broken\n");
    project.run("gate --report-dir out").exits(1).says("FAILED: 1 regressed, 1 newly skipped, 1 vanished, 1 new and failing, 1 fixed, 1 new, 1 still failing");
    let expected = [
        "regressed! breaks",
        "new comes",
        "new! comes broken",
        "vanished! goes",
        "fixed mends",
        "newly skipped! skips",
        "still failing stays",
    ];
    assert_eq!(project.findings("out"), expected);

    project.run("gate --bless").exits(0).says("blessing goes (s on k, vanished)");
    let entries = project.read("expectations/k.expect");
    assert!(
        entries.contains("# Mind this.") && entries.contains("comes broken  #") && !entries.contains("mends"),
        "{entries}"
    );
    let baseline = project.read("expectations/k.baseline");
    assert_eq!(
        baseline.lines().skip(1).take(3).collect::<Vec<_>>(),
        ["pass     s  a, \\#b", "fail     s  breaks  # cause: not ok", "pass     s  comes"]
    );
}

#[test]
fn a_kernel_that_cannot_be_had_is_an_error_and_the_others_run() {
    let project = scripted();
    project.write("tap", "1..1\nok 1 fine\n");
    project.write("junk", "no kernel");
    let ran = project.run("gate -k junk -k k --bless --report-dir out");
    ran.exits(3).says("error in s on junk: ").says("INCOMPLETE: 1 of 2 runs did not finish");
    assert_eq!(project.statuses("out"), ["pass fine", "pass s"]);
    assert!(
        project.path().join("expectations/k.baseline").exists()
            && !project.path().join("expectations/junk.baseline").exists()
    );
}

#[test]
fn mistakes_in_the_settings_and_the_lists_are_named_before_any_boot() {
    let project = scripted();
    for (line, cause) in [
        ("fial s a # r", "a line starts with fail"),
        ("fail s a", "the reason is missing"),
        ("fail a # r", "a suite and a test"),
        ("fault s * # r", "every kernel fault"),
    ] {
        project.write("expectations/all.expect", &format!("\n{line}\n"));
        project.run("gate").exits(2).says("all.expect:2: ").says(cause);
    }
    project.write("expectations/all.expect", "");
    project.run("gate --suite t").exits(2).says("there is no suite called t");
    project.run("gate --shard 4/3").exits(2).says("is no shard");
    for (settings, cause) in [
        ("\n[suites.s]\nkind = \"tap\"\n", "kernbed.toml:2: in the suite s: its keys do not suit its kind"),
        ("[suites.\"a b\"]\n", "kernbed.toml:1: a name has"),
        ("[suites.s]\ncommand = [\"true\"]\n", "is no kernbed test binary"),
        ("[suites.s]\nkind = \"tap\"\ncommand = [\"./absent\"]\n", "there is no program"),
        ("gate.expectations = \"typo\"\n", "there is no folder of expectations"),
        ("", "there is no suite to run"),
    ] {
        project.write("kernbed.toml", settings);
        project.run("gate").exits(2).says(cause);
    }
}

#[test]
fn three_shards_merged_equal_one_whole_run() {
    let project = Project::new(&format!(
        "{}allow = [\"ALLOWLIST\"]\ndeny = [\"DENYLIST.{{kernel}}\"]\n[suites.one]\nkind = \"command\"\ncommand = [\"true\"]\n",
        own_suite()
    ));
    project.write("ALLOWLIST", "map_*\nperf_skip\nperf_id\n");
    project.write("DENYLIST.apt-6.1", "map_hash # not here\n");
    project.write(
        "expectations/apt-6.1.baseline",
        "pass prog_tests map_gone\npass prog_tests map_hash\npass prog_tests perf_skip\n",
    );
    project.run("gate -k apt:6.1 --report-dir whole").exits(1);
    let counts = [1, 2, 3].map(|shard| {
        project.run(&format!("gate -k apt:6.1 --shard {shard}/3 --report-dir {shard}"));
        project.statuses(&shard.to_string()).len()
    });
    assert!(counts.iter().all(|count| (1..=3).contains(count)), "{counts:?}");
    project.run("report 3 1/results.json 2 --report-dir merged").exits(1);
    assert_eq!(
        (project.statuses("merged"), project.findings("merged")),
        (project.statuses("whole"), project.findings("whole"))
    );
    assert_eq!(project.read("merged/summary.md"), project.read("whole/summary.md"));
    assert_eq!(
        project.findings("whole").iter().filter(|finding| finding.contains('!')).collect::<Vec<_>>(),
        ["vanished! map_gone", "regressed! perf_skip"]
    );

    project.run("report 1 3").exits(2).says("shard 2/3 of one on apt-6.1 is missing");
    project.run("report 1 2 2 3").exits(2).says("shard 2/3 of one on apt-6.1 is there twice");
    project.run("report 1 2 3 whole").exits(2).says("was split in 1 and in 3");
}

#[test]
fn after_ctrl_c_the_reports_are_whole_and_say_so() {
    let project = Project::new(
        "vm.rw = [\".\"]\n[suites.a]\nkind = \"command\"\ncommand = [\"sh\", \"-c\", \"touch begun; sleep 100\"]\n[suites.b]\nkind = \"command\"\ncommand = [\"true\"]\n",
    );
    let running = Running::start(&mut project.command("gate -k apt:6.12 --report-dir out"));
    kernbed_fixtures::wait_until("the test has begun", || project.path().join("begun").exists());
    running.signal(Signal::SIGINT);
    running.finish().exits(130).says("INCOMPLETE");
    assert_eq!(project.statuses("out"), ["not_run a"]);
    assert!(project.runs("out").iter().all(|run| run.error.as_ref().unwrap().contains("interrupted")));
}

#[test]
fn a_kernel_has_its_own_settings_and_an_unknown_name_is_answered_with_the_names() {
    let project = Project::new(
        "gate.kernels = [{ name = \"plain\", kernel = \"apt:6.12\" }, { name = \"veth\", kernel = \"apt:6.12\", modules = [\"veth\"] }]\n\
         [suites.s]\nkind = \"command\"\ncommand = [\"sh\", \"-c\", \"test ! -e /sys/module/$NAME\"]\nenv = { NAME = \"veth\" }\n",
    );
    project.run("gate --report-dir out").exits(1).says("rerun: kernbed gate --suite s -a s -k veth");
    assert_eq!(project.statuses("out"), ["pass s", "fail s"]);
    project.run("gate -k plian").exits(3).says("kernbed.toml has: plain, veth");
    project.write("kernbed.toml", "\ngate.kernels = [{ kernel = \"apt:6.12\", vm = { cpu = 1 } }]");
    project.run("gate").exits(2).says("kernbed.toml:2: unknown field `cpu`");
    project.write("kernbed.toml", "[suites.s]\nkind = \"pytest\"\npackages = [\".\"]");
    project.run("gate").exits(2).says("those keys are for kind = \"go\"");
}

#[test]
fn a_command_takes_the_place_of_the_suites_and_its_words_stay_as_they_are() {
    let project = scripted();
    project.run("gate --report-dir out -- sh -c 'test \"$0\" = {\"kernel\"}' {kernel}").exits(0);
    assert_eq!(project.statuses("out"), ["pass command"]);
    project.run("gate -- false").exits(1).says("command (command on k");
    project.run("gate --suite s -- true").exits(2);
    // Every command has the same name, so one blessed failure would excuse them all.
    project.run("gate --bless -- false").exits(2);
}

#[test]
fn a_name_that_is_not_utf_8_is_spelt_out() {
    let project = scripted();
    std::fs::write(project.path().join("tap"), b"1..1\nnot ok 1 caf\xe9 \xff\n").unwrap();
    project.run("gate --report-dir out").exits(1).omits("\u{fffd}");
    assert!(project.statuses("out").contains(&r"fail caf\xe9 \xff".into()), "{:?}", project.statuses("out"));
}

#[test]
fn a_full_disk_for_the_reports_is_not_blamed_on_the_cache() {
    let project = scripted();
    project.write("tap", "1..1\nok 1 fine\n");
    let steps = "mkdir out; mount -t tmpfs -o size=4k none out; head -c 4096 /dev/zero > out/filler; kernbed gate --report-dir out";
    on_host(project.path(), &format!("unshare --map-root-user --mount sh -c '{steps}'"))
        .exits(3)
        .says("No space left on device")
        .says("help: free some space on that disk, or name another place")
        .omits("kernel gc");
}

#[test]
fn the_reports_name_a_suite_that_does_not_build() {
    let project = Project::new("[suites.s]\nkind = \"command\"\nbuild = [\"false\"]\ncommand = [\"true\"]\n");
    output(project.command("gate -k apt:6.12 --report-dir out").env("GITHUB_STEP_SUMMARY", "step.md"))
        .exits(2);
    for file in ["out/summary.md", "out/results.json", "step.md"] {
        assert!(project.read(file).contains("cannot prepare the suite s"), "{file}: {}", project.read(file));
    }
    project.run("report out").exits(3);
    project.run("gate -k apt:6.12 -- 'uname -r'").exits(2).says("as words of their own");
}
