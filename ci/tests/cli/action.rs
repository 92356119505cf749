//! The action for GitHub, run by act against a release on loopback.

use std::fs;
use std::path::{Path, PathBuf};

use kernbed_fixtures::{Ran, output, repository, scrubbed, sh};
use tempfile::TempDir;

use crate::project::Project;
use crate::web_server::{file, serve};
use crate::workflows::workflow_tool;
use crate::{KERNBED, scratch, text};

const TAG: &str = concat!("v", env!("CARGO_PKG_VERSION"));
const WORKFLOW: &str = ".github/workflows/kernbed.yml";

/// What a job finds outside its project: kernbed's repository and its release, caches, and a place for artifacts.
struct Forge {
    dir: TempDir,
    url: String,
}

impl Forge {
    fn new() -> Self {
        let dir = scratch();
        // The release's command is the one under test. A link spares the time to compress it.
        let publish = r#"mkdir -p action/ci store/caches "kernbed-${3#v}/bin"
            cp "$1/Cargo.toml" action; cp -r "$1/ci/action" action/ci
            cp -r action source
            git -C source init -q; git -C source add -A
            git -C source -c user.name=tests -c user.email=tests@localhost commit -qm all
            git clone -q --bare source served/owner/kernbed; git -C served/owner/kernbed update-server-info
            release=$PWD/served/owner/kernbed/releases/download/$3; mkdir -p "$release"
            ln -s "$2" "kernbed-${3#v}/bin/kernbed"; tar -czf "$release/kernbed-x86_64.tar.gz" "kernbed-${3#v}"
            git -C source rev-parse HEAD > "$release/COMMIT"; cd "$release"; sha256sum *.tar.gz > SHA256SUMS"#;
        sh(&dir, publish, &[repository(), KERNBED.as_ref(), TAG.as_ref()]);
        let served = dir.path().join("served");
        let address = serve(move |request| file(&served, request.path.split('?').next().unwrap()));
        Self { dir, url: format!("http://{address}") }
    }

    fn release(&self) -> PathBuf {
        self.dir.path().join("served/owner/kernbed/releases/download").join(TAG)
    }

    fn store(&self) -> PathBuf {
        self.dir.path().join("store")
    }

    fn caches(&self) -> Vec<String> {
        sh(self.store(), "ls caches", &[]).lines().map(Into::into).collect()
    }

    /// Runs the workflow of `project`. `owner/kernbed` at `reference` is the folder `action`.
    fn run_with(&self, project: &Project, reference: &str, action: &Path) -> Ran {
        let commit = "git init -q; git config remote.origin.url https://example.org/owner/project
            git -c user.name=tests -c user.email=tests@localhost commit -qm push --allow-empty";
        sh(project.path(), commit, &[]);
        let stand_ins = repository().join("ci/tests/cli/stand_ins");
        let repositories = [
            (format!("owner/kernbed@{reference}"), action.to_owned()),
            ("actions/cache@v6".into(), stand_ins.join("cache")),
            ("actions/upload-artifact@v7".into(), stand_ins.join("upload-artifact")),
        ];
        let mut act = scrubbed(workflow_tool("act"));
        act.args([
            "push",
            "--platform=ubuntu-latest=-self-hosted",
            "--container-daemon-socket=-",
            "--no-cache-server",
        ]);
        for (name, folder) in repositories {
            act.arg(format!("--local-repository={name}={}", text(&folder)));
        }
        act.arg(format!("--env=GITHUB_SERVER_URL={}", self.url));
        act.arg(format!("--env=STORE={}", text(&self.store())));
        for variable in ["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_STATE_HOME"] {
            act.env(variable, self.dir.path().join("act"));
        }
        output(act.env("ACT_DISABLE_VERSION_CHECK", "1").current_dir(project.path()))
    }

    fn run(&self, project: &Project) -> Ran {
        self.run_with(project, TAG, &self.dir.path().join("action"))
    }
}

/// A project whose workflow uses the action at `reference`, with these lines of inputs.
fn using_the_action(reference: &str, inputs: &[&str]) -> Project {
    let project = Project::without_settings();
    let inputs: String = inputs.iter().map(|line| format!("          {line}\n")).collect();
    let steps = format!(
        "      - uses: actions/checkout@v7\n      - uses: owner/kernbed/ci/action@{reference}\n        with:\n{inputs}"
    );
    project.write(
        WORKFLOW,
        &format!("on: push\njobs:\n  gate:\n    runs-on: ubuntu-latest\n    steps:\n{steps}"),
    );
    project
}

