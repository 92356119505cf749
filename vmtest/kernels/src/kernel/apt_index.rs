//! Picks a kernel's packages out of an archive's index, as Debian and Ubuntu name them.

use std::cmp::Ordering;

use super::spec::{AptSpec, GENERIC};
use crate::arch::Arch;
use crate::fingerprint::parse_sha256;

#[derive(Debug, Default)]
pub struct Package {
    pub name: String,
    pub version: String,
    pub sha256: String,
    pub size: Option<u64>,
    depends: Vec<String>,
}

pub struct Choice<'a> {
    pub kernel: Vec<&'a Package>,
    pub headers: Vec<&'a Package>,
    pub debug: Option<&'a Package>,
}

/// Reads the stanzas that `apt-cache show` prints.
pub fn parse(listing: &str) -> Vec<Package> {
    let stanza = |text: &str| {
        let mut package = Package::default();
        for (field, value) in text.lines().filter_map(|line| line.split_once(": ")) {
            match field {
                "Package" => package.name = value.into(),
                "Version" => package.version = value.into(),
                "SHA256" => package.sha256 = parse_sha256(value)?,
                "Size" => package.size = value.parse().ok(),
                "Depends" => {
                    let names = value.split(',').filter_map(|need| need.split_whitespace().next());
                    package.depends = names.map(str::to_owned).collect();
                }
                _ => {}
            }
        }
        (!package.sha256.is_empty()).then_some(package)
    };
    listing.split("\n\n").filter_map(stanza).collect()
}

/// An image package of a flavour that we use.
struct Image<'a> {
    package: &'a Package,
    release: &'a str,
    /// The upstream version: Debian's release 6.1.0-59 is Linux 6.1.195.
    upstream: &'a str,
    small: bool,
    /// One that is taken only where it is named, such as `16k`.
    special: Option<&'static str>,
    signed: bool,
}

fn images<'a>(index: &'a [Package], arch: &Arch) -> impl Iterator<Item = Image<'a>> {
    index.iter().filter_map(|package| {
        let name = package.name.strip_prefix("linux-image-")?;
        let release = name.trim_start_matches("unsigned-").trim_end_matches("-unsigned");
        let without =
            |flavour: &'static str| Some((release.strip_suffix(flavour)?.strip_suffix('-')?, flavour));
        let (usual, special) = arch.images.own_flavours.iter().find_map(|flavour| without(flavour)).unzip();
        let (abi, small) = match usual.unwrap_or(release).strip_suffix(arch.debian_name) {
            Some(rest) => {
                rest.strip_suffix("-cloud-").map_or((rest.strip_suffix('-')?, false), |abi| (abi, true))
            }
            None => (release.strip_suffix("-generic")?, false),
        };
        // A meta-package has only a series here, and another flavour has a word.
        let exact = abi.starts_with(|first: char| first.is_ascii_digit())
            && (abi.matches('.').count() > 1 || abi.contains(['-', '+']));
        let plain = abi.split('-').skip(1).all(|part| part.starts_with("rc") || part.parse::<u32>().is_ok());
        let upstream =
            package.version.rsplit_once('-').map_or(&package.version[..], |(upstream, _)| upstream);
        (exact && plain).then_some(Image {
            package,
            release,
            upstream,
            small,
            special,
            signed: release == name,
        })
    })
}

fn starts_with_version(text: &str, version: &str) -> bool {
    text.strip_prefix(version)
        .is_some_and(|rest| version.is_empty() || !rest.starts_with(|next: char| next.is_ascii_digit()))
}

