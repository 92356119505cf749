//! Files of settings that may have a token among their lines. Programs need the rest, so a guest gets a copy without it.

use std::path::{Path, PathBuf};
use std::{env, fs};

use kernbed_kernels::files::entries_of;

use super::stores::{folder_in, homes};
use super::variables::holds_a_secret;

const IN_A_HOME: [&str; 5] =
    [".cargo/config.toml", ".config/git/config", ".config/pip/pip.conf", ".gitconfig", ".pip/pip.conf"];
const IN_A_PROJECT: [&str; 2] = [".cargo/config.toml", ".npmrc"];
const NAMED_BY_VARIABLES: [&str; 3] = ["GIT_CONFIG_GLOBAL", "NPM_CONFIG_USERCONFIG", "PIP_CONFIG_FILE"];
/// The key of a secret ends in one of these.
const KEYS: [&str; 4] = ["_auth", "password", "smtppass", "token"];
/// Of the folders in a project, so many are looked at for a checkout.
const MOST_FOLDERS: usize = 200;

/// Each that has a token, with its text but for that.
pub fn with_tokens() -> Vec<(PathBuf, String)> {
    let projects = Vec::from_iter(env::current_dir().into_iter().chain(folder_in("GITHUB_WORKSPACE")));
    let mut files = Vec::from_iter(homes().iter().flat_map(|home| IN_A_HOME.map(|name| home.join(name))));
    files.extend(projects.iter().flat_map(|dir| IN_A_PROJECT.map(|name| dir.join(name))));
    files.extend(projects.iter().flat_map(|dir| settings_of_checkouts(dir)));
    files.extend(NAMED_BY_VARIABLES.into_iter().filter_map(folder_in));
    let with_text = |file: PathBuf| {
        let text = String::from_utf8_lossy(&fs::read(file.is_file().then_some(&file)?).ok()?).into_owned();
        Some((file, text))
    };
    let mut all = Vec::from_iter(files.into_iter().filter_map(with_text));
    all.extend(Vec::from_iter(
        all.iter().flat_map(|(file, text)| included_by(file, text)).filter_map(with_text),
    ));
    all.retain(|(_, text)| text.lines().any(is_secret));
    all.into_iter()
        .map(|(file, text)| {
            (file, text.lines().filter_map(without_its_secret).map(|line| line + "\n").collect())
        })
        .collect()
}

/// The files that git's settings name in their sections `include` and `includeIf`.
fn included_by(file: &Path, text: &str) -> Vec<PathBuf> {
    let values = text.lines().filter_map(|line| line.split_once('=')).filter(|(key, _)| key.trim() == "path");
    let place = |path: &str| match path.strip_prefix("~/") {
        Some(rest) => env::home_dir().unwrap_or_default().join(rest),
        None => file.with_file_name("").join(path),
    };
    values.map(|(_, value)| place(value.trim().trim_matches('"'))).collect()
}

fn is_secret(line: &str) -> bool {
    let key = line.split_once('=').map(|(key, _)| key.trim().to_ascii_lowercase());
    holds_a_secret(line) || key.is_some_and(|key| KEYS.iter().any(|ending| key.ends_with(ending)))
}

/// An address stays, without its login.
fn without_its_secret(line: &str) -> Option<String> {
    let without_login = || {
        let (scheme, rest) = line.split_once("://")?;
        let login_ends = rest.split('/').next()?.rfind('@')?;
        Some(format!("{scheme}://{}", &rest[login_ends + 1..])).filter(|line| !is_secret(line))
    };
    if is_secret(line) { without_login() } else { Some(line.into()) }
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
