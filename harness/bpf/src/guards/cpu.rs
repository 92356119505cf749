//! Keeps a thread on one CPU.

use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

use super::ThisThread;
use kernbed_agent::{During, Result};

const CALLER: Pid = Pid::from_raw(0);

/// While this lives, the calling thread runs on one CPU only.
#[derive(Debug)]
#[must_use = "dropping this lets the thread move again"]
pub struct CpuPin {
    before: CpuSet,
    thread: ThisThread,
}

impl CpuPin {
    /// Moves the calling thread to `cpu`, which counts from 0. It is there when this returns.
    #[track_caller]
    pub fn to(cpu: usize) -> Result<Self> {
        let (before, mut only) = (sched_getaffinity(CALLER)?, CpuSet::new());
        only.set(cpu)
            .and_then(|()| sched_setaffinity(CALLER, &only))
            .during(format_args!("moving to CPU {cpu}"))?;
        Ok(Self { before, thread: ThisThread::default() })
    }
}

impl Drop for CpuPin {
    fn drop(&mut self) {
        super::restored(sched_setaffinity(CALLER, &self.before), "unpin the thread");
    }
}
