//! LU of a few columns of any height, with a row in the registers of each thread.
//!
//! The kernel does not exchange rows. Each thread tracks where the exchanges would have put its row, and `move_rows`
//! moves it there later.

use super::exchange::{FEW_BLOCKS, Mail, Offer, Words};
use super::rows::trace;
use crate::kernels::{C32, C64};
use dx::prelude::*;

pub const PANEL_THREADS: usize = 512;
const WARPS: usize = PANEL_THREADS / dx::WARP_SIZE;
const MAX_WIDTH: usize = 32;

/// What a block keeps in shared memory.
#[derive(Clone, Copy)]
struct Board<'k, T> {
    /// The block's candidate for the pivot's row, and then the chosen row. Both start at the current column.
    offered: SharedVector<'k, T>,
    chosen: SharedVector<'k, T>,
    /// The key and the position of each warp's best offer.
    keys: SharedVector<'k, u64>,
    positions: SharedVector<'k, u32>,
    pivots: SharedVector<'k, u32>,
}

/// Factors `a`, which has at most `WIDTH` columns and starts at the diagonal element `first` of the whole matrix. The
/// blocks wait for one another, so several of them need a cooperative launch.
///
/// `pivots` and `moves` get their entries from `first` on, and `first_zero` is lowered to the first zero pivot.
#[kernel(
    sm = 80,
    block = PANEL_THREADS,
    shared = 2 * MAX_WIDTH * size_of::<T>() + 12 * WARPS + 4 * MAX_WIDTH,
    instances = [
        #[cfg(feature = "f32")] <f32, 32>,
        #[cfg(feature = "f64")] <f64, 32>,
        #[cfg(feature = "complex")] <C32, 32>,
        #[cfg(feature = "complex")] <C64, 16>,
    ]
)]
pub fn factor_columns<T: Words, const WIDTH: usize>(
    a: GlobalMut<T>,
    first: usize,
    pivots: GlobalVectorMut<u32>,
    moves: GlobalVectorMut<u32>,
    first_zero: GlobalVectorMut<u32>,
    mail: GlobalVectorMut<u64>,
    shared: SharedMemory,
) {
    let (own, steps) = (block::idx_x() * PANEL_THREADS + thread::rank(), a.rows().min(a.cols()));
    // Hides the length from LLVM, which would otherwise unroll the loops over `Spilled` rows, and keep their addresses
    // in registers.
    let len = a.cols().max(MAX_WIDTH);
    let board = Board::<T> {
        offered: shared.vector(len),
        chosen: shared.slice_shared_memory_generic(Slice::new(len, 16)),
        keys: shared.vector(WARPS),
        positions: shared.vector(WARPS),
        pivots: shared.vector(steps),
    };
    let spilled = Spilled { a, board, first: own + grid::dim_x() * PANEL_THREADS };
    let has_rows = own - warp::lane() < a.rows();
    // Each step shifts the row left by one, so the current column is always `row[0]` and all indices are constants.
    let mut row: [T; WIDTH] = core::array::from_fn(|col| a.try_get(own, col).unwrap_or(T::ZERO));
    let mut position = if own < a.rows() { own as u32 } else { u32::MAX };
    if warp::lane() == 0 {
        board.post(Offer::NONE);
    }

    for step in 0..steps {
        let is_open = (step as u32..u32::MAX).contains(&position);
        let mut offer = if is_open { Offer::new(row[0], position) } else { Offer::NONE };
        let mut offers_own = true;
        spilled.for_each(step, |index| {
            let other = Offer::new(a.get(index, step), index as u32);
            if other.beats(offer) {
                (offer, offers_own) = (other, false);
            }
        });
        if has_rows {
            let best = offer.best_in_warp();
            if warp::lane() == 0 {
                board.post(best);
            }
        }
        sync_threads();
        if has_rows {
            let best = board.offer_of(warp::lane() % WARPS).best_in_warp();
            // A block with no candidate left must still post an empty offer, as the others wait for it.
            let leads = offer.position == best.position && (best.position != u32::MAX || thread::rank() == 0);
            if warp::ballot(leads) != 0 {
                let mail = Mail::for_column(mail, first + step);
                if grid::dim_x() > 1 {
                    mail.send_offer(best);
                }
                if leads && offers_own {
                    (0..WIDTH).for_each(|col| board.offered.set(col, row[col]));
                } else if leads {
                    (step..a.cols()).for_each(|col| board.offered.set(col - step, a.get(best.position as usize, col)));
                }
                warp::sync_warp();
                board.agree::<WIDTH>(mail, step, a.cols() - step, best.position);
            }
        }
        sync_threads();
        if !has_rows {
            continue;
        }

        let (chosen, pivot) = (board.pivots.get(step), board.chosen.get(0));
        if own == 0 && pivot == T::ZERO {
            first_zero.atomic(0).fetch_min((first + step) as u32);
        }
        let multiplier = |value: T| if pivot == T::ZERO { value } else { math::divide(value, pivot) };
        if position == chosen {
            position = step as u32;
        } else if is_open {
            position = if position == step as u32 { chosen } else { position };
            let factor = multiplier(row[0]);
            a.set(own, step, factor);
            for col in 1..WIDTH {
                row[col - 1] = math::multiply_subtract(factor, board.chosen.get(col), row[col]);
            }
        }
        spilled.for_each(step + 1, |index| {
            let factor = multiplier(a.get(index, step));
            a.set(index, step, factor);
            for col in step + 1..a.cols() {
                let above = board.chosen.get(col - step);
                a.set(index, col, math::multiply_subtract(factor, above, a.get(index, col)));
            }
        });
    }

    // A pivot's row has not been shifted since its step, so its registers hold a row of U, from the diagonal on.
    for (index, value) in row.iter().enumerate() {
        if (position as usize) < steps && position as usize + index < a.cols() {
            a.set(own, position as usize + index, *value);
        }
    }
    if own < steps {
        pivots.set(first + own, first as u32 + board.pivots.get(own));
        let [from, to] = trace(own, steps, |step| board.pivots.get(step));
        moves.set(2 * (first + own), first as u32 + from);
        moves.set(2 * (first + own) + 1, first as u32 + to);
    }
}

