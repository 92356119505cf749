//! `kind = "kselftest"`: installed kselftests. Each program is a test, and its own TAP gives its subtests.
//!
//! A program is run as the kernel's `kselftest/runner.sh` would run it, without the dozens of processes that
//! the script starts on the way.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use kernbed_kernels::BuildError;
use kernbed_kernels::search::find_program;
use kernbed_messages::{Error, Result};
use kernbed_protocol::Program;
use kernbed_results::text;
use serde::Deserialize;

use super::programs::{EachProgram, Output, ProgramTest, interpreter_of};
use super::tap_stream::Belong;
use crate::kind::{Keys, Kind, Preparation};
use crate::settings::SuiteTable;
use crate::suite::Suite;
use crate::tree::InTree;
use crate::tree::kselftests::{self, Installed, LIST, Leeway};

pub const KIND: Kind = Kind::of::<KselftestKeys>("kselftest", HELP);

const HELP: &str = "give it either `dir`, the folder that has kselftest-list.txt, or the `targets` to build from the kernel's tree";
const DEFAULT_SECONDS: u64 = 45;
const SKIPPED: i32 = 4;
/// A runner that knows `KSFT_XFAIL` takes this for a failure that was expected.
const EXPECTED_FAILURE: i32 = 2;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KselftestKeys {
    pub targets: Vec<String>,
    /// If not all of their programs are wanted: those that are, each with its seconds unless its own limit holds.
    #[serde(skip)]
    pub programs: Option<BTreeMap<String, Option<u64>>>,
    /// Those of the targets of which a part is known not to build.
    #[serde(skip)]
    pub broken_targets: Vec<String>,
}

impl Keys for KselftestKeys {
    fn prepare(&self, preparation: &Preparation) -> Result<Vec<Suite>, BuildError> {
        if self.targets.is_empty() {
            let tops = [preparation.dir.clone()];
            return Ok(Vec::from_iter(self.suite(&tops, Vec::new(), preparation)?));
        }
        let Some((kernel, content)) = preparation.kernel.and_then(|it| Some((it, it.tests_from.as_ref()?)))
        else {
            let error =
                Error::usage("a suite has `targets`, and this kernel is not built from a source tree");
            return Err(error
                .help("name a source tree as the kernel, or leave the suite out with --suite")
                .into());
        };
        let mut targets = self.targets.clone();
        targets
            .retain(|target| !kernel.may_lack_tests || kselftests::exists(content, target).unwrap_or(true));
        if targets.is_empty() {
            return Ok(Vec::new());
        }
        let built = kernel.build.as_deref().map(|dir| (kernel.kernel.sha256(), dir));
        let leeway =
            |target| if self.broken_targets.contains(target) { Leeway::Broken } else { Leeway::Libraries };
        let installed =
            targets.iter().map(|target| kselftests::install(content, target, built, leeway(target)));
        let installed = installed.collect::<Result<Vec<_>, _>>()?;
        let tops = Vec::from_iter(installed.iter().map(Installed::dir));
        Ok(Vec::from_iter(self.suite(&tops, installed, preparation)?))
    }

    fn are_complete(&self, table: &SuiteTable) -> bool {
        table.dir.is_some() == self.targets.is_empty()
    }

    fn in_tree(&self) -> Option<InTree> {
        (!self.targets.is_empty()).then(|| InTree::Kselftests(self.targets.clone()))
    }
}

