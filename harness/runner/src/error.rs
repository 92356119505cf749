//! Why a run cannot begin or go on.

use kernbed_messages::{Error, ErrorKind};
use kernbed_results::{Abort, AbortKind};

#[derive(Debug)]
pub enum RunError {
    /// The lists leave nothing of the suite to run.
    NothingSelected(Error),
    Other(Error),
}

impl RunError {
    pub fn into_error(self) -> Error {
        let (Self::NothingSelected(error) | Self::Other(error)) = self;
        error
    }
}

impl From<Error> for RunError {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<RunError> for Abort {
    fn from(error: RunError) -> Self {
        let (kind, error) = match error {
            RunError::NothingSelected(error) => (AbortKind::NothingSelected, error),
            RunError::Other(error) if error.kind() == ErrorKind::Usage => (AbortKind::Usage, error),
            RunError::Other(error) => (AbortKind::Infrastructure, error),
        };
        Self { kind, message: error.to_string() }
    }
}
