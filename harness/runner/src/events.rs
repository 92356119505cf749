//! The reading end of a run's events.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::Duration;

use kernbed_results::{Abort, AbortKind, Event, Run};

use crate::error::RunError;
use crate::interrupts::{self, Forwarding};

/// What sends a run's events.
pub(crate) trait Work: FnOnce(&SyncSender<Event>) -> Result<(), Abort> + Send + 'static {}

impl<F: FnOnce(&SyncSender<Event>) -> Result<(), Abort> + Send + 'static> Work for F {}

/// The events of one run. The first is `Planned`, and the last `Finished`, which Ctrl-C can bring early.
pub struct Events {
    received: Receiver<Event>,
    _interrupts: Option<Forwarding>,
}

impl Events {
    /// Has `work` carry out the run that `planned` describes, on a thread of its own.
    pub(crate) fn produce(planned: Run, work: impl Work) -> Self {
        Self::spawn(planned, work, true)
    }

    /// The same for `work` that looks out for an interruption itself, and has more to say after one.
    pub(crate) fn produce_to_the_end(planned: Run, work: impl Work) -> Self {
        Self::spawn(planned, work, false)
    }

    fn spawn(planned: Run, work: impl Work, ends_at_interruption: bool) -> Self {
        // Bounded, so that uncaptured output waits for its reader.
        let (events, received) = mpsc::sync_channel(1024);
        let _ = events.send(Event::Planned(planned.into()));
        let unheard = mpsc::sync_channel(0).0;
        let forwarding = Forwarding::to(if ends_at_interruption { events.clone() } else { unheard });
        let obstacle = forwarding.as_ref().err().map(|error| RunError::from(error.clone()).into());
        thread::spawn(move || {
            let ending = match obstacle.or_else(interrupts::caught) {
                Some(abort) => Err(abort),
                None => work(&events).map_err(|abort| interrupts::caught().unwrap_or(abort)),
            };
            let _ = events.send(Event::Finished(ending));
        });
        Self { received, _interrupts: forwarding.ok() }
    }

    /// Those of a run that could not begin.
    pub fn aborted(planned: Run, abort: Abort) -> Self {
        Self::produce(planned, |_| Err(abort))
    }

    /// The next event, unless `patience` runs out first.
    pub fn next_within(&self, patience: Duration) -> Option<Event> {
        match self.received.recv_timeout(patience) {
            Ok(event) => Some(event),
            Err(RecvTimeoutError::Timeout) => None,
            Err(RecvTimeoutError::Disconnected) => {
                let lost = Abort { kind: AbortKind::Infrastructure, message: "the run was lost".into() };
                Some(Event::Finished(Err(lost)))
            }
        }
    }
}
