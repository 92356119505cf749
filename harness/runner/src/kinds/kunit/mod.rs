//! `kind = "kunit"`: each case of the kernel's KUnit suites is a test, and its parameters are subtests.
//!
//! A case of a module is run by loading the module, with KUnit's filter set to that case. One that is built in
//! can be run only by a boot.

mod at_boot;
mod log;
mod modules;

use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use kernbed_kernels::BuildError;
use kernbed_messages::{Error, Result};
use kernbed_protocol::note::TestInfo;
use kernbed_protocol::{Program, Work};
use kernbed_results::{Cause, Evidence, Pattern, Selection, SubtestFilter};
use kernbed_vm::Vm;
use serde::Deserialize;

use self::at_boot::BuiltIn;
pub use self::log::failures_in;
use super::program;
use crate::kernel::ReadyKernel;
use crate::kind::{Keys, Kind, Preparation};
use crate::suite::Listing;
use crate::suite::{Adapter, BootOrder, Parsed, Parser, Place, Suite, TestList};
use crate::tree::{InTree, kunit};

pub const KIND: Kind =
    Kind::of::<KunitKeys>("kunit", "it needs nothing; `modules` can name .ko files of your own");

/// The guest's init is also its `modprobe`, so the host needs no kmod. Before each module's cases, the log gets its name.
const LIST: &str = r#"for module; do echo "kernbed: module $module" > /dev/kmsg; /proc/1/exe "$module" || exit; done; dmesg -t"#;
const RUN: &str = r#"filter=/sys/module/kunit/parameters/filter_glob
[ -d /sys/module/kunit ] || /proc/1/exe kunit
printf %s "$0" > $filter || { echo "KUnit's modules need a kernel that lets $filter be written, as 6.12 does"; exit 127; }
[ ! -d "/sys/module/$2" ] || /proc/1/exe -r "$2"
/proc/1/exe "$1" || exit 1
/proc/1/exe -r "$2"; exit 0"#;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct KunitKeys {
    pub modules: Vec<String>,
    pub targets: Vec<String>,
}

impl Keys for KunitKeys {
    fn prepare(&self, preparation: &Preparation) -> Result<Vec<Suite>, BuildError> {
        let own_modules: Vec<_> = self.modules.iter().map(|file| preparation.settings.place(file)).collect();
        if let Some(missing) = own_modules.iter().find(|file| !file.is_file()) {
            let error = Error::usage(format_args!("there is no module {}", missing.display()));
            return Err(error
                .help("`modules` names .ko files; the kernel's own are found without it")
                .into());
        }
        let targets = match preparation.kernel {
            Some(ReadyKernel { may_lack_tests: true, tests_from: Some(content), .. }) => {
                kunit::present(content, &self.targets)
            }
            _ => self.targets.clone(),
        };
        if targets.is_empty() != self.targets.is_empty() {
            return Ok(Vec::new());
        }
        let inputs = own_modules.clone();
        Ok(vec![Suite {
            inputs,
            ..preparation.suite(Kunit { own_modules, targets, built_in: Mutex::default() })
        }])
    }

    fn in_tree(&self) -> Option<InTree> {
        (!self.targets.is_empty()).then(|| InTree::Kunit(self.targets.clone()))
    }

    fn has_files_of_its_own(&self) -> bool {
        !self.modules.is_empty()
    }

    fn kernel_options(&self) -> &'static [&'static str] {
        &["KUNIT"]
    }
}

struct Kunit {
    own_modules: Vec<PathBuf>,
    /// Each has globs for `suite` or `suite.case`, with commas between them, and must match a case. With none,
    /// every case is a test.
    targets: Vec<String>,
    /// Those of the kernel that it has been equipped for.
    built_in: Mutex<BuiltIn>,
}