#[test]
#[ignore = "full: makes_the_job_red"]
fn a_regression_makes_the_job_red_and_its_kernels_are_kept_for_the_green_one() {
    let forge = Forge::new();
    let project = using_the_action(TAG, &["kernels: apt:6.12", "arguments: -d 'one two,$(touch expanded)'"]);
    project.write("kernbed.toml", "[suites.s]\nkind = \"tap\"\ncommand = [\"cat\", \"tap\"]\n");
    project.write("tap", "1..2\nok 1 works\nnot ok 2 one two\n");
    project.run("gate -k apt:6.12 -d 'one two' --bless").exits(0);

    project.write("tap", "1..2\nnot ok 1 works\nnot ok 2 one two\n");
    let red = forge.run(&project);
    red.exits(1).says(&format!("installed the release {TAG}")).says("downloading").says("::error");
    red.says("FAILED: 1 regressed").says("Summary").says("$(touch expanded)");
    assert!(fs::read_to_string(forge.store().join("artifact/summary.md")).unwrap().contains("works"));
    let saved = forge.caches();
    assert!(saved.len() == 1 && saved[0].starts_with("kernbed-kernels-x86_64-"), "{saved:?}");

    project.write("tap", "1..2\nok 1 works\nnot ok 2 one two\n");
    forge.run(&project).exits(0).says("Job succeeded").omits("downloading").omits("::error");
    assert_eq!(forge.caches(), saved);
}

#[test]
fn a_command_runs_in_the_guest_as_it_was_written() {
    let forge = Forge::new();
    let kernel =
        format!("kernels: {:?}", kernbed_fixtures::fetch(kernbed_fixtures::KERNEL).0.dir().join("vmlinuz"));
    let script = [
        "command: |",
        r#"  echo "in $(hostname), {kernel}" 'and "$quoted"'"#,
        "  false | cat",
        "  echo went $((1 + 1))",
    ];
    let ran = forge.run(&using_the_action(TAG, &[&[kernel.as_str()], &script[..]].concat()));
    ran.exits(1).says(r#"in kernbed, {kernel} and "$quoted""#).omits("went 2");
}

#[test]
#[ignore = "full: workflow_from_init"]
fn the_workflow_from_init_runs_the_settings_from_init() {
    let forge = Forge::new();
    let project = Project::without_settings();
    crate::init::add_object(&project, "objects", "tool");
    project
        .run(&format!("init -k apt:6.12 --git {}/owner/kernbed", forge.url))
        .exits(0)
        .omits("KERNBED_REPOSITORY");
    // It names the commit of the command under test, which the forge has under another id.
    let commit = fs::read_to_string(forge.release().join("COMMIT")).unwrap();
    sh(
        project.path(),
        r#"sed -i "s/KERNBED_REVISION: .*/KERNBED_REVISION: \"$1\"/" "$2""#,
        &[commit.trim().as_ref(), WORKFLOW.as_ref()],
    );
    forge
        .run(&project)
        .exits(1)
        .says(&format!("installed the release {TAG}"))
        .says("tool/wild (objects-objects on");
}

#[test]
fn a_wrong_checksum_stops_the_job_before_the_release_runs() {
    let forge = Forge::new();
    sh(forge.release(), "echo more >> kernbed-x86_64.tar.gz", &[]);
    forge
        .run(&using_the_action(TAG, &["command: \"true\""]))
        .exits(1)
        .says("does not have the checksum that SHA256SUMS gives")
        .omits("installed the release")
        .omits("Run Main Run the gate");
}

#[test]
fn inputs_that_are_not_what_they_should_be_are_named() {
    let forge = Forge::new();
    forge
        .run(&using_the_action(TAG, &["packages: curl; true"]))
        .exits(1)
        .says("is not the name of a package");
    forge.run(&using_the_action(TAG, &["arguments: -a \"open"])).exits(1).says("cannot be split into words");
}

#[test]
#[ignore = "full: action_builds_itself"]
fn action_builds_itself_once_where_no_release_has_its_commit() {
    let forge = Forge::new();
    let copy = r#"mkdir checkout; git -C "$1" ls-files -z | tar -c -C "$1" --null -T - | tar -x -C checkout"#;
    sh(&forge.dir, copy, &[repository()]);
    let project = using_the_action("main", &["kernels: apt:6.12", "command: uname -r | grep ^6.12"]);
    let run = || forge.run_with(&project, "main", &forge.dir.path().join("checkout"));
    run().exits(0).says("no release was made from this commit").says("Compiling");
    run().exits(0).says("passed: ").omits("Compiling");
}
