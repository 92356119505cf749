//! `kind = "verify"`: which objects a suite has, and how they are loaded.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use kernbed_kernels::BuildError;
use kernbed_messages::{Error, Result};
use kernbed_results::Pattern;
use kernbed_runner::flags::SuiteFlags;
use kernbed_runner::kind::{Keys, Kind, Preparation, UNSUITED, read_table};
use kernbed_runner::settings::units::{texts, words};
use kernbed_runner::suite::Suite;
use kernbed_runner::tree::InTree;
use serde::Deserialize;

use crate::files;
use crate::loading::Loading;
use crate::selftests::Selftests;
use crate::tool::Tool;

pub const KIND: Kind = Kind { name: "verify", help: "give it `objects`, `command` or `tree`", read };

/// The verifier, the kernel's types, the kinds of program that cases are written as, places to attach them, and the tree's test module.
const KERNEL_OPTIONS: [&str; 27] = [
    "BPF_SYSCALL",
    "BPF_JIT",
    "DEBUG_INFO_BTF",
    "MODULES",
    "DEBUG_INFO_BTF_MODULES",
    "KALLSYMS_ALL",
    "BPF_LSM",
    "CGROUP_BPF",
    "KPROBE_EVENTS",
    "UPROBE_EVENTS",
    "BPF_EVENTS",
    "DYNAMIC_FTRACE",
    "FPROBE",
    "FUNCTION_ERROR_INJECTION",
    "SECURITY_NETWORK",
    "SECURITY_PATH",
    "INET",
    "IPV6",
    "XDP_SOCKETS",
    "BPF_STREAM_PARSER",
    "LWTUNNEL_BPF",
    "NETFILTER",
    "FTRACE_SYSCALLS",
    "NET_NS",
    "NET_CLS_ACT",
    "NET_CLS_BPF",
    "NET_SCH_INGRESS",
];

pub struct VerifyKeys {
    pub cases: Cases,
    pub loading: Loading,
}

pub enum Cases {
    /// Objects or C files, whose paths start at the suite's folder.
    Files(Vec<PathBuf>),
    /// The same, as the settings write them.
    Patterns(Vec<String>),
    /// The annotated selftests of this tree, or of the one that the kernel is built from.
    Tree(PathBuf),
    KernelsTree,
    /// Whatever this command loads.
    Command(Vec<String>),
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Written {
    objects: Vec<String>,
    tree: Option<String>,
    #[serde(deserialize_with = "words")]
    command: Vec<String>,
    #[serde(deserialize_with = "texts")]
    set: BTreeMap<String, String>,
    target: BTreeMap<String, String>,
    r#type: BTreeMap<String, String>,
    attach: Option<bool>,
}

fn read(table: &toml::Table, flags: &[String]) -> Result<(Arc<dyn Keys>, SuiteFlags)> {
    let Written { objects, tree, command, set, target, r#type, attach } = read_table(table)?;
    let cases = match (tree, objects.is_empty()) {
        (None, true) if !command.is_empty() => Cases::Command(command),
        _ if !command.is_empty() => return Err(Error::usage(UNSUITED)),
        (None, false) => Cases::Patterns(objects),
        (Some(tree), true) if tree == "{tree}" => Cases::KernelsTree,
        (Some(tree), true) => Cases::Tree(tree.into()),
        _ => return Err(Error::usage(UNSUITED)),
    };
    let (flags, mut loading) = SuiteFlags::parse_with::<Loading>(flags)?;
    loading.set.splice(..0, set);
    loading.target.splice(..0, target);
    loading.types.splice(..0, r#type);
    if let Some(is_wanted) = attach {
        loading.attach_by_default(is_wanted);
    }
    Ok((Arc::new(VerifyKeys { cases, loading }), flags))
}

impl Keys for VerifyKeys {
    fn prepare(&self, preparation: &Preparation) -> Result<Vec<Suite>, BuildError> {
        let Preparation { settings, kernel, .. } = preparation;
        let suite = match &self.cases {
            Cases::Files(files) => self.of_files(files, preparation),
            Cases::Patterns(patterns) => {
                let files = patterns.iter().map(|pattern| matching(&settings.place(pattern)));
                self.of_files(&files.collect::<Result<Vec<_>>>()?.concat(), preparation)
            }
            Cases::Tree(tree) => self.of_tree(&settings.place(tree), preparation),
            Cases::Command(_) if self.loading.is_given() => {
                Err(Error::usage("a command loads its programs in its own way")
                    .help("leave out set, target, type, attach and --drop-cap"))
            }
            Cases::Command(words) => {
                preparation.find(words).map(|program| preparation.suite_of(program, Tool))
            }
            Cases::KernelsTree => {
                let has_none = || Error::usage("this kernel is not built from a source tree");
                self.of_tree(kernel.and_then(|it| it.tree.as_ref()).ok_or_else(has_none)?, preparation)
            }
        };
        Ok(vec![suite?])
    }

    fn in_tree(&self) -> Option<InTree> {
        matches!(self.cases, Cases::KernelsTree).then_some(InTree::BpfCases)
    }

    fn are_built_late(&self) -> bool {
        matches!(self.cases, Cases::Tree(_))
    }

    fn kernel_options(&self) -> &'static [&'static str] {
        &KERNEL_OPTIONS
    }
}

impl VerifyKeys {
    fn of_files(&self, files: &[PathBuf], preparation: &Preparation) -> Result<Suite> {
        let mut vm = preparation.settings.vm.clone();
        vm.kernel = vm.kernel.for_arch(preparation.arch);
        let objects = files::objects_of(files, &preparation.dir, &self.loading, &vm)?;
        Ok(Suite {
            inputs: files.iter().map(|file| preparation.dir.join(file)).collect(),
            ..preparation.suite(objects)
        })
    }

    fn of_tree(&self, tree: &Path, preparation: &Preparation) -> Result<Suite> {
        if self.loading.prepares_objects() {
            return Err(Error::usage("a tree's cases are loaded as its own runner loads them")
                .help("leave out set, target, type and attach"));
        }
        let selftests = Selftests::find(tree, self.loading.common().dropped_capabilities)?;
        Ok(Suite { root: selftests.tree.clone(), ..preparation.suite(selftests) })
    }
}

/// The files that a path names, whose last part may have `*` in it.
fn matching(path: &Path) -> Result<Vec<PathBuf>> {
    let pattern = Pattern::glob(&path.file_name().unwrap_or_default().to_string_lossy());
    let entries = fs::read_dir(path.parent().unwrap_or(path)).into_iter().flatten().flatten();
    let mut files: Vec<_> = entries
        .filter(|entry| pattern.matches(&entry.file_name().to_string_lossy(), 0))
        .map(|entry| entry.path())
        .collect();
    if files.is_empty() {
        return Err(Error::usage(format_args!("no file matches {}", path.display())));
    }
    files.sort();
    Ok(files)
}
