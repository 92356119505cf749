//! `kernbed init`, and the gate on the settings that it writes.

use kernbed_fixtures::sh;

use crate::own_modules::copy_toy;
use crate::project::Project;
use crate::workflows::lint;

const WORKFLOW: &str = ".github/workflows/kernbed.yml";
const PROGRAMS: &str = r#"
__attribute__((section("socket"))) int sound(void *ctx) { return 0; }
__attribute__((section("socket"))) int wild(void *ctx) { return *(volatile int *)8; }
"#;

/// Compiles `NAME.bpf.o` in `folder` of `project`. It has the program `sound`, which loads, and `wild`, which does not.
pub fn add_object(project: &Project, folder: &str, name: &str) {
    project.write(&format!("{folder}/{name}.bpf.c"), PROGRAMS);
    let compile = r#"clang=${KERNBED_CLANG:-$(ls /usr/bin/clang /usr/bin/clang-[0-9]* 2> /dev/null | tail -n1)}
        "$clang" -g -O2 -target bpf -c "$1.bpf.c" -o "$1.bpf.o"; rm "$1.bpf.c""#;
    sh(project.path().join(folder), compile, &[name.as_ref()]);
}

/// Runs `init` and the gate on one kernel, and gives each test's status.
#[track_caller]
fn init_and_gate(project: &Project, found: &str) -> Vec<String> {
    project.run("init -k apt:6.12").exits(0).says(found).says("wrote kernbed.toml");
    lint(project);
    project.run("gate --report-dir out").exits(1);
    project.statuses("out")
}

#[test]
fn go_tests_get_a_verdict_each() {
    let project = Project::without_settings();
    project.write("go.mod", "module example.org/m\ngo 1.19\n");
    let tests = "func TestPasses(*testing.T) {}\nfunc TestFails(t *testing.T) { t.Fail() }";
    project.write("m_test.go", &format!("package m\nimport \"testing\"\n{tests}\n"));
    project.write("vendor/other/go.mod", "module example.org/other\n");
    project.write("vendor/other/o_test.go", "");
    project.run("init --git https://example.org/k").exits(0).omits("vendor");
    sh(project.path(), "rm -r kernbed.toml .github vendor", &[]);
    let mut statuses = init_and_gate(&project, "found Go tests\n");
    statuses.sort();
    assert_eq!(statuses, ["fail TestFails", "pass TestPasses"]);
    assert!(project.read(WORKFLOW).contains("go-version-file: \"go.mod\""));
}

#[test]
#[ignore = "full: pytests_tests"]
fn pytests_tests_get_a_verdict_each() {
    let project = Project::without_settings();
    project.write("tests/test_it.py", "def test_a_passes(): pass\ndef test_b_fails(): assert False\n");
    project.write("requirements.txt", "");
    sh(project.path(), "/usr/bin/python3 -m venv --system-site-packages --without-pip .venv", &[]);
    assert_eq!(
        init_and_gate(&project, "found tests for pytest"),
        ["pass tests.test_it::test_a_passes", "fail tests.test_it::test_b_fails"]
    );
    assert!(project.read(WORKFLOW).contains(".venv/bin/python -m pip install pytest -r requirements.txt\n"));
}

#[test]
fn each_program_in_a_folder_of_objects_gets_a_verdict_on_both_default_kernels() {
    let project = Project::without_settings();
    add_object(&project, "my \"objects\"", "tool");
    project.write("my \"objects\"/native.o", "no BPF");
    project.run("init").exits(0).says("found BPF programs in my \"objects\"/").says("kernbed gate");
    lint(&project);
    project.run("gate --report-dir out").exits(1);
    assert_eq!(project.statuses("out"), ["fail tool", "pass tool/sound", "fail tool/wild"].repeat(2));
    let kernels: Vec<_> = project.runs("out").into_iter().map(|run| run.kernel.spec).collect();
    assert_eq!(kernels, ["apt:6.1", "apt:6.12"]);
}

#[test]
fn objects_that_make_builds_are_built_for_each_suite_that_may_load_them() {
    let project = Project::without_settings();
    sh(
        project.path(),
        "git init -q; echo /build > .gitignore; touch Makefile a.bpf.c go.mod a_test.go test_a.py",
        &[],
    );
    project.run("init").exits(0).says("note: there is no BPF object yet");
    sh(project.path(), "rm -r kernbed.toml .github", &[]);
    add_object(&project, "build", "tool");
    project.run("init").exits(0).says("add what else the Makefile needs").omits("no BPF object yet");
    assert_eq!(project.read("kernbed.toml").matches("build = [\"make\"]\n").count(), 3);
}

