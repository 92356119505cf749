//! What the ASSERT macros do. Nothing here allocates or takes a lock.

use std::any::Any;
use std::ffi::{CStr, CString, OsStr, OsString};
use std::fmt::{self, Arguments, Debug, Display};
use std::io::Write;
use std::panic::Location;

use nix::errno::Errno;

use crate::error::{errno_in_text, errno_of};
use crate::record;

/// How much of a string or of memory a failure shows.
const SHOWN: usize = 400;
const SHOWN_BYTES: usize = 16;

#[track_caller]
pub fn fail(message: Arguments) -> bool {
    let place = Location::caller();
    record::fail(place.file(), place.line(), message);
    false
}

#[track_caller]
fn verdict(held: bool, label: Arguments, detail: Arguments) -> bool {
    held || fail(format_args!("{label}: {detail}"))
}

#[track_caller]
pub fn check(failed: bool, tag: &dyn Display, message: Arguments) -> bool {
    !verdict(!failed, format_args!("{tag}"), message)
}

#[track_caller]
pub fn truth(actual: bool, expected: bool, label: Arguments) -> bool {
    verdict(actual == expected, label, format_args!("{actual} != {expected} (expected)"))
}

/// `broken` is the operator that holds when the asserted one does not.
#[track_caller]
pub fn relation<A: Debug + ?Sized, E: Debug + ?Sized>(
    held: bool,
    actual: &A,
    broken: &str,
    expected: &E,
    label: Arguments,
) -> bool {
    let role = match broken {
        "!=" => "expected",
        "==" => "unwanted",
        _ => "bound",
    };
    verdict(held, label, format_args!("{actual:?} {broken} {expected:?} ({role})"))
}

/// A string of Rust's or of C's.
#[diagnostic::on_unimplemented(message = "`{Self}` is not a string, bytes or an array of `c_char`")]
pub trait Text {
    fn text(&self) -> &[u8];
}

macro_rules! text {
    ($($type:ty => |$value:ident| $bytes:expr,)*) => {$(
        impl Text for $type {
            fn text(&self) -> &[u8] {
                let $value = self;
                $bytes
            }
        }
    )*};
}
text! {
    str => |text| text.as_bytes(),
    String => |text| text.as_bytes(),
    std::borrow::Cow<'_, str> => |text| text.as_bytes(),
    CStr => |text| text.to_bytes(),
    CString => |text| text.to_bytes(),
    OsStr => |text| text.as_encoded_bytes(),
    OsString => |text| text.as_encoded_bytes(),
    [u8] => |bytes| bytes.split(|byte| *byte == 0).next().unwrap_or_default(),
    Vec<u8> => |bytes| bytes[..].text(),
    // SAFETY: `i8` and `u8` have one layout, and every value of one is a value of the other.
    [i8] => |chars| unsafe { std::slice::from_raw_parts(chars.as_ptr().cast::<u8>(), chars.len()) }.text(),
}

impl<T, const N: usize> Text for [T; N]
where
    [T]: Text,
{
    fn text(&self) -> &[u8] {
        self[..].text()
    }
}

impl<T: Text + ?Sized> Text for &T {
    fn text(&self) -> &[u8] {
        T::text(self)
    }
}

struct Quoted<'a>(&'a [u8]);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (shown, rest) = self.0.split_at(self.0.len().min(SHOWN));
        f.write_str("\"")?;
        shown.utf8_chunks().try_for_each(|chunk| {
            write!(f, "{}{}", chunk.valid().escape_debug(), chunk.invalid().escape_ascii())
        })?;
        if rest.is_empty() { f.write_str("\"") } else { write!(f, "\" and {} more bytes", rest.len()) }
    }
}

