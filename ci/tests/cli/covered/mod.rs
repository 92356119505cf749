//! `--coverage`, under a loader that knows nothing of kernbed, and `kernbed verify` on such a loader.

mod generated;
mod projects;

use kernbed_fixtures::sh;
use kernbed_results::Coverage;
use kernbed_results::lines::Reach;
use serde_json::json;

use self::generated::Source;
use crate::own_modules::copy_toy;
use crate::plain_objects::PRELUDE;
use crate::project::Project;
use crate::reports::in_a_browser;

const FILTER: &str = r#"const volatile int is_strict;
static __noinline int in_a_function(int byte)
{
    if (byte == 2)
        bpf_printk("two");
    return bpf_get_smp_processor_id();
}
SEC("xdp") int NAME(struct xdp_md *ctx)
{
    __u8 *data = (void *)(long)ctx->data;
    if (data + 1 > (__u8 *)(long)ctx->data_end)
        return XDP_DROP;
    if (is_strict)
        bpf_printk("strict");
    if (*data == 9)
        bpf_printk("nine");
    return in_a_function(*data) & 1;
}
"#;

/// With the loader `./load`.
fn with_loader(settings: &str) -> Project {
    let project = Project::new(settings);
    project.write("load.c", include_str!("load_and_run.c"));
    sh(project.path(), "gcc -O1 load.c -o load -lbpf", &[]);
    project
}

/// Compiles each of these C files to an object beside it.
fn compile(project: &Project, files: &str, flags: &str) {
    let clang = kernbed_build::internal::Clang::choose(None).unwrap().program;
    let script = format!(
        r#"for file in {files}; do "$1" --target=bpf -O2 -g -w -I/usr/include/x86_64-linux-gnu -c {flags} $file; done"#
    );
    sh(project.path(), &script, &[&clang]);
}

fn coverage_in(project: &Project, dir: &str) -> Coverage {
    Coverage::sum(project.runs(dir).iter().flat_map(|run| &run.coverage)).unwrap()
}

/// The fate and the tests of the line of `file` that has this `part`.
fn fate(project: &Project, coverage: &Coverage, file: &str, part: &str) -> String {
    let number = project.read(file).lines().position(|line| line.contains(part)).unwrap() as u32 + 1;
    let line = coverage.files[file].iter().find(|line| line.number == number).unwrap();
    let mut tests = line.tests.clone();
    tests.sort();
    format!("{} {}", line.reach.unwrap().words(), tests.join(" ")).trim().into()
}

#[test]
#[ignore = "full: covered_shards"]
fn covered_shards_kernels_and_suites_merge_and_each_line_names_its_tests() {
    let suite =
        |name: &str| format!("[suites.{name}]\nkind = \"command\"\ncommand = [\"./load\", \"{name}.o\"]\n");
    let project =
        with_loader(&format!("gate.kernels = [\"apt:6.1\", \"apt:6.12\"]\n{}{}", suite("one"), suite("two")));
    project.write("filter.c", &format!("{PRELUDE}{FILTER}"));
    compile(&project, "filter.c", "-DNAME=p_01 -o one.o");
    compile(&project, "filter.c", "-DNAME=p_02 -o two.o");
    for shard in [1, 2] {
        project.run(&format!("gate --min-coverage 99 --shard {shard}/2 --report-dir {shard}")).exits(0);
    }
    project.run("report 1 2 --report-dir out").exits(1).says("which is less than 99%").says("On apt-6.1, ");
    let coverage = coverage_in(&project, "out");
    let fates = ["if (byte == 2)", "\"two\"", "\"nine\"", "\"strict\""]
        .map(|part| fate(&project, &coverage, "filter.c", part));
    assert_eq!(fates, ["ran one two", "ran two", "never ran", "never verified"]);
    assert!(
        project.read("out/coverage.info").contains("SF:filter.c\n")
            && project.read("out/summary.md").contains("never verified")
    );
    let figure = coverage.figure();
    assert!(
        sh(project.path(), "genhtml -o html out/coverage.info", &[])
            .contains(&format!("({} of {} lines)", figure.ran, figure.of))
    );

    let driver = r##"<script>
        const texts = (top, selector) => [...top.querySelectorAll(selector)].map(it => it.textContent.trim());
        const whole = document.querySelector("#patch details"), rows = [...whole.querySelectorAll("tr")];
        const of = part => texts(rows.find(row => row.textContent.includes(part)), ".reach, .by");
        const titles = texts(document, "#patch h2").map(title => title.split(",")[0]);
        document.body.textContent = JSON.stringify([titles, ...['"two"', '"nine"', '"strict"'].map(of)]);
    </script>"##;
    let titles = ["In all", "On apt-6.1 alone", "On apt-6.12 alone"];
    let expected = json!([titles, ["ran", "two"], ["never ran", ""], ["never verified", ""]]);
    assert_eq!(in_a_browser(&project, driver), expected);
}

