//! kernbed beside the kernel's own tools for BPF, `test_progs` and `veristat`.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use kernbed_fixtures::{KERNEL, debian, linux, output, projects, sh};
use kernbed_results::{Run, Status};

use crate::project::Project;
use crate::verify::{cases, results, verify};
use crate::{BUILD_DIR, kernbed, scratch, text};

/// The SHA-256 of a line for each of 1,700 cases of Linux 6.12.122, with the verdict that its test_progs gave.
const RECORDED_VERDICTS: &str = "a6549dc3534bc2521a8dd27530dfd45d78c73feef56487a8c87a2da5e942618c";

/// For each object of `run`, the tests of the `test_progs` in `built` that may run it. Several objects may be run by
/// one test, whose name is then not theirs.
fn tests_that_run<'a>(run: &'a Run, built: &Path) -> BTreeMap<&'a String, Vec<String>> {
    let runners = sh(built, r"grep -lE 'RUN_TESTS\(|run_tests_aux' prog_tests/*.c", &[]);
    let mut tests_of = BTreeMap::new();
    for source in runners.lines().map(|runner| fs::read_to_string(built.join(runner)).unwrap()) {
        let tests = source.lines().filter_map(|line| {
            line.strip_prefix("void ")?.trim_start_matches("serial_").strip_prefix("test_")?.split('(').next()
        });
        let tests: Vec<_> = tests.map(str::to_owned).collect();
        for object in run.tests.iter().map(|test| &test.name) {
            let calls = [format!("RUN_TESTS({object})"), format!("RUN({object})")];
            if tests.contains(object) && object.starts_with("verifier_") {
                tests_of.insert(object, vec![object.clone()]);
            } else if calls.iter().any(|call| source.contains(call)) {
                tests_of.insert(object, tests.clone());
            }
        }
    }
    tests_of
}

pub fn word(status: Status) -> &'static str {
    match status {
        Status::Pass => "pass",
        Status::Skip => "skip",
        _ => "fail",
    }
}

/// Each test's and case's name with its verdict, from the lines that `test_progs` prints before its error logs.
pub fn printed_by_test_progs(printed: &str) -> Vec<(&str, &str, &str)> {
    let lines = printed.lines().take_while(|line| *line != "All error logs:");
    let case = |line| {
        let (name, verdict) =
            str::strip_prefix(line, '#')?.split_once(' ')?.1.trim_start().rsplit_once(':')?;
        let verdict = [("OK", "pass"), ("SKIP", "skip"), ("FAIL", "fail")]
            .into_iter()
            .find(|(printed, _)| *printed == verdict)?
            .1;
        name.split_once('/').map(|(test, case)| (test, case, verdict))
    };
    lines.filter_map(case).collect()
}

