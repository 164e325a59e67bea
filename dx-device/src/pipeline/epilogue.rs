//! Stores an accumulator through shared memory. Each warp has buffers of its own, so none waits for another.

use super::mapped::{Mapped, Output, OutputTile};
use crate::arch;
use crate::arch::registers::{RegisterArray, Vector};
use crate::fragment::accumulator::Accumulator;
use crate::fragment::padding;
use crate::fragment::partition::{Partition, Tiled, Whole};
use crate::memory::copy::{self, Team};
use crate::numeric::convert::pack;
use crate::sealed::Sealed;
use crate::view::access::{Access, At, Run, Tile};
use crate::view::addressing::{Addressing, MAX_EXTENT};
use crate::view::form::Ordered;
use crate::view::shared::Shared;
use core::marker::PhantomData;
use dx_core::{Descriptor, Element, Major, STAGING_BYTES, TensorBox, Tiling};
use dx_layout::{Layout, Order, Swizzle, TileLayout, min};

const ROWS: u32 = 16;

const fn width<U>() -> u32 {
    (STAGING_BYTES / size_of::<U>()) as u32 / ROWS
}

/// The layout of one staging buffer, through which a warp stores 16 rows.
pub struct Staging<U, O>(PhantomData<(U, O)>);

impl<U: Element, O: Ordered> TileLayout for Staging<U, O> {
    const LAYOUT: Layout = {
        let (layout, chunk) =
            (Layout::packed(ROWS as usize, width::<U>() as usize, O::Major::ORDER), 16 / size_of::<U>());
        let chunks = min(layout.extent(O::Major::ORDER.inner_axis()) / chunk, 8);
        layout.swizzled(Swizzle::new(chunks.ilog2(), chunk.ilog2(), 3)).aligned(128)
    };
}

/// Whether the accumulator can go through the staging buffers. Each warp must own all rows of a buffer and at least a
/// buffer's width of columns, starting on a multiple of 16 bytes as TMA needs.
const fn can_stage<G: Descriptor, U: Element>() -> bool {
    let Tiling([rows, cols]) = Whole::<G>::TILING;
    let is_exact = !rows.may_overhang(rows.count - 1) && !cols.may_overhang(cols.count - 1);
    let is_wide = 4 * cols.count >= width::<U>() && (4 * cols.count as usize * size_of::<U>()).is_multiple_of(16);
    rows.value_step == 8 && is_exact && size_of::<U>() <= 4 && is_wide
}

/// A piece is the part of the accumulator that fills one buffer. Each thread holds this many words of it.
const PIECE_WORDS: usize = STAGING_BYTES / 4 / 32;
const MAX_HELD: usize = 4;

/// The part of a store that is still in registers, from [`PipelineTile::store`](super::PipelineTile::store).
///
/// Dropping it stores that part at once. If the epilogue returns it, the pipeline stores it piece by piece during the
/// next tile's main loop.
pub struct PendingStore<'k, G: Descriptor, U: Element, O: Ordered> {
    tile: OutputTile<'k, U, O>,
    staging: u32,
    held: RegisterArray<{ MAX_HELD * PIECE_WORDS }>,
    left: u32,
    site: arch::Site,
    description: PhantomData<G>,
}

impl<'k, G: Descriptor, U: Element, O: Ordered> PendingStore<'k, G, U, O> {
    const PER_BAND: u32 = 4 * Whole::<G>::TILING.0[1].count / width::<U>();
    /// How many of a thread's columns go through the buffers. The rest, too few for a buffer, are stored directly.
    const STAGED_COLS: u32 = Self::PER_BAND * width::<U>() / 4;
    const PIECES: u32 = Whole::<G>::TILING.0[0].count / 2 * Self::PER_BAND;
    const BOXES: Option<TensorBox> = TensorBox::of(&Staging::<U, O>::LAYOUT, size_of::<U>());

    /// The most pieces to keep in registers, an even number. Fractals need those registers for their addresses.
    pub(super) const HELD: u32 = match G::PLAN.roles() {
        Ok(roles) if can_stage::<G, U>() && roles.staging_bytes > 0 && !O::Addressing::IS_FRACTAL => {
            min(min(roles.spare_registers / PIECE_WORDS, MAX_HELD), Self::PIECES as usize) as u32 / 2 * 2
        }
        _ => 0,
    };

