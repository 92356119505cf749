//! The init's errors, which are only ever shown, and so are text.

use std::fmt::Display;

pub type Result<T> = std::result::Result<T, String>;

pub trait Context<T> {
    /// Says what was being tried.
    fn cannot(self, action: impl Display) -> Result<T>;
}

impl<T> Context<T> for std::io::Result<T> {
    fn cannot(self, action: impl Display) -> Result<T> {
        self.map_err(|error| format!("cannot {action}: {error}"))
    }
}
