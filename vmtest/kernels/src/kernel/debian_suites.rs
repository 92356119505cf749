//! What is known of Debian's suites, so that one name gives the same kernel on every Debian and Ubuntu.

pub const ARCHIVE: &str = "http://ftp.debian.org/debian";

/// A release moves there some time after its support has ended.
pub const OLD_ARCHIVE: &str = "http://archive.debian.org/debian";
/// Each release, and the series of Linux that it came with.
const RELEASES: [(&str, &str); 3] = [("bullseye", "5.10"), ("bookworm", "6.1"), ("trixie", "6.12")];
const OTHERS: [&str; 8] =
    ["forky", "duke", "sid", "oldstable", "stable", "testing", "unstable", "experimental"];

/// The release that came with the series of `version`, as `bookworm` did with that of `6.1.100`.
pub fn home_of(version: &str) -> Option<&'static str> {
    let series = version.split('.').take(2).collect::<Vec<_>>().join(".");
    RELEASES.into_iter().find(|(_, its)| *its == series).map(|(release, _)| release)
}

/// Whether `suite`, such as `trixie-backports`, is one of Debian's.
pub fn has(suite: &str) -> bool {
    let release = suite.split('-').next().unwrap_or_default();
    OTHERS.contains(&release) || is_a_release(release)
}

pub fn is_a_release(suite: &str) -> bool {
    RELEASES.iter().any(|(known, _)| *known == suite)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_version_is_at_home_only_where_its_whole_series_is() {
        let homes = ["6.1", "6.1.0-40", "6.12.5", "6.10", "6", ""].map(home_of);
        assert_eq!(homes, [Some("bookworm"), Some("bookworm"), Some("trixie"), None, None, None]);
        assert_eq!(
            ["trixie-backports", "sid", "noble", "noble-updates"].map(has),
            [true, true, false, false]
        );
    }
}
