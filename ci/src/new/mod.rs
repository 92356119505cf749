//! `kernbed new`: a small crate whose tests run in a kernel.

use std::fs;
use std::path::{Path, PathBuf};

use kernbed_kernels::Context;
use kernbed_kernels::search::find_program;
use kernbed_vm::{Error, Result};

use crate::origin::Origin;
use crate::output::print;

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

const FILES: [(&str, &str); 10] = [
    template!("Cargo.toml", "Cargo.toml.in"),
    template!(".github/workflows/kernbed.yml", "workflow.yml"),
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
    #[arg(long, value_name = "URL", conflicts_with = "path")]
    git: Option<String>,
    /// Depend on kernbed from this checkout
    #[arg(long, value_name = "DIR")]
    path: Option<PathBuf>,
}

impl New {
    pub fn run(self) -> Result<u8> {
        let origin = match (self.git, &self.path) {
            (Some(url), _) if !url.contains("://") => {
                return Err(Error::usage(format_args!("{url} is no URL"))
                    .help("start it with https://, ssh:// or file://, or use --path"));
            }
            (Some(url), _) => Origin::Git { url, commit: None },
            (_, Some(dir)) => Origin::checkout(dir)?,
            _ => Origin::of_this_command(),
        };
        let dir =
            self.dir.canonicalize().or_else(|_| std::path::absolute(&self.dir)).cannot("find the folder")?;
        if let Some((name, _)) = FILES.iter().find(|(name, _)| dir.join(name).symlink_metadata().is_ok()) {
            return Err(Error::usage(format_args!("{} already exists", self.dir.join(name).display()))
                .help("name a new folder, or an empty one"));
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
            ("@INSTALL@", origin.install_words()),
        ];
        let write = |(name, text): &(&str, &str)| {
            let (file, text) = (
                dir.join(name),
                values.iter().fold(text.to_string(), |text, (mark, value)| text.replace(mark, value)),
            );
            fs::create_dir_all(file.parent().unwrap_or(&dir))
                .and_then(|()| fs::write(&file, text))
                .cannot(format_args!("write {}", file.display()))
        };
        FILES
            .iter()
            .try_for_each(write)
            .inspect_err(|_| FILES.iter().for_each(|(name, _)| _ = fs::remove_file(dir.join(name))))?;

        let shown = self.dir.to_string_lossy();
        print(format_args!(
            "made {shown}; now run:\n  cd {} && cargo test",
            shlex::try_quote(&shown).unwrap_or_default()
        ));
        if origin.is_local() {
            print(
                "It takes kernbed from this machine. For CI, put a git URL in Cargo.toml and in the workflow.",
            );
        }
        Ok(0)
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
