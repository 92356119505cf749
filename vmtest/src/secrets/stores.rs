//! Where well-known programs keep credentials.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use kernbed_kernels::files::entries_of;
use nix::unistd::geteuid;

use super::variables::{holds_a_secret, is_secret, leads_to_a_secret};

const IN_A_HOME: [&str; 28] = [
    ".aws",
    ".azure",
    ".bash_history",
    ".cache/huggingface/token",
    ".cargo/credentials",
    ".cargo/credentials.toml",
    ".docker/config.json",
    ".gem/credentials",
    ".git-credentials",
    ".gnupg",
    ".gradle/gradle.properties",
    ".kube",
    ".local/share/keyrings",
    ".m2/settings.xml",
    ".mozilla",
    ".msmtprc",
    ".my.cnf",
    ".netrc",
    ".npmrc",
    ".oci",
    ".password-store",
    ".pgpass",
    ".pypirc",
    ".s3cfg",
    ".ssh",
    ".terraform.d",
    ".vault-token",
    ".zsh_history",
];
const IN_ITS_SETTINGS: [&str; 12] = [
    "chromium",
    "containers/auth.json",
    "doctl",
    "gcloud",
    "gh",
    "git/credentials",
    "glab-cli",
    "google-chrome",
    "hub",
    "op",
    "rclone",
    "sops",
];
const OF_THE_SYSTEM: [&str; 18] = [
    "/etc/NetworkManager/system-connections",
    "/etc/apt/auth.conf",
    "/etc/apt/auth.conf.d",
    "/etc/gitlab-runner",
    "/etc/gshadow",
    "/etc/gshadow-",
    "/etc/krb5.keytab",
    "/etc/shadow",
    "/etc/shadow-",
    "/etc/ssh/ssh_host_ecdsa_key",
    "/etc/ssh/ssh_host_ed25519_key",
    "/etc/ssh/ssh_host_rsa_key",
    "/etc/ssl/private",
    "/etc/wireguard",
    "/run/credentials",
    "/run/secrets",
    "/var/lib/cloud",
    "/var/run/secrets",
];
/// They lie two folders above its temporary one.
const OF_A_GITHUB_RUNNER: [&str; 2] = [".credentials", ".credentials_rsaparams"];
/// Of the folders in a project, so many are looked at for a checkout.
const MOST_FOLDERS: usize = 200;
/// Each variable names a folder, which has that store in it.
const MOVED_BY_VARIABLES: [(&str, &str); 6] = [
    ("CARGO_HOME", "credentials"),
    ("CARGO_HOME", "credentials.toml"),
    ("DOCKER_CONFIG", "config.json"),
    ("GH_CONFIG_DIR", "hosts.yml"),
    ("GNUPGHOME", "private-keys-v1.d"),
    ("XDG_RUNTIME_DIR", "containers/auth.json"),
];

