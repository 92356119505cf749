//! The tables of `kernbed.toml` that only the `kernbed` command acts on.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Deserializer, de};

use super::units;
use super::vm_keys::VmKeys;

/// `[gate]`
#[derive(Clone, Debug, Default, Deserialize)]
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
    pub vm: Option<VmKeys>,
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
        let vm = (!table.is_empty()).then(|| VmKeys::deserialize(table)).transpose().map_err(wrong)?;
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

/// `[suites.NAME]`, as it is written.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct SuiteTable {
    #[serde(skip)]
    pub name: String,
    /// The file and the line that have it.
    #[serde(skip)]
    pub place: String,
    pub kind: Option<String>,
    pub dir: Option<String>,
    #[serde(deserialize_with = "units::words")]
    pub build: Vec<String>,
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    pub flags: Vec<String>,
    #[serde(deserialize_with = "units::seconds")]
    pub timeout: Option<Duration>,
    #[serde(deserialize_with = "variables")]
    pub env: BTreeMap<String, String>,
    /// The other keys, which are for its kind to read.
    #[serde(flatten)]
    pub own: toml::Table,
}

fn variables<'de, D: Deserializer<'de>>(from: D) -> Result<BTreeMap<String, String>, D::Error> {
    let variables = units::texts(from)?;
    if variables
        .iter()
        .any(|(name, value)| name.is_empty() || name.contains(['=', '\0']) || value.contains('\0'))
    {
        return Err(de::Error::custom("a variable needs a name without `=`, and can hold no NUL"));
    }
    Ok(variables)
}

impl SuiteTable {
    /// Every text that says what is built and run, and may have a placeholder. Its lists are not among them.
    pub fn texts_mut(&mut self) -> Vec<&mut String> {
        let words = self.build.iter_mut().chain(&mut self.flags);
        let mut texts = Vec::from_iter(words.chain(&mut self.dir).chain(self.env.values_mut()));
        let mut values = Vec::from_iter(self.own.iter_mut().map(|(_, value)| value));
        while let Some(value) = values.pop() {
            match value {
                toml::Value::String(text) => texts.push(text),
                toml::Value::Array(items) => values.extend(items),
                _ => {}
            }
        }
        texts
    }
}
