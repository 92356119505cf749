//! Names the frames of a test's stack, from their offsets in the binary that we share with it.

use std::ffi::c_void;
use std::fmt::Write;
use std::path::Path;

use crate::sys;

/// The frames that only carry a panic or a call, by how their names start.
const MACHINERY: [&str; 10] = [
    "backtrace::",
    "kernbed::agent::",
    "std::panic",
    "std::sys::",
    "std::rt::",
    "core::panic",
    "core::ops::function::",
    "alloc::boxed::Box<",
    "__rust",
    "rust_",
];

pub fn render(frames: &[&str], root: &Path) -> String {
    let mut lines: Vec<(String, String)> = Vec::new();
    for frame in frames {
        match frame.strip_prefix('+').and_then(|offset| usize::from_str_radix(offset, 16).ok()) {
            Some(offset) => ::backtrace::resolve(sys::own_base().wrapping_add(offset) as *mut c_void, |symbol| {
                let file = symbol.filename().map(|file| file.strip_prefix(root).unwrap_or(file)).filter(|file| !file.starts_with("/rustc"));
                let place = file.zip(symbol.lineno()).map(|(file, line)| format!("  at {}:{line}", file.display()));
                lines.push((symbol.name().map_or("?".into(), |name| format!("{name:#}")), place.unwrap_or_default()));
            }),
            None => lines.push(((*frame).to_owned(), String::new())),
        }
    }
    let own = lines.iter().take_while(|(name, _)| !name.starts_with("kernbed::agent::process::run"));
    let is_machinery = |name: &str| MACHINERY.iter().any(|start| name.trim_start_matches('<').starts_with(start));
    let mut text = String::new();
    for (name, place) in own.filter(|(name, _)| !name.is_empty() && !is_machinery(name) && !name.contains("::TEST::")) {
        let _ = writeln!(text, "  {name}{place}");
    }
    if text.is_empty() { text } else { format!("backtrace:\n{text}") }
}
