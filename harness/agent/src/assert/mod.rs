//! The ASSERT macros. They only pass their arguments on to `checks`.

pub mod checks;

/// The label of an assertion: what was given, in the form of `format!`, else its first operand's text.
#[doc(hidden)]
#[macro_export]
macro_rules! __kernbed_label {
    ($operand:expr $(,)?) => {
        ::core::format_args!("{}", ::core::stringify!($operand))
    };
    ($operand:expr, $($label:tt)+) => {
        ::core::format_args!($($label)+)
    };
}

#[doc(hidden)]
#[macro_export]
macro_rules! __kernbed_compare {
    ($operator:tt, $broken:literal, $actual:expr, $expected:expr, $($label:tt)*) => {
        match (&$actual, &$expected) {
            (actual, expected) => $crate::checks::relation(
                *actual $operator *expected,
                actual,
                $broken,
                expected,
                $crate::__kernbed_label!($actual, $($label)*),
            ),
        }
    };
}

/// Asserts that a condition is true.
///
/// Like every ASSERT macro, it records a failure and carries on, returns whether it held, and leaves
/// `errno` alone. The last arguments are an optional label, in the form of [`format!`].
///
/// The macros work in any thread and in a forked child. They take no lock and allocate nothing, so
/// they work in a signal handler too, as long as formatting the values does neither.
#[macro_export]
macro_rules! ASSERT_TRUE {
    ($condition:expr $(, $($label:tt)*)?) => {
        $crate::checks::truth($condition, true, $crate::__kernbed_label!($condition, $($($label)*)?))
    };
}

/// Asserts that a condition is false. See [`ASSERT_TRUE!`] for what all ASSERT macros share.
#[macro_export]
macro_rules! ASSERT_FALSE {
    ($condition:expr $(, $($label:tt)*)?) => {
        $crate::checks::truth($condition, false, $crate::__kernbed_label!($condition, $($($label)*)?))
    };
}

/// Asserts that `actual == expected`.
#[macro_export]
macro_rules! ASSERT_EQ {
    ($actual:expr, $expected:expr $(, $($label:tt)*)?) => {
        $crate::__kernbed_compare!(==, "!=", $actual, $expected, $($($label)*)?)
    };
}

/// Asserts that `actual != expected`.
#[macro_export]
macro_rules! ASSERT_NEQ {
    ($actual:expr, $expected:expr $(, $($label:tt)*)?) => {
        $crate::__kernbed_compare!(!=, "==", $actual, $expected, $($($label)*)?)
    };
}

/// Asserts that `actual < expected`.
#[macro_export]
macro_rules! ASSERT_LT {
    ($actual:expr, $expected:expr $(, $($label:tt)*)?) => {
        $crate::__kernbed_compare!(<, ">=", $actual, $expected, $($($label)*)?)
    };
}

/// Asserts that `actual <= expected`.
#[macro_export]
macro_rules! ASSERT_LE {
    ($actual:expr, $expected:expr $(, $($label:tt)*)?) => {
        $crate::__kernbed_compare!(<=, ">", $actual, $expected, $($($label)*)?)
    };
}

/// Asserts that `actual > expected`.
#[macro_export]
macro_rules! ASSERT_GT {
    ($actual:expr, $expected:expr $(, $($label:tt)*)?) => {
        $crate::__kernbed_compare!(>, "<=", $actual, $expected, $($($label)*)?)
    };
}

/// Asserts that `actual >= expected`.
#[macro_export]
macro_rules! ASSERT_GE {
    ($actual:expr, $expected:expr $(, $($label:tt)*)?) => {
        $crate::__kernbed_compare!(>=, "<", $actual, $expected, $($($label)*)?)
    };
}

/// Asserts that two strings are equal. Each is a Rust or C string, or bytes or `c_char`s that a NUL may end.
#[macro_export]
macro_rules! ASSERT_STREQ {
    ($actual:expr, $expected:expr $(, $($label:tt)*)?) => {
        $crate::checks::same_text(&$actual, &$expected, usize::MAX, $crate::__kernbed_label!($actual, $($($label)*)?))
    };
}

