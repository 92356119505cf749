//! Watches the kernel that this process runs in, for tests that run with no VM.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::OpenOptionsExt;
use std::sync::Once;

use kernbed_kernels::arch::Arch;
use kernbed_messages::notice::say;

use crate::fault::{Findings, Scanner};
use crate::health::{Health, own_record};
use crate::kmsg::Line;
use crate::wire::LOG_OVERRUN;

/// A watch on its log and its health.
pub struct OwnKernel {
    log: Option<File>,
    health: Health,
    scanner: Scanner,
}

impl OwnKernel {
    /// What has happened to the kernel before now counts for nothing.
    pub fn watch(allowed_faults: &[String]) -> Self {
        let log = open_log().inspect_err(|cause| {
            static ONCE: Once = Once::new();
            ONCE.call_once(|| {
                say(format_args!("kernel faults may go unseen, as /dev/kmsg cannot be read: {cause}"))
            });
        });
        let mut health = Health::watch();
        health.new_signs();
        let mut scanner = Scanner::new(Arch::HOST, allowed_faults);
        scanner.booted();
        Self { log: log.ok(), health, scanner }
    }

    /// It is readable when [`Self::read_log`] has something to do.
    pub fn log_fd(&self) -> Option<BorrowedFd<'_>> {
        self.log.as_ref().map(AsFd::as_fd)
    }

    /// Takes every record that the log has for now.
    pub fn read_log(&mut self) {
        let Some(log) = &mut self.log else { return };
        let mut record = [0; 8192];
        loop {
            self.scanner.push_all(match log.read(&mut record) {
                Ok(len @ 1..) => Line::from_record(&record[..len]),
                Err(error) if error.kind() == io::ErrorKind::BrokenPipe => {
                    Line::from_record(&own_record(LOG_OVERRUN))
                }
                _ => return,
            });
        }
    }

    /// The kernel's log and faults since the last call.
    pub fn findings(&mut self) -> Findings {
        // In this order, no sign comes ahead of the report that accounts for it.
        let signs = self.health.new_signs();
        self.read_log();
        self.scanner.push_all(signs.iter().flat_map(|record| Line::from_record(record)));
        self.scanner.take()
    }
}

fn open_log() -> io::Result<File> {
    let mut log = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg")?;
    log.seek(SeekFrom::End(0))?;
    Ok(log)
}
