//! Gives the frames of a kernel's stack traces their files and lines.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::Write;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::path::Path;

use addr2line::Loader;
use object::{Object, ObjectSection, ObjectSymbol, SectionKind};

use super::Symbols;
use crate::child::memory_file;

/// `… name+0x1c/0x80 [module]`
pub struct Frame<'a> {
    pub function: &'a str,
    pub offset: u64,
    size: u64,
    module: Option<&'a str>,
}

impl<'a> Frame<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let (before, after) = line.trim_end().rsplit_once("+0x")?;
        let (offset, rest) = after.split_once("/0x")?;
        let (size, module) = match rest.split_once(" [") {
            // A build id may follow the name.
            Some((size, module)) => (size, module.split([' ', ']']).next()),
            None => (rest, None),
        };
        let number = |digits| u64::from_str_radix(digits, 16).ok();
        Some(Self {
            function: before.rsplit([' ', ':']).next()?,
            offset: number(offset)?,
            size: number(size)?,
            module,
        })
    }
}

/// What is needed of one ELF file.
pub(super) struct LineTables {
    lines: Loader,
    /// The addresses of the functions that were asked for. Static ones may share a name.
    functions: Vec<(String, Range<u64>)>,
}

impl LineTables {
    fn of_kernel(file: &Path, wanted: &[&str]) -> Option<Self> {
        let data = object::ReadCache::new(File::open(file).ok()?);
        let elf = object::File::parse(&data).ok()?;
        let functions = elf.symbols().filter_map(|symbol| {
            let name = symbol.name().ok().filter(|name| wanted.contains(name))?;
            Some((name.into(), symbol.address()..symbol.address().checked_add(symbol.size())?))
        });
        Some(Self { functions: functions.collect(), lines: Loader::new(file).ok()? })
    }

    /// Where a section of a module is taken to lie.
    pub fn start_of(section: object::SectionIndex) -> u64 {
        (section.0 as u64) << 32
    }

    /// Each section of a module starts at 0 until it is loaded. So this reads a copy in which they lie apart.
    pub fn of_module(file: &Path, wanted: &[&str]) -> Option<Self> {
        const SYMBOL_BYTES: usize = 24;
        const VALUE: Range<usize> = 8..16;
        let original = fs::read(file).ok()?;
        let (elf, mut moved) = (object::File::parse(&original[..]).ok()?, original.clone());
        let table = elf.section_by_name(".symtab")?.file_range()?.0 as usize;
        for symbol in elf.symbols() {
            let Some(section) = symbol.section_index() else { continue };
            if elf.section_by_index(section).ok()?.kind() == SectionKind::Text {
                let address = symbol.address().checked_add(Self::start_of(section))?;
                let entry = moved.get_mut(table + symbol.index().0 * SYMBOL_BYTES..)?;
                entry.get_mut(VALUE)?.copy_from_slice(&address.to_le_bytes());
            }
        }
        let mut copy = memory_file("module").ok()?;
        copy.write_all(&moved).ok()?;
        Self::of_kernel(format!("/proc/self/fd/{}", copy.as_raw_fd()).as_ref(), wanted)
    }

    /// Its file and line, and then those of each call that it was inlined at.
    fn places(&self, frame: &Frame, is_exact: bool) -> Option<Vec<(&str, u32)>> {
        let mut named: Vec<_> = self.functions.iter().filter(|(name, _)| name == frame.function).collect();
        if named.len() > 1 {
            // The kernel's size includes the padding after a function.
            named.retain(|(_, range)| {
                frame.size.checked_sub(range.end - range.start).is_some_and(|more| more < 64)
            });
        }
        let [(_, range)] = named[..] else { return None };
        // A caller's address is that of the instruction after its call.
        let address = range.start.checked_add(frame.offset.saturating_sub(u64::from(!is_exact)))?;
        Some(self.places_at(address)).filter(|places| !places.is_empty())
    }

    pub fn places_at(&self, address: u64) -> Vec<(&str, u32)> {
        let (Ok(mut frames), mut places) = (self.lines.find_frames(address), Vec::new()) else {
            return Vec::new();
        };
        while let Ok(Some(found)) = frames.next() {
            places.extend(found.location.and_then(|place| place.file.zip(place.line)));
        }
        places
    }
}

impl Symbols {
    /// `report`, with the place of each frame that can be found. A module that was loaded by hand may lie in `working_dir`.
    pub fn annotate(&self, report: &str, working_dir: &Path) -> String {
        let wanted: Vec<_> = report.lines().filter_map(Frame::parse).map(|frame| frame.function).collect();
        let mut opened = HashMap::new();
        let mut places_in = |line| {
            let frame = Frame::parse(line)?;
            let tables = opened.entry(frame.module).or_insert_with(|| match frame.module {
                Some(name) => LineTables::of_module(&self.module_file(name, working_dir)?, &wanted),
                None => {
                    LineTables::of_kernel(self.vmlinux.as_ref().filter(|_| self.is_vmlinux_certain)?, &wanted)
                }
            });
            let is_exact = line.contains(self.arch.reports.program_counter) || line.contains("WARNING: ");
            let places = tables.as_ref()?.places(&frame, is_exact)?;
            let shown: Vec<_> =
                places.iter().map(|(file, line)| format!("{}:{line}", self.shown(file))).collect();
            Some(format!("  at {}", shown.join(", inlined at ")))
        };
        report.lines().map(|line| format!("{line}{}\n", places_in(line).unwrap_or_default())).collect()
    }

    /// From the top of the kernel's tree, or of the module's folder.
    fn shown(&self, file: &str) -> String {
        let mut tops = self.module_folders.iter().chain([&self.source]);
        let below_top = tops.find_map(|top| Path::new(file).strip_prefix(top).ok());
        let mut parts: Vec<_> =
            below_top.unwrap_or(file.as_ref()).iter().filter(|part| *part != ".").collect();
        let is_top = |part: &&std::ffi::OsStr| {
            ["linux-headers-", "build_"].iter().any(|start| part.to_string_lossy().starts_with(start))
        };
        parts.drain(..parts.iter().rposition(is_top).map_or(0, |place| place + 1));
        std::path::PathBuf::from_iter(parts).display().to_string()
    }
}