    /// Stores `sum`, except for `held` pieces that stay in registers. `held` is 0 or [`Self::HELD`]. Without a staging
    /// buffer, it stores straight from registers.
    #[track_caller]
    #[inline]
    pub(super) fn start<T: Element>(
        sum: &Accumulator<G, T>,
        tile: OutputTile<'k, U, O>,
        staging: Option<u32>,
        held: u32,
    ) -> Self {
        let (site, description) = (arch::site(), PhantomData);
        let mut this = Self {
            tile,
            staging: staging.unwrap_or(0),
            held: const { RegisterArray::ZERO },
            left: 0,
            site,
            description,
        };
        if const { arch::IS_EMULATED } {
            let (_site, to) = (arch::enter(), tile.output.view().tile(tile.index[0], tile.index[1]));
            padding::check_store(sum.extents.traced, to.access(Accumulator::<G, T>::SHAPE).extent());
        }
        if const { !can_stage::<G, U>() } || staging.is_none() {
            sum.store(tile.output.view().tile(tile.index[0], tile.index[1]));
            return this;
        }
        if !Partition::<Whole<G>>::of_thread().is_active() {
            return this;
        }
        let (_site, at_once) = (arch::enter(), Self::PIECES - held);
        // All lanes agree, but only a vote proves that to ptxas. Without it, ptxas treats the whole loop as divergent.
        let is_mapped = arch::ballot(Self::is_mapped(tile)) != 0;
        let per_piece = (4 * PIECE_WORDS / size_of::<U>()) as u32;
        for piece in 0..Self::PIECES {
            let mut words = const { RegisterArray::ZERO };
            let per_band = Self::PER_BAND.max(1);
            let first = Whole::<G>::TILING.slot(piece / per_band * 2, piece % per_band * width::<U>() / 4);
            pack::<T, U, PIECE_WORDS>(&mut words, per_piece, |index| sum.registers.get(first + index));
            if piece < at_once || !is_mapped {
                this.send(piece, piece % 2, is_mapped, |buffer, lane| fill(buffer, lane, &words, 0));
            }
            if piece >= at_once {
                for word in 0..PIECE_WORDS {
                    this.held.0[(piece - at_once) as usize * PIECE_WORDS + word] = words.0[word];
                }
            }
        }
        if const { Self::STAGED_COLS < Whole::<G>::TILING.0[1].count } {
            let to = tile.output.view().tile(tile.index[0], tile.index[1]);
            sum.write_cols_from(Self::STAGED_COLS, &to.access(Accumulator::<G, T>::SHAPE));
        }
        if at_once % 2 == 1 {
            // Commit an empty group in place of the second buffer, because the next store starts with the first again.
            arch::commit_stores();
        }
        // Hide the count from LLVM, so that it does not unroll the loop that stores the remaining pieces.
        this.left = if held > 0 && is_mapped { arch::opaque(held) } else { 0 };
        this
    }

    /// Whether TMA may store the tile. TMA clips a row or column only at a multiple of 16 bytes, so it would write past
    /// an edge that lies elsewhere. It would also write the padding of fractals. Tiles at such edges do not use it.
    #[inline]
    fn is_mapped(tile: OutputTile<U, O>) -> bool {
        let (matrix, by_rows) = (tile.output.0.first(), O::Major::ORDER == Order::RowMajor);
        let (length, index, size) =
            if by_rows { (matrix.cols(), tile.index[1], G::N) } else { (matrix.rows(), tile.index[0], G::M) };
        if O::Addressing::IS_FRACTAL {
            let is_at_edge = tile.index[0] >= matrix.rows() / G::M || tile.index[1] >= matrix.cols() / G::N;
            // A buffer that does not start on a multiple of its width could reach into the next fractal.
            return tile.output.0.map().is_some() && !is_at_edge && Self::STAGED_COLS == Whole::<G>::TILING.0[1].count;
        }
        let overhangs = || [tile.index[0] >= matrix.rows() / G::M, tile.index[1] >= matrix.cols() / G::N];
        if matrix.addressing.crop().is_some_and(|crop| !crop.suits::<U>(O::Major::ORDER, overhangs())) {
            return false;
        }
        tile.output.0.map().is_some() && (length.is_multiple_of(16 / size_of::<U>()) || index != length / size)
    }

