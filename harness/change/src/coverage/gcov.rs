//! Runs the gcov that goes with a compiler, and reads the text that it prints.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;

use kernbed_kernels::content::name_of;
use kernbed_kernels::{child, search};
use kernbed_messages::{Context, Error, Result};
use serde::{Deserialize, Serialize};

use super::compilations::path_in_tree;

/// For each source file, how often each line that has a counter has run.
pub type LineCounts = BTreeMap<String, BTreeMap<u32, Count>>;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Count {
    pub times: u64,
    /// Some of the line's code has not run.
    pub is_partial: bool,
}

/// The program, and its first arguments.
#[derive(Deserialize, Serialize)]
pub struct Gcov(Vec<String>);

impl Gcov {
    /// Each version of a compiler has a format of its own, so `gcc-13` needs `gcov-13`.
    pub fn of_compiler(compiler: &str) -> Result<Self> {
        let name = name_of(compiler);
        let folder = &compiler[..compiler.len() - name.len()];
        let (words, package) = if name.contains("clang") {
            (
                vec![format!("{folder}{}", name.replace("clang", "llvm-cov")), "gcov".into()],
                name.replace("clang", "llvm"),
            )
        } else if name.contains("gcc") {
            (vec![format!("{folder}{}", name.replace("gcc", "gcov"))], name.into())
        } else {
            (vec!["gcov".into()], "gcc".into())
        };
        match search::find_program(&words[0]) {
            Some(_) => Ok(Self(words)),
            None => Err(Error::infrastructure(format_args!(
                "{} is not installed; the package {package} has it",
                words[0]
            ))),
        }
    }

    /// What each of `files` says of the `wanted` sources of `tree`. Each is a `.gcno`, and may have a `.gcda` beside it.
    pub fn read_all(&self, files: &[PathBuf], tree: &Path, wanted: &[&str]) -> Result<Vec<LineCounts>> {
        let read = |file: &PathBuf| {
            let mut command = Command::new(&self.0[0]);
            command.args(&self.0[1..]).arg("--stdout").arg(file).current_dir(tree);
            let text = child::run(command, || {}).cannot(format_args!("run {}", self.0[0]))?;
            Ok(parse(&text, tree, wanted))
        };
        let share = files.len().div_ceil(thread::available_parallelism().map_or(1, usize::from)).max(1);
        thread::scope(|scope| {
            let work = |some| scope.spawn(move || <[_]>::iter(some).map(read).collect::<Vec<_>>());
            let workers: Vec<_> = files.chunks(share).map(work).collect();
            workers
                .into_iter()
                .flat_map(|it| it.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
                .collect()
        })
    }
}

/// Each line of `text` is `COUNT:NUMBER:SOURCE`.
fn parse(text: &str, tree: &Path, wanted: &[&str]) -> LineCounts {
    let (mut counts, mut file) = (LineCounts::new(), None);
    for line in text.lines() {
        if let Some((_, name)) = line.split_once(" 0:Source:").filter(|(before, _)| before.trim() == "-:") {
            file = path_in_tree(&tree.join(name).to_string_lossy(), tree)
                .filter(|path| wanted.contains(&&path[..]));
        } else if let Some(file) = &file
            && let [count, number, _] = line.splitn(3, ':').map(str::trim).collect::<Vec<_>>()[..]
            && let Ok(number) = number.parse()
            && count != "-"
        {
            // A count can come out below zero, for a function that was running when the counters were read.
            let times =
                count.trim_end_matches('*').parse::<i64>().map_or(0, |count| count.max(0).unsigned_abs());
            // Where several functions start on one line, their sum is followed by each one's own count.
            let known = counts.entry(file.clone()).or_default().entry(number).or_default();
            if times > known.times {
                *known = Count { times, is_partial: count.ends_with('*') };
            }
        }
    }
    counts
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn only_the_counted_lines_of_the_wanted_files_are_read() {
        let text = "  -:    0:Source:/t/lib/../a.c\n  -:    1:a:b\n 12*:    2:x\n #####:    3: 0:Source:b.c\n------\nf:\n  5:    2:x\n \
                    18446744073709551615: 4:y\n  -:    0:Source:/t/other.c\n  9:    1:z\n  -:    0:Source:b.h\n  1:    7:z";
        let counts = parse(text, Path::new("/t"), &["a.c", "b.h"]);
        let shown = |path: &str| {
            Vec::from_iter(counts[path].iter().map(|(number, it)| (*number, it.times, it.is_partial)))
        };
        assert_eq!(shown("a.c"), [(2, 12, true), (3, 0, false), (4, 0, false)]);
        assert_eq!((shown("b.h"), counts.len()), (vec![(7, 1, false)], 2));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn no_source_text_changes_a_count(source in "( 0:Source:b|[-:#é 0-9]){0,20}") {
            let counts = parse(&format!("-:    0:Source:a\n3:    1:{source}\n4:    2:"), Path::new("/t"), &["a"]);
            prop_assert_eq!(Vec::from_iter(counts["a"].iter().map(|(number, it)| (*number, it.times))), [(1, 3), (2, 4)]);
        }
    }
}
