//! The symbols of the running kernel and its modules, from `/proc/kallsyms`.
//!
//! Each call reads the list afresh.

use std::fs::File;
use std::io::{ErrorKind, Read};
use std::ops::ControlFlow;

use kernbed_agent::{During, Error, Result};

/// The name of the function by which the kernel enters a system call: `"getpgid"` gives `__x64_sys_getpgid` on
/// x86-64, and `__arm64_sys_getpgid` on arm64.
pub fn syscall_entry(name: &str) -> String {
    format!("{}{name}", crate::arch::THIS.syscall_prefix)
}

/// The address of the first symbol that has this name. It is an error if the kernel hides that.
#[track_caller]
pub fn address_of(name: &str) -> Result<Option<u64>> {
    match find(name)? {
        Some(0) => Err(Error::msg(format_args!(
            "the kernel gives 0 for {name}; addresses need CAP_SYSLOG and kernel.kptr_restrict below 2"
        ))),
        found => Ok(found),
    }
}

#[track_caller]
pub(crate) fn find(name: &str) -> Result<Option<u64>> {
    let mut found = None;
    // A line is `ADDRESS TYPE NAME`, then a tab and the module if there is one.
    let needle = format!(" {name}");
    let finder = memchr::memmem::Finder::new(&needle);
    read(|lines| {
        let line_at = |at| &lines[memchr::memrchr(b'\n', &lines[..at]).map_or(0, |end| end + 1)..];
        found = finder
            .find_iter(lines)
            .filter_map(|at| parse(line_at(at)))
            .find(|symbol| symbol.1 == name)
            .map(|symbol| symbol.0);
        if found.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    })?;
    Ok(found)
}

/// The name of the last symbol at or before `address`, and how far into it the address is.
#[track_caller]
pub fn symbol_at(address: u64) -> Result<Option<(String, u64)>> {
    let mut best: Option<(u64, String)> = None;
    read(|lines| {
        let starts = memchr::memchr_iter(b'\n', lines).map(|end| end + 1);
        for (start, name) in [0].into_iter().chain(starts).filter_map(|start| parse(&lines[start..])) {
            if (1..=address).contains(&start) && best.as_ref().is_none_or(|(best, _)| start > *best) {
                let (best, text) = best.get_or_insert_default();
                *best = start;
                text.replace_range(.., name);
            }
        }
        ControlFlow::Continue(())
    })?;
    Ok(best.map(|(start, name)| (name, address - start)))
}

/// The address and the name in the line that `text` starts with.
fn parse(text: &[u8]) -> Option<(u64, &str)> {
    let (address, rest) =
        str::from_utf8(&text[..memchr::memchr2(b'\n', b'\t', text)?]).ok()?.split_once(' ')?;
    Some((u64::from_str_radix(address, 16).ok()?, rest.get(2..)?))
}

/// Hands the list to `take`, whole lines at a time, as the kernel is slow to print it all.
#[track_caller]
fn read(mut take: impl FnMut(&[u8]) -> ControlFlow<()>) -> Result<()> {
    let mut file = match File::open("/proc/kallsyms") {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(()),
        file => file.during("opening /proc/kallsyms")?,
    };
    let mut held = Vec::new();
    while file.by_ref().take(256 << 10).read_to_end(&mut held).during("reading /proc/kallsyms")? > 0 {
        let whole = memchr::memrchr(b'\n', &held).map_or(0, |end| end + 1);
        if take(&held[..whole]).is_break() {
            break;
        }
        held.drain(..whole);
    }
    Ok(())
}
