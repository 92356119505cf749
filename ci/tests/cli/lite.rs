//! Test binaries that have no runner, and hand themselves over to the command.

use kernbed_fixtures::{output, repository, scrubbed};

use crate::on_host;
use crate::project::Project;

#[test]
fn cargo_test_is_as_it_is_with_a_runner_and_without_the_command_it_fails() {
    let cargo_test =
        |words: &str| on_host(repository(), &format!("cargo test --workspace --test lite -- {words}"));
    let ran = cargo_test("");
    ran.exits(101).says("test is_in_a_guest ... ok").says("1 passed; 1 failed");
    ran.says("rerun: cargo test -p kernbed-lite --test lite -- --exact fails");
    cargo_test("--list").exits(0).says("fails: test\nis_in_a_guest: test\n");

    let binary = ran.stderr.split_once("Running tests/lite.rs (").unwrap().1.split(')').next().unwrap();
    let alone = output(scrubbed(repository().join(binary)).env("PATH", "/nowhere"));
    alone.exits(101).says("cannot start the command `kernbed`").says("depend on the crate kernbed");
}

#[test]
fn a_new_crate_has_a_runner_of_its_own_only_if_it_would_not_find_the_command() {
    let project = Project::without_settings();
    on_host(project.path(), "kernbed new in-path").exits(0);
    output(project.command("new elsewhere").env("PATH", "/nowhere")).exits(0);
    let depends_on = |name: &str, folder: &str| {
        let metadata =
            on_host(&project.path().join(name), "cargo metadata --no-deps --offline --format-version 1");
        metadata.exits(0).stdout.contains(&format!("{:?}", repository().join(folder)))
    };
    assert!(depends_on("in-path", "harness/lite") && !depends_on("in-path", "harness"));
    assert!(depends_on("elsewhere", "harness") && !depends_on("elsewhere", "harness/lite"));
}
