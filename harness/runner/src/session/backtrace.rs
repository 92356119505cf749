//! Names the frames of a test's stack, from their offsets in its agent's executable.

use std::fmt::Write;
use std::path::Path;

use addr2line::Loader;

use crate::plan::Plan;

/// The frames of the agent between which those of a test lie.
const INNERMOST: &str = "kernbed_agent::crash::";
const OUTERMOST: &str = "kernbed_agent::process::run";

/// The frames that only carry a panic, a thread or a call, by how their names start.
const MACHINERY: [&str; 10] = [
    "kernbed_agent::crash::",
    "kernbed_agent::process::",
    "std::panic",
    "std::sys::",
    "std::rt::",
    "std::thread::",
    "core::panic",
    "core::ops::function::",
    "alloc::boxed::Box<",
    "__rust",
];

struct Frame {
    name: String,
    /// Empty for the standard library and for C.
    place: String,
}

impl Frame {
    fn is_the_tests(&self) -> bool {
        let is_machinery = MACHINERY.iter().any(|start| self.name.trim_start_matches('<').starts_with(start));
        // `#[selftest]` calls the test from a closure in a static of this name.
        !self.name.is_empty() && !is_machinery && !self.name.contains("::TEST::")
    }
}

/// The function at `address`, after those that are inlined there.
fn frames_at(loader: &Loader, address: u64, root: &Path) -> Vec<Frame> {
    let demangled = |name: &str| addr2line::demangle_auto(name.into(), None).into_owned();
    let mut found = Vec::new();
    if let Ok(mut frames) = loader.find_frames(address) {
        while let Ok(Some(frame)) = frames.next() {
            let name = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            let place = frame.location.and_then(|place| place.file.zip(place.line));
            let place = place.filter(|(file, _)| !file.starts_with("/rustc")).map(|(file, line)| {
                let file = Path::new(file);
                format!("  at {}:{line}", file.strip_prefix(root).unwrap_or(file).display())
            });
            found
                .push(Frame { name: demangled(&name.unwrap_or_default()), place: place.unwrap_or_default() });
        }
    }
    // Line tables give a function only its bare name, and the table of symbols its whole path.
    let outer = found.pop();
    // What was inlined from the standard library says nothing.
    found.retain(|frame| !frame.place.is_empty());
    let symbol = loader.find_symbol(address).map(demangled);
    found.push(match outer {
        Some(outer) => Frame { name: symbol.unwrap_or(outer.name), place: outer.place },
        None => Frame { name: symbol.unwrap_or_default(), place: String::new() },
    });
    found
}

/// `frames` are as the protocol gives them.
pub fn render(frames: &[String], Plan { suite, agent, .. }: &Plan) -> String {
    let loader = Loader::new(&agent.path).ok();
    let mut named = Vec::new();
    for frame in frames {
        match frame.strip_prefix('+').and_then(|offset| u64::from_str_radix(offset, 16).ok()) {
            Some(offset) => {
                // A caller's address is that of the instruction after its call.
                let address = agent.image_start.wrapping_add(offset).wrapping_sub(1);
                named.extend(loader.iter().flat_map(|loader| frames_at(loader, address, &suite.root)));
            }
            None => named.push(Frame { name: frame.clone(), place: String::new() }),
        }
    }
    let start = named.iter().rposition(|frame| frame.name.starts_with(INNERMOST)).unwrap_or(0);
    let between = named[start..].iter().take_while(|frame| !frame.name.starts_with(OUTERMOST));
    let mut text = String::new();
    for Frame { name, place } in between.filter(|frame| frame.is_the_tests()) {
        let _ = writeln!(text, "  {name}{place}");
    }
    if text.is_empty() { text } else { format!("backtrace:\n{text}") }
}
