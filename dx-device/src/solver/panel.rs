//! Factors a panel of LU in the registers of one warp. To swap two rows, lanes swap only the rows' indices (`place`).

use super::broadcast;
use super::lu::LuSolver;
use super::shape::Shape;
use super::view::View;
use crate::arch::registers::reinterpret;
use crate::arch::{self};
use crate::numeric::field::{Divisor, high_word};
use crate::numeric::math::{Field, multiply_subtract};
use crate::thread::warp::max_in_group;
use core::hint::select_unpredictable;
use dx_core::{Panel, WARP_SIZE};
use dx_layout::TileLayout;

/// Larger than any row index. It fits in the zero low bits of a [`Divisor`]'s scale, so one shuffle takes both.
const NO_PLACE: u32 = (1 << 20) - 1;

/// A row of the panel.
#[derive(Clone, Copy)]
struct Row<T> {
    /// The row's index after the exchanges so far.
    place: u32,
    values: [T; Panel::MAX_WIDTH],
}

/// A lane's best candidate for the pivot.
#[derive(Clone, Copy)]
struct Candidate<T> {
    value: T,
    /// The bits of the magnitude, which are ordered as the magnitudes are, with NaN above all.
    key: u64,
    /// [`NO_PLACE`] if the lane has no row left.
    place: u32,
}

impl<T: Field> Candidate<T> {
    #[inline]
    fn of(is_open: bool, value: T, place: u32) -> Self {
        let key = select_unpredictable(is_open, reinterpret(value.magnitude()), 0);
        Self { value, key, place: select_unpredictable(is_open, place, NO_PLACE) }
    }

    #[inline]
    fn or(self, Self { value, key, place }: Self) -> Self {
        let is_better = (key > self.key) | (key == self.key) & (place < self.place);
        Self {
            value: select_unpredictable(is_better, value, self.value),
            key: select_unpredictable(is_better, key, self.key),
            place: select_unpredictable(is_better, place, self.place),
        }
    }

    /// Which of the group's `lanes` holds the largest candidate. On a tie, the one with the lowest row index wins.
    #[inline]
    fn winner(self, lanes: u32) -> u32 {
        if lanes == 1 {
            return 0;
        }
        let mut word = high_word::<T::Real>(reinterpret(self.key));
        let mut leads = word == max_in_group(word, lanes);
        let mut leaders = arch::ballot(leads);
        // Usually the high words leave one leader in each group. If not, compare the low words, and then the rows.
        if leaders.count_ones() > WARP_SIZE as u32 / lanes {
            for round in 0..arch::opaque(2) {
                arch::keep_rolled();
                word = if round == 0 { self.key as u32 } else { !self.place };
                leads &= word == max_in_group(if leads { word } else { 0 }, lanes);
            }
            leaders = arch::ballot(leads);
        }
        let group = arch::thread_rank() % WARP_SIZE as u32 / lanes * lanes;
        (leaders >> group & u32::MAX >> (WARP_SIZE as u32 - lanes) | 1).ilog2()
    }
}

