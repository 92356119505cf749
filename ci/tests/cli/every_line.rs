//! `kernbed verify` on the lines that settings hide, and on what programs cost.

use crate::plain_objects::PRELUDE;
use crate::project::Project;

/// Each program but the last is refused, and only under some setting.
const HIDDEN: &str = r#"
const volatile _Bool feature, verbose;
const volatile struct { __u8 enabled; __u16 ports[4]; __u32 actions[3]; char name[8]; } cfg;
const volatile enum { QUIET, LOUD } mode;
#define FIRST_BYTE(ctx) (*(volatile __u8 *)(long)(ctx)->data)
SEC("xdp") int flagged(struct xdp_md *ctx)
{
    if (verbose)
        bpf_printk("here");
    if (feature)
        return FIRST_BYTE(ctx); // flagged
    return XDP_PASS;
}
SEC("xdp") int by_element(struct xdp_md *ctx)
{
    if (cfg.ports[2])
        return FIRST_BYTE(ctx); // by_element
    return XDP_PASS;
}
void *const volatile address;
SEC("xdp") int by_pointer(struct xdp_md *ctx)
{
    if (address)
        return FIRST_BYTE(ctx); // by_pointer
    return XDP_PASS;
}
__noinline int stub(struct xdp_md *ctx) { return ctx->rx_queue_index; }
SEC("xdp") int chain(struct xdp_md *ctx)
{
    for (int slot = 0; slot < 2; slot++) {
        if (cfg.enabled <= slot || !((1U << stub(ctx)) & cfg.actions[slot]))
            return XDP_DROP;
    }
    if (cfg.enabled > 2)
        return FIRST_BYTE(ctx); // chain
    return XDP_PASS;
}
enum bpf_func_id___new { BPF_FUNC_cgrp_storage_get___new };
struct { __uint(type, BPF_MAP_TYPE_ARRAY); __uint(max_entries, 1); __type(key, int); __type(value, int); } counts SEC(".maps");
SEC("xdp") int unpaired(struct xdp_md *ctx)
{
    int key = 0, *count = 0;
    if (feature && !(count = bpf_map_lookup_elem(&counts, &key)))
        return XDP_DROP;
    if (verbose)
        *count = 1; // unpaired
    return XDP_PASS;
}
SEC("xdp") int as_offset(struct xdp_md *ctx)
{
    __u8 *data = (void *)(long)ctx->data;
    return data + 2 > (__u8 *)(long)ctx->data_end ? 0 : data[4 * feature]; // as_offset
}
static long each(__u32 round, long *wanted) { if (*wanted == 3) bpf_tail_call(0, 0, 0); return 0; } // called_back
SEC("xdp") int called_back(struct xdp_md *ctx)
{
    long wanted = cfg.enabled;
    return bpf_loop(1, each, &wanted, 0);
}
struct task_struct { int absent; } __attribute__((preserve_access_index));
SEC("socket") int sound(void *ctx)
{
    if (mode == LOUD && cfg.name[0] == 'k')
        bpf_printk("loud");
    if (bpf_core_field_exists(struct task_struct, absent))
        bpf_printk("no kernel has it");
    if (bpf_core_enum_value_exists(enum bpf_func_id___new, BPF_FUNC_cgrp_storage_get___new))
        bpf_printk("only Linux 6.12 has it");
    return 0;
}
"#;

fn with_hidden() -> (Project, impl Fn(&str) -> usize) {
    let (project, text) = (Project::new(""), format!("{PRELUDE}#include <bpf/bpf_core_read.h>\n{HIDDEN}"));
    project.write("hidden.c", &text);
    (project, move |part| text.lines().position(|line| line.contains(part)).unwrap() + 1)
}

