//! The tests of a project that are programs of their own: scripts, bats' files, and those that CTest and Meson list.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use kernbed_kernels::content::{folder_of, name_of};
use serde_json::json;

use super::project::{Project, join};
use super::proposal::Proposal;

/// A script with one of these in its name serves the tests, and is none.
const OF_HELPERS: [&str; 13] = [
    "common",
    "config",
    "env",
    "functions",
    "helper",
    "helpers",
    "lib",
    "library",
    "runner",
    "setup",
    "teardown",
    "util",
    "utils",
];

fn words_in(script: &str) -> Vec<&str> {
    name_of(script).trim_end_matches(".sh").split(['-', '_', '.']).collect()
}

fn is_among_tests(script: &str) -> bool {
    Path::new(script).iter().any(|folder| folder == "test" || folder == "tests")
}

fn may_be_a_test(project: &Project, script: &str) -> bool {
    let stem = name_of(script).trim_end_matches(".sh");
    let is_named_so = stem.starts_with("test") || stem.ends_with("test") || stem.ends_with("tests");
    // What lies among the tests and cannot be run is a library of theirs.
    is_named_so || is_among_tests(script) && project.is_executable(script)
}

pub fn scripts(project: &Project, proposal: &mut Proposal) {
    let mut tests = project.files(|name| name.ends_with(".sh"));
    tests.retain(|script| may_be_a_test(project, script));
    let helpers =
        Vec::from_iter(tests.extract_if(.., |it| words_in(it).iter().any(|word| OF_HELPERS.contains(word))));
    let of_ci = Vec::from_iter(
        tests.extract_if(.., |it| !is_among_tests(it) && Path::new(it).iter().any(|folder| folder == "ci")),
    );
    proposal.leave_out(&of_ci, "by their folder they are steps of CI");
    let mut drivers = Vec::from_iter(tests.extract_if(.., |script| words_in(script)[0] == "run"));
    if tests.is_empty() {
        tests = std::mem::take(&mut drivers);
    }
    let mut runners = project.files(|name| name.ends_with(".sh") && words_in(name).contains(&"runner"));
    runners.retain(|runner| project.is_executable(runner));
    let (mut by_runner, mut without_a_runner) = (BTreeMap::<_, Vec<_>>::new(), Vec::new());
    for script in tests {
        let text = project.read(script);
        if text.contains("insmod") && !proposal.modules.is_empty() {
            proposal
                .notes
                .push(format!("{script} calls insmod, and kernbed has loaded the module before it starts"));
        }
        let beside = runners.iter().find(|runner| folder_of(runner) == folder_of(script));
        // One that cannot start by itself may only define tests, and any shell would pass it.
        match beside.or(runners.iter().min_by_key(|runner| Path::new(runner).iter().count())) {
            _ if text.starts_with("#!") || project.is_executable(script) => {
                by_runner.entry(None).or_default().push(script)
            }
            Some(runner) => by_runner.entry(Some(*runner)).or_default().push(script),
            None => without_a_runner.push(script),
        }
    }
    proposal.leave_out(
        &without_a_runner,
        "they cannot start by themselves; give a suite of `programs` their runner as its `command`",
    );
    let unused = Vec::from_iter(helpers.iter().copied().filter(|it| !by_runner.contains_key(&Some(it))));
    proposal.leave_out(&unused, "by their names they serve the tests, and are none");
    proposal.leave_out(&drivers, "by their names they run the other tests");
    for (runner, scripts) in by_runner {
        let mut keys =
            vec![("kind", json!("programs")), ("programs", json!(patterns_for(project, &scripts)))];
        keys.extend(runner.map(|runner| ("command", json!([join(".", runner)]))));
        // A runner that lies with its scripts is started there.
        let folder = runner.map(folder_of).filter(|folder| scripts.iter().all(|it| folder_of(it) == *folder));
        keys.extend(folder.filter(|folder| !folder.is_empty()).map(|folder| ("dir", json!(folder))));
        keys.extend(proposal.build_key());
        let how = runner.map(|runner| format!(", which {runner} runs")).unwrap_or_default();
        proposal.add_suite(
            &["scripts", folder.unwrap_or_default()],
            format!("{}{how}", count(&scripts, "test script")),
            keys,
        );
    }
}

