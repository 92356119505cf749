//! `kind = "verify"`: annotated BPF objects. Each is a test, and the agent runs its cases as subtests.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use kernbed_messages::{Error, Result};
use kernbed_protocol::note::TestInfo;
use kernbed_protocol::{AnnotatedObject, Work};
use kernbed_results::{Pattern, SubtestFilter};
use kernbed_vm::Vm;

use super::Kind;
use super::prepare::{Preparation, Prepared, Tests};
use crate::settings::SuiteSettings;
use crate::suite::{Adapter, Parser, Suite, TestList};

pub const KIND: Kind = Kind {
    own_keys: &["set", "target", "attach"],
    kernel_options: &KERNEL_OPTIONS,
    ..Kind::new("verify", check_keys, prepare)
};

/// The verifier, the kernel's types, the kinds of program that cases are written as, and the tree's test module.
const KERNEL_OPTIONS: [&str; 22] = [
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
];

fn check_keys(suite: &SuiteSettings) -> Result<(), &'static str> {
    if matches!(suite.sources()[..], ["objects" | "tree"]) {
        Ok(())
    } else {
        Err("give it `objects` or `tree`")
    }
}

fn prepare(preparation: &Preparation) -> Result<Vec<Prepared>> {
    let Preparation { suite, settings, .. } = preparation;
    let mut words = Vec::new();
    if let Some(tree) = &suite.tree {
        words.push(format!("--tree={}", settings.place(tree).display()));
    }
    for pattern in &suite.objects {
        words.extend(matching(&settings.place(pattern))?.iter().map(|file| file.display().to_string()));
    }
    words.extend(suite.set.iter().map(|(name, value)| format!("--set={name}={}", value.0)));
    words.extend(suite.target.iter().map(|(program, function)| format!("--target={program}={function}")));
    words.extend(suite.attach.then(|| "--attach".into()));
    let mut prepared = preparation.prepared(Tests::Annotated);
    prepared.flags.splice(..0, words);
    Ok(vec![prepared])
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

/// A `__jited` takes LLVM's library to check, which the small root of another architecture has only on request.
/// `files` are objects, or test binaries that hold some.
pub fn equip_for_jited<'a>(vm: &mut Vm, files: impl IntoIterator<Item = &'a Path>) {
    vm.needs_llvm |= vm.kernel.arch().is_foreign() && files.into_iter().any(has_jited);
}

fn has_jited(file: &Path) -> bool {
    // They are put together here, or every test binary would have them by way of this function.
    let tags = ["test_jited", "test_jited_unpriv"].map(|key| [":", key, "="].concat());
    let bytes = fs::read(file).unwrap_or_default();
    tags.iter().any(|tag| memchr::memmem::find(&bytes, tag.as_bytes()).is_some())
}

#[derive(Default)]
pub struct Objects {
    /// One that did not compile fails its test with that error.
    pub by_name: BTreeMap<String, Result<AnnotatedObject>>,
    /// Whatever keeps their files in the cache.
    pub held: Vec<Box<dyn Send + Sync>>,
}

impl Objects {
    /// Whether the agent will have to load a tree's libbpf, or LLVM's disassembler.
    pub fn need_a_shared_library(&self) -> bool {
        self.by_name.values().flatten().any(|object| object.libbpf.is_some() || has_jited(&object.path))
    }
}

impl Adapter for Objects {
    fn list(&self, _suite: &Suite, _vm: &Vm) -> Result<TestList> {
        Ok(self.by_name.keys().map(|name| TestInfo::named(name).into()).collect())
    }

    fn command(&self, test: &TestInfo, _subtests: &SubtestFilter) -> Result<Work> {
        self.by_name[&test.name].clone().map(Work::Annotated)
    }

    fn parser(&self, _test: &TestInfo) -> Option<Box<dyn Parser>> {
        None
    }
}
