//! Finds the instructions that CO-RE rewrites for each kernel, as Documentation/bpf/btf.rst lays their list out.

use object::{Object, ObjectSection};

/// Where the headers of `.BTF` and `.BTF.ext` have these numbers.
const HEADER_LENGTH: usize = 4;
const STRINGS_OFFSET: usize = 16;
const LIST_OFFSET: usize = 24;
const LIST_LENGTH: usize = 28;

/// Their offsets in the section of this name. A damaged list is left for libbpf to refuse.
pub fn by_the_kernel(elf: &object::File, section: &str) -> Vec<u64> {
    let data = |name| elf.section_by_name(name)?.data().ok();
    data(".BTF")
        .zip(data(".BTF.ext"))
        .and_then(|(types, more)| read(types, more, section))
        .unwrap_or_default()
}

fn word(bytes: &[u8], at: usize) -> Option<usize> {
    Some(u32::from_le_bytes(*bytes.get(at..)?.first_chunk()?) as usize)
}

fn read(types: &[u8], more: &[u8], section: &str) -> Option<Vec<u64>> {
    let strings = types.get(word(types, HEADER_LENGTH)? + word(types, STRINGS_OFFSET)?..)?;
    // An older header ends before it comes to this list.
    let (header, body) = more.split_at_checked(word(more, HEADER_LENGTH)?)?;
    let list = body.get(word(header, LIST_OFFSET)?..)?.get(..word(header, LIST_LENGTH)?)?;
    let (record_bytes, mut rest) = (word(list, 0).filter(|bytes| *bytes > 0)?, &list[4..]);
    loop {
        let name = strings.get(word(rest, 0)?..)?.split(|byte| *byte == 0).next()?;
        let (records, later) = rest.get(8..)?.split_at_checked(word(rest, 4)?.checked_mul(record_bytes)?)?;
        if name == section.as_bytes() {
            return records.chunks(record_bytes).map(|record| Some(word(record, 0)? as u64)).collect();
        }
        rest = later;
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    fn bytes(words: &[u32]) -> Vec<u8> {
        words.iter().flat_map(|word| word.to_le_bytes()).collect()
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn a_list_is_read_and_a_damaged_one_does_no_harm(place in 0usize..21, damage in prop_oneof![0u32..64, any::<u32>()]) {
            let types = [&bytes(&[0, 24, 0, 0, 0, 8])[..], b"\0tc\0xdp\0"].concat();
            let mut more = [0, 32, 0, 0, 0, 0, 0, 52, 16, 1, 1, 8, 0, 0, 0, 4, 1, 40, 0, 0, 0];
            prop_assert_eq!(read(&types, &bytes(&more), "xdp"), Some(vec![40]));
            more[place] = damage;
            prop_assert!(read(&types, &bytes(&more), "xdp").unwrap_or_default().len() <= more.len() * 4);
        }
    }
}
