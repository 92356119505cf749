//! `kernbed verify`: annotated BPF programs, from objects or from a kernel tree.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use kernbed::Capability;
use kernbed::internal::{Annotated, Args, Suite, Work};
use kernbed_build::internal::{Clang, Source, compiler};
use kernbed_vm::internal::{Cache, Context, say};
use kernbed_vm::{Error, Result};

use crate::report;
use crate::selftests::Selftests;

const NOTES: &str = "\
Each object is a test, and each of its programs a subtest.
Exit status: 0 all held; 1 a case failed; 2 usage; 3 infrastructure.

Examples:
  kernbed verify bounds.bpf.o progs/stack.bpf.c
  kernbed verify -k ~/linux --tree ~/linux               the tree's own annotated selftests
  kernbed verify -k apt:6.12 --tree ~/linux -a 'verifier_bounds/*@unpriv'";

/// Check annotated BPF programs against a kernel's verifier
#[derive(clap::Args)]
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
    args: Args,
}

impl Verify {
    pub fn run(mut self) -> Result<u8> {
        let cache = Cache::open(&crate::settings(&self.args.vm)?.vm)?;
        let scratch = cache.stage()?;
        let mut command = vec!["kernbed".to_owned(), "verify".to_owned()];
        command.extend(self.objects.iter().map(|object| object.display().to_string()));
        command.extend(self.tree.iter().flat_map(|tree| ["--tree".into(), tree.display().to_string()]));
        command.extend(
            self.drop_cap.iter().flat_map(|capability| ["--drop-cap".into(), format!("{capability:?}")]),
        );

        let (root, mut tests, _built) = match &self.tree {
            Some(tree) => {
                let selftests = Selftests::find(tree)?;
                let built = selftests.build(&mut self.args)?;
                (selftests.tree, built.tests, built.held)
            }
            None => (crate::current_dir()?, objects(&self.objects, scratch.path())?, Vec::new()),
        };
        for (_, work) in &mut tests {
            if let Work::Annotated(object) = work {
                object.drop_capabilities(&self.drop_cap);
            }
        }
        let report_dir = self.args.report_dir.clone().filter(|_| !self.args.only_lists());
        let ending = kernbed::internal::run(Suite::given("verify", &root, command, tests), self.args);
        if let Some((dir, mut runs)) =
            report_dir.and_then(|dir| report::read(&dir).ok().map(|runs| (dir, runs)))
        {
            report::judge_plainly(&mut runs);
            kernbed_results::write_all_reports(&dir, &runs)
                .cannot(format_args!("write reports to {}", dir.display()))?;
        }
        ending.map(crate::status_of)
    }
}

fn objects(files: &[PathBuf], scratch: &Path) -> Result<Vec<(String, Work)>> {
    let (mut tests, mut paths) = (Vec::new(), BTreeMap::new());
    for file in files {
        let (name, path) =
            (stem(file), std::path::absolute(file).cannot(format_args!("find {}", file.display()))?);
        match paths.insert(name.clone(), path.clone()) {
            Some(other) if other == path => continue,
            Some(_) => {
                return Err(Error::usage(format_args!("two objects are called {name}"))
                    .help("a test has its object's name, so rename one, or verify them apart"));
            }
            None => {}
        }
        let is_source = path.extension() == Some("c".as_ref()) && path.is_file();
        let mut object = Annotated::new(if is_source { compile(&name, path, scratch)? } else { path });
        object.strict = is_source;
        object
            .check()
            .map_err(|cause| Error::usage(format_args!("cannot verify {}", file.display())).detail(cause))?;
        tests.push((name, Work::Annotated(object)));
    }
    Ok(tests)
}

/// Compiles a file as `progs/` would, and gives its object.
fn compile(name: &str, path: PathBuf, out_dir: &Path) -> Result<PathBuf> {
    let compiler = Clang::choose(None)
        .and_then(|clang| compiler(clang, Vec::new(), out_dir, false))
        .map_err(Error::infrastructure)?;
    for built in compiler.build_all(&[Source { name: name.into(), path, args: Vec::new() }]) {
        built.map_err(Error::usage)?.warnings.lines().for_each(say);
    }
    Ok(compiler.output(name, "bpf.o"))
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
