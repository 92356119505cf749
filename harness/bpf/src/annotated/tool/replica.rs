//! A copy of a program that another process is about to load, with that process's maps. Loading it gives the log that
//! the other has not asked for.

use std::collections::HashMap;
use std::fs::{self, File};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::FileExt;

use kernbed_agent::{Error, Result};
use libbpf_rs::libbpf_sys::{
    BPF_CALL, BPF_DW, BPF_JMP, BPF_LD, BPF_PROG_LOAD, BPF_PSEUDO_BTF_ID, BPF_PSEUDO_KFUNC_CALL,
    BPF_PSEUDO_MAP_FD, BPF_PSEUDO_MAP_IDX, BPF_PSEUDO_MAP_IDX_VALUE, BPF_PSEUDO_MAP_VALUE, bpf_insn,
    bpf_line_info,
};
use rustix::process::{Pid, PidfdFlags, PidfdGetfdFlags, pidfd_getfd, pidfd_open};

use crate::annotated::libbpf::{SourceLine, Types};
use crate::annotated::real::line_table;
use crate::sys;

const LOG_BYTES: usize = 32 << 20;
/// Of one array.
const MOST_BYTES: usize = 16 << 20;

/// The part of `union bpf_attr` that loads a program, but for its signature.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Attributes {
    _kind: u32,
    instruction_count: u32,
    instructions: u64,
    licence: u64,
    log_level: u32,
    log_bytes: u32,
    log: u64,
    _version: u32,
    _flags: u32,
    name: [u8; 16],
    _interface_and_attach_type: [u32; 2],
    btf: u32,
    function_bytes: u32,
    functions: u64,
    function_count: u32,
    line_bytes: u32,
    lines: u64,
    line_count: u32,
    _target: u32,
    owner_of_target: u32,
    relocation_count: u32,
    descriptors: u64,
    relocations: u64,
    relocation_bytes: u32,
    _log_length: u32,
    token: u32,
    descriptor_count: u32,
}

pub struct Replica {
    attributes: Attributes,
    pub code: Vec<bpf_insn>,
    lines: Vec<bpf_line_info>,
    licence: Vec<u8>,
    functions: Vec<u8>,
    relocations: Vec<u8>,
    descriptors: Vec<i32>,
    /// Ours, by the numbers that they have in the other process.
    held: HashMap<i32, OwnedFd>,
    types: Option<Types<'static>>,
}

/// # Safety
/// Any bytes make a `T`.
unsafe fn read_array<T: Clone + Default>(memory: &File, address: u64, count: usize) -> Result<Vec<T>> {
    let bytes = count.checked_mul(size_of::<T>()).filter(|bytes| *bytes <= MOST_BYTES);
    let (bytes, mut array) = (bytes.ok_or_else(|| Error::msg("it is too large"))?, vec![T::default(); count]);
    // SAFETY: the slice is the array's memory, and the caller has promised the rest.
    let room = unsafe { std::slice::from_raw_parts_mut(array.as_mut_ptr().cast(), bytes) };
    memory.read_exact_at(room, address)?;
    Ok(array)
}

impl Replica {
    /// `thread` has so many `bytes` of attributes at that `address`.
    pub fn of(thread: u32, (address, bytes): (u64, usize)) -> Result<Self> {
        let memory = File::open(format!("/proc/{thread}/mem"))?;
        let (mut given, mut licence) = ([0u8; size_of::<Attributes>()], vec![0; 129]);
        memory.read_exact_at(&mut given[..bytes.min(size_of::<Attributes>())], address)?;
        // SAFETY: all of these are made of plain numbers.
        let mut replica = unsafe {
            let it: Attributes = std::mem::transmute(given);
            let _ = memory.read_at(&mut licence[..128], it.licence);
            let line_count =
                if it.line_bytes as usize == size_of::<bpf_line_info>() { it.line_count } else { 0 };
            Self {
                attributes: it,
                code: read_array(&memory, it.instructions, it.instruction_count as usize)?,
                lines: read_array(&memory, it.lines, line_count as usize)?,
                licence,
                functions: read_array(
                    &memory,
                    it.functions,
                    it.function_count as usize * it.function_bytes as usize,
                )?,
                relocations: read_array(
                    &memory,
                    it.relocations,
                    it.relocation_count as usize * it.relocation_bytes as usize,
                )?,
                descriptors: Vec::new(),
                held: HashMap::new(),
                types: None,
            }
        };
        if replica.attributes.descriptors != 0 {
            // SAFETY: they are plain numbers.
            replica.descriptors =
                unsafe { read_array(&memory, replica.attributes.descriptors, replica.descriptors_in_use()) }?;
        }
        let btf = replica.attributes.btf as i32;
        replica.take_descriptors_of(thread)?;
        replica.types = replica.held.get(&btf).and_then(|fd| Types::of_loaded(fd.as_fd()));
        line_table::complete(&mut replica.lines, &replica.code, 1);
        Ok(replica)
    }

