//! Where well-known programs keep credentials.

use std::ffi::OsStr;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{env, fs};

use kernbed_kernels::files::entries_of;
use nix::unistd::geteuid;

use super::variables::{is_secret, leads_to_a_secret};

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
/// Each variable names a folder, which has that store in it.
const MOVED_BY_VARIABLES: [(&str, &str); 6] = [
    ("CARGO_HOME", "credentials"),
    ("CARGO_HOME", "credentials.toml"),
    ("DOCKER_CONFIG", "config.json"),
    ("GH_CONFIG_DIR", "hosts.yml"),
    ("GNUPGHOME", "private-keys-v1.d"),
    ("XDG_RUNTIME_DIR", "containers/auth.json"),
];

pub fn folder_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).map(PathBuf::from).filter(|dir| dir.is_absolute())
}

/// Those that the user can look into.
pub fn homes() -> Vec<PathBuf> {
    let mut homes = Vec::from_iter(env::home_dir());
    // `HOME` may lead elsewhere for now.
    let is_open = |home: &PathBuf| {
        geteuid().is_root() || home.metadata().is_ok_and(|it| it.uid() == geteuid().as_raw())
    };
    homes.extend(entries_of("/home".as_ref()).into_iter().chain(["/root".into()]).filter(is_open));
    homes.sort();
    homes.dedup();
    homes
}

/// Their paths, whether or not they exist. The file that an exposed variable names is not among them.
pub fn all(is_exposed: impl Fn(&OsStr) -> bool) -> Vec<PathBuf> {
    let homes = homes();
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
    stores
}

fn is_of_a_github_step(file: &Path) -> bool {
    let name = file.file_name().unwrap_or_default().to_string_lossy();
    let is_a_uuid = |stem: &str| stem.len() == 36 && stem.split('-').count() == 5;
    name.starts_with("git-credentials-")
        || name == "_runner_file_commands"
        || name.strip_suffix(".sh").is_some_and(is_a_uuid)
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
