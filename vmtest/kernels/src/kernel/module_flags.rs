//! Finds the variables that a module's Makefile would hand to the kernel's make, which kernbed calls in its place.

use std::path::Path;
use std::process::Command;

use crate::child;

/// These say where the module is, or which kernel and compiler it is for.
const CHOSEN_HERE: [&str; 11] =
    ["ARCH", "CC", "CROSS_COMPILE", "KERNELRELEASE", "LD", "LLVM", "M", "O", "PWD", "SUBDIRS", "V"];

/// The names and values, for the Makefile in `dir`. One that is only for Kbuild has no rule to run, and gives none.
pub fn of_makefile(dir: &Path) -> Vec<(String, String)> {
    let mut make = Command::new("make");
    // Even a dry run takes a line that has `$(MAKE)`. `exec` keeps it from going on, as to an `insmod`.
    make.args(["--dry-run", "MAKE=exec true"]).current_dir(dir).env("PWD", dir).env_remove("MAKEFLAGS");
    let release = std::fs::read_to_string("/proc/sys/kernel/osrelease").unwrap_or_default();
    variables_in(&child::run(make, || {}).unwrap_or_default(), release.trim())
}

/// A value with the `hosts_release` is for the wrong kernel.
fn variables_in(commands: &str, hosts_release: &str) -> Vec<(String, String)> {
    let commands = commands.replace("\\\n", " ");
    let builds_a_module = |words: &Vec<String>| words.iter().any(|word| word.starts_with("M="));
    let words = commands.lines().filter_map(shlex::split).find(builds_a_module).unwrap_or_default();
    let is_handed_on = |(name, value): &(&str, &str)| {
        let is_a_name = name.starts_with(char::is_alphabetic)
            && name.chars().all(|letter| letter.is_alphanumeric() || "_-.".contains(letter));
        is_a_name && !CHOSEN_HERE.contains(name) && !value.is_empty() && !value.contains(hosts_release)
    };
    let assignments = words.iter().filter_map(|word| word.split_once('='));
    assignments.filter(is_handed_on).map(|(name, value)| (name.into(), value.into())).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_modules_own_variables_are_handed_on() {
        let commands = "echo A=1\nmake -C /lib/modules/6.1.0/build M=/m ARCH=arm --jobs=2 KVER=6.1.0 EMPTY= \\\n\
            KCFLAGS='-DV=2 -O1' CONFIG_TOY=m modules\n";
        let expected = [("KCFLAGS", "-DV=2 -O1"), ("CONFIG_TOY", "m")];
        assert_eq!(
            super::variables_in(commands, "6.1.0"),
            expected.map(|(name, value)| (name.into(), value.into()))
        );
    }
}