#[test]
#[ignore = "full: its_scripts_get"]
fn a_module_is_built_and_loaded_and_its_scripts_get_a_verdict_each() {
    let project = Project::without_settings();
    copy_toy(project.path());
    project.write("Kbuild", "obj-m := toy.o\n");
    project.write("tests/present.sh", "#!/bin/sh\ntest -e /proc/toy\n");
    project.write("tests/library.sh", "exit 1\n");
    project.write("test_warning.sh", "#!/bin/sh\necho warn > /proc/toy\n");
    let mut statuses = init_and_gate(&project, "found a module that must load: .");
    statuses.sort();
    assert_eq!(statuses, ["fail test_warning.sh", "pass loads", "pass tests.present.sh"]);
}

#[test]
fn cargos_tests_get_a_verdict_each() {
    let project = Project::without_settings();
    project.write("Cargo.toml", "[package]\nname = \"m\"\nedition = \"2021\"\n");
    project.write("other/Cargo.toml", "[dependencies]\nkernbed-vm.path = \"nowhere\"\n");
    project.write("src/lib.rs", "#[test] fn a_passes() {}\n#[test] fn b_fails() { panic!() }\n");
    assert_eq!(init_and_gate(&project, "found Cargo's tests"), ["pass a_passes", "fail b_fails"]);
}

#[test]
fn a_crate_of_kernbed_tests_is_told_that_its_plain_tests_need_another_suite() {
    let project = Project::without_settings();
    project.write("Cargo.toml", "[dev-dependencies.kernbed]\npath = \"nowhere\"\n");
    project
        .run("init")
        .exits(0)
        .says("found kernbed tests")
        .says("note: a plain #[test] needs a second suite");
}

#[test]
fn init_overwrites_nothing_and_writes_nothing_where_it_finds_no_tests() {
    let project = Project::without_settings();
    project
        .run("init")
        .exits(2)
        .says("there are no tests that kernbed knows in")
        .says("kernbed gate -- COMMAND");
    project.run("init nowhere").exits(2).says("there is no folder");
    assert_eq!(sh(project.path(), "ls -A", &[]), "");

    project.write("test_it.py", "");
    project.write("kernbed.toml", "# mine\n");
    project.run("init").exits(0).says("kept kernbed.toml").says(&format!("wrote {WORKFLOW}"));
    project.write(WORKFLOW, "# mine too\n");
    project.run("init").exits(0).omits("wrote");
    assert_eq!([project.read("kernbed.toml"), project.read(WORKFLOW)], ["# mine\n", "# mine too\n"]);
}

#[test]
fn the_workflow_of_a_subfolder_lies_at_the_top_of_its_repository() {
    let project = Project::without_settings();
    sh(project.path(), "git init -q", &[]);
    project.write("tools/one/test_it.py", "");
    project.run("init tools/one").exits(0);
    assert!(project.read("tools/one/kernbed.toml").contains("kind = \"pytest\""));
    assert!(project.read(WORKFLOW).contains("working-directory: \"tools/one\""));
    lint(&project);
}

#[test]
fn scripts_get_patterns_and_their_runners_and_what_is_left_out_is_said() {
    let project = Project::without_settings();
    for file in ["a/tests/test-a.sh", "b/tests/test-b.sh", "lib/own/tests/test-c.sh"] {
        project.write(file, "ALL_TESTS=one\n");
    }
    for file in [
        "lib/testing/test_runner.sh",
        "lib/own/tests/test_runner.sh",
        "run_tests.sh",
        "tests/x.sh",
        "tests/setup.sh",
    ] {
        project.write(file, "#!/bin/sh\n");
    }
    for file in ["tests/y.bats", "c/tool.bpf.c", "rust/Cargo.toml", "rust/src/own.bpf.c"] {
        project.write(file, "");
    }
    project.write("CMakeLists.txt", "add_test(NAME a COMMAND true)\n");
    project
        .run("init -k apt:6.12")
        .exits(0)
        .says("found 2 test scripts, which lib/testing/test_runner.sh runs")
        .says("left out rust/src/own.bpf.c: a crate's build script")
        .says("left out tests/setup.sh: by their names they serve the tests")
        .says("left out run_tests.sh: by their names they run the other tests")
        .says("left out CMakeLists.txt: there is no build folder");
    let settings = project.read("kernbed.toml");
    for part in [
        "objects = [\"c/*.bpf.c\"]",
        "programs = [\"!tests/setup.sh\", \"tests/*.sh\"]\n\n",
        "programs = [\"*/tests/*.sh\"]\ncommand = [\"./lib/testing/test_runner.sh\"]\n\n",
        "command = [\"./lib/own/tests/test_runner.sh\"]\ndir = \"lib/own/tests\"\n",
        "programs = [\"tests/*.bats\"]\ncommand = [\"bats\", \"--tap\"]\n",
    ] {
        assert!(settings.contains(part), "{part} in {settings}");
    }
}

