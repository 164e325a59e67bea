//! Handles of registered matrices.

use super::Result;
use super::error::Error;
use super::view::View;
use std::marker::PhantomData;
use std::ops::Range;

/// Keeps the compiler from making a lifetime longer or shorter.
pub type Invariant<'a> = PhantomData<fn(&'a ()) -> &'a ()>;

/// A matrix that is registered in a [`Scope`](super::Scope), or a submatrix, transpose or adjoint of one.
#[derive(Clone, Copy, Debug)]
pub struct HostMatrix<'scope, T> {
    pub(super) view: View,
    marker: PhantomData<(T, Invariant<'scope>)>,
}

impl<T> HostMatrix<'_, T> {
    pub(super) fn new(view: View) -> Self {
        Self { view, marker: PhantomData }
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.view.shape[0]
    }

    /// The number of columns.
    pub fn cols(&self) -> usize {
        self.view.shape[1]
    }

    /// Returns the submatrix with these rows and columns. Calls are fastest if both ranges start on multiples of the
    /// tile size.
    ///
    /// # Errors
    /// If a range is reversed, or reaches beyond the matrix.
    pub fn submatrix(self, rows: Range<usize>, cols: Range<usize>) -> Result<Self> {
        let fits = |range: &Range<usize>, extent| range.start <= range.end && range.end <= extent;
        match fits(&rows, self.rows()) && fits(&cols, self.cols()) {
            true => Ok(Self::new(self.view.part(&rows, &cols))),
            false => Err(Error::Submatrix { rows, cols, shape: self.view.shape }),
        }
    }

    /// Returns the transpose, as a handle to the same elements.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self::new(self.view.transposed())
    }

    /// Returns the conjugate transpose. For a complex type, that handle can be an input of a call but not its result.
    #[must_use]
    pub fn adjoint(self) -> Self {
        Self::new(self.view.transposed().conjugated_if(true))
    }
}
