//! Go's tests, as a suite and under `go test -exec`.

use std::collections::BTreeMap;

use kernbed_fixtures::projects::{CiliumEbpf, cilium_ebpf};
use kernbed_fixtures::{output, scrubbed};

use crate::project::{Project, with_toy};
use crate::{KERNBED, kernbed, on_host};

const TESTS: &str = r#"package m

import ("os"; "testing"; "time")

func TestAPasses(t *testing.T) {
    if os.Getenv("COLOUR") != "red" { t.Fatal("no variable") }
}
func TestBFails(t *testing.T) {
    turn := make(chan int)
    t.Run("one", func(t *testing.T) { t.Parallel(); t.Log("first of one"); turn <- 1; <-turn; t.Error("wrong in one") })
    t.Run("two", func(t *testing.T) { t.Parallel(); <-turn; t.Log("only of two"); turn <- 1 })
}
func TestCSkips(t *testing.T) { t.Skip("no device") }
func TestDHangs(t *testing.T) { t.Run("ends", func(*testing.T) {}); t.Run("waits", func(*testing.T) { time.Sleep(time.Hour) }) }
func TestEPanicsTheKernel(t *testing.T) { t.Run("there", func(*testing.T) { time.Sleep(time.Second); os.WriteFile("/proc/toy", []byte("panic"), 0) }) }
func TestFExits(t *testing.T) { os.Exit(0) }
"#;

#[test]
fn go_tests_get_all_five_verdicts_and_parallel_ones_their_own_output() {
    let project = with_toy(
        "[suites.s]\nkind = \"go\"\npackages = [\"./...\"]\ntimeout = 8\nenv = { COLOUR = \"red\", CGO_ENABLED = 0 }\n",
    );
    project.write("go.mod", "module example.org/m\ngo 1.19\n");
    project.write("m_test.go", TESTS);
    project.write("in/ner/data", "");
    let reads_its_folder =
        "func TestAfter(t *testing.T) { if _, err := os.Stat(\"data\"); err != nil { t.Fatal(err) } }";
    project.write(
        "in/ner/n_test.go",
        &format!("package ner\nimport (\"os\"; \"testing\")\n{reads_its_folder}\n"),
    );
    let leaves = "func TestMain(*testing.M) {}\nfunc TestNever(t *testing.T) { t.Fail() }";
    project.write("leaves/l_test.go", &format!("package leaves\nimport \"testing\"\n{leaves}\n"));
    project.write("expectations/k.expect", "fail s TestDHangs # spares its rerun\n");
    project.run("gate --report-dir out").exits(1).says("---- TestBFails/one, in s on k ----");
    assert_eq!(
        project.statuses("out"),
        [
            "pass TestAPasses",
            "fail TestBFails",
            "fail TestBFails/one",
            "pass TestBFails/two",
            "skip TestCSkips",
            "timeout TestDHangs",
            "not_run TestDHangs/ends",
            "timeout TestDHangs/waits",
            "crash TestEPanicsTheKernel",
            "crash TestEPanicsTheKernel/there",
            "fail TestFExits",
            "pass in.ner.TestAfter",
            "skip leaves.TestNever"
        ]
    );
    let failed = project.test("out", "TestBFails");
    assert!(failed.reason.unwrap().starts_with("m_test.go:10: wrong in one, in `t.Run("));
    assert_eq!(failed.subtests[0].output, "    m_test.go:10: first of one\n    m_test.go:10: wrong in one\n");
    assert_eq!(failed.subtests[1].output, "    m_test.go:11: only of two\n");
    assert!(project.test("out", "TestDHangs").output.contains("m_test.go:14"));
    assert!(
        project
            .read("out/results.ktap")
            .lines()
            .any(|line| line.starts_with("not ok") && line.contains("TheKernel/there"))
    );
}

