//! LU of a few columns of any height, with a row in the registers of each thread.
//!
//! The kernel does not exchange rows. Each thread tracks where the exchanges would have put its row, and `move_rows`
//! moves it there later.
//!
//! The search for a pivot needs only one column. So each step updates that column at once, and the rest of the row
//! while the next step waits for the other blocks.

use super::exchange::{Mail, Mailboxes, Offer, Words};
use super::rows::trace;
use crate::kernels::{C32, C64};
use dx::prelude::*;

pub const PANEL_THREADS: usize = 512;
const WARPS: usize = PANEL_THREADS / dx::WARP_SIZE;
const MAX_WIDTH: usize = 32;

struct Chosen;

impl TileLayout for Chosen {
    const LAYOUT: Layout = Layout::row_major(2, MAX_WIDTH + 4).aligned(16);
}

/// What a block keeps in shared memory.
#[derive(Clone, Copy)]
struct Board<'k, T> {
    /// The block's candidate for the pivot's row, from the current column on, and then its pending multiplier.
    offered: SharedVector<'k, T>,
    /// The pivots' rows of the even and of the odd steps. Each starts at its own column. They start as zeros.
    chosen: Shared<'k, T, Chosen>,
    /// The key and the position of each warp's best offer.
    keys: SharedVector<'k, u64>,
    positions: SharedVector<'k, u32>,
    pivots: SharedVector<'k, u32>,
    are_zero: SharedVector<'k, u32>,
}

