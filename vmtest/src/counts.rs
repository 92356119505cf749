//! Gathers the files of gcov that the init sends.

use std::path::PathBuf;

use crate::guest::Control;
use crate::wire::{FromGuest, ToGuest};

/// Each file, with its place among those that were asked for.
pub type CounterFiles = Vec<(usize, Vec<u8>)>;

#[derive(Default)]
pub struct Gathering {
    asked_for: usize,
    files: CounterFiles,
    /// Known once the init has sent all.
    has_gcov: Option<bool>,
}

impl Gathering {
    pub fn begin(control: &Control, files: &[PathBuf]) -> Self {
        control.send(ToGuest::TakeCounts { files: files.into() });
        Self { asked_for: files.len(), ..Self::default() }
    }

    pub fn take(&mut self, message: FromGuest) {
        match message {
            FromGuest::Counts { place, data } if self.files.len().max(place as usize) < self.asked_for => {
                self.files.push((place as usize, data.0));
            }
            FromGuest::Counted { has_gcov } => self.has_gcov = Some(has_gcov),
            _ => {}
        }
    }

    pub fn is_whole(&self) -> bool {
        self.has_gcov.is_some()
    }

    /// `None` if the kernel has no gcov, or has not sent all.
    pub fn finish(self) -> Option<CounterFiles> {
        self.has_gcov?.then_some(self.files)
    }
}