/// The newest kernel that `spec` matches, with the other packages that it is split over.
pub fn choose<'a>(index: &'a [Package], spec: &AptSpec, arch: &Arch) -> Option<Choice<'a>> {
    let is_generic = spec.flavour == Some(GENERIC);
    let image = images(index, arch)
        .filter(|image| {
            starts_with_version(image.upstream, &spec.version)
                || starts_with_version(image.release, &spec.version)
        })
        .filter(|image| {
            if is_generic { !image.small && image.special.is_none() } else { image.special == spec.flavour }
        })
        .max_by(|a, b| {
            compare(&a.package.version, &b.package.version)
                .then((a.small, a.signed).cmp(&(b.small, b.signed)))
        })?;
    let named = |name: String| index.iter().find(|package| package.name == name);
    let mut kernel = with_needs(index, image.package, |name| name.contains(image.release));
    // Ubuntu has one flavour, and keeps the rarer modules apart.
    kernel.extend(named(format!("linux-modules-extra-{}", image.release)).filter(|_| is_generic));
    let is_headers = |name: &str| {
        name.contains("-headers-") || name.starts_with("linux-kbuild-") || name.contains(image.release)
    };
    let headers = named(format!("linux-headers-{}", image.release)).map(|headers| {
        with_needs(index, headers, |name| is_headers(name) && !name.starts_with("linux-image-"))
    });
    let debug = named(format!("linux-image-{}-dbg", image.release));
    Some(Choice { kernel, headers: headers.unwrap_or_default(), debug })
}

fn with_needs<'a>(
    index: &'a [Package],
    first: &'a Package,
    follow: impl Fn(&str) -> bool,
) -> Vec<&'a Package> {
    let mut packages = vec![first];
    let mut done = 0;
    while let Some(&package) = packages.get(done) {
        for name in package.depends.iter().filter(|name| follow(name)) {
            if packages.iter().all(|known| known.name != *name) {
                packages.extend(index.iter().find(|other| other.name == *name));
            }
        }
        done += 1;
    }
    packages
}

/// The series, such as 6.12, that the archive has a kernel of.
pub fn series(index: &[Package], arch: &Arch) -> Vec<String> {
    let of = |image: Image| image.upstream.split(['.', '~']).take(2).collect::<Vec<_>>().join(".");
    let mut series: Vec<_> = images(index, arch).map(of).collect();
    series.sort_by(|a, b| compare(a, b));
    series.dedup();
    series
}