#[test]
#[ignore = "full: build_folders"]
fn build_folders_of_cmake_and_meson_get_the_verdicts_of_their_own_runners() {
    let project = Project::without_settings();
    project.write("ends", "#!/bin/sh\ntest -d /dev/.kernbed && exit $1\n");
    project.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.16)\nproject(p NONE)\nenable_testing()\nset(ends ${CMAKE_SOURCE_DIR}/ends)
        add_test(c+pass ${ends} 0)\nadd_test(c_fail ${ends} 1)\nadd_test(c_skip ${ends} 9)\nadd_test(c_must_fail ${ends} 0)
        set_tests_properties(c_skip PROPERTIES SKIP_RETURN_CODE 9)\nset_tests_properties(c_must_fail PROPERTIES WILL_FAIL ON)\n",
    );
    project.write(
        "meson.build",
        "project('p')\nends = find_program('./ends')\ntest('m pass', ends, args: '0')\ntest('m_skip', ends, args: '77')
        test('m_must_fail', ends, args: '0', should_fail: true)\n",
    );
    sh(project.path(), "cmake -B by-cmake; meson setup by-meson", &[]);
    let statuses = init_and_gate(&project, "found the tests that meson lists in by-meson/").join(", ");
    assert_eq!(
        statuses,
        "pass c+pass, fail c_fail, fail c_must_fail, skip c_skip, pass m pass, fail m_must_fail, skip m_skip"
    );
}

#[test]
#[ignore = "full: build_folders"]
fn build_folders_fail_where_their_own_runners_would_and_an_excuse_covers_one_way_to_fail() {
    let project = Project::new(
        "[suites.c]\nkind = \"ctest\"\ndir = \"c\"\n[suites.m]\nkind = \"meson\"\ndir = \"m\"\n",
    );
    project.write("does", "#!/bin/sh\n. \"$(dirname \"$0\")/$1.sh\"\n");
    project.write(
        "CMakeLists.txt",
        "cmake_minimum_required(VERSION 3.16)\nproject(p C)\nenable_testing()\nadd_executable(t t.c)\nadd_test(c_built t)
        foreach(name checks makes dies hangs says spoils needs)\nadd_test(${name} ${CMAKE_SOURCE_DIR}/does ${name})\nendforeach()
        set_tests_properties(checks PROPERTIES DEPENDS makes)\nset_tests_properties(hangs PROPERTIES TIMEOUT 3)\n",
    );
    project.write(
        "meson.build",
        "project('p', 'c')\ntest('built', executable('t', 't.c'))\ntest('m_hangs', find_program('./does'), args: 'hangs', timeout: 3)
        test('m_says', find_program('./does'), args: 'says')\ntest('m_tap', find_program('./does'), args: 'tap', protocol: 'tap')\n",
    );
    let write = |scripts: &[[&str; 2]]| {
        scripts.iter().for_each(|[name, text]| project.write(&format!("{name}.sh"), text))
    };
    write(&[
        ["checks", "test -e /tmp/made"],
        ["makes", "touch /tmp/made"],
        ["spoils", ""],
        ["needs", "test ! -e /tmp/spoilt"],
    ]);
    write(&[["says", "echo no map; exit 1"], ["dies", "echo FAIL; exit 1"], ["hangs", "echo FAIL; exit 1"]]);
    write(&[["tap", "echo 1..2; echo not ok 1 load; echo ok 2 attach"]]);
    project.write("t.c", "int main(void) { return 0; }\n");
    sh(project.path(), "cmake -B c; meson setup m", &[]);
    project.run("gate -k apt:6.12 --bless --report-dir out").exits(0);
    assert_eq!(
        project.statuses("out").join(", "),
        "pass c_built, pass checks, fail dies, fail hangs, pass makes, pass needs, fail says, pass spoils, pass built, fail m_hangs, fail m_says, fail m_tap"
    );

    write(&[
        ["dies", "echo FAIL; kill -SEGV $$"],
        ["hangs", "echo FAIL; exec sleep 99"],
        ["says", "echo no program; exit 1"],
        ["tap", "echo 1..2; echo ok 1 load; echo not ok 2 attach"],
        ["spoils", "touch /tmp/spoilt"],
    ]);
    project.write("t.c", "int main(void) { return 1; }\n");
    let ran = project.run("gate -k apt:6.12");
    ran.exits(1).says("needs fails among the others");
    ["c_built", "dies", "hangs", "says", "built", "m_hangs", "m_says", "m_tap"]
        .iter()
        .for_each(|name| _ = ran.says(&format!("regressed        {name} ")));
}