/// Factors `a`, which has at most `WIDTH` columns and starts at the diagonal element `first` of the whole matrix. The
/// blocks wait for one another, so several of them need a cooperative launch.
///
/// `pivots` and `moves` get their entries from `first` on, and `first_zero` is lowered to the first zero pivot. Only
/// with `SPILLS` may `a` have more rows than the grid has threads.
#[kernel(
    sm = 80,
    block = PANEL_THREADS,
    shared = (Chosen::LAYOUT.cosize() + MAX_WIDTH + 4) * size_of::<T>() + 12 * WARPS + 8 * MAX_WIDTH,
    instances = [
        #[cfg(feature = "f32")] <f32, 32, false>,
        #[cfg(feature = "f32")] <f32, 32, true>,
        #[cfg(feature = "f64")] <f64, 32, false>,
        #[cfg(feature = "f64")] <f64, 32, true>,
        #[cfg(feature = "complex")] <C32, 32, false>,
        #[cfg(feature = "complex")] <C32, 32, true>,
        #[cfg(feature = "complex")] <C64, 16, false>,
        #[cfg(feature = "complex")] <C64, 16, true>,
    ]
)]
pub fn factor_columns<T: Words, const WIDTH: usize, const SPILLS: bool>(
    a: GlobalMut<T>,
    first: usize,
    pivots: GlobalVectorMut<u32>,
    moves: GlobalVectorMut<u32>,
    first_zero: GlobalVectorMut<u32>,
    mail: Mailboxes,
    shared: SharedMemory,
) {
    let (own, steps) = (block::idx_x() * PANEL_THREADS + thread::rank(), a.rows().min(a.cols()).min(WIDTH));
    let board = Board::<T> {
        chosen: shared.tile(),
        offered: shared.slice_shared_memory_generic(Slice::new(MAX_WIDTH + 4, 16)),
        keys: shared.vector(WARPS),
        positions: shared.vector(WARPS),
        pivots: shared.vector(MAX_WIDTH),
        are_zero: shared.vector(MAX_WIDTH),
    };
    let spilled = Spilled { a, board, first: if SPILLS { own + grid::dim_x() * PANEL_THREADS } else { usize::MAX } };
    let (lane, has_rows) = (warp::lane(), own - warp::lane() < a.rows());
    // `head` is the element in the current column. Those after it are `row[1..]`, which still lack the last step's
    // update with `factor`. That update also shifts them left by one, so all indices are constants.
    let mut row: [T; WIDTH] = core::array::from_fn(|col| a.try_get(own, col).unwrap_or(T::ZERO));
    let (mut head, mut factor) = (row[0], T::ZERO);
    let mut position = if own < a.rows() { own as u32 } else { u32::MAX };
    if thread::rank() < Chosen::LAYOUT.cosize() {
        board.chosen.set(thread::rank() % 2, thread::rank() / 2, T::ZERO);
    }
    if lane == 0 {
        board.post(Offer::NONE);
    }

    for step in 0..steps {
        let (chosen, previous) = (|col| board.chosen.get(step % 2, col), |col| board.chosen.get(1 - step % 2, col));
        let is_open = (step as u32..u32::MAX).contains(&position);
        let mut offer = if is_open { Offer::new(head, position) } else { Offer::NONE };
        let mut offers_own = true;
        spilled.for_each(step, |index| {
            let other = Offer::new(a.get(index, step), index as u32);
            if other.beats(offer) {
                (offer, offers_own) = (other, false);
            }
        });
        if has_rows {
            let best = offer.best_in_warp();
            if lane == 0 {
                board.post(best);
            }
        }
        sync_threads();
        if has_rows {
            let (best, mail) = (board.offer_of(lane % WARPS).best_in_warp(), Mail::for_column(mail, first + step));
            // A block with no candidate left must still post an empty offer, as the others wait for it.
            let leads = offer.position == best.position && (best.position != u32::MAX || thread::rank() == 0);
            let (leaders, holders) = (warp::ballot(leads), warp::ballot(leads && offers_own));
            let mut value = T::ZERO;
            if holders != 0 {
                if leads {
                    (0..WIDTH).for_each(|col| board.offered.set(col, if col == 0 { head } else { row[col] }));
                    board.offered.set(WIDTH, factor);
                }
                warp::sync_warp();
                value = board.offered.get(lane % WIDTH);
                if lane % WIDTH > 0 {
                    value = math::multiply_subtract(board.offered.get(WIDTH), previous(lane % WIDTH + 1), value);
                }
            } else if SPILLS && leaders != 0 {
                value = a.try_get(best.position as usize, step + lane % WIDTH).unwrap_or(T::ZERO);
            }
            if leaders != 0 && grid::dim_x() > 1 {
                mail.send(best, WIDTH, value);
            }
            for col in 1..WIDTH {
                row[col - 1] = math::multiply_subtract(factor, previous(col + 1), row[col]);
            }
            if leaders != 0 {
                let (winner, value) = if grid::dim_x() > 1 { mail.winner(WIDTH) } else { (best.position, value) };
                board.chosen.set(step % 2, lane, value);
                if lane == 0 {
                    board.pivots.set(step, winner);
                    board.are_zero.set(step, u32::from(value == T::ZERO));
                }
                // The pivot's row is a row of U. A spilled one is in `a` already.
                if winner == best.position && holders != 0 && step + lane < a.cols() {
                    a.set(own - lane + holders.trailing_zeros() as usize, step + lane, value);
                }
            }
        }
        sync_threads();
        if !has_rows {
            continue;
        }

        let (winner, pivot) = (board.pivots.get(step), chosen(0));
        let multiplier = |value: T| if pivot == T::ZERO { value } else { math::divide(value, pivot) };
        factor = multiplier(head);
        head = math::multiply_subtract(factor, chosen(1), row[0]);
        if position == winner {
            position = step as u32;
        } else if is_open {
            position = if position == step as u32 { winner } else { position };
            a.set(own, step, factor);
        }
        spilled.for_each(step + 1, |index| {
            let factor = multiplier(a.get(index, step));
            a.set(index, step, factor);
            for col in step + 1..a.cols() {
                a.set(index, col, math::multiply_subtract(factor, chosen((col - step) % MAX_WIDTH), a.get(index, col)));
            }
        });
    }

    if own < steps {
        if board.are_zero.get(own) != 0 {
            first_zero.atomic(0).fetch_min((first + own) as u32);
        }
        pivots.set(first + own, first as u32 + board.pivots.get(own));
        let [from, to] = trace(own, steps, |step| board.pivots.get(step));
        moves.set(2 * (first + own), first as u32 + from);
        moves.set(2 * (first + own) + 1, first as u32 + to);
    }
}

impl<T> Board<'_, T> {
    fn post(self, offer: Offer) {
        self.keys.set(warp::idx(), offer.key);
        self.positions.set(warp::idx(), offer.position);
    }

    fn offer_of(self, warp: usize) -> Offer {
        Offer { key: self.keys.get(warp), position: self.positions.get(warp) }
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
