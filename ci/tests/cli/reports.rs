//! `kernbed report`, and the reports that only the command writes.

use kernbed_fixtures::{output, scrubbed};
use serde_json::{Value, json};

use crate::project::Project;

const HOSTILE: &str = "<script>document.title = 'run'</script><img src=x onerror=\"document.title = 'run'\"> | **a** [b](c) @d\n::error::e";

/// Results of one suite on one kernel.
fn results(kernel: &str, tests: Vec<Value>) -> String {
    json!({ "format": 1, "runs": [{ "suite": "s", "kernel": { "spec": kernel, "release": kernel, "sha256": "" }, "tests": tests }] }).to_string()
}

fn is_within(part: &Value, whole: &Value) -> bool {
    match (part, whole) {
        (Value::Object(part), whole) => part.iter().all(|(key, value)| is_within(value, &whole[key])),
        (Value::Array(part), Value::Array(whole)) => {
            part.len() == whole.len() && part.iter().zip(whole).all(|(part, whole)| is_within(part, whole))
        }
        _ => part == whole,
    }
}

/// `stored/format-1.json` must never be edited: every later version has to read it as it is.
#[test]
fn a_file_of_format_1_is_read_whole() {
    let (project, stored) = (Project::new(""), include_str!("stored/format-1.json"));
    project.write("old.json", &format!("\u{feff}{}", stored.replace('\n', "\r\n")));
    project
        .run("report old.json --report-dir out")
        .exits(1)
        .says("regressed  cases/wide (prog_tests on 6.1, pass to fail): 1 != 0");
    let (mut before, after): (Value, Value) = (
        serde_json::from_str(stored).unwrap(),
        serde_json::from_str(&project.read("out/results.json")).unwrap(),
    );
    before["runs"][1].as_object_mut().unwrap().remove("shard");
    assert!(is_within(&before, &after), "{after:#}");
}

#[test]
fn a_file_that_is_not_whole_or_not_ours_or_too_new_is_refused() {
    let (project, good) = (Project::new(""), results("k", Vec::new()));
    for (text, cause) in [
        (&good[..40], "it is truncated"),
        ("", "it is truncated"),
        ("{\"success\": 1, \"results\": []}", "it is not a kernbed results file"),
        ("<testsuites/>", "it is not a kernbed results file"),
        (
            "{\"format\": 2, \"anything\": 1}",
            "it has format 2, and this kernbed reads format 1; upgrade kernbed",
        ),
        ("{\"format\": 1, \"runs\": []}", "it holds no run"),
    ] {
        project.write("r.json", text);
        project.run("report r.json").exits(2).says("cannot read r.json").says(cause);
        project.run("compare r.json r.json").exits(2).says(cause);
    }
}

#[test]
fn a_growth_in_the_verifiers_work_is_shown_and_can_be_gated() {
    let project = Project::new("");
    for (file, counts) in [("a.json", [100, 100, 100]), ("b.json", [105, 150, 90])] {
        let case = |(name, instructions)| json!({ "name": name, "status": "pass", "verifier": { "instructions": instructions, "states": 1 } });
        let cases: Vec<_> = ["bit", "lot", "less"].into_iter().zip(counts).map(case).collect();
        project.write(file, &results("k", vec![json!({ "name": "t", "status": "pass", "subtests": cases })]));
    }
    project
        .run("compare a.json b.json")
        .exits(0)
        .says("costlier  t/lot (s on k, pass): 100 to 150 instructions (+50.0%)");
    project.run("compare a.json b.json --max-growth 10 --report-dir out").exits(1);
    assert_eq!(project.findings("out"), ["costlier t/bit", "cheaper t/less", "costlier! t/lot"]);
}

