//! Finds what `docker login` has stored for a registry.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use kernbed_messages::{Error, Result};
use serde::Deserialize;

use super::reference::DOCKER_HUB;
use crate::child;
use crate::curl::Request;

/// What Docker calls its own registry in its settings.
const DOCKER_HUB_SERVER: &str = "https://index.docker.io/v1/";

pub enum Credentials {
    /// `USER:PASSWORD`, in Base64.
    Encoded(String),
    Password {
        user: String,
        password: String,
    },
    /// It is exchanged for a token, as in OAuth.
    RefreshToken(String),
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct DockerConfig {
    auths: BTreeMap<String, Login>,
    cred_helpers: BTreeMap<String, String>,
    creds_store: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Login {
    auth: String,
    identitytoken: String,
    // A helper answers with the other names.
    #[serde(alias = "Username")]
    username: String,
    #[serde(alias = "Secret")]
    password: String,
}

/// The registry that a key of the settings stands for. It may be a URL.
fn registry_of(key: &str) -> &str {
    match key.rsplit("://").next().unwrap_or(key).split('/').next().unwrap_or(key) {
        "index.docker.io" | "registry-1.docker.io" => DOCKER_HUB,
        host => host,
    }
}

impl Credentials {
    pub fn find(registry: &str) -> Result<Option<Self>> {
        let named = std::env::var_os("DOCKER_CONFIG").filter(|dir| !dir.is_empty()).map(PathBuf::from);
        let file =
            named.or_else(|| Some(std::env::home_dir()?.join(".docker"))).map(|dir| dir.join("config.json"));
        let Some((bytes, file)) = file.and_then(|file| Some((std::fs::read(&file).ok()?, file))) else {
            return Ok(None);
        };
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        if text.trim().is_empty() {
            return Ok(None);
        }
        // The parser's own words could quote a password.
        let mut config: DockerConfig = serde_json::from_str(&text).map_err(|cause| {
            Error::usage(format_args!("{}:{} is not as Docker writes it", file.display(), cause.line()))
                .help("correct it, or name another folder with DOCKER_CONFIG")
        })?;
        let helper = config.cred_helpers.get(registry).unwrap_or(&config.creds_store);
        let from_helper =
            ask_helper(helper, if registry == DOCKER_HUB { DOCKER_HUB_SERVER } else { registry });
        config.auths.retain(|key, _| registry_of(key) == registry);
        Ok(from_helper.into_iter().chain(config.auths.into_values()).find_map(Self::of))
    }

    fn of(login: Login) -> Option<Self> {
        if !login.identitytoken.is_empty() {
            Some(Self::RefreshToken(login.identitytoken))
        } else if login.username == "<token>" {
            Some(Self::RefreshToken(login.password))
        } else if !login.auth.is_empty() {
            Some(Self::Encoded(login.auth))
        } else {
            (!login.username.is_empty())
                .then_some(Self::Password { user: login.username, password: login.password })
        }
    }

    /// `request`, with these for HTTP's basic authentication. A refresh token is of no use for that.
    pub fn sign(&self, request: Request) -> Request {
        match self {
            Self::Encoded(both) => request.with("header", format!("Authorization: Basic {}", both.trim())),
            Self::Password { user, password } => request.with("user", format!("{user}:{password}")),
            Self::RefreshToken(_) => request,
        }
    }
}

/// A helper fails where it has no login, and a public image needs none.
fn ask_helper(name: &str, server: &str) -> Option<Login> {
    let mut helper = Command::new(crate::search::find_program(format!("docker-credential-{name}"))?);
    helper.arg("get");
    serde_json::from_str(&child::run_on(helper, server, || {}).ok()?).ok()
}
