//! Adds records to an object's table of lines, as Documentation/bpf/btf.rst lays that out.
//!
//! The compiler leaves some instructions without a record, and they count towards the one before them. The kernel
//! keeps that record if any of them is alive, so a line that it has never seen would seem to have been verified.

use std::collections::{BTreeMap, BTreeSet};

use libbpf_rs::libbpf_sys::{bpf_insn, bpf_line_info};
use object::{LittleEndian, Object, ObjectSection};

use super::flow::Flow;
use crate::annotated::elf::{self, File};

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
        let records = completed(records, code);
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
fn completed(records: &[u8], code: &[u8]) -> Vec<u8> {
    let step = |&[code, _, a, b, c, d, e, f]: &[u8; INSTRUCTION_BYTES]| bpf_insn {
        code,
        off: i16::from_le_bytes([a, b]),
        imm: i32::from_le_bytes([c, d, e, f]),
        ..bpf_insn::default()
    };
    let record = |bytes: &[u8]| {
        let [insn_off, file_name_off, line_off, line_col] =
            [0, 4, 8, 12].map(|at| word(bytes, at).unwrap_or(0) as u32);
        bpf_line_info { insn_off, file_name_off, line_off, line_col }
    };
    let mut records = Vec::from_iter(records.chunks(RECORD_BYTES).map(record));
    complete(&mut records, &Vec::from_iter(code.as_chunks().0.iter().map(step)), INSTRUCTION_BYTES as u32);
    let words = records.iter().flat_map(|it| [it.insn_off, it.file_name_off, it.line_off, it.line_col]);
    words.flat_map(u32::to_le_bytes).collect()
}

/// Adds the new `records`, in whose offsets one instruction counts as this `unit`.
pub fn complete(records: &mut Vec<bpf_line_info>, code: &[bpf_insn], unit: u32) {
    let mut starts = BTreeSet::new();
    for (at, step) in code.iter().enumerate() {
        match Flow::of(step, at) {
            Flow::Jump(to) | Flow::Branch(to) => starts.extend([to, at + 1]),
            Flow::Exit => starts.extend([at + 1]),
            Flow::Onwards | Flow::Call(_) => {}
        }
    }
    let mut all = BTreeMap::from_iter(records.iter().map(|record| (record.insn_off, *record)));
    for insn_off in starts.range(..code.len()).map(|at| *at as u32 * unit) {
        if let Some((_, &bpf_line_info { file_name_off, .. })) = all.range(..insn_off).next_back() {
            all.entry(insn_off).or_insert(bpf_line_info {
                insn_off,
                file_name_off,
                ..bpf_line_info::default()
            });
        }
    }
    *records = all.into_values().collect();
}
