//! One sentence with values in it, usable both as a compile error and as a run-time error.

use core::fmt;

const MAX_VALUES: usize = 8;
const MAX_BYTES: usize = 384;

/// Why a layout, a size or a description was refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum RefusalKind {
    /// An operator that is needed is missing.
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

/// What stands for one `{}` of a [`Refusal`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Value {
    /// Printed in decimal.
    Number(usize),
    /// Printed as it is.
    Text(&'static str),
}

/// An error that names its cause and the values. In a constant it becomes the compiler's message.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Refusal {
    kind: RefusalKind,
    template: &'static str,
    values: [Value; MAX_VALUES],
}

/// Builds a [`Refusal`]. Values are numbers, or text when written `text(..)`.
#[doc(hidden)]
#[macro_export]
macro_rules! refusal {
    ($kind:ident, $template:expr $(, $($values:tt)*)?) => {
        $crate::Refusal::new($crate::RefusalKind::$kind, $template, &$crate::refusal!(@[] $($($values)*)?))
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

/// `unwrap` for a `const fn`, with the refusal's sentence as the message.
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
    pub const fn new(kind: RefusalKind, template: &'static str, given: &[Value]) -> Self {
        let mut values = [Value::Text(""); MAX_VALUES];
        values.split_at_mut(given.len()).0.copy_from_slice(given);
        Self { kind, template, values }
    }

    /// The class of the cause.
    pub const fn kind(&self) -> RefusalKind {
        self.kind
    }

    /// Panics with this sentence, which in a constant is a compile error.
    #[track_caller]
    pub const fn panic(&self) -> ! {
        panic!("{}", self.render().as_str())
    }

    const fn render(&self) -> Sentence {
        let mut sentence = Sentence { bytes: [0; MAX_BYTES], len: 0 };
        let (mut rest, mut used) = (self.template.as_bytes(), 0);
        loop {
            match rest {
                [] => return sentence,
                [b'{', b'}', tail @ ..] => {
                    match self.values[used] {
                        Value::Number(number) => sentence.push_number(number),
                        Value::Text(text) => sentence.push(text.as_bytes()),
                    }
                    (rest, used) = (tail, used + 1);
                }
                [byte, tail @ ..] => {
                    sentence.push(&[*byte]);
                    rest = tail;
                }
            }
        }
    }
}

struct Sentence {
    bytes: [u8; MAX_BYTES],
    len: usize,
}

impl Sentence {
    const fn push(&mut self, bytes: &[u8]) {
        let free = self.bytes.split_at_mut(self.len).1;
        let count = crate::min(bytes.len(), free.len());
        free.split_at_mut(count).0.copy_from_slice(bytes.split_at(count).0);
        self.len += count;
    }

    const fn push_number(&mut self, number: usize) {
        if number >= 10 {
            self.push_number(number / 10);
        }
        self.push(&[b'0' + (number % 10) as u8]);
    }

    const fn as_str(&self) -> &str {
        match core::str::from_utf8(self.bytes.split_at(self.len).0) {
            Ok(text) => text,
            Err(_) => "the message was cut inside a character",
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
        write!(f, "{:?}: {self}", self.kind)
    }
}

impl core::error::Error for Refusal {}
