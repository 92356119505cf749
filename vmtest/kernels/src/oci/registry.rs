//! Pulls from a registry, as OCI's distribution specification has it.

use std::path::{Path, PathBuf};

use http_auth::ChallengeParser;
use indicatif::ProgressBar;
use kernbed_messages::{Error, Result, notice};
use serde::Deserialize;

use super::Store;
use super::credentials::Credentials;
use super::manifest::{Descriptor, Digest, MAX_DOCUMENT};
use super::reference::{DOCKER_HUB, Reference};
use crate::curl::{self, Answer, Request, Unanswered};

const MAX_LAYER: u64 = 16 << 30;
const ACCEPT: &str = "Accept: application/vnd.oci.image.index.v1+json, application/vnd.oci.image.manifest.v1+json, \
    application/vnd.docker.distribution.manifest.list.v2+json, application/vnd.docker.distribution.manifest.v2+json";

pub struct Registry<'a> {
    reference: &'a Reference,
    scratch: &'a Path,
    has_tls: bool,
    access: Access,
}

/// What a request shows to be let in.
enum Access {
    Nothing,
    Basic(Credentials),
    Token(String),
}

/// One parameter of the challenge `Bearer realm="https://…",service="…"`, if `challenges` has that.
fn of_bearer(challenges: &str, wanted: &str) -> Option<String> {
    let bearer =
        ChallengeParser::new(challenges).flatten().find(|it| it.scheme.eq_ignore_ascii_case("bearer"))?;
    let (_, value) = bearer.params.iter().find(|(name, _)| name.eq_ignore_ascii_case(wanted))?;
    Some(value.to_unescaped())
}

impl<'a> Registry<'a> {
    /// What it fetches goes into `scratch`.
    pub fn new(reference: &'a Reference, scratch: &'a Path) -> Self {
        Self { reference, scratch, has_tls: true, access: Access::Nothing }
    }

    pub fn digest_of_tag(&mut self) -> Result<Digest> {
        let _spinner =
            notice::progress(format_args!("asking {} for the image", self.reference.registry), None);
        let tag = self.reference.tag.as_deref().unwrap_or("latest");
        let answer = self.get(&format!("manifests/{tag}"), MAX_DOCUMENT, &ProgressBar::hidden())?;
        if let Some(announced) = answer.header("Docker-Content-Digest").and_then(Digest::parse) {
            announced.check(&answer.body, "manifest")?;
        }
        Digest::of(&answer.body)
    }

    fn get(&mut self, path: &str, max_bytes: u64, bar: &ProgressBar) -> Result<Answer> {
        let mut answer = self.send(path, max_bytes, bar)?;
        // That comes at first, and again when a token has run out.
        if let Some(challenge) = answer.header("WWW-Authenticate").filter(|_| answer.status == 401) {
            self.access = self.meet(challenge)?;
            answer = self.send(path, max_bytes, bar)?;
        }
        if answer.status == 200 { Ok(answer) } else { Err(self.refusal(&answer, path)) }
    }

    fn send(&mut self, path: &str, max_bytes: u64, bar: &ProgressBar) -> Result<Answer> {
        let Reference { registry, repository, .. } = self.reference;
        let host = if registry == DOCKER_HUB { "registry-1.docker.io" } else { registry };
        let scheme = if self.has_tls { "https" } else { "http" };
        let request = Request::new(format!("{scheme}://{host}/v2/{repository}/{path}"), max_bytes);
        let request = match &self.access {
            Access::Nothing => request,
            Access::Basic(credentials) => credentials.sign(request),
            Access::Token(token) => request.with("header", format!("Authorization: Bearer {token}")),
        };
        match request.with("header", ACCEPT).send(&self.scratch.join(path.replace('/', "-")), bar) {
            Ok(answer) => Ok(answer),
            Err(Unanswered::NoTls(_)) if self.has_tls && curl::is_loopback(host) => {
                self.has_tls = false;
                self.send(path, max_bytes, bar)
            }
            Err(Unanswered::NoTls(error)) => {
                Err(error.help("a registry must speak HTTPS, unless it is on this machine's loopback"))
            }
            Err(Unanswered::Other(error)) => Err(error
                .within(format_args!("cannot get {path:.25} from {registry}"))
                .or_help("check the network and the registry's name")),
        }
    }

