//! Forms: what the type of a global matrix says about its order, alignment and shape.

use super::addressing::{Addressing, Crop, FractalAddressing};
use crate::sealed::Sealed;
use core::marker::PhantomData;
use dx_core::{ColMajor, Major, RowMajor};
use dx_layout::{Layout, Order, TileLayout, Transposed};

/// What a kernel knows of a matrix at compile time: [`Strided`], `RowMajor`, `ColMajor`, [`Aligned`], [`Fixed`]
/// or [`Fractal`].
///
/// The launch returns an error for a matrix that does not have the form. The more a kernel knows, the fewer cases its
/// copies must handle at run time. [`Global`](crate::Global) has an example.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a form: use Strided, RowMajor, ColMajor, Aligned<_>, Fixed<_> or Fractal"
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
    #[doc(hidden)]
    const HAS_OWN_SHAPE: bool = false;
    #[doc(hidden)]
    type Addressing: Addressing;
    /// The form of the transpose.
    type Transposed: Form<Addressing = Self::Addressing>;
}

/// A form that fixes only the storage order: `RowMajor`, `ColMajor`, or a [`Fractal`] or an [`OwnShape`] of one.
#[diagnostic::on_unimplemented(message = "`{Self}` is not an order: use RowMajor, ColMajor, or a Fractal of one")]
pub trait Ordered: Form {
    #[doc(hidden)]
    type Major: Major;
}

/// Any form except [`Fractal`]. You can take submatrices of a matrix with such a form, and gather its rows.
#[diagnostic::on_unimplemented(message = "a matrix of the form `{Self}` has no plain strides: use its `tile_at`")]
pub trait PlainForm: Form<Addressing = ()> {
    /// The form of a submatrix. It keeps the order, but neither the alignment nor a fixed shape.
    type Part: PlainForm;
}

/// The [`Form`] of a matrix with any strides. It is the default.
pub struct Strided;

/// The [`Form`] of a row-major or column-major matrix whose rows or columns each start on a multiple of `BYTES`.
pub struct Aligned<Order, const BYTES: usize = 16>(PhantomData<Order>);

/// The [`Form`] of a matrix with exactly the shape, strides and alignment of `L`, such as `PlainA<G>`. Copies then need
/// no bounds checks, which speeds up tiny products.
pub struct Fixed<L>(PhantomData<L>);

/// The [`Form`] of a matrix that is stored in fractals (small blocks) of any shape, each with the form `Inside`.
///
/// For example, `Fractal<RowMajor>` accepts the layouts zZ and zN. A matrix with plain strides is accepted as one large
/// fractal. The matrix may have at most 2^30 rows and 2^30 columns.
pub struct Fractal<Inside = Strided>(PhantomData<Inside>);

/// The [`Form`] of an [`Output`](crate::Output) in the order `O` whose shape differs from the pipeline's product, for
/// example because the epilogue multiplies once more. The launch accepts any shape, so the kernel must check it.
pub struct OwnShape<O = RowMajor>(PhantomData<O>);

/// The [`Form`] of the tiles of a [`Submatrix`](crate::Submatrix) of an output whose own form is `O`. Do not use it for
/// a kernel's parameter.
pub struct Cropped<O>(PhantomData<O>);

impl<O> Sealed for Cropped<O> {}
impl<O> Sealed for OwnShape<O> {}
impl<F> Sealed for Fractal<F> {}
impl<L> Sealed for Fixed<L> {}
impl Sealed for Strided {}
impl Sealed for RowMajor {}
impl Sealed for ColMajor {}
impl<O, const BYTES: usize> Sealed for Aligned<O, BYTES> {}

impl Form for Strided {
    const KNOWN_ORDER: Option<Order> = None;
    type Addressing = ();
    type Transposed = Self;
}

impl Form for RowMajor {
    const KNOWN_ORDER: Option<Order> = Some(Order::RowMajor);
    type Addressing = ();
    type Transposed = ColMajor;
}

impl Form for ColMajor {
    const KNOWN_ORDER: Option<Order> = Some(Order::ColMajor);
    type Addressing = ();
    type Transposed = RowMajor;
}

impl<O: Major, const BYTES: usize> Form for Aligned<O, BYTES> {
    const KNOWN_ORDER: Option<Order> = Some(O::ORDER);
    const ALIGNMENT: usize = Layout::row_major(1, 1).aligned(BYTES).alignment(1);
    type Addressing = ();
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
    type Addressing = ();
    type Transposed = Fixed<Transposed<L>>;
}

impl<F: Form> Form for Fractal<F> {
    const KNOWN_ORDER: Option<Order> = {
        assert!(F::LAYOUT.is_none(), "a Fractal's shape is not fixed: give it Strided, an order, or Aligned<_>");
        F::KNOWN_ORDER
    };
    const ALIGNMENT: usize = F::ALIGNMENT;
    const LINE_ALIGNMENT: usize = F::LINE_ALIGNMENT;
    const HAS_OWN_SHAPE: bool = F::HAS_OWN_SHAPE;
    type Addressing = FractalAddressing;
    type Transposed = Fractal<F::Transposed>;
}

impl<O: Ordered> Form for OwnShape<O> {
    const KNOWN_ORDER: Option<Order> = O::KNOWN_ORDER;
    const HAS_OWN_SHAPE: bool = true;
    type Addressing = O::Addressing;
    type Transposed = O::Transposed;
}

impl<O: Ordered> Ordered for OwnShape<O> {
    type Major = O::Major;
}

impl<O: Form> Form for Cropped<O> {
    const KNOWN_ORDER: Option<Order> = O::KNOWN_ORDER;
    type Addressing = Crop;
    type Transposed = Cropped<O::Transposed>;
}

impl<O: Ordered> Ordered for Cropped<O> {
    type Major = O::Major;
}

impl Ordered for RowMajor {
    type Major = Self;
}

impl Ordered for ColMajor {
    type Major = Self;
}

impl<O: Ordered> Ordered for Fractal<O> {
    type Major = O::Major;
}

macro_rules! plain_forms {
    ($([$($generics:tt)*] $Form:ty => $Part:ty;)*) => {$(
        impl<$($generics)*> PlainForm for $Form {
            type Part = $Part;
        }
    )*};
}
plain_forms! {
    [] Strided => Strided;
    [] RowMajor => RowMajor;
    [] ColMajor => ColMajor;
    [const BYTES: usize] Aligned<RowMajor, BYTES> => RowMajor;
    [const BYTES: usize] Aligned<ColMajor, BYTES> => ColMajor;
    [L: TileLayout] Fixed<L> => Strided;
    [O: Ordered + PlainForm] OwnShape<O> => O::Part;
}
