//! HTTP, by way of the machine's own curl, so that its proxies and certificates apply.

use std::fmt::Display;
use std::net::IpAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use indicatif::ProgressBar;
use kernbed_messages::{Error, Result};
use nix::sys::resource::{Resource, setrlimit};

use crate::child::{self, Failure};

const MOST_REDIRECTS: usize = 10;
// Exit statuses of curl.
const HANDSHAKE_FAILED: i32 = 35;
const FILE_TOO_LARGE: i32 = 63;

/// A request that curl makes.
pub struct Request {
    url: String,
    max_bytes: u64,
    /// Options of curl with their values. They may hold secrets, so they go only to the origin of `url`.
    options: Vec<(&'static str, String)>,
    has_fields_in_the_url: bool,
}

/// Why a request has got no answer.
pub enum Unanswered {
    /// The other side speaks no TLS.
    NoTls(Error),
    Other(Error),
}

impl From<Error> for Unanswered {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl Unanswered {
    /// As an error, of which `summary` says what was tried.
    pub fn within(self, summary: impl Display) -> Error {
        let (Self::NoTls(error) | Self::Other(error)) = self;
        error.within(summary)
    }
}

/// What a server has answered.
pub struct Answer {
    pub status: u16,
    /// The file with the body.
    pub body: PathBuf,
    /// Empty if another origin has answered than the one that was asked.
    headers: String,
}

impl Answer {
    pub fn header(&self, wanted: &str) -> Option<&str> {
        // Each retry adds a block, and the last one counts.
        let mut fields = self.headers.lines().rev().filter_map(|line| line.split_once(':'));
        fields.find(|(name, _)| name.eq_ignore_ascii_case(wanted)).map(|(_, value)| value.trim())
    }

    pub fn text(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(&self.body).unwrap_or_default()).into_owned()
    }
}

/// The scheme, host and port with which `url` starts.
fn origin(url: &str) -> &str {
    let start = url.find("://").map_or(0, |place| place + 3);
    &url[..url[start..].find(['/', '?', '#']).map_or(url.len(), |end| start + end)]
}

/// Whether a host, which may have a port, is this machine.
pub fn is_loopback(authority: &str) -> bool {
    let has_port = |(_, port): &(&str, &str)| port.bytes().all(|byte| byte.is_ascii_digit());
    let host = authority.rsplit_once(':').filter(has_port).map_or(authority, |(host, _)| host);
    let bare = host.strip_prefix('[').and_then(|rest| rest.strip_suffix(']')).unwrap_or(host);
    host == "localhost" || bare.parse::<IpAddr>().is_ok_and(|address| address.is_loopback())
}

/// Refuses a URL whose answer anyone on the way could read or change.
fn check_private(url: &str) -> Result<()> {
    match origin(url).split_once("://") {
        Some(("https", _)) => Ok(()),
        Some(("http", authority)) if is_loopback(authority) => Ok(()),
        _ => {
            let shown = origin(url).rsplit('@').next().unwrap_or_default();
            Err(Error::infrastructure(format_args!("{shown:?} is not reached through HTTPS"))
                .help("plain HTTP is for this machine's loopback only"))
        }
    }
}

impl Request {
    /// A body of more than `max_bytes` is an error.
    pub fn new(url: impl Into<String>, max_bytes: u64) -> Self {
        Self { url: url.into(), max_bytes, options: Vec::new(), has_fields_in_the_url: false }
    }

    /// Adds one of curl's long options, such as `header`.
    pub fn with(mut self, option: &'static str, value: impl Into<String>) -> Self {
        self.options.push((option, value.into()));
        self
    }

    /// Keeps it a GET, where `data-urlencode` would make it a POST.
    pub fn with_fields_in_the_url(self) -> Self {
        Self { has_fields_in_the_url: true, ..self }
    }

