//! `kernbed verify`: BPF programs against kernels' verifiers, from objects or from a kernel tree.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use kernbed_messages::notice::{print, say};
use kernbed_messages::{Error, ErrorKind, Result};
use kernbed_protocol::note::TestInfo;
use kernbed_protocol::{Target, Work};
use kernbed_results::gate::judge_plainly;
use kernbed_results::overview::programs::ProgramTable;
use kernbed_results::overview::{Conclusion, Overview};
use kernbed_results::{Recorder, Reports, Run, Status, Subtest, escape_entry};
use kernbed_runner::flags::{Filters, RunFlags};
use kernbed_runner::kernel::NamedKernel;
use kernbed_runner::kind::SuiteSettings;
use kernbed_runner::kinds::command::typed_in;
use kernbed_runner::settings::{Settings, current_dir};
use kernbed_runner::suite::Suite;
use kernbed_runner::{Invocation, Purpose, Request, Rerun, console};
use kernbed_verify::{Cases, Loading, VerifyKeys, stem};

const SUITE: &str = "verify";
const NOTES: &str = "\
Each object is a test, and each of its programs a subtest. A program with no annotation must load
and attach, and must load under the settings that open the rest of its lines.
Exit status: 0 all held; 1 a case failed; 2 usage; 3 infrastructure, or all skipped.

Examples:
  kernbed verify -k apt:6.1 -k apt:6.12 *.bpf.o          a table of programs by kernels
  kernbed verify tool.bpf.o --set conf.verbose=1 --target on_read=vfs_read
  kernbed verify -k apt:6.1 -k apt:6.12 -- ./tool --flag  what the real loader loads
  kernbed verify bounds.bpf.o progs/stack.bpf.c
  kernbed verify --arch arm64 progs/stack.bpf.c
  kernbed verify -k ~/linux --tree ~/linux               the tree's own annotated selftests
  kernbed verify -k apt:6.12 --tree ~/linux -a 'verifier_bounds/*@unpriv'";

/// Check BPF programs against the verifier of each kernel
#[derive(clap::Args)]
#[command(after_help = NOTES, args_override_self = true)]
#[command(mut_arg("report_dir", |arg| arg.help("Write results.json, junit.xml, results.ktap, report.html and summary.md here")))]
#[command(mut_arg("kernel", |arg| arg.help("The kernel, or several: apt:6.12, oci:REF, mainline:6.6, host, an image, a build or source tree, a package, or a URL#sha256=… [env: KERNBED_KERNEL]")))]
#[command(mut_arg("allow_skips", |arg| arg.hide(true)))]
pub struct Verify {
    /// Objects that were compiled with -g, executables with skeletons in them, or C files to compile
    #[arg(value_name = "OBJ.bpf.o", required_unless_present_any = ["tree", "command"], conflicts_with_all = ["tree", "command"])]
    objects: Vec<PathBuf>,
    /// Compile and run the annotated files of this kernel tree's BPF selftests
    #[arg(long, value_name = "DIR", conflicts_with_all = ["set", "target", "types", "attach"])]
    tree: Option<PathBuf>,
    /// A command that loads BPF programs, to be run in the place of objects
    #[arg(last = true, value_name = "COMMAND", conflicts_with = "tree")]
    command: Vec<String>,
    #[command(flatten)]
    loading: Loading,
    /// Write the verdict and the counts of each program on each kernel to this file
    #[arg(long, value_name = "FILE")]
    csv: Option<PathBuf>,
    #[command(flatten)]
    flags: RunFlags,
}

impl Verify {
    pub fn run(self, invocation: &Invocation) -> Result<u8> {
        let RunFlags { listing, output, .. } = &self.flags;
        if listing.is_wanted() {
            let request = self.request(invocation)?;
            return console::list(&request.suites[0].parts()[0], &self.flags, &Filters::default())
                .map(|()| 0);
        }
        let (dir, summary, csv) = (output.report_dir.clone(), output.json_summary.clone(), self.csv.clone());
        let reports = Reports { dir, summary, csv, ..Reports::default() }.begin()?;
        let (recorders, reports) = console::show(&self.request(invocation)?, &self.flags, reports)?;
        let status = recorders.iter().filter_map(status_of_failure).min();
        let runs: Vec<_> = recorders.into_iter().map(|recorder| judge_plainly(recorder.run)).collect();
        self.show_table(&runs);
        let has_only_skipped =
            status.is_none() && Overview::new(&runs, None).conclusion() == Conclusion::Incomplete;
        if has_only_skipped {
            say("on some kernel every program was skipped, so nothing was verified there");
        }
        reports.write(&runs).map(|()| status.unwrap_or(if has_only_skipped { 3 } else { 0 }))
    }

