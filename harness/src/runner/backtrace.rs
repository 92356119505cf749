//! Names the frames of a test's stack, from their offsets in the binary that we share with it.

use std::ffi::c_void;
use std::fmt::Write;
use std::path::Path;

use crate::sys;

/// The frames that only carry a panic, a thread or a call, by how their names start.
const MACHINERY: [&str; 9] = [
    "kernbed::agent::",
    "std::panic",
    "std::sys::",
    "std::rt::",
    "std::thread::",
    "core::panic",
    "core::ops::function::",
    "alloc::boxed::Box<",
    "__rust",
];

#[derive(Default)]
struct Frame {
    name: String,
    /// Empty for the standard library and for C.
    place: String,
}

fn resolve(frames: &[&str], root: &Path) -> Vec<Frame> {
    let mut named = Vec::new();
    for frame in frames {
        let Some(offset) = frame.strip_prefix('+').and_then(|offset| usize::from_str_radix(offset, 16).ok())
        else {
            named.push(Frame { name: (*frame).to_owned(), ..Frame::default() });
            continue;
        };
        ::backtrace::resolve(sys::own_base().wrapping_add(offset) as *mut c_void, |symbol| {
            let name = symbol.name().map_or("?".into(), |name| format!("{name:#}"));
            match symbol.filename().zip(symbol.lineno()) {
                Some((file, line)) if !file.starts_with("/rustc") => {
                    let place = format!("  at {}:{line}", file.strip_prefix(root).unwrap_or(file).display());
                    named.push(Frame { name, place });
                }
                // What was inlined from the standard library has a bare name, and says nothing.
                Some(_)
                    if !["std::", "core::", "alloc::", "<"].iter().any(|start| name.starts_with(start)) => {}
                _ => named.push(Frame { name, ..Frame::default() }),
            }
        });
    }
    named
}

pub fn render(frames: &[&str], root: &Path) -> String {
    let frames = resolve(frames, root);
    let start =
        frames.iter().rposition(|frame| frame.name.starts_with("kernbed::agent::crash::")).unwrap_or(0);
    let own =
        frames[start..].iter().take_while(|frame| !frame.name.starts_with("kernbed::agent::process::run"));
    let is_machinery =
        |name: &str| MACHINERY.iter().any(|start| name.trim_start_matches('<').starts_with(start));
    let mut text = String::new();
    for Frame { name, place } in own.filter(|frame| {
        !frame.name.is_empty() && !is_machinery(&frame.name) && !frame.name.contains("::TEST::")
    }) {
        let _ = writeln!(text, "  {name}{place}");
    }
    if text.is_empty() { text } else { format!("backtrace:\n{text}") }
}
