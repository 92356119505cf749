//! Lists a program's instructions after the verifier's rewrites, in the notation of the verifier's log.

use std::fmt::Write;
use std::os::fd::BorrowedFd;

use libbpf_rs::libbpf_sys::{self, bpf_prog_info};

use crate::plain::Plain;
use crate::sys;
use kernbed_agent::{During, Result, skip};

const WIDE_LOAD: u8 = 0x18;

pub fn listing(program: BorrowedFd) -> Result<String> {
    let mut info = bpf_prog_info::default();
    sys::bpf_info(program, &mut info).during("asking for the rewritten program")?;
    let mut code = vec![0u8; info.xlated_prog_len as usize];
    let mut info = bpf_prog_info {
        xlated_prog_len: info.xlated_prog_len,
        xlated_prog_insns: code.as_mut_ptr().expose_provenance() as u64,
        ..Default::default()
    };
    sys::bpf_info(program, &mut info).during("asking for the rewritten program")?;
    if code.is_empty() || info.xlated_prog_insns == 0 {
        skip!(
            "kernbed cannot check __xlated, as the kernel hides the program (net.core.bpf_jit_harden, kernel.kptr_restrict)"
        );
    }
    Ok(disassemble(&code))
}

fn disassemble(code: &[u8]) -> String {
    let (mut text, mut slots) =
        (String::new(), code.as_chunks::<8>().0.iter().map(Instruction::from).enumerate());
    while let Some((index, instruction)) = slots.next() {
        let line = match (instruction.code == WIDE_LOAD).then(|| slots.next()).flatten() {
            Some((_, high)) => Some(format!(
                "r{} = {:#x}",
                instruction.dst,
                u64::from(high.imm as u32) << 32 | u64::from(instruction.imm as u32)
            )),
            None => instruction.text(),
        };
        let _ = writeln!(
            text,
            "{index}: {}",
            line.unwrap_or_else(|| format!("unknown instruction {:#04x}", instruction.code))
        );
    }
    text
}

/// The fields are those of RFC 9669, the BPF instruction set.
#[derive(Clone, Copy)]
struct Instruction {
    code: u8,
    dst: u8,
    src: u8,
    offset: i16,
    imm: i32,
}

impl From<&[u8; 8]> for Instruction {
    fn from(bytes: &[u8; 8]) -> Self {
        Self {
            code: bytes[0],
            dst: bytes[1] & 15,
            src: bytes[1] >> 4,
            offset: i16::from_bytes(&bytes[2..4]),
            imm: i32::from_bytes(&bytes[4..]),
        }
    }
}

impl Instruction {
    fn text(self) -> Option<String> {
        match self.code & 7 {
            4 => self.arithmetic('w'),
            7 => self.arithmetic('r'),
            5 => self.jump('r'),
            6 => self.jump('w'),
            _ => self.memory(),
        }
    }

    fn has_source_register(self) -> bool {
        self.code & 8 != 0
    }

    /// `width` is the letter of its registers.
    fn arithmetic(self, width: char) -> Option<String> {
        let Self { dst, src, offset, imm, .. } = self;
        let (wide, by_register) = (width == 'r', self.has_source_register());
        let source = if by_register { format!("{width}{src}") } else { imm.to_string() };
        Some(match (self.code >> 4, offset) {
            (8, _) => format!("{width}{dst} = -{width}{dst}"),
            (13, _) if wide => format!("r{dst} = bswap{imm} r{dst}"),
            (13, _) if by_register => format!("r{dst} = be{imm} r{dst}"),
            (13, _) => format!("r{dst} = le{imm} r{dst}"),
            (11, 1) if wide && by_register => {
                format!("r{dst} = addr_space_cast(r{src}, {}, {})", imm as u32 >> 16, imm as u16)
            }
            (11, -1) if wide && by_register => format!("r{dst} = &(void __percpu *)(r{src})"),
            (11, 8 | 16 | 32) if by_register => format!("{width}{dst} = (s{offset}){source}"),
            (3, 1) => format!("{width}{dst} s/= {source}"),
            (9, 1) => format!("{width}{dst} s%= {source}"),
            (operation, _) => {
                let operators = ["+", "-", "*", "/", "|", "&", "<<", ">>", "", "%", "^", "", "s>>"];
                format!("{width}{dst} {}= {source}", operators.get(usize::from(operation))?)
            }
        })
    }

