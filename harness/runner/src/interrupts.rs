//! Ctrl-C and its kin. During a run, the first signal ends the run with its reports whole, and the
//! second ends the process. At any other time a signal does what it always would.

use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::mpsc::SyncSender;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;

use kernbed_messages::{Context, Result};
use kernbed_results::{Abort, AbortKind, Event};
use nix::sys::signal::Signal;
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

/// The first signal, or 0.
static CAUGHT: AtomicI32 = AtomicI32::new(0);
/// The events of each run that is going on.
static LISTENERS: Mutex<Vec<Listener>> = Mutex::new(Vec::new());

type Listener = Arc<SyncSender<Event>>;

fn listeners() -> MutexGuard<'static, Vec<Listener>> {
    LISTENERS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// While this is held, a signal ends a run, and not the process.
pub(crate) struct Forwarding(Listener);

impl Forwarding {
    pub fn to(events: SyncSender<Event>) -> Result<Self> {
        static WATCHING: OnceLock<Result<()>> = OnceLock::new();
        WATCHING.get_or_init(watch).clone()?;
        let listener = Arc::new(events);
        listeners().push(listener.clone());
        Ok(Self(listener))
    }
}

impl Drop for Forwarding {
    fn drop(&mut self) {
        listeners().retain(|listener| !Arc::ptr_eq(listener, &self.0));
    }
}

fn watch() -> Result<()> {
    let wanted =
        [libc::SIGINT, libc::SIGTERM, libc::SIGHUP].into_iter().filter(|signal| !is_ignored(*signal));
    let mut signals = Signals::new(wanted).cannot("catch Ctrl-C")?;
    thread::spawn(move || {
        for signal in &mut signals {
            let is_first = CAUGHT.swap(signal, Ordering::SeqCst) == 0;
            let listeners = listeners().clone();
            let Some(abort) = caught().filter(|_| is_first && !listeners.is_empty()) else {
                let _ = emulate_default_handler(signal);
                continue;
            };
            for events in listeners {
                let ending = Event::Finished(Err(abort.clone()));
                // On a thread of its own, as the run may be waiting for a reader of its output.
                thread::spawn(move || drop(events.send(ending)));
            }
        }
    });
    Ok(())
}

/// The interruption, once there has been one. Nothing more should be begun then.
pub fn caught() -> Option<Abort> {
    let signal = Signal::try_from(CAUGHT.load(Ordering::SeqCst)).ok()?;
    Some(Abort { kind: AbortKind::Interrupted(signal as i32), message: format!("interrupted by {signal}") })
}

/// After an interruption, ends the process by its signal. That is for when the reports are written.
pub fn die_if_caught() {
    if let Some(Abort { kind: AbortKind::Interrupted(signal), .. }) = caught() {
        let _ = emulate_default_handler(signal);
    }
}

/// Under `nohup`, or in a script's background job, a signal that is ignored must stay so.
pub fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