#[test]
fn a_hostile_name_stays_text_in_markdown_and_in_githubs_commands() {
    let project = Project::new("");
    let failure = json!({ "message": HOSTILE, "file": "a,b:c\n.rs", "line": 3 });
    project.write("r.json", &results("k", vec![json!({ "name": HOSTILE, "status": "fail", "reason": HOSTILE, "output": HOSTILE, "failures": [failure] })]));
    let ran = output(project.command("report r.json --report-dir out").env("GITHUB_ACTIONS", "true"));
    let token = ran.exits(1).stdout.lines().next().unwrap().strip_prefix("::stop-commands::").unwrap();
    let commands: Vec<_> = ran.stdout.split(&format!("\n::{token}::\n")).nth(1).unwrap().lines().collect();
    assert!(
        commands.len() == 1
            && commands[0]
                .starts_with("::error file=a%2Cb%3Ac%0A.rs,line=3,title=new and failing%3A <script>"),
        "{commands:?}"
    );

    let row = project.read("out/summary.md").lines().last().unwrap().to_owned();
    let cells: Vec<_> = row.replace("\\|", "").split('|').map(|cell| cell.trim().to_owned()).collect();
    let is_one_code_span = |cell: &str| {
        let fence = &cell[..cell.len() - cell.trim_start_matches('`').len()];
        !fence.is_empty() && cell.ends_with(fence) && cell.matches(fence).count() == 2
    };
    assert!(cells.len() == 8 && is_one_code_span(&cells[2]) && is_one_code_span(&cells[6]), "{row}");
}

#[test]
#[ignore = "full: browser"]
fn in_a_browser_the_report_filters_20000_results_and_keeps_names_as_text() {
    let project = Project::new("");
    let tests = |broken: &str| {
        let status = |name: &str| if name == broken || name == HOSTILE { "fail" } else { "pass" };
        (0..9999)
            .map(|number| format!("test_{number}"))
            .chain([HOSTILE.into()])
            .map(|name| json!({ "name": name, "status": status(&name), "output": format!("log of {name}") }))
            .collect()
    };
    project.write("a.json", &results("old", tests("")));
    project.write("b.json", &results("new", tests("test_7777")));
    project.run("compare a.json b.json --report-dir out").exits(1);

    let driver = r##"<script>
        const all = selector => [...document.querySelectorAll(selector)], seen = {};
        const enter = (selector, value) => { Object.assign(all(selector)[0], { value }).dispatchEvent(new Event("input", { bubbles: true })); };
        const names = () => all("tbody .name").map(name => name.textContent);
        seen.first = names()[0];
        seen.count = all("output")[0].textContent;
        all("#more")[0].click();
        seen.rows = names().length;
        enter("#filter", "TEST_123");
        seen.filtered = names().length;
        enter("#filter", "");
        enter("#show", "blocks");
        seen.blocking = names();
        enter("#show", "all");
        enter("#filter", "<script>");
        all("tbody button")[1].click();
        [seen.name, seen.log] = [names()[0], all("tbody pre")[0].textContent];
        [seen.title, seen.injected] = [document.title, all("tbody script, img").length];
        document.body.textContent = JSON.stringify(seen).replaceAll("<", "\\u003c").replaceAll(">", "\\u003e");
    </script>"##;
    let seen = in_a_browser(&project, driver);

    let expected = json!({
        "first": "test_7777", "count": "10000 of 10000 tests and subtests", "rows": 600, "filtered": 11, "blocking": ["test_7777"],
        "name": HOSTILE.replace('\n', "\\n"), "log": format!("log of {HOSTILE}"),
        "title": "kernbed FAILED: 1 regressed, 1 still failing", "injected": 0,
    });
    assert_eq!(seen, expected);
}