    fn jump(self, width: char) -> Option<String> {
        let Self { dst, src, offset, imm, .. } = self;
        Some(match self.code >> 4 {
            0 if self.has_source_register() => format!("gotox r{dst}"),
            0 if width == 'w' => format!("gotol pc{imm:+}"),
            0 => format!("goto pc{offset:+}"),
            // Once a function has been compiled, the distance to it is kept in the offset.
            8 if src == 1 => format!("call pc{offset:+}"),
            8 if src == 2 => "call kernel-function".into(),
            8 => format!("call {}", helper_name(imm).unwrap_or("unknown")),
            9 => "exit".into(),
            14 => format!("may_goto pc{offset:+}"),
            condition => {
                let operators = ["", "==", ">", ">=", "&", "!=", "s>", "s>=", "", "", "<", "<=", "s<", "s<="];
                let source =
                    if self.has_source_register() { format!("{width}{src}") } else { format!("{imm:#x}") };
                format!(
                    "if {width}{dst} {} {source} goto pc{offset:+}",
                    operators.get(usize::from(condition))?
                )
            }
        })
    }

    fn memory(self) -> Option<String> {
        let Self { dst, src, offset, imm, .. } = self;
        let bits = [32, 16, 8, 64][usize::from(self.code >> 3 & 3)];
        let place = |base| format!("(u{bits} *)(r{base} {offset:+})");
        // By class, then mode. The kernel turns its private modes back into these, but for the last.
        Some(match (self.code & 7, self.code >> 5) {
            (0, 1) => format!("r0 = *(u{bits} *)skb[{imm}]"),
            (0, 2) => format!("r0 = *(u{bits} *)skb[r{src} + {imm}]"),
            (1, 3) => format!("r{dst} = *{}", place(src)),
            (1, 4) => format!("r{dst} = *(s{bits} *)(r{src} {offset:+})"),
            (2, 3) => format!("*{} = {imm}", place(dst)),
            (2, 6) => "nospec".into(),
            (3, 3) => format!("*{} = r{src}", place(dst)),
            (3, 6) if imm == 0x100 => format!("r{dst} = load_acquire({})", place(src)),
            (3, 6) => self.atomic(bits, &place(dst))?,
            (3, 7) => format!("probe {}", self.atomic(bits, &place(dst))?),
            _ => return None,
        })
    }

    fn atomic(self, bits: u8, place: &str) -> Option<String> {
        let (src, family) = (self.src, if bits == 64 { "atomic64" } else { "atomic" });
        let operations = [(0, "add", '+'), (0x40, "or", '|'), (0x50, "and", '&'), (0xa0, "xor", '^')];
        Some(match (self.imm, operations.iter().find(|(code, ..)| *code == self.imm & !1)) {
            (0xe1, _) => format!("r{src} = {family}_xchg({place}, r{src})"),
            (0xf1, _) => format!("r0 = {family}_cmpxchg({place}, r0, r{src})"),
            (0x110, _) => format!("store_release({place}, r{src})"),
            (imm, Some((_, name, _))) if imm & 1 == 1 => {
                format!("r{src} = {family}_fetch_{name}({place}, r{src})")
            }
            (_, operation) => format!("lock *{place} {}= r{src}", operation?.2),
        })
    }
}

/// From libbpf's header, whose lines end as in `bpf_ktime_get_ns)(void) = (void *) 5;`.
fn helper_name(id: i32) -> Option<&'static str> {
    let (_, header) = libbpf_sys::API_HEADERS.iter().find(|(name, _)| *name == "bpf_helper_defs.h")?;
    let end = memchr::memmem::find(header.as_bytes(), format!("= (void *) {id};").as_bytes())?;
    header[..end].rsplit('\n').next()?.split_once("(* const ")?.1.split(')').next()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_wide_load_takes_two_slots_and_a_helper_has_its_name() {
        let code = [
            [0x18, 1, 0, 0, 1, 0, 0, 0],
            [0, 0, 0, 0, 0, 0, 0, 0x80],
            [0x85, 0, 0, 0, 5, 0, 0, 0],
            [0xff; 8],
        ];
        assert_eq!(
            disassemble(code.as_flattened()),
            "0: r1 = 0x8000000000000001\n2: call bpf_ktime_get_ns\n3: unknown instruction 0xff\n"
        );
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn any_instruction_gives_one_line(bytes in any::<[u8; 8]>()) {
            prop_assert_eq!(disassemble(&bytes).lines().count(), 1);
        }
    }
}
