//! Where in a kernel the compiler has put the code of some lines of its source.

use std::fs::File;
use std::ops::{Range, RangeInclusive};
use std::path::Path;

use addr2line::Loader;
use object::{Object, ObjectSymbol, SymbolKind};

use super::Symbols;

/// The code of a function is in its own symbol, or in those of its callers.
pub struct CodeMap {
    pub symbol: String,
    pub path: String,
    /// Like every address here, it counts from `_stext`.
    pub start: u64,
    /// In the order of their addresses.
    pub stretches: Vec<Stretch>,
}

/// Instructions that come from one line, or from what has been inlined there.
pub struct Stretch {
    pub addresses: Range<u64>,
    pub line: u32,
}

/// A file of the tree, and the lines of a function there.
type Function<'a> = (&'a str, RangeInclusive<u32>);

impl Symbols {
    /// Those of the symbol `name`, from `_stext`.
    pub fn addresses_of(&self, name: &str) -> Option<Range<u64>> {
        let data = object::ReadCache::new(File::open(self.vmlinux.as_ref()?).ok()?);
        let elf = object::File::parse(&data).ok()?;
        let symbol = elf.symbol_by_name(name)?;
        let start = symbol.address().checked_sub(elf.symbol_by_name("_stext")?.address())?;
        Some(start..start + symbol.size())
    }

    /// For each of `functions`, a map of each symbol that has its code. `None` if the kernel has no table of lines.
    pub fn code_of(&self, functions: &[Function]) -> Option<Vec<Vec<CodeMap>>> {
        let vmlinux = self.vmlinux.as_ref().filter(|_| self.is_vmlinux_certain)?;
        let data = object::ReadCache::new(File::open(vmlinux).ok()?);
        let (elf, lines) = (object::File::parse(&data).ok()?, Loader::new(vmlinux).ok()?);
        let [start, end] = ["_stext", "_etext"].map(|name| elf.symbol_by_name(name).map(|it| it.address()));
        let mut symbols =
            Vec::from_iter(elf.symbols().filter(|it| it.kind() == SymbolKind::Text && it.size() > 0));
        symbols.sort_by_key(ObjectSymbol::address);

        let mut places = vec![Vec::new(); functions.len()];
        let mut rows = lines.find_location_range(start?, end?).ok()?.peekable();
        rows.peek()?;
        for (address, _, location) in rows {
            let owners = functions
                .iter()
                .zip(&mut places)
                .filter(|(function, _)| line_in(function, &location).is_some());
            for (_, places) in owners {
                places.extend(symbols.partition_point(|symbol| symbol.address() <= address).checked_sub(1));
                places.dedup();
            }
        }
        let map = |function: &Function, place: usize| {
            let symbol = &symbols[place];
            let mut stretches = Vec::new();
            for (address, len, _) in
                lines.find_location_range(symbol.address(), symbol.address() + symbol.size()).ok()?
            {
                let (mut frames, offset) = (lines.find_frames(address).ok()?, address.checked_sub(start?)?);
                let mut frames = std::iter::from_fn(|| frames.next().ok().flatten());
                let line = frames.find_map(|frame| line_in(function, &frame.location?));
                stretches.extend(line.map(|line| Stretch { addresses: offset..offset + len, line }));
            }
            stretches.sort_by_key(|stretch| stretch.addresses.start);
            let (symbol, start) = (symbol.name().ok()?.into(), symbol.address().checked_sub(start?)?);
            Some(CodeMap { symbol, path: function.0.into(), start, stretches })
        };
        let of_function = |(function, places): (_, Vec<_>)| {
            places.into_iter().filter_map(|place| map(function, place)).collect()
        };
        Some(functions.iter().zip(places).map(of_function).collect())
    }
}

fn line_in((path, lines): &Function, location: &addr2line::Location) -> Option<u32> {
    location.line.filter(|line| {
        lines.contains(line)
            && location.file.is_some_and(|file| file.ends_with(path) && Path::new(file).ends_with(path))
    })
}
