//! A command line as it was typed, from which the command that repeats a failure is made.

use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command};

#[derive(Clone, Default)]
pub struct Typed(Vec<Flag>);

#[derive(Clone)]
struct Flag {
    /// The name of its field.
    id: String,
    /// With its values, and as often as it was given.
    words: Vec<String>,
}

impl Typed {
    pub fn of(command: &Command, matches: &ArgMatches) -> Self {
        let mut flags = Vec::new();
        for arg in command.get_arguments() {
            let id = arg.get_id().as_str();
            if !matches.ids().any(|known| known == id)
                || matches.value_source(id) != Some(ValueSource::CommandLine)
            {
                continue;
            }
            let name = arg
                .get_short()
                .map(|short| format!("-{short}"))
                .or(arg.get_long().map(|long| format!("--{long}")));
            let is_a_switch =
                !arg.get_action().takes_values() || arg.get_num_args().is_some_and(|it| !it.takes_values());
            let values = matches.get_raw(id).into_iter().flatten().filter(|_| !is_a_switch);
            let mut words: Vec<_> = values
                .flat_map(|value| name.clone().into_iter().chain([value.display().to_string()]))
                .collect();
            if words.is_empty() {
                words.extend(name);
            }
            flags.push(Flag { id: id.into(), words });
        }
        Self(flags)
    }

    /// The words of the flags whose fields have these names.
    pub fn words(&self, ids: &[&str]) -> Vec<String> {
        self.words_if(|id| ids.contains(&id))
    }

    /// The words of the flags that `A` declares, but for those of the fields `except`.
    pub fn words_of<A: Args>(&self, except: &[&str]) -> Vec<String> {
        let declared = A::augment_args(Command::new(""));
        self.words_if(|id| !except.contains(&id) && declared.get_arguments().any(|arg| arg.get_id() == id))
    }

    pub fn words_if(&self, is_wanted: impl Fn(&str) -> bool) -> Vec<String> {
        self.0.iter().filter(|flag| is_wanted(&flag.id)).flat_map(|flag| flag.words.clone()).collect()
    }
}
