//! What ends a test early: an error, or a skip.

use std::any::Any;
use std::fmt::{self, Display};
use std::panic::Location;

use nix::errno::Errno;

/// The result of a test, a subtest or a fixture.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a test cannot go on. Any error converts to it with `?`, which notes the file and line.
pub struct Error {
    message: String,
    errno: Option<i32>,
    pub(crate) skips: bool,
    pub(crate) place: Option<&'static Location<'static>>,
}

impl Error {
    /// An error that says `message`.
    #[track_caller]
    pub fn msg(message: impl Display) -> Self {
        Self { message: message.to_string(), errno: None, skips: false, place: Some(Location::caller()) }
    }

    #[doc(hidden)]
    #[track_caller]
    pub fn skip(reason: impl Display) -> Self {
        Self { skips: true, ..Self::msg(reason) }
    }

    /// For an error that no line of the user's Rust has led to.
    #[doc(hidden)]
    pub fn nowhere(self) -> Self {
        Self { place: None, ..self }
    }

    /// Says what `errno` means for this call, where its usual words would mislead.
    #[doc(hidden)]
    pub fn meaning(mut self, errno: i32, meaning: &str) -> Self {
        if self.errno == Some(errno) {
            self.message = format!("{}: {meaning}", self.message);
        }
        self
    }

    /// The `errno` of the system call that failed, if that is the cause.
    pub fn errno(&self) -> Option<i32> {
        self.errno
    }
}

impl Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Display::fmt(self, f)
    }
}

impl<E: std::error::Error + 'static> From<E> for Error {
    #[track_caller]
    fn from(error: E) -> Self {
        let mut message = error.to_string();
        for cause in std::iter::successors(error.source(), |cause| cause.source()) {
            let cause = cause.to_string();
            if !message.contains(&cause) {
                message = format!("{message}: {cause}");
            }
        }
        let errno = errno_of(&error, &error).or_else(|| errno_in_text(message.as_bytes()));
        Self { errno, ..Self::msg(&message) }
    }
}

/// The `errno` of an error, which is given twice: by its type, and as it shows itself. This allocates nothing.
pub(crate) fn errno_of(error: &dyn Any, shown: &dyn fmt::Debug) -> Option<i32> {
    let io = || error.downcast_ref::<std::io::Error>()?.raw_os_error();
    let nix = || error.downcast_ref::<Errno>().map(|errno| *errno as i32);
    let ours = || error.downcast_ref::<Error>()?.errno;
    io().or_else(nix).or_else(ours).or_else(|| errno_named(shown))
}

/// libbpf-rs gives its `errno` in no other way than in its text. The innermost cause comes last there.
pub(crate) fn errno_in_text(text: &[u8]) -> Option<i32> {
    const BEFORE: &[u8] = b"(os error ";
    let rest = &text[memchr::memmem::rfind(text, BEFORE)? + BEFORE.len()..];
    str::from_utf8(&rest[..memchr::memchr(b')', rest)?]).ok()?.parse().ok()
}

/// The `errno` of an error that shows itself as `EINVAL`, as those of any version of nix do. This
/// allocates nothing.
fn errno_named(error: &dyn fmt::Debug) -> Option<i32> {
    let name = |error: &dyn fmt::Debug| {
        let mut name = [0; 16];
        std::io::Write::write_fmt(&mut &mut name[..], format_args!("{error:?}")).ok().map(|()| name)
    };
    let wanted = name(error).filter(|name| name[0] == b'E')?;
    (1..=libc::EHWPOISON).find(|number| name(&Errno::from_raw(*number)) == Some(wanted))
}

/// Makes an error name the call that failed.
#[doc(hidden)]
pub trait During<T> {
    fn during(self, call: impl Display) -> Result<T>;
}

impl<T, E: Into<Error>> During<T> for Result<T, E> {
    #[track_caller]
    fn during(self, call: impl Display) -> Result<T> {
        let place = Some(Location::caller());
        self.map_err(Into::into).map_err(|error| Error {
            message: format!("{call}: {}", error.message),
            place,
            ..error
        })
    }
}

/// What a test or a subtest may return.
#[doc(hidden)]
#[diagnostic::on_unimplemented(message = "a test returns `()` or `kernbed::Result<()>`, not `{Self}`")]
pub trait TestReturn {
    fn into_result(self) -> Result<()>;
}

impl TestReturn for () {
    fn into_result(self) -> Result<()> {
        Ok(())
    }
}

impl TestReturn for Result<()> {
    fn into_result(self) -> Result<()> {
        self
    }
}

/// Ends the test or subtest as skipped, with a reason in the form of [`format!`]. The function
/// must return a [`Result`]. An assertion that has already failed still fails it.
#[macro_export]
macro_rules! skip {
    ($($reason:tt)+) => {
        return ::core::result::Result::Err($crate::Error::skip(::core::format_args!($($reason)+)))
    };
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_errno_of_another_crate_is_known_by_its_name() {
        let named = |name| super::errno_named(&format_args!("{name}"));
        assert_eq!(
            ["ENOENT", "EHWPOISON", "Else"].map(named),
            [Some(libc::ENOENT), Some(libc::EHWPOISON), None]
        );
    }
}