fn first_difference(a: &[u8], b: &[u8]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

#[track_caller]
pub fn same_text(
    actual: &(impl Text + ?Sized),
    expected: &(impl Text + ?Sized),
    len: usize,
    label: Arguments,
) -> bool {
    let [actual, expected] = [actual.text(), expected.text()].map(|text| &text[..text.len().min(len)]);
    let at = first_difference(actual, expected);
    let [ours, theirs] = [actual, expected].map(|text| Quoted(if at < SHOWN { text } else { &text[at..] }));
    match at {
        _ if actual == expected => true,
        SHOWN.. => verdict(false, label, format_args!("from byte {at}, {ours} != {theirs} (expected)")),
        _ => verdict(false, label, format_args!("{ours} != {theirs} (expected)")),
    }
}

#[track_caller]
pub fn contains(text: &(impl Text + ?Sized), part: &(impl Text + ?Sized), label: Arguments) -> bool {
    let (text, part) = (text.text(), part.text());
    let held = memchr::memmem::find(text, part).is_some();
    verdict(held, label, format_args!("{} is not in {}", Quoted(part), Quoted(text)))
}

#[track_caller]
pub fn same_bytes(actual: &[u8], expected: &[u8], label: Arguments) -> bool {
    let at = first_difference(actual, expected);
    let [ours, theirs] = [actual, expected].map(|bytes| &bytes[at..bytes.len().min(at + SHOWN_BYTES)]);
    let (len, expected_len) = (actual.len(), expected.len());
    verdict(
        actual == expected,
        label,
        format_args!("from byte {at}, {ours:02x?} of {len} != {theirs:02x?} of {expected_len} (expected)"),
    )
}

/// What a call gave.
pub enum Returned<'a> {
    Code(i64),
    Ok,
    Err(&'a dyn Debug, &'a dyn Any),
    Pointer(usize),
    Some,
    None,
}

impl Returned<'_> {
    /// As the kernel's `IS_ERR` has it, the last page of addresses holds error codes.
    fn code(&self) -> Option<i64> {
        match *self {
            Self::Code(code) => Some(code),
            Self::Pointer(address) => Some(address as i64).filter(|code| (-4095..0).contains(code)),
            _ => None,
        }
    }

    fn errno(&self) -> Option<i32> {
        match (self, self.code()) {
            (Self::Err(error, any), _) => errno_of(*any, *error).or_else(|| {
                let mut text = [0; 512];
                let _ = write!(&mut text[..], "{error:?}");
                errno_in_text(&text)
            }),
            (_, Some(code @ -4095..0)) => Some(-code as i32),
            _ => None,
        }
    }
}

/// With `errno` as the call left it.
struct Shown<'a>(Returned<'a>, i32);

impl Display for Shown<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let errno = self.0.errno().map(Errno::from_raw);
        match (&self.0, errno) {
            // Formatting one of these would allocate the C library's text for it.
            (Returned::Err(_, any), Some(errno)) if any.is::<std::io::Error>() => write!(f, "Err({errno:?})"),
            (Returned::Err(error, _), _) => write!(f, "Err({error:?})"),
            (Returned::Code(-1), _) => write!(f, "-1 (errno is {:?})", Errno::from_raw(self.1)),
            (Returned::Code(code), Some(errno)) if errno != Errno::UnknownErrno => {
                write!(f, "{code} ({errno:?})")
            }
            (Returned::Code(code), _) => write!(f, "{code}"),
            (Returned::Pointer(_), Some(errno)) => write!(f, "the error pointer {errno:?}"),
            (Returned::Pointer(0), _) => f.write_str("null"),
            (Returned::Pointer(address), _) => write!(f, "{address:#x}"),
            (Returned::Ok, _) => f.write_str("Ok"),
            (Returned::Some, _) => f.write_str("Some"),
            (Returned::None, _) => f.write_str("None"),
        }
    }
}

#[track_caller]
fn expect(
    returned: Returned,
    holds: impl Fn(&Returned) -> bool,
    wanted: &dyn Display,
    label: Arguments,
) -> bool {
    let last = Errno::last_raw();
    let held = holds(&returned);
    Errno::set_raw(last);
    verdict(held, label, format_args!("{}, not {wanted}", Shown(returned, last)))
}

