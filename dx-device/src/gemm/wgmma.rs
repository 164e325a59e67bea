//! The product by wgmma: each warpgroup covers bands of 64 rows with instructions of up to 256 columns.

use super::dispatch::pin_sum;
use super::operand::{Lines, for_each_step};
use crate::arch::registers::{RegisterArray, Registers};
use crate::arch::{self, Chosen, Left, MatrixDescriptor};
use crate::fragment::partition::{Partition, Tiled};
use crate::view::access::At;
use core::marker::PhantomData;
use dx_core::{Canonical, Descriptor, Element, Instruction, Unit};
use dx_layout::TileLayout;

/// The length of K that fp8 accumulates at the tensor cores' reduced precision, before promotion to the `f32` sum.
const PROMOTION_K: u32 = 128;

/// How many fragments of A are decoded for each group of wgmmas. With more, two groups would take too many registers.
const DECODED_AT_ONCE: u32 = 4;

/// The most instructions across the columns of a band: each takes at least two of a thread's 255 registers.
const MAX_PIECES: usize = 128;

pub struct Wgmma<S, A, B>(PhantomData<(S, A, B)>);

impl<S: Tiled, A: Lines, B: Lines> Chosen for Wgmma<S, A, B> {
    const INSTRUCTION: Instruction = match Self::LAYOUTS {
        Some(_) => S::G::PLAN.instruction_for(&A::LAYOUT, &B::LAYOUT.transposed()),
        None => S::G::PLAN.general_instruction(),
    };
    const TRANSPOSED: [bool; 2] = [Self::CANONICAL[0].transposed, Self::CANONICAL[1].transposed];
    const WIDTHS: u32 = {
        let (mut widths, mut piece) = (0, 0);
        while piece < Self::PIECES.1 {
            widths |= 1 << (Self::PIECES.0[piece].1 / 8 - 1);
            piece += 1;
        }
        widths
    };
}

impl<S: Tiled, A: Lines, B: Lines> Wgmma<S, A, B> {
    const LAYOUTS: Option<[Canonical; 2]> = {
        let is_static = !A::Layout::RUNTIME_LD && !B::Layout::RUNTIME_LD;
        if is_static && (A::IS_AS_STORED || A::Stored::PACKING.is_some()) && B::IS_AS_STORED {
            S::G::PLAN.descriptors(&A::LAYOUT, &B::LAYOUT.transposed())
        } else {
            None
        }
    };
    pub const APPLIES: bool = matches!(Self::INSTRUCTION.unit, Unit::Wgmma);

    /// Has a placeholder where wgmma does not apply, because the constants below are evaluated there too.
    const CANONICAL: [Canonical; 2] = match Self::LAYOUTS {
        Some(layouts) => layouts,
        None => [Canonical::UNUSED; 2],
    };

    /// The first column and the width of each instruction in a band, and their number.
    const PIECES: ([(u32, u32); MAX_PIECES], usize) = {
        let (mut pieces, mut count, mut done) = ([(0, 0); MAX_PIECES], 0, 0);
        while Self::APPLIES && done < 4 * S::TILING.0[1].count as usize && count < MAX_PIECES {
            let width = S::G::PLAN.wgmma_width(&S::TILING, Self::TRANSPOSED[1], done);
            pieces[count] = (done as u32, width as u32);
            (count, done) = (count + 1, done + width);
        }
        (pieces, count)
    };

    /// Calls `visit(band, col, width, first_word)` for each instruction of one step.
    #[cfg_attr(target_os = "cuda", inline(always))]
    fn for_each_piece(mut visit: impl FnMut(u32, u32, u32, usize)) {
        let rows = S::TILING.0[0];
        for band in 0..rows.count / 2 {
            for piece in 0..const { Self::PIECES.1 } {
                let (col, width) = const { &Self::PIECES.0 }[piece];
                let first_word = S::TILING.slot(2 * band, col / 4) as usize * size_of::<<S::G as Descriptor>::C>() / 4;
                visit(band, col, width, first_word);
            }
        }
    }

    #[inline]
    fn describe<F: Lines>(factor: &F, layout: Canonical, at: At) -> MatrixDescriptor {
        let (own, known) = factor.tile().unswizzled_address(at);
        MatrixDescriptor::new(own, layout).advanced(known)
    }

    /// Whether [`Self::start`] can be used: wgmma applies, and the sums need no promotion.
    pub const IS_ASYNC: bool = Self::APPLIES && !S::G::PLAN.promotes(&Self::INSTRUCTION);

    /// Where the warpgroup's share of C starts.
    #[inline]
    fn origin(mut partition: Partition<S>) -> [u32; 2] {
        partition.warp = if const { S::TILING.warps() == 4 } { 0 } else { arch::uniform_warp_index() / 4 * 4 };
        partition.warp_origin()
    }

    /// Returns a closure that gives the descriptor of A for a band and an index along K, as `[loop offset, constant]`.
    #[inline]
    pub fn left(partition: Partition<S>, a: &A) -> impl Fn(u32, [u32; 2]) -> Left {
        move |band, k| {
            let at =
                At { thread: [Self::origin(partition)[0], k[0]], fixed: [S::TILING.0[0].value_offset(2 * band), k[1]] };
            Left::Shared(Self::describe(a, Self::CANONICAL[0], at))
        }
    }

    #[inline]
    fn issue(
        partition: Partition<S>,
        (a, b): (Left, &B),
        into: &mut [u32],
        [col, width]: [u32; 2],
        k: [u32; 2],
        keep: bool,
    ) {
        let b = Self::describe(
            b,
            Self::CANONICAL[1],
            At { thread: [Self::origin(partition)[1], k[0]], fixed: [col, k[1]] },
        );
        // SAFETY: the descriptors lie inside the tiles, and the registers are pinned until the wait.
        unsafe { arch::wgmma::<Self>(width, into, a, b, keep) };
    }

