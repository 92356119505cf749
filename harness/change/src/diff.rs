//! The lines in which two contents differ.

use std::collections::BTreeSet;

use kernbed_kernels::content::{is_in_the_kernel, is_kernel_code, stem_of};
use kernbed_kernels::makefiles::condition_of_file;
use kernbed_kernels::outline::{Function, Outline};
use kernbed_kernels::{Condition, Content, KernelConfig};
use kernbed_messages::Result;
use kernbed_results::lines::{Edit, Hunk, SourceLine};
use kernbed_runner::tree::kunit;

const MOST_FILES: usize = 300;
const MOST_LINES: usize = 100_000;
/// Those two, for a sentence.
pub const LIMITS: &str = "300 files or 100,000 lines";

pub struct Diff {
    pub before: Content,
    pub after: Content,
    /// Of every file that differs, those that are gone too.
    pub paths: Vec<String>,
    /// It is past the `LIMITS`, so its lines are not looked at.
    pub is_too_large: bool,
    /// Those that `after` has.
    pub(crate) files: Vec<FileDiff>,
}

pub(crate) struct FileDiff {
    pub path: String,
    pub hunks: Vec<Hunk>,
    /// Only a source file of the kernel has it.
    pub code: Option<ChangedCode>,
}

pub(crate) struct ChangedCode {
    /// Of the new file.
    pub outline: Outline,
    /// What has the file compiled.
    pub condition: Option<Condition>,
    /// The numbers of all the lines that were added.
    pub added: BTreeSet<u32>,
    pub removals: Vec<Removal>,
    /// It holds a KUnit suite. That its lines have run says nothing of the change.
    pub is_a_test: bool,
}

/// A line that is gone, and was no comment, with nothing in its place.
pub(crate) struct Removal {
    pub old_number: u32,
    /// It was more than a bracket or an `#if`.
    pub is_code: bool,
    /// The line of the new file before which it stood.
    pub place: u32,
}

impl Diff {
    pub fn between(before: &Content, after: &Content) -> Result<Self> {
        let git = before.source.git();
        let listing = git.run(&["diff-tree", "-r", "-z", "-M", "--numstat", &before.id, &after.id])?;
        // An entry has two counts and a path. A file that has moved has its two paths in fields of their own.
        let (mut fields, mut pairs, mut lines) = (listing.split('\0'), Vec::new(), 0);
        while let Some([added, removed, path]) =
            fields.next().map(|it| it.splitn(3, '\t').collect::<Vec<_>>()).as_deref()
        {
            lines += added.parse().unwrap_or(0) + removed.parse().unwrap_or(0);
            pairs.extend(if path.is_empty() {
                fields.next().zip(fields.next())
            } else {
                Some((*path, *path))
            });
        }
        let paths: BTreeSet<_> =
            pairs.iter().flat_map(|(old, new)| [old.to_string(), new.to_string()]).collect();
        let is_too_large = pairs.len() > MOST_FILES || lines > MOST_LINES;
        let (before, after) = (before.clone(), after.clone());
        let mut diff =
            Self { before, after, paths: paths.into_iter().collect(), is_too_large, files: Vec::new() };
        for (old, new) in pairs {
            if !is_too_large && diff.after.has(new)? {
                diff.files.push(diff.of_file(old, new)?);
            }
        }
        Ok(diff)
    }

    fn of_file(&self, old_path: &str, path: &str) -> Result<FileDiff> {
        let words = [
            "--literal-pathspecs",
            "diff-tree",
            "-r",
            "-p",
            "-M",
            &self.before.id,
            &self.after.id,
            "--",
            old_path,
            path,
        ];
        let hunks = parse(&self.before.source.git().run(&words)?);
        let code = if is_kernel_code(path) {
            let is_c = path.ends_with(".c") || path.ends_with(".h");
            let text = self.after.read(path)?;
            let outline = Outline::of(&text, is_c);
            let old_outline = Outline::of(&self.before.read(old_path)?, is_c);
            let added = hunks.iter().flat_map(|hunk| &hunk.lines).filter(|line| line.edit == Edit::Added);
            Some(ChangedCode {
                condition: condition_of_file(&self.after, path)?,
                added: added.map(|line| line.number).collect(),
                removals: hunks.iter().flat_map(|hunk| removals(hunk, &old_outline, &outline)).collect(),
                is_a_test: kunit::is_a_test_file(path, &text),
                outline,
            })
        } else {
            None
        };
        Ok(FileDiff { path: path.into(), hunks, code })
    }

    pub(crate) fn code(&self) -> impl Iterator<Item = (&str, &ChangedCode)> {
        self.files.iter().filter_map(|file| Some((&file.path[..], file.code.as_ref()?)))
    }

    pub fn has_kernel_code(&self) -> bool {
        self.paths.iter().any(|path| is_kernel_code(path))
    }

    /// Whether it does more than edit comments, documents and tools.
    pub fn changes_the_kernel(&self) -> bool {
        let is_a_rule =
            |path: &str| ["Makefile", "Kbuild", "Kconfig"].contains(&stem_of(path)) && is_in_the_kernel(path);
        let is_unread = |path: &str| self.code().all(|(read, _)| read != path);
        self.code().any(|(_, code)| code.places().next().is_some())
            || self.paths.iter().any(|path| is_a_rule(path) || is_kernel_code(path) && is_unread(path))
    }