    /// Gets what the registry's `challenge` asks for.
    fn meet(&self, challenge: &str) -> Result<Access> {
        #[derive(Deserialize)]
        struct Granted {
            token: Option<String>,
            access_token: Option<String>,
        }
        let credentials = Credentials::find(&self.reference.registry)?;
        let Some(realm) = of_bearer(challenge, "realm") else {
            return Ok(credentials.map_or(Access::Nothing, Access::Basic));
        };
        let mut fields = vec![format!("scope=repository:{}:pull", self.reference.repository)];
        fields.extend(of_bearer(challenge, "service").map(|service| format!("service={service}")));
        let mut request = Request::new(realm, MAX_DOCUMENT);
        if let Some(Credentials::RefreshToken(token)) = &credentials {
            fields.extend([
                "grant_type=refresh_token".into(),
                "client_id=kernbed".into(),
                format!("refresh_token={token}"),
            ]);
        } else {
            request = request.with_fields_in_the_url();
        }
        for field in fields {
            request = request.with("data-urlencode", field);
        }
        if let Some(credentials) = &credentials {
            request = credentials.sign(request);
        }
        let answer = request.send(&self.scratch.join("token"), &ProgressBar::hidden());
        let answer = answer.map_err(|error| error.within("cannot get a token for the registry"))?;
        let granted = serde_json::from_str::<Granted>(&answer.text()).ok().filter(|_| answer.status == 200);
        let token = granted.and_then(|granted| granted.token.or(granted.access_token));
        token.map(Access::Token).ok_or_else(|| self.refusal(&answer, "a token"))
    }

    fn refusal(&self, answer: &Answer, wanted: &str) -> Error {
        let registry = &self.reference.registry;
        let body: serde_json::Value = serde_json::from_str(&answer.text()).unwrap_or_default();
        let said =
            body["errors"][0]["message"].as_str().map(|text| format!("it says {:?}", format!("{text:.200}")));
        let summary = format!("{registry} answers with the status {} for {wanted:.40}", answer.status);
        match answer.status {
            401 | 403 => Error::infrastructure(summary).help(format_args!(
                "check the image's name; a private one needs the login that `docker login {registry}` stores"
            )),
            404 => Error::usage(summary).help("check the image's name and its tag"),
            _ => Error::infrastructure(summary).help("try again later"),
        }
        .details(said)
    }
}

impl Store for Registry<'_> {
    fn manifest(&mut self, digest: &Digest) -> Result<PathBuf> {
        Ok(self.get(&format!("manifests/{digest}"), MAX_DOCUMENT, &ProgressBar::hidden())?.body)
    }

    fn blob(&mut self, Descriptor { digest, size, .. }: &Descriptor) -> Result<PathBuf> {
        if *size > MAX_LAYER {
            return Err(Error::infrastructure(format_args!(
                "the layer {} is larger than the limit of 16 GiB",
                digest.short()
            ))
            .help("name an image without debugging files"));
        }
        let bar = match *size {
            0..MAX_DOCUMENT => ProgressBar::hidden(),
            _ => notice::progress(format_args!("downloading the layer {}", digest.short()), Some(*size)),
        };
        // The answer may be an error's text, which is longer than a small blob.
        Ok(self.get(&format!("blobs/{digest}"), MAX_DOCUMENT.max(*size), &bar)?.body)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_parameter_is_found_whatever_the_others_hold(other in "[a-z=, :/]{0,12}", realm in "[a-z=,:/?]{0,12}", space in " ?") {
            let challenge = format!("Bearer scope=\"{other}realm=\",{space}error=x,{space}Realm=\"{realm}\"");
            prop_assert_eq!(of_bearer(&challenge, "realm"), Some(realm));
            prop_assert_eq!(of_bearer(&challenge, "service"), None);
        }
    }
}
