//! The global variables that a test shares with its programs.

use std::hint::black_box;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::ptr::{self, NonNull};

/// The global variables of a loaded skeleton that start as zero, to read and to set, as
/// [`&mut Globals`](Globals). The others are in its `maps.data_data`.
///
/// ```text
/// let mut skel = load!(CountCalls)?;
/// let globals = globals!(skel);
/// ```
#[macro_export]
macro_rules! globals {
    ($skeleton:expr) => {
        $crate::Globals::of(
            $skeleton.maps.bss_data.as_mut().expect("every kernel that has global variables maps them"),
        )
    };
}

/// Variables that programs may change at any time. Each use of a field goes to memory afresh, where
/// a plain reference would let the compiler keep an old value. So pass this around, and not the `T`.
#[repr(transparent)]
pub struct Globals<'s, T>(NonNull<T>, PhantomData<&'s mut T>);

impl<'s, T> Globals<'s, T> {
    /// The variables of any section of a skeleton, such as `skel.maps.data_data.as_mut()?`.
    pub fn of<'a>(section: &'a mut &'s mut T) -> &'a mut Self {
        // SAFETY: a reference is laid out as a pointer that is not null, and stays borrowed.
        unsafe { &mut *ptr::from_mut(section).cast() }
    }
}

impl<T> Deref for Globals<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the pointer is the skeleton's reference.
        unsafe { black_box(self.0).as_ref() }
    }
}

impl<T> DerefMut for Globals<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the pointer is the skeleton's reference, which nothing else can reach meanwhile.
        unsafe { black_box(self.0).as_mut() }
    }
}