    /// Saves the answer as `file`, whatever its status. Every server on the way must pass [`check_private`].
    pub fn send(&self, file: &Path, bar: &ProgressBar) -> Result<Answer, Unanswered> {
        let (mut url, headers_file) = (self.url.clone(), file.with_added_extension("headers"));
        for _ in 0..MOST_REDIRECTS {
            check_private(&url)?;
            let is_own_origin = origin(&url) == origin(&self.url);
            let mut curl = self.curl(file)?;
            curl.args(["--no-location", "--no-fail", "--write-out", "%{http_code} %{redirect_url}"]);
            curl.arg("--dump-header").arg(&headers_file);
            let printed = self.run(curl, &url, if is_own_origin { &self.options } else { &[] }, file, bar)?;
            let (status, next) = printed.split_once(' ').unwrap_or_default();
            if next.is_empty() {
                let headers = std::fs::read(&headers_file).ok().filter(|_| is_own_origin).unwrap_or_default();
                let headers = String::from_utf8_lossy(&headers).into_owned();
                return Ok(Answer { status: status.parse().unwrap_or(0), body: file.into(), headers });
            }
            url = next.into();
        }
        Err(Error::infrastructure(format_args!("the server has redirected more than {MOST_REDIRECTS} times"))
            .into())
    }

    /// Saves a file whose checksum is known, and that may so come from anywhere.
    pub fn download(&self, file: &Path, bar: &ProgressBar) -> Result<(), Unanswered> {
        let mut curl = self.curl(file)?;
        curl.args(["--fail", "--location"]);
        self.run(curl, &self.url, &self.options, file, bar).map(drop)
    }

    fn curl(&self, file: &Path) -> Result<Command> {
        let mut curl = Command::new(crate::search::find_program("curl").ok_or_else(|| {
            Error::infrastructure("curl is not installed").help("install the package curl")
        })?);
        curl.args(["--silent", "--show-error", "--globoff", "--proto", "=http,https", "--config", "-"]);
        // Give up on a server that does not answer, or stalls for half a minute.
        curl.args(["--connect-timeout", "30", "--speed-limit", "1", "--speed-time", "30"]);
        // That is for a time-out and the statuses 408, 429, 500, 502, 503 and 504. It heeds `Retry-After`.
        curl.args(["--retry", "4", "--retry-max-time", "90"]);
        curl.arg("--max-filesize").arg(self.max_bytes.to_string()).arg("--output").arg(file);
        curl.args(self.has_fields_in_the_url.then_some("--get"));
        // Before 8.4, curl goes only by the length that the server announces.
        let limit = self.max_bytes + 1;
        // SAFETY: the closure makes two system calls, and installs no handler.
        unsafe {
            curl.pre_exec(move || {
                libc::signal(libc::SIGXFSZ, libc::SIG_IGN);
                // It fails only where the limit is lower already.
                let _ = setrlimit(Resource::RLIMIT_FSIZE, limit, limit);
                Ok(())
            })
        };
        Ok(curl)
    }

    fn run(
        &self,
        mut curl: Command,
        url: &str,
        options: &[(&str, String)],
        file: &Path,
        bar: &ProgressBar,
    ) -> Result<String, Unanswered> {
        if origin(url).split_once("://").is_some_and(|(_, authority)| is_loopback(authority)) {
            curl.args(["--noproxy", "*"]);
        }
        let mut config = String::new();
        for (option, value) in options.iter().chain([&("url", url.into())]) {
            if value.contains(char::is_control) {
                let summary = format!("the request's {option} holds a control character");
                return Err(Error::infrastructure(summary).into());
            }
            config += &format!("{option} = \"{}\"\n", value.replace('\\', "\\\\").replace('"', "\\\""));
        }
        // curl makes no file for an empty body.
        std::fs::File::create(file).map_err(|cause| Error::of_io("write to the cache", cause))?;
        let size = || file.metadata().map_or(0, |meta| meta.len());
        child::run_on(curl, &config, || bar.set_position(size())).map_err(|cause| {
            let status = Failure::of(&cause).and_then(|failure| failure.status.code());
            if size() > self.max_bytes || status == Some(FILE_TOO_LARGE) {
                let limit = self.max_bytes;
                return Error::infrastructure(format_args!("it is larger than the limit of {limit} bytes"))
                    .into();
            }
            let error = Error::of_io("finish the transfer", cause);
            if status == Some(HANDSHAKE_FAILED) { Unanswered::NoTls(error) } else { error.into() }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plain_http_is_for_loopback_only() {
        for url in
            ["https://example.org/a", "http://localhost:5000/v2", "http://127.0.0.2", "http://[::1]:80?a"]
        {
            assert!(check_private(url).is_ok(), "{url}");
        }
        for url in [
            "http://example.org/localhost",
            "http://localhost.example.org",
            "http://127.0.0.1@example.org",
            "http://127.0.0.1:80@example.org",
            "http://example.org#@127.0.0.1",
            "file:///etc/passwd",
            "localhost",
        ] {
            assert!(check_private(url).is_err(), "{url}");
        }
    }
}
