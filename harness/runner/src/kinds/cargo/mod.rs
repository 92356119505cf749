//! Has Cargo build the test binaries of a suite that has the key `cargo`.

mod build;
mod complaints;
pub mod doctests;
mod environment;

use std::collections::HashMap;

use kernbed_messages::{Error, Result};
use serde::Deserialize;

pub use self::build::{Build, TestBinary, failed_test_in};
pub use self::complaints::Complaints;
use crate::kind::{Preparation, read_table};
use crate::settings::units::words;
use crate::suite::{Agent, Suite};

pub const HELP: &str = "give it `cargo`, with the arguments of `cargo test`, or `command`, with a binary";

/// Of `cargo test`.
const FLAGS_WITH_A_VALUE: &str = "-p --package --exclude --bin --example --test --bench -F --features -j --jobs \
    --profile --target --target-dir -m --manifest-path --lockfile-path --message-format --color --config -Z";

/// The keys of a kind whose binaries Cargo can build. It has one of them.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Binaries {
    pub cargo: Option<Vec<String>>,
    #[serde(deserialize_with = "words")]
    pub command: Vec<String>,
}

impl Binaries {
    /// Also gives the words of `cargo` that are for the binaries, and so are flags of the suite.
    pub fn read(table: &toml::Table) -> Result<(Self, Vec<String>)> {
        let mut binaries: Self = read_table(table)?;
        let flags = binaries.cargo.as_mut().map(take_words_for_binaries);
        Ok((binaries, flags.unwrap_or_default()))
    }

    pub fn are_named(&self) -> bool {
        self.cargo.is_some() == self.command.is_empty()
    }
}

/// Those are a filter among Cargo's own words, and all after `--`.
fn take_words_for_binaries(args: &mut Vec<String>) -> Vec<String> {
    let own = args.iter().position(|arg| arg == "--").unwrap_or(args.len());
    let after = Vec::from_iter(args.drain(own..).skip(1));
    let mut is_a_value = false;
    let filters = args.extract_if(.., |arg| {
        let takes_a_value = FLAGS_WITH_A_VALUE.split(' ').any(|flag| flag == arg);
        !std::mem::replace(&mut is_a_value, takes_a_value) && !arg.starts_with('-')
    });
    let filters = Vec::from_iter(filters);
    // Such a filter has Cargo leave the doctests out.
    args.extend((!filters.is_empty() && !build::name_targets(args)).then(|| "--tests".into()));
    [filters, after].concat()
}

/// A suite for each binary of `build` that `accept` makes one of, in Cargo's order. Where there are several, each adds
/// its target to the name.
pub fn parts(
    preparation: &Preparation,
    build: &Build,
    accept: impl Fn(&TestBinary) -> Result<Option<Suite>>,
) -> Result<Vec<Suite>> {
    let (name, mut accepted) = (preparation.name, Vec::new());
    for binary in &build.binaries {
        accepted.extend(accept(binary)?.map(|suite| (binary, suite)));
    }
    let are_several = accepted.len() > 1;
    let (mut all, mut places) = (Vec::new(), HashMap::new());
    for (binary, mut suite) in accepted {
        if name.is_empty() {
            suite.name.clone_from(&binary.target.name);
        } else if are_several {
            suite.name = format!("{name}.{}", binary.target.name);
        }
        // As Cargo would run it.
        suite.dir = binary.manifest_path.with_file_name("").components().collect();
        if matches!(suite.adapter.agent(), Agent::Command(_)) {
            suite.root.clone_from(&suite.dir);
        }
        let of_cargo = build.environment.of(&suite.dir);
        suite.env.extend(of_cargo.into_iter().map(|(name, value)| (name.into(), Some(value.into()))));
        build.programs.iter().for_each(|program| suite.programs.add(program));
        add_part(&mut all, suite);
        places.extend(all.last().map(|part| (part.name.clone(), build.place_of(binary))));
    }
    all.sort_by_key(|part| &places[&part.name]);
    Ok(all)
}

/// Under a name that no other has.
pub fn add_part(all: &mut Vec<Suite>, mut part: Suite) {
    while all.iter().any(|other| other.name == part.name) {
        part.name += "+";
    }
    all.push(part);
}

pub fn refuse_none(parts: Vec<Suite>, help: &str) -> Result<Vec<Suite>> {
    if parts.is_empty() {
        return Err(Error::usage("Cargo built no test binary of that kind").help(help));
    }
    Ok(parts)
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_filter_is_for_the_binaries_and_the_value_of_a_flag_is_not() {
        let mut args = Vec::from_iter("--lib a -p b --test=c -- --exact".split(' ').map(String::from));
        assert_eq!(super::take_words_for_binaries(&mut args), ["a", "--exact"]);
        assert_eq!(args, ["--lib", "-p", "b", "--test=c"]);
    }
}
