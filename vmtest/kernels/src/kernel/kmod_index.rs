//! Writes the `modules.*.bin` files, without which the host's own `modprobe` finds nothing.
//!
//! The file is a magic number, a version and a reference to the root of a trie, all big-endian.
//! A reference is an offset whose top bits say which parts the node has: a prefix that all its
//! keys share, a table of children by next letter, and values.

const MAGIC: u32 = 0xb007_f457;
const VERSION: u32 = 0x0002_0001;
const HAS_PREFIX: u32 = 1 << 31;
const HAS_VALUES: u32 = 1 << 30;
const HAS_CHILDREN: u32 = 1 << 29;

pub fn encode(mut pairs: Vec<(String, String)>) -> Vec<u8> {
    pairs.retain(|(key, _)| key.is_ascii());
    pairs.sort();
    pairs.dedup();
    let mut out = [MAGIC, VERSION, 0].map(u32::to_be_bytes).concat();
    let root = write_node(&pairs, 0, &mut out);
    out[8..12].copy_from_slice(&root.to_be_bytes());
    out
}

/// Writes the node for `pairs`, whose keys are sorted and agree up to `depth`. Returns its reference.
fn write_node(pairs: &[(String, String)], depth: usize, out: &mut Vec<u8>) -> u32 {
    let rest = |pair: Option<&(String, String)>| {
        pair.map_or(Vec::new(), |(key, _)| key.as_bytes()[depth..].to_vec())
    };
    let (first, last) = (rest(pairs.first()), rest(pairs.last()));
    let shared = first.iter().zip(&last).take_while(|(a, b)| a == b).count();
    let end = depth + shared;
    let (values, longer) = pairs.split_at(pairs.partition_point(|(key, _)| key.len() == end));
    let groups = longer.chunk_by(|(a, _), (b, _)| a.as_bytes()[end] == b.as_bytes()[end]);
    let children: Vec<_> =
        groups.map(|group| (group[0].0.as_bytes()[end], write_node(group, end + 1, out))).collect();

    let mut reference = out.len() as u32;
    if shared > 0 {
        reference |= HAS_PREFIX;
        out.extend(&first[..shared]);
        out.push(0);
    }
    if let (Some(&(low, _)), Some(&(high, _))) = (children.first(), children.last()) {
        reference |= HAS_CHILDREN;
        out.extend([low, high]);
        for letter in low..=high {
            let child = children.iter().find(|(its, _)| *its == letter).map_or(0, |(_, child)| *child);
            out.extend(child.to_be_bytes());
        }
    }
    if !values.is_empty() {
        reference |= HAS_VALUES;
        out.extend((values.len() as u32).to_be_bytes());
        for (priority, (_, value)) in (0u32..).zip(values) {
            out.extend(priority.to_be_bytes());
            out.extend(value.as_bytes());
            out.push(0);
        }
    }
    reference
}
