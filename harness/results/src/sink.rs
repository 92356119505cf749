//! What takes the events of a request's runs.

use std::collections::BTreeMap;

use crate::event::Event;
use crate::recorder::Recorder;

/// A run's place among those of its request. Reports have them in this order.
#[derive(Clone, Copy, Debug, Default, Eq, Hash, Ord, PartialEq, PartialOrd)]
pub struct RunId {
    pub kernel: usize,
    pub suite: usize,
    /// A suite has a part for each binary that Cargo builds for it.
    pub part: usize,
}

/// Each run that has begun.
pub type Recorders = BTreeMap<RunId, Recorder>;

pub trait Sink {
    /// `run` has yet to record `event`.
    fn hear(&mut self, _id: RunId, _run: &Recorder, _event: &Event) {}

    /// Comes soon after a verdict, but no more often than the sinks can follow without slowing the runs.
    fn catch_up(&mut self, _runs: &Recorders) {}

    /// All the runs of a request have ended. Those of another may follow.
    fn end_request(&mut self, _runs: &Recorders) {}
}
