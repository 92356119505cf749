//! A guest that has been given no command yet, and the wait for its init's answers.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, Instant};

use kernbed_kernels::cache::Staging;

use crate::guest::{Arrival, Guest};
use crate::kmsg::Line;
use crate::stolen_time::StolenTime;
use crate::wire::FromGuest;

/// A guest that keeps advancing is waited for this many times as long as one that does not.
const MOST_EXTENSIONS: u32 = 10;
const BETWEEN_LOOKS: Duration = Duration::from_millis(250);

pub struct Idle {
    pub guest: Guest,
    /// That of each NUMA node.
    pub memory: Vec<File>,
    /// What its kernel has logged so far.
    pub log: Vec<Line>,
    /// The folder of the socket for gdb.
    pub gdb: Option<Staging>,
    /// For coverage, QEMU's log of the code that has run.
    pub trace: Option<File>,
}

impl Idle {
    /// The init's next message, or what happened instead. The kernel's log is kept on the way.
    pub fn await_answer(&mut self, limit: Duration) -> Result<FromGuest, String> {
        let mut patience = Patience::new(limit);
        while !patience.has_run_out(&self.memory) || patience.make_up_for(&mut self.guest.stolen_time) {
            match self.guest.receive(Some(Instant::now() + BETWEEN_LOOKS)) {
                Some(Arrival::Message(FromGuest::Log { record })) => {
                    self.log.extend(Line::from_record(&record.0))
                }
                Some(Arrival::Message(answer)) => return Ok(answer),
                Some(Arrival::Closed | Arrival::Alarm { halted: true }) => {
                    return Err("it stopped before its init answered".into());
                }
                Some(Arrival::Stopped) if self.guest.is_broken() => {
                    return Err("the accelerator stopped the guest".into());
                }
                _ => {}
            }
        }
        Err(format!("its init did not answer within {} s", patience.began.elapsed().as_secs()))
    }
}

/// Tells a guest that is slow from one that is stuck, by whether it still touches new memory.
struct Patience {
    /// For a guest that does not advance.
    limit: Duration,
    began: Instant,
    advanced: Instant,
    blocks_touched: u64,
}

impl Patience {
    fn new(limit: Duration) -> Self {
        Self { limit, began: Instant::now(), advanced: Instant::now(), blocks_touched: 0 }
    }

    /// Gives the guest back the time in which the host did not run it. Returns whether there was any.
    fn make_up_for(&mut self, stolen_time: &mut StolenTime) -> bool {
        let stolen = stolen_time.take(self.advanced);
        stolen
            .inspect(|stolen| (self.began, self.advanced) = (self.began + *stolen, self.advanced + *stolen))
            .is_some()
    }

    fn has_run_out(&mut self, memory: &[File]) -> bool {
        let blocks = memory.iter().flat_map(File::metadata).map(|meta| meta.blocks()).sum();
        if blocks > self.blocks_touched {
            (self.advanced, self.blocks_touched) = (Instant::now(), blocks);
        }
        self.advanced.elapsed() > self.limit
            || self.began.elapsed() > self.limit.saturating_mul(MOST_EXTENSIONS)
    }
}
