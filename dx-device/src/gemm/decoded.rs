//! A packed A that the kernel's own closure decodes.

use super::decode::{Decoder, NIBBLES, RawCodes};
use super::dispatch::lines_of_a;
use super::operand::Lines;
use super::operand_a::LeftOperand;
use super::packed;
use super::padding::Survey;
use crate::arch::registers::Registers;
use crate::fragment::partition::{Partition, Whole};
use crate::numeric::pair::{Pair, PairElement};
use crate::sealed::Sealed;
use crate::view::extent::Extents;
use crate::view::shared::Shared;
use core::marker::PhantomData;
use dx_core::{Descriptor, Element, Instruction, Quantized, Tiling};
use dx_layout::{Layout, TileLayout};

/// Two codes of a packed A that are neighbours along K, as the closure of [`Shared::decode_with`] gets them.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Codes<Q: Quantized> {
    /// The first code is in bits 0 to 3, and the second in bits 16 to 19. All other bits are zero.
    pub word: u32,
    /// The scale of their block, or `(scale, zero_point)`.
    pub block: Q::Block,
    /// Their row in the tile.
    pub row: usize,
    /// The column of the first code in the tile, which is even.
    pub col: usize,
}

/// A packed tile and the closure that decodes it to `T`s, from [`Shared::decode_with`].
pub struct Decoded<'k, Q, L, T, C> {
    tile: Shared<'k, Q, L>,
    closure: C,
    element: PhantomData<T>,
}

impl<'k, Q: Quantized, L: TileLayout> Shared<'k, Q, L> {
    /// Returns this packed tile as an A for [`Gemm::execute`](crate::Gemm::execute), with `closure` turning each pair
    /// of [`Codes`] into two elements. The closure replaces the library's decoder, so it must also apply the scale.
    ///
    /// The closure runs while the tensor cores multiply the codes that were decoded earlier. It is called for padding
    /// too, but its results beyond the rows of B's extent count as zero, so a copied tile of B must be given its
    /// extent. It is a compile error if `T` is not the precision of A.
    ///
    /// # Example
    /// ```
    /// use dx::prelude::*;
    ///
    /// type G = Blas<(Size<16, 8, 128>, Precision<f16, f16, f32>, Storage<u4, f16, f32>, Sm<80>)>;
    /// type Word = <G as Descriptor>::StoredA;
    ///
    /// /// Each code stands for its square.
    /// #[kernel(sm = 80, block = G::BLOCK_DIM, shared = G::SUGGESTED_TILES_SIZE)]
    /// fn squares(a: Global<Word>, b: Global<f16>, c: GlobalMut<f32>, shared: SharedMemory) {
    ///     let (tile_a, tile_b) = shared.suggested_tiles::<G>();
    ///     copy(a, tile_a);
    ///     copy(b, tile_b);
    ///     copy_wait();
    ///     let square = |code: u32| (code * code) as f32;
    ///     let a = tile_a.decode_with(|codes| Pair::<f16>::from_f32([codes.word & 15, codes.word >> 16].map(square)));
    ///     G::execute_new(a, tile_b.with_extent_of(b)).store(c);
    /// }
    ///
    /// let device = Device::cpu();
    /// let a = PackedA::<G>::from_fn(&device, 1, 3, |_, col| u4::from_bits(2 + col as u8), |_, _| ())?;
    /// let b = Matrix::new(device.upload(&[f16::ONE; 3])?, Layout::col_major(3, 1))?;
    /// let mut c = Matrix::new(device.zeros(1)?, Layout::row_major(1, 1))?;
    /// squares::launch(&device, 1, (a.words().first(), &b, &mut c))?;
    /// assert_eq!(c.memory().to_vec()?, [4.0 + 9.0 + 16.0]);
    /// # Ok::<(), dx::Error>(())
    /// ```
    #[inline(always)]
    pub fn decode_with<T: PairElement, C: Fn(Codes<Q>) -> Pair<T>>(self, closure: C) -> Decoded<'k, Q, L, T, C> {
        Decoded { tile: self, closure, element: PhantomData }
    }
}

impl<Q: Quantized, L, T: PairElement, C: Fn(Codes<Q>) -> Pair<T>> Decoder for Decoded<'_, Q, L, T, C> {
    const KEEPS_ZERO: bool = false;

    #[inline]
    fn decode<G: Descriptor>(&self, RawCodes { word, scale, zero_point, place: [row, col] }: RawCodes) -> u32 {
        let block = Q::block(scale, zero_point);
        (self.closure)(Codes { word: word & NIBBLES, block, row: row as usize, col: col as usize }).to_bits()
    }
}

impl<Q, L, T, C> Sealed for Decoded<'_, Q, L, T, C> {}

impl<'k, Q, L, T, C> LeftOperand<Q> for Decoded<'k, Q, L, T, C>
where
    Q: Quantized,
    L: TileLayout,
    T: PairElement,
    C: Fn(Codes<Q>) -> Pair<T>,
{
    const LAYOUT: Layout = <Shared<'k, Q, L> as LeftOperand<Q>>::LAYOUT;
    const TILING: Option<Tiling> = None;

    #[inline]
    fn instruction<G: Descriptor<StoredA = Q>, B: Lines>() -> Instruction {
        Shared::<Q, L>::instruction::<G, B>()
    }

    #[inline]
    fn extents_as_a(&self) -> Extents {
        self.tile.extents_as_a()
    }

    fn survey<G: Descriptor<StoredA = Q>>(&self, extents: Extents, k: u32) -> Survey {
        self.tile.survey::<G>(extents, k)
    }

    #[cfg_attr(target_os = "cuda", inline(always))]
    fn multiply<G: Descriptor<StoredA = Q>, B: Lines, R>(
        &self,
        partition: Partition<Whole<G>>,
        b: &B,
        sum: &mut Registers,
        is_new: bool,
        work: impl FnOnce() -> R,
    ) -> R {
        const { assert!(T::TYPE.is(G::A::TYPE), "the decoder returns a `Pair` of another type than A's `Precision`") };
        packed::multiply_while(partition, (&lines_of_a::<G, _>(&self.tile), self), b, sum, is_new, work)
    }
}
