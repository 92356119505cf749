//! What one instruction does, as RFC 9669 has it, with no more detail than a search for settings needs.

use libbpf_rs::libbpf_sys::{
    BPF_ADD, BPF_ALU, BPF_ALU64, BPF_AND, BPF_ARSH, BPF_ATOMIC, BPF_CALL, BPF_DIV, BPF_DW, BPF_END, BPF_EXIT,
    BPF_H, BPF_JA, BPF_JEQ, BPF_JGE, BPF_JGT, BPF_JLE, BPF_JLT, BPF_JMP, BPF_JMP32, BPF_JNE, BPF_JSET,
    BPF_JSGE, BPF_JSGT, BPF_JSLE, BPF_JSLT, BPF_LD, BPF_LDX, BPF_LSH, BPF_MEMSX, BPF_MOD, BPF_MOV, BPF_MUL,
    BPF_NEG, BPF_OR, BPF_PSEUDO_CALL, BPF_RSH, BPF_ST, BPF_SUB, BPF_W, BPF_X, BPF_XOR,
};

use super::Address;

pub const INSTRUCTION_BYTES: usize = 8;
const LAST_REGISTER: usize = 10;
/// The one instruction that takes two places.
const WIDE_LOAD: u8 = (BPF_LD | BPF_DW) as u8;
const CALL: u8 = (BPF_JMP | BPF_CALL) as u8;

/// What a relocation has an instruction refer to.
pub enum Link {
    Data(Address),
    Function(usize),
    /// A map, or a symbol of the kernel.
    Named(String),
    /// CO-RE gives it another number on each kernel.
    Kernel,
}

/// `to` and `base` are registers. All other places are those of steps.
#[derive(Clone, Copy, Debug)]
pub enum Step {
    /// With `signed_bits`, it takes so many and extends their sign.
    Move {
        to: usize,
        from: Operand,
        width: Width,
        signed_bits: Option<u32>,
    },
    Compute {
        to: usize,
        operator: Operator,
        with: Operand,
        width: Width,
    },
    /// It gives the register a value that the verifier does not know.
    Forget(usize),
    Point {
        to: usize,
        at: Address,
    },
    Callback {
        to: usize,
        function: usize,
    },
    Load {
        to: usize,
        base: usize,
        offset: i16,
        bytes: u8,
        is_signed: bool,
    },
    Store {
        base: usize,
        offset: i16,
        bytes: u8,
        from: Operand,
    },
    Branch {
        test: Test,
        left: usize,
        right: Operand,
        width: Width,
        is_signed: bool,
        if_so: usize,
        if_not: usize,
    },
    Jump(usize),
    Call(usize),
    /// Of a helper, or else of another function of the kernel.
    KernelCall {
        helper: Option<u32>,
    },
    Exit,
    /// The second half of an instruction, or one that changes nothing.
    Nothing,
}

#[derive(Clone, Copy, Debug)]
pub enum Operand {
    Register(usize),
    Number(u64),
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Width {
    Half,
    Whole,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    And,
    Or,
    Xor,
    ShiftLeft,
    ShiftRight,
    ShiftRightSigned,
    /// The second operand says of how many bits.
    SwapBytes,
}

/// The other comparisons are these with the branches exchanged.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Test {
    Equal,
    Above,
    AtLeast,
    SharesABit,
}

struct Fields {
    code: u32,
    to: usize,
    from: usize,
    offset: i16,
    number: i32,
}

impl Fields {
    fn of(&[code, registers, a, b, c, d, e, f]: &[u8; INSTRUCTION_BYTES]) -> Self {
        // No kernel loads a program that names another register.
        let register = |number: u8| usize::from(number).min(LAST_REGISTER);
        Self {
            code: code.into(),
            to: register(registers & 15),
            from: register(registers >> 4),
            offset: i16::from_le_bytes([a, b]),
            number: i32::from_le_bytes([c, d, e, f]),
        }
    }

    fn bytes(&self) -> u8 {
        match self.code & 0x18 {
            BPF_DW => 8,
            BPF_W => 4,
            BPF_H => 2,
            _ => 1,
        }
    }
}

/// How many bytes an instruction adds to the symbol of its relocation.
pub fn addend(instruction: &[u8; INSTRUCTION_BYTES]) -> i64 {
    let number = i64::from(Fields::of(instruction).number);
    if instruction[0] == CALL { (number + 1) * INSTRUCTION_BYTES as i64 } else { number }
}

