//! How the flags of the `kernbed` command become a request.

use std::collections::BTreeSet;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kernbed_messages::notice::say;
use kernbed_messages::{Error, Result};
use kernbed_results::{Reports, Selection, escape_entry};

use crate::flags::{Investigation, Lists, Typed};
use crate::kind::{Kind, SuiteSettings};
use crate::kinds::selftests::SelftestKeys;
use crate::last_failures::LastFailures;
use crate::options::{Purpose, Rerun};
use crate::request::{CommandAsAgent, Request};
use crate::settings::units::parse_jobs;
use crate::settings::{Policy, Settings, VmFlags, current_dir};

/// One use of the `kernbed` command, with what that can do and a test binary cannot.
pub struct Invocation {
    pub typed: Typed,
    pub kinds: Vec<Kind>,
    pub command_as_agent: CommandAsAgent,
}

// The flags of the commands that run suites and judge them.
#[derive(Clone, Default, clap::Args)]
#[command(mut_arg("gdb", |arg| arg.hide(true)))]
pub struct JudgingFlags {
    /// Run only this suite
    #[arg(long, value_name = "NAME")]
    pub suite: Vec<String>,
    /// Run only these: a comma list of TEST[/SUBTEST] globs, or @FILE
    #[arg(short, long, value_name = "LIST")]
    pub allow: Vec<String>,
    /// Leave these out
    #[arg(short, long, value_name = "LIST")]
    pub deny: Vec<String>,
    /// VMs side by side [default: as many as suit this machine]
    #[arg(short, long, value_name = "N", value_parser = parse_jobs)]
    pub jobs: Option<NonZeroUsize>,
    /// Run a failed test up to N more times; one that then passes is flaky, and fails nothing
    #[arg(long, value_name = "N")]
    pub retries: Option<u32>,
    /// Write results.json, junit.xml, results.ktap, report.html and summary.md here
    #[arg(long, value_name = "DIR")]
    pub report_dir: Option<PathBuf>,
    #[command(flatten)]
    pub vm: VmFlags,
    #[command(flatten)]
    pub investigation: Investigation,
}

impl JudgingFlags {
    pub fn selection(&self) -> Result<Selection> {
        Lists { allow: self.allow.clone(), deny: self.deny.clone(), ..Lists::default() }.read(Path::new(""))
    }

    /// Whether they leave out some of the tests of a suite that is run.
    pub fn narrow(&self) -> bool {
        !self.allow.is_empty() || !self.deny.is_empty()
    }

    /// Whether they leave out no kernel, no suite and no test.
    pub fn are_for_everything(&self) -> bool {
        !self.narrow() && self.suite.is_empty() && self.vm.kernel.is_empty() && !self.investigation.failed
    }

    pub fn reports(&self) -> Reports {
        Reports { dir: self.report_dir.clone(), ..Reports::default() }
    }
}

impl Invocation {
    /// The settings that hold where the command is run. A suite that is wrong there is an error.
    pub fn settings(&self, flags: &VmFlags) -> Result<Settings> {
        let settings = Settings::load(flags, &current_dir()?)?;
        self.suites(&settings).map(|_| settings)
    }

    /// Settings that name no suite stand for Cargo's tests.
    pub fn suites(&self, settings: &Settings) -> Result<Vec<SuiteSettings>> {
        if settings.suites.is_empty() {
            return Ok(vec![SuiteSettings::new("", SelftestKeys::of_cargo())]);
        }
        settings.suites.iter().map(|table| SuiteSettings::read(table, &self.kinds)).collect()
    }

    /// What has failed when `command` last ran here. Under `--failed`, `flags` are narrowed to those tests.
    pub fn last_failures(&self, command: &str, flags: &mut JudgingFlags) -> Result<LastFailures> {
        let last = LastFailures::recall(&self.settings(&flags.vm)?, command)?;
        if flags.investigation.failed {
            let tests = last.at_least_one()?.iter().map(|failure| failure.test.as_deref().map(escape_entry));
            flags.allow = Vec::from_iter(tests.collect::<Option<BTreeSet<_>>>().unwrap_or_default());
        }
        Ok(last)
    }

    /// A request that has no kernel and no suite yet.
    pub fn request(&self, flags: &JudgingFlags) -> Result<Request> {
        if flags.vm.gdb {
            return Err(Error::usage("no debugger can be attached to this command")
                .help("give --gdb to a test binary, or to `kernbed run`"));
        }
        let settings = self.settings(&flags.vm)?;
        if !settings.tests.allow_skips.is_empty() {
            say(
                "note: tests.allow-skips is for nextest alone; here, an entry `skip` of the expectations lets a test skip",
            );
        }
        let policy = Policy { jobs: flags.jobs.map(Some), retries: flags.retries, ..Policy::default() };
        Ok(Request {
            suite_names: flags.suite.clone(),
            selection: flags.selection()?,
            policy: flags.investigation.policy(flags.report_dir.as_deref(), flags.jobs)?.over(&policy),
            ..self.blank_request(settings, Purpose::Judge)
        })
    }

    pub fn blank_request(&self, settings: Settings, purpose: Purpose) -> Request {
        Request::new(settings, purpose, self.command_as_agent, self.rerun_by_gate(Vec::new()))
    }

    /// Has `kernbed gate` run a failed test again, on the same machine. `command` is the one that stands in the place
    /// of the suites, if any does.
    pub fn rerun_by_gate(&self, command: Vec<String>) -> Rerun {
        let machine = self.typed.words_of::<VmFlags>(&["kernel"]);
        Arc::new(move |test| {
            let mut words = vec!["kernbed".into(), "gate".into()];
            if command.is_empty() {
                words.extend(["--suite".into(), test.suite.into(), "-a".into(), escape_entry(test.name)]);
            }
            words.extend(test.kernel.into_iter().flat_map(|kernel| ["-k".into(), kernel.into()]));
            words.extend(machine.iter().cloned());
            if !command.is_empty() {
                words.push("--".into());
                words.extend(command.iter().cloned());
            }
            words
        })
    }
}
