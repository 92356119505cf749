//! The workflows that the project has, and those that it writes.

use std::path::{Path, PathBuf};

use kernbed_fixtures::{output, repository, scrubbed, sh};

use crate::agents::with_agent;
use crate::project::{Project, scripted};
use crate::{BUILD_DIR, on_host};

/// act or actionlint, where `ci/setup` has put it.
pub fn workflow_tool(name: &str) -> PathBuf {
    Path::new(BUILD_DIR).with_file_name("workflow-tools/bin").join(name)
}

/// Has actionlint check the workflows of `project`, with our action where a workflow would have cloned it.
#[track_caller]
pub fn lint(project: &Project) {
    sh(project.path(), r#"git init -q; ln -s "$1" .kernbed"#, &[repository()]);
    output(scrubbed(workflow_tool("actionlint")).current_dir(project.path())).exits(0).prints("");
    sh(project.path(), "rm .kernbed", &[]);
}

#[test]
fn actionlint_passes_our_workflows_the_template_and_the_manuals() {
    let project = Project::without_settings();
    let copy = r#"cp -r "$1/.github" .; cp "$1/ci/templates/github.yml" .github/workflows"#;
    sh(project.path(), copy, &[repository()]);
    let manual = std::fs::read_to_string(repository().join("docs/ci.md")).unwrap();
    let (sample, _) = manual.split_once("```yaml\n").unwrap().1.split_once("```").unwrap();
    project.write(
        ".github/workflows/manual.yml",
        &sample.replace("OWNER/kernbed/ci/action@v0.3.0", "./.kernbed/ci/action"),
    );
    lint(&project);
}

#[test]
fn a_new_crates_workflow_passes_actionlint_and_names_no_path_of_this_machine() {
    for (flags, uses) in [
        ("", "uses: ./.kernbed/ci/action\n"),
        ("--git https://example.org/k.git", "uses: ./.kernbed/ci/action\n"),
        ("--git https://github.com/owner/kernbed.git", "uses: owner/kernbed/ci/action@"),
    ] {
        let project = Project::without_settings();
        project.run(&format!("new . {flags}")).exits(0);
        let workflow = project.read(".github/workflows/kernbed.yml");
        assert!(workflow.contains(uses) && !workflow.contains(crate::text(repository())), "{workflow}");
        lint(&project);
    }
}

#[test]
fn a_template_that_lacks_the_repository_fails_at_once_and_says_so() {
    for template in ["github.yml", "gitlab.yml"] {
        let text = std::fs::read_to_string(repository().join("ci/templates").join(template)).unwrap();
        assert!(text.contains("KERNBED_REPOSITORY: \"\"\n"), "{template}");
        let first_use = text
            .lines()
            .find(|line| line.contains("$KERNBED_REPOSITORY") || line.contains("${KERNBED_REPOSITORY"));
        let step = first_use.unwrap().trim().trim_start_matches("- ").trim_matches('\'');
        output(scrubbed("bash").args(["-ec", step]).env("KERNBED_REPOSITORY", ""))
            .exits(1)
            .says("set this to the address of the git repository of kernbed");
    }
}

#[test]
fn the_templates_last_job_merges_the_parts_or_names_the_one_that_is_missing() {
    let template = std::fs::read_to_string(repository().join("ci/templates/github.yml")).unwrap();
    let step = template.split("- run: |\n").last().unwrap().split("      - uses").next().unwrap();
    let project = scripted("echo 1..1; echo ok 1 a");
    project.run("gate --shard 1/2 --report-dir parts").exits(0);
    on_host(project.path(), step).exits(2).says("shard 2/2 of s on k is missing");
    assert!(project.read("reports/summary.md").contains("is missing"));

    sh(project.path(), "mv parts part-1; mkdir parts; mv part-1 parts", &[]);
    project.run("gate --shard 2/2 --report-dir parts/part-2").exits(0);
    on_host(project.path(), step).exits(0);
    project.run("gate --report-dir instead -- true").exits(0);
    project.run("report --complete instead").exits(3);
}

#[test]
fn an_annotation_names_its_file_from_the_top_of_the_repository() {
    let project = with_agent("");
    sh(project.path(), "git init -q; mkdir inner; mv agent kernbed.toml inner", &[]);
    let mut gate = project.command("gate --retries 0");
    gate.current_dir(project.path().join("inner"))
        .env("GITHUB_ACTIONS", "true")
        .env("GITHUB_WORKSPACE", project.path());
    output(&mut gate).exits(1).says("::error file=inner/agent.c,line=7,");
}