/// Their paths, whether or not they exist. The file that an exposed variable names is not among them.
pub fn all(is_exposed: impl Fn(&OsStr) -> bool) -> Vec<PathBuf> {
    let folder_in = |variable| env::var_os(variable).map(PathBuf::from).filter(|dir| dir.is_absolute());
    let mut homes = Vec::from_iter(env::home_dir());
    // `HOME` may lead elsewhere for now.
    let is_open = |home: &PathBuf| {
        geteuid().is_root() || home.metadata().is_ok_and(|it| it.uid() == geteuid().as_raw())
    };
    homes.extend(entries_of("/home".as_ref()).into_iter().chain(["/root".into()]).filter(is_open));
    homes.sort();
    homes.dedup();
    let settings = homes.iter().map(|home| home.join(".config")).chain(folder_in("XDG_CONFIG_HOME"));

    let mut stores = Vec::from(OF_THE_SYSTEM.map(PathBuf::from));
    stores.extend(settings.flat_map(|dir| IN_ITS_SETTINGS.map(|name| dir.join(name))));
    stores.extend(homes.iter().flat_map(|home| IN_A_HOME.map(|name| home.join(name))));
    stores.extend(
        MOVED_BY_VARIABLES.iter().filter_map(|(variable, name)| Some(folder_in(variable)?.join(name))),
    );
    for (name, value) in env::vars_os().filter(|(name, _)| !is_exposed(name)) {
        if leads_to_a_secret(&name) || is_secret(&name, &value) {
            stores.extend(env::split_paths(&value).filter(|file| file.is_absolute() && file.is_file()));
        }
    }
    // GitHub's runner keeps each step's script there, with the secrets filled in, and the checkout's token.
    let of_the_runner = folder_in("RUNNER_TEMP").map(|dir| entries_of(&dir)).unwrap_or_default();
    stores.extend(of_the_runner.into_iter().filter(|file| is_of_a_github_step(file)));
    stores.extend(
        folder_in("RUNNER_TEMP")
            .into_iter()
            .flat_map(|dir| OF_A_GITHUB_RUNNER.map(|name| dir.join("../..").join(name))),
    );
    stores.push(format!("/tmp/krb5cc_{}", geteuid()).into());
    let of_git = homes.iter().flat_map(|home| [home.join(".gitconfig"), home.join(".config/git/config")]);
    let projects = env::current_dir().into_iter().chain(folder_in("GITHUB_WORKSPACE"));
    stores.extend(
        of_git
            .chain(projects.flat_map(|dir| settings_of_checkouts(&dir)))
            .filter(|file| has_a_git_token(file)),
    );
    stores
}

fn is_of_a_github_step(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_a_uuid = |stem: &str| stem.len() == 36 && stem.split('-').count() == 5;
    name.starts_with("git-credentials-")
        || name == "_runner_file_commands"
        || name.strip_suffix(".sh").is_some_and(is_a_uuid)
}

/// Of those that `dir` lies in or holds, with their submodules.
fn settings_of_checkouts(dir: &Path) -> Vec<PathBuf> {
    let inner = fs::read_dir(dir).into_iter().flatten().flatten();
    let inner = inner.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).take(MOST_FOLDERS);
    let mut settings = Vec::new();
    for top in dir.ancestors().map(Path::to_owned).chain(inner.map(|entry| entry.path())) {
        // In a linked work tree it is a file, which names `REPOSITORY/worktrees/NAME`.
        let link = fs::read_to_string(top.join(".git")).unwrap_or_default();
        let repository =
            link.strip_prefix("gitdir: ").map_or(top.join(".git"), |own| top.join(own.trim()).join("../.."));
        add_settings(&repository, &mut settings);
    }
    settings
}

/// A submodule's repository lies at its own path below `modules`.
fn add_settings(repository: &Path, settings: &mut Vec<PathBuf>) {
    if !repository.join("config").is_file() {
        return;
    }
    settings.push(repository.join("config"));
    let mut folders = entries_of(&repository.join("modules"));
    while let Some(folder) = folders.pop() {
        if folder.join("config").is_file() {
            add_settings(&folder, settings);
        } else if !folder.is_symlink() {
            folders.extend(entries_of(&folder));
        }
    }
}

/// CI systems leave theirs in the remote's address, or in a header for it.
fn has_a_git_token(settings: &Path) -> bool {
    let text = fs::read_to_string(settings).unwrap_or_default().to_ascii_lowercase();
    text.contains("smtppass") || holds_a_secret(&text)
}

/// They show the variables and the memory of each of the user's processes.
pub fn mounts_of_proc() -> Vec<PathBuf> {
    let mounts = String::from_utf8_lossy(&fs::read("/proc/self/mounts").unwrap_or_default()).into_owned();
    let place_if_proc = |line: &str| match line.split(' ').collect::<Vec<_>>()[..] {
        [_, place, "proc", ..] => Some(place.replace("\\040", " ").into()),
        _ => None,
    };
    mounts.lines().filter_map(place_if_proc).collect()
}
