//! Finds the packages of a kernel among Ubuntu's mainline builds.

use indicatif::ProgressBar;
use kernbed_messages::{Error, Result, notice};

use super::KernelSettings;
use super::download::Remote;
use crate::arch::Arch;
use crate::cache::{Cache, Staging};
use crate::curl::Request;
use crate::fingerprint::parse_sha256;

const USUAL_MIRROR: &str = "https://kernel.ubuntu.com/mainline";
/// Of the list of versions, and of a file of checksums.
const MAX_PAGE: u64 = 16 << 20;
/// So many of a series' newest versions may lack a build.
const MOST_TRIES: usize = 30;

/// `6.6` for the newest of that series, or one version: `6.6.100`, `6.6.0` or `6.7-rc1`.
#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Version {
    series: (u32, u32),
    step: Option<Step>,
}

#[derive(Clone, Copy, Debug, Eq, Ord, PartialEq, PartialOrd)]
enum Step {
    Candidate(u32),
    Release(u32),
}

impl Version {
    pub fn parse(text: &str) -> Option<Self> {
        let number = |digits: &str| digits.parse().ok().filter(|_| !digits.starts_with('+'));
        let text = text.strip_prefix('v').unwrap_or(text);
        let (text, candidate) = text.split_once("-rc").map_or((text, None), |(rest, rc)| (rest, Some(rc)));
        let numbers = text.split('.').map(number).collect::<Option<Vec<u32>>>()?;
        let step = match (&numbers[..], candidate) {
            ([_, _], None) => None,
            ([_, _], Some(candidate)) => Some(Step::Candidate(number(candidate)?)),
            ([_, _, release], None) => Some(Step::Release(*release)),
            _ => return None,
        };
        Some(Self { series: (numbers[0], numbers[1]), step })
    }

    /// As a kernel is named.
    pub fn spec(self) -> String {
        format!("mainline:{self}")
    }

    /// The name of its folder, which is that of its tag.
    fn folder(self) -> String {
        format!("v{}", if self.step == Some(Step::Release(0)) { Self { step: None, ..self } } else { self })
    }
}

impl std::fmt::Display for Version {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{}.{}", self.series.0, self.series.1)?;
        match self.step {
            None => Ok(()),
            Some(Step::Candidate(number)) => write!(out, "-rc{number}"),
            Some(Step::Release(number)) => write!(out, ".{number}"),
        }
    }
}

/// The packages of `wanted`, with the checksums that the mirror publishes.
pub fn look_up(wanted: Version, settings: &KernelSettings, cache: &Cache) -> Result<Vec<Remote>> {
    let _spinner = notice::progress(format_args!("looking for a mainline build of {wanted}"), None);
    let url = settings.mainline_mirror.as_deref().unwrap_or(USUAL_MIRROR).trim().trim_end_matches('/');
    let mirror = Mirror { url, arch: settings.arch(), scratch: cache.stage()? };
    let series = Version { step: None, ..wanted };
    if wanted != series {
        return mirror.packages(wanted)?.ok_or_else(|| {
            Error::usage(format_args!(
                "the mirror has no build of {wanted} for {}",
                settings.arch().debian_name
            ))
            .help(format_args!("some versions were never built; mainline:{series} takes the newest that was"))
        });
    }
    let listing = mirror.page("")?.ok_or_else(|| {
        Error::infrastructure("the mirror does not list its versions")
            .help(format_args!("check mainline.mirror, or name one version, as in mainline:{series}.0"))
    })?;
    for version in versions_in(&listing, series).into_iter().take(MOST_TRIES) {
        match mirror.packages(version)? {
            Some(packages) => return Ok(packages),
            None => notice::say(format_args!("the mirror has no build of {version}")),
        }
    }
    Err(Error::usage(format_args!("the mirror has no build of any {series}")).help("name another series"))
}

/// Those of `series` that a page links to, the newest first.
fn versions_in(listing: &str, series: Version) -> Vec<Version> {
    let links = listing.split("href=\"").skip(1).filter_map(|rest| rest.split('"').next());
    let versions = links.filter_map(|link| Version::parse(link.trim_end_matches('/').rsplit('/').next()?));
    let exact = |version: Version| Version { step: version.step.or(Some(Step::Release(0))), ..version };
    let mut versions: Vec<_> =
        versions.filter(|version| version.series == series.series).map(exact).collect();
    versions.sort_by(|a, b| b.cmp(a));
    versions.dedup();
    versions
}