    #[inline]
    fn send(&self, piece: u32, buffer: u32, is_mapped: bool, fill: impl FnOnce(Shared<U, Staging<U, O>>, u32)) {
        let (OutputTile { output: Output(mapped), index }, mut partition) =
            (self.tile, Partition::<Whole<G>>::of_thread());
        partition.warp = arch::uniform_warp_index();
        let address = self.staging + (2 * partition.warp + buffer) * STAGING_BYTES as u32;
        let buffer = Shared::<U, Staging<U, O>>::at_address(address);
        arch::wait_stores::<1>();
        arch::sync_warp();
        fill(buffer, partition.lane);
        arch::fence_proxy_async();
        arch::sync_warp();

        let ([row, col], per_band) = (partition.warp_origin(), Self::PER_BAND.max(1));
        let within =
            [row + Whole::<G>::TILING.0[0].value_offset(piece / per_band * 2), col + piece % per_band * width::<U>()];
        let crop = || mapped.first().addressing.crop();
        match Self::BOXES.filter(|_| is_mapped) {
            Some(boxes) if arch::elect() => {
                let corner = |axis: usize, size| {
                    let own = Mapped::<U, O, true>::start(index[axis], size);
                    crop().map_or(own, |crop| (own + crop.origin[axis]).min(MAX_EXTENT as u32))
                };
                let start = |axis: usize, size| corner(axis, size) + within[axis];
                // SAFETY: the output has a tensor map, whose box is one staging buffer.
                unsafe {
                    arch::tma_store(
                        address,
                        mapped.map,
                        mapped.coordinates(&boxes, 0, 0, [start(0, G::M), start(1, G::N)]),
                    )
                };
            }
            Some(_) => {}
            None => {
                let start = |axis: usize, size| index[axis].saturating_mul(size).saturating_add(within[axis] as usize);
                let to = mapped.first().here().tile_at(start(0, G::M), start(1, G::N));
                let warp = Team { rank: arch::here(partition.lane), size: 32 };
                // Each group's last tile takes this path. For other outputs it is too rare to be worth more code.
                if const { O::Addressing::IS_CROPPED } {
                    copy::by_vectors(warp, buffer, to);
                } else {
                    copy::by_elements(warp, buffer, to);
                }
            }
        }
        arch::commit_stores();
    }
}

/// What an epilogue returns: nothing, a [`PendingStore`], or an `Option` of one.
#[diagnostic::on_unimplemented(message = "an epilogue returns nothing, or what `tile.store` returns, and not `{Self}`")]
pub trait Leftover: Sealed {
    /// Stores the next pending piece, if there is one.
    #[doc(hidden)]
    fn advance(&mut self);
}

impl Sealed for () {}

impl Leftover for () {
    #[inline]
    fn advance(&mut self) {}
}

impl<R: Leftover> Sealed for Option<R> {}

impl<R: Leftover> Leftover for Option<R> {
    #[inline]
    fn advance(&mut self) {
        if let Some(leftover) = self {
            leftover.advance();
        }
    }
}

impl<G: Descriptor, U: Element, O: Ordered> Sealed for PendingStore<'_, G, U, O> {}

impl<G: Descriptor, U: Element, O: Ordered> Leftover for PendingStore<'_, G, U, O> {
    #[inline]
    fn advance(&mut self) {
        if Self::HELD > 0 && self.left > 0 {
            let _site = arch::enter_at(self.site);
            self.send(Self::PIECES - self.left, self.left % 2, true, |buffer, lane| {
                // Registers cannot be indexed at run time, so each piece has its own branch.
                for piece in 0..Self::HELD {
                    if piece + self.left == Self::HELD {
                        fill(buffer, lane, &self.held, piece);
                    }
                }
            });
            self.left -= 1;
        }
    }
}

impl<G: Descriptor, U: Element, O: Ordered> Drop for PendingStore<'_, G, U, O> {
    #[inline]
    fn drop(&mut self) {
        while Self::HELD > 0 && self.left > 0 {
            arch::keep_rolled();
            self.advance();
        }
    }
}

/// Writes piece `piece` of `words` to a staging buffer. `words` has the thread's values in the order of their slots.
#[inline]
fn fill<U: Element, O: Ordered, const WORDS: usize>(
    buffer: Shared<U, Staging<U, O>>,
    lane: u32,
    words: &RegisterArray<WORDS>,
    piece: u32,
) {
    let first_word = piece * PIECE_WORDS as u32;
    let by_rows = O::Major::ORDER == Order::RowMajor;
    if size_of::<U>() == 2 {
        let thread = if by_rows { [lane % 16, lane / 16 * 8] } else { [lane / 8 % 2 * 8, lane / 16 * 8 + lane % 8] };
        for block in 0..width::<U>() / 16 {
            let (address, word) = (buffer.shared_address(At { thread, fixed: [0, 16 * block] }), |index| {
                words.get(first_word + 4 * block + index)
            });
            // SAFETY: each lane names 16 aligned bytes inside the buffer.
            unsafe { arch::stmatrix(address, [word(0), word(1), word(2), word(3)], !by_rows) };
        }
        return;
    }
    let length = if by_rows { 2 } else { 1 };
    for run in 0..width::<U>() / 2 / length {
        let (slot, mut values) = (run * length, Vector::ZERO);
        for index in 0..length {
            values.set::<U>(index, words.get(4 * first_word / size_of::<U>() as u32 + slot + index));
        }
        let at = At { thread: [lane / 4, lane % 4 * 2], fixed: [slot / 2 % 2 * 8, slot / 4 * 8 + slot % 2] };
        // SAFETY: the run is aligned, and inside the buffer.
        unsafe { buffer.write(Run { at, axis: 1, length, as_vector: true, inside: true }, values) };
    }
}
