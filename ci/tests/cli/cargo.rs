//! All that `cargo test` would run, as a suite.

use kernbed_fixtures::output;

use crate::project::{Project, with_toy};

const LIBRARY: &str = r#"
/// ```
/// assert!(std::path::Path::new("/proc/toy").exists());
/// ```
/// ```should_panic
/// panic!();
/// ```
/// ```should_panic
/// ```
pub fn a() {}
/// ```
/// assert!(!std::path::Path::new("/proc/toy").exists());
/// ```
/// ```no_run
/// panic!();
/// ```
/// ```ignore
/// ```
/// ```
/// no_such_function();
/// ```
pub fn b() {}
#[test] #[ignore] fn slow() { panic!("it ran") }
"#;

fn package(name: &str, edition: u32, more: &str) -> String {
    format!("[package]\nname = \"{name}\"\nversion = \"0.1.0\"\nedition = \"{edition}\"\n{more}\n")
}

fn with_args(args: &str) -> Project {
    with_toy(&format!(
        "tests.retries = 0\n[suites.r]\nkind = \"libtest\"\ncargo = [{args}]\nenv = {{ CARGO_TARGET_DIR = \"target\" }}\n"
    ))
}

#[test]
fn doctests_run_in_the_guest_and_flags_for_the_binaries_take_effect() {
    let project = with_args("'--', '--include-ignored'");
    project.write("Cargo.toml", &package("p", 2021, "[workspace]"));
    project.write("src/lib.rs", LIBRARY);
    project.write("tests/empty.rs", "");
    project
        .run("gate --report-dir out")
        .exits(1)
        .says("it ran, in `#[test] #[ignore] fn slow()")
        .omits("leaves no test")
        .says("no_such_function");
    let statuses = project.statuses("out").join(", ").replace("src.lib.rs - ", "");
    assert_eq!(statuses, "fail slow, pass a, pass a.2, fail a.3, fail b, pass b.2, pass b.3, fail b.4");

    project.write("Cargo.toml", &package("p", 2024, "[workspace]"));
    project.write(
        "src/lib.rs",
        &LIBRARY.replace("no_such_function();", "").replacen("assert!", "std::process::exit(0); assert!", 1),
    );
    project
        .run("gate --suite r.doctests --report-dir out")
        .exits(1)
        .says("new and failing  (merged)/src.lib.rs - a.3");
}

#[test]
fn a_harness_of_its_own_and_a_procedural_macro_get_verdicts_and_a_deleted_binary_has_vanished() {
    let project = with_args("'--workspace'");
    let own = "[[test]]\nname = \"own\"\nharness = false\n[workspace]\nmembers = [\"m\"]";
    project.write("Cargo.toml", &package("p", 2021, own));
    project.write("tests/own.rs", "fn main() { std::fs::write(\"/proc/toy\", \"warn\").unwrap() }");
    project.write("tests/gone.rs", "#[test] fn here() {}");
    project.write("m/Cargo.toml", &package("m", 2021, "[lib]\nproc-macro = true"));
    project.write("m/src/lib.rs", "#[test] fn starts() {}");
    project.run("gate --bless --report-dir out").exits(1).says("WARNING in toy_warn");
    assert_eq!(project.statuses("out"), ["pass starts", "pass here", "fail r.own"]);

    project.write("tests/own.rs", "fn main() {}");
    std::fs::remove_file(project.path().join("tests/gone.rs")).unwrap();
    project.run("gate --suite r --report-dir out").exits(1);
    assert_eq!(project.findings("out"), ["fixed r.own", "vanished! here"]);
    project.run("gate --suite r.m --suite r.typo").exits(2).says("there is no suite called r.typo");
}

#[test]
fn a_fault_while_the_tests_are_listed_fails_the_run() {
    let project = with_toy("[suites.s]\nkind = \"libtest\"\ncommand = [\"./tests\"]\n");
    project.write(
        "tests",
        "#!/bin/sh\n[ $1 != --list ] || echo warn > /proc/toy\necho 'a: test'; echo 'test result: ok. 1 passed; 0 failed'\n",
    );
    project.run("gate --report-dir out").exits(1);
    assert_eq!(project.findings("out"), ["regressed! (kernel)/WARNING in toy_warn"]);
}

#[test]
fn each_doctest_of_a_merged_program_has_its_verdict_and_a_benchmark_runs_once() {
    let project = Project::new("[suites.s]\nkind = \"libtest\"\ncargo = []\n");
    let manifest = "[package]\nname = \"p\"\nedition = \"2024\"\n[workspace]\n[lib]\ntest = false\n[[test]]\nname = \"t\"\nharness = false\n";
    project.write("Cargo.toml", manifest);
    project.write(
        "src/lib.rs",
        "/// ```\n/// panic!(\"why\")\n/// ```\n/// ```ignore\n/// ```\n/// ```\n/// ```\npub fn f() {}\n",
    );
    // It answers as libtest-mimic does.
    project.write(
        "tests/t.rs",
        r#"fn main() {
            let has = |word| std::env::args().any(|arg| arg == word);
            if has("--list") { println!("a: test\nb: bench") } else { println!("test result: ok. 1 passed; 0 failed") }
        }"#,
    );
    output(
        project.command("gate -k apt:6.12 --retries 0 --report-dir out").env("CARGO_TARGET_DIR", "target"),
    )
    .exits(1)
    .says(": why");
    let doctests = [
        "fail (merged)",
        "fail (merged)/src.lib.rs - f",
        "skip (merged)/src.lib.rs - f.2",
        "pass (merged)/src.lib.rs - f.3",
    ];
    assert_eq!(project.statuses("out"), [&["pass a", "pass b"][..], &doctests].concat());
}