struct Mirror<'a> {
    url: &'a str,
    arch: &'static Arch,
    scratch: Staging,
}

impl Mirror<'_> {
    /// `None` if there is no such page.
    fn page(&self, path: &str) -> Result<Option<String>> {
        let request = Request::new(format!("{}/{path}", self.url), MAX_PAGE);
        let answer = request.send(&self.scratch.path().join("page"), &ProgressBar::hidden());
        let help = "check the network, or set mainline.mirror in kernbed.toml";
        let answer = answer.map_err(|error| error.within("cannot ask the mirror").or_help(help))?;
        match answer.status {
            200 => Ok(Some(answer.text())),
            404 => Ok(None),
            status => Err(Error::infrastructure(format_args!(
                "the mirror answers with the status {status} for /{path}"
            ))
            .help(help)),
        }
    }

    /// `None` if that version has no build.
    fn packages(&self, version: Version) -> Result<Option<Vec<Remote>>> {
        // The older builds of all architectures share one folder.
        for folder in [format!("{}/{}", version.folder(), self.arch.debian_name), version.folder()] {
            let sums = self.page(&format!("{folder}/CHECKSUMS"))?.unwrap_or_default();
            if let Some(packages) = packages_in(&sums, &format!("{}/{folder}", self.url), self.arch) {
                return Ok(Some(packages));
            }
        }
        Ok(None)
    }
}

/// The image and the modules of the generic flavour. `sums` is as from `sha256sum`, with lines of SHA-1 too.
fn packages_in(sums: &str, folder: &str, arch: &Arch) -> Option<Vec<Remote>> {
    let ending = format!("_{}.deb", arch.debian_name);
    let package = |line: &str| {
        let (sum, name) = line.trim().split_once(' ')?;
        let name = name.trim_start_matches([' ', '*']);
        let is_plain = name.chars().all(|letter| letter.is_ascii_alphanumeric() || "._+~-".contains(letter));
        let is_kernel = ["linux-image-", "linux-modules-"].iter().any(|start| name.starts_with(start));
        let is_wanted = is_plain && is_kernel && name.contains("-generic_") && name.ends_with(&ending);
        let sha256 = parse_sha256(sum)?;
        is_wanted.then(|| Remote { url: format!("{folder}/{name}"), sha256, size: None })
    };
    let packages: Vec<_> = sums.trim_start_matches('\u{feff}').lines().filter_map(package).collect();
    packages.iter().any(|package| package.name().starts_with("linux-image-")).then_some(packages)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::seeded;

    #[test]
    fn a_series_is_ordered_by_number_with_its_candidates_last() {
        let links =
            ["v6.6/", "v6.6-rc7/", "/mainline/v6.6.9/", "v6.6.100/", "v6.60/", "v6.6.1-unstable/", "../"];
        let listing = links.map(|link| format!("<a href=\"{link}\">")).concat();
        let folders: Vec<_> =
            versions_in(&listing, Version::parse("6.6").unwrap()).into_iter().map(Version::folder).collect();
        assert_eq!(folders, ["v6.6.100", "v6.6.9", "v6.6", "v6.6-rc7"]);
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn only_the_generic_packages_are_taken_however_the_sums_were_saved(end in " ?\r?\n{1,2}", mark in " | \\*|  ") {
            let names = ["image-unsigned-6-generic_1_amd64", "image-6-lowlatency_1_amd64", "modules-6-generic_1_amd64", "image-6-generic_1_arm64", "headers-6-generic_1_amd64", "image-/../6-generic_1_amd64"];
            let lines = [40, 64].map(|len| names.map(|name| format!("{}{mark}linux-{name}.deb{end}", "a".repeat(len))).concat());
            let packages = packages_in(&lines.concat(), "", Arch::named("x86_64").unwrap()).unwrap();
            prop_assert_eq!(packages.iter().map(Remote::name).collect::<Vec<_>>(), [0, 2].map(|place| format!("linux-{}.deb", names[place])));
        }
    }
}
