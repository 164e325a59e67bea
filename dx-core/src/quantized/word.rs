//! The element type of a packed matrix, and the packer that computes each of its words.

use super::codes::{Code, e2m1, i4, u4};
use super::scales::{BlockScales, OptionalScales, OptionalZeroPoints};
use crate::element::{Element, ElementType};
use crate::packing::{CodeType, Packing};
use crate::sealed::Sealed;
use core::fmt;
use core::marker::PhantomData;
use dx_layout::refusal;

/// Eight bytes of a matrix of 4-bit codes of the type `C`, packed in the order that tensor cores need. It is the
/// `StoredA` of a description that stores A as `C`. `S` and `Z` are that description's [`ScalesA`](crate::ScalesA) and
/// [`ZeroPointsA`](crate::ZeroPointsA).
///
/// Buffers, views, shared tiles and copies move these words as they do any element. The order depends only on this
/// type, so one packed matrix serves tiles of all sizes. The order may change between versions of dx, so do not save
/// packed matrices: keep the original checkpoint, and pack it when it is loaded.
#[repr(transparent)]
#[allow(clippy::type_complexity)]
pub struct PackedWord<C, S = (), Z = ()>(u64, PhantomData<fn() -> (C, S, Z)>);

/// The trait of every [`PackedWord`], for generic code.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the word of a packed matrix: store A as u4, i4 or e2m1, and use the description's `StoredA`"
)]
pub trait Quantized: Element {
    /// The type of the codes.
    type Code: Code;
    /// What a block of codes shares: its scale, or `(scale, zero_point)` with zero points, or `()` with no scales.
    type Block: Copy;
    #[doc(hidden)]
    const FORMAT: Packing;

    /// Returns the rows and columns of the matrix of words that holds `rows` x `cols` codes.
    #[inline]
    fn shape_of_words(rows: usize, cols: usize) -> (usize, usize) {
        Self::FORMAT.shape_of_words([rows, cols]).into()
    }

    /// Computes one word of a packed matrix of `shape` codes. `place` is the word's row and column among the words.
    ///
    /// `code(row, col)` gives a code. `block(row, col)` gives a block's scale and any zero point, and its arguments
    /// count blocks. Neither is called beyond the shape. A kernel packs a matrix by calling this for each word, as
    /// `Packed::from_fn` does on the host.
    fn pack(
        shape: (usize, usize),
        place: (usize, usize),
        code: impl Fn(usize, usize) -> Self::Code,
        block: impl Fn(usize, usize) -> Self::Block,
    ) -> Self;

    /// Makes a `Block` from the bits of its scale and of its zero point.
    #[doc(hidden)]
    fn block(scale: u32, zero_point: u32) -> Self::Block;
}

pub(crate) const fn packing(code: CodeType, scales: Option<BlockScales>, has_zero_points: bool) -> Packing {
    let (group, scale_bytes) = match scales {
        Some(scales) if scales.depth % Packing::COLS != 0 => (scales.depth, scales.bytes()),
        Some(scales) => (Packing::COLS, scales.bytes()),
        None => (Packing::COLS, 0),
    };
    Packing { code, group, scale_bytes, has_zero_points }
}

/// Whether a unit can hold these scales.
pub(crate) const fn can_pack(scales: &BlockScales) -> bool {
    let has_depth =
        matches!(scales.depth, 16 | 32 | 64) || (scales.depth > 0 && scales.depth.is_multiple_of(Packing::COLS));
    has_depth && scales.lines > 0 && scales.bytes() <= 2
}

impl<C: Code, S: OptionalScales, Z: OptionalZeroPoints> Quantized for PackedWord<C, S, Z> {
    type Code = C;
    type Block = Z::With<S::Scale, C>;
    const FORMAT: Packing = match S::SCALES {
        Some(scales) if !can_pack(&scales) => refusal!(
            Invalid,
            "codes cannot be packed with scales of {} for {} x {} blocks: use scales of one or two bytes, and blocks of \
             16, 32, 64 or a multiple of 128 columns",
            text(scales.name()),
            scales.lines,
            scales.depth
        )
        .panic(),
        scales => packing(C::TYPE, scales, Z::EXIST),
    };