#[test]
#[ignore = "full: verifier_cases"]
fn verifier_cases_of_linux_get_the_verdicts_that_test_progs_gives() {
    let (dir, tree, built) = (scratch(), linux::source(BUILD_DIR), linux::test_progs(BUILD_DIR));
    let kernel = linux::kernel_of(&tree);
    verify(dir.path(), &["-k", &kernel, "--tree", text(&tree), "-j2"]).exits(1).omits("going on without");
    let run = results(dir.path());
    assert!(run.faults.is_empty() && run.tests.iter().all(|test| !test.subtests.is_empty()));

    let tests_of = tests_that_run(&run, &built);
    let all: BTreeSet<_> = tests_of.values().flatten().cloned().collect();
    let script = "echo 0 > /proc/sys/kernel/unprivileged_bpf_disabled; ./test_progs -j2 -a @\"$0\"";
    let names = dir.path().join("names");
    fs::write(&names, Vec::from_iter(all).join("\n") + "\n").unwrap();
    let theirs =
        output(kernbed(&["run", "-k", &kernel, "--", "sh", "-c", script, text(&names)]).current_dir(&built));
    theirs.says("Summary: ");
    let mut theirs = printed_by_test_progs(&theirs.stdout);

    let (mut differences, mut agreed, mut unchecked) = (Vec::new(), 0, 0);
    for test in &run.tests {
        for case in &test.subtests {
            let found = theirs.iter().position(|(name, own, _)| {
                tests_of[&test.name].iter().any(|test| test == name) && *own == case.name
            });
            match found.map(|at| theirs.remove(at).2) {
                Some(verdict) if verdict == word(case.status) => agreed += 1,
                Some("pass")
                    if case.status == Status::Skip
                        && case.reason.as_ref().unwrap().contains("fills this file's maps") =>
                {
                    unchecked += 1
                }
                other => differences.push(format!(
                    "{}/{}: {:?}, and test_progs has {other:?}",
                    test.name, case.name, case.status
                )),
            }
        }
    }
    println!(
        "{agreed} cases of {} files agree with test_progs; {unchecked} more need its C code",
        run.tests.len()
    );
    assert_eq!(differences, [""; 0]);
    assert!(agreed > 2000 && theirs.iter().all(|(test, ..)| !test.starts_with("verifier_")), "{theirs:?}");

    // The record is of 91 files, and only its checksum is kept, as the names are the kernel's text.
    if kernel == "apt:6.12.122:generic" {
        let unrecorded = ["array_access", "kfunc_prog_types", "mtu", "value_ptr_arith"];
        let recorded = cases(&run).into_iter().filter(|(object, ..)| {
            object.strip_prefix("verifier_").is_some_and(|rest| !unrecorded.contains(&rest))
        });
        let lines: Vec<_> =
            recorded.map(|(object, case, status)| format!("{object}\t{case}\t{}\n", word(status))).collect();
        let count = |status| lines.iter().filter(|line| line.trim_end().ends_with(status)).count();
        assert_eq!(["pass", "fail", "skip"].map(count), [1692, 7, 1]);
        fs::write(dir.path().join("verdicts"), lines.concat()).unwrap();
        assert_eq!(sh(dir.path(), "sha256sum < verdicts | cut -c-64", &[]).trim(), RECORDED_VERDICTS);
        println!("all {} recorded verdicts agree", lines.len());
    }
}

/// Runs `tests` of the `test_progs` in `built` as a suite of the gate.
fn run_as_a_suite(built: &Path, kernel: &str, tests: &str) -> Run {
    let project = Project::new(&format!(
        "vm.kernel-args = [\"sysctl.kernel.unprivileged_bpf_disabled=0\"]\n\
         [suites.bpf]\nkind = \"test_progs\"\ncommand = [{:?}]\ntimeout = 900\n",
        built.join("test_progs")
    ));
    project.write("expectations/all.expect", "fail bpf * # spares the retries\n");
    project.run(&format!("gate -k {kernel} -a {tests} --report-dir out"));
    let run = project.runs("out").remove(0);
    assert_eq!((run.tests.len(), &run.error), (tests.split(',').count(), &None));
    run
}

fn assert_agrees_with_its_own_output(run: &Run, built: &Path, kernel: &str, tests: &str) {
    let unprivileged = "--kernel-arg=sysctl.kernel.unprivileged_bpf_disabled=0";
    let alone = ["run", "-k", kernel, unprivileged, "--", "./test_progs", "-a", tests];
    let printed = output(kernbed(&alone).current_dir(built)).stdout;
    let selected = cases(run).into_iter().filter(|(test, ..)| tests.split(',').any(|name| name == *test));
    let ours: BTreeSet<_> = selected.map(|(test, case, status)| (test, case, word(status))).collect();
    assert_eq!(ours, printed_by_test_progs(&printed).into_iter().collect());
    assert!(ours.iter().filter(|(.., verdict)| *verdict == "pass").count() > 5, "{ours:?}");
    println!("on {kernel}, {} subtests get the verdicts that test_progs prints", ours.len());
}

