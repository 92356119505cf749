//! `kernbed verify`: BPF programs against kernels' verifiers, from objects or from a kernel tree.

mod objects;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use clap::Parser;
use kernbed_bpf::Capability;
use kernbed_kernels::arch::Arch;
use kernbed_messages::{Context, Error, ErrorKind, Result};
use kernbed_protocol::AnnotatedObject;
use kernbed_results::gate::judge_plainly;
use kernbed_results::overview::programs::ProgramTable;
use kernbed_results::{AbortKind, Run, Selection, Status, Subtest, write_atomically};
use kernbed_runner::adapters::Prepared;
use kernbed_runner::adapters::annotated::{Objects, equip_for_jited};
use kernbed_runner::{Args, Ending, Format, Standalone, Suite, interrupts};
use kernbed_vm::Vm;

use crate::output::print;
use crate::reporter::{Reporter, unfinished_run};
use crate::selftests::Selftests;
use crate::{plain_agent, settings};

const SUITE: &str = "verify";
const NOTES: &str = "\
Each object is a test, and each of its programs a subtest. A program with no annotation must load.
Exit status: 0 all held; 1 a case failed; 2 usage; 3 infrastructure.

Examples:
  kernbed verify -k apt:6.1 -k apt:6.12 *.bpf.o          a table of programs by kernels
  kernbed verify tool.bpf.o --attach --set verbose=1 --target on_read=vfs_read
  kernbed verify bounds.bpf.o progs/stack.bpf.c
  kernbed verify --arch arm64 progs/stack.bpf.c
  kernbed verify -k ~/linux --tree ~/linux               the tree's own annotated selftests
  kernbed verify -k apt:6.12 --tree ~/linux -a 'verifier_bounds/*@unpriv'";

/// Check BPF programs against the verifier of each kernel
#[derive(Parser)]
#[command(after_help = NOTES, args_override_self = true)]
#[command(mut_arg("report_dir", |arg| arg.help("Write results.json, junit.xml, results.ktap, report.html and summary.md here")))]
#[command(mut_arg("kernel", |arg| arg.help("The kernel, or several: apt:6.12, oci:REF, mainline:6.6, host, an image, a build or source tree, a package, or a URL#sha256=… [env: KERNBED_KERNEL]")))]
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
    /// Give a global variable, such as a const volatile one, this value before loading
    #[arg(long, value_name = "NAME=VALUE", value_parser = pair, conflicts_with = "tree")]
    set: Vec<(String, String)>,
    /// The kernel's function that a tracing program or a kprobe is for
    #[arg(long, value_name = "PROGRAM=FUNCTION", value_parser = pair, conflicts_with = "tree")]
    target: Vec<(String, String)>,
    /// Attach each program too, where its section says to what
    #[arg(long, conflicts_with = "tree")]
    attach: bool,
    /// Write the verdict and the counts of each program on each kernel to this file
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    #[command(flatten)]
    pub args: Args,
}

/// The objects that are named, of which the C files have been compiled for `arch`.
struct Files {
    objects: Arc<Objects>,
    arch: &'static Arch,
}

