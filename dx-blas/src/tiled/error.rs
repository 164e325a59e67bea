//! What can go wrong.

use std::fmt;
use std::ops::Range;
use std::sync::Arc;

/// An error of a [`Context`](super::Context) or of a call in its scope. Each message names the cause and the values.
/// `Debug` prints the same sentence as `Display`, so that it stays readable when `main` returns it.
#[derive(Clone, thiserror::Error)]
#[non_exhaustive]
#[allow(missing_docs)]
pub enum Error {
    /// An option or an environment variable has a value that cannot be used.
    #[error("{name} is {value:?}: use {expected}")]
    #[non_exhaustive]
    Invalid { name: &'static str, value: String, expected: String },
    /// The leading dimension is less than the number of rows, so the columns would overlap.
    #[error("the leading dimension {ld} is less than the {rows} rows of the matrix")]
    #[non_exhaustive]
    LeadingDimension { ld: usize, rows: usize },
    /// The slice is too short for the matrix.
    #[error("a {rows} x {cols} matrix with the leading dimension {ld} needs {needed} elements, but there are {len}")]
    #[non_exhaustive]
    SliceTooShort { rows: usize, cols: usize, ld: usize, needed: u128, len: usize },
    /// A submatrix does not lie in its matrix.
    #[error("rows {rows:?} and columns {cols:?} are no part of a {} x {} matrix", shape[0], shape[1])]
    #[non_exhaustive]
    Submatrix { rows: Range<usize>, cols: Range<usize>, shape: [usize; 2] },
    /// The shapes of a call's matrices do not match.
    #[error("{routine} needs {name} to be {} x {}, but it is {} x {}", expected[0], expected[1], found[0], found[1])]
    #[non_exhaustive]
    Shape { routine: &'static str, name: &'static str, expected: [usize; 2], found: [usize; 2] },
    /// A call's result shares elements with one of its inputs.
    #[error("the result of {routine} shares elements with its input {name}: write to another part")]
    #[non_exhaustive]
    Overlap { routine: &'static str, name: &'static str },
    /// A call would write a matrix that was registered as read-only.
    #[error("{routine} cannot write a matrix that was registered as read-only: use `register_mut`")]
    #[non_exhaustive]
    ReadOnly { routine: &'static str },
    /// A handle is conjugated, or transposed, where the elements are needed as they lie in memory.
    #[error("{routine} cannot take this matrix {how}: pass it as it was registered")]
    #[non_exhaustive]
    NotPlain { routine: &'static str, how: &'static str },
    /// A handle's matrix was released, or belongs to another scope.
    #[error("{routine} got a matrix that is not registered in this scope")]
    #[non_exhaustive]
    NotRegistered { routine: &'static str },
    /// The cache's limit is too low for the tiles of a single task.
    #[error(
        "{routine} needs {needed} bytes for tiles of side {tile}, but the cache's limit is {limit}: raise it, or use smaller tiles"
    )]
    #[non_exhaustive]
    CacheTooSmall { routine: &'static str, tile: usize, needed: usize, limit: usize },
    /// A device could not be opened, or failed to allocate, copy or launch.
    #[error(transparent)]
    Device(Arc<dx::Error>),
    /// The thread that schedules the tasks could not start, or has panicked.
    #[error("the thread that schedules the tasks is not running: make a new context")]
    Stopped,
}

impl Error {
    pub(super) fn invalid(name: &'static str, value: impl ToString, expected: impl ToString) -> Self {
        Self::Invalid { name, value: value.to_string(), expected: expected.to_string() }
    }
}

impl From<dx::Error> for Error {
    fn from(error: dx::Error) -> Self {
        Self::Device(Arc::new(error))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
