//! Fills one slot from several smaller tiles, such as the pages of a cache or the weights of two products.

use super::fill::{Fill, Multicast};
use super::mapped::SourceTile;
use super::stage::{Slot, write_extent};
use super::submatrix::SubmatrixTile;
use crate::arch;
use crate::memory::copy::{self, Team};
use crate::sealed::Sealed;
use crate::thread::warp::max_in_group;
use crate::view::access::At;
use crate::view::form::{Form, PlainForm};
use crate::view::shared::Shared;
use dx_core::{Element, TensorBox};
use dx_layout::{SubTile, TileLayout, refusal};

const LANES: u32 = dx_core::WARP_SIZE as u32;

/// What [`fill_with_tiles`] returns.
pub struct FillWithTiles<C, P> {
    closure: C,
    /// This lane's piece among the first 32. It is looked up early, before the producer waits for an empty stage.
    first: P,
    extent: [u32; 2],
}

/// Returns a [`Fill`] that puts a slot together from smaller tiles. The piece at (`row`, `col`) of the slot, counted in
/// pieces, is `closure(row, col)`.
///
/// For a slot with the layout `L`, each piece is a tile of a [`Source`](super::Source) with the layout
/// `SubTile<L, ROWS, COLS>`, or of a [`Submatrix`](super::Submatrix) of one. It is a compile error unless the pieces
/// fill the slot exactly. TMA can fetch pieces that have a multiple of 8 lines (rows of a row-major slot, or else
/// columns), if each line spans the slot or a multiple of 128 bytes. Each lane of the producer calls the closure for a
/// piece of its own. The closure may be called several times for a piece, and must give the same tile each time.
///
/// In a pipeline, the slot is clipped to the shape of the operand that the host gave. So for two products that share A,
/// the host's B must have `G::N` columns for every tile of the result, including the last.
///
/// # Example
/// ```
/// use dx::{SubTile, prelude::*};
///
/// type G = Blas<(Size<64, 32, 16>, Precision<f16, f16, f32>, BlockDim<128>, WholeRows, Sm<80>)>;
/// type Half = Blas<(Size<64, 16, 16>, Precision<f16, f16, f32>, BlockDim<128>, WholeRows, Sm<80>)>;
/// type HalfOfB = SubTile<SuggestedB<G>, 16, 16>;
///
/// /// Computes two products that share A, and multiplies their elements.
/// #[kernel(sm = 80)]
/// fn gated(pipeline: OpenPipeline<G>, gate: Source<f16, HalfOfB>, up: Source<f16, HalfOfB>, c: Output<f32, OwnShape>) {
///     pipeline
///         .with_b(|tile, step| fill_with_tiles(move |_, half| if half == 0 { gate } else { up }.tile(step, tile.col)))
///         .run(|tile, sum| {
///             let (gate, up) = sum.split_cols::<Half>();
///             tile.store(&gate.zip(&up, |x, y| x * y), c)
///         });
/// }
///
/// let device = Device::cpu();
/// let number = |value: f32| Matrix::new(device.upload(&[f16::from_f32(value)])?, Layout::row_major(1, 1));
/// let (a, gate, up, both) = (number(2.0)?, number(3.0)?, number(5.0)?, Implicit::new(1, G::N));
/// let mut c = Matrix::new(device.zeros(1)?, Layout::row_major(1, 1))?;
/// let launcher = gated::on(&device)?;
/// let pipeline = Pipeline::new(&launcher, &a, &both)?;
/// launcher.launch(pipeline.grid(), (&pipeline, &gate, &up, &mut c))?;
/// assert_eq!(c.memory().to_vec()?, [60.0]);
/// # Ok::<(), dx::Error>(())
/// ```
#[inline]
pub fn fill_with_tiles<P: Piece, C: Fn(usize, usize) -> P>(closure: C) -> FillWithTiles<C, P> {
    let [row, col] = FillWithTiles::<C, P>::place(FillWithTiles::<C, P>::own_index(0));
    FillWithTiles { first: closure(row as usize, col as usize), closure, extent: [u32::MAX; 2] }
}