    #[inline]
    fn pack(
        (rows, cols): (usize, usize),
        (line, word): (usize, usize),
        code: impl Fn(usize, usize) -> C,
        block: impl Fn(usize, usize) -> Self::Block,
    ) -> Self {
        let format = const { Self::FORMAT };
        let (unit, first_byte) = (word / format.words(), word % format.words() * 8);
        let in_matrix = |[row, col]: [usize; 2]| (line * Packing::ROWS + row, unit * Packing::COLS + col);
        let block_at = |(row, col): (usize, usize)| {
            let BlockScales { lines, depth, .. } = S::SCALES?;
            let exists = row < rows && col / format.group * format.group < cols;
            exists.then(|| Z::split::<S::Scale, C>(block(row / lines, col / depth)))
        };
        let zero_point = |place| block_at(place).map_or(0, |(_, zero_point)| zero_point.to_bits());
        // Padding decodes to zero, whatever its block's scale is.
        let nibble = |index: usize| match in_matrix(Packing::place_of_code(index)) {
            (row, col) if row < rows && col < cols => code(row, col).to_bits(),
            place => zero_point(place),
        };
        let byte = |offset: usize| {
            if offset < Packing::CODE_BYTES {
                nibble(2 * offset) | nibble(2 * offset + 1) << 4
            } else if offset < format.zero_points_offset() {
                let (offset, size) = (offset - Packing::CODE_BYTES, format.scale_bytes.max(1));
                let scale = block_at(in_matrix(format.place_of_scale(offset / size)));
                scale.map_or(0, |(scale, _)| (S::to_word(scale) >> (offset % size * 8)) as u8)
            } else if offset - format.zero_points_offset() < 8 * format.scales_per_lane() {
                zero_point(in_matrix(format.place_of_scale(offset - format.zero_points_offset())))
            } else {
                0
            }
        };
        Self((0..8).map(|index| u64::from(byte(first_byte + index)) << (8 * index)).sum(), PhantomData)
    }

    #[inline(always)]
    fn block(scale: u32, zero_point: u32) -> Self::Block {
        Z::join(S::from_word(scale), C::from_bits(zero_point as u8))
    }
}

impl<C, S, Z> Sealed for PackedWord<C, S, Z> {}

impl<C: Code, S: OptionalScales, Z: OptionalZeroPoints> Element for PackedWord<C, S, Z> {
    const TYPE: ElementType = u64::TYPE;
    const ZERO: Self = Self(0, PhantomData);
    const PACKING: Option<Packing> = Some(<Self as Quantized>::FORMAT);
    type Real = u64;
}

impl<C, S, Z> Clone for PackedWord<C, S, Z> {
    #[inline(always)]
    fn clone(&self) -> Self {
        *self
    }
}

impl<C, S, Z> Copy for PackedWord<C, S, Z> {}

impl<C, S, Z> PartialEq for PackedWord<C, S, Z> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<C, S, Z> fmt::Debug for PackedWord<C, S, Z> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:#018x}", self.0)
    }
}

/// `T::TYPE`, for a description. It refuses a `PackedWord`, as the planner would count its words as elements.
pub const fn unpacked<T: Element>() -> ElementType {
    assert!(
        T::PACKING.is_none(),
        "a description cannot name a `PackedWord`: store A as u4, i4 or e2m1, and add its ScalesA"
    );
    T::TYPE
}

/// What a [`Storage`](crate::Storage) takes for A: an element, or a code that is packed.
#[diagnostic::on_unimplemented(message = "A cannot be stored as `{Self}`: use an element type, u4, i4 or e2m1")]
pub trait StorageOfA: 'static {
    const STORED: ElementType;
    const CODE: Option<CodeType>;
    type Stored<S: OptionalScales, Z: OptionalZeroPoints>: Element;
}

#[diagnostic::do_not_recommend]
impl<T: Element> StorageOfA for T {
    const STORED: ElementType = unpacked::<T>();
    const CODE: Option<CodeType> = None;
    type Stored<S: OptionalScales, Z: OptionalZeroPoints> = T;
}

macro_rules! packed {
    ($($code:ident)*) => {$(
        impl StorageOfA for $code {
            const STORED: ElementType = u64::TYPE;
            const CODE: Option<CodeType> = Some(<$code as Code>::TYPE);
            type Stored<S: OptionalScales, Z: OptionalZeroPoints> = PackedWord<$code, S, Z>;
        }
    )*};
}

packed!(u4 i4 e2m1);
