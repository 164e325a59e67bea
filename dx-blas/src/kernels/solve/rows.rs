//! Applies row exchanges, many at once.
//!
//! A group of consecutive exchanges is first turned into a permutation. For each row of the group, `moves` has two
//! entries: the row whose values end up there, and the row to which its own values go. No other row moves.

use crate::kernels::{C32, C64};
use dx::prelude::*;

/// The most exchanges in a group.
pub const MAX_GROUP: usize = 512;
pub const TRACING_THREADS: usize = 64;
/// The columns that one block moves. In a row-major fractal they fill whole 32-byte sectors.
pub const MOVED_COLUMNS: usize = 4;
const MOVING_THREADS: usize = 256;

/// The two entries of `moves` for `row`, where each step in `0..count` exchanges row `step` with row `pivot(step)`.
pub fn trace(row: usize, count: usize, pivot: impl Fn(usize) -> u32) -> [u32; 2] {
    let exchanged = |place: u32, step: usize| match pivot(step) {
        other if place == step as u32 => other,
        other if place == other => step as u32,
        _ => place,
    };
    (0..count).fold([row as u32; 2], |[from, to], step| [exchanged(from, count - 1 - step), exchanged(to, step)])
}

/// Fills `moves` for the rows from `first` to `end`, in groups of `MAX_GROUP`.
#[kernel(sm = 80, block = TRACING_THREADS, shared = 4 * MAX_GROUP)]
pub fn trace_moves(
    pivots: GlobalVector<u32>,
    first: usize,
    end: usize,
    moves: GlobalVectorMut<u32>,
    shared: SharedMemory,
) {
    let own = block::idx_x() * TRACING_THREADS + thread::rank();
    let start = first + own / MAX_GROUP * MAX_GROUP;
    let count = MAX_GROUP.min(end - start);
    let of_group = shared.vector(count);
    for index in (0..MAX_GROUP / TRACING_THREADS).map(|turn| turn * TRACING_THREADS + thread::rank()) {
        if index < count {
            of_group.set(index, pivots.get(start + index) - start as u32);
        }
    }
    sync_threads();
    if first + own < end {
        let [from, to] = trace(own % MAX_GROUP, count, |step| of_group.get(step));
        moves.set(2 * (first + own), start as u32 + from);
        moves.set(2 * (first + own) + 1, start as u32 + to);
    }
}

/// The `count` exchanges that start at row `first`. With `is_undone`, their inverse is applied.
#[derive(Clone, Copy, Parameter)]
#[repr(C)]
pub struct Group {
    pub first: u32,
    pub count: u32,
    /// Rows from this one on are stored in `lower`, and earlier ones in `upper`.
    pub border: u32,
    pub is_undone: bool,
}

#[kernel(
    sm = 80,
    block = MOVING_THREADS,
    instances = [
        #[cfg(feature = "f32")] <f32>,
        #[cfg(feature = "f64")] <f64>,
        #[cfg(feature = "complex")] <C32>,
        #[cfg(feature = "complex")] <C64>,
    ]
)]
pub fn move_rows<T: Element>(
    upper: GlobalMut<T>,
    lower: GlobalMut<T, Fractal>,
    moves: GlobalVector<u32>,
    group: Group,
) {
    const AT_ONCE: usize = MOVING_THREADS / MOVED_COLUMNS;
    const TURNS: usize = MAX_GROUP / AT_ONCE;
    let (col, Group { first, count, border, .. }) =
        (block::idx_x() * MOVED_COLUMNS + thread::rank() % MOVED_COLUMNS, group);
    let get = |row: u32| if row < border { upper.get(row as usize, col) } else { lower.get(row as usize, col) };
    let set = |row: u32, value| match row < border {
        true => upper.set(row as usize, col, value),
        false => lower.set(row as usize, col, value),
    };

    // Load all entries of `moves` first and then all values, so that the latencies of each kind of load overlap.
    let mut paths = [[(0, 0); 2]; TURNS];
    for (turn, paths) in paths.iter_mut().enumerate() {
        let row = first + (turn * AT_ONCE + thread::rank() / MOVED_COLUMNS) as u32;
        if row < first + count && col < upper.cols() {
            let (from, to) = (moves.get(2 * row as usize), moves.get(2 * row as usize + 1));
            // Skip a move to a row inside the group, as that row's own first entry already covers it.
            let to = if to < first + count { row } else { to };
            *paths = if group.is_undone { [(row, from), (to, row)] } else { [(from, row), (row, to)] };
        }
    }
    let mut values = [[T::ZERO; 2]; TURNS];
    for (value, &(from, to)) in values.as_flattened_mut().iter_mut().zip(paths.as_flattened()) {
        if from != to {
            *value = get(from);
        }
    }
    sync_threads();
    for (&value, &(from, to)) in values.as_flattened().iter().zip(paths.as_flattened()) {
        if from != to {
            set(to, value);
        }
    }
}
