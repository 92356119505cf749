//! `kernbed validate` and `kernbed bisect`, on a small repository whose "build" copies a kernel from apt.

use std::process::Command;

use kernbed_fixtures::{Ran, Running, output, sh, toy_module, wait_until};
use nix::sys::signal::Signal;

use crate::agents::with_agent;
use crate::project::Project;
use crate::{BUILD_DIR, SmallKernel};

/// The suite prints the tree's own file `tap`, as one that is built from each side's tree would.
const SETTINGS: &str =
    "build.command = [\"sh\", \"build\"]\n[suites.s]\nkind = \"tap\"\ncommand = [\"cat\", \"{tree}/tap\"]\n";
const GIT: &str = "export GIT_AUTHOR_NAME=tests GIT_AUTHOR_EMAIL=tests@localhost GIT_COMMITTER_NAME=tests GIT_COMMITTER_EMAIL=tests@localhost
    commit() { sed -i \"$2\" \"${3:-tap}\"; git commit -qam \"$1\"; }; cd linux\n";

struct Tree(Project);

impl Tree {
    fn new() -> Self {
        let project = Project::new(SETTINGS);
        let kernel = SmallKernel::new(project.path());
        let build = format!(
            "if grep -q stall source; then touch {0}/stalled; sleep 100; fi\nif grep broken source; then echo \"$PWD/source:1: error: it is broken\"; exit 1; fi\ncp -r {1}/. \"$KBUILD_OUTPUT\"\n",
            project.path().display(),
            kernel.tree.display()
        );
        project.write("linux/build", &build);
        project.write("linux/source", "sound\n");
        project.write("linux/tap", &format!("1..2\nok 1 first\n{}not ok 2 second\n", "# café\n".repeat(9)));
        let tree = Self(project);
        tree.git("git init -qb main; git add .; git commit -qm base; git tag base");
        tree
    }

    fn git(&self, script: &str) -> String {
        sh(self.0.path(), &format!("{GIT}{script}"), &[])
    }

    fn command(&self, words: &str) -> Command {
        let mut command = self.0.command(words);
        command.env("KERNBED_CACHE", self.0.path().join("cache"));
        command
    }

    /// Runs kernbed, and sees that the tree and its repository stay as they were.
    #[track_caller]
    fn run(&self, words: &str) -> Ran {
        let before = self.state();
        let ran = output(&mut self.command(words));
        assert_eq!(self.state(), before);
        ran
    }

    fn state(&self) -> String {
        // git refreshes the time of an object that it would have written.
        sh(
            self.0.path(),
            "find linux -type f -exec cksum {} + | sort; find linux -name objects -prune -o -printf '%p %T@\\n' | sort",
            &[],
        )
    }
}

#[test]
fn a_mailbox_is_judged_as_a_whole_or_patch_by_patch() {
    let tree = Tree::new();
    tree.git(
        r#"commit 'Break the first' 's/^ok 1/not ok 1/'; commit 'Mend both' 's/^not ok/ok/'
        git format-patch -q --cover-letter --interdiff=HEAD~ -o ../series base; git reset -q --hard base; cd ../series
        # As a list's archive has it: in any order, one mail encoded, and with the line ends of the wire.
        { cat 0002* 0000*; sed '/^$/q' 0001* | sed '/^Content-Transfer-Encoding/d; /^Date:/a Content-Transfer-Encoding: quoted-printable'
          sed '1,/^$/d' 0001* | perl -MMIME::QuotedPrint -pe '$_ = encode_qp($_)'; } | sed 's/$/\r/' > ../mbox; grep -q =C3=A9 ../mbox"#,
    );
    tree.run("validate --tree linux mbox --report-dir out")
        .exits(0)
        .says("patch 1: Break the first\nkernbed: patch 2: Mend both");
    assert_eq!(tree.0.findings("out"), ["fixed second"]);
    tree.run("validate --tree linux series --each --base base --report-dir out")
        .exits(1)
        .says("regressed      first (s on patch-1, pass to fail)");
    assert_eq!(
        tree.0.findings("out"),
        ["regressed! first", "still failing second", "fixed first", "fixed second"]
    );
}

#[test]
fn with_no_patch_the_change_is_the_trees_own_and_one_that_does_not_build_is_a_regression() {
    let tree = Tree::new();
    tree.run("validate --tree linux").exits(2).says("there is no change to validate");
    tree.git("commit 'Mend the second' 's/^not ok/ok/'; git update-index --assume-unchanged tap; sed -i 's/^ok 1/not ok 1/' tap");
    tree.run("validate --tree linux --base base --report-dir out")
        .exits(1)
        .says("patch 2: what is not committed");
    assert_eq!(tree.0.findings("out"), ["regressed! first", "fixed second"]);
    tree.git("echo broken > source");
    tree.run("validate --tree linux --base base")
        .exits(1)
        .says("regressed  build (build on patched, pass to fail): source:1: error: it is broken");
}

#[test]
fn the_bases_last_run_stands_only_if_no_file_of_the_users_has_a_part_in_the_guest() {
    let (tree, agent) = (Tree::new(), with_agent(""));
    let suite = format!("[suites.c]\ncommand = [{:?}]\n", agent.path().join("agent"));
    tree.0.write("kernbed.toml", &format!("{}{suite}", SETTINGS.split("[suites").next().unwrap()));
    tree.0.write("linux/source", "edited\n");
    let with_a_module = format!("validate --tree linux -a passes --module {:?}", toy_module(BUILD_DIR));
    for (words, stands) in [("validate --tree linux -a passes", true), (&with_a_module, false)] {
        tree.run(words).exits(0);
        assert_eq!(tree.run(words).exits(0).stderr.contains("their last run stands"), stands, "{words}");
    }
}

#[test]
#[ignore = "full: names_its_file_and_hunk"]
fn a_patch_that_does_not_apply_names_its_file_and_hunk_also_without_git() {
    let tree = Tree::new();
    tree.git(r"sed -i 's/first/1st/; s/second/2nd/' tap; git diff -U1 | sed 's/^-not ok 2 second/-other/' > ../stale.diff; git diff | sed 's/$/\r/' > ../fine.diff
        git checkout -q tap; rm -rf .git; echo words > ../letter");
    tree.run("validate --tree linux stale.diff")
        .exits(2)
        .says("the patch \"stale.diff\" does not apply\n  tap: hunk 2 does not match: @@ -11,2");
    tree.run("validate --tree linux letter").exits(2).says("it holds no patch");
    tree.run("validate --tree linux").exits(2).says("is no git checkout");
    tree.run("validate --tree linux --base v1 fine.diff")
        .exits(2)
        .says("is no git checkout, so it has no v1");
    tree.run("validate --tree linux fine.diff")
        .exits(1)
        .says("vanished         first")
        .says("new              1st");
}

#[test]
#[ignore = "full: bisect_skips"]
fn bisect_skips_what_does_not_build_and_goes_on_after_being_killed() {
    let tree = Tree::new();
    tree.git(
        "for n in 1 2 3; do commit $n \"1a# $n\"; done; commit 4 s/sound/broken/ source; commit 5 s/broken/sound/ source
        commit 'The culprit' 's/^ok 1/not ok 1/'; commit 7 '1a# 7'; commit 8 '1a# 8'; git bisect start",
    );
    let (bisect, before) = ("bisect --tree linux --good base --bad main first", tree.state());
    tree.run("bisect --tree linux --good main --bad base first").exits(2).says("swap them");

    let mut running = tree.command(bisect).stderr(std::process::Stdio::piped()).spawn().unwrap();
    let mut said = std::io::BufRead::lines(std::io::BufReader::new(running.stderr.take().unwrap()));
    assert!(said.any(|line| line.unwrap().contains("left to test")));
    running.kill().and_then(|()| running.wait()).unwrap();
    assert_eq!(tree.state(), before);

    let ran = tree.run(bisect);
    ran.exits(0)
        .says(" base: pass, in 2 of 2 runs, as found before")
        .says(" 4: untestable (the kernel does not build)");
    ran.says(&format!("{} is the first bad commit", tree.git("git rev-parse main~2").trim()));
    tree.run("bisect --tree linux --good base --bad main -- true")
        .exits(2)
        .says("at the bad end, the test gives: pass");
}

#[test]
#[ignore = "full: kill_in_mid_build"]
fn after_ctrl_c_or_a_kill_in_mid_build_the_next_run_works() {
    let tree = Tree::new();
    tree.git("echo stall > source");
    let (before, stalled) = (tree.state(), tree.0.path().join("stalled"));
    for signal in [Signal::SIGINT, Signal::SIGKILL] {
        let running = Running::start(&mut tree.command("validate --tree linux"));
        wait_until("the build has begun", || std::fs::remove_file(&stalled).is_ok());
        let builders = kernbed_fixtures::descendants(running.child.id());
        running.signal(signal);
        running.finish().exits(128 + signal as i32);
        wait_until("the build has gone", || {
            builders.iter().all(|(pid, _)| !kernbed_fixtures::is_alive(*pid))
        });
        assert_eq!(tree.state(), before);
    }
    tree.git("echo changed > source");
    tree.run("validate --tree linux").exits(0);
}

#[test]
fn a_validation_in_which_nothing_passes_has_shown_nothing() {
    let tree = Tree::new();
    tree.git("commit 'Break the first' 's/^ok 1/not ok 1/'; echo changed > source");
    tree.run("validate --tree linux").exits(3).says("no test passed, so it has shown nothing");
}

/// Its test fails in one run of as many as the tree's file `odds` says, or never for 0. `turn` gives the run's number.
fn with_odds(odds: u32, turn: &str) -> Tree {
    let tree = Tree::new();
    let suite = SETTINGS.replace(r#"["cat", "{tree}/tap"]"#, r#"["sh", "test", "{tree}/odds"]"#);
    tree.0.write("kernbed.toml", &format!("vm.rw = [\"turns\"]\n{suite}"));
    let script = format!(
        "odds=$(head -1 $1); turn=$({turn}); echo 1..2; echo ok 1 steady; [ $odds = 0 ] || [ $((turn % odds)) != 0 ] || printf 'not '; echo ok 2 a; echo '# failed to open: gone'"
    );
    tree.0.write("test", &script);
    tree.0.write("turns/all", "");
    tree.git(&format!("printf '{odds}\\n' > odds; git add .; git commit -qm Odds; git tag -f base"));
    tree
}

const IN_TURN: &str = "echo >> turns/all; wc -l < turns/all";

#[test]
fn a_failure_by_chance_is_a_regression_if_the_counts_differ() {
    let tree = with_odds(0, IN_TURN);
    tree.git("echo 2 > odds");
    tree.run("validate --tree linux --repeat 4 -j1")
        .exits(1)
        .says("regressed  a (s on patched, pass to fail): failed ")
        .says("after the change and 0 of ")
        .says(": failed to open: gone")
        .omits("before: failed 2");
}

#[test]
#[ignore = "full: fails_as_often"]
fn a_test_that_fails_as_often_on_the_base_is_flaky() {
    // Both kernels fail every second time, and the base happens to pass first.
    let tree = with_odds(2, IN_TURN);
    tree.git("echo edited > source");
    tree.run("validate --tree linux -j1").exits(0).says("flaky  a (s on patched, pass to fail): failed ");
}

#[test]
fn a_test_that_fails_and_loses_its_later_results_has_regressed_once() {
    let tree = Tree::new();
    let suite = "[suites.s]\nkind = \"kselftest\"\ndir = \"{tree}\"\n";
    tree.0.write("kernbed.toml", &format!("{}{suite}", SETTINGS.split("[suites").next().unwrap()));
    tree.0.write("linux/kselftest-list.txt", "t:a\n");
    tree.0.write("linux/t/a", "#!/bin/sh\necho 1..3; echo ok 1 set; echo ok 2 cleared; echo ok 3 restored\n");
    tree.git(
        "git add .; git commit -qm Test; sed -i 's/echo ok 2.*/echo not ok 2 flags differ; exit 1/' t/a",
    );
    tree.run("validate --tree linux --repeat 1 --report-dir out")
        .exits(1)
        .says("regressed  t:a (s on patched, pass to fail): not ok flags differ");
    assert_eq!(tree.0.findings("out"), ["regressed! t:a"]);
    let letter = tree.0.read("out/summary.txt");
    assert!(letter.contains("s on base: 3 pass\n") && letter.contains("not ok flags differ"), "{letter}");
}

/// Gives the words that bisect a history in which the test begins to fail in one run of three, and the right answer.
fn flaky_history(tree: &Tree, before: u32, after: u32) -> (&'static str, String) {
    let commits = |count| format!("for n in $(seq {count}); do commit $n '$a#' odds; done");
    let culprit = tree.git(&format!(
        "{}; commit Culprit 1s/0/3/ odds; git rev-parse HEAD; {}",
        commits(before),
        commits(after)
    ));
    ("bisect --tree linux --good base --bad main a", format!("{} is the first bad commit", culprit.trim()))
}

#[test]
fn bisect_repeats_a_flaky_test_as_its_rate_calls_for_and_says_how_sure_it_is() {
    let tree = with_odds(0, IN_TURN);
    let (words, answer) = flaky_history(&tree, 1, 2);
    tree.run(words).exits(0).says(&answer).says("This is 99.9% sure: the bad commits failed ");
}

#[test]
#[ignore = "full: flaky_bisections"]
fn flaky_bisections_name_the_right_commit_20_times_of_20() {
    for before in 0..20 {
        let tree = with_odds(0, "od -An -N2 -tu2 /dev/urandom");
        let (words, answer) = flaky_history(&tree, before, 19 - before);
        println!("{}", tree.run(words).exits(0).says(&answer).stdout.lines().last().unwrap());
    }
}
