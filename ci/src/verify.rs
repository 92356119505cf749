//! `kernbed verify`: annotated BPF programs, from objects or from a kernel tree.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Parser;
use kernbed_bpf::{Capability, check_annotations};
use kernbed_build::internal::{Clang, Source, compiler};
use kernbed_kernels::cache::{Cache, CacheSettings};
use kernbed_kernels::notice::say;
use kernbed_protocol::AnnotatedObject;
use kernbed_results::{AbortKind, Selection};
use kernbed_runner::adapters::Prepared;
use kernbed_runner::adapters::annotated::Objects;
use kernbed_runner::{AgentFile, Args, Ending, Standalone, Suite};
use kernbed_vm::{Error, Result, Vm};

use crate::selftests::Selftests;
use crate::settings;

const NOTES: &str = "\
Each object is a test, and each of its programs a subtest.
Exit status: 0 all held; 1 a case failed; 2 usage; 3 infrastructure.

Examples:
  kernbed verify bounds.bpf.o progs/stack.bpf.c
  kernbed verify -k ~/linux --tree ~/linux               the tree's own annotated selftests
  kernbed verify -k apt:6.12 --tree ~/linux -a 'verifier_bounds/*@unpriv'";

/// Check annotated BPF programs against a kernel's verifier
#[derive(Parser)]
#[command(after_help = NOTES, args_override_self = true)]
#[command(mut_arg("report_dir", |arg| arg.help("Write results.json, junit.xml, results.ktap, report.html and summary.md here")))]
pub struct Verify {
    /// Objects that were compiled with -g, or C files to compile
    #[arg(value_name = "OBJ.bpf.o", required_unless_present = "tree", conflicts_with = "tree")]
    objects: Vec<PathBuf>,
    /// Compile and run the annotated files of this kernel tree's BPF selftests
    #[arg(long, value_name = "DIR")]
    tree: Option<PathBuf>,
    /// Run even the privileged cases without this capability, such as CAP_SYS_ADMIN
    #[arg(long, value_name = "CAP", value_parser = |name: &str| name.parse::<Capability>().map_err(|error| error.to_string()))]
    drop_cap: Vec<Capability>,
    #[command(flatten)]
    pub args: Args,
}

impl Verify {
    /// That which a suite of the kind `verify` stands for.
    pub fn of_suite(suite: &Prepared) -> Result<Self> {
        let words = std::iter::once("verify").chain(suite.flags.iter().map(String::as_str));
        let mut verify = Self::try_parse_from(words).map_err(Args::wrong_flags)?;
        verify.args = verify.args.relative_to(&suite.dir);
        Ok(verify)
    }

    pub fn run(self) -> Result<u8> {
        let mut settings = settings::load(&self.args.vm)?;
        let mut selection = self.args.selection()?;
        if self.args.only_lists() {
            selection = Selection::nothing();
        }
        let (dir, agent) = (settings::current_dir()?, AgentFile::of_this_process()?.into());
        let suite = self.compile(&dir, agent, &selection, &mut settings.vm)?;

        let mut standalone = Standalone::new(suite, self.args.clone());
        standalone.settings = Some(settings);
        standalone.command = Some(self.command());
        standalone.writes_overview = true;
        Ok(match standalone.run()? {
            Ending::Passed => 0,
            Ending::Failed => 1,
            Ending::CutShort(AbortKind::Usage | AbortKind::NothingSelected) => 2,
            Ending::CutShort(AbortKind::Infrastructure | AbortKind::Interrupted(_)) => 3,
        })
    }

    /// This command again, without the runner's flags.
    fn command(&self) -> Vec<String> {
        let mut words = vec!["kernbed".to_owned(), "verify".to_owned()];
        words.extend(self.objects.iter().map(|object| object.display().to_string()));
        if let Some(tree) = &self.tree {
            words.extend(["--tree".into(), tree.display().to_string()]);
        }
        for capability in &self.drop_cap {
            words.extend(["--drop-cap".into(), format!("{capability:?}")]);
        }
        words
    }

    /// The suite, whose paths start at `dir`. Of a tree, only what is selected is compiled, and that for
    /// the kernel of `vm`, which also gets the tree's test module.
    pub fn compile(
        &self,
        dir: &Path,
        agent: Arc<AgentFile>,
        selection: &Selection,
        vm: &mut Vm,
    ) -> Result<Suite> {
        let (root, mut objects) = match &self.tree {
            Some(tree) => {
                let selftests = Selftests::find(&dir.join(tree))?;
                let objects = selftests.build(selection, vm, self.args.in_vm())?;
                (selftests.tree, objects)
            }
            None => (dir.into(), objects(&self.objects, dir, &vm.cache)?),
        };
        for object in objects.by_name.values_mut().flatten() {
            object.dropped_capabilities |= Capability::mask(&self.drop_cap);
        }
        Ok(Suite { root, ..Suite::new("verify", dir, agent, Arc::new(objects)) })
    }
}

fn objects(files: &[PathBuf], dir: &Path, cache: &CacheSettings) -> Result<Objects> {
    // Each file as it was given, and its whole path.
    let mut named: BTreeMap<String, (&PathBuf, PathBuf)> = BTreeMap::new();
    for file in files {
        let (name, path) = (stem(file), dir.join(file).components().collect::<PathBuf>());
        if named.insert(name.clone(), (file, path.clone())).is_some_and(|(_, other)| other != path) {
            return Err(Error::usage(format_args!("two objects are called {name}"))
                .help("a test has its object's name, so rename one, or verify them apart"));
        }
    }
    let is_source = |path: &Path| path.extension() == Some("c".as_ref()) && path.is_file();
    let sources = named.iter().filter(|(_, (_, path))| is_source(path));
    let sources: Vec<_> = sources
        .map(|(name, (_, path))| Source { name: name.clone(), path: path.clone(), args: Vec::new() })
        .collect();

    let mut objects = Objects::default();
    let mut compiled = BTreeMap::new();
    if !sources.is_empty() {
        let scratch = Cache::open(cache)?.stage()?;
        compiled = compile(&sources, scratch.path())?;
        objects.held.push(Box::new(scratch));
    }
    for (name, (file, path)) in named {
        let object = match compiled.remove(&name) {
            Some(path) => AnnotatedObject { path, strict: true, ..AnnotatedObject::default() },
            None => AnnotatedObject { path, ..AnnotatedObject::default() },
        };
        check_annotations(&object)
            .map_err(|cause| Error::usage(format_args!("cannot verify {}", file.display())).detail(cause))?;
        objects.by_name.insert(name, Ok(object));
    }
    Ok(objects)
}

/// Compiles C files as `progs/` would, and gives their objects by name.
fn compile(sources: &[Source], out_dir: &Path) -> Result<BTreeMap<String, PathBuf>> {
    let compiler = Clang::choose(None)
        .and_then(|clang| compiler(clang, Vec::new(), out_dir, false))
        .map_err(Error::infrastructure)?;
    for built in compiler.build_all(sources) {
        built.map_err(Error::usage)?.warnings.lines().for_each(say);
    }
    Ok(sources.iter().map(|source| (source.name.clone(), compiler.output(&source.name, "bpf.o"))).collect())
}

fn stem(file: &Path) -> String {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    [".bpf.o", ".o", ".bpf.c", ".c"]
        .iter()
        .find_map(|ending| name.strip_suffix(ending))
        .filter(|stem| !stem.is_empty())
        .unwrap_or(&name)
        .to_owned()
}
