//! Checks that the shapes of whole matrices fit together in a product.

use super::form::Form;
use super::global::Global;
use crate::arch::fail;
use crate::sealed::Sealed;
use dx_core::Element;

/// A matrix in global memory: a [`Global`](crate::Global), a [`GlobalMut`](crate::GlobalMut), a
/// [`Source`](crate::Source) or an [`Output`](crate::Output).
#[diagnostic::on_unimplemented(message = "`{Self}` is not a whole matrix: pass a `Global`, a `Source` or an `Output`")]
pub trait Shaped: Copy + Sealed {
    #[doc(hidden)]
    type Element: Element;
    #[doc(hidden)]
    fn rows_and_cols(self) -> [usize; 2];
}

impl<T: Element, F: Form, const MUT: bool> Shaped for Global<'_, T, F, MUT> {
    type Element = T;

    #[inline]
    fn rows_and_cols(self) -> [usize; 2] {
        [self.rows(), self.cols()]
    }
}

/// Checks that `a` is M x K, `b` is K x N and `c` is M x N. For a packed (quantised) A, the check is only as exact as
/// its storage, which rounds M up to a multiple of 16 and K up to a multiple of 128.
///
/// Tiles read zeros beyond an edge and write nothing there, so on a GPU nothing else notices shapes that do not match.
/// [`Gemm::execute`](crate::Gemm::execute) has an example.
///
/// # Panics
/// If the shapes do not match. The message gives them.
#[track_caller]
#[inline]
pub fn assert_shapes<A: Shaped>(a: A, b: impl Shaped, c: impl Shaped) {
    let ([mut m, mut k], [depth, n], [rows, cols]) = (a.rows_and_cols(), b.rows_and_cols(), c.rows_and_cols());
    if let Some(packing) = A::Element::PACKING {
        let [lines, words] = packing.shape_of_words([rows, depth]);
        if [m, k] != [lines, words] {
            fail!("a packed A has {} x {} words, but the shapes of B and C need {} x {}", m, k, lines, words);
        }
        (m, k) = (rows, depth);
    }
    if k != depth {
        fail!("A is {} x {} and B is {} x {}: give A as many columns as B has rows", m, k, depth, n);
    }
    if rows != m || cols != n {
        fail!("the product is {} x {}, but C is {} x {}", m, n, rows, cols);
    }
}
