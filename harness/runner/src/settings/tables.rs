//! The tables of `kernbed.toml` that only the `kernbed` command acts on.

use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use super::units::seconds;

/// `[gate]`
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GateSettings {
    pub kernels: Vec<KernelEntry>,
    pub expectations: Option<String>,
}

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

/// The kind of a suite that names none.
pub const DEFAULT_KIND: &str = "kernbed";

/// `[suites.NAME]`
#[derive(Clone, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct SuiteSettings {
    /// Empty for the suite that stands in when the settings have none.
    #[serde(skip)]
    pub name: String,
    /// Where the file has it, counting from 1.
    #[serde(skip)]
    pub line: usize,
    pub kind: String,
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

impl Default for SuiteSettings {
    fn default() -> Self {
        Self::new("", DEFAULT_KIND)
    }
}

impl SuiteSettings {
    pub fn new(name: &str, kind: &str) -> Self {
        Self {
            name: name.into(),
            line: 0,
            kind: kind.into(),
            cargo: None,
            command: Vec::new(),
            objects: Vec::new(),
            tree: None,
            dir: None,
            build: Vec::new(),
            allow: Vec::new(),
            deny: Vec::new(),
            flags: Vec::new(),
            timeout: None,
        }
    }

    /// Those of its keys that say where its tests come from.
    pub(crate) fn sources(&self) -> Vec<&'static str> {
        let keys = [
            ("cargo", self.cargo.is_some()),
            ("command", !self.command.is_empty()),
            ("objects", !self.objects.is_empty()),
            ("tree", self.tree.is_some()),
        ];
        keys.into_iter().filter(|(_, is_given)| *is_given).map(|(key, _)| key).collect()
    }

    /// Every text that says what is built and run. Its lists are not among them.
    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let words = [&mut self.command, &mut self.objects, &mut self.build, &mut self.flags];
        words.into_iter().chain(&mut self.cargo).flatten().chain(&mut self.tree).chain(&mut self.dir)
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
