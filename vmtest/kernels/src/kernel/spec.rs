//! The ways to name a kernel.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::path::{Path, PathBuf};

use kernbed_messages::{Error, Result};

use super::mainline::Version;
use crate::arch::Arch;
use crate::fingerprint::parse_sha256;
use crate::oci::ImageName;

#[derive(Clone, Debug, PartialEq)]
pub enum Spec {
    Host,
    Apt(AptSpec),
    Mainline(Version),
    Oci(ImageName),
    Url { url: String, sha256: String },
    Path(PathBuf),
}

/// The flavour that has every driver, where the one that is taken otherwise has those of a cloud.
pub const GENERIC: &str = "generic";

/// `apt:[SUITE/][VERSION][:FLAVOUR]`
#[derive(Clone, Debug, Default, PartialEq)]
pub struct AptSpec {
    pub suite: Option<String>,
    /// Empty for the newest.
    pub version: String,
    pub flavour: Option<&'static str>,
}

impl Spec {
    pub fn parse(spec: &OsStr) -> Result<Self> {
        let text = spec.to_str().unwrap_or_default().trim();
        if text == "host" {
            Ok(Self::Host)
        } else if let Some(rest) = text.strip_prefix("apt:") {
            AptSpec::parse(rest).map(Self::Apt).ok_or_else(|| {
                Error::usage(format_args!("{text:?} names no kernel"))
                    .help("write apt:6.12, apt:6.12.122, apt:6.12:generic, apt:6.12:16k or apt:trixie-backports/7.3")
            })
        } else if let Some(rest) = text.strip_prefix("mainline:") {
            Version::parse(rest).map(Self::Mainline).ok_or_else(|| {
                Error::usage(format_args!("{text:?} names no kernel"))
                    .help("write mainline:6.6, mainline:6.6.100 or mainline:6.7-rc1")
            })
        } else if let Some(rest) = text.strip_prefix("oci:") {
            ImageName::parse(rest, Path::new("")).map(Self::Oci)
        } else if text.starts_with("http://") || text.starts_with("https://") {
            let (url, sum) = text.rsplit_once("#sha256=").unwrap_or_default();
            parse_sha256(sum).map(|sha256| Self::Url { url: url.into(), sha256 }).ok_or_else(|| {
                Error::usage("a kernel's URL must end in its checksum")
                    .help("add #sha256= and the 64 digits that `sha256sum` prints for the file")
            })
        } else if spec.is_empty() {
            Err(Error::usage("the kernel's name is empty").help("name one, such as apt:6.12"))
        } else {
            Ok(Self::Path(spec.into()))
        }
    }
}

/// `spec`, with a relative path in it taken from `base`.
pub fn relative_to(base: &Path, spec: &OsStr) -> OsString {
    if let Some(rest) = spec.to_str().and_then(|text| text.trim().strip_prefix("oci:")) {
        let on_disk = ImageName::parse(rest, base).ok().filter(|name| matches!(name, ImageName::Disk { .. }));
        return on_disk.map_or(spec.into(), |name| name.to_string().into());
    }
    match Spec::parse(spec) {
        Ok(Spec::Path(path)) => base.join(path).into(),
        _ => spec.to_owned(),
    }
}

impl AptSpec {
    fn parse(text: &str) -> Option<Self> {
        let mut flavours = Arch::ALL.into_iter().flat_map(|arch| arch.images.own_flavours).chain([&GENERIC]);
        let (text, flavour) = match text.rsplit_once(':') {
            Some((rest, named)) => (rest, Some(*flavours.find(|known| **known == named)?)),
            None => (text, None),
        };
        let (suite, version) = text.split_once('/').map_or((None, text), |(suite, rest)| (Some(suite), rest));
        let plain =
            |word: &str| word.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-+~".contains(&byte));
        let version_ok = plain(version) && version.bytes().next().is_none_or(|first| first.is_ascii_digit());
        (version_ok && suite.is_none_or(|suite| !suite.is_empty() && plain(suite))).then(|| Self {
            suite: suite.map(str::to_owned),
            version: version.to_owned(),
            flavour,
        })
    }

    /// The architecture that alone has its flavour.
    pub fn only_arch(&self) -> Option<&'static Arch> {
        let flavour = self.flavour?;
        Arch::ALL.into_iter().find(|arch| arch.images.own_flavours.contains(&flavour))
    }
}

impl fmt::Display for AptSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suite = self.suite.as_ref().map(|suite| format!("{suite}/")).unwrap_or_default();
        let flavour = self.flavour.map(|flavour| format!(":{flavour}")).unwrap_or_default();
        write!(f, "apt:{suite}{}{flavour}", self.version)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    fn parse(text: &str) -> Result<Spec> {
        Spec::parse(text.as_ref())
    }

    #[test]
    fn each_form_is_told_apart() {
        let apt =
            AptSpec { suite: Some("trixie-backports".into()), version: "7.3".into(), flavour: Some(GENERIC) };
        assert_eq!(parse(" apt:trixie-backports/7.3:generic\r").unwrap(), Spec::Apt(apt));
        assert_eq!(parse("host").unwrap(), Spec::Host);
        assert_eq!(parse("./host").unwrap(), Spec::Path("./host".into()));
        let url = format!("https://example.org/k.deb#sha256={}", "A".repeat(64));
        assert_eq!(
            parse(&url).unwrap(),
            Spec::Url { url: "https://example.org/k.deb".into(), sha256: "a".repeat(64) }
        );
    }

    #[test]
    fn malformed_names_are_refused() {
        for bad in
            ["", "apt:latest", "apt:6.1:rt", "apt:/6.1", "apt:a b/6.1", "http://x/k", "http://x/k#sha256=12"]
        {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn an_accepted_apt_name_prints_as_it_was_given(text in "apt:[a-z/:.0-9 \n-]{0,12}(:generic|:16k)?") {
            if let Ok(Spec::Apt(spec)) = parse(&text) {
                prop_assert_eq!(spec.to_string(), text.trim());
            }
        }
    }
}