fn with_go(source: &str) -> Project {
    let project = with_toy("[suites.s]\nkind = \"go\"\nenv = { CGO_ENABLED = 0 }\n");
    project.write("go.mod", "module example.org/m\ngo 1.19\n");
    project.write(
        "m_test.go",
        &format!(
            "package m\nimport (\"fmt\"; \"os\"; \"testing\")\nvar _, _ = fmt.Print, os.Exit\n{source}\n"
        ),
    );
    project
}

#[test]
fn neither_test_main_nor_a_process_for_each_test_hides_a_failure() {
    let project = with_go(
        r#"var isTaken bool
        func TestMain(m *testing.M) { fmt.Print("loading... "); os.Exit(m.Run()) }
        func TestAFirst(t *testing.T) { t.Run("x", func(t *testing.T) { t.Error("wrong") }); t.Run("y", func(*testing.T) { go panic("oh"); select {} }) }
        func TestBTakes(t *testing.T) { isTaken = true }
        func TestCNeeds(t *testing.T) { if isTaken { t.Fail() } }"#,
    );
    let in_package = |name: &str, source: &str| {
        project
            .write(&format!("{name}/a_test.go"), &format!("package {name}\nimport \"testing\"\n{source}\n"));
    };
    in_package("ordinary", "func TestMain(t *testing.T) { t.Fail() }");
    in_package("silent", "func TestMain(*testing.M) { println(\"PASS\") }\nfunc TestNever(*testing.T) {}");
    project
        .run("gate --retries 0 --report-dir out")
        .exits(1)
        .says("TestCNeeds fails among the others, and not alone");
    assert_eq!(
        project.statuses("out").join(", "),
        "fail TestAFirst, fail TestAFirst/x, fail TestAFirst/y, pass TestBTakes, pass TestCNeeds, \
         fail ordinary.TestMain, skip silent.TestNever, fail (together)"
    );
    project.run("gate -a 'TestB*,TestC*' -d '(together)'").exits(0).omits("matches nothing");
    project.run("gate -a 'TestB*,TestC*' --shard 1/2").exits(1).says("(together)");
    project.run("gate -a 'TestB*,TestC*' --shard 2/2").exits(0);
    project.write("untested/u.go", "package untested\nfunc F() int { return `x` }\n");
    project.run("gate").exits(2).says("u.go:2");
}

#[test]
fn a_denied_subtest_does_not_run() {
    let project = with_go(
        r#"func TestA(t *testing.T) {
            for _, name := range []string{"a", "ab", "abc", "b.c", "bxc", "in/x", "in/xy", "slow1", "slo"} {
                t.Run(name, func(t *testing.T) { fmt.Println("ran", t.Name()) })
            }
        }"#,
    );
    project.write(
        "expectations/k.expect",
        &["ab", "b.c", "in/x", "slow*"].map(|it| format!("deny s TestA/{it} # why\n")).concat(),
    );
    let ran = || {
        let output = project.test("out", "TestA").output;
        Vec::from_iter(output.lines().filter_map(|line| line.strip_prefix("ran TestA/"))).join(" ")
    };
    project.run("gate --report-dir out").exits(0).omits("matches nothing");
    assert_eq!(ran(), "a abc bxc in/xy slo");
    project.write("expectations/k.expect", "");
    project.run("gate -a TestA/bxc --report-dir out").exits(0);
    assert_eq!(ran(), "bxc");
}

#[test]
fn a_blessed_parent_that_has_logged_excuses_no_later_subtest() {
    let source = |names| {
        format!(
            "func TestA(t *testing.T) {{ t.Log(\"hello\"); for _, name := range []string{{{names}}} {{ t.Run(name, (*testing.T).Fail) }} }}"
        )
    };
    let project = with_go(&source("\"old\""));
    project.run("gate --bless").exits(0);
    project.write("m_test.go", &with_go(&source("\"old\", \"new\"")).read("m_test.go"));
    project.run("gate --report-dir out").exits(1);
    assert_eq!(project.findings("out"), ["still failing TestA", "new! TestA/new", "still failing TestA/old"]);

    let project = with_go("func TestA(t *testing.T) { t.Error(`known`) }");
    project.run("gate --bless").exits(0);
    project.write("m_test.go", &project.read("m_test.go").replace("t.Error", "t.Error(`new`); t.Error"));
    project.run("gate").exits(1).says("regressed  TestA");
}

