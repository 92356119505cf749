//! The workflow for GitHub that `kernbed new` and `kernbed init` write.

mod repository;

use serde_json::json;

pub use self::repository::Repository;

/// Its place, from the top of a git repository.
pub const FILE: &str = ".github/workflows/kernbed.yml";
/// What a crate of kernbed tests needs to build.
pub const PACKAGES_FOR_SELFTESTS: [&str; 4] = ["clang", "libcap-ng-dev", "libelf-dev", "zlib1g-dev"];

const START: &str = "\
# Runs the suites of kernbed.toml on each of its kernels.
name: kernbed
on:
  push:
  pull_request:
permissions:
  contents: read

jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v7
";

#[derive(Default)]
pub struct Workflow {
    /// The folder of `kernbed.toml`, from the top of the repository.
    pub dir: String,
    /// The steps that come before kernbed's, as YAML that is not indented.
    pub steps: Vec<String>,
    /// Those of Ubuntu that the suites need.
    pub packages: Vec<&'static str>,
}

impl Workflow {
    pub fn render(&self, repository: &Repository) -> String {
        let mut packages = self.packages.clone();
        packages.sort_unstable();
        packages.dedup();
        // JSON's strings are YAML's too.
        let inputs: String = [("packages", packages.join(" ")), ("working-directory", self.dir.clone())]
            .iter()
            .filter(|(_, value)| !value.is_empty())
            .map(|(name, value)| format!("    {name}: {}\n", json!(value)))
            .collect();
        let with = if inputs.is_empty() { "" } else { "  with:\n" };
        let steps = format!("{}{}{with}{inputs}", self.steps.concat(), use_the_action(repository));
        START.to_owned() + &steps.lines().map(|line| format!("      {line}\n")).collect::<String>()
    }
}

/// GitHub takes an action by its name only from itself, so that of any other server is cloned.
fn use_the_action(repository: &Repository) -> String {
    let revision = &repository.revision;
    match repository.on_github() {
        Some(name) => format!("- uses: {name}/ci/action@{revision}\n"),
        None => format!(
            r#"- name: Clone kernbed
  env:
    KERNBED_REPOSITORY: {url}
    KERNBED_REVISION: "{revision}"
  run: |
    git clone -- "${{KERNBED_REPOSITORY:?set this to the address of the git repository of kernbed}}" .kernbed
    git -C .kernbed checkout --detach "$KERNBED_REVISION"
- uses: ./.kernbed/ci/action
"#,
            url = json!(repository.url.as_deref().unwrap_or_default())
        ),
    }
}

/// What the user must be told of a workflow that takes kernbed from `repository`.
pub fn warning(repository: &Repository) -> Option<String> {
    repository.url.is_none().then(|| {
        format!(
            "The workflow fails until you set KERNBED_REPOSITORY in {FILE}\n\
             to the address of kernbed's git repository, which this command does not know."
        )
    })
}
