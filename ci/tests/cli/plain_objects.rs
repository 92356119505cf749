//! `kernbed verify` on objects that have no annotations, as real tools' objects do not.

use kernbed_fixtures::sh;

use crate::project::Project;
use crate::verify::compile;

pub const PRELUDE: &str = r#"#include <linux/bpf.h>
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

/// Linux 6.1 has neither that kind of map, nor those locks, nor tcx.
const NEWER: &str = r#"
struct { __uint(type, 32); __uint(map_flags, BPF_F_NO_PREALLOC); __type(key, int); __type(value, int); } storage SEC(".maps");
extern void bpf_rcu_read_lock(void) __ksym;
extern void bpf_rcu_read_unlock(void) __ksym;
SEC("tc") int locks(void *ctx) { bpf_rcu_read_lock(); bpf_rcu_read_unlock(); return 0; }
extern const int no_such_variable __ksym;
SEC("tc") int reads(void *ctx) { return no_such_variable; }
extern void bpf_ct_release(void *) __ksym;
SEC("tc") int tracks(void *ctx) { bpf_ct_release(ctx); return 0; }
SEC("tcx/ingress") int modern(void *ctx) { return 0; }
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
        .says("note: in tool, a map that has no size gets 1 entry")
        .says("a map of stacks that have no depth gets stacks of 1 frame")
        .says("\nnewer   needs_neither      pass         2       0  pass          2       0\n")
        .says("tool/gone on apt:6.1, apt:6.12: this kernel has no no_such_function to attach to")
        .says("tool/probe on apt:6.1, apt:6.12: it loads, and cannot be attached to kprobe/no_such_function (ENOENT); if its tool chooses another or leaves it out, say --target probe=FUNCTION or =none")
        .says("newer/reads on apt:6.1, apt:6.12: it needs no_such_variable, which this kernel does not have")
        .says("so try --module nf_conntrack")
        .says("\nnewer on apt:6.1: the object as a whole does not load, as it has the map storage, which this kernel cannot make (EINVAL)")
        .says("tool/on_read on apt:6.1, apt:6.12: its title fentry/dummy_read names no real function; give one with --target on_read=")
        .says("rerun: kernbed verify tool.bpf.c -a tool -k apt:6.1\n")
        .omits("leak");
    let verdicts = |run: &kernbed_results::Run| {
        let cases = run.tests.iter().flat_map(|test| &test.subtests);
        cases.map(|case| format!("{} {}", case.status.word(), case.name)).collect::<Vec<_>>().join(", ")
    };
    let rest = "fail guarded, fail guarded/enabled=1, skip on_read, fail gone, fail probe";
    assert_eq!(
        project.runs("out").iter().map(verdicts).collect::<Vec<_>>(),
        ["fail", "pass"].map(|new| format!(
            "{new} locks, fail reads, fail tracks, pass needs_neither, {new} modern, {rest}"
        ))
    );
    assert!(
        project
            .read("counts.csv")
            .contains("\"newer\",\"needs_neither\",\"apt:6.12\",pass,2,0,\"\",0,1,0,\"\"\r\n")
    );
    assert!(
        project
            .read("out/summary.md")
            .contains("| `newer/needs_neither` | pass | 2 | 0 | 0 | pass | 2 | 0 | 0 |")
    );
    assert!(project.read("out/report.html").contains(r#""effort":{"instructions":2,"stack":0,"states":0}"#));
}

#[test]
fn an_object_passes_only_if_it_loads_whole_and_says_what_was_not_attached() {
    let project = Project::new("");
    let operations = r#"struct tcp_congestion_ops { void (*init)(void *); char name[16]; };
        SEC("struct_ops") void on_init(void *ctx) {}
        SEC(".struct_ops.link") struct tcp_congestion_ops own = { .init = on_init, .name = "own" };"#;
    let tail_calls = |inner| {
        format!(
            r#"SEC("{inner}") int inner(void *ctx) {{ return 0; }}
            struct {{ __uint(type, BPF_MAP_TYPE_PROG_ARRAY); __uint(max_entries, 1); __uint(key_size, 4); __array(values, int(void *)); }}
                table SEC(".maps") = {{ .values = {{ &inner }} }};
            SEC("xdp") int outer(void *ctx) {{ bpf_tail_call(ctx, &table, 0); return 0; }}"#
        )
    };
    let titles = "raw_tp kprobe/absent uprobe cgroup/connect4 cgroup_skb/egress sockops sk_lookup sk_msg perf_event tp/sched/sched_switch";
    let program = |(title, number)| format!("SEC(\"{title}\") int p{number}(void *ctx) {{ return 1; }}\n");
    let places = titles.split(' ').zip(0..).map(program).collect();
    for (name, text) in [
        ("operations", operations.into()),
        ("mixed", tail_calls("tc")),
        ("fitting", tail_calls("xdp")),
        ("places", places),
    ] {
        project.write(&format!("{name}.c"), &format!("{PRELUDE}{text}"));
    }
    // Linux 6.1 cannot make a map for a link.
    project
        .run("verify -k apt:6.1 operations.c mixed.c fitting.c places.c --target p1=none --report-dir out")
        .exits(1)
        .says("it needs the map own, which this kernel cannot make")
        .says("the object as a whole does not load (EINVAL): map 'table': failed to initialize slot [0] to prog 'inner'")
        .says("  not attached\n")
        .omits("leak");
    let mut failures = project.statuses("out");
    failures.retain(|line| !line.starts_with("pass"));
    assert_eq!(failures, ["fail mixed", "fail operations", "fail operations/on_init"]);
    let unattached = project
        .test("out", "places")
        .subtests
        .into_iter()
        .filter_map(|case| case.program?.unattached.map(|_| case.name));
    assert_eq!(Vec::from_iter(unattached), ["p0", "p1", "p2"]);
}

#[test]
fn objects_load_as_projects_write_them() {
    let project = Project::new("");
    let titles = r#"SEC("tc/entry") int a(struct __sk_buff *skb) { return skb->tc_classid; }
        SEC("classifier/ingress") int b(struct __sk_buff *skb) { return skb->tc_classid; }
        SEC("xdp_pass") int c(void *ctx) { return ((struct xdp_md *)ctx)->rx_queue_index; }
        SEC("from-netdev") int d(struct __sk_buff *skb) { return skb->tc_classid; }
        SEC("prog") int e(void *ctx) { return bpf_xdp_adjust_head(ctx, 0); }
        SEC("cgroup_skb") int no_classifier(struct __sk_buff *skb) { return skb->tc_classid & 1; }
        SEC("prog") int probe(void *ctx) { return 0; }
        SEC("prog") int entry(void *ctx) { return 0; }
        SEC("prog") int nameless(void *ctx) { return 0; }"#;
    let host = r#"const volatile int is_used;
        __noinline int slot(struct xdp_md *ctx) { return ctx->ingress_ifindex; }
        SEC("xdp") int host(struct xdp_md *ctx) { return is_used ? slot(ctx) : 0; }"#;
    let guests = r#"SEC("freplace/slot") int instead(struct xdp_md *ctx) { return ctx->rx_queue_index; }
        SEC("fentry/func") int before(void *ctx) { return 0; }"#;
    for (name, text) in [("titles", titles), ("host", host), ("guests", guests)] {
        project.write(&format!("{name}.c"), &format!("{PRELUDE}{text}"));
    }
    // As aya writes it, this has no BTF.
    let old = r#"#define SEC(name) __attribute__((section(name), used))
        struct { unsigned type, key, value, entries, flags, id, pinning; }
            narrow SEC("maps") = { 1, 4, 1, 8 }, wide SEC("maps") = { 2, 4, 8, 1 };
        static volatile long *(*const look_up)(void *, void *) = (void *)1;
        static long read(void *map) { int key = 0; volatile long *value = look_up(map, &key); return value ? *value : 0; }
        SEC("socket") int too_wide(void *ctx) { return read(&narrow); }
        SEC("socket") int fits(void *ctx) { return read(&wide); }"#;
    compile(project.path(), "old.o", "--target=bpf", old);
    project
        .write("main.c", r#"asm(".data; .byte 0; .incbin \"old.o\"; .text"); int main(void) { return 0; }"#);
    sh(project.path(), "gcc main.c -o tool", &[]);

    let flags = "--type e=xdp --type probe=kprobe/vfs_read --type entry=fentry/vfs_read --target before=host/host --report-dir out";
    project
        .run(&format!("verify -k apt:6.12 titles.c host.c guests.c old.o tool {flags}"))
        .exits(1)
        .says("its title prog names no type of program; give one with --type nameless=TYPE")
        .says("  lines unknown\n")
        .says("invalid access to map value, value_size=1 off=0 size=8");
    let mut failures = project.statuses("out");
    failures.retain(|line| line.contains('/') && !line.starts_with("pass"));
    assert_eq!(
        failures,
        ["fail old/too_wide", "fail titles/nameless", "fail titles/no_classifier", "fail tool/too_wide"]
    );
    project.run("verify -k apt:6.12 guests.c").exits(3).says("every program was skipped");
    assert!(
        project.test("out", "guests").subtests.iter().all(|case| case
            .program
            .as_ref()
            .unwrap()
            .unattached
            .is_none())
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
    project.run("verify -k apt:6.12 tool.bpf.c -a tool/probe --target probe=vfs_read").exits(0);

    for (flags, cause) in [
        ("--set absent=1", "no object has a global variable called absent"),
        ("--set enabled=4000000000", "it takes a number from -2147483648 to 2147483647"),
        ("--set LICENSE", "write a name, `=` and a value"),
        ("--target absent=f", "no object has a program called absent"),
        ("--target guarded=f", "--target is for kprobes, extensions and tracing programs"),
        ("--target gone=absent/f", "no object called absent has a program with a function f"),
        ("--type guarded=sock", "--type guarded=sock names no type"),
        ("-k a -k a", "given twice"),
    ] {
        project.run(&format!("verify tool.bpf.c {flags}")).exits(2).says(cause);
    }
}