#[test]
fn go_test_through_kernbed_leaves_a_profile_with_its_counts() {
    let project = Project::new("");
    project.write("go.mod", "module example.org/m\ngo 1.19\n");
    project.write("m.go", "package m\nfunc Used() int { return 1 }\nfunc Unused() int { return 2 }\n");
    project.write("m_test.go", "package m\nimport \"testing\"\nfunc TestUsed(t *testing.T) { Used() }\n");
    on_host(
        project.path(),
        "go test -exec 'kernbed run --' -coverprofile=c.out && go tool cover -func=c.out | xargs",
    )
    .exits(0)
    .says("Used 100.0%")
    .says("Unused 0.0%");
}

/// The verdict of each test and subtest, by its name in kernbed, from the output of `go test -json`.
fn verdicts_of_go(events: &str) -> BTreeMap<String, String> {
    let verdict = |line: &str| {
        let event: serde_json::Value = serde_json::from_str(line).ok()?;
        let action = event["Action"].as_str().filter(|action| ["pass", "fail", "skip"].contains(action))?;
        let folders = event["Package"].as_str()?.split('/').skip(3);
        let name = folders.chain([event["Test"].as_str()?]).collect::<Vec<_>>().join(".");
        Some((name, action.to_owned()))
    };
    events.lines().filter_map(verdict).collect()
}

#[test]
#[ignore = "full: cilium_ebpf"]
fn cilium_ebpf_gets_the_verdicts_that_go_test_gives_on_two_kernels() {
    let project = Project::new("");
    let CiliumEbpf { go_path, source } = cilium_ebpf(project.path());
    for kernel in ["apt:6.1", "apt:6.12"] {
        let mut go = scrubbed("go");
        go.args(["test", "-json", "-vet=off", "-exec", &format!("{KERNBED} run -k {kernel} --"), "./..."]);
        go.env("GO111MODULE", "off").env("GOPATH", &go_path).env("CGO_ENABLED", "0");
        let theirs = verdicts_of_go(&output(go.current_dir(&source)).stdout);

        output(kernbed(&["gate", "-k", kernel, "--report-dir", "out"]).current_dir(project.path()));
        let lines = project.statuses("out");
        let ours = lines
            .iter()
            .map(|line| line.split_once(' ').unwrap())
            .map(|(status, name)| (name.into(), status.into()));
        let ours: BTreeMap<String, String> = ours.collect();
        let differing = ours.keys().chain(theirs.keys()).filter(|name| ours.get(*name) != theirs.get(*name));
        let differing: Vec<_> = differing.map(|name| (name, ours.get(name), theirs.get(name))).collect();
        assert!(differing.is_empty() && ours.len() > 500, "on {kernel}, of {}: {differing:?}", ours.len());
        let count = |status| ours.values().filter(|found| *found == status).count();
        println!(
            "on {kernel}, {} passes, {} failures and {} skips agree",
            count("pass"),
            count("fail"),
            count("skip")
        );
    }
}

#[test]
fn a_test_with_a_denied_subtest_still_runs_among_the_others() {
    let project = Project::new("[suites.s]\nkind = \"go\"\n");
    project.write("go.mod", "module m\ngo 1.18\n");
    project.write(
        "m_test.go",
        "package m\nimport \"testing\"\nvar isSpoilt bool\nfunc TestA(t *testing.T) { isSpoilt = true }\n\
         func TestB(t *testing.T) { t.Run(\"slow\", func(*testing.T) { panic(0) }); t.Run(\"b\", func(t *testing.T) { if isSpoilt { t.Fail() } }) }\n",
    );
    project
        .run("gate -k apt:6.12 -d TestB/slow")
        .exits(1)
        .says("TestB fails among the others")
        .omits("panic");
}

