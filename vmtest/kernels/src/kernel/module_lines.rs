//! Where each statement of a module starts, from its DWARF.

use std::fs;
use std::path::{Path, PathBuf};

use addr2line::gimli::{self, DebugLine, DebugLineOffset, LittleEndian};
use object::{Object, ObjectSection, ObjectSymbol, RelocationTarget, SectionKind};

use super::Symbols;
use super::source_lines::LineTables;

#[derive(Clone)]
pub struct ModuleLines {
    /// As the kernel calls it.
    pub name: String,
    pub sections: Vec<SectionLines>,
}

#[derive(Clone)]
pub struct SectionLines {
    pub name: String,
    pub bytes: u64,
    pub statements: Vec<Statement>,
    /// The offsets of the instructions after whose fault the kernel goes on elsewhere, as in `unsafe_put_user`.
    pub may_fault: Vec<u64>,
}

#[derive(Clone)]
pub struct Statement {
    pub offset: u64,
    pub file: String,
    pub line: u32,
    /// The instruction there is its own. Otherwise the compiler has made nothing of it, or has moved that elsewhere.
    pub has_code: bool,
}

impl Symbols {
    /// Those of the user's own modules.
    pub fn module_lines(&self) -> Vec<ModuleLines> {
        let of = |file: &PathBuf| ModuleLines {
            name: file
                .file_name()
                .unwrap_or_default()
                .to_string_lossy()
                .split(".ko")
                .next()
                .unwrap_or_default()
                .replace('-', "_"),
            sections: self.sections_of(file).unwrap_or_default(),
        };
        self.own_modules.iter().map(of).collect()
    }

    fn sections_of(&self, file: &Path) -> Option<Vec<SectionLines>> {
        let (bytes, tables) = (fs::read(file).ok()?, LineTables::of_module(file, &[])?);
        let elf = object::File::parse(&bytes[..]).ok()?;
        let (rows, mut sections) = (statement_starts(&relocated_line_programs(&elf)?).ok()?, Vec::new());
        for section in elf.sections().filter(|section| section.kind() == SectionKind::Text) {
            let start = LineTables::start_of(section.index());
            let mut statements = Vec::new();
            for (address, unit_file, line) in
                rows.iter().filter(|(address, ..)| (start..start + section.size()).contains(address))
            {
                let Some(file) = unit_file.path(&elf).and_then(|path| self.users_file(&path)) else {
                    continue;
                };
                let is_it = |(path, number): &(&str, u32)| {
                    number == line && self.users_file(path.as_ref()).as_ref() == Some(&file)
                };
                let has_code = tables.places_at(*address).iter().any(is_it);
                statements.push(Statement { offset: address - start, file, line: *line, has_code });
            }
            sections.push(SectionLines {
                name: section.name().ok()?.into(),
                bytes: section.size(),
                statements,
                may_fault: may_fault_in(&elf, section.index()),
            });
        }
        Some(sections)
    }

    /// Where the user has the file that was compiled as `path`. `None` for the kernel's headers, and for what Kbuild has written.
    fn users_file(&self, path: &Path) -> Option<String> {
        let in_a_copy = |pair: &[PathBuf]| {
            let own = pair[0].join(path.strip_prefix(&pair[1]).unwrap_or(path));
            (own.starts_with(&pair[0]) && own.is_file()).then_some(own)
        };
        let is_source = path.extension() == Some("c".as_ref()) && !path.to_string_lossy().ends_with(".mod.c");
        let own = self.module_folders.chunks(2).find_map(in_a_copy).or(is_source.then(|| path.into()))?;
        Some(own.components().collect::<PathBuf>().display().to_string())
    }
}

fn may_fault_in(elf: &object::File, section: object::SectionIndex) -> Vec<u64> {
    let Some(table) = elf.section_by_name("__ex_table") else { return Vec::new() };
    // An entry starts with the instruction's place. Before Linux 5.16, those of arm64 were shorter.
    let entry_bytes = if table.relocations().any(|(offset, _)| offset == 8)
        && elf.architecture() == object::Architecture::Aarch64
    {
        8
    } else {
        12
    };
    let place = |(_, relocation): (u64, object::Relocation)| {
        let RelocationTarget::Symbol(index) = relocation.target() else { return None };
        let symbol = elf.symbol_by_index(index).ok().filter(|it| it.section_index() == Some(section))?;
        Some(symbol.address().wrapping_add_signed(relocation.addend()))
    };
    table.relocations().filter(|(offset, _)| offset % entry_bytes == 0).filter_map(place).collect()
}

/// A file as a table of lines names it.
struct UnitFile(Vec<Part>);

enum Part {
    Text(String),
    /// An offset in `.debug_line_str`.
    Elsewhere(usize),
}

impl UnitFile {
    fn path(&self, elf: &object::File) -> Option<PathBuf> {
        let texts = elf
            .section_by_name(".debug_line_str")
            .and_then(|section| section.uncompressed_data().ok())
            .unwrap_or_default();
        let text = |part: &Part| match part {
            Part::Text(text) => Some(text.clone()),
            Part::Elsewhere(offset) => {
                Some(String::from_utf8_lossy(texts.get(*offset..)?.split(|byte| *byte == 0).next()?).into())
            }
        };
        self.0.iter().map(text).collect()
    }
}

/// `.debug_line`, with each section of code at the address that [`LineTables`] gives it.
fn relocated_line_programs(elf: &object::File) -> Option<Vec<u8>> {
    let section = elf.section_by_name(".debug_line")?;
    let mut content = section.uncompressed_data().ok()?.into_owned();
    for (offset, relocation) in section.relocations() {
        let RelocationTarget::Symbol(index) = relocation.target() else { continue };
        let symbol = elf.symbol_by_index(index).ok()?;
        let value = (LineTables::start_of(symbol.section_index()?) + symbol.address())
            .wrapping_add_signed(relocation.addend());
        // An offset in another section has four bytes, and so loses that start.
        let bytes = usize::from(relocation.size() / 8);
        content
            .get_mut(offset as usize..)?
            .get_mut(..bytes)?
            .copy_from_slice(value.to_le_bytes().get(..bytes)?);
    }
    Some(content)
}

/// The address, the file and the line of each. The compiler drops the start of a statement that it has made unconditional.
fn statement_starts(programs: &[u8]) -> gimli::Result<Vec<(u64, UnitFile, u32)>> {
    let (mut offset, mut starts) = (0, Vec::new());
    while offset < programs.len() {
        let program =
            DebugLine::new(programs, LittleEndian).program(DebugLineOffset(offset), 8, None, None)?;
        offset +=
            usize::from(program.header().format().initial_length_size()) + program.header().unit_length();
        let mut rows = program.rows();
        while let Some((header, row)) = rows.next_row()? {
            let (Some(file), Some(line), true) =
                (row.file(header), row.line(), row.is_stmt() && !row.end_sequence())
            else {
                continue;
            };
            let parts =
                [header.directory(0), file.directory(header), Some(file.path_name())].into_iter().flatten();
            let parts = parts.filter_map(|part| match part {
                gimli::AttributeValue::String(text) => Some(Part::Text(text.to_string_lossy().into())),
                gimli::AttributeValue::DebugLineStrRef(offset) => Some(Part::Elsewhere(offset.0)),
                _ => None,
            });
            starts.push((row.address(), UnitFile(parts.collect()), line.get() as u32));
        }
    }
    Ok(starts)
}
