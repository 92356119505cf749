//! `kernbed new`, and the way from an installed command to a passing crate.

use std::fs;

use kernbed_fixtures::{output, repository, scrubbed, sh, unprivileged};

use crate::project::Project;
use crate::scratch;

#[test]
fn new_makes_the_manuals_samples_and_overwrites_nothing() {
    let project = Project::new("");
    project.run("new '1st \"try\"'").exits(0).says("cargo test");
    let read = |name: &str| project.read(&format!("1st \"try\"/{name}"));
    let manifest =
        sh(project.path().join("1st \"try\""), "cargo metadata --no-deps --offline --format-version 1", &[]);
    assert!(
        manifest.contains(r#""name":"tests-1st-try""#)
            && manifest.contains(&format!("{:?}", repository().join("harness/build")))
    );
    // So the samples' tests are this crate's too.
    let manual = ["writing-tests", "annotated"]
        .map(|page| fs::read_to_string(repository().join(format!("docs/{page}.md"))).unwrap())
        .concat();
    for file in ["progs/count_calls.bpf.c", "progs/bounds.bpf.c", "prog_tests/suite/count_calls.rs"] {
        assert!(manual.contains(&read(file)), "{file}");
    }

    project.run("new .").exits(2).says("kernbed.toml already exists");
    project.run("new a --path .").exits(2).says("is no checkout of kernbed");
    project.run("new a --git nowhere").exits(2).says("is no URL");
    assert!(!project.path().join("Cargo.toml").exists() && !project.path().join("a").exists());
    project.run("new a --git https://example.org/k.git").exits(0);
    let workflow = project.read("a/.github/workflows/kernbed.yml");
    assert!(workflow.contains("KERNBED_REPOSITORY: \"https://example.org/k.git\"\n"), "{workflow}");
}

/// Runs `prepare` as ourselves, in the repository. Then a plain user, whose home is new, runs `install`, which ends
/// by making the crate `fresh`, and takes that to a verdict. `$1` is that home.
fn adopt(prepare: &str, install: &str) {
    let home = scratch();
    // That user may not be let into ours, where Rust and Cargo's settings are.
    let lend = r#"cp -al "$(rustc --print sysroot)" "$1/rust" 2> /dev/null || cp -aT "$(rustc --print sysroot)" "$1/rust"
        mkdir -m777 "$1/.cargo"; cat "${CARGO_HOME:-$HOME/.cargo}"/config.toml > "$1/.cargo/config.toml" 2> /dev/null || true"#;
    sh(repository(), &format!("{lend}\n{prepare}"), &[home.path()]);
    let steps = format!(
        "{install}\ncd fresh; cargo test; kernbed gate; cargo doc --no-deps -p kernbed-lite; cat Cargo.toml"
    );
    let mut shell = scrubbed("sh");
    for (name, _) in std::env::vars().filter(|(name, _)| {
        ["CARGO", "RUSTUP", "KERNBED", "XDG", "LD_"].iter().any(|start| name.starts_with(start))
    }) {
        shell.env_remove(name);
    }
    let path = format!("{0}/rust/bin:{0}/.cargo/bin:/usr/bin:/bin", home.path().display());
    shell
        .args(["-ec", &steps, "sh"])
        .arg(home.path())
        .current_dir(&home)
        .env("HOME", home.path())
        .env("PATH", path);
    let ran = output(unprivileged(&mut shell));
    ran.exits(0)
        .says("accelerator ")
        .says("test count_calls ... ok")
        .says("2 passed")
        .says("prog_tests on default: ")
        .says("passed: ");
    println!("{}", ran.stdout.lines().find(|line| line.starts_with("kernbed = ")).unwrap());
}

#[test]
#[ignore = "full: adopt_from_git"]
fn adopt_from_git_with_the_checkout_moved_away() {
    adopt(
        r#"git ls-files -z | tar -c --null -T - > "$1/files.tar""#,
        r#"mkdir checkout; cd checkout; tar -xf ../files.tar; git init -q; git add -A; git -c user.name=tests -c user.email=tests@localhost commit -qm all; cd ..
        cargo install --quiet --debug --locked --git "file://$1/checkout" kernbed-cli; mv checkout elsewhere
        kernbed new fresh"#,
    );
}

#[test]
#[ignore = "full: adopt_from_packages"]
fn adopt_from_packages_as_a_registry_would_serve_them() {
    adopt(
        r#"cargo package --quiet --allow-dirty --no-verify --target-dir "$1/made" $(printf -- '-p kernbed%s ' '' -agent -bpf -build -change -cli -kernels -lite -macros -messages -origin -pattern -protocol -results -runner -scaffold -verify -vm)"#,
        r#"echo '[patch.crates-io]' > patches.toml
        for archive in made/package/*.crate; do
            tar -xzf "$archive"; folder=$(basename "$archive" .crate)
            [ "${folder%-*}" = kernbed-cli ] || echo "${folder%-*}.path = '$1/$folder'" >> patches.toml
        done
        cat .cargo/config.toml patches.toml > both.toml; mv -f both.toml .cargo/config.toml
        cargo install --quiet --debug --path kernbed-cli-*/
        # The command never names a registry, so the crate is pointed at the packages here.
        kernbed new fresh --git https://example.org/kernbed; sed -i 's|git = "[^"]*"|version = "*"|' fresh/Cargo.toml"#,
    );
}