    /// Starts the product as one wgmma group. The caller pins `sum` before this call, and again after the wait.
    #[inline]
    pub fn start(
        partition: Partition<S>,
        left: impl Fn(u32, [u32; 2]) -> Left,
        b: &B,
        sum: &mut Registers,
        is_new: bool,
    ) {
        let k_step = Self::INSTRUCTION.shape[2] as u32;
        arch::wgmma_fence();
        for step in 0..S::G::K as u32 / k_step {
            Self::for_each_piece(|band, col, width, first| {
                let k = [0, step * k_step];
                Self::issue(partition, (left(band, k), b), &mut sum.0[first..], [col, width], k, step > 0 || !is_new)
            });
        }
        arch::wgmma_commit();
    }

    /// Starts the product of the A that `fragment(band, k)` decodes, in several wgmma groups. Each group is decoded
    /// while the previous one runs, which may be from an earlier call. At most the last two are in flight on return.
    #[inline]
    pub fn start_decoding(
        partition: Partition<S>,
        fragment: impl Fn(u32, u32) -> [u32; 4],
        b: &B,
        sum: &mut Registers,
        is_new: bool,
    ) {
        let (bands, k_step) = (S::TILING.0[0].count / 2, Self::INSTRUCTION.shape[2] as u32);
        let steps = (DECODED_AT_ONCE / bands).max(1);
        for group in 0..S::G::K as u32 / k_step / steps {
            if group > 0 {
                arch::wgmma_wait::<1>();
            }
            let mut decoded = [[0; 4]; 16];
            for index in 0..steps * bands {
                decoded[index as usize] = fragment(index % bands, (group * steps + index / bands) * k_step);
                arch::pin(&mut decoded[index as usize], false);
            }
            arch::wgmma_fence();
            for step in 0..steps {
                Self::for_each_piece(|band, col, width, first| {
                    let (a, k) = (decoded[(step * bands + band) as usize], (group * steps + step) * k_step);
                    let keep = k > 0 || !is_new;
                    Self::issue(partition, (Left::Registers(a), b), &mut sum.0[first..], [col, width], [0, k], keep)
                });
            }
            arch::wgmma_commit();
        }
    }

    /// Runs `work` while the tensor cores multiply, or afterwards if the sums are promoted. If A `is_held` in
    /// registers, the loop over K must be fully unrolled.
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn multiply_while<R>(
        partition: Partition<S>,
        (left, is_held): (impl Fn(u32, [u32; 2]) -> Left, bool),
        b: &B,
        sum: &mut Registers,
        is_new: bool,
        work: impl FnOnce() -> R,
    ) -> R {
        let start = |sum: &mut Registers| match Self::IS_ASYNC {
            true => Self::start(partition, left, b, sum, is_new),
            false => Self::promoting(partition, (left, is_held), b, sum, |_, wide, narrow| wide + narrow, |_| {}),
        };
        Self::around(partition, sum, start, work)
    }

    /// Runs `work` between the `start` of a product and the wait for it.
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn around<R>(
        partition: Partition<S>,
        sum: &mut Registers,
        start: impl FnOnce(&mut Registers),
        work: impl FnOnce() -> R,
    ) -> R {
        if partition.is_active() {
            pin_sum::<S>(sum);
            start(sum);
        }
        let result = work();
        if partition.is_active() {
            if Self::IS_ASYNC {
                arch::wgmma_wait::<0>();
            }
            pin_sum::<S>(sum);
        }
        result
    }

    /// Multiplies with promotion: `add([row, col], wide, narrow)` adds each partial sum to an element of the thread's
    /// fragment. `meanwhile([is_first, is_last])` runs while each piece is in flight.
    #[inline]
    pub fn promoting(
        partition: Partition<S>,
        (left, is_held): (impl Fn(u32, [u32; 2]) -> Left, bool),
        b: &B,
        sum: &mut Registers,
        add: impl Fn([u32; 2], f32, f32) -> f32,
        mut meanwhile: impl FnMut([bool; 2]),
    ) {
        let k_step = Self::INSTRUCTION.shape[2] as u32;
        for_each_step(
            S::G::K as u32,
            PROMOTION_K,
            if is_held { S::G::K as u32 } else { 2 },
            |moving, fixed, length| {
                Self::for_each_piece(|band, col, width, first| {
                    // Otherwise ptxas starts this piece before scaling the previous one, and spills registers.
                    if const { S::G::DESCRIPTION.scale_tile().is_some() } && first > 0 {
                        pin_sum::<S>(sum);
                        arch::end_basic_block();
                    }
                    let mut narrow = const { RegisterArray::<64>::ZERO };
                    let in_flight = &mut narrow.0[..width as usize / 2];
                    arch::pin(in_flight, false);
                    arch::wgmma_fence();
                    for step in 0..length / k_step {
                        let k = [moving, fixed + step * k_step];
                        Self::issue(partition, (left(band, k), b), in_flight, [col, width], k, step > 0);
                    }
                    arch::wgmma_commit();
                    let is_last = 2 * (band + 1) == S::TILING.0[0].count && col + width >= 4 * S::TILING.0[1].count;
                    meanwhile([
                        first == 0 && moving + fixed == 0,
                        is_last && moving + fixed + length == S::G::K as u32,
                    ]);
                    arch::wgmma_wait::<0>();
                    arch::pin(in_flight, false);
                    for index in 0..width / 2 {
                        let place = [2 * band + index / 2 % 2, col / 4 + index / 4 * 2 + index % 2];
                        sum.set(first as u32 + index, add(place, sum.get(first as u32 + index), narrow.get(index)));
                    }
                });
            },
        );
    }
}
