//! The command's standard output.

use std::fmt::Display;
use std::io::Write;

/// Prints a line. A reader that has gone is no reason to panic.
pub fn print(line: impl Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

pub fn is_under_github_actions() -> bool {
    std::env::var_os("GITHUB_ACTIONS").is_some_and(|value| value == "true")
}
