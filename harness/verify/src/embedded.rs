//! The BPF objects inside an executable or a library, as its skeletons hold them.

use object::elf::{EM_BPF, FileHeader64};
use object::read::elf::{FileHeader, SectionHeader};
use object::{LittleEndian, Object, ObjectSection};

type Header = FileHeader64<LittleEndian>;

/// There are none in a file that is itself such an object, or that is no ELF file.
pub fn objects_in(file: &[u8]) -> Vec<Vec<u8>> {
    if !file.starts_with(b"\x7fELF") || object_at(file).is_some() {
        return Vec::new();
    }
    let mut objects =
        Vec::from_iter(memchr::memmem::find_iter(file, b"\x7fELF").filter_map(|at| object_at(&file[at..])));
    objects.retain(|bytes| has_a_program(bytes));
    objects.dedup();
    objects
}

/// The object that `bytes` start with, if they do.
fn object_at(bytes: &[u8]) -> Option<Vec<u8>> {
    // A skeleton has it as a text, with no alignment.
    let start = bytes.get(..size_of::<Header>())?.to_vec();
    let header = Header::parse(&start[..]).ok().filter(|header| header.e_machine(LittleEndian) == EM_BPF)?;
    let table_bytes = u64::from(header.e_shnum(LittleEndian)) * u64::from(header.e_shentsize(LittleEndian));
    let with_table = bytes.get(..header.e_shoff(LittleEndian).checked_add(table_bytes)? as usize)?.to_vec();
    let sections = header.section_headers(LittleEndian, &with_table[..]).ok()?;
    let ends = sections
        .iter()
        .filter_map(|section| section.file_range(LittleEndian))
        .map(|(at, len)| at.saturating_add(len));
    Some(bytes.get(..ends.fold(with_table.len() as u64, u64::max) as usize)?.to_vec())
}

fn has_a_program(bytes: &[u8]) -> bool {
    let is_of_programs = |section: object::Section| {
        section.kind() == object::SectionKind::Text && section.size() > 0 && section.name() != Ok(".text")
    };
    object::File::parse(bytes).is_ok_and(|elf| elf.sections().any(is_of_programs))
}
