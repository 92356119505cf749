//! Kills what writes expectations and reports, at any of its steps and on a full disk.

use std::collections::{BTreeMap, HashSet};
use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::Path;

use kernbed_fixtures::{scrubbed, sh};

use crate::KERNBED;
use crate::project::Project;

/// The calls by which a file comes to be, or goes.
const STEPS: [&str; 3] = ["write", "rename,renameat,renameat2", "unlink,unlinkat"];
/// One of them is killed at its Nth step, or finds the disk full from then on.
const MISHAPS: [&str; 2] = ["signal=KILL:when=N", "error=ENOSPC:when=N+"];

/// What the user sees in the folders that are written to.
fn files(project: &Project) -> BTreeMap<String, String> {
    let listing = sh(project.path(), "find out expectations -type f ! -name '.*'", &[]);
    listing.lines().map(|name| (name.into(), project.read(name))).collect()
}

/// Runs `words` with a mishap. Returns whether that came before the command had ended.
fn run_with(project: &Project, words: &str, steps: &str, mishap: &str) -> bool {
    let mut strace = scrubbed("strace");
    strace.args([
        "-o",
        "trace",
        "-e",
        &format!("trace={steps}"),
        "-e",
        &format!("inject={steps}:{mishap}"),
        KERNBED,
    ]);
    let status = strace.args(words.split(' ')).current_dir(project.path()).output().unwrap().status;
    status.signal().is_some() || project.read("trace").contains("INJECTED")
}

fn is_whole(name: &str, text: &str, top: &Path) -> bool {
    match name.rsplit('.').next().unwrap() {
        "json" => kernbed_results::read(&top.join(name)).is_ok(),
        "xml" => text.trim_end().ends_with("</testsuites>"),
        "html" => text.trim_end().ends_with("</html>"),
        "ktap" => {
            let results = text.matches("\nok ").count() + text.matches("\nnot ok ").count();
            text.contains(&format!("\n1..{results}\n"))
        }
        _ => text.ends_with('\n'),
    }
}

/// The command's reports are red, and those that `out` has at first are green. Returns how often it was struck.
fn strike(project: &Project, words: &str, steps: &[&str], every: usize) -> usize {
    let start_over = || drop(sh(project.path(), "rm -rf out expectations; cp -r before/* .", &[]));
    start_over();
    let old = files(project);
    project.run(words);
    let (new, mut count, mut mixtures) = (files(project), 0, HashSet::new());
    for (steps, mishap) in steps.iter().flat_map(|steps| MISHAPS.map(|mishap| (steps, mishap))) {
        // A full disk lets a file be removed.
        let is_possible = !(steps.starts_with("unlink") && mishap.contains("ENOSPC"));
        for step in (1..).step_by(every).take_while(|_| is_possible) {
            start_over();
            let mishap = mishap.replace("=N", &format!("={step}"));
            if !run_with(project, words, steps, &mishap) {
                break;
            }
            count += 1;
            let now = files(project);
            let story = format!("`{words}` with {steps}:{mishap}");
            for (name, text) in &now {
                if name.starts_with("out/") {
                    assert!(is_whole(name, text, project.path()), "{name} is not whole after {story}");
                    // Only a kill among its first steps can leave what it had yet to remove.
                    let is_green = old.get(name) == Some(text);
                    assert!(!is_green || steps.starts_with("unlink"), "{name} is still green after {story}");
                } else {
                    assert!(
                        [&old[name], &new[name]].contains(&text),
                        "{name} is neither old nor new after {story}"
                    );
                }
            }
            assert!(old.keys().all(|name| name.starts_with("out/") || now.contains_key(name)), "{story}");
            mixtures.insert(Vec::from_iter(now.iter().map(|(name, text)| old.get(name) == Some(text))));
        }
    }
    assert!(mixtures.len() > 1, "`{words}` was never struck half-way");
    project.run(words);
    assert_eq!(sh(project.path(), "find out expectations -name '.*'", &[]), "");
    count
}

/// With a green gate in `before`, and a red one in `red`.
fn project_that_has_got_worse() -> Project {
    let project = Project::new(
        "gate.kernels = [{ name = \"k\", kernel = \"apt:6.12\" }]\ntests.retries = 0\n[suites.s]\nkind = \"tap\"\ncommand = [\"cat\", \"tap\"]\n",
    );
    let tap = |word| format!("1..301\n{}{word} 301 last\n", "ok\n".repeat(300));
    project.write("tap", &tap("ok"));
    project.write("expectations/k.expect", "# by hand\n");
    project.run("gate --bless --report-dir out").exits(0);
    fs::create_dir(project.path().join("before")).unwrap();
    sh(project.path(), "cp -r out expectations before", &[]);
    project.write("tap", &tap("not ok"));
    project.run("gate --report-dir red").exits(1);
    project
}

#[test]
fn each_file_stays_whole_and_no_report_stays_green_if_a_merge_is_cut_short() {
    assert!(strike(&project_that_has_got_worse(), "report red --report-dir out", &STEPS, 1) > 0);
}

#[test]
#[ignore = "full: 200_mishaps"]
fn each_file_stays_whole_and_no_report_stays_green_in_200_mishaps() {
    let project = project_that_has_got_worse();
    let count = strike(&project, "report red --report-dir out", &STEPS, 1)
        + strike(&project, "compare before/out red --report-dir out", &STEPS, 1)
        + strike(&project, "gate --bless --report-dir out", &STEPS[1..2], 1);
    assert!(count >= 200, "there were only {count}");
}

#[test]
#[ignore = "full: killed_blessings"]
fn killed_blessings_leave_each_file_whole_at_every_step() {
    println!("{} mishaps", strike(&project_that_has_got_worse(), "gate --bless --report-dir out", &STEPS, 1));
}