#[test]
#[ignore = "full: oldest_test_progs"]
fn oldest_test_progs_runs_as_a_suite() {
    let (tree, kernel) = (linux::tools_of(BUILD_DIR, "6.1", "bookworm"), "apt:6.1:generic");
    let built =
        linux::some_test_progs(BUILD_DIR, &tree, kernel, r"void test_(for_each|bpf_loop|module_attach)\(");
    let tests = "bpf_loop,for_each,module_attach";
    let run = run_as_a_suite(&built, kernel, tests);
    let statuses: Vec<_> = run.tests.iter().map(|test| test.status).collect();
    assert_eq!(statuses, [Status::Pass, Status::Pass, Status::Fail], "{:?}", run.tests);
    // The module is loaded, but Debian's kernel lacks CONFIG_FUNCTION_ERROR_INJECTION.
    assert!(run.tests[2].output.contains("bpf_testmod_test_read() is not modifiable"));
    assert_agrees_with_its_own_output(&run, &built, kernel, tests);
}

#[test]
#[ignore = "full: newest_cases"]
fn newest_cases_fail_only_where_their_own_test_progs_does_not_pass_them() {
    let (dir, tree) = (scratch(), linux::tools_of(BUILD_DIR, "7.3", "trixie-backports"));
    let kernel = "apt:trixie-backports/7.3:generic";
    let built = linux::some_test_progs(BUILD_DIR, &tree, kernel, r"RUN_TESTS\(|run_tests_aux");
    let silent = r#"#include <kernbed.h>
        SEC("syscall") __retval(0) __stdout("hello") int is_silent(void *ctx) { return 0; }"#;
    fs::write(dir.path().join("silent.c"), silent).unwrap();
    verify(dir.path(), &["-k", kernel, "silent.c"]).exits(1).says("\"hello\" is not in its stdout");

    verify(dir.path(), &["-k", kernel, "--tree", text(&tree), "-j2", "-w900"]).omits("going on without");
    let ours = results(dir.path());
    let count = |wanted| cases(&ours).iter().filter(|(.., status)| word(*status) == wanted).count();
    println!("{} cases pass, {} fail and {} skip", count("pass"), count("fail"), count("skip"));
    assert!(count("pass") > 3000);
    let unopened = ours.tests.iter().filter(|test| test.subtests.is_empty() && test.status.is_failure());
    assert_eq!(unopened.map(|test| (&test.name, &test.reason)).collect::<Vec<_>>(), []);

    let (tests_of, sample) = (tests_that_run(&ours, &built), "verifier_and,verifier_ref_tracking");
    let failed: Vec<_> = cases(&ours).into_iter().filter(|(.., status)| status.is_failure()).collect();
    let tests_of = |object: &str| &tests_of[&object.to_owned()];
    let mut wanted: BTreeSet<_> = sample.split(',').collect();
    wanted.extend(failed.iter().flat_map(|(object, ..)| tests_of(object)).map(String::as_str));
    let theirs = run_as_a_suite(&built, kernel, &Vec::from_iter(wanted).join(","));
    assert_agrees_with_its_own_output(&theirs, &built, kernel, sample);

    let theirs = cases(&theirs);
    let is_confirmed = |object: &str, case: &str| {
        let is_it = |test: &str, name: &str| name == case && tests_of(object).iter().any(|own| own == test);
        theirs.iter().any(|(test, name, status)| is_it(test, name) && *status != Status::Pass)
    };
    // The JIT takes a shorter instruction for a private stack in the first chunk of per-CPU memory. Whether that
    // has room varies from run to run, and test_progs fails these cases too when it has.
    let expects_a_long_move = |object: &str, case: &str| {
        let mut subtests =
            ours.tests.iter().filter(|test| test.name == object).flat_map(|test| &test.subtests);
        let reason =
            subtests.find(|subtest| subtest.name == case).and_then(|subtest| subtest.reason.as_ref());
        reason.is_some_and(|reason| reason.contains(r"movabsq\t$0x{{.*}}, %r9"))
    };
    let is_explained = |object, case| is_confirmed(object, case) || expects_a_long_move(object, case);
    let unconfirmed: Vec<_> = failed.iter().filter(|(object, case, _)| !is_explained(object, case)).collect();
    assert!(unconfirmed.is_empty(), "{unconfirmed:#?}");
}

