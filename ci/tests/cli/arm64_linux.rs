//! Linux 6.12's own source and tests, on arm64.

use kernbed_fixtures::linux;
use kernbed_results::{Run, Status};

use crate::arm64::cross;
use crate::linux_coverage::{BREAKS_SET_NAME, LISTS_THE_TARGET};
use crate::linux_patches::Linux;
use crate::project::Project;
use crate::{BUILD_DIR, text};

/// The object, the name, the status and the reason of each case.
fn cases(run: &Run) -> Vec<(&str, &str, Status, &str)> {
    let cases = run.tests.iter().flat_map(|test| test.subtests.iter().map(move |case| (test, case)));
    cases
        .map(|(test, case)| {
            (&test.name[..], &case.name[..], case.status, case.reason.as_deref().unwrap_or(""))
        })
        .collect()
}

#[test]
#[ignore = "full: arm64_verifier_cases"]
fn arm64_verifier_cases_differ_from_those_of_x86_64_only_as_they_are_annotated() {
    let tree = linux::source(BUILD_DIR);
    let kernel = linux::kernel_of(&tree);
    // Two cases take a minute each when emulated, and longer on a busy host.
    let project = Project::new(&format!(
        "gate.kernels = [{kernel:?}, {{ kernel = {kernel:?}, arch = \"arm64\" }}]\ntests.jobs = 2\n\
         suites.cases = {{ kind = \"verify\", tree = {tree:?}, timeout = 600 }}\n"
    ));
    cross(&mut project.command("gate --report-dir out")).exits(1).omits("going on without");
    let runs = project.runs("out");
    assert!(runs.iter().all(|run| run.faults.is_empty()));
    let [on_x86, on_arm] = [cases(&runs[0]), cases(&runs[1])];
    assert!(on_x86.len() == on_arm.len() && on_arm.len() > 1700);

    let is_for_another = |(.., status, reason): &(_, _, Status, &str)| {
        *status == Status::Skip && reason.starts_with("it is for ")
    };
    let differing: Vec<_> =
        on_x86.iter().zip(&on_arm).filter(|(x86, arm)| (x86.1, x86.2) != (arm.1, arm.2)).collect();
    let unexplained: Vec<_> =
        differing.iter().filter(|(x86, arm)| !is_for_another(x86) && !is_for_another(arm)).collect();
    println!("of {} cases, {} differ", on_arm.len(), differing.len());
    assert!(unexplained.is_empty(), "{unexplained:#?}");
}

#[test]
#[ignore = "full: arm64_source_tree"]
fn arm64_source_tree_is_cross_built_with_its_kselftests_and_a_patch_is_validated() {
    let linux = Linux::with(Project::without_settings());
    let (project, before) = (&linux.project, linux.state());
    let of_arm64 =
        ["arch/arm64/kernel/sys.c", r"s/^\tif (offset_in_page(off) != 0)/\tif (offset_in_page(off))/"];
    let program = "#include <string.h>\n#include <sys/prctl.h>\n\
        int main(void) { char name[16]; prctl(PR_SET_NAME, \"new\"); prctl(PR_GET_NAME, name); return !!strcmp(name, \"new\"); }\n";
    let files =
        [["OURS/Makefile", "TEST_GEN_PROGS := renames\ninclude ../lib.mk\n"], ["OURS/renames.c", program]];
    linux.write_patch(&[BREAKS_SET_NAME, of_arm64, LISTS_THE_TARGET], &files);
    let words = format!(
        "validate --arch arm64 --tree {} edit.patch --kselftest ours --report-dir out",
        text(&linux.tree)
    );
    cross(&mut project.command(&words)).exits(1).says("passes before, fails after");
    assert_eq!(project.validation("out").architecture, "aarch64");
    assert_eq!(project.findings("out"), ["new! ours:renames"]);
    let reach = project.reach("out");
    assert!(
        reach.len() == 2 && reach.iter().all(|line| line.contains("<- ran") && line.contains("ours:renames")),
        "{reach:?}"
    );
    assert_eq!(linux.state(), before);
}