#[test]
fn a_test_has_the_variables_that_cargo_would_give_it() {
    let project = Project::new(
        "[suites.s]\nkind = \"libtest\"\ncargo = ['--config', 'env.MY_FLAG=\"3\"']\nflags = [\"--show-output\"]\n",
    );
    project.write("Cargo.toml", "[package]\nname = \"p\"\nversion = \"1.2.3-rc\"\nauthors = [\"a\", \"b\"]\nedition = \"2021\"\n[workspace]\n");
    project.write(
        ".cargo/config.toml",
        "[env]\nMY_PLAIN = \"1\"\nMY_PATH = { value = \"a/b\", relative = true }\n",
    );
    project.write("build.rs", "fn main() { println!(\"cargo:rustc-env=MY_BUILT=2\") }");
    project.write(
        "src/lib.rs",
        r#"#[test] fn t() {
            let is_wanted = |name: &str| ["MY_", "CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|start| name.starts_with(start));
            let all: std::collections::BTreeMap<_, _> = std::env::vars().filter(|(name, _)| is_wanted(name)).collect();
            println!("\nhas {all:?}");
        }"#,
    );
    let of_cargo = kernbed_fixtures::sh(
        project.path(),
        "CARGO_TARGET_DIR=target cargo test --config 'env.MY_FLAG=\"3\"' -q -- --nocapture | grep ^has",
        &[],
    );
    assert!(of_cargo.contains("MY_BUILT"));
    output(project.command("gate -k apt:6.12").env("CARGO_TARGET_DIR", "target"))
        .exits(0)
        .says(of_cargo.trim());
}

#[test]
fn a_filter_reaches_merged_doctests_and_a_harness_of_its_own() {
    let project = with_args("'--', 'wanted'");
    project
        .write("Cargo.toml", &package("p", 2024, "[workspace]\n[[test]]\nname = \"own\"\nharness = false"));
    project.write("tests/own.rs", "fn main() { assert!(std::env::args().nth(1).is_none()) }");
    let function = |name| format!("/// ```\n/// panic!()\n/// ```\npub fn {name}() {{}}\n");
    project.write("src/lib.rs", &["wanted", "other"].map(function).concat());
    project.run("gate --report-dir out").exits(1);
    assert_eq!(project.statuses("out"), ["fail r.own", "fail (merged)", "fail (merged)/src.lib.rs - wanted"]);
}

#[test]
fn what_one_binary_leaves_in_the_kernel_for_the_next_in_cargos_order_is_seen() {
    let project = with_args("'--workspace', '--tests'");
    project.write("Cargo.toml", &package("p", 2021, "[workspace]\nmembers = [\"q\"]"));
    project.write("src/lib.rs", "#[test] fn takes() { std::fs::create_dir(\"/dev/taken\").unwrap() }");
    project.write("q/Cargo.toml", &package("q", 2021, "[[test]]\nname = \"a\"\nharness = false"));
    let needs = r#"fn main() {
        assert!(std::env::var("CARGO_PKG_NAME").unwrap() == "q" && std::fs::exists("tests/a.rs").unwrap());
        assert!(!std::fs::exists("/dev/taken").unwrap(), "it is taken");
    }"#;
    project.write("q/tests/a.rs", needs);
    project.run("gate --report-dir out").exits(1).says("(together) (r.a on").says("it is taken");
    assert_eq!(project.statuses("out"), ["pass takes", "pass r.a", "fail (together)"]);
}

#[test]
fn a_known_abort_is_held_to_the_panic_before_it() {
    let project = with_args("'--lib'");
    project.write("Cargo.toml", &package("p", 2021, ""));
    let panics = |why| {
        project.write(
            "src/lib.rs",
            &format!("extern \"C\" fn back() {{ panic!({why:?}) }} #[test] fn t() {{ back() }}"),
        )
    };
    panics("unsupported");
    project.run("gate --bless").exits(0).says("killed by SIGABRT");
    panics("corrupt");
    project.run("gate").exits(1).says("corrupt");
}

#[test]
fn a_known_exit_and_a_known_compile_error_are_held_to_their_words() {
    let project = with_args("");
    project.write("Cargo.toml", &package("p", 2021, ""));
    let fails = |function, why| {
        let test = format!("#[test] fn t() {{ println!({why:?}); std::process::exit(1) }}");
        project.write("src/lib.rs", &format!("/// ```\n/// {function}();\n/// ```\npub fn f() {{}}\n{test}"))
    };
    fails("missing", "no map");
    project.run("gate --retries 0 --bless").exits(0);
    fails("p::gone", "bad checksum");
    project
        .run("gate --retries 0 --report-dir out")
        .exits(1)
        .says("bad checksum (the known failure is another");
    assert_eq!(project.findings("out"), ["regressed! t", "regressed! src.lib.rs - f"]);
}
