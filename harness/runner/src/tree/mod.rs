//! The tests that come with a kernel's source.

pub mod kselftests;
pub mod kunit;
mod libraries;

use kernbed_kernels::{Content, Recipe};
use kernbed_messages::Result;

/// Those that make up a suite.
#[derive(Clone, Debug, PartialEq)]
pub enum InTree {
    /// By their targets.
    Kselftests(Vec<String>),
    /// By globs, with commas between those that go together.
    Kunit(Vec<String>),
    BpfCases,
}

impl InTree {
    /// Adds what they need of the kernels on both sides of a change. A test that it removes needs what it did `before`.
    pub fn add_needs(&self, before: &Content, after: &Content, recipe: &mut Recipe) -> Result<()> {
        match self {
            Self::Kselftests(targets) => {
                for target in targets {
                    let content = if kselftests::exists(after, target)? { after } else { before };
                    kselftests::add_needs(content, target, recipe)?;
                }
            }
            Self::Kunit(globs) => {
                let kept = kunit::present(after, globs);
                let gone: Vec<_> = globs.iter().filter(|glob| !kept.contains(glob)).cloned().collect();
                for (content, globs) in
                    [(after, kept), (before, gone)].iter().filter(|(_, globs)| !globs.is_empty())
                {
                    kunit::add_needs(content, globs, recipe)?;
                }
            }
            Self::BpfCases => {}
        }
        Ok(())
    }

    /// Those of `paths` that are their files in `content`.
    pub fn files_among<'a>(&self, paths: &'a [String], content: &Content) -> Vec<&'a str> {
        let paths = paths.iter().map(String::as_str);
        match self {
            Self::Kselftests(targets) => {
                paths.filter(|path| targets.iter().any(|target| kselftests::holds(target, path))).collect()
            }
            Self::Kunit(globs) => {
                let files = kunit::files_of(content, globs);
                paths.filter(|path| files.iter().any(|file| file == path)).collect()
            }
            Self::BpfCases => paths.filter(|path| kselftests::holds(kselftests::BPF, path)).collect(),
        }
    }
}
