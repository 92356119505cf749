//! Works through a list on several threads.

use std::sync::{Mutex, PoisonError};
use std::{panic, thread};

use kernbed_messages::Result;

/// Gives each of `items` to `work`, in order, and up to `lanes` at once. After an error no more are begun.
pub fn work_through(
    items: Vec<usize>,
    lanes: usize,
    work: impl Fn(usize) -> Result<()> + Sync,
) -> Result<()> {
    let lanes = lanes.min(items.len());
    let waiting = Mutex::new(items.into_iter());
    let waiting = || waiting.lock().unwrap_or_else(PoisonError::into_inner);
    let lane = || {
        std::iter::from_fn(|| waiting().next())
            .try_for_each(&work)
            .inspect_err(|_| *waiting() = Vec::new().into_iter())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..lanes).map(|_| scope.spawn(lane)).collect();
        threads
            .into_iter()
            .try_for_each(|thread| thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic)))
    })
}
