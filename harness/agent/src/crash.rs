//! Records a panic or a fatal signal, with the stack at that moment.
//!
//! Only addresses are sent. The runner has this executable too, and names them far faster than an
//! emulated guest could.

use std::ffi::{CStr, c_int};
use std::io::Write;

use nix::sys::signal::{self, SaFlags, SigAction, SigHandler, SigSet, Signal};

use crate::record::{self, Record};
use crate::sys;
use kernbed_protocol::{Kind, MAX_RECORD};

/// What the agent sends to a test that is out of time.
pub const SHOW_STACK: Signal = Signal::SIGQUIT;
const FATAL: [Signal; 6] =
    [Signal::SIGSEGV, Signal::SIGBUS, Signal::SIGILL, Signal::SIGFPE, Signal::SIGABRT, SHOW_STACK];
const MAX_FRAMES: usize = 64;

pub fn install() {
    // A panic in any thread fails the test, whether or not the thread is joined.
    std::panic::set_hook(Box::new(|info| {
        let _ = std::io::stdout().flush();
        let message = info.payload_as_str().unwrap_or("with a value that is not text");
        if message.len() > MAX_RECORD / 2 {
            let _ = writeln!(std::io::stderr(), "{message}");
        }
        let (file, line) = info.location().map_or(("", 0), |place| (place.file(), place.line()));
        record::fail(file, line, format_args!("panicked: {message}"));
        send_backtrace();
    }));

    // Unwinding needs more than the stack that Rust sets aside, and a stack overflow leaves no other.
    let stack = Vec::<u8>::with_capacity(256 << 10).leak();
    let stack = libc::stack_t { ss_sp: stack.as_mut_ptr().cast(), ss_flags: 0, ss_size: 256 << 10 };
    // SAFETY: the memory is leaked, so it stays ours, and `ss_size` is its capacity.
    unsafe { libc::sigaltstack(&stack, std::ptr::null_mut()) };
    let action = SigAction::new(
        SigHandler::Handler(on_fatal),
        SaFlags::SA_ONSTACK | SaFlags::SA_RESETHAND,
        SigSet::empty(),
    );
    for fatal in FATAL {
        // SAFETY: the handler allocates nothing, and the process ends with it.
        let _ = unsafe { signal::sigaction(fatal, &action) };
    }
}

extern "C" fn on_fatal(number: c_int) {
    send_backtrace();
    // SAFETY: the default action is back, so this ends the process when the handler returns.
    unsafe { libc::raise(number) };
}

// The runner shows the frames below this one, which it must be able to find by name.
#[inline(never)]
fn send_backtrace() {
    let own = sys::own_base();
    let (mut record, mut frames) = (Record::new(Kind::Backtrace), 0);
    sys::walk_stack(&mut |address| {
        match sys::object_at(address) {
            Some(object) if object.dli_fbase as usize == own => {
                record.field(format_args!("+{:x}", address as usize - own))
            }
            Some(object) if !object.dli_sname.is_null() => {
                // SAFETY: the loader's name for a symbol is a C string, and lasts as long as its library.
                record.field(unsafe { CStr::from_ptr(object.dli_sname) }.to_str().unwrap_or(""))
            }
            _ => &mut record,
        };
        frames += 1;
        frames < MAX_FRAMES
    });
    record.send();
}