#[test]
fn report_names_the_kernels_and_suites_that_are_absent_and_complete_refuses_them() {
    let suite = |name| format!("[suites.{name}]\nkind = \"command\"\ncommand = [\"true\"]\n");
    let kernel = |name| format!("{{ name = \"{name}\", kernel = \"apt:6.12\" }}");
    let project = Project::new(&format!(
        "gate.kernels = [{}, {}]\n{}{}",
        kernel("j"),
        kernel("k"),
        suite("a"),
        suite("b")
    ));
    project.run("gate -k j --report-dir j").exits(0);
    project.run("report j").exits(0).says("the results of a on k are absent");
    project.run("gate -k k --suite a --report-dir ka").exits(0);
    project.run("report --complete j ka").exits(3).says("error in b on k: there are no results of it");
    project.run("gate -k k --suite b --report-dir kb").exits(0);
    project.run("report --complete j ka kb").exits(0);

    project.write("old.json", r#"{"format": 1, "runs": [{"suite": "s", "kernel": {"spec": "", "release": "", "sha256": ""}, "tests": []}]}"#);
    project.run("report --complete old.json").exits(2).says("do not say what their gate was to run");
}

#[test]
fn shards_merge_though_a_test_turned_out_to_have_nothing_selected() {
    let suite = |name| {
        format!("[suites.{name}]\nkind = \"tap\"\ncommand = [\"printf\", \"1..1\\nok 1 in_{name}\\n\"]\n")
    };
    let project = Project::new(&["a", "b", "c"].map(suite).concat());
    for shard in [1, 2] {
        project
            .run(&format!("gate -k apt:6.12 -a in_a,in_b --shard {shard}/2 --report-dir {shard}"))
            .exits(0);
    }
    project.run("report 1 2 --report-dir out").exits(0);
    assert!(project.statuses("out").contains(&"pass in_b".into()));
}

/// Opens `out/report.html` with the script `driver` added, which leaves what it has seen as the page's text.
pub fn in_a_browser(project: &Project, driver: &str) -> Value {
    project.write("driven.html", &(project.read("out/report.html") + driver));
    let mut chromium = scrubbed("chromium");
    chromium.args([
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--no-first-run",
        "--disable-background-networking",
        "--disable-component-update",
        "--disable-sync",
        "--dump-dom",
    ]);
    chromium
        .args(nix::unistd::geteuid().is_root().then_some("--no-sandbox"))
        .arg(format!("--user-data-dir={}/profile", project.path().display()));
    let page = output(chromium.arg(project.path().join("driven.html"))).exits(0).stdout.clone();
    serde_json::from_str(page.split_once("<body>").unwrap().1.split_once("</body>").unwrap().0).unwrap()
}

#[test]
#[ignore = "full: browser_with_a_patch"]
fn browser_with_a_patch_shows_each_lines_reach_and_keeps_source_as_text() {
    let project = Project::new("");
    let mut stored: Value =
        serde_json::from_str(&results("patched", vec![json!({ "name": "t", "status": "pass" })])).unwrap();
    let source = "</script><img src=x onerror=alert(1)> <!-- @DATA@";
    let lines = json!([
        { "edit": "added", "number": 1, "text": source, "reach": "ran", "tests": [source, "b", "c", "d"] },
        { "edit": "added", "number": 2, "text": "x", "reach": "left_out", "why": source },
    ]);
    let file = json!({ "path": source, "hunks": [{ "header": source, "lines": lines }] });
    stored["validation"] = json!({ "changes": [{ "kernel": "patched", "files": [file] }] });
    project.write("r.json", &stored.to_string());
    project.run("report r.json --report-dir out").exits(0);

    let driver = r##"<script>
        const all = selector => [...document.querySelectorAll(selector)], texts = selector => all(selector).map(it => it.textContent);
        all(".by button")[0].click();
        const seen = { ran: texts(".ran td"), left: texts(".left_out .by"), file: texts("summary"), injected: all("img").length };
        document.body.textContent = JSON.stringify(seen).replaceAll("<", "\\u003c").replaceAll(">", "\\u003e");
    </script>"##;
    let expected = json!({
        "ran": ["1", "ran", format!("+{source}"), format!("{source}, b, c, d")], "left": [source],
        "file": [format!("{source} 1 of 2 changed lines ran")], "injected": 0,
    });
    assert_eq!(in_a_browser(&project, driver), expected);
}