#[test]
fn a_bad_read_behind_a_setting_fails_with_its_line_and_the_flag_that_repeats_it() {
    let (project, line) = with_hidden();
    let ran = project.run("verify -k apt:6.1 -k apt:6.12 hidden.c --csv table.csv --report-dir out");
    ran.exits(1);
    for (program, flags) in [
        ("flagged", "--set feature=1"),
        ("by_element", "--set 'cfg.ports[2]=1'"),
        ("by_pointer", "--set address=1"),
        ("chain", "--set cfg.enabled=3"),
        ("unpaired", "--set verbose=1"),
        ("as_offset", "--set feature=1"),
        ("called_back", "--set cfg.enabled=3"),
    ] {
        let mark = format!("// {program}");
        ran.says(&format!("{mark} (with {flags})  at hidden.c:{}\n", line(&mark)));
    }
    ran.says("hidden/by_element/cfg.ports[2]=1 on apt:6.1, apt:6.12: the program must load, and was refused (EACCES): ");
    let (absent, unseen) = (line("struct task_struct, absent"), line("no kernel has it"));
    ran.says(&format!("hidden/sound: never verified: hidden.c:{unseen}, behind hidden.c:{absent}: if (bpf_core_field_exists("));

    let runs = project.runs("out");
    let sound = |run: usize| runs[run].tests[0].subtests.iter().find(|case| case.name == "sound").unwrap();
    let unseen_on = |run| {
        Vec::from_iter(sound(run).program.iter().flat_map(|it| &it.unseen).map(|it| it.line.number as usize))
    };
    assert_eq!([unseen_on(0), unseen_on(1)], [vec![unseen, line("only Linux 6.12")], vec![unseen]]);
    assert!(project.statuses("out").contains(&"pass hidden/sound/cfg.name[0]=107 mode=LOUD".into()));
    assert!(
        project.read("out/report.html").contains(&format!(r#""number":{unseen},"reach":"never_verified""#))
    );
}

#[test]
fn what_the_user_sets_is_not_explored() {
    let (project, line) = with_hidden();
    let flags = "--set feature=0 --set verbose=0 --set address=0 --set cfg.ports[2]=0 --set cfg.enabled=2 --set cfg.name=kernbed --set mode=LOUD";
    project
        .run(&format!("verify -k apt:6.12 hidden.c {flags} --report-dir out"))
        .exits(0)
        .says(&format!(
            "hidden/flagged: never verified: hidden.c:{0}, behind hidden.c:{1}: if (feature)",
            line("// flagged"),
            line("if (feature)")
        ))
        .omits(&format!("hidden.c:{}", line("\"loud\"")));
    assert!(!project.statuses("out").iter().any(|case| case.contains("/sound/")));

    for (flag, cause) in [
        ("cfg.ports[4]=1", "cfg.ports has 4 elements"),
        ("cfg.port=1", "cfg has no field called port; it has enabled, ports, actions, name"),
        ("cfg.name=too_long", "it has room for a text of 7 bytes"),
        ("cfg=1", "name one of its fields"),
    ] {
        project.run(&format!("verify hidden.c --set {flag}")).exits(2).says(cause);
    }
}

#[test]
fn a_setting_is_blessed_by_its_name_and_a_count_that_doubles_fails_the_gate() {
    let project = Project::new("tests.retries = 0\n[suites.s]\nkind = \"verify\"\nobjects = [\"p.c\"]\n");
    let write = |rounds: u32, flag: &str| {
        let text = format!(
            "{PRELUDE}const volatile int {flag}, broken;
            SEC(\"xdp\") int looping(struct xdp_md *ctx) {{
                if (broken)
                    return *(__u8 *)(long)ctx->data;
                for (volatile long round = 0; {flag} && round < {rounds}; round++)
                    bpf_ktime_get_ns();
                return XDP_PASS;
            }}"
        );
        project.write("p.c", &text);
    };
    write(100, "wanted");
    project.run("gate -k apt:6.12 --bless").exits(0);
    assert!(
        project
            .read("expectations/apt-6.12.expect")
            .contains("fail   s  p/looping/broken=1  # the program must load")
    );
    assert!(project.read("expectations/apt-6.12.costs").contains("  s  p/looping/wanted=1\n"));

    // The setting has another name now, and is held to the cost of the one that has gone.
    write(20_000, "renamed");
    project
        .run("gate -k apt:6.12 --report-dir out")
        .exits(1)
        .says("which is more than twice as many")
        .says("traced instructions go to p.c:");
    let findings = project.runs("out").remove(0).findings.unwrap();
    let blocking =
        Vec::from_iter(findings.iter().filter(|finding| finding.blocks).map(|finding| finding.name()));
    assert_eq!(blocking, ["p/looping/renamed=1"]);
    let looping = project.test("out", "p").subtests.remove(0);
    assert!(looping.program.unwrap().costliest[0].line.text.contains("round++"));
    assert_eq!(looping.verifier.unwrap().stack, Some(8));
}

#[test]
fn a_known_bug_hides_no_other_under_the_same_setting_and_half_a_line_is_not_all_of_it() {
    let project = Project::new(
        "tests.retries = 0\n[suites.s]\nkind = \"verify\"\nobjects = [\"p.c\"]\nset = { c = 0 }\n",
    );
    let write = |behind_b: &str| {
        let text = format!(
            "{PRELUDE}const volatile int a, b, c;
            SEC(\"xdp\") int p(struct xdp_md *ctx) {{
                if (a)
                    *(volatile __u8 *)(long)ctx->data;
                if (b)
                    {behind_b};
                if (c) bpf_ktime_get_ns();
                return XDP_PASS;
            }}"
        );
        project.write("p.c", &text);
    };
    write("bpf_ktime_get_ns()");
    project.run("gate -k apt:6.12 --bless").exits(0).says("never verified: p.c:10, behind p.c:10: if (c)");
    write("bpf_tail_call(ctx, ctx, 0)");
    project.run("gate -k apt:6.12 --report-dir out").exits(1);
    assert_eq!(project.findings("out"), ["still failing p/p/a=1", "regressed! p/p/b=1"]);
}

#[test]
#[ignore = "full: complaints"]
fn complaints_survive_on_the_oldest_and_the_newest_kernel() {
    let project = Project::new("");
    let programs = r#"
        SEC("xdp") int endless(struct xdp_md *ctx) { for (volatile long round = 0; round < 200000; round++) bpf_ktime_get_ns(); return 0; }
        SEC("xdp") int unchecked(struct xdp_md *ctx) { return *(__u8 *)(long)ctx->data; }
        SEC("xdp") int modern(struct xdp_md *ctx) { char byte; return bpf_xdp_load_bytes(ctx, 0, &byte, 1); }
        struct { __uint(type, BPF_MAP_TYPE_BLOOM_FILTER); __uint(max_entries, 8); __type(value, int); } unused SEC(".maps");"#;
    project.write("p.c", &format!("{PRELUDE}{programs}"));
    project
        .run("verify -k apt:5.10 -k apt:trixie-backports/7.3 p.c --report-dir out")
        .exits(1)
        .says("(helper 189 is bpf_xdp_load_bytes, which came with Linux 5.18)")
        .says("the object as a whole does not load, as it has the map unused, which this kernel cannot make");
    for run in project.runs("out") {
        assert_eq!(run.tests[0].subtests[0].verifier.unwrap().stack, Some(8));
        let reason = |place: usize| run.tests[0].subtests[place].reason.clone().unwrap();
        assert!(reason(0).contains("BPF program is too large. Processed 1000001 insn"), "{}", reason(0));
        assert!(
            reason(1).contains("): invalid access to packet") && reason(1).contains(", at p.c:6: "),
            "{}",
            reason(1)
        );
    }
}
