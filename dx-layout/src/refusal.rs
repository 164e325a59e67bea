//! An error message with values in it, which serves both as a compile error and as a run-time error.

use crate::Text;
use core::fmt;

/// With more values, clippy's `result_large_err` would fire in users' code.
const MAX_VALUES: usize = 7;
const MAX_BYTES: usize = 384;

/// Why a layout, a size or a description was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RefusalKind {
    /// The description lacks a required operator.
    Incomplete,
    /// A value is wrong on any GPU.
    Invalid,
    /// A size does not fit in a `usize`.
    Overflow,
    /// The architecture has too little shared memory.
    SharedMemory,
    /// The architecture has too few registers.
    Registers,
}

/// The value that replaces one `{}` in the message of a [`Refusal`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    /// Printed in decimal.
    Number(usize),
    /// Printed as it is.
    Text(&'static str),
}

/// The error for an invalid layout, size or description. Its message gives the cause and the values. When it is raised
/// in a constant, the compiler prints that message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Refusal {
    kind_and_template: &'static (RefusalKind, &'static str),
    values: [Value; MAX_VALUES],
}

/// Builds a [`Refusal`]. Values are numbers, or text when written `text(..)`.
#[doc(hidden)]
#[macro_export]
macro_rules! refusal {
    ($kind:ident, $template:expr $(, $($values:tt)*)?) => {
        $crate::Refusal::new(const { &($crate::RefusalKind::$kind, $template) }, &$crate::refusal!(@[] $($($values)*)?))
    };
    (@[$($done:expr,)*]) => { [$($done),*] };
    (@[$($done:expr,)*] text($text:expr) $(, $($rest:tt)*)?) => {
        $crate::refusal!(@[$($done,)* $crate::Value::Text($text),] $($($rest)*)?)
    };
    (@[$($done:expr,)*] $number:expr $(, $($rest:tt)*)?) => {
        $crate::refusal!(@[$($done,)* $crate::Value::Number($number),] $($($rest)*)?)
    };
}

/// The `?` operator, for a `const fn`.
#[doc(hidden)]
#[macro_export]
macro_rules! attempt {
    ($result:expr) => {
        match $result {
            Ok(value) => value,
            Err(refusal) => return Err(refusal),
        }
    };
}

/// `unwrap` for a `const fn`, which panics with the refusal's message.
#[doc(hidden)]
#[macro_export]
macro_rules! require {
    ($result:expr) => {
        match $result {
            Ok(value) => value,
            Err(refusal) => refusal.panic(),
        }
    };
}

impl Refusal {
    #[doc(hidden)]
    #[inline]
    pub const fn new(kind_and_template: &'static (RefusalKind, &'static str), given: &[Value]) -> Self {
        let mut values = [Value::Text(""); MAX_VALUES];
        values.split_at_mut(given.len()).0.copy_from_slice(given);
        Self { kind_and_template, values }
    }

    /// Returns the category of the error.
    pub const fn kind(&self) -> RefusalKind {
        self.kind_and_template.0
    }

    /// Panics with this error's message. In a constant, that is a compile error.
    #[track_caller]
    pub const fn panic(&self) -> ! {
        panic!("{}", self.render().as_str())
    }

    const fn render(&self) -> Text<MAX_BYTES> {
        let mut sentence = Text::EMPTY;
        let (mut rest, mut used) = (self.kind_and_template.1.as_bytes(), 0);
        loop {
            match rest {
                [] => return sentence,
                [b'{', b'}', tail @ ..] => {
                    match self.values[used] {
                        Value::Number(number) => sentence.push_number(number),
                        Value::Text(text) => sentence.push(text),
                    }
                    (rest, used) = (tail, used + 1);
                }
                [byte, tail @ ..] => {
                    sentence.push_bytes(&[*byte]);
                    rest = tail;
                }
            }
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.render().as_str())
    }
}

impl fmt::Debug for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:?}: {self}", self.kind())
    }
}

impl core::error::Error for Refusal {}
