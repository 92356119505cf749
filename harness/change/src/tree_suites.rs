//! The suites that a tree's own tests make up.

use kernbed_runner::kind::SuiteSettings;
use kernbed_runner::kinds::command::CommandKeys;
use kernbed_runner::kinds::kselftest::KselftestKeys;
use kernbed_runner::kinds::kunit::KunitKeys;
use kernbed_runner::tree::InTree;
use kernbed_verify::{Cases, Loading, VerifyKeys};

use crate::pick::Tests;

/// The name of the suite of BPF's annotated cases.
pub const BPF_SUITE: &str = "verify";
pub const BOOT_SUITE: &str = "boot";

#[derive(Clone, Debug, clap::Args)]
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

pub fn suite_of_target(target: &str) -> String {
    target.replace('/', "-")
}

/// It passes on any kernel that boots.
pub fn boot_suite() -> SuiteSettings {
    SuiteSettings::new(BOOT_SUITE, CommandKeys { command: vec!["true".into()] })
}

/// Whether it asks for all that it needs of a kernel, beyond an ordinary machine.
pub fn names_its_options(suite: &SuiteSettings) -> bool {
    suite.name == BOOT_SUITE || matches!(suite.keys.in_tree(), Some(InTree::Kselftests(_) | InTree::Kunit(_)))
}

/// With no `tests`, a kernel only has to boot.
pub fn suites_of(tests: &[Tests]) -> Vec<SuiteSettings> {
    let globs_of =
        |some: &Tests| if let Tests::KunitSuites(globs) = some { Some(globs.join(",")) } else { None };
    let mut suites: Vec<SuiteSettings> = Vec::new();
    for some in tests {
        let suite = match some {
            Tests::Kselftests(target) => SuiteSettings::new(
                &suite_of_target(target),
                KselftestKeys { targets: vec![target.clone()], ..KselftestKeys::default() },
            ),
            Tests::KunitSuites(_) => {
                let targets = tests.iter().filter_map(globs_of).collect();
                SuiteSettings::new("kunit", KunitKeys { targets, modules: Vec::new() })
            }
            Tests::BpfCases => SuiteSettings::new(
                BPF_SUITE,
                VerifyKeys { cases: Cases::KernelsTree, loading: Loading::default() },
            ),
        };
        if suites.iter().all(|known| known.name != suite.name) {
            suites.push(suite);
        }
    }
    if suites.is_empty() { vec![boot_suite()] } else { suites }
}
