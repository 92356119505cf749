//! Finds a program that was compiled to read the registers of another architecture. The kernel would load it.

use kernbed_agent::{Error, Result};
use libbpf_rs::libbpf_sys::{
    BPF_ALU, BPF_ALU64, BPF_CALL, BPF_FUNC_probe_read, BPF_FUNC_probe_read_kernel, BPF_JMP, BPF_LD, BPF_LDX,
    BPF_MOV, BPF_PSEUDO_CALL, BPF_STX, BPF_X, bpf_insn,
};

use super::libbpf::{Object, Program, Type, Types};
use crate::arch;

/// The tag and the name of each architecture, with members of its saved registers that no other has.
const LAYOUTS: [(&str, &str, [&str; 2]); 2] =
    [("X86_64", "x86-64", ["orig_ax", "orig_rax"]), ("ARM64", "arm64", ["pstate", "orig_x0"])];
const CONTEXTS: [&str; 3] = ["pt_regs", "user_pt_regs", "bpf_perf_event_data"];

pub fn check(object: &Object, program: &str) -> Result<()> {
    match object
        .program(program)
        .zip(object.types())
        .and_then(|(program, types)| of_another_arch(&program, &types))
    {
        Some(other) => Err(Error::msg(format_args!(
            "it was compiled to read the registers of {other}; compile it for this kernel's, with that -D__TARGET_ARCH_… and those headers"
        ))),
        None => Ok(()),
    }
}

/// The name of that architecture.
fn of_another_arch(program: &Program, types: &Types) -> Option<&'static str> {
    let context = types.context_of(&program.name()).filter(|it| CONTEXTS.contains(&&it.name[..]))?;
    // A perf event has the registers first, and its other fields lie behind them.
    let registers = if context.name == CONTEXTS[2] { types.bare(*context.rest.get(1)?)? } else { context };
    let has_one_of =
        |names: &[&str]| member_names(&registers, types).any(|member| names.contains(&&member[..]));
    let (_, other, _) =
        LAYOUTS.iter().find(|(tag, _, members)| *tag != arch::THIS.tag && has_one_of(members))?;
    reads_its_context(program.instructions()).then_some(other)
}

fn member_names(structure: &Type, types: &Types) -> impl Iterator<Item = String> {
    structure.rest.chunks(3).map(|member| types.text(member[0]))
}

/// Whether it does more with its context than hand it to helpers. That is first in `r1`.
fn reads_its_context(instructions: &[bpf_insn]) -> bool {
    let mut holds_it = [false; 16];
    holds_it[1] = true;
    for step in instructions {
        let (code, from, to) =
            (u32::from(step.code), usize::from(step.src_reg()), usize::from(step.dst_reg()));
        match code & 7 {
            BPF_LDX | BPF_STX if holds_it[from] => return true,
            BPF_ALU64 if code & 0xf0 == BPF_MOV => holds_it[to] = code & BPF_X != 0 && holds_it[from],
            BPF_ALU64 if holds_it[to] => return true,
            BPF_JMP if code & 0xf0 == BPF_CALL => {
                let copies_it = holds_it[3]
                    && [BPF_FUNC_probe_read, BPF_FUNC_probe_read_kernel].contains(&(step.imm as u32));
                if copies_it || from as u32 == BPF_PSEUDO_CALL && holds_it[1..=5].contains(&true) {
                    return true;
                }
                // A branch that has not made this call may still have it in the others.
                holds_it[0] = false;
            }
            BPF_LD | BPF_LDX | BPF_ALU => holds_it[to] = false,
            _ => {}
        }
    }
    false
}
