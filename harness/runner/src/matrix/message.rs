//! What the threads that carry a request out say to the one that reads its events.

use kernbed_messages::{Error, Result};
use kernbed_results::{Event, Recorder, RunId};

pub enum Message {
    Begun(RunId, Box<Recorder>),
    Event(RunId, Event),
    /// All the parts of the suite of this run have ended.
    SuiteEnded(RunId),
    Interrupted(Error),
    /// Nothing follows. An error here is the user's. Any other ends only a run, and is in that.
    Ended(Result<()>),
}

/// Returns whether anyone still listens.
pub type Post<'a> = &'a (dyn Fn(Message) -> bool + Sync);

pub fn panicked() -> Error {
    Error::infrastructure("the runner panicked, which is a bug in kernbed")
}
