//! What `kernbed validate` makes of the lines and the tests of a change, on a small tree of Linux's form.
//!
//! Its kernel is one from apt, which has no counters. `linux_coverage.rs` has the tests of those.

use std::path::Path;

use kernbed_fixtures::{Ran, output, repository, sh, toy_module};

use crate::project::Project;
use crate::{BUILD_DIR, SmallKernel};

const COMMIT: &str = "git add .; git -c user.name=tests -c user.email=tests@localhost commit -qm";

struct Toy(Project);

impl Toy {
    fn new() -> Self {
        let project = Project::without_settings();
        let kernel = SmallKernel::new(project.path());
        let script = format!("mkdir linux; cd linux; bash \"$1\" \"$2\"; git init -qb main; {COMMIT} base");
        sh(project.path(), &script, &[&repository().join("ci/tests/cli/toy_linux.sh"), &kernel.tree]);
        Self(project)
    }

    fn run(&self, words: &str) -> Ran {
        output(self.0.command(words).env("KERNBED_CACHE", self.0.path().join("cache")))
    }

    /// Validates what `script` does to the last commit. No line is known to run, which the first flag accepts.
    fn validate(&self, script: &str, flags: &str) -> Ran {
        let tests = Path::new("tools/testing/selftests");
        sh(self.0.path(), &format!("cd linux; git reset -q --hard; git clean -fdq; {script}"), &[tests]);
        self.run(&format!("validate --tree linux --report-dir out --min-coverage 0 {flags}"))
    }
}

#[test]
fn a_change_is_built_under_the_options_that_it_needs_or_does_not_pass() {
    let toy = Toy::new();
    let breaks = |number: u32| format!("sed -i 's/now = {number};/this does not compile;/' kernel/sys.c");
    toy.validate(&breaks(2), "").exits(1).says("turning on CONFIG_COMPAT, for the change in kernel/sys.c");
    assert_eq!(toy.0.findings("out"), ["regressed! build"]);

    toy.validate(&format!("{}; {}; echo '#define A 1' >> kernel/sys.c", breaks(3), breaks(4)), "").exits(3);
    assert_eq!(
        toy.0.reach("out"),
        [
            "this does not compile; <- left out it needs CONFIG_TINY",
            "this does not compile; <- left out it stands under #ifdef DEBUG"
        ]
    );
    toy.validate("sed -i '/now = 4;/d' kernel/sys.c", "").exits(3).says("does not compile the changed code");

    // A bracket is code too.
    toy.validate("sed -i 's/now = 2;/&\\n}/' kernel/sys.c", "").exits(1);
    toy.validate("sed -i 's/now = 3;/&\\n}/' kernel/sys.c", "")
        .exits(3)
        .says("kernel/sys.c: it needs CONFIG_TINY");
    // The option that builds one branch hides the other.
    toy.validate(&format!("{}; sed -i 's/now = 2/now = 6/' kernel/sys.c", breaks(5)), "")
        .exits(1)
        .says("with every option off that the file can be built without");

    // The object that the first of these leaves in the build folder is no part of the second's kernel.
    let edit = "echo 'int more;' >> kernel/driver.c";
    toy.validate(edit, "")
        .exits(0)
        .says("picked the devices kselftests, as MAINTAINERS has kernel/driver.c under DRIVER");
    toy.0.write("off.config", "# CONFIG_DRIVER is not set\r\n");
    toy.run("validate --tree linux --fragment off.config")
        .exits(3)
        .says("kernel/driver.c: it needs CONFIG_DRIVER");
    toy.0.write("mistyped.config", "CONFIG_DRIVRE=y\n");
    toy.run("validate --tree linux --fragment mistyped.config").exits(2).says("do not take: CONFIG_DRIVRE=y");
}