pub fn decode(all: &[[u8; INSTRUCTION_BYTES]], at: usize, link: Option<&Link>) -> Step {
    let fields = Fields::of(&all[at]);
    let Fields { code, to, from, offset, number } = fields;
    let own = if link.is_some() { Operand::Unknown } else { Operand::Number(number as u64) };
    let operand = if code & BPF_X == 0 { own } else { Operand::Register(from) };
    let bytes = fields.bytes();
    match code & 7 {
        BPF_LD if code == 0 => Step::Nothing,
        BPF_LD if code == u32::from(WIDE_LOAD) => match link {
            Some(&Link::Data(at)) => Step::Point { to, at },
            Some(&Link::Function(function)) => Step::Callback { to, function },
            Some(Link::Named(_) | Link::Kernel) => Step::Forget(to),
            None => {
                let high = all.get(at + 1).map_or(0, |second| Fields::of(second).number as u64) << 32;
                let from = Operand::Number(high | u64::from(number as u32));
                Step::Move { to, from, width: Width::Whole, signed_bits: None }
            }
        },
        BPF_LD => Step::KernelCall { helper: None },
        BPF_LDX => Step::Load { to, base: from, offset, bytes, is_signed: code & 0xe0 == BPF_MEMSX },
        BPF_ST => Step::Store { base: to, offset, bytes, from: own },
        BPF_ALU => arithmetic(&fields, operand, Width::Half),
        BPF_ALU64 => arithmetic(&fields, operand, Width::Whole),
        BPF_JMP | BPF_JMP32 => jump(&fields, operand, at, link),
        _ if code & 0xe0 == BPF_ATOMIC => atomic(&fields),
        _ => Step::Store { base: to, offset, bytes, from: Operand::Register(from) },
    }
}

fn atomic(fields: &Fields) -> Step {
    const COMPARE_AND_EXCHANGE: i32 = 0xf1;
    const LOAD_ACQUIRE: i32 = 0x100;
    const FETCHES: i32 = 1;
    match fields.number {
        COMPARE_AND_EXCHANGE => Step::Forget(0),
        LOAD_ACQUIRE => Step::Forget(fields.to),
        operation if operation & FETCHES != 0 => Step::Forget(fields.from),
        _ => Step::Nothing,
    }
}

fn arithmetic(fields: &Fields, with: Operand, width: Width) -> Step {
    let Fields { code, to, offset, number, .. } = *fields;
    let whole =
        |operator, number| Step::Compute { to, operator, with: Operand::Number(number), width: Width::Whole };
    let operator = match code & 0xf0 {
        BPF_MOV if offset == 0 => return Step::Move { to, from: with, width, signed_bits: None },
        BPF_MOV if [8, 16, 32].contains(&offset) => {
            return Step::Move { to, from: with, width, signed_bits: Some(offset as u32) };
        }
        BPF_END if ![16, 32, 64].contains(&number) => return Step::Forget(to),
        // Every architecture that kernbed runs on has the low byte first.
        BPF_END if width == Width::Half && code & BPF_X == 0 => {
            return whole(Operator::And, u64::MAX >> (64 - number));
        }
        BPF_END => return whole(Operator::SwapBytes, number as u64),
        BPF_ADD => Operator::Add,
        BPF_SUB => Operator::Subtract,
        BPF_MUL => Operator::Multiply,
        BPF_DIV if offset == 0 => Operator::Divide,
        BPF_MOD if offset == 0 => Operator::Remainder,
        BPF_AND => Operator::And,
        BPF_OR => Operator::Or,
        BPF_XOR => Operator::Xor,
        BPF_LSH => Operator::ShiftLeft,
        BPF_RSH => Operator::ShiftRight,
        BPF_ARSH => Operator::ShiftRightSigned,
        BPF_NEG => {
            return Step::Compute {
                to,
                operator: Operator::Multiply,
                with: Operand::Number(u64::MAX),
                width,
            };
        }
        _ => return Step::Forget(to),
    };
    Step::Compute { to, operator, with, width }
}

fn jump(fields: &Fields, right: Operand, at: usize, link: Option<&Link>) -> Step {
    let Fields { code, to: left, from, offset, number } = *fields;
    let (next, width) = (at + 1, if code & 7 == BPF_JMP { Width::Whole } else { Width::Half });
    let (near, far) = (next.wrapping_add_signed(offset.into()), next.wrapping_add_signed(number as isize));
    let (test, if_so, if_not) = match code & 0xf0 {
        BPF_EXIT => return Step::Exit,
        BPF_JA => return Step::Jump(if width == Width::Whole { near } else { far }),
        BPF_CALL => {
            return match link {
                Some(&Link::Function(function)) => Step::Call(function),
                None if from as u32 == BPF_PSEUDO_CALL => Step::Call(far),
                _ => Step::KernelCall { helper: link.is_none().then_some(number as u32) },
            };
        }
        BPF_JEQ => (Test::Equal, near, next),
        BPF_JNE => (Test::Equal, next, near),
        BPF_JGT | BPF_JSGT => (Test::Above, near, next),
        BPF_JLE | BPF_JSLE => (Test::Above, next, near),
        BPF_JGE | BPF_JSGE => (Test::AtLeast, near, next),
        BPF_JLT | BPF_JSLT => (Test::AtLeast, next, near),
        BPF_JSET => (Test::SharesABit, near, next),
        // `may_goto` can go either way.
        _ => {
            let (test, right) = (Test::Equal, Operand::Unknown);
            return Step::Branch { test, left, right, width, is_signed: false, if_so: near, if_not: next };
        }
    };
    let is_signed = [BPF_JSGT, BPF_JSLE, BPF_JSGE, BPF_JSLT].contains(&(code & 0xf0));
    Step::Branch { test, left, right, width, is_signed, if_so, if_not }
}