#[test]
fn one_command_is_covered_and_what_cannot_be_is_named() {
    let project = with_loader("");
    project.write("filter.c", &format!("{PRELUDE}{FILTER}"));
    compile(&project, "filter.c", "-DNAME=p_01");
    compile(&project, "filter.c", "-DNAME=bare_01 -g0 -o bare.o");
    project
        .run("run -k apt:6.12 --min-coverage 100 -- ./load filter.o bare.o")
        .exits(1)
        .says("The program bare_01 was loaded without a table of lines.")
        .says("; never ran: 8, 19; never verified: 17; merged away: 15\n");
    project
        .run("run -k apt:6.12 --min-coverage 1 -- true")
        .exits(1)
        .says("no line of a BPF program or of a module was loaded");
    project.run("run --coverage --accel kvm -- true").exits(125).says("needs an emulated guest");
    project.run("run --report-dir out -- true").exits(125).says("add --coverage");
}

#[test]
#[ignore = "full: covered_module"]
fn covered_module_has_its_lines_put_down_to_each_test_that_runs_them() {
    let project =
        Project::new("vm.modules = [\"./toy\"]\n[suites.s]\nkind = \"kselftest\"\ndir = \"tests\"\n");
    copy_toy(&project.path().join("toy"));
    project.write("tests/kselftest-list.txt", "s:a\ns:b\n");
    for name in ["a", "b"] {
        project.write(&format!("tests/s/{name}"), "#!/bin/sh\necho nonsense > /proc/toy; true\n");
    }
    project.run("gate -k apt:6.12 -j1 --coverage --report-dir out").exits(0);
    let coverage = coverage_in(&project, "out");
    let fates = ["proc_create(", "copy_from_user(order", "*nowhere = 1"]
        .map(|part| fate(&project, &coverage, "toy/toy.c", part));
    assert_eq!(fates, ["ran (boot)", "ran s:a s:b", "never ran"]);
}

const CALLS: &str = r#"#include "inlined.h"
int kept;
SEC("xdp") int beside_called(struct xdp_md *ctx)
{
    return XDP_DROP; // tail
}
SEC("xdp") int beside_spare(struct xdp_md *ctx)
{
    return bpf_ktime_get_ns() & 2; // spare
}
struct {
    __uint(type, BPF_MAP_TYPE_PROG_ARRAY); __uint(max_entries, 2); __type(key, int); __array(values, int(void *));
} jumps SEC(".maps") = { .values = { (void *)beside_called, (void *)beside_spare } };
static int each(int round, void *nothing)
{
    bpf_printk("callback");
    return 0;
}
SEC("xdp") int p_00(struct xdp_md *ctx)
{
    inlined(kept);
    bpf_loop(2, each, 0, 0);
    bpf_tail_call(ctx, &jumps, 0);
    return bpf_get_prandom_u32() & 1; // after
}
"#;

const HEADER: &str = r#"static __always_inline void inlined(int is_wanted)
{
    bpf_printk("header");
    if (is_wanted)
        bpf_printk("unwanted");
}
"#;

#[test]
fn headers_callbacks_and_tail_calls_count() {
    let project = with_loader("");
    project.write("calls.c", &format!("{PRELUDE}{CALLS}"));
    project.write("inlined.h", HEADER);
    compile(&project, "calls.c", "");
    project.run("run -k apt:6.12 --coverage --report-dir out -- ./load calls.o").exits(0);
    let coverage = coverage_in(&project, "out");
    let of = |file: &str, part: &str| fate(&project, &coverage, file, part).replace(" ./load", "");
    assert_eq!(["\"header", "\"unwanted"].map(|part| of("inlined.h", part)), ["ran", "never ran"]);
    let fates = ["\"callback", "// tail", "// spare", "// after"].map(|part| of("calls.c", part));
    assert_eq!(fates, ["ran", "ran", "never ran", "never ran"]);
}

#[test]
#[ignore = "full: covered_doubts"]
fn covered_doubts_are_two_files_of_one_name_and_a_cpu_that_goes_offline() {
    let project = with_loader("");
    for (word, name) in [("a", "runs_01"), ("b", "stays")] {
        project.write("same.c", &format!("{PRELUDE}{}", FILTER.replace("NAME", name).replace("nine", word)));
        compile(&project, "same.c", &format!("-o {word}.o"));
    }
    project
        .run("run -k apt:6.12 --coverage -- ./load a.o b.o")
        .exits(0)
        .says("same.c (2): 0 of 13 lines ran");
    let offline = "echo 0 > /sys/devices/system/cpu/cpu1/online; ./load a.o";
    project
        .run(&format!("run -k apt:6.12 --coverage -- sh -c '{offline}'"))
        .exits(0)
        .says("or a CPU went offline");
}

