//! The repository from which a CI job takes kernbed.

use std::path::Path;
use std::process::Command;

use kernbed_kernels::child;
use kernbed_origin::{Origin, parse_url};

pub struct Repository {
    /// `None` if there is none that another machine could reach.
    pub url: Option<String>,
    /// The commit of this command, or else the tag of its version.
    pub revision: String,
}

impl Repository {
    /// That of `origin`, unless the user has `named` one.
    pub fn of(origin: Option<&Origin>, named: Option<&str>) -> Self {
        let (url, commit) = match origin {
            Some(Origin::Git { url, commit }) => (Some(url.clone()), commit.clone()),
            Some(Origin::Path(top)) => (git(top, "config remote.origin.url"), git(top, "rev-parse HEAD")),
            None => (None, None),
        };
        Self {
            url: named.or(url.as_deref()).and_then(for_other_machines),
            revision: commit.unwrap_or(concat!("v", env!("CARGO_PKG_VERSION")).into()),
        }
    }

    /// `OWNER/NAME`, if it is on GitHub.
    pub fn on_github(&self) -> Option<&str> {
        let path = self.url.as_ref()?.strip_prefix("https://github.com/")?.trim_end_matches(".git");
        let is_plain = path.chars().all(|letter| letter.is_ascii_alphanumeric() || "/._-".contains(letter));
        (is_plain && path.split('/').count() == 2).then_some(path)
    }
}

/// What git says of the checkout `top`, and never of a repository around it.
fn git(top: &Path, words: &str) -> Option<String> {
    let mut git = Command::new("git");
    git.arg("--git-dir").arg(top.join(".git")).args(words.split(' '));
    child::run(git, || {}).ok().map(|text| text.trim().into())
}

/// `url` without the login of its user, which must not end up in a workflow. A CI job has no key for SSH, so it
/// gets the same repository over HTTPS.
fn for_other_machines(url: &str) -> Option<String> {
    let (scheme, host, path) = match url.split_once("://") {
        Some((scheme, rest)) => rest.split_once('/').map(|(host, path)| (scheme, host, path))?,
        None => url
            .split_once(':')
            .filter(|(host, _)| !host.contains('/'))
            .map(|(host, path)| ("ssh", host, path))?,
    };
    let (host, path) = (host.rsplit('@').next()?, path.split(['?', '#']).next()?.trim_matches('/'));
    let url = match scheme {
        "http" | "https" | "git" => format!("{scheme}://{host}/{path}"),
        "ssh" => format!("https://{}/{path}", host.split(':').next()?),
        _ => return None,
    };
    parse_url(&url).ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_workflow_gets_neither_a_login_nor_a_path_of_this_machine() {
        for (given, expected) in [
            ("git@github.com:a/k.git", Some("https://github.com/a/k.git")),
            ("ssh://git@example.org:2222/a/k", Some("https://example.org/a/k")),
            ("https://me:secret@example.org:8443/k/?token=secret", Some("https://example.org:8443/k")),
            ("https://example.org/${{ secrets.A }}", None),
            ("file:///home/me/k", None),
            ("/home/me/a:b", None),
            ("../k", None),
        ] {
            assert_eq!(for_other_machines(given).as_deref(), expected, "{given}");
        }
    }
}