fn count(files: &[&str], what: &str) -> String {
    if let [only] = files { format!("the {what} {only}") } else { format!("{} {what}s", files.len()) }
}

pub fn bats(project: &Project, proposal: &mut Proposal) {
    let files = project.files(|name| name.ends_with(".bats"));
    if !files.is_empty() {
        let patterns = json!(patterns_for(project, &files));
        let keys =
            [("kind", json!("programs")), ("programs", patterns), ("command", json!(["bats", "--tap"]))];
        proposal.workflow.packages.push("bats");
        proposal.add_suite(
            &["bats"],
            count(&files, "bats file"),
            keys.into_iter().chain(proposal.build_key()).collect(),
        );
    }
}

pub fn build_folders(project: &Project, proposal: &mut Proposal) {
    for (kind, list, source, call) in [
        ("ctest", "CTestTestfile.cmake", "CMakeLists.txt", "add_test"),
        ("meson", "meson-info/intro-tests.json", "meson.build", "test("),
    ] {
        let mut folders = project.top_folders_with(list);
        folders.retain(|folder| project.read(&join(folder, list)).trim() != "[]");
        for folder in &folders {
            let dir = if folder.is_empty() { "." } else { folder };
            let keys = vec![("kind", json!(kind)), ("dir", json!(dir))];
            proposal.add_suite(&[kind, folder], format!("the tests that {kind} lists in {dir}/"), keys);
            proposal.notes.push(format!("add a step to the workflow that configures {dir}/"));
        }
        let mut sources = project.files(|name| name == source);
        sources.retain(|file| folders.is_empty() && project.read(file).contains(call));
        proposal.leave_out(
            &sources,
            "there is no build folder with their tests; make one here, and run `kernbed init` again",
        );
    }
}

/// Few patterns that match just these `files`, so that new ones are found too.
fn patterns_for(project: &Project, files: &[&str]) -> BTreeSet<String> {
    let all = project.files(|_| true);
    let options = glob::MatchOptions { require_literal_separator: true, ..glob::MatchOptions::new() };
    let count_if_exact = |pattern: &str| {
        let pattern = glob::Pattern::new(pattern).ok()?;
        let matched = Vec::from_iter(all.iter().filter(|file| pattern.matches_with(file, options)));
        matched.iter().all(|file| files.contains(file)).then_some(matched.len())
    };
    let (mut patterns, mut known) = (BTreeSet::new(), BTreeMap::new());
    for file in files {
        let (folder, name) = (glob::Pattern::escape(folder_of(file)), name_of(file));
        let ending = name.rsplit('.').next().unwrap_or_default();
        let mut names = vec![format!("*.{ending}")];
        names.extend(
            ["test-", "test_"].iter().filter(|it| name.starts_with(**it)).map(|it| format!("{it}*.{ending}")),
        );
        let of_siblings = folder.split_once('/').map(|(_, rest)| join("*", rest));
        let candidates = of_siblings
            .iter()
            .chain([&folder])
            .flat_map(|folder| names.iter().map(|name| join(folder, name)));
        let counted = candidates
            .filter_map(|it| Some(((*known.entry(it.clone()).or_insert_with(|| count_if_exact(&it)))?, it)));
        // A star in the place of a folder is worth it only where it matches more.
        let best = counted.max_by_key(|(count, pattern)| {
            (*count, !pattern.starts_with("*/"), pattern.matches("/*.").count())
        });
        match best {
            Some((_, pattern)) => _ = patterns.insert(pattern),
            None if is_among_tests(file) => {
                let is_beside = |other: &&&str| {
                    folder_of(other) == folder_of(file) && other.ends_with(&format!(".{ending}"))
                };
                let others = all.iter().filter(is_beside).filter(|other| !files.contains(other));
                patterns.extend(others.map(|other| format!("!{}", glob::Pattern::escape(other))));
                patterns.insert(join(&folder, &names[0]));
            }
            None => _ = patterns.insert(glob::Pattern::escape(file)),
        }
    }
    patterns
}