#[test]
fn the_flags_for_tests_in_goflags_take_effect_or_are_refused() {
    let project = Project::new("[suites.s]\nkind = \"go\"\n");
    project.write("go.mod", "module m\ngo 1.18\n");
    project.write("m_test.go", "package m\nimport \"testing\"\nvar runs int\nfunc TestA(t *testing.T) { if runs++; runs > 1 { t.Fatal(\"again\") } }\n");
    let gate = |flags| output(project.command("gate -k apt:6.12 --retries 0").env("GOFLAGS", flags));
    gate("-count=2").exits(1).says("again");
    gate("-exec=sudo").exits(2).says("GOFLAGS has -exec=sudo");
    gate("-run=B").exits(2).says("GOFLAGS has -run=B");
}

#[test]
fn neither_subtests_that_all_skip_nor_a_flaky_neighbour_nor_another_fatal_error_is_green() {
    let project = Project::new("[suites.s]\nkind = \"go\"\n");
    project.write("go.mod", "module m\ngo 1.18\n");
    let gate = |tests: &str, flags| {
        project.write(
            "m_test.go",
            &format!("package m\nimport (\"log\"; \"testing\")\nvar spoilt, _ = false, log.Fatal\n{tests}\n"),
        );
        project.run(&format!("gate -k apt:6.12 {flags}"))
    };
    gate(r#"func TestA(t *testing.T) { t.Run("a", func(t *testing.T) { t.Skip() }) }"#, "").exits(3);
    let fatal = |words| format!("func TestA(t *testing.T) {{ log.Fatal({words:?}) }}");
    gate(&fatal("unsupported"), "--bless").exits(0);
    gate(&fatal("corrupt"), "--retries 0").exits(1).says("corrupt (the known failure");
    std::fs::remove_dir_all(project.path().join("expectations")).unwrap();
    project.write("expectations/all.expect", "flaky s *TestA # known\n");
    gate(
        "func TestA(t *testing.T) { spoilt = true }\nfunc TestB(t *testing.T) { if spoilt { t.Error(`why`) } }\n\
         func TestC(t *testing.T) { if spoilt { log.Fatal() } }",
        "--report-dir out",
    )
    .exits(1)
    .says("TestB fails among the others");
    // So a known failure of TestB would excuse neither the end of the process, nor another message.
    let failures = project.test("out", "(together)").failures;
    assert_eq!([&failures[1].message, &failures[2].message], ["it exited with status 1", "m_test.go:5: why"]);
}

#[test]
fn a_flaky_entry_excuses_no_other_test_and_no_result_that_is_gone() {
    let project = Project::new("vm.rw = [\".\"]\n[suites.s]\nkind = \"go\"\n");
    project.write("go.mod", "module m\ngo 1.18\n");
    // Each `once` is true one time after its file has been written.
    let source = r#"package m
        import ("os"; "testing")
        var hasRun bool
        func once(name string) bool { return os.Remove(name) == nil }
        func TestA(t *testing.T) {
            if once("flakes") { t.FailNow() }
            t.Run("stays", func(*testing.T) {}); t.Run("goes", func(*testing.T) {})
            hasRun = true
        }
        func TestB(t *testing.T) { if hasRun && once("spoils") { t.Fail() } }"#;
    project.write("m_test.go", source);
    project.run("gate -k apt:6.12 --bless").exits(0);
    project.write("expectations/all.expect", "flaky s TestA # at times\n");
    project.write("m_test.go", &source.replace(r#"t.Run("goes", func(*testing.T) {})"#, ""));
    ["flakes", "spoils"].iter().for_each(|name| project.write(name, ""));
    project.run("gate -k apt:6.12 --report-dir out").exits(1);
    assert_eq!(project.findings("out"), ["new! (together)", "flaky TestA", "vanished! TestA/goes"]);
}

#[test]
fn a_test_has_not_ended_while_a_process_of_its_holds_its_output() {
    let project = Project::new("[suites.s]\nkind = \"go\"\ntimeout = 4\n");
    project.write("go.mod", "module m\ngo 1.18\n");
    project.write(
        "m_test.go",
        r#"package m
        import ("os"; "os/exec"; "testing")
        func TestHolds(*testing.T) { it := exec.Command("sleep", "1000"); it.Stdout = os.Stdout; it.Start() }
        func TestLetsGo(*testing.T) { exec.Command("sleep", "1000").Start() }"#,
    );
    project.run("gate -k apt:6.12 --retries 0 --report-dir out").exits(1);
    assert_eq!(project.statuses("out"), ["timeout TestHolds", "pass TestLetsGo"]);
}

#[test]
#[ignore = "full: one_package"]
fn what_one_package_leaves_in_the_kernel_for_the_next_is_seen() {
    let project = with_go("var _ testing.T");
    let with_test = |package: &str, body: &str| {
        let source =
            format!("package p\nimport (\"syscall\"; \"testing\")\nfunc Test(t *testing.T) {{ {body} }}\n");
        project.write(&format!("{package}/a_test.go"), &source);
    };
    // By their names, the second package's test comes first.
    with_test("a", r#"syscall.Mkdir("/dev/taken", 0)"#);
    with_test("a-b", r#"if syscall.Access("/dev/taken", 0) == nil { t.Fail() }"#);
    project.run("gate -j 1").exits(1).says("a-b.Test fails among the others");
}

#[test]
fn a_known_failure_hides_neither_what_spoils_it_nor_what_it_spoils() {
    let project = with_go(
        r#"var spoilt = map[string]bool{}
        func spoil(what string) { _, err := os.Stat(what); spoilt[what] = err == nil }
        func TestA(t *testing.T) { spoil("row") }
        func TestB(t *testing.T) { t.Run("known", func(t *testing.T) { t.Error("old") }); t.Run("row", func(t *testing.T) { if spoilt["row"] { t.Fail() } }) }
        func TestC(t *testing.T) { spoil("later"); t.Error("old") }
        func TestD(t *testing.T) { panic(fmt.Sprint("old")) }
        func TestE(t *testing.T) { if spoilt["later"] { t.Fail() } }"#,
    );
    project.run("gate --retries 0 --bless").exits(0).omits("(together)");
    project.write("row", "");
    project.run("gate --retries 0 --shard 1/2").exits(1).says("TestB/row fails among the others");
    project.write("later", "");
    project.run("gate --retries 0 -d TestA").exits(1).says("TestE fails among the others");
}

#[test]
fn a_known_failure_that_moves_to_another_check_has_regressed() {
    let project = with_go(
        "func open(name string) error { if _, err := os.Stat(name); err != nil { return os.ErrInvalid }; return nil }
        func TestA(t *testing.T) {\nerr := open(\"first\")\nif err != nil {\nt.Fatal(err)\n}\nerr = open(\"second\")\nif err != nil {\nt.Fatal(err)\n}\n}",
    );
    project.write("first", "");
    project.run("gate --retries 0 -d '(together)' --bless").exits(0);
    std::fs::remove_file(project.path().join("first")).unwrap();
    project
        .run("gate --retries 0 -d '(together)'")
        .exits(1)
        .says("invalid argument, in `err := open(\"first\") ");
}

#[test]
fn the_order_of_a_known_failures_messages_does_not_matter() {
    let rows = |rows| {
        format!(
            "var rows = []string{{{rows}}}\nfunc TestA(t *testing.T) {{ for _, row := range rows {{ t.Error(row) }} }}"
        )
    };
    let [blessed, later] = [r#""load", "attach""#, r#""attach", "load""#].map(|order| with_go(&rows(order)));
    blessed.run("gate --retries 0 --bless").exits(0);
    blessed.write("m_test.go", &later.read("m_test.go"));
    blessed.run("gate").exits(0);
}

#[test]
fn a_package_runs_once_as_under_a_plain_go_test() {
    let project = with_go(
        r#"func TestA(t *testing.T) { if !testing.Verbose() && len(os.Args) == 2 { t.Fail(); fmt.Println() } }"#,
    );
    project.run("gate").exits(1).says("TestA fails among the others");
}
