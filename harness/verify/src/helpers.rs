//! The names of the kernel's helpers, and the version of Linux that brought each. Their list has been closed since 6.2.

use libbpf_rs::libbpf_sys::API_HEADERS;

/// The number of the first helper of each version.
const FIRST: [(u32, &str); 23] = [
    (91, "5.0"),
    (93, "5.1"),
    (99, "5.2"),
    (109, "5.3"),
    (110, "5.4"),
    (111, "5.5"),
    (116, "5.6"),
    (119, "5.7"),
    (125, "5.8"),
    (136, "5.9"),
    (142, "5.10"),
    (156, "5.11"),
    (163, "5.12"),
    (164, "5.13"),
    (166, "5.14"),
    (169, "5.15"),
    (176, "5.16"),
    (180, "5.17"),
    (186, "5.18"),
    (194, "5.19"),
    (204, "6.0"),
    (208, "6.1"),
    (210, "6.2"),
];

/// As in `bpf_loop, which came with Linux 5.17`. `None` for a helper that is older than any kernel with BTF.
pub fn describe(number: u32) -> Option<String> {
    let (_, version) = FIRST.iter().rfind(|(first, _)| *first <= number)?;
    let (_, header) = API_HEADERS.iter().find(|(name, _)| *name == "bpf_helper_defs.h")?;
    let (declarations, _) = header.split_once(&format!(") = (void *) {number};"))?;
    let (name, _) = declarations.rsplit_once("(* const ")?.1.split_once(')')?;
    Some(format!("{name}, which came with Linux {version}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_helper_has_its_name_and_its_version() {
        assert_eq!(describe(189).as_deref(), Some("bpf_xdp_load_bytes, which came with Linux 5.18"));
        assert_eq!(describe(211).as_deref(), Some("bpf_cgrp_storage_delete, which came with Linux 6.2"));
        assert_eq!([1, 212].map(describe), [None, None]);
    }
}
