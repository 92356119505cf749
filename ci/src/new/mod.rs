//! `kernbed new`: a small crate whose tests run in a kernel.

use std::path::{Path, PathBuf};

use kernbed_kernels::search::find_program;
use kernbed_messages::{Context, Error, Result};

use crate::new_files;
use crate::origin::{Origin, parse_url};
use crate::output::print;
use crate::workflow::{self, PACKAGES_FOR_SELFTESTS, Repository, Workflow};

const NOTES: &str = "\
The crate depends on kernbed from where this command was installed, unless --git or --path says otherwise.

Example:
  kernbed new my-tests && cd my-tests && cargo test";

const LITE_NOTE: &str = "\
# With kernbed-lite, the `kernbed` command in PATH runs the tests. The crate kernbed needs no command, and its
# first build takes twice as long.";

const RUNNER_PROFILE: &str = "\
# These unpack and hash the kernel.
liblzma-sys.opt-level = 2
sha2.opt-level = 2
";

macro_rules! template {
    ($name:literal) => {
        template!($name, $name)
    };
    ($name:literal, $source:literal) => {
        ($name, include_str!(concat!("../../templates/new/", $source)))
    };
}

const FILES: [(&str, &str); 9] = [
    template!("Cargo.toml", "Cargo.toml.in"),
    template!("build.rs"),
    template!("kernbed.toml"),
    template!("prog_tests/main.rs"),
    template!("prog_tests/suite/count_calls.rs"),
    template!("progs/bounds.bpf.c"),
    template!("progs/count_calls.bpf.c"),
    template!("progs/lib.rs"),
    (".gitignore", "/target\n"),
];

/// Make a crate that has a BPF program, tests of it, and a CI workflow
#[derive(clap::Args)]
#[command(after_help = NOTES)]
pub struct New {
    /// The folder for it, which also gives its name
    #[arg(value_name = "DIR")]
    dir: PathBuf,
    /// Depend on kernbed from this git repository
    #[arg(long, value_name = "URL", value_parser = parse_url, conflicts_with = "path")]
    git: Option<String>,
    /// Depend on kernbed from this checkout
    #[arg(long, value_name = "DIR")]
    path: Option<PathBuf>,
}

impl New {
    pub fn run(self) -> Result<u8> {
        let origin = self.origin()?;
        let dir =
            self.dir.canonicalize().or_else(|_| std::path::absolute(&self.dir)).cannot("find the folder")?;
        let mut names = FILES.iter().map(|(name, _)| *name).chain([workflow::FILE]);
        if let Some(name) = names.find(|name| new_files::is_taken(&dir.join(name))) {
            return Err(Error::usage(format_args!("{} already exists", self.dir.join(name).display()))
                .help("name a new folder, or an empty one; `kernbed init` is for a project that has tests"));
        }
        let (harness, runner_profile) = if is_in_path() {
            let dependency = origin.dependency("harness/lite", Some("kernbed-lite"));
            (format!("{LITE_NOTE}\nkernbed = {dependency}"), "")
        } else {
            (format!("kernbed = {}", origin.dependency("harness", None)), RUNNER_PROFILE)
        };
        let values = [
            ("@NAME@", package_name(&dir)),
            ("@KERNBED@", harness),
            ("@RUNNER_PROFILE@", runner_profile.into()),
            ("@KERNBED_BUILD@", origin.dependency("harness/build", None)),
        ];
        let fill_in =
            |text: &str| values.iter().fold(text.to_owned(), |text, (mark, value)| text.replace(mark, value));
        let mut files = Vec::from(FILES.map(|(name, text)| (dir.join(name), fill_in(text))));
        let repository = match &self.git {
            Some(url) => Repository::of(Origin::of_this_command().as_ref(), Some(url)),
            None => Repository::of(Some(&origin), None),
        };
        let workflow = Workflow { packages: PACKAGES_FOR_SELFTESTS.into(), ..Workflow::default() };
        files.push((dir.join(workflow::FILE), workflow.render(&repository)));
        new_files::write_all(&files)?;

        let shown = self.dir.to_string_lossy();
        print(format_args!(
            "made {shown}; now run:\n  cd {} && cargo test",
            shlex::try_quote(&shown).unwrap_or_default()
        ));
        if origin.is_local() {
            print("It takes kernbed from this machine. For CI, put kernbed's git URL in Cargo.toml.");
        }
        workflow::warning(&repository).into_iter().for_each(print);
        Ok(0)
    }

    fn origin(&self) -> Result<Origin> {
        match (&self.git, &self.path) {
            (Some(url), _) => Ok(Origin::Git { url: url.clone(), commit: None }),
            (_, Some(dir)) => Origin::checkout(dir),
            _ => Origin::of_this_command().ok_or_else(|| {
                Error::usage(
                    "this command does not know where kernbed's source is, and the crate depends on that",
                )
                .help("name its git repository with --git URL, or a checkout with --path DIR")
            }),
        }
    }
}

/// Whether a test binary would find this command.
fn is_in_path() -> bool {
    let found = find_program("kernbed").and_then(|program| program.canonicalize().ok());
    found.is_some() && found == std::env::current_exe().ok()
}

/// The folder's name, as far as Cargo takes that.
fn package_name(dir: &Path) -> String {
    let name = dir.file_name().unwrap_or_default().to_string_lossy();
    let name = name
        .split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_')
        .filter(|word| !word.is_empty())
        .collect::<Vec<_>>()
        .join("-");
    // A package may not have the name of one that it depends on.
    let is_taken = name.starts_with("kernbed") || ["nix", "libc", "libbpf-rs"].contains(&&name[..]);
    if name.starts_with(|first: char| first.is_ascii_alphabetic()) && !is_taken {
        name
    } else {
        format!("tests-{name}").trim_end_matches('-').into()
    }
}
