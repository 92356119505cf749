//! A file with a test on each line, as those in LTP's folder `runtest` are.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use kernbed_messages::{Error, Result};
use kernbed_results::text;

use crate::kind::Preparation;

/// Each name, with its line for the shell.
#[derive(Debug, PartialEq)]
pub struct List(pub Vec<(String, String)>);

impl List {
    pub fn read(file: &Path) -> Result<Self> {
        let text = text::read(file)
            .map_err(|cause| Error::usage(format_args!("cannot read {}", file.display())).detail(cause))?;
        Self::parse(&text).map_err(|problem| Error::usage(format_args!("{}:{problem}", file.display())))
    }

    fn parse(text: &str) -> Result<Self, String> {
        let (mut tests, mut places) = (Vec::new(), HashMap::new());
        let lines = (1..).zip(text.lines().map(str::trim));
        for (number, line) in lines.filter(|(_, line)| !line.is_empty() && !line.starts_with('#')) {
            let parts = line.split_once(char::is_whitespace).map(|(name, command)| (name, command.trim()));
            // The shell would take a comment for a command that has succeeded.
            let Some((name, command)) = parts.filter(|(_, command)| !command.starts_with('#')) else {
                return Err(format!(
                    "{number}: a line is a name and a command, as in `short ./check --quick`"
                ));
            };
            if let Some(first) = places.insert(name, number) {
                return Err(format!(
                    "{number}: line {first} has the name {name} too; give each test its own"
                ));
            }
            tests.push((name.into(), command.into()));
        }
        Ok(Self(tests))
    }
}

/// An installed Linux Test Project.
pub struct Ltp {
    pub top: PathBuf,
}

impl Ltp {
    /// The status for `TCONF`. Its status 4 is a warning, and no skip.
    pub const UNSUITED: i32 = 32;
    /// The time limit under its own runner. Most of its tests keep a shorter one themselves, and some use minutes of it.
    pub const SECONDS: u64 = 3600;

    /// The one that has this `list`, if any does.
    pub fn around(list: &Path) -> Option<Self> {
        let ltp = Self { top: list.canonicalize().ok()?.ancestors().nth(2)?.into() };
        ltp.programs().is_dir().then_some(ltp)
    }

    pub fn programs(&self) -> PathBuf {
        self.top.join("testcases/bin")
    }

    /// Those that its own runner sets, unless the suite does.
    pub fn variables(&self, preparation: &Preparation) -> Vec<(String, String)> {
        let path =
            format!("{}:{}", preparation.variable("PATH").unwrap_or_default(), self.programs().display());
        let usual = [("LTPROOT", self.top.display().to_string()), ("LTP_COLORIZE_OUTPUT", "0".into())];
        let usual = usual.into_iter().filter(|(name, _)| !preparation.env.contains_key(*name));
        usual.chain([("PATH", path)]).map(|(name, value)| (name.into(), value)).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_line_without_a_command_and_a_name_twice_are_refused() {
        for (text, problem) in
            [("a", "1: a line is"), ("a # b", "1: a line is"), ("a x\n\na y", "3: line 1 has")]
        {
            assert!(List::parse(text).unwrap_err().starts_with(problem), "{text}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn spaces_comments_and_line_ends_change_nothing(
            tests in prop::collection::btree_map("[a-cé_]{1,3}", "[a-c$]([a-c #;]{0,5}[a-c])?", 0..5),
            space in "[ \t]{0,2}",
            end in "(\r?\n(# a remark)?){0,2}\r?\n",
        ) {
            let lines = tests.iter().map(|(name, command)| format!("{space}{name} {space}{command}{space}{end}"));
            prop_assert_eq!(List::parse(&String::from_iter(lines)), Ok(List(Vec::from_iter(tests))));
        }
    }
}
