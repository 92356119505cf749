//! QEMU's log of the blocks of code that it has translated.
//!
//! A block ends at the first jump or call, so all of it runs once it has begun, unless it faults.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::ops::Range;

use crate::wire::{FIRST_MARK, MARK_BYTES, MARKS};

/// Every architecture has its kernel, its modules and its BPF programs above this.
const KERNEL_SPACE: u64 = 0xff00_0000_0000_0000;

/// Has QEMU log the marks, and all of the kernel's code but its own `text`. The log's file follows.
pub fn qemu_args(text: &Range<u64>) -> [String; 4] {
    let marks = format!("{FIRST_MARK:#x}+{:#x}", MARKS * MARK_BYTES);
    let filter = format!("{marks},{KERNEL_SPACE:#x}..{:#x},{:#x}..{:#x}", text.start - 1, text.end, u64::MAX);
    ["-d", "in_asm", "-dfilter", &filter].map(String::from)
}

pub struct Trace(BufReader<File>);

impl Trace {
    pub fn new(log: File) -> Self {
        Self(BufReader::new(log))
    }

    /// Reads on to the block at `mark`, which QEMU has logged already. `None` if it is not there.
    pub fn blocks_before(&mut self, mark: u64) -> Option<Vec<Range<u64>>> {
        read_until(&mut self.0, mark)
    }
}

fn read_until(log: &mut impl BufRead, mark: u64) -> Option<Vec<Range<u64>>> {
    let (mut blocks, mut is_in_a_block) = (Vec::<Range<u64>>::new(), false);
    for line in log.lines() {
        let line = line.ok()?;
        // Without a disassembler, the address has a line to itself, and the bytes follow.
        let (address, bytes) = match line.strip_prefix("OBJD-T: ") {
            Some(digits) => (None, digits.len() as u64 / 2),
            None => instruction_in(&line).map_or((None, 0), |(address, bytes)| (Some(address), bytes)),
        };
        match (address, blocks.last_mut()) {
            (Some(address), _) if address == mark => return Some(blocks),
            (_, Some(block)) if is_in_a_block => {
                block.end = address.unwrap_or(block.end).saturating_add(bytes)
            }
            (Some(address), _) => {
                blocks.push(address..address.saturating_add(bytes));
                is_in_a_block = true;
            }
            (None, _) => {}
        }
        is_in_a_block &= !line.starts_with("IN:");
    }
    None
}

/// The address and the length in a line such as `0xffffffffc0001000:  48 89 e5   movq %rsp, %rbp`.
fn instruction_in(line: &str) -> Option<(u64, u64)> {
    let (address, rest) = line.strip_prefix("0x")?.split_once(':')?;
    let code = rest.trim_start().split("  ").next().unwrap_or_default();
    let digits =
        code.split(' ').take_while(|word| word.bytes().all(|byte| byte.is_ascii_hexdigit())).map(str::len);
    Some((u64::from_str_radix(address, 16).ok()?, digits.sum::<usize>() as u64 / 2))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn blocks_are_read_with_and_without_a_disassembler() {
        let log = "----------------\nIN: \n0x10:  48 c7 c0 01 00 00 00 00  movabsq  $1, %rax\n0x18:  00 00\n0x1a:  c3                       retq     \n\n\
                   ----------------\nIN: \n0x20:  8b010000  add      x0, x0, x1\n\n\
                   ----------------\nIN: \n0x30:  \nOBJD-T: 4889e5\nOBJD-T: c3\n\n\
                   ----------------\nIN: \n0x99:  c3                       retq     \n";
        assert_eq!(read_until(&mut log.as_bytes(), 0x99), Some(vec![0x10..0x1b, 0x20..0x24, 0x30..0x34]));
        assert_eq!(read_until(&mut log.as_bytes(), 0x98), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn no_log_has_more_blocks_than_lines(log in "(IN: |0x[0-9f]{1,17}:|OBJD-T: |[ a0é]{0,4}|\n){0,20}") {
            let blocks = read_until(&mut format!("{log}\n0x77777:\n").as_bytes(), 0x77777).unwrap();
            prop_assert!(blocks.len() <= log.lines().count());
        }
    }
}