#[test]
#[ignore = "full: libbpf_tools"]
fn libbpf_tools_get_the_verdicts_and_counts_that_veristat_gives() {
    let dir = scratch();
    let files = projects::libbpf_tools(dir.path());
    let files: Vec<_> = files.iter().map(String::as_str).collect();
    let ours = verify(dir.path(), &[&["-k", KERNEL, "--no-attach", "-d", "*/*/*"], &files[..]].concat());
    ours.exits(1);
    let run = results(dir.path());

    let veristat = linux::veristat(BUILD_DIR);
    let mut theirs = kernbed(&["run", "--", text(&veristat), "-o", "csv", "-e", "file,prog,verdict,insns"]);
    let printed = output(theirs.args(&files).current_dir(&dir)).exits(0).stdout.clone();
    let mut theirs: BTreeSet<_> = printed.lines().filter(|line| line.contains(".bpf.o,")).collect();

    let (mut agreed, mut placeholders, mut unsized_stacks, mut differences) = (0, 0, 0, Vec::new());
    for (object, program) in
        run.tests.iter().flat_map(|test| test.subtests.iter().map(move |case| (test, case)))
    {
        let verdict = if program.status == Status::Pass { "success" } else { "failure" };
        let instructions = program.verifier.map_or(0, |effort| effort.instructions);
        let line = format!("{}.bpf.o,{},{verdict},{instructions}", object.name, program.name);
        match (theirs.remove(&line[..]), program.status) {
            // veristat calls it a failure, though the kernel has never seen the program.
            (true, Status::Skip) if program.reason.as_ref().unwrap().contains("no real function") => {
                placeholders += 1
            }
            (true, Status::Pass | Status::Fail) => agreed += 1,
            // veristat gives a map of stacks no depth, and so cannot make it.
            (false, Status::Pass)
                if ["capable", "offcputime", "wakeuptime"].contains(&&object.name[..])
                    && theirs.remove(&format!("{}.bpf.o,{},failure,0", object.name, program.name)[..]) =>
            {
                unsized_stacks += 1
            }
            _ => differences.push((line, &program.reason)),
        }
    }
    println!(
        "in {} objects, {agreed} programs agree, {placeholders} have only a placeholder for a target, \
         and veristat cannot make the maps of {unsized_stacks}",
        files.len()
    );
    assert!(differences.is_empty() && theirs.is_empty(), "{differences:#?}, and veristat has {theirs:#?}");
    assert!(agreed > 200);
}

#[test]
#[ignore = "full: libbpf_tools"]
fn libbpf_tools_have_their_lines_verified_under_settings_and_one_has_a_bug_there() {
    let dir = scratch();
    debian::unpack("bookworm", "libbpf-tools", dir.path());
    let programs = sh(dir.path(), "find usr/sbin -type f", &[]);
    verify(dir.path(), &Vec::from_iter(["-k", KERNEL].into_iter().chain(programs.lines())))
        .exits(1)
        .says("key = inet->inet_saddr; (with --set targ_laddr_hist=1)");
    let run = results(dir.path());
    let loaded = || run.tests.iter().flat_map(|test| &test.subtests).flat_map(|case| &case.program);
    let (lines, unseen) =
        loaded().fold((0, 0), |sums, it| (sums.0 + it.lines as usize, sums.1 + it.unseen.len()));
    println!("{unseen} of {lines} lines are unseen, counting those that no setting opens");
    assert!(lines > 3000 && unseen * 50 <= lines);
}
