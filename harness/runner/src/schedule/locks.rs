//! Keeps `serial` tests apart, between threads and between nextest's processes.
//!
//! The runner holds the locks, not the test, and they are all `flock`s, so nothing that is killed
//! can leave one behind.

use std::cell::RefCell;
use std::fs::File;
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};

use kernbed_messages::notice::say;
use kernbed_messages::{Context, Error, Result};
use kernbed_protocol::note::TestInfo;

use crate::suite::Place;

/// The locks that one test asks for, which are held until this is dropped.
pub struct Locks {
    _kernel: Option<File>,
    _group: Option<GroupLock>,
}

impl Locks {
    /// Waits for them.
    pub fn take(test: &TestInfo, place: Place) -> Result<Self> {
        let group = test.group.as_deref().map(GroupLock::take).transpose()?;
        let kernel = if place == Place::ThisKernel { lock_kernel(test) } else { None };
        Ok(Self { _kernel: kernel, _group: group })
    }
}

/// Any folder can be locked by whoever can read it, and these exist once for each kernel. So
/// there is no lock file to make, and none that another user owns.
fn lock_kernel(test: &TestInfo) -> Option<File> {
    let (turnstile, kernel) = (File::open("/sys/fs").ok()?, File::open("/sys/kernel").ok()?);
    // Held while we wait, so that a stream of sharers cannot keep a serial test out for good.
    turnstile.lock().ok()?;
    if test.serial { kernel.lock() } else { kernel.lock_shared() }.ok()?;
    Some(kernel)
}

/// The lock of `#[serial_test::file_serial(group)]`, so that libtest's tests can share the group.
///
/// serial_test holds it only while it calls a plain `fn()`. So a thread stays in that call for us.
struct GroupLock {
    release: Sender<()>,
    holder: Option<JoinHandle<()>>,
}

thread_local! {
    /// In a holder's thread: where it says that it has the lock, and where it is told to let go.
    static HOLDER: RefCell<Option<(Sender<()>, Receiver<()>)>> = const { RefCell::new(None) };
}

fn hold_until_released() {
    if let Some((taken, released)) = HOLDER.take() {
        let _ = taken.send(());
        let _ = released.recv();
    }
}

impl GroupLock {
    fn take(group: &str) -> Result<Self> {
        let path = lock_file(group)?;
        if std::fs::read(format!("{path}-count")).is_ok_and(|count| count.iter().any(|byte| *byte != 0)) {
            say(format_args!(
                "waiting for #[file_parallel({group})] tests; if they were killed, remove {path}-count"
            ));
        }
        let (taken, has_taken) = mpsc::channel();
        let (release, released) = mpsc::channel();
        let name = group.to_owned();
        let holder = thread::spawn(move || {
            HOLDER.set(Some((taken, released)));
            serial_test::fs_serial_core(vec![&name], Some(&path), hold_until_released);
        });
        has_taken.recv().map_err(|_| Error::infrastructure(format_args!("cannot lock the group {group}")))?;
        Ok(Self { release, holder: Some(holder) })
    }
}

impl Drop for GroupLock {
    fn drop(&mut self) {
        let _ = self.release.send(());
        if let Some(holder) = self.holder.take() {
            let _ = holder.join();
        }
    }
}

fn lock_file(group: &str) -> Result<String> {
    let usual = std::env::temp_dir().join(format!("serial-test-{group}")).display().to_string();
    let open = |path: String| File::options().create(true).append(true).open(&path).map(|_| path);
    // The usual file may be another user's.
    let opened = open(usual.clone()).or_else(|_| open(format!("{usual}-{}", nix::unistd::geteuid())));
    opened.cannot(format_args!("open {usual}, the lock of the group {group}"))
}