impl KselftestKeys {
    /// That of the programs which are installed in `tops`, of which there is at least one. `None` if none is wanted.
    fn suite(
        &self,
        tops: &[PathBuf],
        held: Vec<Installed>,
        preparation: &Preparation,
    ) -> Result<Option<Suite>> {
        let (mut tests, mut inputs) = (Vec::<ProgramTest>::new(), Vec::new());
        for top in tops {
            inputs.push(top.join(LIST));
            for (name, file) in kselftests::listed_in(top)? {
                let picked = self.programs.as_ref().map(|wanted| wanted.get(&name));
                if picked == Some(None) || tests.iter().any(|known| known.name == name) {
                    continue;
                }
                let folder = top.join(name.split(':').next().unwrap_or_default());
                let seconds = picked.flatten().copied().flatten().or(own_seconds(&folder, preparation)?);
                let target = held.iter().find(|target| file.starts_with(target.dir()));
                let program = match target.and_then(Installed::what_is_missing).filter(|_| !file.exists()) {
                    Some(why) => Err(Error::usage(format_args!("it does not build, as {why}"))),
                    None => program_for(&file, seconds, preparation),
                };
                tests.push(ProgramTest { name, program, seconds });
                inputs.push(file);
            }
        }
        if tests.is_empty() && self.programs.is_some() {
            return Ok(None);
        }
        let runner = text::read(&tops[0].join("kselftest/runner.sh")).unwrap_or_default();
        let skips =
            if runner.contains("KSFT_XFAIL") { vec![SKIPPED, EXPECTED_FAILURE] } else { vec![SKIPPED] };
        let mut adapter = EachProgram::new(tests, move |_| Output::new(skips.clone(), Belong::ToTheNext));
        (adapter.are_picked, adapter.held) = (self.programs.is_some(), held);
        Ok(Some(Suite { inputs, dir: tops[0].clone(), ..preparation.suite(adapter) }))
    }
}

/// The limit of the programs in `folder`. `None` if that of the suite, or of `[tests]`, holds.
fn own_seconds(folder: &Path, preparation: &Preparation) -> Result<Option<u64>> {
    if preparation.flags.run.policy.timeout.is_some() {
        return Ok(None);
    }
    Ok(time_limit(&folder.join("settings"))?.or(preparation.usual_limit(DEFAULT_SECONDS)))
}

/// In seconds, if this file sets one.
fn time_limit(settings: &Path) -> Result<Option<u64>> {
    let text = text::read(settings).unwrap_or_default();
    let Some(value) = text.lines().filter_map(|line| line.trim().strip_prefix("timeout=")).next_back() else {
        return Ok(None);
    };
    match value.split('#').next().unwrap_or_default().trim().parse() {
        Ok(0) => Ok(Some(u32::MAX.into())),
        Ok(seconds) => Ok(Some(seconds)),
        Err(_) => Err(Error::usage(format_args!("{} has the timeout {value:?}", settings.display()))
            .help("write whole seconds, or 0 for no limit")),
    }
}

/// `KSELFTEST_ON_OFF_SH_ARGS` for `on-off.sh`.
fn variable_of_arguments(file: &str) -> String {
    let name = file.to_ascii_uppercase();
    format!("KSELFTEST_{}_ARGS", name.replace(|letter: char| !letter.is_ascii_alphanumeric(), "_"))
}

/// What runs the program in `file`, in its own folder.
fn program_for(file: &Path, seconds: Option<u64>, preparation: &Preparation) -> Result<Program> {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let own = format!("./{name}");
    let words = if find_program(file).is_some() {
        let args = preparation.variable(&variable_of_arguments(&name)).unwrap_or_default();
        [own].into_iter().chain(args.split_whitespace().map(Into::into)).collect()
    } else if file.exists() && find_program(file.with_file_name("ksft_runner.sh")).is_some() {
        vec!["./ksft_runner.sh".into(), own]
    } else {
        [interpreter_of(file)?, vec![own]].concat()
    };
    // Without it, a program that dies takes its last results with it.
    let line_by_line = find_program("stdbuf").map(|stdbuf| Program::at(stdbuf).with_args(["--output=L"]));
    Ok(Program {
        dir: file.parent().map(Into::into),
        env: vec![("kselftest_timeout".into(), seconds.unwrap_or(DEFAULT_SECONDS).to_string())],
        lasts_as_its_output: true,
        ..line_by_line.unwrap_or(Program::at("env")).with_args(words)
    })
}