#[test]
fn a_new_warning_fails_and_so_does_code_that_needs_an_option_on() {
    let toy = Toy::new();
    let warns = "echo 'char *warned = 1;' >> kernel/sys.c";
    toy.validate(warns, "")
        .exits(1)
        .says("it compiles with a new warning")
        .says("kernel/sys.c:20:16: warning: ");
    let uses_it_outside = r"sed -i 's/^\tint now = 1;/#ifdef CONFIG_PROC_FS\n\tint first = 1;\n#endif\n\tint now = first;/' kernel/sys.c";
    toy.validate(uses_it_outside, "").exits(1).says("first' undeclared").says("with every option off");
    toy.validate(&format!("{warns}; {COMMIT} Warn; sed -i '1i int first;' kernel/sys.c"), "").exits(0);
}

#[test]
fn programs_are_found_by_the_calls_that_lead_to_a_change_and_one_that_none_reaches_does_not_pass() {
    let toy = Toy::new();
    let script = format!(
        r"printf 'static int inner(void)\n{{\n\treturn 1;\n}}\nSYSCALL_DEFINE0(rare)\n{{\n\treturn inner();\n}}\n' >> kernel/sys.c
        printf '#!/bin/true\nrare()' > $1/unlisted/second.sh; {COMMIT} More; sed -i 's/return 1;/return 2;/' kernel/sys.c"
    );
    toy.validate(&script, "")
        .exits(0)
        .says("picked unlisted:second.sh, as it calls rare, which leads to inner");
    assert_eq!(toy.0.statuses("out"), ["pass unlisted:second.sh"; 2]);
    toy.run("validate --tree linux").exits(3).says("no test has reached the change");

    toy.0.write("linux/kernel/alone.c", "int alone;\n");
    let plan = toy.run("validate --tree linux --plan");
    plan.exits(0)
        .says("  unlisted:second, as it calls rare")
        .says("No test was found for:\n  kernel/alone.c\n")
        .omits("building");
    sh(toy.0.path(), "cd linux; git reset -q --hard; git clean -fdq; sed -i /driver/d kernel/Makefile", &[]);
    toy.run("validate --tree linux").exits(3).says("no test has reached the change");
}

#[test]
fn the_first_new_fault_ends_the_picked_tests_and_those_that_are_left_have_not_vanished() {
    let toy = Toy::new();
    let script = format!(
        r"printf '#!/bin/sh\necho 1..1; echo ok 1 a' | tee $1/times/first.sh > $1/times/second.sh; {COMMIT} More
        echo '; echo warn > /proc/toy' >> $1/times/first.sh"
    );
    toy.validate(&script, &format!("-j1 --module {:?}", toy_module(BUILD_DIR))).exits(1).says("1 not_run");
    assert_eq!(toy.0.findings("out"), ["regressed! times:first.sh"]);
}

#[test]
fn a_target_whose_library_is_missing_runs_in_part_and_names_the_package() {
    let toy = Toy::new();
    let makefile =
        r"printf 'all:\n\techo a.c:1:1: fatal error: fuse.h: No such file; false\n' > $1/times/Makefile";
    let script = format!("{makefile}; {COMMIT} Fuse; sed -i 's/now = 1/now = 0/' kernel/sys.c");
    toy.validate(&script, "")
        .exits(0)
        .says("this machine lacks fuse.h; install libfuse-dev")
        .says("pass    times:first.sh");
    let script = script.replace("fatal error: fuse.h", "error: broken");
    toy.validate(&script, "").exits(0).says("its build says: ").says("pass    times:first.sh");
}

