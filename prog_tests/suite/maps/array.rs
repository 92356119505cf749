//! An array always has all its elements, and can be closed to writes from either side.

use kernbed::libbpf_rs::MapHandle;
use kernbed::prelude::*;
use progs::Maps;

#[selftest]
fn map_array() -> Result<()> {
    let skel = load!(Maps)?;
    let slots = TypedMap::<u32, u64>::new(&skel.maps.slots)?;
    ASSERT_EQ!((slots.keys()?, slots.get(3)?, slots.get(4)?), (vec![0, 1, 2, 3], Some(0), None));
    slots.set(0, 20)?;
    slots.replace(3, 300)?;
    ASSERT_EQ!(test_run(&skel.progs.sum_slots, &[])?.returned, 320);

    ASSERT_ERRNO!(slots.set(4, 1), libc::E2BIG, "past the end");
    ASSERT_ERRNO!(slots.insert(1, 1), libc::EEXIST);
    ASSERT_ERRNO!(slots.remove(1), libc::EINVAL);

    MapHandle::try_from(&skel.maps.slots)?.freeze()?;
    ASSERT_ERRNO!(slots.set(0, 1), libc::EPERM, "frozen");
    ASSERT_EQ!(slots.get(0)?, Some(20), "frozen, it can still be read");

    let mut open = open!(Maps)?;
    open.progs.writes_a_constant.set_autoload(true);
    ASSERT_HAS_SUBSTR!(kernbed::rejection(open)?, "write into map forbidden");
    Ok(())
}
