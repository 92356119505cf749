//! `--coverage` on real suites, which must come to the same verdicts with it.

use std::collections::BTreeSet;
use std::time::Instant;

use kernbed_fixtures::projects::cilium_ebpf;
use kernbed_fixtures::sh;
use kernbed_results::Coverage;

use super::{FILTER, compile, coverage_in};
use crate::arm64::cross;
use crate::plain_objects::PRELUDE;
use crate::project::{Project, own_suite};

const LOADER_IN_GO: &str = r#"package main
import "github.com/cilium/ebpf"
func main() {
    all, err := ebpf.LoadCollection("filter.o")
    if err == nil { _, _, err = all.Programs["filter"].Test(make([]byte, 64)) }
    if err != nil { panic(err) }
}
"#;

/// Runs the gate without and with `--coverage`. Each has made its snapshot before, with the test `first`.
fn covered_with_the_same_verdicts(project: &Project, flags: &str, first: &str) -> Coverage {
    let [(plain, before), (covered, after)] = ["", "--coverage"].map(|flag| {
        let gate = |more: &str| project.run(&format!("gate {flags} {flag} --retries 0 {more}"));
        gate(&format!("-a {first}")).exits(0);
        let start = Instant::now();
        gate("--report-dir out");
        // Go takes some subtests in a random order.
        (BTreeSet::from_iter(project.statuses("out")), start.elapsed())
    });
    let differing = Vec::from_iter(plain.symmetric_difference(&covered));
    assert!(differing.is_empty(), "{differing:?}");
    let coverage = coverage_in(project, "out");
    let ratio = after.div_duration_f64(before);
    println!("{} verdicts agree, in {ratio:.2} times {before:.0?}; {}", plain.len(), coverage.figure());
    coverage.remarks().iter().for_each(|remark| println!("  {remark:.200}"));
    coverage
}

fn has_run(coverage: &Coverage, file: &str, test: &str) -> bool {
    let lines = coverage.files.iter().filter(|(path, _)| path.ends_with(file)).flat_map(|(_, lines)| lines);
    lines.flat_map(|line| &line.tests).any(|name| name == test)
}

#[test]
#[ignore = "full: covered_suite"]
fn covered_suite_of_this_repository_has_the_same_verdicts() {
    let coverage = covered_with_the_same_verdicts(&Project::new(&own_suite()), "-k apt:6.12", "perf_skip");
    assert!(has_run(&coverage, "attach_probe.bpf.c", "attach_probe"));
}

#[test]
#[ignore = "full: covered_arm64"]
fn covered_arm64_has_the_lines_that_x86_64_has_under_a_loader_in_go() {
    let project = Project::new("");
    let go_path = cilium_ebpf(project.path()).go_path;
    project.write("filter.c", &format!("{PRELUDE}{FILTER}"));
    compile(&project, "filter.c", "-DNAME=filter");
    project.write("load.go", LOADER_IN_GO);
    let build = r#"GO111MODULE=off GOPATH=$1 CGO_ENABLED=0 GOARCH=$2 go build -o load load.go"#;
    // This version of the library has not frozen the constants when the verifier looks, so no line is removed.
    for (arch, go_arch) in [("x86-64", "amd64"), ("arm64", "arm64")] {
        sh(project.path(), build, &[&go_path, go_arch.as_ref()]);
        cross(&mut project.command(&format!("run -k apt:6.12 --arch {arch} --coverage -- ./load")))
            .exits(0)
            .says("10 of 13 lines ran; never ran: 8, 17, 19");
    }
}

#[test]
#[ignore = "full: covered_go"]
fn covered_go_tests_of_ciliums_library_have_the_same_verdicts() {
    let project = Project::new("");
    cilium_ebpf(project.path());
    let coverage = covered_with_the_same_verdicts(&project, "-k apt:6.1", "TestProgramRun");
    assert!(has_run(&coverage, "loader.c", "TestLoadCollectionSpec"));
}

#[test]
#[ignore = "full: covered_bpftrace"]
fn covered_bpftrace_prints_what_it_would_and_its_programs_are_named() {
    let script = r#"kprobe:do_sys_openat2 { printf("it was %s\n", "opened"); exit() }"#;
    Project::new("")
        .run(&format!("run -k apt:6.12 --coverage -- bpftrace -e '{script}' -c '/bin/cat /dev/null'"))
        .exits(0)
        .says("it was opened")
        .says("The program do_sys_openat2 was loaded without a table of lines.");
}