/// A tile of a source that is a piece of the layout `Whole`.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a piece of a slot: return a tile of a `Source<T, SubTile<L, ROWS, COLS>>`, for the slot's layout `L`"
)]
pub trait Piece: Copy {
    type Element: Element;
    type Whole: TileLayout;
    type Layout: TileLayout;
    type Form: PlainForm;

    fn tile<'k>(self) -> SubmatrixTile<'k, Self::Element, Self::Layout, Self::Form>
    where
        Self: 'k;
}

macro_rules! pieces {
    ($($Tile:ident)*) => {$(
        impl<'s, T: Element, L: TileLayout, F: PlainForm, const ROWS: usize, const COLS: usize> Piece
            for $Tile<'s, T, SubTile<L, ROWS, COLS>, F>
        {
            type Element = T;
            type Whole = L;
            type Layout = SubTile<L, ROWS, COLS>;
            type Form = F;

            #[inline]
            fn tile<'k>(self) -> SubmatrixTile<'k, T, Self::Layout, F>
            where
                Self: 'k,
            {
                SubmatrixTile::<'s, T, Self::Layout, F>::from(self)
            }
        }
    )*};
}
pieces!(SourceTile SubmatrixTile);

/// The number of pieces down and across a slot.
const fn counts<L: TileLayout, Part: TileLayout>() -> [u32; 2] {
    let ([rows, cols], [height, width]) =
        ([L::LAYOUT.rows(), L::LAYOUT.cols()], [Part::LAYOUT.rows(), Part::LAYOUT.cols()]);
    if !rows.is_multiple_of(height) || !cols.is_multiple_of(width) {
        refusal!(
            Invalid,
            "pieces of {} x {} do not fill a {} x {} slot: use sizes that divide it",
            height,
            width,
            rows,
            cols
        )
        .panic();
    }
    [(rows / height) as u32, (cols / width) as u32]
}

/// Whether a piece's TMA boxes are aligned at every position in the slot, and do not overlap the neighbouring pieces.
const fn boxes_fit<T, L: TileLayout, Part: TileLayout>() -> bool {
    let (inner, counts) = (L::LAYOUT.order().inner_axis(), counts::<L, Part>());
    match (TensorBox::of(&L::LAYOUT, size_of::<T>()), TensorBox::of(&Part::LAYOUT, size_of::<T>())) {
        (Some(whole), Some(part)) => {
            whole.order.inner_axis() == part.order.inner_axis()
                && (counts[1 - inner] == 1 || part.lines.is_multiple_of(8))
                && (counts[inner] == 1 || Part::LAYOUT.extent(inner).is_multiple_of(whole.width))
        }
        _ => false,
    }
}

/// A piece, with its first row and column in the slot.
struct Placed<'k, P: Piece> {
    tile: SubmatrixTile<'k, P::Element, P::Layout, P::Form>,
    start: [u32; 2],
}

impl<P: Piece> Placed<'_, P> {
    #[inline]
    fn is_mapped(&self) -> bool {
        (const { boxes_fit::<P::Element, P::Whole, P::Layout>() }) && self.tile.is_mapped()
    }
}

impl<P: Piece, C: Fn(usize, usize) -> P> FillWithTiles<C, P> {
    const COUNTS: [u32; 2] = counts::<P::Whole, P::Layout>();
    const COUNT: u32 = Self::COUNTS[0] * Self::COUNTS[1];

    /// The index of this lane's piece among the 32 that start at `first`. Spare lanes repeat the last piece.
    #[inline]
    fn own_index(first: u32) -> u32 {
        (first + arch::thread_rank() % LANES).min(Self::COUNT - 1)
    }