    /// How long the array of descriptors must be. Only newer loaders say that.
    fn descriptors_in_use(&self) -> usize {
        let index = |step: &bpf_insn| match (u32::from(step.code), u32::from(step.src_reg())) {
            (code, BPF_PSEUDO_MAP_IDX | BPF_PSEUDO_MAP_IDX_VALUE) if code == BPF_LD | BPF_DW => {
                Some(step.imm as usize + 1)
            }
            (code, BPF_PSEUDO_KFUNC_CALL) if code == BPF_JMP | BPF_CALL => Some(step.off as usize + 1),
            _ => None,
        };
        self.code.iter().filter_map(index).fold(self.attributes.descriptor_count as usize, usize::max)
    }

    /// Puts ours in the place of each descriptor of the other process.
    fn take_descriptors_of(&mut self, thread: u32) -> Result<()> {
        let status = fs::read_to_string(format!("/proc/{thread}/status"))?;
        let process =
            status.lines().find_map(|line| Pid::from_raw(line.strip_prefix("Tgid:")?.trim().parse().ok()?));
        let process =
            pidfd_open(process.ok_or_else(|| Error::msg("it has no process"))?, PidfdFlags::empty())?;
        let mut ours = |theirs: i32| {
            if theirs > 0 && !self.held.contains_key(&theirs) {
                self.held.extend(
                    pidfd_getfd(&process, theirs, PidfdGetfdFlags::empty()).ok().map(|fd| (theirs, fd)),
                );
            }
            // 0 stands for none.
            self.held.get(&theirs).map_or(if theirs == 0 { 0 } else { -1 }, AsRawFd::as_raw_fd)
        };
        let Attributes { btf, owner_of_target, token, .. } = &mut self.attributes;
        [btf, owner_of_target, token].into_iter().for_each(|fd| *fd = ours(*fd as i32) as u32);
        self.descriptors.iter_mut().for_each(|fd| *fd = ours(*fd));
        for at in 0..self.code.len().saturating_sub(1) {
            let place = match u32::from(self.code[at].src_reg()) {
                _ if u32::from(self.code[at].code) != BPF_LD | BPF_DW => continue,
                BPF_PSEUDO_MAP_FD | BPF_PSEUDO_MAP_VALUE => at,
                // That of the module that has the symbol.
                BPF_PSEUDO_BTF_ID => at + 1,
                _ => continue,
            };
            self.code[place].imm = ours(self.code[place].imm);
        }
        Ok(())
    }

    /// That of its first function, which the kernel would cut.
    pub fn name(&self) -> String {
        let function =
            || self.types.as_ref()?.get(u32::from_le_bytes(*self.functions.get(4..)?.first_chunk()?));
        function().map_or_else(
            || String::from_utf8_lossy(&self.attributes.name).trim_end_matches('\0').into(),
            |it| it.name,
        )
    }

    pub fn source(&self) -> Vec<SourceLine> {
        self.types
            .iter()
            .flat_map(|types| self.lines.iter().map(|record| SourceLine::of(record, types)))
            .collect()
    }

    /// Gives the verifier's log too.
    pub fn load(&self, log_level: u32) -> (nix::Result<OwnedFd>, String) {
        let mut log = vec![0u8; LOG_BYTES];
        let address =
            |start: *const u8, len: usize| if len == 0 { 0 } else { start.expose_provenance() as u64 };
        let mut attributes = Attributes {
            instructions: address(self.code.as_ptr().cast(), self.code.len()),
            licence: address(self.licence.as_ptr(), 1),
            log_level,
            log_bytes: LOG_BYTES as u32,
            log: log.as_mut_ptr().expose_provenance() as u64,
            functions: address(self.functions.as_ptr(), self.functions.len()),
            lines: address(self.lines.as_ptr().cast(), self.lines.len()),
            line_count: self.lines.len() as u32,
            descriptors: address(self.descriptors.as_ptr().cast(), self.descriptors.len()),
            relocations: address(self.relocations.as_ptr(), self.relocations.len()),
            ..self.attributes
        };
        // SAFETY: each pointer is to as much as its count says, and the descriptor is new.
        let loaded = unsafe {
            sys::new_fd(libc::syscall(
                libc::SYS_bpf,
                BPF_PROG_LOAD,
                &raw mut attributes,
                size_of::<Attributes>(),
            ) as i32)
        };
        (loaded, String::from_utf8_lossy(&log[..memchr::memchr(0, &log).unwrap_or(0)]).into())
    }
}
