//! Adds records to an object's table of lines, as Documentation/bpf/btf.rst lays that out.
//!
//! The compiler leaves some instructions without a record, and they count towards the one before them. The kernel
//! keeps that record if any of them is alive, so a line that it has never seen would seem to have been verified.

use std::collections::{BTreeMap, BTreeSet};

use libbpf_rs::libbpf_sys::bpf_insn;
use object::{LittleEndian, Object, ObjectSection};

use super::flow::Flow;
use crate::annotated::elf::{self, File};
use crate::plain::Plain;

/// Where the headers of `.BTF` and `.BTF.ext` have these numbers.
const HEADER_LENGTH: usize = 4;
const STRINGS_OFFSET: usize = 16;
const LINES_OFFSET: usize = 16;
const LINES_LENGTH: usize = 20;
const INSTRUCTION_BYTES: usize = 8;
/// The offset of its instruction, its file, its text, and its line with its column.
const RECORD_BYTES: usize = 16;

fn word(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

fn bytes_of(words: impl IntoIterator<Item = usize>) -> Vec<u8> {
    words.into_iter().flat_map(|word| (word as u32).to_le_bytes()).collect()
}

/// `object`, with a record of line 0 wherever a basic block starts without one. `None` if it has no sound table.
pub fn with_a_record_for_each_block(object: &[u8]) -> Option<Vec<u8>> {
    let elf = File::parse(object).ok()?;
    let (types, section) = (elf.section_by_name(".BTF")?.data().ok()?, elf.section_by_name(".BTF.ext")?);
    let strings = types.get(word(types, HEADER_LENGTH)? + word(types, STRINGS_OFFSET)?..)?;
    let mut content = section.data().ok()?.to_vec();
    let header_bytes = word(&content, HEADER_LENGTH)?;
    let old =
        content.get(header_bytes + word(&content, LINES_OFFSET)?..)?.get(..word(&content, LINES_LENGTH)?)?;
    let mut rest = old.get(4..).filter(|_| word(old, 0) == Some(RECORD_BYTES))?;

    let mut new = bytes_of([RECORD_BYTES]);
    while !rest.is_empty() {
        let (name, count) = (word(rest, 0)?, word(rest, 4)?);
        let (records, later) = rest.get(8..)?.split_at_checked(count * RECORD_BYTES)?;
        let code =
            elf.section_by_name_bytes(strings.get(name..)?.split(|byte| *byte == 0).next()?)?.data().ok()?;
        let records = completed(records, code)?;
        new.extend(bytes_of([name, records.len() / RECORD_BYTES]).into_iter().chain(records));
        rest = later;
    }

    // The new table goes to the end of the section, and that to the end of the file.
    content.resize(content.len().next_multiple_of(4), 0);
    let place = bytes_of([content.len() - header_bytes, new.len()]);
    content.get_mut(LINES_OFFSET..LINES_LENGTH + 4)?.copy_from_slice(&place);
    content.extend(new);
    let (mut copy, start) = (object.to_vec(), object.len().next_multiple_of(8));
    let header = elf::header_in(&mut copy, &elf, section.index())?;
    header.sh_offset.set(LittleEndian, start as u64);
    header.sh_size.set(LittleEndian, content.len() as u64);
    copy.resize(start, 0);
    copy.extend(content);
    Some(copy)
}

/// The `records` of a section of `code`, and the new ones among them.
fn completed(records: &[u8], code: &[u8]) -> Option<Vec<u8>> {
    let mut starts = BTreeSet::new();
    for (at, bytes) in code.as_chunks::<INSTRUCTION_BYTES>().0.iter().enumerate() {
        let mut step = bpf_insn { code: bytes[0], ..bpf_insn::default() };
        (step.off, step.imm) = (i16::from_bytes(&bytes[2..4]), i32::from_bytes(&bytes[4..]));
        match Flow::of(&step, at) {
            Flow::Jump(to) | Flow::Branch(to) => starts.extend([to, at + 1]),
            Flow::Exit => starts.extend([at + 1]),
            Flow::Onwards | Flow::Call(_) => {}
        }
    }
    let mut all = BTreeMap::new();
    for record in records.chunks(RECORD_BYTES) {
        all.insert(word(record, 0)?, record.to_vec());
    }
    for offset in starts.range(..code.len() / INSTRUCTION_BYTES).map(|at| at * INSTRUCTION_BYTES) {
        if let Some((_, before)) = all.range(..offset).next_back() {
            let file = word(before, 4)?;
            all.entry(offset).or_insert(bytes_of([offset, file, 0, 0]));
        }
    }
    Some(all.into_values().flatten().collect())
}
