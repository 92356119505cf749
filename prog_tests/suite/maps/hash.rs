//! A hash map: its three kinds of update, its limit, and the same values seen from both sides.

use kernbed::prelude::*;
use progs::Maps;
use progs::maps::types::account;

#[selftest]
fn map_hash() -> Result<()> {
    let skel = load!(Maps)?;
    let accounts = TypedMap::<u32, account>::new(&skel.maps.accounts)?;
    let level = |level| account { level, balance: 5, ..Default::default() };
    let look = |key| accounts.get(key).map(|found| found.map(|account| (account.level, account.balance)));

    ASSERT_EQ!(look(1)?, None, "an empty map");
    ASSERT_ERRNO!(accounts.replace(1, level(1)), libc::ENOENT);
    accounts.insert(1, level(1))?;
    ASSERT_ERRNO!(accounts.insert(1, level(2)), libc::EEXIST);
    accounts.replace(1, level(3))?;
    accounts.set(2, level(4))?;

    ASSERT_EQ!(test_run(&skel.progs.pay, &[])?.returned, 0);
    ASSERT_EQ!(
        [look(1)?, look(2)?, look(9)?],
        [Some((3, 305)), Some((4, 5)), Some((9, 0))],
        "after the program"
    );
    let mut keys = accounts.keys()?;
    keys.sort_unstable();
    ASSERT_EQ!(keys, [1, 2, 9]);

    ASSERT_ERRNO!(accounts.set(4, level(0)), libc::E2BIG, "a fourth key");
    ASSERT_EQ!(accounts.take(9)?.map(|account| account.level), Some(9));
    ASSERT_ERRNO!(accounts.remove(9), libc::ENOENT);
    accounts.set(4, level(0))?;
    ASSERT_ERRNO!(
        test_run(&skel.progs.pay, &[])?.returned as i32,
        libc::E2BIG,
        "a fourth key from the program"
    );
    ASSERT_ERR!(TypedMap::<u32, u64>::new(&skel.maps.accounts), "a value of the wrong size");
    Ok(())
}
