//! The suites whose tests are in the kernel's own source.

use kernbed_change::kselftests::{self, Installed};
use kernbed_change::kunit;
use kernbed_kernels::{BuildError, Content};
use kernbed_messages::{Error, Result};
use kernbed_runner::adapters;
use kernbed_runner::settings::SuiteSettings;

use crate::kernels::KernelUnderTest;

/// Whether its programs are built from the kernel's source.
pub fn are_kselftests(suite: &SuiteSettings) -> bool {
    !suite.targets.is_empty() && suite.kind == adapters::kselftest::KIND.name
}

pub fn are_kunit_suites(suite: &SuiteSettings) -> bool {
    !suite.targets.is_empty() && suite.kind == adapters::kunit::KIND.name
}

/// Whether it is the annotated cases of the kernel's source.
pub fn are_bpf_cases(suite: &SuiteSettings) -> bool {
    suite.tree.as_deref() == Some("{tree}") && suite.kind == adapters::annotated::KIND.name
}

/// `suite` with only the targets that `content` has, as a change may bring a new one. `None` if it loses them all.
pub fn present_in(suite: &SuiteSettings, content: &Content) -> Result<Option<SuiteSettings>> {
    let mut targets = Vec::new();
    if are_kselftests(suite) {
        for target in &suite.targets {
            targets.extend(kselftests::exists(content, target)?.then(|| target.clone()));
        }
    } else if are_kunit_suites(suite) {
        targets = kunit::present(content, &suite.targets);
    }
    Ok((targets.is_empty() == suite.targets.is_empty()).then(|| SuiteSettings { targets, ..suite.clone() }))
}

/// Builds the kselftests of `suite`, if it names any, and makes it a suite of the folder that they are in.
pub fn install(suite: &mut SuiteSettings, kernel: &KernelUnderTest) -> Result<Option<Installed>, BuildError> {
    if !are_kselftests(suite) {
        return Ok(None);
    }
    let content = kernel.kselftests_from.as_ref().ok_or_else(|| {
        Error::usage("a suite has `targets`, and this kernel is not built from a source tree")
            .help("name a source tree as the kernel, or leave the suite out with --suite")
    })?;
    let built = kernel.resolved.as_ref().ok().map(|it| it.sha256()).zip(kernel.build.as_deref());
    let installed = kselftests::install(content, &std::mem::take(&mut suite.targets), built)?;
    suite.dir = Some(installed.dir().display().to_string());
    Ok(Some(installed))
}