fn pair(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()));
    pair.filter(|(name, value)| !name.is_empty() && !value.is_empty()).ok_or("write a name, `=` and a value")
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
        let dir = settings::current_dir()?;
        let vm = settings::load_for_several_kernels(&self.args.vm)?.vm;
        if self.args.only_lists() {
            let files = self.files(&dir, &vm)?;
            return self.on_kernel(self.args.vm.kernel.first(), &dir, files.as_ref()).map(|_| 0);
        }
        let reporter = Reporter::begin(self.args.report_dir.clone())?;
        self.write_csv(&[])?;
        let kernels = self.kernels()?;
        let files = self.files(&dir, &vm)?;

        let (mut runs, mut statuses) = (Vec::new(), Vec::new());
        for kernel in &kernels {
            let (status, mut run) = self.on_kernel(*kernel, &dir, files.as_ref()).unwrap_or_else(|error| {
                eprintln!("error: {error}");
                let status = if error.kind() == ErrorKind::Usage { 2 } else { 3 };
                (status, Run { suite: SUITE.into(), error: Some(error.to_string()), ..Run::default() })
            });
            if let Some(kernel) = kernel.filter(|_| kernels.len() > 1) {
                run.kernel.name = kernel.display().to_string();
            }
            runs.push(judge_plainly(run));
            statuses.push(status);
            if interrupts::caught().is_some() {
                break;
            } else if runs.len() < kernels.len() {
                reporter.write(&[&runs[..], &[unfinished_run()]].concat())?;
            }
        }
        self.show_table(&runs);
        reporter.write(&runs)?;
        self.write_csv(&runs)?;
        interrupts::die_if_caught();
        Ok([1, 2, 3].into_iter().find(|status| statuses.contains(status)).unwrap_or(0))
    }

    /// `None` is the one that the settings name.
    fn kernels(&self) -> Result<Vec<Option<&OsString>>> {
        let given = &self.args.vm.kernel;
        if let Some(twice) = given.iter().enumerate().find(|(place, kernel)| given[..*place].contains(kernel))
        {
            return Err(Error::usage(format_args!("the kernel {} is given twice", twice.1.display())));
        }
        if given.len() > 1 && self.args.json_summary.is_some() {
            return Err(Error::usage("-J holds the results of one kernel").help("use --report-dir or --csv"));
        }
        Ok(if given.is_empty() { vec![None] } else { given.iter().map(Some).collect() })
    }

    /// Runs and shows the cases. Returns the exit status that they come to.
    fn on_kernel(&self, kernel: Option<&OsString>, dir: &Path, files: Option<&Files>) -> Result<(u8, Run)> {
        let mut args = self.args.clone();
        (args.vm.kernel, args.report_dir) = (kernel.into_iter().cloned().collect(), None);
        let mut settings = settings::load(&args.vm)?;
        let selection = if args.only_lists() { Selection::nothing() } else { args.selection()? };
        if args.in_vm() && !args.only_lists() {
            settings.vm = settings.vm.with_known_arch()?;
        }
        let suite = match files.filter(|files| files.arch == settings.vm.kernel.arch()) {
            Some(files) => self.suite_of(files.objects.clone(), dir, &mut settings.vm)?,
            None => self.compile(dir, &selection, &mut settings.vm)?,
        };

        settings.vm.in_reach.extend(self.objects.iter().map(|file| dir.join(file)));

        let mut standalone = Standalone::new(suite, args);
        standalone.settings = Some(settings);
        let (for_all, for_each) = self.rerun_words(files.map(|files| &*files.objects));
        standalone.command = Some(Box::new(move |test| {
            [&for_all[..], for_each.get(test).map_or(&[], Vec::as_slice)].concat()
        }));
        let (ending, run) = standalone.run()?;
        let status = match ending {
            Ending::Passed => 0,
            Ending::Failed => 1,
            Ending::CutShort(AbortKind::Usage | AbortKind::NothingSelected) => 2,
            Ending::CutShort(AbortKind::Infrastructure | AbortKind::Interrupted(_)) => 3,
        };
        Ok((status, run))
    }

    /// This command again, without the runner's flags: the words for every test, and those for each by its name.
    fn rerun_words(&self, files: Option<&Objects>) -> (Vec<String>, BTreeMap<String, Vec<String>>) {
        let mut for_all = vec!["kernbed".to_owned(), "verify".to_owned()];
        if let Some(tree) = &self.tree {
            for_all.extend(["--tree".into(), tree.display().to_string()]);
        }
        for capability in &self.drop_cap {
            for_all.extend(["--drop-cap".into(), format!("{capability:?}")]);
        }
        for_all.extend(self.attach.then(|| "--attach".into()));
        let for_one = |file: &PathBuf| {
            let name = objects::stem(file);
            let object = files?.by_name.get(&name)?.as_ref().ok()?;
            let mut words = vec![file.display().to_string()];
            for (flag, pairs) in [("--set", &object.constants), ("--target", &object.targets)] {
                words.extend(pairs.iter().flat_map(|(name, value)| [flag.into(), format!("{name}={value}")]));
            }
            Some((name, words))
        };
        (for_all, self.objects.iter().filter_map(for_one).collect())
    }

    fn show_table(&self, runs: &[Run]) {
        let mut table = ProgramTable::new(runs);
        if self.tree.is_some() {
            // A tree has thousands of cases, so only those are shown that tell the kernels apart.
            let status = |cell: &Option<&Subtest>| cell.map_or(Status::NotRun, |case| case.status);
            table.rows.retain(|row| row.cells.iter().any(|cell| status(cell) != status(&row.cells[0])));
        }
        if matches!(self.args.format(), Format::Pretty | Format::Terse) && !table.rows.is_empty() {
            print(format_args!("\n{}", table.to_text()));
        }
    }

    fn write_csv(&self, runs: &[Run]) -> Result<()> {
        let Some(file) = &self.csv else { return Ok(()) };
        // A stream cannot be written twice.
        if runs.is_empty() && file.metadata().is_ok_and(|meta| !meta.is_file() && !meta.is_dir()) {
            return Ok(());
        }
        write_atomically(file, &ProgramTable::new(runs).to_csv()).cannot_write(file.display())
    }

    /// What all objects are loaded with.
    fn common(&self) -> AnnotatedObject {
        AnnotatedObject {
            dropped_capabilities: Capability::mask(&self.drop_cap),
            constants: self.set.iter().cloned().collect(),
            targets: self.target.iter().cloned().collect(),
            attach: self.attach,
            ..AnnotatedObject::default()
        }
    }

    /// The objects, unless they are a tree's, which differ from kernel to kernel.
    fn files(&self, dir: &Path, vm: &Vm) -> Result<Option<Files>> {
        if self.tree.is_some() {
            return Ok(None);
        }
        let objects = objects::of_files(&self.objects, dir, &self.common(), vm)?.into();
        Ok(Some(Files { objects, arch: vm.kernel.arch() }))
    }

    /// The suite, whose paths start at `dir`. Of a tree, only what is selected is compiled, and that for
    /// the kernel of `vm`, which also gets the tree's test module.
    pub fn compile(&self, dir: &Path, selection: &Selection, vm: &mut Vm) -> Result<Suite> {
        let Some(tree) = &self.tree else {
            vm.in_reach.extend(self.objects.iter().map(|file| dir.join(file)));
            let files = objects::of_files(&self.objects, dir, &self.common(), vm)?;
            return self.suite_of(files.into(), dir, vm);
        };
        let selftests = Selftests::find(&dir.join(tree))?;
        let mut objects = selftests.build(selection, vm, self.args.in_vm())?;
        for object in objects.by_name.values_mut().flatten() {
            object.dropped_capabilities |= Capability::mask(&self.drop_cap);
        }
        Ok(Suite { root: selftests.tree, ..self.suite_of(objects.into(), dir, vm)? })
    }

    /// Also gives `vm` what the cases need.
    fn suite_of(&self, objects: Arc<Objects>, dir: &Path, vm: &mut Vm) -> Result<Suite> {
        equip_for_jited(vm, objects.by_name.values().flatten().map(|object| object.path.as_path()));
        let mut where_they_run = vm.clone();
        if !self.args.in_vm() || self.args.only_lists() {
            where_they_run.kernel.arch = Some(Arch::HOST);
        }
        let agent = plain_agent::for_objects(&objects, &where_they_run)?;
        Ok(Suite::new(SUITE, dir, agent.into(), objects))
    }
}
