//! How long a patch for Linux waits for its verdict.

use kernbed_fixtures::{linux, repository, sh};

use crate::BUILD_DIR;
use crate::race::{Contender, quoted, race};
use crate::releases::last_release;
use crate::virtme_ng;

/// A file, and a `sed` script that makes a sound edit of one line there. With the time in it, no cache has seen that.
type Edit = [&'static str; 2];
const OF_PRCTL: Edit =
    ["kernel/sys.c", r"s|^\t\tproc_comm_connector(me);|\t\tproc_comm_connector(current); /* $(date +%N) */|"];
const OF_LIST_SORT: Edit =
    ["lib/list_sort.c", r"s|^\thead->prev->next = NULL;|\thead->prev->next = 0; /* $(date +%N) */|"];

/// A line that writes `edit.patch`.
fn patch([file, script]: Edit) -> String {
    let original = quoted(linux::source(BUILD_DIR).join(file));
    format!(
        "sed \"{script}\" {original} | diff -u --label a/{file} --label b/{file} {original} - > edit.patch"
    )
}

fn validation(name: &str, edit: Edit, kernbed: &str, flags: &str) -> Contender {
    let tree = quoted(linux::source(BUILD_DIR));
    let line = format!("{}; {kernbed} validate --tree {tree} edit.patch {flags}", patch(edit));
    Contender::new(name, line, "1 of 1 changed line ran")
}

/// Times a validation from an empty cache beside a `peer`, which has the edit in `tree` and kernbed's checkers in
/// `checkers.config`.
fn first_verdict(edit: Edit, peer: Contender) {
    // Below this repository, its own suites would run.
    let dir = tempfile::tempdir().unwrap();
    let checkers = repository().join("vmtest/kernels/src/kernel/source/checkers.config");
    let prepare = format!(r#"cp -a "$1" tree; cp "$2" .; {} || patch -d tree -p1 < edit.patch"#, patch(edit));
    sh(dir.path(), &prepare, &[&linux::source(BUILD_DIR), &checkers]);
    let ours = validation("kernbed", edit, "KERNBED_CACHE=$PWD/cache kernbed", "");
    let [ours, peer] = race(dir.path(), 1, [ours, peer]);
    println!("  it takes {:.2} times as long", ours / peer);
}

pub fn first_kunit() {
    let line = r"printf 'CONFIG_KUNIT=y\nCONFIG_TEST_LIST_SORT=y\n' > test.config; cd tree
        tools/testing/kunit/kunit.py run --arch x86_64 --kunitconfig ../checkers.config --kunitconfig ../test.config list_sort";
    first_verdict(OF_LIST_SORT, Contender::new("kunit.py", line, "Ran 1 tests: passed: 1"));
}

pub fn first_kselftest() {
    let build = "cd tree; vng --build --config ../checkers.config; make -s headers
        make -s -j$(nproc) -C tools/testing/selftests TARGETS=prctl install INSTALL_PATH=$PWD/installed";
    let run = virtme_ng::line(".".as_ref(), "", "installed/run_kselftest.sh");
    first_verdict(
        OF_PRCTL,
        Contender::new("vng --build, then vng", format!("{build}; {run}"), "prctl: set-process-name"),
    );
}

pub fn second_validation() {
    let dir = tempfile::tempdir().unwrap();
    let contenders = [
        validation("kernbed", OF_PRCTL, "kernbed", ""),
        validation("with --no-checkers --no-inject", OF_PRCTL, "kernbed", "--no-checkers --no-inject"),
        validation("the last release", OF_PRCTL, &last_release(), ""),
    ];
    contenders.iter().for_each(|contender| drop(contender.run(dir.path())));
    let [all, few, before] = race(dir.path(), 3, contenders);
    println!(
        "  {:.2} times as long as the last release, and {:.2} without those checks",
        all / before,
        few / before
    );
}
