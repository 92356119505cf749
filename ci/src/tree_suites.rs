//! Which suites `validate` and `bisect` run: those of the flags, else of the settings, else of the tree.

use kernbed_change::Tests;
use kernbed_messages::Result;
use kernbed_runner::adapters::{annotated, command, kselftest, kunit};
use kernbed_runner::settings::{Settings, SuiteSettings};

use crate::suites::{Flags, Screen, Suites};

/// The name of the suite of BPF's annotated cases.
pub const BPF_SUITE: &str = "verify";

#[derive(Debug, clap::Args)]
#[command(next_help_heading = "The tree's own tests")]
pub struct TargetFlags {
    /// Run this folder of tools/testing/selftests, in place of any other suite
    #[arg(long, value_name = "TARGET", value_parser = target)]
    kselftest: Vec<String>,
    /// Run the KUnit cases that match SUITE or SUITE.CASE, in place of any other suite
    #[arg(long, value_name = "GLOB")]
    kunit: Vec<String>,
}

/// Also takes the path that a shell has completed.
fn target(text: &str) -> Result<String, &'static str> {
    let name = text.rsplit("testing/selftests/").next().unwrap_or(text).trim().trim_end_matches('/');
    if name.is_empty() { Err("name a folder, such as prctl") } else { Ok(name.into()) }
}

impl TargetFlags {
    pub fn tests(&self) -> Vec<Tests> {
        let kunit = self.kunit.iter().map(|glob| Tests::KunitSuites(vec![glob.clone()]));
        self.kselftest.iter().map(|target| Tests::of_target(target)).chain(kunit).collect()
    }
}

/// Whether the settings say what to run. A file that names no suite stands for Cargo's tests, if there can be any.
pub fn are_configured(settings: &Settings) -> bool {
    let is_in_a_crate = || settings.place("").ancestors().any(|folder| folder.join("Cargo.toml").exists());
    !settings.suites.is_empty() || settings.file.is_some() && is_in_a_crate()
}

/// It passes on any kernel that boots.
pub fn boot_suite() -> SuiteSettings {
    SuiteSettings { command: vec!["true".into()], ..SuiteSettings::new("boot", command::KIND.name) }
}

/// The suites of `tests`, in place of those of the settings. With no tests, a kernel only has to boot.
pub fn prepare(tests: &[Tests], mut settings: Settings, flags: Flags, screen: Screen) -> Result<Suites> {
    let mut suites: Vec<SuiteSettings> = Vec::new();
    for some in tests {
        let (name, kind, targets) = match some {
            Tests::Kselftests(target) => {
                (target.replace('/', "-"), kselftest::KIND.name, vec![target.clone()])
            }
            Tests::KunitSuites(globs) => ("kunit".into(), kunit::KIND.name, vec![globs.join(",")]),
            Tests::BpfCases => (BPF_SUITE.into(), annotated::KIND.name, Vec::new()),
        };
        let tree = (*some == Tests::BpfCases).then(|| "{tree}".into());
        match suites.iter_mut().find(|known| known.name == name) {
            Some(known) if kind == kunit::KIND.name => known.targets.extend(targets),
            Some(_) => {}
            None => suites.push(SuiteSettings { targets, tree, ..SuiteSettings::new(&name, kind) }),
        }
    }
    if suites.is_empty() {
        suites.push(boot_suite());
    }
    settings.suites = suites;
    Suites::prepare(settings, flags, screen)
}
