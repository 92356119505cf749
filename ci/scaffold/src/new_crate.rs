//! A small crate whose tests run in a kernel.

use std::path::{Path, PathBuf};

use kernbed_kernels::search::find_program;
use kernbed_origin::Origin;

use crate::workflow::{self, PACKAGES_FOR_SELFTESTS, Repository, Workflow};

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
        ($name, include_str!(concat!("../templates/new/", $source)))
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

/// Each file of one in `dir`, with its text. The crate takes kernbed from `origin`, and its workflow from `repository`.
pub fn files(dir: &Path, origin: &Origin, repository: &Repository) -> Vec<(PathBuf, String)> {
    let (harness, runner_profile) = if is_in_path() {
        let dependency = origin.dependency("harness/lite", Some("kernbed-lite"));
        (format!("{LITE_NOTE}\nkernbed = {dependency}"), "")
    } else {
        (format!("kernbed = {}", origin.dependency("harness", None)), RUNNER_PROFILE)
    };
    let values = [
        ("@NAME@", package_name(dir)),
        ("@KERNBED@", harness),
        ("@RUNNER_PROFILE@", runner_profile.into()),
        ("@KERNBED_BUILD@", origin.dependency("harness/build", None)),
    ];
    let fill_in =
        |text: &str| values.iter().fold(text.to_owned(), |text, (mark, value)| text.replace(mark, value));
    let mut files = Vec::from(FILES.map(|(name, text)| (dir.join(name), fill_in(text))));
    let workflow = Workflow { packages: PACKAGES_FOR_SELFTESTS.into(), ..Workflow::default() };
    files.push((dir.join(workflow::FILE), workflow.render(repository)));
    files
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