#[diagnostic::on_unimplemented(message = "`{Self}` is neither a `Result` nor a signed C return code")]
pub trait Call {
    fn returned(&self) -> Returned<'_>;
}

#[diagnostic::on_unimplemented(message = "`{Self}` is neither a pointer nor an `Option`")]
pub trait Nullable {
    fn returned(&self) -> Returned<'_>;
}

#[diagnostic::on_unimplemented(message = "`{Self}` is not a pointer, an `Option` or a `Result`")]
pub trait Pointer {
    fn returned(&self) -> Returned<'_>;
}

macro_rules! returns {
    ($([$($generic:tt)*] $type:ty: $($trait:ident)+ => |$value:ident| $returned:expr,)*) => {$(
        returns!(@each [$($generic)*] $type, $value, $returned, $($trait)+);
    )*};
    (@each [$($generic:tt)*] $type:ty, $value:ident, $returned:expr, $trait:ident $($more:ident)*) => {
        impl<$($generic)*> $trait for $type {
            fn returned(&self) -> Returned<'_> {
                let $value = self;
                $returned
            }
        }
        returns!(@each [$($generic)*] $type, $value, $returned, $($more)*);
    };
    (@each [$($generic:tt)*] $type:ty, $value:ident, $returned:expr,) => {};
}
returns! {
    [] i32: Call => |code| Returned::Code((*code).into()),
    [] i64: Call => |code| Returned::Code(*code),
    [] isize: Call => |code| Returned::Code(*code as i64),
    [T, E: Debug + 'static] Result<T, E>: Call Pointer => |result| result.as_ref().map_or_else(|e| Returned::Err(e, e), |_| Returned::Ok),
    [T] Option<T>: Nullable Pointer => |option| option.as_ref().map_or(Returned::None, |_| Returned::Some),
    [T] *const T: Nullable Pointer => |pointer| Returned::Pointer(pointer.addr()),
    [T] *mut T: Nullable Pointer => |pointer| Returned::Pointer(pointer.addr()),
    [T: Call] &T: Call => |inner| T::returned(inner),
    [T: Nullable] &T: Nullable => |inner| T::returned(inner),
    [T: Pointer] &T: Pointer => |inner| T::returned(inner),
}

#[track_caller]
pub fn ok(call: &impl Call, label: Arguments) -> bool {
    let holds = |returned: &Returned| matches!(returned, Returned::Ok | Returned::Code(0));
    expect(call.returned(), holds, &"a success", label)
}

#[track_caller]
pub fn err(call: &impl Call, label: Arguments) -> bool {
    let holds = |returned: &Returned| matches!(returned, Returned::Err(..) | Returned::Code(..0));
    expect(call.returned(), holds, &"an error", label)
}

#[track_caller]
pub fn errno(call: &impl Call, wanted: i32, label: Arguments) -> bool {
    let name = Errno::from_raw(wanted);
    let shown = if name == Errno::UnknownErrno { &wanted as &dyn Debug } else { &name };
    expect(call.returned(), |returned| returned.errno() == Some(wanted), &format_args!("{shown:?}"), label)
}

#[track_caller]
pub fn ok_fd(call: &impl Call, label: Arguments) -> bool {
    let holds = |returned: &Returned| matches!(returned, Returned::Ok | Returned::Code(0..));
    expect(call.returned(), holds, &"a descriptor", label)
}

#[track_caller]
pub fn null(pointer: &impl Nullable, label: Arguments) -> bool {
    let holds = |returned: &Returned| matches!(returned, Returned::None | Returned::Pointer(0));
    expect(pointer.returned(), holds, &"null", label)
}

#[track_caller]
pub fn ok_pointer(pointer: &impl Pointer, wanted: bool, label: Arguments) -> bool {
    let valid = |returned: &Returned| {
        matches!(returned, Returned::Ok | Returned::Some | Returned::Pointer(1..))
            && returned.code().is_none()
    };
    expect(
        pointer.returned(),
        |returned| valid(returned) == wanted,
        if wanted { &"a valid pointer" } else { &"an error" },
        label,
    )
}