/// Orders versions as dpkg does: numbers by value, and `~` before even the end.
fn compare(a: &str, b: &str) -> Ordering {
    fn weights(version: &str) -> impl Iterator<Item = (u8, u64)> {
        let runs = version.as_bytes().chunk_by(|a, b| a.is_ascii_digit() && b.is_ascii_digit());
        let weigh = |run: &[u8]| match run[0] {
            b'~' => (0, 0),
            b'-' => (2, 0),
            b'0'..=b'9' => (3, String::from_utf8_lossy(run).parse().unwrap_or(u64::MAX)),
            letter if letter.is_ascii_alphabetic() => (4, letter.into()),
            other => (5, other.into()),
        };
        runs.map(weigh).chain([(1, 0)])
    }
    weights(a).cmp(weights(b))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::super::spec::Spec;
    use super::*;
    use crate::testing::seeded;

    fn index(rows: &[(&str, &str, &str)]) -> Vec<Package> {
        let sum = "0".repeat(64);
        let stanza = |(name, version, needs): &(&str, &str, &str)| {
            format!("Package: linux-{name}\nVersion: {version}\nDepends: {needs}\nSHA256: {sum}\n\n")
        };
        parse(&rows.iter().map(stanza).collect::<String>())
    }

    fn chosen(index: &[Package], spec: &str) -> Vec<String> {
        chosen_for("amd64", index, spec)
    }

    fn chosen_for(arch: &str, index: &[Package], spec: &str) -> Vec<String> {
        let Ok(Spec::Apt(spec)) = Spec::parse(spec.as_ref()) else { panic!("{spec}") };
        let packages =
            choose(index, &spec, Arch::named(arch).unwrap()).map(|choice| choice.kernel).unwrap_or_default();
        packages.iter().map(|package| package.name.replace("linux-", "")).collect()
    }

    #[test]
    fn debian_kernels_match_by_whole_numbers_and_the_small_flavour_wins() {
        let index = index(&[
            ("image-6.1.0-9-cloud-amd64", "6.1.27-1", ""),
            ("image-6.1.0-59-cloud-amd64", "6.1.195-1", ""),
            ("image-6.1.0-59-cloud-amd64-unsigned", "6.1.195-1", ""),
            ("image-6.1.0-60-rt-amd64", "6.1.196-1", ""),
            ("image-6.12-cloud-amd64", "6.12.122-1~deb12u1", ""),
            ("image-6.12.122+deb12-amd64", "6.12.122-1~deb12u1", ""),
            ("image-6.12.122+deb12-cloud-amd64", "6.12.122-1~deb12u1", ""),
            ("image-6.12.122+deb12-cloud-amd64-dbg", "6.12.122-1~deb12u1", ""),
        ]);
        assert_eq!(chosen(&index, "apt:6.1"), ["image-6.1.0-59-cloud-amd64"]);
        assert_eq!(chosen(&index, "apt:6.1.27"), ["image-6.1.0-9-cloud-amd64"]);
        assert_eq!(chosen(&index, "apt:6.1.0-9"), ["image-6.1.0-9-cloud-amd64"]);
        assert_eq!(chosen(&index, "apt:"), ["image-6.12.122+deb12-cloud-amd64"]);
        assert_eq!(chosen(&index, "apt:6.12:generic"), ["image-6.12.122+deb12-amd64"]);
        assert!(chosen(&index, "apt:6.12.12").is_empty());
        assert_eq!(series(&index, Arch::named("amd64").unwrap()), ["6.1", "6.12"]);
    }

    #[test]
    fn the_flavour_with_larger_pages_is_taken_only_where_it_is_named() {
        let index = index(&[
            ("image-6.12.9+deb12-arm64", "6.12.9-1", ""),
            ("image-6.12.9+deb12-cloud-arm64", "6.12.9-1", ""),
            ("image-6.12.10+deb12-arm64-16k", "6.12.10-1", ""),
            ("image-6.12-arm64-16k", "6.12.10-1", ""),
        ]);
        assert_eq!(chosen_for("arm64", &index, "apt:6.12"), ["image-6.12.9+deb12-cloud-arm64"]);
        assert_eq!(chosen_for("arm64", &index, "apt:6.12:generic"), ["image-6.12.9+deb12-arm64"]);
        assert_eq!(chosen_for("arm64", &index, "apt:6.12:16k"), ["image-6.12.10+deb12-arm64-16k"]);
    }

    #[test]
    fn ubuntu_kernels_bring_their_modules() {
        let index = index(&[
            (
                "image-6.8.0-45-generic",
                "6.8.0-45.45",
                "kmod, linux-base (>= 4), linux-modules-6.8.0-45-generic",
            ),
            ("image-6.8.0-1015-aws", "6.8.0-1015.16", ""),
            ("modules-6.8.0-45-generic", "6.8.0-45.45", ""),
            ("modules-extra-6.8.0-45-generic", "6.8.0-45.45", ""),
        ]);
        assert_eq!(chosen(&index, "apt:6.8"), ["image-6.8.0-45-generic", "modules-6.8.0-45-generic"]);
        assert_eq!(chosen(&index, "apt:6.8:generic").last().unwrap(), "modules-extra-6.8.0-45-generic");
    }

    proptest! {
        #![proptest_config(ProptestConfig { cases: 64, ..seeded() })]

        #[test]
        fn versions_order_as_dpkg_orders_them(versions in prop::array::uniform2("6\\.[1-3](\\.(2|10)|~rc[12])?-[12](~bpo13\\+1|~deb12u1)?")) {
            let [a, b] = &versions;
            let less = std::process::Command::new("dpkg").args(["--compare-versions", a, "lt", b]).status().unwrap();
            prop_assert_eq!(compare(a, b) == Ordering::Less, less.success());
        }
    }
}
