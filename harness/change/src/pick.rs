//! Picks the tests for a change, from its paths, its system calls and `MAINTAINERS`.

use kernbed_kernels::Result;

use crate::content::{folder_of, is_kernel_code, lies_in, stem_of};
use crate::diff::Diff;
use crate::kunit::TestFile;
use crate::maintainers::{self, Section};
use crate::makefiles::other_architecture;
use crate::{kselftests, kunit};

/// Many folders and files have these names, and few have anything to do with the kselftests that do.
const COMMON_NAMES: [&str; 2] = ["core", "lib"];
/// Its Makefile needs a kernel's types, and the tree leaves it out by default.
const NEEDS_MORE_TO_BUILD: &str = "sched_ext";

#[derive(Clone, PartialEq)]
pub enum Tests {
    Kselftests(String),
    /// By their names.
    KunitSuites(Vec<String>),
    BpfCases,
}

pub struct Picked {
    pub tests: Tests,
    /// A clause that can follow "as".
    pub why: String,
}

impl std::fmt::Display for Tests {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Self::Kselftests(target) => write!(out, "the {target} kselftests"),
            Self::KunitSuites(names) if names.len() == 1 => write!(out, "the KUnit suite {}", names[0]),
            Self::KunitSuites(names) => write!(out, "the KUnit suites {}", names.join(", ")),
            Self::BpfCases => out.write_str("BPF's annotated cases"),
        }
    }
}

struct Picker<'a> {
    diff: &'a Diff,
    targets: Vec<String>,
    test_files: Vec<TestFile>,
    picked: Vec<Picked>,
}

pub fn pick(diff: &Diff) -> Result<Vec<Picked>> {
    let content = &diff.after;
    let mut targets = Vec::new();
    for target in kselftests::listed(content)? {
        let as_a_port = format!("arch/{target}/Kconfig");
        let is_for_another_machine = content.has(&as_a_port)? && other_architecture(&as_a_port).is_some();
        let can_be_built =
            if target == kselftests::BPF { content.has_bpf_cases()? } else { target != NEEDS_MORE_TO_BUILD };
        if can_be_built && !is_for_another_machine && kselftests::exists(content, &target)? {
            targets.push(target);
        }
    }
    let mut picker = Picker { diff, targets, test_files: kunit::test_files(content), picked: Vec::new() };
    for path in &diff.paths {
        picker.pick_touched(path);
    }
    let text = content.read("MAINTAINERS")?;
    let all_sections = maintainers::parse(&text);
    for path in diff.paths.iter().filter(|path| is_kernel_code(path) && other_architecture(path).is_none()) {
        if picker.test_files.iter().all(|file| file.path != *path) {
            let sections = maintainers::sections_of(&all_sections, path);
            picker.pick_kselftests(path, &sections);
            picker.pick_kunit(path, &sections)?;
        }
    }
    Ok(picker.picked)
}

impl Picker<'_> {
    fn add(&mut self, tests: Tests, why: &str) {
        if self.picked.iter().all(|known| known.tests != tests) {
            self.picked.push(Picked { tests, why: why.into() });
        }
    }

    /// Returns whether there are any.
    fn add_targets(&mut self, targets: Vec<String>, why: &str) -> bool {
        for target in &targets {
            self.add(
                if target == kselftests::BPF { Tests::BpfCases } else { Tests::Kselftests(target.clone()) },
                why,
            );
        }
        !targets.is_empty()
    }

    /// Adds the suites of the files that are `wanted`, and returns whether there are any.
    fn add_suites(&mut self, wanted: impl Fn(&TestFile) -> bool, why: &str) -> bool {
        let is_known = |name: &String| {
            self.picked
                .iter()
                .any(|it| matches!(&it.tests, Tests::KunitSuites(known) if known.contains(name)))
        };
        let names: Vec<_> =
            self.test_files.iter().filter(|file| wanted(file)).flat_map(|file| &file.suites).collect();
        let (has_any, new) =
            (!names.is_empty(), Vec::from_iter(names.into_iter().filter(|it| !is_known(it)).cloned()));
        if !new.is_empty() {
            self.add(Tests::KunitSuites(new), why);
        }
        has_any
    }

    /// The innermost one that holds `path`.
    fn target_of(&self, path: &str) -> Option<String> {
        self.targets
            .iter()
            .filter(|target| kselftests::holds(target, path))
            .max_by_key(|target| target.len())
            .cloned()
    }

    fn target_named(&self, name: &str) -> Vec<String> {
        self.targets
            .iter()
            .filter(|target| *target == name && !COMMON_NAMES.contains(&name))
            .cloned()
            .collect()
    }

    fn pick_touched(&mut self, path: &str) {
        let why = format!("the change touches {path}");
        self.add_targets(Vec::from_iter(self.target_of(path)), &why);
        self.add_suites(|file| file.path == path, &why);
    }

    fn pick_kselftests(&mut self, path: &str, sections: &[&Section]) {
        let code = self.diff.code().filter(|(changed, _)| *changed == path);
        for call in code.flat_map(|(_, code)| code.functions()).filter_map(|function| function.system_call())
        {
            self.add_targets(self.target_named(call), &format!("the change is in the system call {call}"));
        }
        for section in sections {
            let mut targets: Vec<_> =
                section.files.iter().filter_map(|pattern| self.target_of(&format!("{pattern}/"))).collect();
            if section.lists.iter().any(|list| list.starts_with("bpf@")) {
                targets.extend(self.target_named(kselftests::BPF));
            }
            if self.add_targets(targets, &format!("MAINTAINERS has {path} under {}", section.name)) {
                return;
            }
        }
        for name in [stem_of(path)].into_iter().chain(folder_of(path).rsplit('/')) {
            if self.add_targets(self.target_named(name), &format!("{path} has that name in its path")) {
                return;
            }
        }
    }

    fn pick_kunit(&mut self, path: &str, sections: &[&Section]) -> Result<()> {
        let (subject, folder) = (stem_of(path).replace('-', "_"), folder_of(path));
        let is_near = |file: &TestFile| {
            file.home() == folder || lies_in(path, "include") && !lies_in(&file.path, "drivers")
        };
        if self.add_suites(
            |file| file.subject() == subject && is_near(file),
            &format!("it is named after {path}"),
        ) {
            return Ok(());
        }
        if let Some(neighbour) = self.test_files.iter().find(|file| file.home() == folder)
            && let Some(fragment) = neighbour.fragment(&self.diff.after)?
        {
            self.add_suites(|file| file.home() == folder, &format!("{fragment} is for the folder of {path}"));
            return Ok(());
        }
        if let Some(section) = sections.first() {
            // A pattern such as lib/* takes in tests that are for other things.
            let patterns: Vec<_> =
                section.files.iter().filter(|it| it.contains("test") || it.contains("kunit")).collect();
            let is_listed =
                |file: &TestFile| patterns.iter().any(|pattern| maintainers::matches(pattern, &file.path));
            self.add_suites(is_listed, &format!("MAINTAINERS has {path} under {}", section.name));
        }
        Ok(())
    }
}
