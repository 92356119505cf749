//! What `kernbed init` proposes for a project, and the `kernbed.toml` that says so.

use kernbed_results::text::one_line;
use serde_json::{Value, json};

use crate::workflow::Workflow;

#[derive(Default)]
pub struct Proposal {
    pub suites: Vec<Suite>,
    /// The folders of modules' source.
    pub modules: Vec<String>,
    /// The command that makes the BPF objects, which the other tests may load.
    pub build: Option<Value>,
    pub workflow: Workflow,
    /// What the user should know, or may have to mend.
    pub notes: Vec<String>,
}

pub struct Suite {
    name: String,
    /// What was found, as in "Go tests in cmd/".
    pub what: String,
    keys: Vec<(&'static str, Value)>,
}

impl Proposal {
    /// The suite's name is made of `words`, as far as a name may have their letters.
    pub fn add_suite(&mut self, words: &[&str], what: String, keys: Vec<(&'static str, Value)>) {
        let is_no_part = |letter: char| !letter.is_ascii_alphanumeric();
        let parts = words.iter().flat_map(|word| word.split(is_no_part)).filter(|part| !part.is_empty());
        let stem = format!("{:.80}", parts.collect::<Vec<_>>().join("-"));
        let mut name = stem.clone();
        for number in 2.. {
            if self.suites.iter().all(|suite| suite.name != name) {
                break;
            }
            name = format!("{stem}-{number}");
        }
        self.suites.push(Suite { name, what, keys });
    }

    /// Says that these `files` get no suite.
    pub fn leave_out(&mut self, files: &[&str], why: &str) {
        let (named, others) = files.split_at(files.len().min(3));
        let others = if others.is_empty() { String::new() } else { format!(" and {} more", others.len()) };
        self.notes
            .extend((!files.is_empty()).then(|| format!("left out {}{others}: {why}", named.join(", "))));
    }

    pub fn build_key(&self) -> Option<(&'static str, Value)> {
        self.build.clone().map(|command| ("build", command))
    }

    pub fn settings(&self, kernels: &[String]) -> String {
        let mut text = String::from("# `kernbed gate` runs each suite on each of these kernels.\n[gate]\n");
        text += &key("kernels", &json!(kernels));
        if !self.modules.is_empty() {
            text += "\n# These are built for each kernel, and loaded before any test runs.\n[vm]\n";
            text += &key("modules", &json!(self.modules));
        }
        for Suite { name, what, keys } in &self.suites {
            text += &format!("\n# For {}.\n[suites.{name}]\n", one_line(what));
            text.extend(keys.iter().map(|(name, value)| key(name, value)));
        }
        text
    }
}

/// JSON's strings are TOML's too.
fn key(name: &str, value: &Value) -> String {
    match value.as_array() {
        Some(items) => {
            format!("{name} = [{}]\n", items.iter().map(Value::to_string).collect::<Vec<_>>().join(", "))
        }
        None => format!("{name} = {value}\n"),
    }
}
