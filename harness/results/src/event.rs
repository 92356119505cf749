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
    /// A kernel fault that no test was found to cause.
    UnownedFault(Fault),
    /// Something for the user to know, which fails nothing.
    Warning(String),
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
}

impl Recorder {
    /// `run` lists the planned tests. Those that already have a status are taken as judged.
    pub fn new(run: Run) -> Self {
        Self {
            judged: run.tests.iter().map(|test| test.status != Status::NotRun).collect(),
            run,
            finished: false,
        }
    }

    pub fn record(&mut self, event: Event) {
        match event {
            _ if self.finished => {}
            Event::Booted { kernel, accelerator } => {
                (self.run.kernel, self.run.accelerator) = (kernel, Some(accelerator))
            }
            Event::Ended { index, test } => self.run.tests[index] = *test,
            Event::Judged { index, test } => (self.run.tests[index], self.judged[index]) = (*test, true),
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
                (self.run.error, self.finished) = (error, true);
            }
            Event::Started { .. } | Event::Output { .. } | Event::Slow { .. } | Event::Warning(_) => {}
        }
    }

    pub fn run(&self) -> &Run {
        &self.run
    }

    pub fn run_mut(&mut self) -> &mut Run {
        &mut self.run
    }

    pub fn is_finished(&self) -> bool {
        self.finished
    }

    /// Whether the test at `index` will not change again.
    pub fn is_judged(&self, index: usize) -> bool {
        self.finished || self.judged[index]
    }
}
