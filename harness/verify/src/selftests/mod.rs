//! The annotated files of a kernel tree's BPF selftests: which they are, and how the tree runs them.

mod build;
mod libbpf;

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use kernbed_bpf::Capability;
use kernbed_messages::{Error, Result};

const FOLDER: &str = "tools/testing/selftests/bpf";

pub struct Selftests {
    pub tree: PathBuf,
    dir: PathBuf,
    files: BTreeMap<String, Treatment>,
    /// What every case goes without, beyond what the tree's runner drops.
    dropped_capabilities: u64,
}

/// How the tree's runner treats a file, which no tag says.
#[derive(Debug, Default, PartialEq)]
struct Treatment {
    dropped: Vec<Capability>,
    /// C code fills its maps before a program is run.
    prepared_in_c: bool,
}

fn read(file: &Path) -> String {
    fs::read(file).map(|bytes| String::from_utf8_lossy(&bytes).into_owned()).unwrap_or_default()
}

impl Selftests {
    /// `path` is the top of a tree, or its folder of BPF selftests.
    pub fn find(path: &Path, dropped_capabilities: u64) -> Result<Self> {
        let refuse = |cause: String| {
            Error::usage(format_args!("{} has no annotated BPF selftests", path.display()))
                .detail(cause)
                .help("name the top of a kernel's source tree, 6.2 or newer")
        };
        let path = path.canonicalize().map_err(|cause| refuse(cause.to_string()))?;
        let tree = path.ancestors().nth(4).filter(|_| path.ends_with(FOLDER)).unwrap_or(&path).to_owned();
        let (dir, mut files) = (tree.join(FOLDER), BTreeMap::new());
        let runners = fs::read_dir(dir.join("prog_tests"))
            .map_err(|cause| refuse(format!("{FOLDER}/prog_tests: {cause}")))?;
        for runner in runners
            .flatten()
            .map(|entry| entry.path())
            .filter(|file| file.extension().is_some_and(|ending| ending == "c"))
        {
            files.extend(files_run_by(&read(&runner)));
        }
        files.retain(|name, _| dir.join(format!("progs/{name}.c")).is_file());
        if files.is_empty() {
            return Err(refuse(format!("nothing in {FOLDER}/prog_tests passes a file to RUN_TESTS")));
        }
        Ok(Self { tree, dir, files, dropped_capabilities })
    }
}

/// The files that one C source of `prog_tests` hands to the loader of annotated programs.
fn files_run_by(source: &str) -> Vec<(String, Treatment)> {
    // The text between the brackets of each call.
    let calls = |function: &'static str| {
        let starts = source.match_indices(function).filter(|(at, _)| {
            !source[..*at].ends_with(|before: char| before.is_alphanumeric() || before == '_')
        });
        starts.filter_map(move |(at, _)| {
            Some((at, source[at + function.len()..].strip_prefix('(')?.split(')').next()?))
        })
    };
    let mut files: Vec<_> =
        calls("RUN_TESTS").map(|(_, name)| (name.trim().to_owned(), Treatment::default())).collect();
    if !source.contains("run_tests_aux") {
        return files;
    }
    // What goes through this function was once test_verifier's, which has no CAP_SYS_ADMIN.
    for (at, arguments) in calls("RUN").chain(calls("run_tests_aux")) {
        let arguments: Vec<_> =
            arguments.split(',').map(|argument| argument.trim().trim_matches('"')).collect();
        let function = source[..at].rsplit("\nvoid ").next().unwrap_or_default();
        let drops_perfmon = function
            .lines()
            .any(|line| line.contains("cap_disable_effective") && line.contains("CAP_PERFMON"));
        let dropped =
            [Capability::SysAdmin].into_iter().chain(drops_perfmon.then_some(Capability::Perfmon)).collect();
        files.push((
            arguments[0].to_owned(),
            Treatment {
                dropped,
                prepared_in_c: arguments.get(2).is_some_and(|callback| *callback != "NULL"),
            },
        ));
    }
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_way_of_running_a_file_is_told_apart() {
        let source = "\nvoid a(void) { RUN_TESTS(plain); DRY_RUN(not_this); }\
                      \nvoid b(void) {\n cap_disable_effective(1 << CAP_PERFMON);\n RUN( weakest );\n}\
                      \nvoid c(void) { RUN(weaker); run_tests_aux(\"filled\",\n bytes, fill); }";
        let found: Vec<_> = files_run_by(source)
            .into_iter()
            .map(|(name, treatment)| (name, treatment.dropped.len(), treatment.prepared_in_c))
            .collect();
        let expected =
            [("plain", 0, false), ("weakest", 2, false), ("weaker", 1, false), ("filled", 1, true)];
        assert_eq!(found, expected.map(|(name, dropped, prepared)| (name.to_owned(), dropped, prepared)));
    }
}
