//! `kind = "programs"`: each file of a pattern, or each line of a list, is a test.

mod bats;
mod each;
mod list;
mod output;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use kernbed_kernels::BuildError;
use kernbed_messages::{Error, Result};
use kernbed_protocol::Program;
use serde::Deserialize;

pub(super) use self::each::{EachProgram, ProgramTest, interpreter_of};
use self::list::{List, Ltp};
pub(super) use self::output::Output;
use super::tap_stream::Belong;
use crate::kind::{Keys, Kind, Preparation};
use crate::settings::SuiteTable;
use crate::settings::units::words;
use crate::suite::Suite;

pub const KIND: Kind = Kind::of::<ProgramKeys>("programs", HELP);

const HELP: &str =
    "give it either `programs`, as in [\"tests/*.sh\"], or `list`, a file with lines of NAME COMMAND";
/// Those of the kselftests, and of Automake and Meson.
const USUAL_SKIPS: [i32; 2] = [4, 77];

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
struct ProgramKeys {
    programs: Vec<String>,
    list: Option<String>,
    /// It stands before each test's own words.
    #[serde(deserialize_with = "words")]
    command: Vec<String>,
    skip_statuses: Option<Vec<std::num::NonZeroU8>>,
}

impl Keys for ProgramKeys {
    fn prepare(&self, preparation: &Preparation) -> Result<Vec<Suite>, BuildError> {
        let wrapper = (!self.command.is_empty()).then(|| preparation.find(&self.command)).transpose()?;
        let (mut tests, mut usual_skips) = (Vec::new(), &USUAL_SKIPS[..]);
        let mut inputs = Vec::from_iter(wrapper.iter().map(|wrapper| wrapper.path.clone()));
        let mut add = |name, words: Result<Vec<String>>, dir: Option<PathBuf>, env, seconds| {
            let program = words.map(|words| Program {
                dir: dir.filter(|_| !preparation.has_its_own_dir),
                env,
                lasts_as_its_output: true,
                ..wrapped(wrapper.as_ref(), &words)
            });
            tests.push(ProgramTest { name, program, seconds });
        };
        if let Some(list) = &self.list {
            let file = preparation.settings.place(list);
            let ltp = Ltp::around(&file);
            let env = ltp.as_ref().map_or(Vec::new(), |ltp| ltp.variables(preparation));
            let seconds = ltp.as_ref().and(preparation.usual_limit(Ltp::SECONDS));
            for (name, line) in List::read(&file)?.0 {
                add(
                    name,
                    Ok(vec!["sh".into(), "-c".into(), line]),
                    ltp.as_ref().map(Ltp::programs),
                    env.clone(),
                    seconds,
                );
            }
            usual_skips = if ltp.is_some() { &[Ltp::UNSUITED] } else { usual_skips };
            inputs.push(ltp.map_or(file, |ltp| ltp.top));
        }
        let (top, mut files) = (preparation.settings.place(""), HashMap::new());
        for file in self.files(&top)? {
            let interpreter = if wrapper.is_some() { Ok(Vec::new()) } else { interpreter_of(&file) };
            let words = interpreter.map(|words| [words, vec![file.display().to_string()]].concat());
            let name = file.strip_prefix(&top).unwrap_or(&file);
            let dir = owner_of(name).map(|owner| top.join(owner));
            // A slash would part a test from a subtest.
            let name = name.to_string_lossy().trim_start_matches(['.', '/']).replace('/', ".");
            files.insert(name.clone(), file.clone());
            add(name, words, dir, Vec::new(), None);
            inputs.push(file);
        }
        let named: Option<Vec<i32>> =
            self.skip_statuses.as_ref().map(|all| all.iter().map(|status| status.get().into()).collect());
        // Cram's files end in `.t` too, and have no TAP.
        let may_be_proves = self.command.first().is_none_or(|word| word.contains("perl"));
        let adapter = EachProgram::new(tests, move |name| {
            let plain = Output::new(named.clone().unwrap_or(usual_skips.into()), Belong::ToTheLast);
            match files.get(name) {
                Some(_) if may_be_proves && name.ends_with(".t") => {
                    Output::as_under_prove(named.clone().unwrap_or_default())
                }
                Some(file) if name.ends_with(".bats") => plain.of_bats(file.clone()),
                _ => plain,
            }
        });
        Ok(vec![Suite { inputs, ..preparation.suite(adapter) }])
    }

    fn are_complete(&self, _table: &SuiteTable) -> bool {
        self.list.is_some() == self.programs.is_empty()
    }
}

impl ProgramKeys {
    /// In the order of their patterns, and then of their names. A pattern that starts with `!` takes files out.
    fn files(&self, top: &Path) -> Result<Vec<PathBuf>> {
        let (mut files, mut seen) = (Vec::new(), BTreeSet::new());
        let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
        let (unwanted, wanted): (Vec<_>, Vec<_>) = self.programs.iter().partition(|it| it.starts_with('!'));
        for pattern in unwanted.into_iter().chain(wanted) {
            let (is_wanted, pattern) =
                pattern.strip_prefix('!').map_or((true, &pattern[..]), |rest| (false, rest));
            let whole = Path::new(&glob::Pattern::escape(&top.to_string_lossy())).join(pattern);
            let wrong = |cause: &dyn std::fmt::Display| {
                Error::usage(format_args!("cannot look for {pattern}")).detail(cause)
            };
            let paths =
                glob::glob_with(&whole.to_string_lossy(), options).map_err(|cause| wrong(&cause.msg))?;
            let mut found = paths.collect::<Result<Vec<_>, _>>().map_err(|cause| wrong(&cause))?;
            found.retain(|path| !path.is_dir());
            if found.is_empty() && is_wanted {
                return Err(Error::usage(format_args!("no file matches {pattern}"))
                    .help("a pattern starts at kernbed.toml; `*` stands for a part of a name, and `**` for any folders"));
            }
            files.extend(found.into_iter().filter(|file| seen.insert(file.clone()) && is_wanted));
        }
        Ok(files)
    }
}

fn wrapped(wrapper: Option<&Program>, words: &[String]) -> Program {
    wrapper.map_or_else(|| Program::at(&words[0]).with_args(&words[1..]), |wrapper| wrapper.with_args(words))
}

/// The folder that has the `tests` folder in which `file` lies. That is where `make test` would run it.
fn owner_of(file: &Path) -> Option<&Path> {
    file.ancestors().skip(1).find(|folder| folder.ends_with("tests") || folder.ends_with("test"))?.parent()
}
