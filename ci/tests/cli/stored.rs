//! The files that users of earlier releases keep must open whole.
//!
//! Each folder of `stored/` that is named for a commit has the files of that commit's `kernbed`, and must never be
//! edited. Its `kernbed.toml` has every key that was documented then. The rest are of the project in `stored/suites/`:
//! `gate --bless` wrote the baseline and added to the `.expect` file, and a later `gate` wrote the results.

use std::collections::BTreeSet;
use std::fs;

use kernbed_fixtures::{repository, toy_module};
use serde_json::Value;

use crate::BUILD_DIR;
use crate::project::Project;

const COMMITS: [&str; 2] = ["cb4e245", "cd96788"];

fn stored(folder: &str, file: &str) -> String {
    fs::read_to_string(repository().join("ci/tests/cli/stored").join(folder).join(file)).unwrap()
}

fn json(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

/// Fails at the first value of `before` that `after` lacks. A later release may add fields.
fn assert_kept(before: &Value, after: &Value, place: &str) {
    match (before, after) {
        (Value::Object(fields), Value::Object(_)) => {
            for (key, value) in fields {
                assert_kept(value, &after[key], &format!("{place}.{key}"));
            }
        }
        (Value::Array(before), Value::Array(after)) => {
            assert_eq!(before.len(), after.len(), "the length of {place}");
            for (index, (before, after)) in before.iter().zip(after).enumerate() {
                assert_kept(before, after, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(before, after, "{place}"),
    }
}

#[test]
fn stored_results_are_written_back_whole() {
    for commit in COMMITS {
        let (project, before) = (Project::new(""), stored(commit, "results.json"));
        project.write("old.json", &before);
        let ran = project.run("report old.json --report-dir out");
        ran.exits(1).says("2 regressed, 1 newly skipped, 1 vanished, 1 fixed");
        assert_kept(&json(&before), &json(&project.read("out/results.json")), commit);
    }
}

#[test]
fn the_stored_results_of_a_gate_that_was_killed_keep_their_tests_and_are_no_pass() {
    let (project, before) = (Project::new(""), stored("cd96788", "killed.json"));
    project.write("old.json", &before);
    project.run("report old.json --report-dir out").exits(1).says("did not finish");
    let (before, after) = (json(&before), json(&project.read("out/results.json")));
    // The fourth run has no test. It stands for the gate itself.
    for run in 0..3 {
        assert_kept(&before["runs"][run], &after["runs"][run], &format!("runs[{run}]"));
    }
}

#[test]
fn stored_settings_are_accepted_with_all_their_suites() {
    for commit in COMMITS {
        let settings = stored(commit, "kernbed.toml");
        let project = Project::new(&settings);
        project.write("ci/expectations/all.expect", "");
        project.run("kernel list").exits(0).says("of 20.00 GiB");
        let ran = project.run("gate --suite unknown");
        ran.exits(2).says("there is no suite called unknown");
        for suite in settings.lines().filter_map(|line| line.strip_prefix("[suites.")) {
            ran.says(suite.trim_end_matches(']'));
        }
    }
}

/// A line for each finding and for each entry that has matched nothing. Notes are left out, as they may be reworded.
fn judgements(results: &str) -> BTreeSet<String> {
    let mut lines = BTreeSet::new();
    for run in json(results)["runs"].as_array().unwrap() {
        for finding in run["findings"].as_array().unwrap() {
            let fields = ["test", "subtest", "verdict", "blocks", "before", "now"];
            lines.insert(format!(
                "{} {}",
                run["suite"],
                fields.map(|key| finding[key].to_string()).join(" ")
            ));
        }
        let unmatched = run["unmatched"].as_array().into_iter().flatten();
        lines.extend(unmatched.map(|entry| format!("{} unmatched {entry}", run["suite"])));
    }
    lines
}

#[test]
fn a_stored_baseline_and_its_expectations_give_the_judgements_that_they_gave() {
    for commit in COMMITS {
        let project = Project::without_settings();
        for file in ["kernbed.toml", "shaky", "smoke", "stops"] {
            project.write(file, &stored("suites", file));
        }
        for file in ["6.12.baseline", "6.12.expect"] {
            project.write(&format!("expectations/{file}"), &stored(commit, file));
        }
        fs::create_dir(project.path().join("state")).unwrap();
        fs::copy(toy_module(BUILD_DIR), project.path().join("toy.ko")).unwrap();

        // The `.expect` file has the title that only the first release gave this fault.
        project.run("gate --retries 1 --report-dir out").exits(1);
        assert_eq!(project.test("out", "overruns").faults[0].title, "kernel BUG in toy_overrun_skb");
        let (before, now) = (stored(commit, "results.json"), project.read("out/results.json"));
        // That test never passes.
        let stricter =
            |line: String| line.replace(r#"flaky" null "flaky" false"#, r#"flaky" null "regressed" true"#);
        assert_eq!(judgements(&now), judgements(&before).into_iter().map(stricter).collect(), "{commit}");
    }
}
