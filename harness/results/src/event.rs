//! The one stream that every report is made from.

use crate::{Fault, Kernel, Run, Status, Test};

/// Something that happened in a run. `index` is a test's place in the plan.
#[derive(Clone, Debug)]
pub enum Event {
    /// The first guest is up.
    Booted {
        kernel: Kernel,
        accelerator: String,
    },
    Started {
        index: usize,
    },
    /// Sent only when output is not being captured.
    Output {
        index: usize,
        bytes: Vec<u8>,
    },
    /// The test has been running for long.
    Slow {
        index: usize,
        seconds: u64,
    },
    /// The test has ended, but a fault that it caused may still surface.
    Ended {
        index: usize,
        test: Box<Test>,
    },
    /// The verdict is final.
    Judged {
        index: usize,
        test: Box<Test>,
    },
    /// A kernel fault whose owner is being looked for.
    FaultSeen(Fault),
    /// A kernel fault that no test was found to cause.
    UnownedFault(Fault),
    /// An entry of a list that matches nothing, which fails nothing.
    Unmatched(String),
    /// Nothing follows. With `error`, the run was cut short.
    Finished {
        error: Option<String>,
    },
}

/// Builds a [`Run`] from events. It is whole at every moment: a test is `not_run` until it has ended.
pub struct Recorder {
    run: Run,
    judged: Vec<bool>,
    finished: bool,
    seen: Vec<Fault>,
    /// How much more may be kept of what tests that did not fail have printed and logged.
    room: usize,
}

impl Recorder {
    /// `run` lists the planned tests. Those that already have a status are taken as judged.
    pub fn new(run: Run) -> Self {
        Self {
            judged: run.tests.iter().map(|test| test.status != Status::NotRun).collect(),
            run,
            finished: false,
            seen: Vec::new(),
            room: 24 << 20,
        }
    }

    pub fn record(&mut self, event: Event) {
        match event {
            _ if self.finished => {}
            Event::Booted { kernel, accelerator } => {
                (self.run.kernel, self.run.accelerator) = (kernel, Some(accelerator))
            }
            Event::Ended { index, test } => self.run.tests[index] = *test,
            Event::Judged { index, mut test } => {
                let len = test.output.len() + test.kernel_log.len();
                match self.room.checked_sub(len) {
                    _ if test.status.is_failure() => {}
                    Some(room) => self.room = room,
                    None => {
                        (test.output, test.kernel_log) =
                            (format!("[... {len} bytes cut ...]\n"), String::new())
                    }
                }
                (self.run.tests[index], self.judged[index]) = (*test, true);
            }
            Event::FaultSeen(fault) => self.seen.push(fault),
            Event::UnownedFault(fault) => {
                if self.run.faults.iter().all(|known| known.title != fault.title) {
                    self.run.faults.push(fault);
                }
            }
            Event::Finished { error } => {
                let reason = error
                    .as_deref()
                    .and_then(|error| error.lines().next())
                    .unwrap_or("an earlier test failed");
                for test in self.run.tests.iter_mut().filter(|test| test.status == Status::NotRun) {
                    test.reason = Some(reason.to_owned());
                }
                self.run.faults.extend(self.run.tests.iter().flat_map(|test| test.faults.clone()));
                // Only a run that was cut short has any that are not there yet.
                for fault in self.seen.drain(..) {
                    if self.run.faults.iter().all(|known| known.title != fault.title) {
                        self.run.faults.push(fault);
                    }
                }
                (self.run.error, self.finished) = (error, true);
            }
            Event::Unmatched(entry) => self.run.unmatched.push(entry),
            Event::Started { .. } | Event::Output { .. } | Event::Slow { .. } => {}
        }
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    pub fn is_finished(&self) -> bool {
        self.finished
    }

    /// Whether the test at `index` will not change again.
    pub fn is_judged(&self, index: usize) -> bool {
        self.finished || self.judged[index]
    }
}
