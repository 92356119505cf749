//! The BPF program that copies a packet. It is put together here, so that kernbed builds without clang.

use std::mem::offset_of;
use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use kernbed_agent::{During, Error, Result};
use libbpf_rs::btf::Btf;
use libbpf_rs::btf::types::{Composite, MemberAttr, Struct, Typedef};
use libbpf_rs::libbpf_sys::*;

use crate::sys;

/// Of each packet, so many bytes are kept.
const LONGEST: u32 = 16 << 10;
/// Registers: those of a helper's result and arguments are 0 to 5.
const PACKET: u8 = 6;
const DEVICE: u8 = 7;
const STACK: u8 = 10;

#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    Out,
    In,
}

/// What stands before the bytes of each packet.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Facts {
    pub nanos: u64,
    pub device: u64,
    /// Where the packet's buffer starts, and where in that its link's header does.
    head: u64,
    link_offset: u16,
    pub device_type: u16,
    pub length: u32,
    pub device_name: [u8; 16],
    /// The start of that header, which the kernel has taken off a packet that comes in.
    pub addresses: [u8; 12],
    pub protocol: [u8; 2],
    pub direction: u16,
}

impl Facts {
    pub fn split_from(sample: &[u8]) -> Option<(Self, &[u8])> {
        let (start, rest) = sample.split_at_checked(size_of::<Self>())?;
        // SAFETY: it has that many bytes, and is made of plain numbers.
        let facts = unsafe { start.as_ptr().cast::<Self>().read_unaligned() };
        Some((facts, rest.get(..facts.length.min(LONGEST) as usize)?))
    }
}

/// A member may lie in a union or a structure that has no name.
fn offset_in(btf: &Btf, outer: &Composite, name: &str) -> Option<u32> {
    outer.iter().find_map(|member| {
        let MemberAttr::Normal { offset } = member.attr else { return None };
        match member.name.filter(|own| !own.is_empty()) {
            Some(own) => (own == name).then_some(offset / 8),
            None => Some(offset / 8 + offset_in(btf, &btf.type_by_id(member.ty)?, name)?),
        }
    })
}

#[derive(Default)]
struct Code(Vec<bpf_insn>);

/// Where the member at this `offset` of the [`Facts`] lies on the stack.
fn slot(offset: usize) -> i16 {
    offset as i16 - size_of::<Facts>() as i16
}

impl Code {
    fn add(&mut self, operation: u32, to: u8, from: u8, off: i16, imm: u32) {
        let mut instruction = bpf_insn { code: operation as u8, off, imm: imm as i32, ..bpf_insn::default() };
        instruction.set_dst_reg(to);
        instruction.set_src_reg(from);
        self.0.push(instruction);
    }

    fn set(&mut self, register: u8, number: u32) {
        self.add(BPF_ALU | BPF_MOV | BPF_K, register, 0, 0, number);
    }

    fn set_to_sum(&mut self, register: u8, other: u8, more: i32) {
        self.add(BPF_ALU64 | BPF_MOV | BPF_X, register, other, 0, 0);
        self.add(BPF_ALU64 | BPF_ADD | BPF_K, register, 0, 0, more as u32);
    }

    fn call(&mut self, helper: u32) {
        self.add(BPF_JMP | BPF_CALL, 0, 0, 0, helper);
    }

    /// Reads so many `bytes` from the address in register 3 into the member of the facts at `offset`.
    fn read_into(&mut self, offset: usize, bytes: u32) {
        self.set_to_sum(1, STACK, slot(offset).into());
        self.set(2, bytes);
        self.call(BPF_FUNC_probe_read_kernel);
    }
}

