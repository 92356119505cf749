//! Ctrl-C and its kin. During a run, the first signal ends the run with its reports whole, and the
//! second ends the process. At any other time a signal does what it always would.

use std::sync::atomic::{AtomicI32, Ordering};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};
use std::thread;

use kernbed_messages::{Context, Error, Result};
use kernbed_vm::internal::Control;
use nix::sys::signal::Signal;
use signal_hook::iterator::Signals;
use signal_hook::low_level::emulate_default_handler;

/// The first signal, or 0.
static CAUGHT: AtomicI32 = AtomicI32::new(0);
/// That of the request that is being carried out.
static LISTENER: Mutex<Option<Listener>> = Mutex::new(None);

type Listener = Box<dyn FnOnce(Error) + Send>;

fn listener() -> MutexGuard<'static, Option<Listener>> {
    LISTENER.lock().unwrap_or_else(PoisonError::into_inner)
}

/// While this is held, a signal ends a request, and not the process.
pub(crate) struct Forwarding(());

impl Forwarding {
    pub fn to(hear: impl FnOnce(Error) + Send + 'static) -> Result<Self> {
        static WATCHING: OnceLock<Result<()>> = OnceLock::new();
        WATCHING.get_or_init(watch).clone()?;
        *listener() = Some(Box::new(hear));
        Ok(Self(()))
    }
}

impl Drop for Forwarding {
    fn drop(&mut self) {
        *listener() = None;
    }
}

/// From now on the signals that this process gets go to the command of `guest`.
pub fn forward_to_a_guest(guest: Control) -> Result<()> {
    use libc::{SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH};
    let all = [SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2, SIGWINCH];
    let mut signals =
        Signals::new(all.into_iter().filter(|signal| !is_ignored(*signal))).cannot("catch signals")?;
    thread::spawn(move || {
        for signal in &mut signals {
            if signal == SIGWINCH { guest.resize() } else { guest.signal(signal) }
        }
    });
    Ok(())
}

fn watch() -> Result<()> {
    let wanted =
        [libc::SIGINT, libc::SIGTERM, libc::SIGHUP].into_iter().filter(|signal| !is_ignored(*signal));
    let mut signals = Signals::new(wanted).cannot("catch Ctrl-C")?;
    thread::spawn(move || {
        for signal in &mut signals {
            CAUGHT.store(signal, Ordering::SeqCst);
            match listener().take().zip(caught()) {
                // On a thread of its own, as the run may be waiting for a reader of its output.
                Some((hear, interruption)) => drop(thread::spawn(|| hear(interruption))),
                None => drop(emulate_default_handler(signal)),
            }
        }
    });
    Ok(())
}

/// The interruption, once there has been one. Nothing more should be begun then.
pub fn caught() -> Option<Error> {
    let signal = Signal::try_from(CAUGHT.load(Ordering::SeqCst)).ok()?;
    Some(Error::infrastructure(format_args!("interrupted by {signal}")))
}

/// After an interruption, ends the process by its signal. That is for when the reports are written.
pub fn die_if_caught() {
    if let signal @ 1.. = CAUGHT.load(Ordering::SeqCst) {
        let _ = emulate_default_handler(signal);
    }
}

/// Under `nohup`, or in a script's background job, a signal that is ignored must stay so.
fn is_ignored(signal: i32) -> bool {
    // SAFETY: all zeroes is a valid `sigaction`, and with no new action the call only reads.
    unsafe {
        let mut action: libc::sigaction = std::mem::zeroed();
        libc::sigaction(signal, std::ptr::null(), &raw mut action) == 0
            && action.sa_sigaction == libc::SIG_IGN
    }
}
