//! Picks tests by their names, from the paths of a change, its system calls and `MAINTAINERS`.

use kernbed_kernels::Content;
use kernbed_kernels::content::{folder_of, lies_in, stem_of};
use kernbed_kernels::makefiles::other_architecture;
use kernbed_messages::Result;
use kernbed_runner::tree::kselftests;
use kernbed_runner::tree::kunit::{self, TestFile};

use super::{Picked, Tests};
use crate::diff::Diff;
use crate::maintainers::{self, Section};

/// Many folders and files have these names, and few have anything to do with the kselftests that do.
pub const COMMON_NAMES: [&str; 3] = ["core", "lib", "sync"];
/// A shorter name says too little.
const SHORTEST_PROGRAM_NAME: usize = 6;
/// The first of these that a tree has stands for the users of the files that all kselftests share.
const USERS_OF_THE_HARNESS: [&str; 2] = ["kselftest_harness", "mincore"];
/// Its Makefile needs a kernel's types, and the tree leaves it out by default.
const NEEDS_MORE_TO_BUILD: &str = "sched_ext";

pub struct Picker<'a> {
    diff: &'a Diff,
    /// Those that can be built for this machine.
    pub targets: Vec<String>,
    pub test_files: Vec<TestFile>,
    pub picked: Vec<Picked>,
    /// How often a reason has given any tests, new or not.
    finds: usize,
}

impl<'a> Picker<'a> {
    /// One that knows the tests of `content`.
    pub fn new(diff: &'a Diff, content: &Content) -> Result<Self> {
        let mut targets = Vec::new();
        for target in kselftests::all(content)? {
            let as_a_port = format!("arch/{}/Kconfig", target.split('/').next().unwrap_or_default());
            let is_for_another_machine =
                content.has(&as_a_port)? && other_architecture(content, &as_a_port).is_some();
            let can_be_built = if target == kselftests::BPF {
                content.has_bpf_cases()?
            } else {
                target != NEEDS_MORE_TO_BUILD
            };
            if can_be_built && !is_for_another_machine && kselftests::exists(content, &target)? {
                targets.push(target);
            }
        }
        Ok(Self { diff, targets, test_files: kunit::test_files(content), picked: Vec::new(), finds: 0 })
    }

    /// The tests that the change adds, edits or removes. The last are seen to vanish.
    pub fn pick_all_touched(&mut self) -> Result<()> {
        let (diff, mut gone) = (self.diff, Vec::new());
        for path in &diff.paths {
            if diff.after.has(path)? {
                self.pick_touched(path);
            } else {
                gone.push(path);
            }
        }
        if !gone.is_empty() {
            let mut earlier =
                Picker { picked: std::mem::take(&mut self.picked), ..Picker::new(diff, &diff.before)? };
            gone.into_iter().for_each(|path| earlier.pick_touched(path));
            self.picked = earlier.picked;
        }
        Ok(())
    }

    /// Returns whether there are any for this file of the kernel.
    pub fn pick_for(&mut self, path: &str, all_sections: &[Section]) -> Result<bool> {
        let (sections, before) = (maintainers::sections_of(all_sections, path), self.finds);
        self.pick_kselftests(path, &sections)?;
        self.pick_kunit(path, &sections)?;
        Ok(self.finds > before)
    }

    fn add(&mut self, tests: Tests, why: &str) {
        if self.picked.iter().all(|known| known.tests != tests) {
            self.picked.push(Picked { tests, why: why.into() });
        }
    }

    /// Returns whether there are any.
    fn add_targets(&mut self, targets: Vec<String>, why: &str) -> bool {
        for target in &targets {
            self.add(Tests::of_target(target), why);
        }
        self.finds += targets.len();
        !targets.is_empty()
    }

    /// Adds the suites of the files that are `wanted`, and returns whether there are any.
    pub fn add_suites(&mut self, wanted: impl Fn(&TestFile) -> bool, why: &str) -> bool {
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
        self.finds += usize::from(has_any);
        has_any
    }

    /// The innermost one that holds `path`.
    pub fn target_of(&self, path: &str) -> Option<String> {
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
        if folder_of(path) == kselftests::FOLDER && (path.ends_with(".h") || path.ends_with(".mk")) {
            let user =
                USERS_OF_THE_HARNESS.iter().map(|name| self.target_named(name)).find(|it| !it.is_empty());
            self.add_targets(user.unwrap_or_default(), &format!("they use {path}"));
        }
    }

    /// The first reason that gives any is enough. They go from the closest to the loosest.
    fn pick_kselftests(&mut self, path: &str, sections: &[&Section]) -> Result<()> {
        let mut reasons = Vec::new();
        let code = self.diff.code().filter(|(changed, _)| *changed == path);
        let functions: Vec<_> = code.flat_map(|(_, code)| code.functions()).collect();
        let mut is_all_covered = !functions.is_empty();
        for call in functions.iter().map(|function| function.system_call().unwrap_or_default()) {
            is_all_covered &= self
                .add_targets(self.target_named(call), &format!("the change is in the system call {call}"));
        }
        if is_all_covered {
            return Ok(());
        }
        let by_name = |name: &str| (self.target_named(name), format!("{path} has that name in its path"));
        reasons.push(by_name(stem_of(path)));
        for section in sections {
            let mut targets: Vec<_> =
                section.files.iter().filter_map(|pattern| self.target_of(&format!("{pattern}/"))).collect();
            if section.lists.iter().any(|list| list.starts_with("bpf@")) {
                targets.extend(self.target_named(kselftests::BPF));
            }
            reasons.push((targets, format!("MAINTAINERS has {path} under {}", section.name)));
        }
        let conditions =
            self.diff.code().filter(|(changed, _)| *changed == path).flat_map(|(_, code)| &code.condition);
        for option in conditions.flat_map(|condition| condition.options().into_iter().rev()) {
            reasons
                .push((self.target_named(&option.to_lowercase()), format!("CONFIG_{option} builds {path}")));
        }
        reasons.extend(folder_of(path).rsplit('/').map(by_name));
        reasons
            .push((self.target_with_program(stem_of(path))?, format!("one of them is named after {path}")));
        if let Some((targets, why)) = reasons.into_iter().find(|(targets, _)| !targets.is_empty()) {
            self.add_targets(targets, &why);
        }
        Ok(())
    }

    /// The one target that has a program of this name, if there is just one.
    fn target_with_program(&self, name: &str) -> Result<Vec<String>> {
        let (files, spellings) = (self.diff.after.files()?, [name.replace('-', "_"), name.replace('_', "-")]);
        let has_it = |target: &&String| {
            let mut paths =
                spellings.iter().flat_map(|it| ["c", "sh"].map(|ending| format!("{target}/{it}.{ending}")));
            paths.any(|path| files.contains_key(&format!("{}/{path}", kselftests::FOLDER)))
        };
        let found: Vec<_> = self.targets.iter().filter(has_it).cloned().collect();
        Ok(if found.len() == 1 && name.len() >= SHORTEST_PROGRAM_NAME { found } else { Vec::new() })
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
