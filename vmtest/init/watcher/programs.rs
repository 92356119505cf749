//! Reads a BPF program from the memory of its loader, and from the kernel. The structures are those of `linux/bpf.h`.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use super::calls;
use crate::wire::{Bytes, LoadedProgram, Submitted};

const INSTRUCTION_BYTES: u32 = 8;
const FUNCTION_BYTES: u32 = 8;
const LINE_BYTES: u32 = 16;
/// Of one array, so that a message with three of them is not too long.
const MOST_BYTES: usize = 5 << 20;

/// As far as it is needed.
#[derive(Default)]
#[repr(C)]
struct ProgramInfo {
    _type_id_tag_and_length: [u32; 5],
    instruction_bytes: u32,
    _machine_code: u64,
    instructions: u64,
    _time_owner_and_maps: [u64; 3],
    name: [u8; 16],
    _device: [u64; 3],
    address_count: u32,
    length_count: u32,
    addresses: u64,
    lengths: u64,
    btf_id: u32,
    _function_bytes: u32,
    _functions: u64,
    _function_count: u32,
    line_count: u32,
    lines: u64,
    line_addresses: u64,
    line_address_count: u32,
    line_bytes: u32,
    line_address_bytes: u32,
    _tag_count: u32,
}

/// What `thread` is loading, whose `union bpf_attr` has so many `bytes` at that address. `None` if that has no lines.
pub fn submitted(thread: u32, address: u64, bytes: usize) -> Option<Submitted> {
    let mut attributes = [0; 108];
    if bytes < attributes.len() {
        return None;
    }
    let memory = File::open(format!("/proc/{thread}/mem")).ok()?;
    memory.read_exact_at(&mut attributes, address).ok()?;
    let number = |at: usize| attributes[at..].first_chunk().map_or(0, |bytes| u32::from_le_bytes(*bytes));
    let array = |pointer: usize, count: usize, size: u32| {
        let length = Some(number(count) as usize * size as usize).filter(|length| *length <= MOST_BYTES)?;
        let mut content = vec![0; length];
        memory.read_exact_at(&mut content, u64::from_le_bytes(*attributes[pointer..].first_chunk()?)).ok()?;
        Some(Bytes(content))
    };
    if number(104) == 0 || (number(76), number(92)) != (FUNCTION_BYTES, LINE_BYTES) {
        return None;
    }
    Some(Submitted {
        instructions: array(8, 4, INSTRUCTION_BYTES)?,
        functions: array(80, 88, FUNCTION_BYTES)?,
        lines: array(96, 104, LINE_BYTES)?,
    })
}

pub fn open(id: u32) -> io::Result<File> {
    const PROG_GET_FD_BY_ID: i64 = 13;
    calls::open_by_id(PROG_GET_FD_BY_ID, id)
}

pub fn describe(program: &File) -> io::Result<LoadedProgram> {
    let mut counts = ProgramInfo::default();
    // SAFETY: it has no pointers.
    unsafe { calls::describe(program, &mut counts) }?;
    let is_readable = (counts.line_count * LINE_BYTES).max(counts.instruction_bytes) as usize <= MOST_BYTES;
    let line_count = if is_readable { counts.line_count } else { 0 };
    let mut instructions = vec![0u8; if line_count > 0 { counts.instruction_bytes as usize } else { 0 }];
    let mut lines = vec![0u8; (line_count * LINE_BYTES) as usize];
    let mut line_addresses = vec![0u64; line_count.min(counts.line_address_count) as usize];
    let mut function_addresses = vec![0u64; counts.address_count as usize];
    let mut function_lengths = vec![0u32; counts.length_count as usize];
    let mut info = ProgramInfo {
        instruction_bytes: instructions.len() as u32,
        instructions: instructions.as_mut_ptr() as u64,
        address_count: counts.address_count,
        length_count: counts.length_count,
        addresses: function_addresses.as_mut_ptr() as u64,
        lengths: function_lengths.as_mut_ptr() as u64,
        line_count,
        lines: lines.as_mut_ptr() as u64,
        line_addresses: line_addresses.as_mut_ptr() as u64,
        line_address_count: line_addresses.len() as u32,
        line_bytes: LINE_BYTES,
        line_address_bytes: size_of::<u64>() as u32,
        ..ProgramInfo::default()
    };
    // SAFETY: each array has the length that stands beside it.
    unsafe { calls::describe(program, &mut info) }?;
    Ok(LoadedProgram {
        name: String::from_utf8_lossy(&counts.name).trim_end_matches('\0').into(),
        btf_id: counts.btf_id,
        instructions: Bytes(instructions),
        lines: Bytes(lines),
        line_addresses,
        function_addresses,
        function_lengths,
    })
}

pub fn btf(id: u32) -> io::Result<Bytes> {
    const BTF_GET_FD_BY_ID: i64 = 19;
    // A pointer, and a length in the lower half of a word.
    let (btf, mut info) = (calls::open_by_id(BTF_GET_FD_BY_ID, id)?, [0u64; 2]);
    // SAFETY: it has no pointer.
    unsafe { calls::describe(&btf, &mut info) }?;
    let mut data =
        vec![0u8; Some(info[1] as u32 as usize).filter(|length| *length <= 3 * MOST_BYTES).unwrap_or(0)];
    // SAFETY: the array has that length.
    unsafe { calls::describe(&btf, &mut [data.as_mut_ptr() as u64, data.len() as u64]) }?;
    Ok(Bytes(data))
}
