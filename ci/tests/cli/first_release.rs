//! Tests that were written for the first release keep working. A shallow clone must first run `git fetch --unshallow`.

use std::fs;
use std::path::Path;

use kernbed_fixtures::{KERNEL, output, repository, scrubbed, sh};

use crate::BUILD_DIR;

#[test]
#[ignore = "full: first_release"]
fn its_suite_and_its_samples_build_and_pass_unchanged_against_these_crates() {
    let dir = Path::new(BUILD_DIR).join("first-release-suite");
    let check_out = r#"mkdir -p "$1"; git archive -o "$1/files.tar" cb4e245 Cargo.toml README.md docs prog_tests progs
        tar -xf "$1/files.tar" -C "$1""#;
    sh(repository(), check_out, &[&dir]);
    // Its workspace, with our crates in the place of its own.
    let manifest = fs::read_to_string(dir.join("Cargo.toml")).unwrap();
    let line = |line: &str| match line.split_once("{ path = \"") {
        _ if line.starts_with("members = ") => {
            "members = [\"docs/samples\", \"prog_tests\", \"progs\"]\n".into()
        }
        Some((name, rest)) => {
            format!("{name}{{ path = {:?} }}\n", repository().join(rest.split('"').next().unwrap()))
        }
        None => format!("{line}\n"),
    };
    fs::write(dir.join("Cargo.toml"), manifest.lines().map(line).collect::<String>()).unwrap();
    fs::copy(repository().join("Cargo.lock"), dir.join("Cargo.lock")).unwrap();
    fs::write(dir.join("kernbed.toml"), format!("kernel = \"{KERNEL}\"\n")).unwrap();

    let mut cargo = scrubbed(env!("CARGO"));
    // With our own build folder, so that libbpf is not compiled again.
    cargo.args(["test", "--workspace", "--target-dir"]).arg(Path::new(BUILD_DIR).parent().unwrap());
    let ran = output(cargo.current_dir(&dir));
    ran.exits(0).says("test result: ok. 47 passed; 0 failed; 0 ignored").says("test count_calls ");
}
