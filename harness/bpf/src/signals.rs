//! A guard that counts a signal, and restores the old handler.

use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering};
use std::time::{Duration, Instant};

use nix::errno::Errno;
use rustix::thread::futex;

use kernbed_agent::{During, Error, Result};

struct Slot {
    taken: AtomicBool,
    seen: AtomicU32,
    /// A `fn(&SignalInfo)`, or null.
    handler: AtomicPtr<()>,
}

static SLOTS: [Slot; 65] = [const {
    Slot {
        taken: AtomicBool::new(false),
        seen: AtomicU32::new(0),
        handler: AtomicPtr::new(std::ptr::null_mut()),
    }
}; 65];

/// What the kernel says about one signal.
#[repr(transparent)]
pub struct SignalInfo(libc::siginfo_t);

impl SignalInfo {
    /// `si_code`: who sent it, or why.
    pub fn code(&self) -> i32 {
        self.0.si_code
    }

    /// `si_addr`: the address of a fault, a breakpoint or a watchpoint.
    pub fn address(&self) -> usize {
        // SAFETY: every variant of the union is plain data.
        unsafe { self.0.si_addr() }.addr()
    }

    /// `si_perf_data` of a `TRAP_PERF`: what was given to [`PerfAttr::sig_data`](crate::PerfAttr::sig_data).
    pub fn perf_data(&self) -> u64 {
        // SAFETY: the field follows `si_addr`, well within the structure, which is plain data.
        unsafe { std::ptr::from_ref(&self.0).cast::<u64>().add(3).read() }
    }

    /// All of it.
    pub fn raw(&self) -> &libc::siginfo_t {
        &self.0
    }
}

/// Counts one signal, in all threads, until it is dropped. The old handler is then restored.
///
/// The handler is installed with `SA_SIGINFO | SA_NODEFER | SA_RESTART`.
#[must_use = "dropping this restores the old handler"]
pub struct Signals {
    number: c_int,
    slot: &'static Slot,
    before: libc::sigaction,
}

impl Signals {
    /// Counts `signal`, such as `libc::SIGIO`.
    #[track_caller]
    pub fn count(signal: i32) -> Result<Self> {
        Self::install(signal, std::ptr::null_mut())
    }

    /// Counts `signal`, and calls `handler` each time. The ASSERT macros work in it.
    ///
    /// # Safety
    /// `handler` interrupts any code, so it must be async-signal-safe: it must not allocate, lock or print.
    #[track_caller]
    pub unsafe fn handle(signal: i32, handler: fn(&SignalInfo)) -> Result<Self> {
        Self::install(signal, handler as *mut ())
    }

    /// How many times the signal has arrived.
    pub fn seen(&self) -> usize {
        self.slot.seen.load(Ordering::SeqCst) as usize
    }

    /// Waits until it has arrived `count` times, and been handled. If that has not happened `within`
    /// that time, the error's `errno` is `ETIMEDOUT`.
    #[track_caller]
    pub fn wait_for(&self, count: usize, within: Duration) -> Result<()> {
        let start = Instant::now();
        loop {
            match (self.seen(), within.checked_sub(start.elapsed())) {
                (seen, _) if seen >= count => return Ok(()),
                (seen, Some(left)) => {
                    let limit = left.min(Duration::from_secs(3600)).try_into()?;
                    // Whatever has ended the wait, the count is looked at again.
                    let _ = futex::wait(&self.slot.seen, futex::Flags::PRIVATE, seen as u32, Some(&limit));
                }
                (seen, None) => {
                    let waiting = format_args!(
                        "waiting {within:?} for {count} of signal {}, of which {seen} came",
                        self.number
                    );
                    return Err(Errno::ETIMEDOUT).during(waiting);
                }
            }
        }
    }

    #[track_caller]
    fn install(number: c_int, handler: *mut ()) -> Result<Self> {
        let slot = usize::try_from(number).ok().and_then(|index| SLOTS.get(index)).ok_or(Errno::EINVAL);
        let slot = slot.during(format_args!("sigaction({number})"))?;
        if slot.taken.swap(true, Ordering::SeqCst) {
            return Err(Error::msg(format_args!("signal {number} already has a guard; drop that one first")));
        }
        slot.seen.store(0, Ordering::SeqCst);
        slot.handler.store(handler, Ordering::SeqCst);
        let mut before = MaybeUninit::uninit();
        // SAFETY: all zeroes is an empty `sigaction`; `dispatch` has the form that SA_SIGINFO asks
        // for, and is async-signal-safe; and on success the call has filled `before`.
        let before = unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            action.sa_sigaction = dispatch as *const () as usize;
            action.sa_flags = libc::SA_SIGINFO | libc::SA_NODEFER | libc::SA_RESTART;
            Errno::result(libc::sigaction(number, &action, before.as_mut_ptr())).map(|_| before.assume_init())
        };
        let before = before
            .inspect_err(|_| slot.taken.store(false, Ordering::SeqCst))
            .during(format_args!("sigaction({number})"))?;
        Ok(Self { number, slot, before })
    }
}

impl Drop for Signals {
    fn drop(&mut self) {
        // SAFETY: puts back the action that was there.
        unsafe { libc::sigaction(self.number, &self.before, std::ptr::null_mut()) };
        self.slot.taken.store(false, Ordering::SeqCst);
    }
}

extern "C" fn dispatch(number: c_int, info: &SignalInfo, _context: *mut c_void) {
    let (errno, slot) = (Errno::last_raw(), &SLOTS[number as usize]);
    // SAFETY: the slot holds null or such a function, and `Option` of one is laid out just so.
    if let Some(handler) = unsafe {
        std::mem::transmute::<*mut (), Option<fn(&SignalInfo)>>(slot.handler.load(Ordering::SeqCst))
    } {
        handler(info);
    }
    slot.seen.fetch_add(1, Ordering::SeqCst);
    let _ = futex::wake(&slot.seen, futex::Flags::PRIVATE, i32::MAX as u32);
    Errno::set_raw(errno);
}