    /// What `config` lacks to build the changed code, each with a file that needs it.
    pub fn unmet_conditions(&self, config: &KernelConfig) -> Vec<(Condition, &str)> {
        let mut unmet: Vec<(Condition, &str)> = Vec::new();
        for (path, code) in self.code() {
            // No line has the number 0, which so stands for the file as a whole.
            for place in [0].into_iter().chain(code.places()) {
                let condition =
                    Condition::all(code.condition_at(place).into_iter().chain(code.outline.guard_of(place)));
                let is_new = |it: &Condition| !it.holds(config) && unmet.iter().all(|(known, _)| known != it);
                if let Some(condition) = condition.filter(is_new) {
                    unmet.push((condition, path));
                }
            }
        }
        unmet
    }

    /// The names by which a test that the change has touched could go: of its files, and of its functions.
    pub fn touched_names(&self) -> BTreeSet<&str> {
        let functions = self.code().flat_map(|(_, code)| code.functions()).map(Function::name);
        self.paths.iter().map(|path| stem_of(path)).chain(functions).collect()
    }
}

impl ChangedCode {
    /// The lines of the new file at which anything but a comment was added or removed.
    pub fn places(&self) -> impl Iterator<Item = u32> {
        let added = self.added.iter().copied().filter(|number| !self.outline.line(*number).code.is_empty());
        added.chain(self.removals.iter().map(|removal| removal.place))
    }

    /// Those in which it has changed something.
    pub fn functions(&self) -> Vec<&Function> {
        let mut functions: Vec<_> =
            self.places().filter_map(|place| self.outline.function_at(place)).collect();
        functions.dedup_by_key(|function| function.lines.clone());
        functions
    }

    /// What the configuration must have for the compiler to see that line.
    pub fn condition_at(&self, number: u32) -> Option<Condition> {
        let of_region = self.outline.condition_of(self.outline.line(number).region);
        Condition::all(self.condition.clone().into_iter().chain(of_region))
    }
}

/// The numbers of a hunk's first lines, in the old file and in the new.
fn starts(header: &str) -> Option<(u32, u32)> {
    let start = |range: &str| {
        let (start, count) = range.split_once(',').unwrap_or((range, "1"));
        // A range that is empty is named by the line before it.
        start.parse::<u32>().ok()?.checked_add(u32::from(count == "0"))
    };
    let mut ranges = header.strip_prefix("@@ ")?.split(' ');
    Some((start(ranges.next()?.strip_prefix('-')?)?, start(ranges.next()?.strip_prefix('+')?)?))
}

fn parse(patch: &str) -> Vec<Hunk> {
    let (mut hunks, mut old, mut new) = (Vec::<Hunk>::new(), 0, 0);
    let mut is_in_hunk = false;
    for line in patch.split('\n') {
        if let Some(numbers) = starts(line) {
            ((old, new), is_in_hunk) = (numbers, true);
            hunks.push(Hunk { header: line.trim_end().into(), lines: Vec::new() });
            continue;
        }
        is_in_hunk &= !line.starts_with("diff ");
        let (edit, number) = match line.bytes().next().filter(|_| is_in_hunk) {
            Some(b' ') => (Edit::Kept, new),
            Some(b'+') => (Edit::Added, new),
            Some(b'-') => (Edit::Removed, old),
            _ => continue,
        };
        old += u32::from(edit != Edit::Added);
        new += u32::from(edit != Edit::Removed);
        if let Some(hunk) = hunks.last_mut() {
            let text = line[1..].trim_end_matches('\r').into();
            hunk.lines.push(SourceLine { edit, number, text, ..SourceLine::default() });
        }
    }
    hunks
}

fn removals(hunk: &Hunk, old: &Outline, new: &Outline) -> Vec<Removal> {
    let (mut removals, mut place) = (Vec::new(), starts(&hunk.header).map_or(0, |(_, new)| new));
    for block in hunk.lines.chunk_by(|a, b| (a.edit == Edit::Kept) == (b.edit == Edit::Kept)) {
        let has_code = |line: &&SourceLine, edit, outline: &Outline| {
            line.edit == edit && !outline.line(line.number).code.is_empty()
        };
        if !block.iter().any(|line| has_code(&line, Edit::Added, new)) {
            let removed = block.iter().filter(|line| has_code(line, Edit::Removed, old));
            removals.extend(removed.map(|line| Removal {
                old_number: line.number,
                is_code: old.line(line.number).is_code(),
                place,
            }));
        }
        place += block.iter().filter(|line| line.edit != Edit::Removed).count() as u32;
    }
    removals
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn lines_get_their_numbers_and_a_removal_its_place() {
        let patch = "--- a/f\n+++ b/f\n@@ -1,4 +1,3 @@ int f\n int a;\n-int b;\n int c;\n--- x\n+++ y\n\\ No newline at end of file";
        let hunks = parse(patch);
        let lines: Vec<_> =
            hunks[0].lines.iter().map(|it| format!("{}{}{}", it.number, it.edit.sign(), it.text)).collect();
        assert_eq!(lines, ["1 int a;", "2-int b;", "2 int c;", "4--- x", "3+++ y"]);
        let [old, new] =
            ["int a;\nint b;\nint c;\n-- x", "int a;\nint c;\n++ y"].map(|text| Outline::of(text, true));
        let removals: Vec<_> =
            removals(&hunks[0], &old, &new).iter().map(|it| (it.old_number, it.place)).collect();
        assert_eq!(removals, [(2, 2)]);
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn the_new_lines_of_a_hunk_count_up_from_its_header(start in 1..9999u32, body in "([ +-][@é+-]{0,4}\n){0,20}") {
            let hunks = parse(&format!("@@ -1 +{start},5 @@\n{body}"));
            let numbers: Vec<_> = hunks[0].lines.iter().filter(|it| it.edit != Edit::Removed).map(|it| it.number).collect();
            prop_assert_eq!(numbers, Vec::from_iter((start..).take(body.lines().filter(|it| !it.starts_with('-')).count())));
        }
    }
}
