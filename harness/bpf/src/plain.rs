//! Values that pass to and from BPF as their bytes.

use kernbed_agent::{Error, Result};

/// A type that is laid out as its counterpart in C, so that it can be a map's key or value, or a record
/// in a buffer.
///
/// Integers and arrays are such types, and so is every structure in the `types` module of a skeleton that
/// `kernbed-build` made, but for one that has a plain `bool`. For a `#[repr(C)]` structure of your own, implement it.
///
/// # Safety
///
/// Any bytes must make a value, which rules out `bool` and enums, and there must be no padding but in
/// fields of its own: the kernel hashes and compares every byte of a key.
pub unsafe trait Plain: Copy + 'static {
    /// The value that `bytes` start with.
    ///
    /// # Panics
    ///
    /// If they are too few.
    fn from_bytes(bytes: &[u8]) -> Self {
        // SAFETY: the slice has the type's size, and the trait promises the rest.
        unsafe { bytes[..size_of::<Self>()].as_ptr().cast::<Self>().read_unaligned() }
    }
}

/// What `kernbed-build` lets each generated structure be made from.
#[doc(hidden)]
pub struct Bytes<'a>(&'a [u8]);

impl AsRef<[u8]> for Bytes<'_> {
    fn as_ref(&self) -> &[u8] {
        self.0
    }
}

// SAFETY: `kernbed-build` gives this conversion only to structures that any bytes make, and libbpf-cargo
// declares their padding.
unsafe impl<T: Copy + 'static + for<'a> From<Bytes<'a>>> Plain for T {
    fn from_bytes(bytes: &[u8]) -> Self {
        Bytes(bytes).into()
    }
}

macro_rules! plain {
    ($($type:ty)*) => {$(
        // SAFETY: it has no padding, and any bytes make one.
        unsafe impl Plain for $type {}
    )*};
}
plain!(u8 u16 u32 u64 u128 usize i8 i16 i32 i64 i128 isize);
// The key of a map that has none, such as a queue.
plain!(());

// SAFETY: an array adds no padding.
unsafe impl<T: Plain, const N: usize> Plain for [T; N] {
    fn from_bytes(bytes: &[u8]) -> Self {
        std::array::from_fn(|index| T::from_bytes(&bytes[index * size_of::<T>()..]))
    }
}

/// Refuses a `T` for what has `bytes` bytes, and up to `padding` more.
#[track_caller]
pub fn check_size<T>(what: &str, bytes: usize, padding: usize) -> Result<()> {
    if (size_of::<T>()..=size_of::<T>() + padding).contains(&bytes) {
        return Ok(());
    }
    Err(Error::msg(format_args!(
        "{what} has {bytes} bytes, and {} has {}",
        std::any::type_name::<T>(),
        size_of::<T>()
    )))
}
