//! `kernbed validate` and `kernbed bisect` on Linux 6.12, which is built here.

use std::path::PathBuf;

use kernbed_fixtures::{Running, descendants, is_alive, linux, repository, sh, wait_until};
use nix::sys::signal::Signal;

use crate::project::{Project, own_suite};
use crate::{BUILD_DIR, text};

/// Each is a file, and a `sed` script for it.
const BREAKS_SUPPRESSION: [&str; 2] = [
    "kernel/events/core.c",
    "s/!bpf_overflow_handler(event, data, regs))/!bpf_overflow_handler(event, data, regs) \\&\\& false)/",
];
const ADDS_A_WARNING: [&str; 2] =
    ["kernel/trace/trace_event_perf.c", "s/^\tif (p_event->attr.kprobe_func) {/\tWARN_ON(is_retprobe);\\n&/"];

/// Prints a commit that makes one edit on top of another. It needs no checkout, and moves no branch.
const COMMIT: &str = r#"export GIT_INDEX_FILE=$5/index GIT_AUTHOR_DATE=2020-01-01T00:00Z GIT_COMMITTER_DATE=2020-01-01T00:00Z
    blob=$(git show "$1:$2" | sed "$3" | git hash-object -w --stdin); [ "$blob" != "$(git rev-parse "$1:$2")" ]
    git read-tree "$1"; git update-index --cacheinfo "100644,$blob,$2"
    git -c user.name=tests -c user.email=tests@localhost commit-tree -p "$1" -m "$4" "$(git write-tree)""#;

pub struct Linux {
    pub project: Project,
    pub tree: PathBuf,
}

impl Linux {
    fn new() -> Self {
        Self::with(Project::new(&own_suite()))
    }

    pub fn with(project: Project) -> Self {
        let tree = linux::source(BUILD_DIR);
        // Other tests make hard links to its files, after which git would read them all each time.
        sh(&tree, "git update-index -q --refresh", &[]);
        Self { project, tree }
    }

    fn commit(&self, parent: &str, [file, script]: [&str; 2], title: &str) -> String {
        sh(
            &self.tree,
            COMMIT,
            &[parent.as_ref(), file.as_ref(), script.as_ref(), title.as_ref(), self.project.path()],
        )
        .trim()
        .into()
    }

    /// Writes an edit as a patch, and gives the words that validate it.
    fn validate(&self, edit: [&str; 2], flags: &str) -> String {
        let commit = self.commit("HEAD", edit, "An edit");
        self.project
            .write("edit.patch", &sh(&self.tree, "git format-patch -1 --stdout \"$1\"", &[commit.as_ref()]));
        format!("validate --tree {} edit.patch --report-dir out {flags}", text(&self.tree))
    }

    pub fn state(&self) -> String {
        sh(&self.tree, "find . -name objects -prune -o -printf '%p %s %T@\\n' | sort | cksum", &[])
    }
}

#[test]
#[ignore = "full: linux_validate"]
fn linux_validate_shows_what_a_patch_fixes_breaks_and_warns_of() {
    let linux = Linux::new();
    let (project, before) = (&linux.project, linux.state());
    // One line of the patch is for 32-bit programs, and their option would compile the whole kernel again.
    project.write("off.config", "# CONFIG_COMPAT is not set\n# CONFIG_IA32_EMULATION is not set\n");
    let patch = repository().join("ci/patches/query-kprobe.patch");
    let ran = project.run(&format!(
        "validate --tree {} {} --fragment off.config --report-dir out",
        text(&linux.tree),
        text(&patch)
    ));
    ran.exits(0)
        .says("attach_probe/query_kprobe_ioctl (prog_tests on patched, skip to pass)")
        .omits("did not take");
    let reach = project.reach("out");
    let counted = reach.iter().find(|line| line.starts_with("answer.nhit = trace_kprobe_nhit(tk); <- ran "));
    assert!(counted.is_some_and(|line| line.contains("attach_probe")), "{reach:#?}");
    assert_eq!(project.findings("out"), ["fixed attach_probe/query_kprobe_ioctl"]);
    assert!(
        project
            .statuses("out")
            .iter()
            .filter(|line| !line.starts_with("pass"))
            .eq(["skip attach_probe/query_kprobe_ioctl"]),
        "{:?}",
        project.statuses("out")
    );
    assert!(
        project.runs("out")[1].tests[0]
            .output
            .contains("kretprobe: hits Some(Count { value: 1, source: Ioctl })")
    );

    project.run(&linux.validate(BREAKS_SUPPRESSION, "")).exits(1).says("their last run stands");
    assert_eq!(project.findings("out"), ["regressed! perf_skip"]);

    let unused = ["arch/x86/kernel/sys_ia32.c", "$a#error never seen"];
    project
        .run(&linux.validate(unused, "-a perf_id --fragment off.config"))
        .exits(3)
        .says("arch/x86/kernel/sys_ia32.c: it needs CONFIG_X86_32 or CONFIG_IA32_EMULATION");

    // It is killed while it compiles, once in each way.
    let words = linux.validate(
        [ADDS_A_WARNING[0], &format!("{}; $a/* {:?} */", ADDS_A_WARNING[1], std::time::SystemTime::now())],
        "-a attach_probe,perf_id",
    );
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let running = Running::start(&mut project.command(&words));
        wait_until("a compiler runs", || {
            descendants(running.child.id()).iter().any(|(_, name)| ["ld", "pahole"].contains(&&name[..]))
        });
        let builders = descendants(running.child.id());
        running.signal(signal);
        running.finish().exits(128 + signal as i32);
        wait_until("the build has gone", || builders.iter().all(|(pid, _)| !is_alive(*pid)));
    }
    let line = sh(
        &linux.tree,
        "grep -n 'if (p_event->attr.kprobe_func) {' \"$1\" | cut -d: -f1",
        &[ADDS_A_WARNING[0].as_ref()],
    );
    project
        .run(&words)
        .exits(1)
        .says("kernel fault: WARNING in perf_kprobe_init")
        .says(&format!("  at kernel/trace/trace_event_perf.c:{}", line.trim()));
    assert_eq!(project.findings("out"), ["regressed! attach_probe"]);
    assert!(
        project.runs("out")[1].faults[0]
            .report
            .lines()
            .any(|line| line.contains(" perf_kprobe_event_init+")
                && line.contains("  at kernel/events/core.c:"))
    );
    assert_eq!(linux.state(), before);
}

#[test]
#[ignore = "full: linux_bisect"]
fn linux_bisect_finds_the_commit_that_breaks_perf_skip() {
    let linux = Linux::new();
    // Most touch no code, which spares linking a kernel for them.
    let (remark, file) = (["README", "$a."], "kernel/trace/trace_event_perf.c");
    let edits = [
        remark,
        remark,
        remark,
        [file, "$a#error on purpose"],
        [file, "$d"],
        BREAKS_SUPPRESSION,
        remark,
        remark,
    ];
    let mut commits = vec!["HEAD".to_owned()];
    for (number, edit) in (1..).zip(edits) {
        commits.push(linux.commit(commits.last().unwrap(), edit, &format!("Commit {number}")));
    }
    let ran = linux.project.run(&format!(
        "bisect --tree {} --good HEAD --bad {} perf_skip",
        text(&linux.tree),
        commits[8]
    ));
    ran.exits(0)
        .says("Commit 4: untestable (the kernel does not build)")
        .says(&format!("{} is the first bad commit", commits[6]));
}