#[test]
fn lines_that_are_not_known_to_have_run_count_against_the_minimum_in_every_report() {
    let toy = Toy::new();
    let edit = r"sed -i 's/return now;/return now + sizeof(\x22<\/script> ``` |\x22);/' kernel/sys.c";
    let ran = toy.validate(edit, "");
    ran.exits(0).says("picked the times kselftests, as the change is in the system call times");
    assert!(ran.stdout.ends_with("passed: nothing got worse; 0 of 1 changed line ran (1 not counted)\n"));
    assert_eq!(toy.0.validation("out").options, ["CONFIG_FOR_THE_TEST=y"]);

    toy.validate(edit, "--min-coverage 1").exits(1);
    let letter = toy.0.read("out/summary.txt");
    assert!(letter.lines().all(|line| line.chars().count() <= 72), "{letter}");
    let filters = vec![
        ("[0-9a-f]{12} base", "COMMIT base"),
        (r"release: 6\.12\..*", "release: RELEASE"),
        ("kvm|tcg", "NAME"),
    ];
    insta::with_settings!({ filters => filters }, { insta::assert_snapshot!(letter) });
    assert!(toy.0.read("out/summary.md").contains("\n````\n+++ kernel/sys.c\n"));
    assert!(toy.0.read("out/junit.xml").contains("which is less than 1%"));
    toy.run("report out --report-dir again").exits(1);
    assert_eq!(toy.0.read("again/report.html"), toy.0.read("out/report.html"));

    toy.validate(edit, "--min-coverage 101").exits(2).says("from 0 to 100");
    toy.validate(edit, "--kselftest time")
        .exits(2)
        .says("no kselftests called \"time\"")
        .says("such as times");
    toy.validate(edit, "--kunit 'no*'").exits(2).says("no KUnit suite that matches");
    toy.validate("echo '/* a remark */' >> kernel/sys.c", "--min-coverage 100")
        .exits(0)
        .says("picked a boot alone");
}

#[test]
fn a_test_that_a_change_adds_breaks_or_removes_is_seen() {
    let toy = Toy::new();
    toy.validate("echo '#!/bin/true' > $1/times/second.sh", "")
        .exits(0)
        .says("times:second.sh comes with the change: passes without the fix too")
        .omits("first.sh comes");
    toy.validate("echo '#!/bin/false' > $1/times/first.sh", "").exits(1);
    assert_eq!(toy.0.findings("out"), ["regressed! times:first.sh"]);
    toy.validate("mv $1/times/first.sh $1/times/other.sh", "").exits(1);
    assert_eq!(toy.0.findings("out"), ["vanished! times:first.sh", "new times:other.sh"]);
    toy.validate("rm -r $1/unlisted", "").exits(1);
    assert_eq!(toy.0.findings("out"), ["vanished! unlisted:first.sh"]);
    toy.validate("echo 'all: ; false' > $1/times/Makefile", "")
        .exits(1)
        .says("the kselftest target times does not build");
}

#[test]
fn a_series_may_mend_a_build_and_bring_its_tests_last() {
    let toy = Toy::new();
    let script = format!(
        "sed -i 's/now = 2;/broken;/' kernel/sys.c; {COMMIT} Break; sed -i 's/broken;/now = 2;/' kernel/sys.c; {COMMIT} Mend
        cp -r $1/unlisted $1/new; {COMMIT} Test"
    );
    toy.validate(&script, "--base HEAD~2 --each --kselftest new").exits(0).says("so it goes without them");
    assert_eq!(toy.0.statuses("out"), ["pass boot", "pass new:first.sh"]);
}

#[test]
#[ignore = "full: a_trees_targets"]
fn the_settings_and_bisect_name_a_trees_targets_too() {
    let toy = Toy::new();
    toy.0.write("kernbed.toml", "[suites.ours]\nkind = \"kselftest\"\ntargets = [\"devices\"]\n");
    toy.validate("sed -i 's/now = 1/now = 0/' kernel/sys.c", "").exits(0).omits("picked");
    assert_eq!(toy.0.statuses("out"), ["pass devices:first.sh"; 2]);
    toy.run("gate -k linux").exits(0).says("devices:first.sh");

    sh(toy.0.path().join("linux"), &format!("{COMMIT} later"), &[]);
    toy.run("bisect --tree linux --good HEAD~ --bad HEAD --kselftest times")
        .exits(2)
        .says("times:first.sh")
        .says("at the bad end, the test gives: pass");
}
