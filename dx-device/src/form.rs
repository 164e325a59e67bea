//! What the type of a global matrix says about it.

use crate::Sealed;
use core::marker::PhantomData;
use dx_core::{ColMajor, Major, RowMajor};
use dx_layout::{Layout, Order, TileLayout, Transposed};

/// What a kernel knows of a matrix at compile time: [`Strided`], `RowMajor`, `ColMajor`, [`Aligned`] or [`Fixed`].
///
/// The launch refuses a matrix that differs. The more a kernel knows, the fewer cases its copies carry.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a form: use Strided, RowMajor, ColMajor, Aligned<_> or Fixed<_>"
)]
pub trait Form: Sealed + 'static {
    #[doc(hidden)]
    const KNOWN_ORDER: Option<Order>;
    #[doc(hidden)]
    const ALIGNMENT: usize = 1;
    #[doc(hidden)]
    const LINE_ALIGNMENT: usize = Self::ALIGNMENT;
    #[doc(hidden)]
    const LAYOUT: Option<Layout> = None;
    /// The form of the transpose.
    type Transposed: Form;
}

/// Any strides.
pub struct Strided;

/// An order, with every row or column starting on a multiple of `BYTES`.
pub struct Aligned<Order, const BYTES: usize = 16>(PhantomData<Order>);

/// The shape, strides and alignment of `L`, such as `PlainA<G>`. Then a copy needs no checks, which tiny products feel.
pub struct Fixed<L>(PhantomData<L>);

impl<L> Sealed for Fixed<L> {}
impl Sealed for Strided {}
impl Sealed for RowMajor {}
impl Sealed for ColMajor {}
impl<O, const BYTES: usize> Sealed for Aligned<O, BYTES> {}

impl Form for Strided {
    const KNOWN_ORDER: Option<Order> = None;
    type Transposed = Self;
}

impl Form for RowMajor {
    const KNOWN_ORDER: Option<Order> = Some(Order::RowMajor);
    type Transposed = ColMajor;
}

impl Form for ColMajor {
    const KNOWN_ORDER: Option<Order> = Some(Order::ColMajor);
    type Transposed = RowMajor;
}

impl<O: Major, const BYTES: usize> Form for Aligned<O, BYTES> {
    const KNOWN_ORDER: Option<Order> = Some(O::ORDER);
    const ALIGNMENT: usize = Layout::row_major(1, 1).aligned(BYTES).alignment(1);
    type Transposed = Aligned<O::Transposed, BYTES>;
}

impl<L: TileLayout> Form for Fixed<L> {
    const KNOWN_ORDER: Option<Order> = match L::LAYOUT.strides() {
        Some(strides) if !L::RUNTIME_LD && strides[L::LAYOUT.order().inner_axis()] == 1 => Some(L::LAYOUT.order()),
        _ => panic!(
            "a Fixed matrix is row-major or column-major, with a leading dimension that is known at compile time"
        ),
    };
    const ALIGNMENT: usize = L::LAYOUT.alignment(1);
    const LINE_ALIGNMENT: usize = 1;
    const LAYOUT: Option<Layout> = Some(L::LAYOUT);
    type Transposed = Fixed<Transposed<L>>;
}