fn assemble(btf: &Btf, direction: Direction, map: BorrowedFd) -> Option<Code> {
    let member = |of: &str, name| offset_in(btf, &Composite::from(btf.type_by_name::<Struct>(of)?), name);
    let (load, mut code) = (BPF_LDX | BPF_MEM, Code::default());
    code.add(load | BPF_DW, PACKET, 1, 0, 0);
    code.add(load | BPF_DW, DEVICE, PACKET, member("sk_buff", "dev")? as i16, 0);
    code.call(BPF_FUNC_ktime_get_ns);
    code.add(BPF_STX | BPF_MEM | BPF_DW, STACK, 0, slot(offset_of!(Facts, nanos)), 0);
    code.add(BPF_ST | BPF_MEM | BPF_H, STACK, 0, slot(offset_of!(Facts, direction)), direction as u32);
    for (register, name, offset, bytes) in [
        (PACKET, "dev", offset_of!(Facts, device), 8),
        (PACKET, "head", offset_of!(Facts, head), 8),
        (PACKET, "mac_header", offset_of!(Facts, link_offset), 2),
        (PACKET, "len", offset_of!(Facts, length), 4),
        (PACKET, "protocol", offset_of!(Facts, protocol), 2),
        (DEVICE, "type", offset_of!(Facts, device_type), 2),
        (DEVICE, "name", offset_of!(Facts, device_name), 16),
    ] {
        code.set_to_sum(
            3,
            register,
            member(if register == PACKET { "sk_buff" } else { "net_device" }, name)? as i32,
        );
        code.read_into(offset, bytes);
    }
    code.add(load | BPF_DW, 3, STACK, slot(offset_of!(Facts, head)), 0);
    code.add(load | BPF_H, 2, STACK, slot(offset_of!(Facts, link_offset)), 0);
    code.add(BPF_ALU64 | BPF_ADD | BPF_X, 3, 2, 0, 0);
    code.read_into(offset_of!(Facts, addresses), 12);

    // The flags have in their upper half how much of the packet is to follow the facts.
    code.add(load | BPF_W, 3, STACK, slot(offset_of!(Facts, length)), 0);
    code.add(BPF_JMP | BPF_JLE | BPF_K, 3, 0, 1, LONGEST);
    code.set(3, LONGEST);
    code.add(BPF_ALU64 | BPF_LSH | BPF_K, 3, 0, 0, 32);
    code.set(2, BPF_F_CURRENT_CPU as u32);
    code.add(BPF_ALU64 | BPF_OR | BPF_X, 3, 2, 0, 0);
    code.add(BPF_ALU64 | BPF_MOV | BPF_X, 1, PACKET, 0, 0);
    code.add(BPF_LD | BPF_IMM | BPF_DW, 2, BPF_PSEUDO_MAP_FD as u8, 0, map.as_raw_fd() as u32);
    code.add(0, 0, 0, 0, 0);
    code.set_to_sum(4, STACK, slot(0).into());
    code.set(5, size_of::<Facts>() as u32);
    code.call(BPF_FUNC_skb_output);
    code.set(0, 0);
    code.add(BPF_JMP | BPF_EXIT, 0, 0, 0, 0);
    Some(code)
}

/// Has the packets that go in this `direction` written to `map`, for as long as the result is held.
pub fn attach(btf: &Btf, direction: Direction, map: BorrowedFd) -> Result<OwnedFd> {
    let tracepoint = if direction == Direction::Out { "net_dev_start_xmit" } else { "netif_receive_skb" };
    let place = btf.type_by_name::<Typedef>(&format!("btf_trace_{tracepoint}"));
    let (place, Code(code)) = place
        .zip(assemble(btf, direction, map))
        .ok_or_else(|| Error::msg(format_args!("the kernel has no tracepoint {tracepoint}")))?;
    let mut options = bpf_prog_load_opts {
        sz: size_of::<bpf_prog_load_opts>() as _,
        expected_attach_type: BPF_TRACE_RAW_TP,
        attach_btf_id: place.type_id().into(),
        ..Default::default()
    };
    // SAFETY: libbpf reads so many instructions, the two texts and the options, and gives a new descriptor.
    let program = unsafe {
        let (name, licence) = (c"kernbed_pcap".as_ptr(), c"Dual MIT/GPL".as_ptr());
        sys::new_fd(bpf_prog_load(
            BPF_PROG_TYPE_TRACING,
            name,
            licence,
            code.as_ptr(),
            code.len() as _,
            &raw mut options,
        ))
    };
    let program = program.during("loading the program that copies packets")?;
    // SAFETY: such a program needs no name, and the descriptor is new.
    let link = unsafe { sys::new_fd(bpf_raw_tracepoint_open(std::ptr::null(), program.as_raw_fd())) };
    link.during(format_args!("attaching to {tracepoint}"))
}
