//! A queue gives its oldest value and a stack its newest, and a full one takes more only when told to.

use kernbed::prelude::*;
use progs::Maps;

#[selftest(requires(map_type(Queue), map_type(Stack)))]
fn map_queue_stack() -> Result<()> {
    let skel = load!(Maps)?;
    let (queue, stack) =
        (TypedMap::<(), u32>::new(&skel.maps.queue)?, TypedMap::<(), u32>::new(&skel.maps.stack)?);
    [1, 2, 3].into_iter().try_for_each(|value| queue.set((), value))?;
    ASSERT_ERRNO!(queue.set((), 4), libc::E2BIG, "a full queue");
    queue.replace((), 4)?;
    ASSERT_EQ!(queue.get(())?, Some(2), "the oldest has made way");

    let move_one = || test_run(&skel.progs.move_one, &[]).map(|run| run.returned as i32);
    ASSERT_EQ!([move_one()?, move_one()?, move_one()?, move_one()?], [0, 0, 0, -libc::ENOENT]);
    ASSERT_EQ!(
        [stack.take(())?, stack.take(())?, stack.take(())?, stack.take(())?],
        [Some(4), Some(3), Some(2), None]
    );
    ASSERT_ERRNO!(stack.insert((), 1), libc::EINVAL, "BPF_NOEXIST means nothing here");
    Ok(())
}
