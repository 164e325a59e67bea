//! The borrowed matrix types that the launches take.

use dx::{Batch, Buffer, Layout, Matrix, Order};

/// A matrix whose type does not depend on what owns its memory, so that each kernel's launch is compiled only once.
pub type View<'a, T> = Matrix<&'a Buffer<T>>;
pub type ViewMut<'a, T> = Matrix<dx::BufferCell<'a, T>>;

/// The same for a batch. A single matrix is a batch of one.
pub type Views<'a, T> = Batch<&'a Buffer<T>>;
pub type ViewsMut<'a, T> = Batch<dx::BufferCell<'a, T>>;

/// Whether the elements of each row, or with `ColMajor` of each column, are adjacent. A single row or column can have
/// both orders, and `Layout::order` names only one.
pub fn has_order(layout: &Layout, order: Order) -> bool {
    let inner = order.inner_axis();
    layout.strides().map_or(layout.order() == order, |strides| layout.extent(inner) <= 1 || strides[inner] == 1)
}
