//! The tables of `kernbed.toml` that only the `kernbed` command acts on.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use super::units::seconds;
use super::vm_table::VmTable;

/// `[gate]`
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct GateSettings {
    pub kernels: Vec<KernelEntry>,
    pub expectations: Option<String>,
}

/// A kernel, or a table with `kernel`, perhaps a `name`, and any keys of `[vm]`.
#[derive(Clone, Debug)]
pub struct KernelEntry {
    pub name: Option<Name>,
    pub kernel: String,
    pub vm: Option<VmTable>,
}

impl<'de> Deserialize<'de> for KernelEntry {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let expected = || de::Error::custom("expected a kernel, or { name = \"…\", kernel = \"…\" }");
        let wrong = |error: toml::de::Error| de::Error::custom(error.message());
        let mut table = match toml::Value::deserialize(from)? {
            toml::Value::String(kernel) => return Ok(Self { name: None, kernel, vm: None }),
            toml::Value::Table(table) => table,
            _ => return Err(expected()),
        };
        let Some(toml::Value::String(kernel)) = table.remove("kernel") else { return Err(expected()) };
        let name = table.remove("name").map(Name::deserialize).transpose().map_err(wrong)?;
        // The keys may also stand in a table of their own, as they do in the file.
        match table.remove("vm") {
            Some(toml::Value::Table(inner)) => table.extend(inner),
            Some(_) => return Err(de::Error::custom("`vm` is a table, as in { cpus = 1 }")),
            None => {}
        }
        let vm = (!table.is_empty()).then(|| VmTable::deserialize(table)).transpose().map_err(wrong)?;
        Ok(Self { name, kernel, vm })
    }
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
    /// Whether its texts stand as they are, with no placeholder in them.
    #[serde(skip)]
    pub is_literal: bool,
    pub kind: String,
    pub cargo: Option<Vec<String>>,
    #[serde(deserialize_with = "words")]
    pub command: Vec<String>,
    pub objects: Vec<String>,
    pub tree: Option<String>,
    pub dir: Option<String>,
    #[serde(deserialize_with = "words")]
    pub build: Vec<String>,
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    pub flags: Vec<String>,
    #[serde(deserialize_with = "seconds")]
    pub timeout: Option<Duration>,
    #[serde(deserialize_with = "variables")]
    pub env: BTreeMap<String, String>,

    // Each of the rest is for one kind, or two.
    pub targets: Vec<String>,
    pub packages: Vec<String>,
    pub modules: Vec<String>,
    pub set: BTreeMap<String, Scalar>,
    pub target: BTreeMap<String, String>,
    pub attach: bool,
}

/// A text, a whole number, `true` or `false`, as text.
#[derive(Clone, Debug)]
pub struct Scalar(pub String);

impl<'de> Deserialize<'de> for Scalar {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        match toml::Value::deserialize(from)? {
            toml::Value::String(text) => Ok(Self(text)),
            toml::Value::Integer(number) => Ok(Self(number.to_string())),
            toml::Value::Boolean(value) => Ok(Self(value.to_string())),
            _ => Err(de::Error::custom("write a text, a whole number, true or false")),
        }
    }
}

fn words<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<String>, D::Error> {
    Vec::deserialize(from).map_err(|_| {
        de::Error::custom(r#"a command is a list of words, as in ["make", "all"] or ["sh", "-c", "a && b"]"#)
    })
}

fn variables<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, String>, D::Error> {
    let variables = BTreeMap::<String, Scalar>::deserialize(from)?;
    if variables
        .iter()
        .any(|(name, value)| name.is_empty() || name.contains(['=', '\0']) || value.0.contains('\0'))
    {
        return Err(de::Error::custom("a variable needs a name without `=`, and can hold no NUL"));
    }
    Ok(variables.into_iter().map(|(name, value)| (name, value.0)).collect())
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
            is_literal: false,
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
            env: BTreeMap::new(),
            targets: Vec::new(),
            packages: Vec::new(),
            modules: Vec::new(),
            set: BTreeMap::new(),
            target: BTreeMap::new(),
            attach: false,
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

    /// Those of its keys that most kinds do not take.
    pub(crate) fn keys_of_one_kind(&self) -> Vec<&'static str> {
        let keys = [
            ("targets", !self.targets.is_empty()),
            ("packages", !self.packages.is_empty()),
            ("modules", !self.modules.is_empty()),
            ("set", !self.set.is_empty()),
            ("target", !self.target.is_empty()),
            ("attach", self.attach),
        ];
        keys.into_iter().filter(|(_, is_given)| *is_given).map(|(key, _)| key).collect()
    }

    /// Every text that says what is built and run, and may have a placeholder. Its lists are not among them.
    pub fn texts_mut(&mut self) -> impl Iterator<Item = &mut String> {
        let is_literal = self.is_literal;
        let words =
            [&mut self.command, &mut self.objects, &mut self.build, &mut self.flags, &mut self.modules];
        let words = words.into_iter().chain(&mut self.cargo).flatten();
        let texts = words.chain(&mut self.tree).chain(&mut self.dir).chain(self.env.values_mut());
        texts.filter(move |_| !is_literal)
    }
}

/// `[build]`
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BuildSettings {
    pub config: Option<String>,
    pub fragments: Vec<String>,
    pub debug: bool,
    #[serde(deserialize_with = "words")]
    pub command: Vec<String>,
}