impl<T: Words> Board<'_, T> {
    fn post(self, offer: Offer) {
        self.keys.set(warp::idx(), offer.key);
        self.positions.set(warp::idx(), offer.position);
    }

    fn offer_of(self, warp: usize) -> Offer {
        Offer { key: self.keys.get(warp), position: self.positions.get(warp) }
    }

    /// Run by one warp: sends the block's offer, a row of `len` values, and stores the grid's choice in shared memory.
    fn agree<const WIDTH: usize>(self, mail: Mail, step: usize, len: usize, mut position: u32) {
        let lane = warp::lane();
        let mut value = if lane < len { self.offered.get(lane) } else { T::ZERO };
        if grid::dim_x() > 1 {
            if lane < WIDTH {
                mail.send_value(WIDTH, value);
            }
            if grid::dim_x() <= FEW_BLOCKS {
                (position, value) = mail.winner_of_few(WIDTH);
            } else {
                let owner;
                (position, owner) = mail.winner();
                value = mail.value_from(WIDTH, owner);
            }
        }
        self.chosen.set(lane, value);
        if lane == 0 {
            self.pivots.set(step, position);
        }
    }
}

/// A thread's additional rows, if the panel has more rows than the grid has threads. They stay in global memory.
#[derive(Clone, Copy)]
struct Spilled<'k, T> {
    a: GlobalMut<'k, T>,
    board: Board<'k, T>,
    first: usize,
}

impl<T: Element> Spilled<'_, T> {
    /// Visits each of these rows that was not a pivot in the first `steps` steps.
    fn for_each(self, steps: usize, mut visit: impl FnMut(usize)) {
        let mut index = self.first;
        while index < self.a.rows() {
            if (0..steps).all(|step| self.board.pivots.get(step) != index as u32) {
                visit(index);
            }
            index += grid::dim_x() * PANEL_THREADS;
        }
    }
}