    fn request(&self, invocation: &Invocation) -> Result<Request> {
        if !self.flags.policy.allow_skips.is_empty() {
            return Err(Error::usage("--allow-skip is for nextest, which takes a skip for a failure")
                .help("leave it out"));
        }
        self.flags.refuse_a_vm_without_one(&invocation.typed)?;
        let (settings, here) = (invocation.settings(&self.flags.vm)?, current_dir()?);
        let mut request = Request {
            kernels: self.kernels(&settings)?,
            selection: self.flags.lists.read(Path::new(""))?,
            policy: self.flags.policy.clone(),
            ..invocation.blank_request(settings, Purpose::Show)
        };
        let cases = match &self.tree {
            Some(tree) => Cases::Tree(here.join(tree)),
            None if self.command.is_empty() => Cases::Files(self.objects.clone()),
            None => Cases::Command(typed_in(&here, &self.command)),
        };
        let mut suite = SuiteSettings::new(SUITE, VerifyKeys { cases, loading: self.loading.clone() });
        suite.dir = Some(here.display().to_string());
        request.add_suites(vec![suite])?;
        Ok(Request { rerun: self.rerun(invocation, request.suites[0].parts()[0].clone()), ..request })
    }

    fn kernels(&self, settings: &Settings) -> Result<Vec<NamedKernel>> {
        let typed = &self.flags.vm.kernel;
        if typed.len() <= 1 {
            return Ok(vec![NamedKernel::unnamed(typed.first().map(AsRef::as_ref), settings)?]);
        } else if self.flags.output.json_summary.is_some() {
            return Err(Error::usage("-J holds the results of one kernel").help("use --report-dir or --csv"));
        }
        let mut kernels = Vec::new();
        for text in typed {
            kernels.push(NamedKernel::unnamed(Some(text), settings)?.called_by_its_spec());
        }
        NamedKernel::refuse_twins(&kernels).map(|()| kernels)
    }

    /// This command again, with only the failed test's object, and the settings that are for that.
    fn rerun(&self, invocation: &Invocation, suite: Suite) -> Rerun {
        let (typed, files) = (invocation.typed.clone(), self.objects.clone());
        let command =
            if self.command.is_empty() { Vec::new() } else { [&["--".into()], &self.command[..]].concat() };
        Arc::new(move |test| {
            let file_of = |name: &str| {
                // An executable with several objects gives each a number.
                let has_stem = |name: &str| files.iter().find(|file| stem(file) == name);
                has_stem(name)
                    .or(name.rsplit_once('.').and_then(|(name, _)| has_stem(name)))
                    .map(|file| file.display().to_string())
            };
            let mut words = vec!["kernbed".into(), "verify".into()];
            words.extend(typed.words(&["tree", "drop_cap", "attach", "no_attach"]));
            words.extend(file_of(test.name));
            if let Ok(Work::Annotated(object)) =
                suite.adapter.command(&TestInfo::named(test.name), test.subtests)
            {
                let constants = object.constants.iter().map(|assignment| ("--set", assignment.to_string()));
                let targets =
                    object.targets.iter().map(|(name, target)| ("--target", format!("{name}={target}")));
                let types = object.types.iter().map(|(name, title)| ("--type", format!("{name}={title}")));
                words.extend(
                    constants.chain(targets).chain(types).flat_map(|(flag, pair)| [flag.into(), pair]),
                );
                for target in object.targets.values() {
                    if let Target::Program { object, .. } = target {
                        words.extend(file_of(&object.name).filter(|file| !words.contains(file)));
                    }
                }
            }
            if !test.subtests.is_narrowed() {
                words.extend(["-a".into(), escape_entry(test.name)]);
            }
            [words, console::flags_for_rerun(test, &typed), command.clone()].concat()
        })
    }

    fn show_table(&self, runs: &[Run]) {
        let mut table = ProgramTable::new(runs);
        if self.tree.is_some() {
            // A tree has thousands of cases, so only those are shown that tell the kernels apart.
            let status = |cell: &Option<&Subtest>| cell.map_or(Status::NotRun, |case| case.status);
            table.rows.retain(|row| row.cells.iter().any(|cell| status(cell) != status(&row.cells[0])));
        }
        if self.flags.output.is_for_a_person() && !table.rows.is_empty() {
            print(format_args!("\n{}", table.to_text()));
        }
    }
}

fn status_of_failure(recorder: &Recorder) -> Option<u8> {
    match recorder.abort() {
        Some(abort) if abort.error().kind() == ErrorKind::Usage => Some(2),
        Some(_) => Some(3),
        None => recorder.run.failed().then_some(1),
    }
}
