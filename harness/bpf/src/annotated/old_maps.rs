//! Maps in a section called `maps`, as aya and libbpf before 1.0 define them.
//!
//! Today's libbpf refuses that section. So the maps are made here, and it gets an object whose instructions have
//! their descriptors already.

use std::os::fd::{AsFd, AsRawFd};

use libbpf_rs::libbpf_sys::{BPF_PSEUDO_MAP_FD, bpf_map_create_opts};
use libbpf_rs::{MapHandle, MapType};
use object::elf::Rel64;
use object::read::elf::SectionHeader;
use object::{LittleEndian, Object, ObjectSection, ObjectSymbol, SectionKind, SymbolIndex, SymbolKind, pod};

use super::elf::{self, File};
use super::stand_ins;

const SECTION: &str = "maps";

pub struct OldMap {
    pub name: String,
    /// In its section.
    offset: u64,
    /// Its type, the sizes of its key and its value, its entries and its flags.
    definition: [u32; 5],
    /// `None` until it has been tried.
    pub made: Option<libbpf_rs::Result<MapHandle>>,
}

pub fn defined_in(object: &[u8]) -> Vec<OldMap> {
    let Ok(elf) = File::parse(object) else { return Vec::new() };
    let Some(section) = elf.section_by_name(SECTION) else { return Vec::new() };
    let symbols = elf
        .symbols()
        .filter(|it| it.section_index() == Some(section.index()) && it.kind() != SymbolKind::Section);
    let maps = symbols.filter_map(|symbol| {
        let (words, _) = section.data_range(symbol.address(), symbol.size()).ok()??.as_chunks::<4>();
        // The oldest definitions end before the flags.
        let definition =
            std::array::from_fn(|place| words.get(place).map_or(0, |word| u32::from_le_bytes(*word)));
        Some(OldMap { name: symbol.name().ok()?.into(), offset: symbol.address(), definition, made: None })
    });
    maps.collect()
}

impl OldMap {
    pub fn make(&mut self) {
        let [kind, key, value, entries, map_flags] = self.definition;
        let kind = MapType::from(kind);
        let entries = if entries == 0 { stand_ins::entries_for(kind).unwrap_or(0) } else { entries };
        // libbpf would have counted the CPUs, which means nothing to the verifier.
        let entries = if kind == MapType::PerfEventArray { entries.max(1) } else { entries };
        let options = bpf_map_create_opts {
            sz: size_of::<bpf_map_create_opts>() as _,
            map_flags,
            ..Default::default()
        };
        self.made = Some(MapHandle::create(kind, None::<&str>, key, value, entries, &options));
    }

    fn descriptor(&self) -> i32 {
        self.made.iter().flatten().next().map_or(-1, |map| map.as_fd().as_raw_fd())
    }
}

/// `object` for libbpf, if it has such `maps`.
pub fn linked_into(object: &[u8], maps: &[OldMap]) -> Option<Vec<u8>> {
    let elf = File::parse(object).ok()?;
    let (section, mut copy) = (elf.section_by_name(SECTION)?, object.to_vec());
    for table in elf.sections() {
        let header = table.elf_section_header();
        let Some((entries, _)) = header.rel(LittleEndian, object).ok()? else { continue };
        let code = elf.section_by_index(header.info_link(LittleEndian)).ok()?;
        let mut kept: Vec<Rel64<LittleEndian>> = Vec::new();
        for entry in entries {
            let symbol = elf.symbol_by_index(SymbolIndex(entry.r_sym(LittleEndian) as usize)).ok()?;
            if code.kind() == SectionKind::Text && symbol.section_index() == Some(section.index()) {
                let place = entry.r_offset.get(LittleEndian) as usize;
                link(
                    elf::content_in(&mut copy, &code)?.get_mut(place..)?.first_chunk_mut()?,
                    symbol.address(),
                    maps,
                )?;
            } else {
                kept.push(*entry);
            }
        }
        let kept = pod::bytes_of_slice(&kept);
        elf::content_in(&mut copy, &table)?.get_mut(..kept.len())?.copy_from_slice(kept);
        elf::header_in(&mut copy, &elf, table.index())?.sh_size.set(LittleEndian, kept.len() as u64);
    }
    // Without the first letter of its name, libbpf passes over the section. The BTF names it too.
    let name = &mut elf::header_in(&mut copy, &elf, section.index())?.sh_name;
    name.set(LittleEndian, name.get(LittleEndian) + 1);
    if let Some(types) = elf.section_by_name(".BTF").and_then(|types| elf::content_in(&mut copy, &types))
        && let Some(place) = memchr::memmem::rfind(types, b"\0maps\0")
    {
        types[place..][..5].copy_from_slice(b"\0aps\0");
    }
    Some(copy)
}

/// Has an `instruction`, which adds its own number to a symbol's `address`, load the map that lies there.
fn link(instruction: &mut [u8; 8], address: u64, maps: &[OldMap]) -> Option<()> {
    let offset = address + u64::from(u32::from_le_bytes(*instruction.last_chunk()?));
    let map = maps.iter().find(|map| map.offset == offset)?;
    instruction[1] = instruction[1] & 0x0f | (BPF_PSEUDO_MAP_FD as u8) << 4;
    instruction[4..].copy_from_slice(&map.descriptor().to_le_bytes());
    Some(())
}
