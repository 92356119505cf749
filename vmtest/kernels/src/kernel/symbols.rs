//! Gives the frames of a kernel's stack traces their files and lines, from its `vmlinux`.

use std::fs::File;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use object::{Object, ObjectSymbol};

use super::Kernel;
use crate::arch::Arch;

/// Where a kernel's debugging information is. It is read only for a report.
#[derive(Clone, Debug)]
pub struct Symbols {
    file: PathBuf,
    /// Paths are shown from here.
    source: PathBuf,
    arch: &'static Arch,
}

impl Kernel {
    /// Only for a kernel that we built, as a `vmlinux` in someone's tree may be that of a later build.
    pub fn line_tables(&self) -> Option<Symbols> {
        let (source, _) = self.record.built_from.clone()?;
        Some(Symbols { file: self.symbols()?, source, arch: self.arch() })
    }
}

/// The function, offset and size in `… name+0x1c/0x80`. A module's frame, which goes on, gives none.
fn frame(line: &str) -> Option<(&str, u64, u64)> {
    let (before, after) = line.trim_end().rsplit_once("+0x")?;
    let (offset, size) = after.split_once("/0x")?;
    let number = |digits| u64::from_str_radix(digits, 16).ok();
    Some((before.rsplit([' ', ':']).next()?, number(offset)?, number(size)?))
}

impl Symbols {
    /// `report`, with the place of each frame that can be found.
    pub fn annotate(&self, report: &str) -> String {
        self.try_annotate(report).unwrap_or_else(|| report.to_owned())
    }

    fn try_annotate(&self, report: &str) -> Option<String> {
        let names: Vec<_> = report.lines().filter_map(frame).map(|(name, ..)| name.as_bytes()).collect();
        let data = object::ReadCache::new(File::open(&self.file).ok().filter(|_| !names.is_empty())?);
        let (elf, lines) = (object::File::parse(&data).ok()?, Loader::new(&self.file).ok()?);
        let wanted: Vec<_> = elf
            .symbols()
            .filter(|symbol| symbol.name_bytes().is_ok_and(|name| names.contains(&name)))
            .collect();

        let places = |line: &str| {
            let (name, offset, size) = frame(line)?;
            // Static functions may share a name. The kernel's size includes the padding after one.
            let mut named: Vec<_> = wanted.iter().filter(|symbol| symbol.name() == Ok(name)).collect();
            if named.len() > 1 {
                named.retain(|symbol| (symbol.size()..symbol.size() + 64).contains(&size));
            }
            let [symbol] = named[..] else { return None };
            // A caller's address is that of the instruction after its call.
            let is_exact =
                offset == 0 || line.contains(self.arch.reports.program_counter) || line.contains("WARNING: ");
            let (mut frames, mut places) =
                (lines.find_frames(symbol.address() + offset - u64::from(!is_exact)).ok()?, Vec::new());
            while let Ok(Some(found)) = frames.next() {
                places.extend(found.location.and_then(|place| {
                    Some(format!("{}:{}", self.shown(place.file?).display(), place.line?))
                }));
            }
            Some(places).filter(|places| !places.is_empty())
        };
        let annotated = report.lines().map(|line| {
            places(line).map_or(format!("{line}\n"), |places| {
                format!("{line}  at {}\n", places.join(", inlined at "))
            })
        });
        Some(annotated.collect())
    }

    fn shown<'a>(&self, file: &'a str) -> &'a Path {
        Path::new(file).strip_prefix(&self.source).unwrap_or(Path::new(file))
    }
}
