//! Kernel and BPF selftests that plain `cargo test` runs inside a real kernel, in a VM.
//!
//! A test binary has `harness = false`, and [`main!`] for its `main`. Each [`selftest`] in it runs
//! as root, in a process of its own, in the guest.
//!
//! ```no_run
//! use kernbed::prelude::*;
//!
//! #[selftest]
//! fn signals_arrive() -> Result<()> {
//!     let usr1 = Signals::count(libc::SIGUSR1)?;
//!     // SAFETY: the signal has a handler.
//!     ASSERT_OK!(unsafe { libc::raise(libc::SIGUSR1) }, "raise");
//!     ASSERT_EQ!(usr1.seen(), 1, "usr1_count");
//!     Ok(())
//! }
//!
//! kernbed::main!();
//! ```

use kernbed_runner::test_binary_main as run_on_the_host;

include!("exports.rs");
