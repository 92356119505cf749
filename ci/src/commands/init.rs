//! `kernbed init`: settings and a workflow for the tests that a project has already.

use std::path::{Path, PathBuf};

use kernbed_kernels::search::find_program;
use kernbed_messages::notice::print;
use kernbed_messages::{Error, Result};
use kernbed_origin::{Origin, parse_url};
use kernbed_results::text::one_line;
use kernbed_scaffold::init::{Project, propose};
use kernbed_scaffold::new_files;
use kernbed_scaffold::workflow::{self, Repository};

const NOTES: &str = "\
It looks for BPF objects, Go tests, pytest's tests, Cargo's tests, kernel modules, test scripts,
bats files, and the tests that CTest and Meson list.
A file that exists is kept as it is.

Examples:
  kernbed init && kernbed gate
  kernbed init -k apt:6.12 -k oci:ghcr.io/cilium/ci-kernels:5.15";

/// Write a kernbed.toml and a CI workflow for the tests that a project has
#[derive(clap::Args)]
#[command(after_help = NOTES)]
pub struct Init {
    /// The project's folder
    #[arg(value_name = "DIR", default_value = ".")]
    dir: PathBuf,
    /// A kernel to test on, or several [default: Linux 6.1 and 6.12]
    #[arg(short, long, value_name = "K", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    kernel: Vec<String>,
    /// The git repository from which the workflow takes kernbed [default: that of this command]
    #[arg(long, value_name = "URL", value_parser = parse_url)]
    git: Option<String>,
}

impl Init {
    pub fn run(self) -> Result<u8> {
        let project = Project::open(&self.dir)?;
        let proposal = propose(&project);
        let settings_file = project.dir.join("kernbed.toml");
        if proposal.suites.is_empty() && !new_files::is_taken(&settings_file) {
            return Err(Error::usage(format_args!("there are no tests that kernbed knows in {}", project.dir.display()))
                .detail("it looks for BPF objects, *.bpf.c, *_test.go, test_*.py, Cargo.toml, test*.sh, *.bats, build folders of CMake and Meson, and obj-m in a Kbuild or Makefile")
.details(proposal.notes.iter().map(|note| one_line(note)))
                .help("`kernbed gate -- COMMAND` runs any other tests, and `kernbed new DIR` makes a crate for new ones"));
        }
        for suite in &proposal.suites {
            print(one_line(&format!("found {}", suite.what)));
        }

        let repository = Repository::of(Origin::of_this_command().as_ref(), self.git.as_deref());
        let workflow_file = project.top_of_repository.join(workflow::FILE);
        let warning = workflow::warning(&repository).filter(|_| !new_files::is_taken(&workflow_file));
        let files = [
            (settings_file, proposal.settings(&self.kernels())),
            (workflow_file, proposal.workflow.render(&repository)),
        ];
        let (kept, new): (Vec<_>, Vec<_>) =
            files.into_iter().partition(|(file, _)| new_files::is_taken(file));
        new_files::write_all(&new)?;

        let shown =
            |file: &Path| one_line(&file.strip_prefix(&project.dir).unwrap_or(file).to_string_lossy());
        for (file, _) in &kept {
            print(format_args!("kept {}, which exists already", shown(file)));
        }
        for (file, _) in &new {
            print(format_args!("wrote {}", shown(file)));
        }
        for note in &proposal.notes {
            print(one_line(&format!("note: {note}")));
        }
        print("now run in that folder:\n  kernbed gate");
        warning.into_iter().for_each(print);
        Ok(0)
    }

    fn kernels(&self) -> Vec<String> {
        if !self.kernel.is_empty() {
            return self.kernel.clone();
        }
        let source = if find_program("apt-get").is_some() { "apt" } else { "mainline" };
        vec![format!("{source}:6.1"), format!("{source}:6.12")]
    }
}