impl Kunit {
    fn built_in(&self) -> MutexGuard<'_, BuiltIn> {
        self.built_in.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn matches(target: &str, case: &str) -> bool {
    let mut globs = target.split(',').flat_map(|glob| [glob.to_owned(), format!("{glob}.*")]);
    globs.any(|glob| Pattern::glob(&glob).matches(case, 0))
}

impl Adapter for Kunit {
    fn equip(&self, vm: &mut Vm, _selection: &Selection, _place: Place) -> Result<Option<Arc<dyn Adapter>>> {
        let kernel = vm.resolve_kernel()?;
        // Some distributions turn it off by default. No suite has this name, so none runs at the boot.
        vm.kernel_args.extend(["kunit.enable=1", "kunit.filter_glob=kernbed"].map(Into::into));
        // Linux has this one from 6.14.
        let autorun = "kunit.autorun=1";
        vm.kernel_args.extend(kernel.check_argument(autorun).is_ok().then(|| autorun.into()));
        if kernel.config().is_some_and(|config| config.get("KUNIT").is_none()) {
            return Err(Error::infrastructure(format_args!("kernel {} has no KUnit", kernel.release()))
                .help("name a source tree as the kernel, or one that was built with CONFIG_KUNIT"));
        }
        let (own_modules, targets) = (self.own_modules.clone(), self.targets.clone());
        Ok(Some(Arc::new(Self { own_modules, targets, built_in: Mutex::default() })))
    }

    fn list(&self, listing: &mut Listing) -> Result<TestList> {
        let modules = modules::with_suites(&*listing.vm.resolve_kernel()?, &self.own_modules);
        let vm =
            listing.vm.clone().cold(true).kernel_arg("kunit.action=list").kernel_arg("kunit.filter_glob=*");
        let lister =
            Program::at("sh").with_args(["-c", LIST, "sh"]).with_args(modules.iter().map(|it| &it.name));
        let printed = program::output_of(&lister, &vm, listing)?;

        let (mut tests, mut built_in) = (BTreeMap::new(), Vec::new());
        let (mut module, mut suites) = (None, HashSet::new());
        // KUnit prints each suite's name, and then `suite.case` for each of its cases.
        for line in printed.lines() {
            if let Some(name) = line.strip_prefix("kernbed: module ") {
                module = modules.iter().find(|it| it.name == name);
            } else if line.match_indices('.').any(|(dot, _)| dot > 0 && suites.contains(&line[..dot])) {
                let mut test = TestInfo::named(line);
                match module {
                    Some(module) => {
                        (test.module, test.pristine) = (module.name.clone(), !module.can_be_unloaded)
                    }
                    None => built_in.push(line.to_owned()),
                }
                tests.insert((line, test.module.clone()), test.into());
            } else if !line.contains(": ") {
                suites.insert(line);
            }
        }
        *self.built_in() = BuiltIn::new(built_in);
        if let Some(target) = self.targets.iter().find(|it| !tests.keys().any(|(case, _)| matches(it, case)))
        {
            return Err(Error::usage(format_args!("the kernel has no KUnit case that matches {target}"))
                .help("write SUITE or SUITE.CASE, with * for any part, and see that its option has taken"));
        }
        tests.retain(|(case, _), _| {
            self.targets.is_empty() || self.targets.iter().any(|it| matches(it, case))
        });
        Ok(tests.into_values().collect())
    }

    fn run_at_boot(&self, test: &TestInfo, boot: &BootOrder) -> Option<Evidence> {
        test.module.is_empty().then(|| self.built_in().run(&test.name, boot))
    }

    fn command(&self, test: &TestInfo, _subtests: &SubtestFilter) -> Result<Work> {
        let loaded_as = modules::loaded_as(&test.module);
        Ok(Work::Program(Program::at("sh").with_args(["-c", RUN, &test.name, &test.module, &loaded_as])))
    }

    fn parser(&self, test: &TestInfo) -> Option<Box<dyn Parser>> {
        Some(Box::new(InKernelLog { case: test.name.clone(), result: None }))
    }

    fn why_empty(&self) -> Option<Error> {
        Some(
            Error::usage("the kernel has no KUnit suite")
                .help("turn some on, as with CONFIG_KUNIT_ALL_TESTS"),
        )
    }
}

struct InKernelLog {
    case: String,
    result: Option<Evidence>,
}

impl Parser for InKernelLog {
    fn line(&mut self, _line: &str) -> Parsed {
        Parsed::Nothing
    }

    fn kernel_log(&mut self, text: &str) {
        self.result = log::Results::read(text.lines()).evidence_of(&self.case);
    }

    fn finish(self: Box<Self>, status: Option<ExitStatus>) -> Evidence {
        let (printed, subtests) = self.result.map(|case| (case.causes, case.subtests)).unzip();
        // It has finished only once its module is loaded, and gone again.
        let printed =
            printed.map(|causes| causes.into_iter().filter(|cause| *cause != Cause::Finished).collect());
        let mut causes = program::with_printed_verdict(printed, status, false);
        causes.extend(program::failure_to_start(status));
        Evidence { causes, subtests: subtests.unwrap_or_default(), ..Evidence::default() }
    }
}
