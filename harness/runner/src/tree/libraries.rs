//! The libraries that some kselftests need, and the packages of Debian and Ubuntu that have them.

use std::collections::BTreeSet;
use std::path::Path;

/// A header as it is included, the library's name for the linker, and the package.
const LIBRARIES: [[&str; 3]; 13] = [
    ["alsa/asoundlib.h", "asound", "libasound2-dev"],
    ["cap-ng.h", "cap-ng", "libcap-ng-dev"],
    ["fuse.h", "fuse", "libfuse-dev"],
    ["gelf.h", "elf", "libelf-dev"],
    ["libmnl/libmnl.h", "mnl", "libmnl-dev"],
    ["liburing.h", "uring", "liburing-dev"],
    ["numa.h", "numa", "libnuma-dev"],
    ["numaif.h", "numa", "libnuma-dev"],
    ["openssl/", "crypto", "libssl-dev"],
    ["pcap/pcap.h", "pcap", "libpcap-dev"],
    ["popt.h", "popt", "libpopt-dev"],
    ["sys/capability.h", "cap", "libcap-dev"],
    ["zlib.h", "z", "zlib1g-dev"],
];

/// The packages that this machine has. A target is built again when another has come.
pub fn installed() -> Vec<&'static str> {
    let has = |[header, ..]: &[&str; 3]| Path::new("/usr/include").join(header).exists();
    LIBRARIES.into_iter().filter(has).map(|[.., package]| package).collect()
}

/// A clause on what the `log` of a build shows to be missing, and the first error that this does not explain.
pub fn missing_in(log: &str) -> (Option<String>, Option<&str>) {
    // The linker's last word, and make's, only follow another error.
    let is_an_error = |line: &&str| {
        line.contains("cannot find -l")
            || line.contains("error: ")
                && !line.contains("ld returned")
                && !line.contains("linker command failed")
    };
    let library_of = |line: &str| {
        let is_missing = |[header, library, _]: &[&str; 3]| {
            [
                format!("fatal error: {header}"),
                format!("fatal error: '{header}"),
                format!("cannot find -l{library}:"),
            ]
            .iter()
            .any(|words| format!("{line}:").contains(words))
        };
        LIBRARIES.into_iter().find(is_missing)
    };
    let errors = log.lines().filter(is_an_error);
    let missing = BTreeSet::from_iter(errors.clone().filter_map(library_of));
    let [headers, packages] =
        [0, 2].map(|column| Vec::from_iter(BTreeSet::from_iter(missing.iter().map(|it| it[column]))));
    let clause = format!("this machine lacks {}; install {}", headers.join(" and "), packages.join(" and "));
    ((!missing.is_empty()).then_some(clause), errors.into_iter().find(|line| library_of(line).is_none()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_library_that_is_known_explains_a_failed_build() {
        let log = "a.c:1:10: fatal error: fuse.h: No such file or directory\n/usr/bin/ld: cannot find -lcap: No such file\n\
                   collect2: error: ld returned 1 exit status\nmake: *** [a] Error 1\n";
        assert_eq!(
            missing_in(log),
            (
                Some(
                    "this machine lacks fuse.h and sys/capability.h; install libcap-dev and libfuse-dev"
                        .into()
                ),
                None
            )
        );
        for other in [
            "b.c:1:10: fatal error: fusse.h: No such file",
            "b.c:2:1: error: expected ';'",
            "ld: cannot find -lzstd",
        ] {
            assert_eq!(missing_in(&format!("{log}{other}")), (missing_in(log).0, Some(other)));
        }
        assert_eq!(missing_in("make: *** No rule to make target"), (None, None));
    }
}
