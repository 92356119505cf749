//! `kernbed validate` on Linux 6.12 with no `kernbed.toml`: the tests that it picks, and the lines that they reach.
//!
//! A test that turns on another option compiles the whole kernel again, so their names keep those of one
//! configuration together.

use std::collections::BTreeMap;
use std::fs;

use kernbed_fixtures::{Ran, output, repository, sh};
use kernbed_kernels::cache::{Cache, CacheSettings};
use kernbed_kernels::{Content, Recipe, Source};
use kernbed_results::lines::{Edit, Reach};
use kernbed_runner::kind::Keys;
use kernbed_runner::tree::{kselftests, kunit};
use kernbed_verify::{Cases, Loading, VerifyKeys};
use serde_json::Value;

use crate::linux_patches::Linux;
use crate::project::Project;
use crate::text;

const BREAKS_GETPRIORITY: [&str; 2] = [
    "kernel/sys.c",
    r"/^SYSCALL_DEFINE2(getpriority/,/^}/s/^\t\t\tuid = cred->uid;/\t\t\tuid = INVALID_UID;/",
];
pub const BREAKS_SET_NAME: [&str; 2] =
    ["kernel/sys.c", "s/^\t\tset_task_comm(me, comm);/\t\tset_task_comm(me, comm + 1);/"];
pub const LISTS_THE_TARGET: [&str; 2] = ["tools/testing/selftests/Makefile", "1a TARGETS += ours"];

/// Writes the patch of `$1`, a folder that has whole files in `files/` and scripts for `sed` in `scripts/`.
const PATCH: &str = r#"export GIT_INDEX_FILE=$1/index; git read-tree HEAD
    put() { git update-index --add --cacheinfo "$2,$(git hash-object -w --stdin),$1"; }
    for path in $(cd "$1/scripts" && find * -type f); do git show "HEAD:$path" | sed -f "$1/scripts/$path" | put "$path" 100644; done
    for path in $(cd "$1/files" && find . -type f -printf '%P\n'); do put "$path" "100$(stat -c %a "$1/files/$path")" < "$1/files/$path"; done
    git diff --cached HEAD > "$1/../edit.patch"; rm -r "$1""#;

impl Linux {
    pub fn unconfigured() -> Self {
        Self::with(Project::without_settings())
    }

    /// Writes `edit.patch`, of `edits` that are scripts for `sed`, and of new `files`.
    pub fn write_patch(&self, edits: &[[&str; 2]], files: &[[&str; 2]]) {
        let parts = self.project.path().join("parts");
        fs::create_dir_all(parts.join("files")).unwrap();
        for (folder, entries) in [("scripts", edits), ("files", files)] {
            for [path, content] in entries {
                let path = path.replace("OURS", "tools/testing/selftests/ours");
                self.project.write(&format!("parts/{folder}/{path}"), content);
            }
        }
        sh(&self.tree, PATCH, &[&parts]);
    }

    pub fn try_out(&self, edits: &[[&str; 2]], files: &[[&str; 2]], flags: &str) -> Ran {
        self.write_patch(edits, files);
        self.project.run(&format!("validate --tree {} edit.patch --report-dir out {flags}", text(&self.tree)))
    }
}

