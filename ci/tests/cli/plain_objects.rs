//! `kernbed verify` on objects that have no annotations, as real tools' objects do not.

use crate::project::Project;

const PRELUDE: &str = r#"#include <linux/bpf.h>
#include <bpf/bpf_helpers.h>
char LICENSE[] SEC("license") = "GPL";
"#;

const TOOL: &str = r#"
struct { __uint(type, BPF_MAP_TYPE_HASH); __type(key, int); __type(value, int); __uint(pinning, LIBBPF_PIN_BY_NAME); } counts SEC(".maps");
const volatile int enabled;
SEC("socket") int guarded(void *ctx)
{
    int key = 0;
    if (enabled)
        return *(int *)bpf_map_lookup_elem(&counts, &key);
    return 0;
}
SEC("fentry/dummy_read") int on_read(void *ctx) { return 0; }
SEC("fentry/no_such_function") int gone(void *ctx) { return 0; }
struct { __uint(type, BPF_MAP_TYPE_STACK_TRACE); __uint(key_size, 4); } stacks SEC(".maps");
SEC("kprobe/no_such_function") int probe(void *ctx) { return bpf_get_stackid(ctx, &stacks, 0); }
"#;

/// Linux 6.1 has neither that kind of map nor that function.
const NEWER: &str = r#"
struct { __uint(type, 32); __uint(map_flags, BPF_F_NO_PREALLOC); __type(key, int); __type(value, int); } storage SEC(".maps");
extern void bpf_rcu_read_lock(void) __ksym;
extern void bpf_rcu_read_unlock(void) __ksym;
SEC("tc") int locks(void *ctx) { bpf_rcu_read_lock(); bpf_rcu_read_unlock(); return 0; }
SEC("tc") int needs_neither(void *ctx) { return 0; }
"#;

pub fn with_objects(settings: &str) -> Project {
    let project = Project::new(settings);
    project.write("tool.bpf.c", &format!("{PRELUDE}{TOOL}"));
    project.write("newer.bpf.c", &format!("{PRELUDE}{NEWER}"));
    project
}

#[test]
fn each_program_gets_its_own_verdict_and_counts_on_each_kernel() {
    let project = with_objects("");
    let ran =
        project.run("verify -k apt:6.1 -k apt:6.12 tool.bpf.c newer.bpf.c --csv counts.csv --report-dir out");
    ran.exits(1)
        .says("note: in tool, the map counts has no size, so it gets 1 entry")
        .says("the stacks in the map stacks have no depth, so they get 1 frame")
        .says("\nnewer   needs_neither  pass         2       0  pass          2       0\n")
        .says("tool/gone on apt:6.12: this kernel has no no_such_function to attach to")
        .says("tool/on_read on apt:6.1: its title fentry/dummy_read names no real function; give one with --target on_read=")
        .says("rerun: kernbed verify tool.bpf.c -a tool -k apt:6.1\n")
        .omits("leak");
    let verdicts = |run: &kernbed_results::Run| {
        let cases = run.tests.iter().flat_map(|test| &test.subtests);
        cases.map(|case| format!("{} {}", case.status.word(), case.name)).collect::<Vec<_>>().join(", ")
    };
    let rest = "pass needs_neither, pass guarded, skip on_read, fail gone, pass probe";
    assert_eq!(
        project.runs("out").iter().map(verdicts).collect::<Vec<_>>(),
        [format!("fail locks, {rest}"), format!("pass locks, {rest}")]
    );
    assert!(
        project.read("counts.csv").contains("\"newer\",\"needs_neither\",\"apt:6.12\",pass,2,0,\"\"\r\n")
    );
    assert!(
        project.read("out/summary.md").contains("| `newer/needs_neither` | pass | 2 | 0 | pass | 2 | 0 |")
    );
    assert!(project.read("out/report.html").contains(r#""effort":{"instructions":2,"states":0}"#));
}

#[test]
fn a_program_that_was_never_loaded_or_attached_does_not_pass() {
    let project = Project::new("");
    let operations = r#"struct tcp_congestion_ops { void (*init)(void *); char name[16]; };
        SEC("struct_ops") void on_init(void *ctx) {}
        SEC(".struct_ops.link") struct tcp_congestion_ops own = { .init = on_init, .name = "own" };"#;
    let tail_calls = r#"SEC("kprobe/no_such_function") int inner(void *ctx) { return 0; }
        struct { __uint(type, BPF_MAP_TYPE_PROG_ARRAY); __uint(max_entries, 1); __uint(key_size, 4); __array(values, int(void *)); }
            table SEC(".maps") = { .values = { &inner } };
        SEC("kprobe/no_such_function") int outer(void *ctx) { bpf_tail_call(ctx, &table, 0); return 0; }"#;
    let bare = r#"SEC("raw_tp") int anywhere(void *ctx) { return 0; }"#;
    for (name, text) in [("operations", operations), ("tail_calls", tail_calls), ("bare", bare)] {
        project.write(&format!("{name}.c"), &format!("{PRELUDE}{text}"));
    }
    // Linux 6.1 cannot make a map for a link.
    project
        .run("verify -k apt:6.1 operations.c tail_calls.c bare.c --attach --target anywhere=absent --report-dir out")
        .exits(1)
        .says("map 'own': failed to create");
    let mut cases = project.statuses("out");
    cases.retain(|line| line.contains('/'));
    assert_eq!(
        cases,
        ["fail bare/anywhere", "fail operations/on_init", "fail tail_calls/inner", "skip tail_calls/outer"]
    );
}

#[test]
fn constants_targets_and_attaching_are_flags_and_keys() {
    let project = with_objects(
        "[suites.s]\nkind = \"verify\"\nobjects = [\"tool.bpf.c\"]\nset = { enabled = true }\n\
         target = { on_read = \"vfs_read\", gone = \"vfs_write\" }\nattach = true\n",
    );
    project.write("expectations/all.expect", "fail s tool # spares the retry\n");
    project.run("gate -k apt:6.1 --report-dir out").exits(0);
    assert_eq!(
        project.statuses("out"),
        ["fail tool", "fail tool/guarded", "pass tool/on_read", "pass tool/gone", "fail tool/probe"]
    );
    let reason = project.test("out", "tool").reason.unwrap();
    let complaint = "R0 invalid mem access 'map_value_or_null', at tool.bpf.c:11: return *(int *)bpf_map_lookup_elem(&counts, &key);";
    assert!(reason.ends_with(complaint), "{reason}");
    project.run("verify -k apt:6.12 tool.bpf.c -a tool/probe --attach --target probe=vfs_read").exits(0);

    for (flags, cause) in [
        ("--set absent=1", "no object has a global variable called absent"),
        ("--set enabled=4000000000", "it takes a number from -2147483648 to 2147483647"),
        ("--set LICENSE", "write a name, `=` and a value"),
        ("--target absent=f", "no object has a program called absent"),
        ("-k a -k a", "given twice"),
    ] {
        project.run(&format!("verify tool.bpf.c {flags}")).exits(2).says(cause);
    }
}
