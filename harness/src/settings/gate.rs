//! The tables of `kernbed.toml` that only the `kernbed` command acts on.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use super::file::seconds;

/// `[gate]`
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GateSettings {
    pub kernels: Vec<KernelEntry>,
    pub expectations: Option<String>,
}

#[doc(hidden)]
#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "expected a kernel, or { name = \"…\", kernel = \"…\" }")]
pub enum KernelEntry {
    Bare(String),
    Named { name: Name, kernel: String },
}

/// A name that can stand in a file's name, and as one word in a line.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Name(pub String);

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let name = String::deserialize(from)?;
        let plain = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._+-".contains(letter));
        match plain && name.len() <= 100 && name.starts_with(|first: char| first.is_ascii_alphanumeric()) {
            true => Ok(Self(name)),
            false => Err(de::Error::custom(
                "a name has up to 100 letters, digits and . _ + -, and starts with a letter or a digit",
            )),
        }
    }
}

#[doc(hidden)]
#[derive(Clone, Copy, Debug, Default, Deserialize, PartialEq, serde::Serialize, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
#[value(rename_all = "snake_case")]
pub enum SuiteKind {
    #[default]
    Kernbed,
    Verify,
    Libtest,
    TestProgs,
    Kselftest,
    Tap,
    Command,
}

/// `[suites.NAME]`
#[doc(hidden)]
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SuiteSettings {
    pub kind: SuiteKind,
    pub cargo: Option<Vec<String>>,
    pub command: Vec<String>,
    pub objects: Vec<String>,
    pub tree: Option<String>,
    pub dir: Option<String>,
    pub build: Vec<String>,
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    pub flags: Vec<String>,
    #[serde(deserialize_with = "seconds")]
    pub timeout: Option<Duration>,
}

impl SuiteSettings {
    /// Says which keys it needs, if it has others.
    pub(super) fn check(&self) -> Result<(), &'static str> {
        let given =
            [self.cargo.is_some(), !self.command.is_empty(), !self.objects.is_empty(), self.tree.is_some()];
        match (self.kind, given) {
            (SuiteKind::Kernbed | SuiteKind::Libtest, [cargo, command, false, false]) if cargo != command => {
                Ok(())
            }
            (SuiteKind::Kernbed | SuiteKind::Libtest, _) => Err(
                "give it `cargo`, with the arguments of `cargo test`, or `command`, with a binary; or another `kind`",
            ),
            (SuiteKind::Verify, [false, false, objects, tree]) if objects != tree => Ok(()),
            (SuiteKind::Verify, _) => Err("give it `objects` or `tree`"),
            (SuiteKind::Kselftest, [false, false, false, false]) if self.dir.is_some() => Ok(()),
            (SuiteKind::Kselftest, _) => Err("give it only `dir`, the folder that has run_kselftest.sh"),
            (_, [false, true, false, false]) => Ok(()),
            _ => Err("give it `command`"),
        }
    }
}

/// `[build]`
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BuildSettings {
    pub config: Option<String>,
    pub fragments: Vec<String>,
    pub debug: bool,
    pub command: Vec<String>,
}