#[test]
#[ignore = "full: linux_coverage_0_plans"]
fn linux_coverage_0_plans_pick_the_closest_tests_and_complete_a_users_own_configuration() {
    let linux = Linux::unconfigured();
    let plan = |[path, function]: [&str; 2]| {
        linux.write_patch(
            &[[
                path,
                &format!(
                    r"/^\([a-zA-Z].*[ *(]\)\?{function} \?[(,].*[^;]$/,/^{{/s/^{{/&\n\tbarrier();/; 1s/$/ /"
                ),
            ]],
            &[],
        );
        let ran = linux.project.run(&format!("validate --tree {} edit.patch --plan", text(&linux.tree)));
        let lines =
            ran.exits(0).omits("building").stdout.lines().filter(|line| !line.starts_with("The likeliest"));
        format!("{path}, {function}:\n{}\n", Vec::from_iter(lines.take(4)).join("\n"))
    };
    let changes = [
        ["arch/x86/net/bpf_jit_comp.c", "do_jit"],
        ["drivers/char/hpet.c", "hpet_alloc"],
        ["fs/eventfd.c", "eventfd_release"],
        ["fs/eventpoll.c", "ep_insert"],
        ["fs/fat/misc.c", "fat_time_fat2unix"],
        ["fs/pipe.c", "pipe_set_size"],
        ["kernel/fork.c", "copy_clone_args_from_user"],
        ["kernel/futex/core.c", "get_futex_key"],
        ["kernel/pid.c", "__pidfd_fget"],
        ["kernel/signal.c", "do_sigaltstack"],
        ["kernel/time/posix-timers.c", "do_timer_create"],
        ["mm/mincore.c", "do_mincore"],
        ["tools/testing/selftests/filelock/ofdlocks.c", "lock_set"],
        ["README", "none"],
    ];
    insta::assert_snapshot!(changes.map(plan).join("\n"));

    let cache = Cache::open(&CacheSettings::default()).unwrap();
    let source = std::sync::Arc::new(Source::open(&cache, &linux.tree, &Default::default()).unwrap());
    let base = Content::new(&source, source.git().snapshot().unwrap());
    linux
        .project
        .write("own.config", "CONFIG_EXPERT=y\n# CONFIG_MODULES is not set\nCONFIG_DEBUG_INFO_NONE=y\n");
    let keys = VerifyKeys { cases: Cases::KernelsTree, loading: Loading::default() };
    let bpf: Vec<_> = keys.kernel_options().iter().map(ToString::to_string).collect();
    let mut recipe = Recipe {
        config: Some(linux.project.path().join("own.config")),
        options: bpf.clone(),
        ..Recipe::default()
    };
    kselftests::add_needs(&base, "prctl", &mut recipe).unwrap();
    kunit::add_needs(&base, &["fat_test".into()], &mut recipe).unwrap();
    let config = source.configuration(&base.id, &recipe).unwrap().unwrap();
    let wanted = bpf.iter().map(String::as_str).chain(["ANON_VMA_NAME", "FAT_KUNIT_TEST"]);
    assert_eq!(wanted.filter(|option| config.get(option).is_none()).collect::<Vec<_>>(), [""; 0]);
    assert!(bpf.contains(&"DEBUG_INFO_BTF".into()));
}

#[test]
#[ignore = "full: linux_coverage_1_kunit"]
fn linux_coverage_1_kunit_suite_is_picked_and_its_new_case_is_tried_without_the_fix() {
    let linux = Linux::unconfigured();
    let unstable = ["lib/list_sort.c", "0,/cmp(priv, a, b) <= 0/s//cmp(priv, a, b) < 0/"];
    let ran = linux.try_out(&[unstable], &[], "");
    ran.exits(1).says("picked the KUnit suite list_sort, as it is named after lib/list_sort.c");
    assert_eq!(linux.project.findings("out"), ["regressed! list_sort.list_sort_test"]);
    assert_eq!(linux.project.reach("out"), ["if (cmp(priv, a, b) < 0) { <- ran list_sort.list_sort_test"]);

    // A case that is built in is counted during a boot of its own.
    linux.project.write("in.config", "CONFIG_TEST_LIST_SORT=y\n");
    linux.try_out(&[unstable], &[], "--fragment in.config").exits(1);
    assert_eq!(linux.project.reach("out"), ["if (cmp(priv, a, b) < 0) { <- ran list_sort.list_sort_test"]);

    // The "fix" empties a list whose head is also given as the private data.
    let fix = [
        "lib/list_sort.c",
        r"s/^\tif (list == head->prev).*/\tif (priv == head) {\n\t\tINIT_LIST_HEAD(head);\n\t\treturn;\n\t}\n&/",
    ];
    let case = r"/^static struct kunit_case/i static int same(void *p, const struct list_head *a, const struct list_head *b) { return 0; }\
static void empties(struct kunit *test)\n{\n\tLIST_HEAD(head);\n\tLIST_HEAD(entry);\n\n\tlist_add(&entry, &head);\
\tlist_sort(&head, &head, same);\n\tKUNIT_EXPECT_TRUE(test, list_empty(&head));\n}\n
s/^\tKUNIT_CASE(list_sort_test),/&\n\tKUNIT_CASE(empties),/";
    let ran = linux.try_out(&[fix, ["lib/test_list_sort.c", case]], &[], "--min-coverage 80");
    ran.exits(0).says("list_sort.empties comes with the change: fails before, passes after");
    let reach = linux.project.reach("out");
    assert_eq!(
        reach[1..],
        ["INIT_LIST_HEAD(head); <- ran list_sort.empties", "return; <- ran list_sort.empties"]
    );
}

