//! The borrowed matrix types that the launches take.

use dx::{Batch, Buffer, Matrix};

/// A matrix whose type does not depend on what owns its memory, so that each kernel's launch is compiled only once.
pub type View<'a, T> = Matrix<&'a Buffer<T>>;
pub type ViewMut<'a, T> = Matrix<dx::BufferCell<'a, T>>;

/// The same for a batch. A single matrix is a batch of one.
pub type Views<'a, T> = Batch<&'a Buffer<T>>;
pub type ViewsMut<'a, T> = Batch<dx::BufferCell<'a, T>>;
