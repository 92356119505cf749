//! Tells the variables that CI systems and clouds use for tokens from the others.

use std::ffi::OsStr;

/// A word of the name ends in one of these, as in `PGPASSWORD` and `CI_JOB_JWT_V2`.
const WORDS: [&str; 12] = [
    "APIKEY",
    "CREDENTIAL",
    "CREDENTIALS",
    "JWT",
    "PASSPHRASE",
    "PASSWD",
    "PASSWORD",
    "SECRET",
    "SECRETS",
    "SSHPASS",
    "WEBHOOK",
    "TOKEN",
];
/// The name has one of these, as whole words.
const PHRASES: [&str; 15] = [
    "ACCESS_KEY",
    "ACCOUNT_KEY",
    "API_KEY",
    "AUTH",
    "CONNECTION_STRING",
    "DEPLOY_KEY",
    "DB_PASS",
    "ENCRYPTION_KEY",
    "GPG_KEY",
    "MYSQL_PWD",
    "PAT",
    "PRIVATE_KEY",
    "SIGNING_KEY",
    "SSH_KEY",
    "STORAGE_KEY",
];
/// How the tokens of GitHub, GitLab and Slack start.
const OPENINGS: [&str; 7] = ["gho_", "ghp_", "ghs_", "ghu_", "github_pat_", "glpat-", "xoxb-"];
/// A value such as `1` or `false` is a switch.
const SWITCHES: [&str; 9] = ["", "0", "1", "false", "no", "off", "on", "true", "yes"];
/// A name that ends so has only the place of a secret, as `LIBBPF_BPF_TOKEN_PATH` has.
const PLACES: [&str; 3] = ["_DIR", "_FILE", "_PATH"];

fn tells_of_a_secret(name: &str) -> bool {
    // Cargo and nextest end such a name with that of a program.
    let between_bars = format!("_{}_", name.split("_BIN_EXE_").next().unwrap_or(name));
    WORDS.iter().any(|word| between_bars.contains(&format!("{word}_")))
        || PHRASES.iter().any(|phrase| between_bars.contains(&format!("_{phrase}_")))
}

pub fn is_secret(name: &OsStr, value: &OsStr) -> bool {
    let (name, value) =
        (name.to_string_lossy().to_ascii_uppercase().replace('-', "_"), value.to_string_lossy());
    let is_a_place = PLACES.iter().any(|ending| name.ends_with(ending));
    tells_of_a_secret(&name) && !is_a_place && !SWITCHES.contains(&&value[..]) || holds_a_secret(&value)
}

/// Whatever variable or file has that `text`.
pub fn holds_a_secret(text: &str) -> bool {
    let text = text.to_ascii_lowercase();
    let mut words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && !"_-".contains(letter));
    let is_a_token =
        |word: &str| word.len() >= 24 && OPENINGS.iter().any(|opening| word.starts_with(opening));
    words.any(is_a_token)
        || text.contains("private key-----")
        || text.contains("authorization:")
        || has_a_login(&text)
}

/// Whether the value of a variable of this name is the path of a secret.
pub fn leads_to_a_secret(name: &OsStr) -> bool {
    let name = name.to_string_lossy().to_ascii_uppercase();
    tells_of_a_secret(&name) || ["KUBECONFIG", "NETRC"].contains(&&name[..])
}

/// Whether `text` has an address such as `https://user:password@host`.
fn has_a_login(text: &str) -> bool {
    let mut hosts = text.split("://").skip(1).flat_map(|rest| rest.split(['/', ' ', '\n']).next());
    hosts.any(|host| host.rsplit_once('@').is_some_and(|(login, _)| login.contains(':')))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_are_told_from_other_variables() {
        let is_secret = |pair: &str| {
            let (name, value) = pair.split_once('=').unwrap_or((pair, "a value"));
            is_secret(name.as_ref(), value.as_ref())
        };
        let secrets = "GITHUB_TOKEN ACTIONS_ID_TOKEN_REQUEST_URL CI_JOB_JWT_V2 AWS_ACCESS_KEY_ID PGPASSWORD \
            SYSTEM_ACCESSTOKEN DOCKER_AUTH_CONFIG INPUT_GITHUB-TOKEN npm_config_token GIT_CONFIG_VALUE_0=Authorization: \
            MINE=https://ghp_xxxxxxxxxxxxxxxxxxxx@example.org CI_REPOSITORY_URL=https://ci:word@example.org/a.git";
        let others = "PATH KEY TOKENIZERS_PARALLELISM LIBBPF_BPF_TOKEN_PATH GIT_AUTHOR_NAME PWD BPF_TOKEN=1 \
            CARGO_BIN_EXE_auth-server REMOTE=ssh://git@example.org:22/a URL=http://localhost:80/a@b";
        assert_eq!(secrets.split(' ').find(|pair| !is_secret(pair)), None);
        assert_eq!(others.split(' ').find(|pair| is_secret(pair)), None);
    }
}