/// Factors the panel whose first element is (`start`, `start`), and writes its pivots. Other columns are not touched.
///
/// # Safety
/// The tiles must have the plan's shapes, and `start` must be a multiple of the width, below M and N.
#[inline]
pub(super) unsafe fn factor<T: Field, S: LuSolver<Element = T>, A: TileLayout, P: TileLayout>(
    a: View<T, A>,
    pivots: View<u32, P>,
    shape: Shape<S>,
    start: u32,
) {
    let (lanes, slots, width) = const { (S::LU.panel.lanes as u32, S::LU.panel.slots, S::LU.panel.width as u32) };
    let lane = arch::thread_rank() % lanes;
    let has_col = |col: u32| shape.cols().has::<S>(start + col, width);
    let first_place = |slot: usize| lane + slot as u32 * lanes;
    let has_row = |slot: usize| (first_place(slot) >= start) & shape.rows().has::<S>(first_place(slot), lanes);

    let mut rows = [const { core::mem::MaybeUninit::<Row<T>>::uninit() }; Panel::MAX_SLOTS];
    for slot in 0..slots {
        let mut values = [T::ZERO; Panel::MAX_WIDTH];
        for col in 0..width {
            // SAFETY: `has_row` and `has_col` check the bounds.
            values[col as usize] =
                unsafe { a.get(has_row(slot) & has_col(col), [lane, start], [slot as u32 * lanes, col]) };
        }
        rows[slot].write(Row { place: first_place(slot), values });
    }
    // SAFETY: the loop above has initialised the first `slots` rows.
    let rows = unsafe { rows[..slots].assume_init_mut() };

    for step in 0..width {
        let (diagonal, col) = (start + step, step as usize);
        // A team whose matrix is too small for this step finds only zeros or no row at all, and changes nothing.
        let has_step = shape.steps().has::<S>(diagonal, width);
        if !has_step && diagonal >= shape.steps().most {
            continue;
        }
        let offer = |Row { place, values }: &Row<T>| {
            Candidate::of((*place >= diagonal) & shape.rows().has::<S>(*place, lanes), values[col], *place)
        };
        let mut best = offer(&rows[0]);
        for slot in 1..slots {
            best = best.or(offer(&rows[slot]));
        }
        // Each lane inverts its own candidate while the warp compares them. A zero pivot is replaced by 1, as all the
        // elements below it are zero too.
        let own = select_unpredictable(best.key == 0, T::ONE, best.value).as_divisor();
        let winner = best.winner(lanes);
        let both = broadcast(own.scale | best.place, lanes, winner);
        let pivot = both & NO_PLACE;
        let divisor = Divisor { scale: both & !NO_PLACE, reciprocal: broadcast(own.reciprocal, lanes, winner) };
        // SAFETY: `has_step` shows that `diagonal` is below M and N.
        unsafe { pivots.set(has_step & (lane == 0), [start, 0], [step, 0], pivot) };
        eliminate::<T, S>(rows, [diagonal, pivot], col, divisor, winner, best.place);
    }

    // After the exchanges, a lane stores to rows that other lanes loaded.
    super::sync_among::<S>(lanes as usize);
    for slot in 0..slots {
        let Row { place, values } = &rows[slot];
        for col in 0..width {
            // SAFETY: `has_col` checks the column, and `place` is in bounds, as only rows in bounds are exchanged.
            unsafe { a.set(has_row(slot) & has_col(col), [*place, start], [0, col], values[col as usize]) };
        }
    }
}

/// Exchanges the rows at `diagonal` and `pivot`, and eliminates `col` below the diagonal. `offered` is the row index of
/// the lane's own candidate.
#[inline]
fn eliminate<T: Field, S: LuSolver<Element = T>>(
    rows: &mut [Row<T>],
    [diagonal, pivot]: [u32; 2],
    col: usize,
    divisor: Divisor<T>,
    winner: u32,
    offered: u32,
) {
    let Panel { lanes, slots, width, .. } = S::LU.panel;
    let (mut is_offered, mut multipliers) = ([false; Panel::MAX_SLOTS], [T::ZERO; Panel::MAX_SLOTS]);
    for slot in 0..slots {
        let Row { place, values } = &mut rows[slot];
        is_offered[slot] = *place == offered;
        *place =
            select_unpredictable(*place == pivot, diagonal, select_unpredictable(*place == diagonal, pivot, *place));
        // A finished row gets a multiplier of zero, which is cheaper than a branch that skips it.
        let (is_open, multiplier) = (*place > diagonal, values[col].divided(divisor));
        multipliers[slot] = select_unpredictable(is_open, multiplier, T::ZERO);
        // Without `here`, LLVM would delay the select until the store, and keep both values live until then.
        values[col] = arch::here(select_unpredictable(is_open, multiplier, values[col]));
    }
    for right in 0..width {
        if right > col {
            let mut own = rows[0].values[right];
            for slot in 1..slots {
                own = select_unpredictable(is_offered[slot], rows[slot].values[right], own);
            }
            let of_pivot = broadcast(own, lanes as u32, winner);
            for slot in 0..slots {
                let value = &mut rows[slot].values[right];
                *value = multiply_subtract(multipliers[slot], of_pivot, *value);
            }
        }
    }
}
