//! The one error type: what was tried, why it failed, and what to do next.

use std::fmt::{self, Display};
use std::io;

/// A result with this crate's [`Error`].
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Whose problem an [`Error`] is.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A setting or an argument is wrong, and will be until it is changed.
    Usage,
    /// The kernel could not be fetched or booted, or the machine lacks something.
    Infrastructure,
    /// The guest has no such program.
    NotFound,
    /// The program is there, but the guest cannot run it.
    NotExecutable,
}

/// Why a command could not be run. It displays as a summary, indented details and a `help:` line.
#[derive(Clone)]
pub struct Error {
    kind: ErrorKind,
    summary: String,
    details: Vec<String>,
    help: Option<String>,
    culprit: Culprit,
}

/// What has caused an error, for the callers that act on it.
#[derive(Clone, Copy, PartialEq)]
enum Culprit {
    Unnamed,
    Kernel,
    Emulator,
}

impl Error {
    /// Whose problem this is.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    #[doc(hidden)]
    pub fn new(kind: ErrorKind, summary: impl Display) -> Self {
        Self {
            kind,
            summary: summary.to_string(),
            details: Vec::new(),
            help: None,
            culprit: Culprit::Unnamed,
        }
    }

    /// Marks it as the doing of a guest's kernel, and not of this machine.
    #[doc(hidden)]
    pub fn of_the_kernel(self) -> Self {
        Self { culprit: Culprit::Kernel, ..self }
    }

    #[doc(hidden)]
    pub fn is_of_the_kernel(&self) -> bool {
        self.culprit == Culprit::Kernel
    }

    /// Marks it as a rare slip of the emulator, which another guest is unlikely to meet.
    #[doc(hidden)]
    pub fn of_the_emulator(self) -> Self {
        Self { culprit: Culprit::Emulator, ..self }
    }

    #[doc(hidden)]
    pub fn is_of_the_emulator(&self) -> bool {
        self.culprit == Culprit::Emulator
    }

    #[doc(hidden)]
    pub fn usage(summary: impl Display) -> Self {
        Self::new(ErrorKind::Usage, summary)
    }

    #[doc(hidden)]
    pub fn infrastructure(summary: impl Display) -> Self {
        Self::new(ErrorKind::Infrastructure, summary)
    }

    #[doc(hidden)]
    pub fn of_io(action: impl Display, cause: io::Error) -> Self {
        let error = Self::infrastructure(format_args!("cannot {action}")).detail(&cause);
        if is_full(&cause) { error.help(CACHE_IS_FULL) } else { error }
    }

    #[doc(hidden)]
    pub fn detail(mut self, text: impl Display) -> Self {
        self.details
            .extend(text.to_string().lines().filter(|line| !line.trim().is_empty()).map(str::to_owned));
        self
    }

    #[doc(hidden)]
    pub fn help(mut self, text: impl Display) -> Self {
        self.help = Some(text.to_string());
        self
    }

    /// Adds each of `texts` as a detail.
    #[doc(hidden)]
    pub fn details(self, texts: impl IntoIterator<Item = impl Display>) -> Self {
        texts.into_iter().fold(self, Self::detail)
    }

    /// Gives `text` as the help, unless there is some.
    #[doc(hidden)]
    pub fn or_help(self, text: impl Display) -> Self {
        if self.help.is_some() { self } else { self.help(text) }
    }

    /// Makes this error the first detail of a wider one.
    #[doc(hidden)]
    pub fn within(mut self, summary: impl Display) -> Self {
        self.details.insert(0, std::mem::replace(&mut self.summary, summary.to_string()));
        self
    }

    /// Puts `place`, such as a file and a line, before the summary.
    #[doc(hidden)]
    pub fn prefixed(mut self, place: impl Display) -> Self {
        self.summary = format!("{place}: {}", self.summary);
        self
    }

    /// The first line.
    #[doc(hidden)]
    pub fn summary(&self) -> &str {
        &self.summary
    }

    /// The lines after the summary: the details, and then the help.
    #[doc(hidden)]
    pub fn explanation(&self) -> impl Iterator<Item = String> {
        self.details.iter().cloned().chain(self.help.iter().map(|help| format!("help: {help}")))
    }

    /// The first detail, or else the summary.
    #[doc(hidden)]
    pub fn cause(&self) -> &str {
        self.details.first().unwrap_or(&self.summary).trim()
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.summary)?;
        self.explanation().try_for_each(|line| write!(f, "\n  {line}"))
    }
}

// What `unwrap` and `main` show should be as readable as what we would.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}

/// Turns a failed system call into an [`Error`].
#[doc(hidden)]
pub trait Context<T> {
    /// Says what was being tried. A disk that is full is taken to be that of the cache.
    fn cannot(self, action: impl Display) -> Result<T>;

    /// The same for writing what lies outside the cache, such as a report.
    fn cannot_write(self, what: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> Context<T> for Result<T, E> {
    fn cannot(self, action: impl Display) -> Result<T> {
        self.map_err(|cause| Error::of_io(action, cause.into()))
    }

    fn cannot_write(self, what: impl Display) -> Result<T> {
        self.map_err(Into::into).map_err(|cause: io::Error| {
            let error = Error::infrastructure(format_args!("cannot write {what}")).detail(&cause);
            if is_full(&cause) {
                error.help("free some space on that disk, or name another place")
            } else {
                error
            }
        })
    }
}

fn is_full(cause: &io::Error) -> bool {
    matches!(cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
}

const CACHE_IS_FULL: &str =
    "free some space (`kernbed kernel gc` empties the cache), or move the cache with KERNBED_CACHE";