/// Asserts that the first `len` bytes of two strings are *equal*, as `strncmp` would have it.
#[macro_export]
macro_rules! ASSERT_STRNEQ {
    ($actual:expr, $expected:expr, $len:expr $(, $($label:tt)*)?) => {
        $crate::checks::same_text(&$actual, &$expected, $len, $crate::__kernbed_label!($actual, $($($label)*)?))
    };
}

/// Asserts that the first string contains the second.
#[macro_export]
macro_rules! ASSERT_HAS_SUBSTR {
    ($text:expr, $part:expr $(, $($label:tt)*)?) => {
        $crate::checks::contains(&$text, &$part, $crate::__kernbed_label!($text, $($($label)*)?))
    };
}

/// Asserts that two runs of bytes are equal. A failure shows where they first differ.
#[macro_export]
macro_rules! ASSERT_MEMEQ {
    ($actual:expr, $expected:expr $(, $($label:tt)*)?) => {
        $crate::checks::same_bytes(&$actual[..], &$expected[..], $crate::__kernbed_label!($actual, $($($label)*)?))
    };
}

/// Asserts that a `Result` is `Ok`, or that a C return code is 0.
#[macro_export]
macro_rules! ASSERT_OK {
    ($result:expr $(, $($label:tt)*)?) => {
        $crate::checks::ok(&$result, $crate::__kernbed_label!($result, $($($label)*)?))
    };
}

/// Asserts that a `Result` is `Err`, or that a C return code is negative.
#[macro_export]
macro_rules! ASSERT_ERR {
    ($result:expr $(, $($label:tt)*)?) => {
        $crate::checks::err(&$result, $crate::__kernbed_label!($result, $($($label)*)?))
    };
}

/// Asserts that a call failed with this `errno`: an `Err` that holds it, or a return code that is its
/// negative. So -1 is `EPERM`: pass the result of a C library call through nix's `Errno::result`.
#[macro_export]
macro_rules! ASSERT_ERRNO {
    ($result:expr, $errno:expr $(, $($label:tt)*)?) => {
        $crate::checks::errno(&$result, $errno as i32, $crate::__kernbed_label!($result, $($($label)*)?))
    };
}

/// Asserts that a C return code is a descriptor, so not negative, or that a `Result` is `Ok`.
#[macro_export]
macro_rules! ASSERT_OK_FD {
    ($result:expr $(, $($label:tt)*)?) => {
        $crate::checks::ok_fd(&$result, $crate::__kernbed_label!($result, $($($label)*)?))
    };
}

/// Asserts that a pointer is null, or that an `Option` is `None`.
#[macro_export]
macro_rules! ASSERT_NULL {
    ($pointer:expr $(, $($label:tt)*)?) => {
        $crate::checks::null(&$pointer, $crate::__kernbed_label!($pointer, $($($label)*)?))
    };
}

/// Asserts that a pointer is neither null nor an error code, that an `Option` is `Some`, or that a
/// `Result` is `Ok`.
#[macro_export]
macro_rules! ASSERT_OK_PTR {
    ($pointer:expr $(, $($label:tt)*)?) => {
        $crate::checks::ok_pointer(&$pointer, true, $crate::__kernbed_label!($pointer, $($($label)*)?))
    };
}

/// Asserts the opposite of [`ASSERT_OK_PTR!`].
#[macro_export]
macro_rules! ASSERT_ERR_PTR {
    ($pointer:expr $(, $($label:tt)*)?) => {
        $crate::checks::ok_pointer(&$pointer, false, $crate::__kernbed_label!($pointer, $($($label)*)?))
    };
}

/// Records a failure, with a message in the form of [`format!`]. Returns `false`.
#[macro_export]
macro_rules! ASSERT_FAIL {
    ($($message:tt)+) => {
        $crate::checks::fail(::core::format_args!($($message)+))
    };
}

/// The kernel's older form: records a failure if the condition is *true*, and returns the condition.
/// After the tag comes a message in the form of [`format!`].
#[macro_export]
macro_rules! CHECK {
    ($failed:expr, $tag:expr, $($message:tt)+) => {
        $crate::checks::check($failed, &$tag, ::core::format_args!($($message)+))
    };
}
