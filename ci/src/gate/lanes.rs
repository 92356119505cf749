//! Works through a list on several threads.

use std::sync::{Mutex, PoisonError};
use std::{panic, thread};

use kernbed_messages::Result;

/// Gives each of `items` to `work`, in order, and up to `lanes` at once. After an error no more are begun. The
/// results are in no order.
pub fn work_through<T: Send, R: Send>(
    items: Vec<T>,
    lanes: usize,
    work: impl Fn(T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let lanes = lanes.min(items.len());
    let waiting = Mutex::new(items.into_iter());
    let waiting = || waiting.lock().unwrap_or_else(PoisonError::into_inner);
    let lane = || -> Result<Vec<R>> {
        let results = std::iter::from_fn(|| waiting().next()).map(&work);
        results.collect::<Result<_>>().inspect_err(|_| *waiting() = Vec::new().into_iter())
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..lanes).map(|_| scope.spawn(lane)).collect();
        let mut all = Vec::new();
        for thread in threads {
            all.extend(thread.join().unwrap_or_else(|panic| panic::resume_unwind(panic))?);
        }
        Ok(all)
    })
}
