//! Small changes to a copy of an object's file, for what libbpf has no call.

use object::LittleEndian;
use object::elf::{SectionHeader64, Sym64};
use object::read::elf::{ElfFile64, FileHeader};
use object::{Object, ObjectSection, ObjectSymbol, SectionIndex, pod};

pub type File<'a> = ElfFile64<'a, LittleEndian>;

/// The header of a section of `elf`, in `copy`.
pub fn header_in<'a>(
    copy: &'a mut [u8],
    elf: &File,
    section: SectionIndex,
) -> Option<&'a mut SectionHeader64<LittleEndian>> {
    let table = copy.get_mut(elf.elf_header().e_shoff(LittleEndian) as usize..)?;
    pod::slice_from_bytes_mut(table, section.0 + 1).ok()?.0.last_mut()
}

/// The content of a section, in `copy`.
pub fn content_in<'a, 'b>(copy: &'a mut [u8], section: &impl ObjectSection<'b>) -> Option<&'a mut [u8]> {
    let (start, len) = section.file_range()?;
    copy.get_mut(start as usize..)?.get_mut(..len as usize)
}

/// `object`, in which the undefined symbol `name` is weak. `None` if it has no such symbol that is strong.
pub fn with_weak_symbol(object: &[u8], name: &str) -> Option<Vec<u8>> {
    const INFO: usize = std::mem::offset_of!(Sym64<LittleEndian>, st_info);
    let (elf, mut copy) = (File::parse(object).ok()?, object.to_vec());
    let symbol = elf.symbol_by_name(name).filter(|symbol| symbol.is_undefined() && !symbol.is_weak())?;
    let table = content_in(&mut copy, &elf.section_by_name(".symtab")?)?;
    let info = table.get_mut(symbol.index().0 * size_of::<Sym64<LittleEndian>>() + INFO)?;
    *info = *info & 0x0f | 0x20;
    Some(copy)
}

/// `object`, whose tables of programs and of maps start empty. `None` if they do anyway.
pub fn with_empty_tables(object: &[u8]) -> Option<Vec<u8>> {
    let (elf, mut copy) = (File::parse(object).ok()?, object.to_vec());
    header_in(&mut copy, &elf, elf.section_by_name(".rel.maps")?.index())?.sh_size.set(LittleEndian, 0);
    Some(copy)
}
