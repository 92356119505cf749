//! How long a patch for Linux waits for its verdict.

use kernbed_fixtures::linux;

use crate::BUILD_DIR;
use crate::race::{Contender, quoted, race};
use crate::releases::last_release;

/// A sound edit of one line of `prctl`, which no cache has seen.
const EDIT: &str = r#"sed "s|^\t\tproc_comm_connector(me);|\t\tproc_comm_connector(current); /* $(date +%N) */|" "$tree/kernel/sys.c" |
    diff -u --label a/kernel/sys.c --label b/kernel/sys.c "$tree/kernel/sys.c" - > edit.patch"#;

fn validation(name: &str, kernbed: &str, flags: &str) -> Contender {
    let tree = quoted(linux::source(BUILD_DIR));
    let line = format!("tree={tree}; {EDIT}; {kernbed} validate --tree {tree} edit.patch {flags}");
    Contender::new(name, line, "1 of 1 changed line ran")
}

pub fn second_validation() {
    let dir = tempfile::tempdir().unwrap();
    let contenders = [
        validation("kernbed", "kernbed", ""),
        validation("with --no-checkers --no-inject", "kernbed", "--no-checkers --no-inject"),
        validation("the last release", &last_release(), ""),
    ];
    contenders.iter().for_each(|contender| drop(contender.run(dir.path())));
    let [all, few, before] = race(dir.path(), 3, contenders);
    println!(
        "  {:.2} times as long as the last release, and {:.2} without those checks",
        all / before,
        few / before
    );
}
