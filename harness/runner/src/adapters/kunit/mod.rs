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
use std::sync::{Mutex, MutexGuard, PoisonError};

use kernbed_kernels::KernelConfig;
use kernbed_messages::{Error, Result};
use kernbed_protocol::note::TestInfo;
use kernbed_protocol::{Program, Work};
use kernbed_results::{Cause, Evidence, Pattern, SubtestFilter};
use kernbed_vm::Vm;

use self::at_boot::BuiltIn;
pub use self::log::failures_in;
use super::prepare::{Preparation, Prepared};
use super::{Kind, program};
use crate::settings::SuiteSettings;
use crate::suite::{Adapter, BootOrder, Parsed, Parser, Suite, TestList};

pub const KIND: Kind = Kind {
    own_keys: &["modules", "targets"],
    kernel_options: &["KUNIT"],
    ..Kind::new("kunit", check_keys, prepare)
};

/// The guest's init is also its `modprobe`, so the host needs no kmod. Before each module's cases, the log gets its name.
const LIST: &str = r#"for module; do echo "kernbed: module $module" > /dev/kmsg; /proc/1/exe "$module" || exit; done; dmesg -t"#;
const RUN: &str = r#"filter=/sys/module/kunit/parameters/filter_glob
printf %s "$0" > $filter || { echo "KUnit's modules need a kernel that lets $filter be written, as 6.12 does"; exit 127; }
[ ! -d "/sys/module/$2" ] || /proc/1/exe -r "$2"
/proc/1/exe "$1" || exit 1
/proc/1/exe -r "$2"; exit 0"#;

fn check_keys(suite: &SuiteSettings) -> Result<(), &'static str> {
    if suite.sources().is_empty() {
        Ok(())
    } else {
        Err("it needs nothing; `modules` can name .ko files of your own")
    }
}

fn prepare(preparation: &Preparation) -> Result<Vec<Prepared>> {
    let own_modules: Vec<_> =
        preparation.suite.modules.iter().map(|file| preparation.settings.place(file)).collect();
    if let Some(missing) = own_modules.iter().find(|file| !file.is_file()) {
        return Err(Error::usage(format_args!("there is no module {}", missing.display()))
            .help("`modules` names .ko files; the kernel's own are found without it"));
    }
    let inputs = own_modules.clone();
    let kunit = Kunit { own_modules, targets: preparation.suite.targets.clone(), built_in: Mutex::default() };
    Ok(vec![Prepared { inputs, ..preparation.of_adapter(kunit) }])
}

struct Kunit {
    own_modules: Vec<PathBuf>,
    /// Each has globs for `suite` or `suite.case`, with commas between them, and must match a case. With none,
    /// every case is a test.
    targets: Vec<String>,
    /// Those of the kernel that was listed last.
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
    fn equip(&self, _suite: &Suite, vm: Vm) -> Result<Vm> {
        let kernel = vm.resolve_kernel()?;
        let config = kernel.config_file().and_then(|file| std::fs::read_to_string(file).ok());
        // Some distributions turn it off by default. No suite has this name, so none runs at the boot.
        let vm = vm.kernel_arg("kunit.enable=1").kernel_arg("kunit.filter_glob=kernbed");
        match config.map(|text| KernelConfig::parse(&text).get("KUNIT").map(String::from)) {
            Some(None) => {
                Err(Error::infrastructure(format_args!("kernel {} has no KUnit", kernel.release()))
                    .help("name a source tree as the kernel, or one that was built with CONFIG_KUNIT"))
            }
            Some(Some(value)) if value == "m" => Ok(vm.module("kunit", "enable=1")),
            _ => Ok(vm),
        }
    }

    fn list(&self, suite: &Suite, vm: &Vm) -> Result<TestList> {
        let modules = modules::with_suites(&*vm.resolve_kernel()?, &self.own_modules);
        let mut vm = vm.clone().cold(true).kernel_arg("kunit.action=list").kernel_arg("kunit.filter_glob=*");
        for (_, parameters) in vm.modules.iter_mut().filter(|(name, _)| name == "kunit") {
            *parameters += " action=list";
        }
        let lister =
            Program::at("sh").with_args(["-c", LIST, "sh"]).with_args(modules.iter().map(|it| &it.name));
        let listing = program::listing(&lister, suite, &vm)?;

        let (mut tests, mut built_in) = (BTreeMap::new(), Vec::new());
        let (mut module, mut suites) = (None, HashSet::new());
        // KUnit prints each suite's name, and then `suite.case` for each of its cases.
        for line in listing.lines() {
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