/// Holds the coverage of so many generated files of ten programs against their own account.
fn agrees_on_generated_programs(files: usize, kernels: &[&str]) {
    let (project, sources) = (with_loader(""), Source::generate(files, 10));
    for (number, source) in sources.iter().enumerate() {
        project.write(&format!("g{number}.c"), &source.lines.join("\n"));
    }
    compile(&project, "g*.c", "");
    for kernel in kernels {
        // A few of the loops are too much for the verifier.
        project
            .run(&format!(
                "run -k {kernel} --coverage --report-dir out -- sh -c './load g*.o; test $? -le 1'"
            ))
            .exits(0);
        let (coverage, mut wrong, mut counts) = (coverage_in(&project, "out"), Vec::new(), [0; 3]);
        for (number, source) in sources.iter().enumerate() {
            let lines = coverage.files[&format!("g{number}.c")]
                .iter()
                .filter(|line| source.statements.contains(&line.number) && line.reach != Some(Reach::Merged));
            for line in lines {
                match (line.reach == Some(Reach::Ran), source.ran.contains(&line.number)) {
                    (true, false) => wrong.push(format!("g{number}.c:{}: {}", line.number, line.text)),
                    (true, true) => counts[0] += 1,
                    (false, true) => counts[1] += 1,
                    (false, false) => counts[2] += 1,
                }
            }
        }
        let [shown, missed, not_run] = counts;
        println!(
            "on {kernel}, {shown} lines are shown as run, {missed} more have run, and {not_run} have not"
        );
        assert!(wrong.is_empty(), "these have not run on {kernel}: {wrong:#?}");
        let is_a_miss = |gap: &String| gap.ends_with("came and went before it could be read, once.");
        assert!(coverage.gaps.len() <= 2 && coverage.gaps.iter().all(is_a_miss), "{:#?}", coverage.gaps);
        assert!(shown > 10 * missed && not_run > 30 * files);
    }
}

#[test]
fn no_line_of_a_few_generated_programs_is_wrongly_shown_as_run() {
    agrees_on_generated_programs(5, &["apt:6.12"]);
}

#[test]
#[ignore = "full: covered_generated"]
fn covered_generated_programs_have_no_line_wrongly_shown_as_run() {
    agrees_on_generated_programs(100, &["apt:6.12", "apt:trixie-backports/7.3", "apt:5.10"]);
}

#[test]
#[ignore = "full: covered_in_turn"]
fn covered_in_turn_a_thousand_programs_with_the_same_code_each_get_their_own_lines() {
    let project = with_loader("");
    // One in three is not run, and the others take one arm each.
    let program = |number: usize| {
        format!(
            "SEC(\"xdp\") int p{number}{}(struct xdp_md *ctx) {{ __u8 *data = (void *)(long)ctx->data; if (data + 1 > (__u8 *)(long)ctx->data_end) return 0; if (*data)
                bpf_ktime_get_ns(); else
                bpf_get_smp_processor_id();
                return 0; }}\n",
            ["", "_01", "_00"][number % 3]
        )
    };
    for file in 0..50 {
        project.write(
            &format!("t{file}.c"),
            &format!("{PRELUDE}{}", (20 * file..20 * file + 20).map(program).collect::<String>()),
        );
    }
    compile(&project, "t*.c", "");
    project.run("run -k apt:6.12 --coverage --report-dir out -- sh -c './load t*.o'").exits(0);
    let coverage = coverage_in(&project, "out");
    assert!(coverage.gaps.is_empty(), "{:#?}", coverage.gaps);
    for number in 0..1000 {
        let first = (PRELUDE.lines().count() + 4 * (number % 20) + 1) as u32;
        let reach = |line| {
            coverage.files[&format!("t{}.c", number / 20)].iter().find(|it| it.number == line).unwrap().reach
        };
        let expected = [number % 3 > 0, number % 3 == 1, number % 3 == 2];
        assert_eq!(
            [first, first + 1, first + 2].map(|line| reach(line) == Some(Reach::Ran)),
            expected,
            "p{number}"
        );
    }
}

#[test]
fn a_real_loaders_programs_get_the_usual_table_and_its_probes_stay_out() {
    let project = with_loader(
        "[suites.s]\nkind = \"verify\"\ncommand = [\"sh\", \"-c\", \"./load filter.o; exec sleep 1000\"]\n",
    );
    project.write("filter.c", &format!("{PRELUDE}{FILTER}"));
    project.write("bad.c", &format!("{PRELUDE}SEC(\"xdp\") int a_name_that_is_long(struct xdp_md *ctx) {{ return *(__u8 *)(long)ctx->data; }}"));
    compile(&project, "filter.c bad.c", "-DNAME=p_01");
    project
        .run("verify -k apt:6.12 --report-dir out -- ./load filter.o bad.o")
        .exits(1)
        .says("the program must load, and was refused (EACCES): invalid access to packet")
        .says("never verified: filter.c:17, behind filter.c:16: if (is_strict)")
        .says("-- ./load filter.o bad.o\n");
    assert_eq!(project.statuses("out"), ["fail load", "pass load/p_01", "fail load/a_name_that_is_long"]);
    project
        .run("verify -k apt:6.12 -- sh -c './load bad.o; ./load filter.o'")
        .exits(0)
        .omits("a_name_that_is_long  ");
    project
        .run("verify -k apt:6.12 -d 'load/a_name*' -- ./load filter.o bad.o")
        .exits(1)
        .says("it has failed");
    project.run("verify -k apt:6.12 -- true").exits(1).says("it has loaded no BPF program");
    project.run("gate -k apt:6.12 --bless").exits(0);
    assert!(project.read("expectations/apt-6.12.costs").ends_with("  s  sh/p_01\n"));
}