#[test]
#[ignore = "full: linux_coverage_2_getpriority"]
fn linux_coverage_2_getpriority_never_runs_until_a_test_comes_with_it() {
    let linux = Linux::unconfigured();
    let (project, before) = (&linux.project, linux.state());
    let ran = linux.try_out(&[BREAKS_GETPRIORITY], &[], "");
    ran.exits(3).says("never ran     339 +            uid = INVALID_UID;");
    assert!(ran.stdout.ends_with("runs did not finish; 0 of 1 changed line ran\n"));
    assert_eq!(
        project.read("out/coverage.info"),
        "TN:\nSF:kernel/sys.c\nDA:339,0\nLF:1\nLH:0\nend_of_record\n"
    );
    linux.try_out(&[BREAKS_GETPRIORITY], &[], "--min-coverage 50").exits(1).says("which is less than 50%");

    let program = |which| {
        format!(
            "#include <errno.h>\n#include <sys/resource.h>\nint main(void) {{ getpriority({which}, 0); return errno; }}\n"
        )
    };
    let files = [
        ["OURS/Makefile", "TEST_GEN_PROGS := of_process of_user\ninclude ../lib.mk\n"],
        ["OURS/of_process.c", &program("PRIO_PROCESS")],
        ["OURS/of_user.c", &program("PRIO_USER")],
    ];
    let ran = linux.try_out(&[BREAKS_GETPRIORITY, LISTS_THE_TARGET], &files, "--min-coverage 50");
    ran.exits(1).says("ours:of_user comes with the change: passes before, fails after");
    ran.says("ours:of_process comes with the change: passes without the fix too");
    assert_eq!(project.reach("out"), ["uid = INVALID_UID; <- ran ours:of_user"]);
    assert_eq!(project.findings("out"), ["new ours:of_process", "new! ours:of_user"]);
    assert_eq!(linux.state(), before);
}

#[test]
#[ignore = "full: linux_coverage_3_every_kind"]
fn linux_coverage_3_every_kind_of_line_gets_its_word_though_a_test_kills_the_kernel() {
    let linux = Linux::unconfigured();
    let header = r"/^#endif/i extern int ours_state;\
static inline void ours_step(int big)\n{\n\tif (big)\n\t\tours_state += 100;\n\telse\n\t\tours_state += 1;\n}\
static inline void ours_unused(void)\n{\n\tours_state = 7;\n}\n#define OURS_CLEAR() (ours_state = 0)";
    let at_boot = r"$a int ours_state;\nEXPORT_SYMBOL(ours_state);\nstatic int __init ours_boot(void)\n{\
\t/* </script><img src=x> */\n\tours_state = 2;\n#ifdef CONFIG_X86_32\n\tours_state = 3;\n#endif\n#ifdef DEBUG\n\tours_state = 4;\n#endif\
\tif (IS_ENABLED(CONFIG_X86_32))\n\t\tours_state = 5;\n\tif (ours_state == 99)\n\t\treturn -EINVAL;\n\treturn 0;\n}\nlate_initcall(ours_boot);";
    let module = "#include <linux/list_sort.h>\n#include <linux/module.h>\nstatic int __init load(void)\n{\n\tours_step(0);\n\treturn 0;\n}\n\
                  static void __exit unload(void)\n{\n\tours_state--;\n}\nmodule_init(load);\nmodule_exit(unload);\nMODULE_LICENSE(\"GPL\");\n";
    let options = r#"$a config OURS\n\ttristate "Ours"\nconfig OURS_BUS\n\tbool "Bus"\nconfig OURS_DRIVER\n\tbool "Driver"\n\tdepends on OURS_BUS"#;
    let edits = [
        LISTS_THE_TARGET,
        ["include/linux/list_sort.h", header],
        ["lib/list_sort.c", at_boot],
        ["lib/Kconfig", options],
        ["lib/Makefile", r"$a obj-$(CONFIG_OURS) += ours.o\nobj-$(CONFIG_OURS_DRIVER) += ours_driver.o"],
        ["arch/arm64/kernel/time.c", "$a int ours;"],
    ];
    let files = [
        ["lib/ours.c", module],
        [
            "lib/ours_driver.c",
            "void ours_probe(int *port);\nvoid ours_probe(int *port)\n{\n\t*port = 1;\n}\n",
        ],
        ["OURS/Makefile", "TEST_PROGS := a_load.sh b_crash.sh c_idle.sh\ninclude ../lib.mk\n"],
        ["OURS/config", "CONFIG_OURS=m\n"],
        ["OURS/a_load.sh", "#!/bin/sh\nmodprobe ours && rmmod ours\n"],
        ["OURS/b_crash.sh", "#!/bin/sh\necho c > /proc/sysrq-trigger\n"],
        ["OURS/c_idle.sh", "#!/bin/sh\n"],
    ];
    let ran = linux.try_out(&edits, &files, "--kselftest ours -j 1");
    ran.exits(1).says("turning on CONFIG_OURS_DRIVER, for the change in lib/ours_driver.c");
    ran.says("The counts of these tests were lost with their guests: ours:b_crash.sh.");
    ran.says("ours:a_load.sh comes with the change: fails before, passes after");
    insta::assert_snapshot!(linux.project.reach("out").join("\n"));
    sh(&linux.tree, "lcov --summary \"$1/out/coverage.info\"", &[linux.project.path()]);
}

