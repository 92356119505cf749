//! `kernbed verify`, on objects built elsewhere and on kernel trees.

use std::fs;
use std::path::Path;

use kernbed_fixtures::{Ran, output, repository, sh};
use kernbed_results::{Run, Status};

use crate::{kernbed, scratch, text};

const PRELUDE: &str = r#"#define TAG(text) __attribute__((btf_decl_tag("comment:" text)))
#define CASE(name) __attribute__((section("socket"), used, naked)) void name(void)
"#;

pub fn compile(dir: &Path, name: &str, flags: &str, code: &str) {
    fs::write(dir.join("source.c"), format!("{PRELUDE}{code}")).unwrap();
    let clang = kernbed_build::internal::Clang::choose(None).unwrap().program;
    sh(dir, &format!(r#""$1" -O2 {flags} -c source.c -o "$2""#), &[&clang, name.as_ref()]);
}

pub fn verify(dir: &Path, args: &[&str]) -> Ran {
    output(kernbed(&["verify", "--report-dir", "reports"]).args(args).current_dir(dir))
}

pub fn results(dir: &Path) -> Run {
    kernbed_results::read(&dir.join("reports/results.json")).unwrap().runs.remove(0)
}

pub fn cases(run: &Run) -> Vec<(&str, &str, Status)> {
    run.tests
        .iter()
        .flat_map(|test| test.subtests.iter().map(|case| (&test.name[..], &case.name[..], case.status)))
        .collect()
}

#[test]
fn objects_in_all_three_encodings_get_the_same_verdicts() {
    let dir = scratch();
    let encodings = [
        ("old.bpf.o", ["test_expect_failure", "test_expect_msg=R0", "test_expect_msg=!read_ok"]),
        ("middle.bpf.o", ["test_expect_failure", "test_expect_msg=1=R0", "test_expect_msg=2=!read_ok"]),
        // Here the numbers give the order.
        ("new.o", ["1:test_expect_failure", "10:test_expect_msg=!read_ok", "9:test_expect_msg=R0"]),
    ];
    for (name, tags) in encodings {
        let tags = tags.map(|tag| format!("TAG(\"{tag}\") ")).concat();
        let code =
            format!(r#"{tags} CASE(holds) {{ asm("exit"); }} {tags} CASE(loads) {{ asm("r0 = 0; exit"); }}"#);
        compile(dir.path(), name, "--target=bpf -g", &code);
    }
    let ran = verify(dir.path(), &["old.bpf.o", "middle.bpf.o", "new.o"]);
    ran.exits(1).says("rerun: kernbed verify new.o -a new -k apt:6.12");
    let expected = ["middle", "new", "old"]
        .map(|object| [(object, "holds", Status::Pass), (object, "loads", Status::Fail)]);
    assert_eq!(cases(&results(dir.path())), expected.concat());

    verify(dir.path(), &["old.bpf.o", "-d", "old/loads", "--format", "test_progs"])
        .exits(0)
        .says("#1/1     old/holds:OK");
    verify(dir.path(), &["old.bpf.o", "-a", "absent"]).exits(2).says("matches no test");
    verify(dir.path(), &["old.bpf.o", "-a", "old/absent"]).exits(2).says("matches nothing");
}

#[test]
fn a_c_file_is_compiled_first() {
    let dir = scratch();
    let source = |name: &str| repository().join(name);
    verify(dir.path(), &[text(&source("ci/scaffold/templates/new/progs/bounds.bpf.c"))]).exits(0);
    assert!(cases(&results(dir.path())).contains(&("bounds", "answers @unpriv", Status::Pass)));
    verify(dir.path(), &[text(&source("harness/fixtures/progs/mistaken_twice.bpf.c"))])
        .exits(2)
        .says("program sound: it has both __success and __failure");
    fs::write(dir.path().join("broken.c"), "int x = ;").unwrap();
    verify(dir.path(), &["broken.c"]).exits(2).says("broken.c:1:9: error: expected expression");
}

#[test]
fn a_capability_can_be_dropped_from_the_privileged_cases() {
    let dir = scratch();
    compile(dir.path(), "leak.o", "--target=bpf -g", r#"CASE(leaks) { asm("r0 = r1; exit"); }"#);
    verify(dir.path(), &["leak.o", "--drop-cap", "CAP_SYS_ADMIN"]).exits(0);
    verify(dir.path(), &["leak.o", "--drop-cap", "CAP_SYS_ADMIN", "--drop-cap", "perfmon"])
        .exits(1)
        .says("R0 leaks addr");
    verify(dir.path(), &["leak.o", "--drop-cap", "CAP_ALL"]).exits(2).says("is no capability");
}

#[test]
fn a_file_that_cannot_be_verified_is_refused_before_any_boot() {
    let (dir, fine) = (scratch(), r#"CASE(fine) { asm("r0 = 0; exit"); }"#);
    compile(dir.path(), "host.o", "-g", "int f(void) { return 0; }");
    compile(dir.path(), "no_btf.o", "--target=bpf", fine);
    compile(dir.path(), "empty.o", "--target=bpf -g", "int variable;");
    compile(dir.path(), "tag.o", "--target=bpf -g", &format!("TAG(\"test_retval=seven\") {fine}"));
    sh(dir.path(), "head -c 300 tag.o > cut.o; cp source.c text.o; mkdir other; mkfifo pipe.o pipe.c", &[]);
    for (file, cause) in [
        ("text.o", "it is no BPF object"),
        ("host.o", "it is no BPF object"),
        ("no_btf.o", "it has no BTF"),
        ("empty.o", "it has no program"),
        ("tag.o", "program fine: the tag `test_retval=seven` is malformed"),
        ("cut.o", "libbpf cannot open it"),
        ("absent.o", "No such file"),
        ("other", "it is not a file"),
        ("pipe.o", "it is not a file"),
        ("pipe.c", "it is not a file"),
    ] {
        verify(dir.path(), &[file, "-k", "/no/kernel"])
            .exits(2)
            .says(&format!("error: cannot verify {file}\n"))
            .says(cause);
    }
    verify(dir.path(), &["--tree", "other"]).exits(2).says("has no annotated BPF selftests");
}

#[test]
fn a_trees_files_are_compiled_once_and_run_as_its_runner_has_them() {
    let dir = scratch();
    let selftests = dir.path().join("tree/tools/testing/selftests/bpf");
    let write = |name: &str, text: &str| {
        fs::create_dir_all(selftests.join(name).parent().unwrap()).unwrap();
        fs::write(selftests.join(name), text).unwrap();
    };
    // Only with CAP_SYS_ADMIN may a map have no random seed.
    let seedless = r#"#include <vmlinux.h>
        #include <bpf/bpf_helpers.h>
        struct { __uint(type, BPF_MAP_TYPE_HASH); __uint(max_entries, 1); __uint(map_flags, BPF_F_ZERO_SEED); __type(key, int); __type(value, int); } map SEC(".maps");
        TAG("test_retval=3") CASE(runs) { asm("r0 = %0; exit" :: "i"(FROM_MAKEFILE)); }"#;
    for name in ["plain", "verifier_weak"] {
        write(&format!("progs/{name}.c"), &format!("{PRELUDE}{seedless}"));
    }
    write("progs/broken.c", "this is no C");
    write("progs/unused.c", "nor is this");
    write(
        "Makefile",
        "progs/plain.c-CFLAGS := -DFROM_MAKEFILE=3\nprogs/verifier_weak.c-CFLAGS := -DFROM_MAKEFILE=3\n",
    );
    write("prog_tests/a.c", "void test_a(void) { RUN_TESTS(plain); RUN_TESTS(broken); }");
    write(
        "prog_tests/verifier.c",
        "#define RUN(x) run_tests_aux(x)\nvoid test_v(void) { RUN(verifier_weak); }",
    );
    let listing = || sh(dir.path(), "find tree -printf '%p %T@\\n'", &[]);
    let before = listing();

    verify(dir.path(), &["--tree", "tree", "-l", "-k", "/no/kernel"])
        .exits(0)
        .prints("broken\nplain\nverifier_weak\n");
    let ran = verify(dir.path(), &["--tree", "tree"]);
    ran.exits(1)
        .says("broken.c:1:1: error: unknown type name 'this'")
        .says("map 'map': failed to create: -EPERM");
    assert_eq!(
        cases(&results(dir.path())),
        [("plain", "runs", Status::Pass), ("verifier_weak", "runs", Status::Fail)]
    );
    assert_eq!(listing(), before, "nothing is written into the tree");

    verify(dir.path(), &["--tree", "tree", "-a", "plain"]).exits(0).omits("compiled");
    write("progs/plain.c", &format!("{PRELUDE}{}", seedless.replace("retval=3", "retval=4")));
    verify(dir.path(), &["--tree", "tree", "-a", "plain"])
        .exits(1)
        .says("compiled 1 of 1")
        .says("__retval: 3 != 4");
}

#[test]
fn a_kernels_types_compile_beside_our_header() {
    let dir = scratch();
    fs::write(dir.path().join("vmlinux.h"), &output(&mut kernbed(&["kernel", "types"])).exits(0).stdout)
        .unwrap();
    fs::write(dir.path().join("uses.bpf.c"), "#include \"vmlinux.h\"\n#include <kernbed/types.h>\nSEC(\"socket\") __retval(1)\nint f(void *c) { return bpf_core_field_exists(struct tcp_sock, snd_cwnd); }\n").unwrap();
    let clang = kernbed_build::internal::Clang::choose(None).unwrap();
    let include = vec!["-Werror".into(), "-I".into(), repository().join("harness/build/include").into()];
    let compiler = kernbed_build::internal::Compiler::new(
        clang,
        &kernbed_build::internal::Target::of_cargo(),
        include,
        dir.path(),
        false,
    )
    .unwrap();
    let source = kernbed_build::internal::Source {
        name: "uses".into(),
        path: dir.path().join("uses.bpf.c"),
        args: Vec::new(),
    };
    assert_eq!(compiler.build_all(&[source])[0].as_ref().err(), None);
    verify(dir.path(), &["uses.bpf.o"]).exits(0);
}
