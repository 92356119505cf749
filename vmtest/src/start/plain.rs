//! The plain warm start: the kernel boots with no share, and finds one that is plugged in after the restore.
//!
//! It uses only QEMU's documented commands. Finding the device is what makes it slower.

use std::io;
use std::time::Duration;

use super::Strategy;
use crate::guest::Guest;

pub struct Plain;

impl Strategy for Plain {
    fn name(&self) -> &'static str {
        "plain"
    }

    fn qemu_args(&self) -> &'static [&'static str] {
        &[]
    }

    fn boots_with_the_device(&self) -> bool {
        false
    }

    fn before_save(&self, _guest: &mut Guest) -> io::Result<String> {
        Ok(String::new())
    }

    fn after_restore(&self, _guest: &mut Guest, _kept: &str) -> io::Result<()> {
        Ok(())
    }

    fn patience(&self, boot_timeout: Duration) -> Duration {
        boot_timeout
    }
}