#[test]
#[ignore = "full: linux_coverage_4_bpf"]
fn linux_coverage_4_bpf_cases_are_picked_for_the_verifier() {
    let linux = Linux::unconfigured();
    let edit = ["kernel/bpf/verifier.c", r#"s/"unreachable insn %d/"lonely insn %d/"#];
    let ran = linux.try_out(&[edit], &[], "-a verifier_cfg,verifier_and");
    ran.exits(1).says("picked BPF's annotated cases, as MAINTAINERS has kernel/bpf/verifier.c under BPF");
    assert_eq!(linux.project.reach("out"), [r#"verbose(env, "lonely insn %d\n", i); <- ran verifier_cfg"#]);
}

#[test]
#[ignore = "full: linux_coverage_5_prctl"]
fn linux_coverage_5_prctl_selftests_are_picked() {
    let linux = Linux::unconfigured();
    let project = &linux.project;
    let ran = linux.try_out(&[BREAKS_SET_NAME], &[], "");
    ran.exits(1).says("picked the prctl kselftests, as the change is in the system call prctl");
    assert!(project.findings("out").iter().any(|it| it.starts_with("regressed! prctl:set-process-name")));
    assert_eq!(project.reach("out"), ["set_task_comm(me, comm + 1); <- ran prctl:set-process-name"]);
    assert!(project.validation("out").checkers.contains(&"KASAN".into()));
    assert!(project.read("out/summary.md").contains("`prctl:set-process-name"));
}

#[test]
#[ignore = "full: linux_coverage_6_compat"]
fn linux_coverage_6_compat_code_that_does_not_compile_does_not_pass() {
    let linux = Linux::unconfigured();
    let edit = [
        "kernel/sys.c",
        r"/^COMPAT_SYSCALL_DEFINE1(times/,/^}/s/^\tif (tbuf) {/\tthis does not compile;\n&/",
    ];
    let ran = linux.try_out(&[edit], &[], "");
    ran.exits(1)
        .says("turning on CONFIG_COMPAT, for the change in kernel/sys.c")
        .says("error: unknown type name");
    assert_eq!(linux.project.findings("out"), ["regressed! build"]);
}

/// It keeps what the real gcov says, in another form than kernbed reads, of each file of counts that it is given.
const WATCHING_GCOV: &str = r#"#!/bin/sh
for file; do :; done
[ ! -e "${file%.gcno}.gcda" ] || /usr/bin/gcov --json-format --stdout "$file" > "$(mktemp -p "${0%/*}/../seen")"
exec /usr/bin/gcov "$@"
"#;

#[test]
#[ignore = "full: linux_coverage_7_ioctl"]
fn linux_coverage_7_ioctl_lines_that_ran_are_those_that_gcov_says() {
    let linux = Linux::unconfigured();
    let project = &linux.project;
    project.write("bin/gcov", WATCHING_GCOV);
    fs::create_dir(project.path().join("seen")).unwrap();
    let program = fs::read_to_string(repository().join("ci/tests/cli/query_kprobe.c")).unwrap();
    let makefile = "CFLAGS += $(KHDR_INCLUDES)\nTEST_GEN_PROGS := query\ninclude ../lib.mk\n";
    linux.write_patch(&[LISTS_THE_TARGET], &[["OURS/Makefile", makefile], ["OURS/query.c", &program]]);
    let patch = repository().join("ci/patches/query-kprobe.patch");
    let words = format!(
        "validate --tree {} {} edit.patch --kselftest ours --report-dir out",
        text(&linux.tree),
        text(&patch)
    );
    let path = format!("{}/bin:{}", text(project.path()), std::env::var("PATH").unwrap());
    let ran = output(project.command(&words).env("PATH", path));
    ran.exits(0).says("ours:query comes with the change: fails before, passes after");

    let mut by_gcov = BTreeMap::<(String, u64), bool>::new();
    for entry in fs::read_dir(project.path().join("seen")).unwrap() {
        let said: Value = serde_json::from_slice(&fs::read(entry.unwrap().path()).unwrap()).unwrap();
        for file in said["files"].as_array().unwrap() {
            let path = file["file"].as_str().unwrap().split_once("/linux/").map_or("", |(_, path)| path);
            for line in file["lines"].as_array().unwrap() {
                let has_run =
                    by_gcov.entry((path.into(), line["line_number"].as_u64().unwrap())).or_default();
                *has_run |= line["count"].as_i64().unwrap() > 0;
            }
        }
    }
    let change = project.validation("out").changes.pop().unwrap();
    for file in &change.files {
        for line in file.lines().filter(|line| line.edit == Edit::Added) {
            let ours = line.reach.filter(|reach| *reach != Reach::NotCode).map(|_| line.count > Some(0));
            assert_eq!(
                ours,
                by_gcov.get(&(file.path.clone(), line.number.into())).copied(),
                "{}: {line:?}",
                file.path
            );
        }
    }
    insta::assert_snapshot!(project.reach("out").join("\n"));
}
