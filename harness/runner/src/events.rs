//! The reading end of a run's events.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, SyncSender};
use std::thread;
use std::time::Duration;

use kernbed_results::{Abort, AbortKind, Event, Run};

use crate::error::RunError;
use crate::interrupts::{self, Forwarding};

/// The events of one run. The first is `Planned`, and the last `Finished`, which Ctrl-C can bring early.
pub struct Events {
    received: Receiver<Event>,
    _interrupts: Option<Forwarding>,
}

impl Events {
    /// Has `work` carry out the run that `planned` describes, on a thread of its own.
    pub(crate) fn produce(
        planned: Run,
        work: impl FnOnce(&SyncSender<Event>) -> Result<(), Abort> + Send + 'static,
    ) -> Self {
        // Bounded, so that uncaptured output waits for its reader.
        let (events, received) = mpsc::sync_channel(1024);
        let _ = events.send(Event::Planned(planned.into()));
        let forwarding = Forwarding::to(events.clone());
        let obstacle = forwarding.as_ref().err().map(|error| RunError::from(error.clone()).into());
        thread::spawn(move || {
            let ending = match obstacle.or_else(interrupts::caught) {
                Some(abort) => Err(abort),
                None => work(&events),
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