    #[inline]
    fn place(index: u32) -> [u32; 2] {
        [index / Self::COUNTS[1], index % Self::COUNTS[1]]
    }

    #[inline]
    fn placed<'k>(&self, index: u32, known: Option<P>) -> Placed<'k, P>
    where
        P: 'k,
    {
        let ([row, col], shape) = (Self::place(index), Shared::<P::Element, P::Layout>::SHAPE);
        let start = [row * shape[0], col * shape[1]];
        let left = |axis: usize| self.extent[axis].saturating_sub(start[axis]);
        let piece = known.unwrap_or_else(|| (self.closure)(row as usize, col as usize));
        Placed { tile: piece.tile().clipped([left(0), left(1)]), start }
    }

    /// Calls `visit(first, piece, exists)` with this lane's piece of every 32. `exists` is false in spare lanes.
    #[cfg_attr(target_os = "cuda", inline(always))]
    fn for_each_round(&self, mut visit: impl FnMut(u32, Placed<P>, bool)) {
        for first in (0..Self::COUNT.div_ceil(LANES)).map(|round| round * LANES) {
            let own = self.placed(Self::own_index(first), (first == 0).then_some(self.first));
            visit(first, own, first + arch::thread_rank() % LANES < Self::COUNT);
        }
    }
}

impl<C, P> Sealed for FillWithTiles<C, P> {}

impl<T: Element, L: TileLayout, F: Form, C, P> Fill<Slot<T, L, F>> for FillWithTiles<C, P>
where
    C: Fn(usize, usize) -> P,
    P: Piece<Element = T, Whole = L>,
{
    const CAN_CLIP: bool = true;

    #[inline]
    fn within(self, extent: [u32; 2]) -> Self {
        Self { extent, ..self }
    }

    /// The extent reaches as far as the last piece that has elements.
    #[inline]
    unsafe fn write_extents(&self, extents: u32) {
        let mut ends = [0; 2];
        self.for_each_round(|_, Placed { tile, start: [row, col] }, _| {
            if let [rows @ (1..), cols @ (1..)] = tile.extent() {
                ends = [ends[0].max(row + rows), ends[1].max(col + cols)];
            }
        });
        let [rows, cols] = ends.map(|end| max_in_group(end, LANES) as usize);
        // SAFETY: `extents` is reserved for this slot.
        unsafe { write_extent(extents, [rows, cols, 0, 0]) };
    }

    #[inline]
    unsafe fn copy(&self, address: u32, team: Team) -> bool {
        let mut has_copied = false;
        self.for_each_round(|first, own, exists| {
            let mut unmapped = arch::ballot(exists & !own.is_mapped());
            has_copied |= unmapped != 0;
            while unmapped != 0 {
                arch::keep_rolled();
                let Placed { tile, start } = self.placed(first + unmapped.trailing_zeros(), None);
                let to = Shared::<T, L>::at_address(address).part::<P::Layout>(start);
                copy::in_few_registers(team.here(), tile.plain(), to);
                unmapped &= unmapped - 1;
            }
        });
        has_copied
    }

    #[inline]
    fn bulk_bytes(&self) -> u32 {
        let mut count = 0;
        self.for_each_round(|_, own, exists| count += arch::ballot(exists & own.is_mapped()).count_ones());
        count * Multicast::<T, P::Layout, P::Form>::BULK_BYTES
    }

    #[inline]
    unsafe fn start_bulk(&self, address: u32, barrier: u32) {
        self.for_each_round(|_, own, exists| {
            let at = At { thread: own.start, fixed: [0; 2] };
            let (of_lane, known) = Shared::<T, L>::at_address(address).unswizzled_address(at);
            if exists & own.is_mapped() {
                // SAFETY: the piece is mapped and lies inside the empty slot, whose mbarrier is `barrier`.
                unsafe { own.tile.fetch(of_lane + known, barrier) };
            }
        });
    }
}
