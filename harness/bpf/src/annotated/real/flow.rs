//! Where a program goes on after an instruction.

use libbpf_rs::libbpf_sys::{
    BPF_CALL, BPF_DW, BPF_EXIT, BPF_JA, BPF_JMP, BPF_JMP32, BPF_LD, BPF_PSEUDO_CALL, BPF_PSEUDO_FUNC,
    bpf_insn,
};

#[derive(Clone, Copy, PartialEq)]
pub enum Flow {
    Onwards,
    Jump(usize),
    Branch(usize),
    /// Of a function of its own, or of a callback.
    Call(usize),
    Exit,
}

impl Flow {
    /// `at` is the place of `step`.
    pub fn of(step: &bpf_insn, at: usize) -> Self {
        let (code, source) = (u32::from(step.code), u32::from(step.src_reg()));
        let [near, far] =
            [step.off.into(), step.imm as isize].map(|distance| (at + 1).wrapping_add_signed(distance));
        match (code & 7, code & 0xf0) {
            _ if code == BPF_LD | BPF_DW && source == BPF_PSEUDO_FUNC => Self::Call(far),
            (BPF_JMP, BPF_CALL) if source == BPF_PSEUDO_CALL => Self::Call(far),
            (BPF_JMP, BPF_CALL) => Self::Onwards,
            (BPF_JMP, BPF_EXIT) => Self::Exit,
            (BPF_JMP, BPF_JA) => Self::Jump(near),
            (BPF_JMP32, BPF_JA) => Self::Jump(far),
            (BPF_JMP | BPF_JMP32, _) => Self::Branch(near),
            _ => Self::Onwards,
        }
    }
}
