//! Does for an object what its own tool would before loading it: sizes its maps, and sets its variables.

use kernbed_agent::{Assignment, Error, Result};
use libbpf_rs::MapType;
use libbpf_rs::btf::BtfKind;

use super::libbpf::{Map, Object};

/// A whole number of pages on every architecture.
const RING_BYTES: u32 = 64 << 10;

/// Gives a size to each map that has none and needs one. Returns a line for each kind of change.
pub fn size_maps(object: &Object) -> Vec<&'static str> {
    let maps = object.maps().flat_map(|map| map.inner().into_iter().chain([map]));
    let mut notes = Vec::from_iter(maps.flat_map(|map| [give_entries(&map), give_frames(&map)]).flatten());
    notes.sort_unstable();
    notes.dedup();
    notes
}

/// For a map that has no size. `None` if it needs none.
pub fn entries_for(kind: MapType) -> Option<u32> {
    use MapType::*;
    match kind {
        // libbpf sizes the first by the CPUs.
        PerfEventArray | SkStorage | InodeStorage | TaskStorage | CGrpStorage | CgroupStorage
        | PercpuCgroupStorage | Unknown => None,
        RingBuf | UserRingBuf => Some(RING_BYTES),
        _ => Some(1),
    }
}

fn give_entries(map: &Map) -> Option<&'static str> {
    map.set_max_entries(entries_for(map.kind()).filter(|_| map.max_entries() == 0)?);
    Some("a map that has no size gets 1 entry, or 64 KiB if it is a ring buffer")
}

/// Only in a map of stacks does the size of a value mean nothing to the verifier.
fn give_frames(map: &Map) -> Option<&'static str> {
    if map.kind() != MapType::StackTrace || map.value_size() > 0 {
        return None;
    }
    map.set_value_size(size_of::<u64>() as u32);
    Some("a map of stacks that have no depth gets stacks of 1 frame")
}

/// Of two `assignments` to the same bits, the later holds.
pub fn assign(object: &Object, assignments: &[Assignment]) -> Result<()> {
    for assignment in assignments {
        let unknown =
            || Error::msg(format_args!("cannot set {assignment}, as libbpf makes no map for its section"));
        let (map, offset) = place_of(object, &assignment.variable).ok_or_else(unknown)?;
        map.edit_initial_value(|content| assignment.write_to(content, offset.into())).ok_or_else(unknown)?;
    }
    Ok(())
}

fn place_of<'a>(object: &'a Object, variable: &str) -> Option<(Map<'a>, u32)> {
    let types = object.types()?;
    object.maps().filter(Map::holds_variables).find_map(|map| {
        let section = types.get(map.value_type()).filter(|section| section.kind == BtfKind::DataSec)?;
        // Each is a variable, its offset and its size.
        let member = section
            .rest
            .chunks(3)
            .find(|member| types.get(member[0]).is_some_and(|it| it.name == variable))?;
        Some((map, member[1]))
    })
}
