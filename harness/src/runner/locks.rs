//! Keeps `serial` tests apart, between threads and between nextest's processes.
//!
//! The runner holds the locks, not the test, and they are all `flock`s, so nothing that is killed
//! can leave one behind.

use std::cell::Cell;
use std::fs::File;

use kernbed_vm::Result;
use kernbed_vm::internal::{Context, say};

use crate::registry::Selftest;

/// Runs `work` under the locks that `test` asks for. `shared_kernel` is for `--no-vm`.
pub fn holding<T>(test: &Selftest, shared_kernel: bool, work: impl FnOnce() -> T) -> Result<T> {
    let work = || {
        let _kernel = shared_kernel.then(|| lock_kernel(test.serial));
        work()
    };
    match test.group {
        Some(group) => in_group(group, work),
        None => Ok(work()),
    }
}

/// Any folder can be locked by whoever can read it, and these exist once for each kernel. So
/// there is no lock file to make, and none that another user owns.
fn lock_kernel(alone: bool) -> Option<File> {
    let (turnstile, kernel) = (File::open("/sys/fs").ok()?, File::open("/sys/kernel").ok()?);
    // Held while we wait, so that a stream of sharers cannot keep a serial test out for good.
    turnstile.lock().ok()?;
    if alone { kernel.lock() } else { kernel.lock_shared() }.ok().map(|()| kernel)
}

/// Takes the lock of `#[serial_test::file_serial(group)]`, so libtest's tests can share the group.
fn in_group<T>(group: &str, work: impl FnOnce() -> T) -> Result<T> {
    thread_local! {
        /// serial_test calls a plain `fn()`, so the work reaches it through here.
        static WORK: Cell<Option<*mut dyn FnMut()>> = const { Cell::new(None) };
    }
    let usual = std::env::temp_dir().join(format!("serial-test-{group}")).display().to_string();
    // The usual file may be another user's.
    let can_open = |path: &str| File::options().create(true).append(true).open(path).map(|_| path.to_owned());
    let path = can_open(&usual).or_else(|_| can_open(&format!("{usual}-{}", nix::unistd::geteuid())));
    let path = path.cannot(format_args!("open {usual}, the lock of the group {group}"))?;
    if std::fs::read(format!("{path}-count")).is_ok_and(|count| count.iter().any(|byte| *byte != 0)) {
        say(format_args!(
            "waiting for #[file_parallel({group})] tests; if they were killed, remove {path}-count"
        ));
    }

    let (mut work, mut result) = (Some(work), None);
    let mut call = || result = work.take().map(|work| work());
    // SAFETY: only the lifetime changes, and the pointer is used before this function returns.
    WORK.set(Some(unsafe {
        std::mem::transmute::<&mut dyn FnMut(), *mut (dyn FnMut() + 'static)>(&mut call)
    }));
    serial_test::fs_serial_core(vec![group], Some(&path), || {
        if let Some(work) = WORK.take() {
            // SAFETY: it points to `call`, which is alive and otherwise unused.
            unsafe { (*work)() }
        }
    });
    Ok(result.expect("serial_test calls the function that it is given"))
}
