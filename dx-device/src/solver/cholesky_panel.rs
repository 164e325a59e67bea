//! The steps of one panel of Cholesky, on a lower triangle.

use super::cholesky::CholeskySolver;
use super::shape::Length;
use super::view::View;
use crate::arch;
use crate::memory::copy::Team;
use crate::numeric::convert::{cast, conjugate};
use crate::numeric::math::{Field, multiply_subtract};
use core::hint::select_unpredictable;
use dx_core::{CholeskyPlan, Element};
use dx_layout::TileLayout;

const MAX_WIDTH: usize = CholeskyPlan::MAX_WIDTH;

/// Subtracts the contribution of all finished columns from the panel at `start`, which stays in registers meanwhile.
///
/// # Safety
/// `a` must have `order` rows. `start` must be a multiple of the width, and `a` must have each column of the panel that
/// is less than `order`.
#[inline]
pub(super) unsafe fn update<T: Field, S: CholeskySolver<Element = T>, A: TileLayout>(
    team: Team,
    a: View<T, A>,
    order: Length,
    start: u32,
) {
    let width = const { S::CHOLESKY.width as u32 };
    let slots = const { S::CHOLESKY.slots as u32 };
    let mut row = start + team.rank;
    while row < order.own {
        arch::keep_rolled();
        let has_row = |slot: u32| slot == 0 || row + slot * team.size < order.own;
        let exists = |slot: u32, col: u32| has_row(slot) & (start + col <= row + slot * team.size);
        let mut sums = [[T::ZERO; MAX_WIDTH]; CholeskyPlan::MAX_SLOTS];
        for slot in 0..slots {
            for col in 0..width {
                // SAFETY: `exists` holds only in a row of the matrix, on or below the diagonal.
                sums[slot as usize][col as usize] =
                    unsafe { a.get(exists(slot, col), [row, start], [slot * team.size, col]) };
            }
        }
        let mut first = 0;
        while first < start {
            arch::keep_rolled();
            for step in 0..width {
                let mut own = [T::ZERO; CholeskyPlan::MAX_SLOTS];
                for slot in 0..slots {
                    // SAFETY: `has_row` checks the row, and the column lies left of the panel.
                    own[slot as usize] = unsafe { a.get(has_row(slot), [row, first], [slot * team.size, step]) };
                }
                for col in 0..width {
                    // SAFETY: `order.has` checks the row, and the column lies left of the panel.
                    let top = unsafe { a.get(order.has::<S>(start + col, width), [start, first], [col, step]) };
                    for slot in 0..slots as usize {
                        let sum = &mut sums[slot][col as usize];
                        *sum = multiply_subtract(own[slot], conjugate(top), *sum);
                    }
                }
            }
            first += width;
        }
        for slot in 0..slots {
            for col in 0..width {
                let sum = sums[slot as usize][col as usize];
                // SAFETY: these are the elements that were loaded above, under the same condition.
                unsafe { a.set(exists(slot, col), [row, start], [slot * team.size, col], sum) };
            }
        }
        row += slots * team.size;
    }
}

/// The triangle at the top of a panel. Every thread factors all of it. That takes about as many instructions as sharing
/// its elements by shuffles would, and leaves every thread with the values that its own rows need.
pub(super) struct DiagonalBlock<S: CholeskySolver> {
    order: Length,
    start: u32,
    /// Indexed by row, and then by column.
    values: [[S::Element; MAX_WIDTH]; MAX_WIDTH],
    /// The reciprocals of the factor's diagonal.
    reciprocals: [<S::Element as Element>::Real; MAX_WIDTH],
}

impl<T: Field, S: CholeskySolver<Element = T>> DiagonalBlock<S> {
    const WIDTH: usize = S::CHOLESKY.width;

    /// Any part of the block that lies beyond the matrix is filled from the identity.
    ///
    /// # Safety
    /// As for [`update`]. Later calls must get the same view.
    #[inline]
    pub unsafe fn load<A: TileLayout>(a: View<T, A>, order: Length, start: u32) -> Self {
        let mut block =
            Self { order, start, values: [[T::ZERO; MAX_WIDTH]; MAX_WIDTH], reciprocals: [Element::ZERO; MAX_WIDTH] };
        for row in 0..Self::WIDTH {
            let exists = block.has_row(row);
            for col in 0..Self::WIDTH {
                if col <= row {
                    // SAFETY: `exists` checks the row, and the column is at most the row.
                    let value = unsafe { a.get(exists, [start; 2], [row as u32, col as u32]) };
                    block.values[row][col] = select_unpredictable(exists | (col < row), value, T::ONE);
                }
            }
        }
        block
    }

    #[inline]
    fn has_row(&self, row: usize) -> bool {
        self.order.has::<S>(self.start + row as u32, Self::WIDTH as u32)
    }

    /// Returns the first step whose pivot is not positive, or `u32::MAX`.
    #[inline]
    pub fn factor(&mut self) -> u32 {
        let mut failed_step = u32::MAX;
        for step in 0..Self::WIDTH {
            let pivot: T::Real = cast(self.values[step][step]);
            let is_positive = pivot > Element::ZERO;
            failed_step = select_unpredictable(is_positive, failed_step, failed_step.min(self.start + step as u32));
            // A bad pivot spoils only its own column and later ones, so the loop need not stop.
            let [root, reciprocal] = T::root_and_reciprocal(pivot);
            self.values[step][step] = cast(root);
            self.reciprocals[step] = reciprocal;
            for row in 0..Self::WIDTH {
                if row > step {
                    self.values[row][step] = self.values[row][step].scaled(self.reciprocals[step]);
                    for col in 0..Self::WIDTH {
                        if col > step && col <= row {
                            let top = conjugate(self.values[col][step]);
                            self.values[row][col] =
                                multiply_subtract(self.values[row][step], top, self.values[row][col]);
                        }
                    }
                }
            }
        }
        failed_step
    }

    /// Finishes the rows of the panel below the factored block.
    ///
    /// # Safety
    /// As for [`Self::load`].
    #[inline]
    pub unsafe fn solve_rows<A: TileLayout>(&self, team: Team, a: View<T, A>) {
        let mut row = self.start + Self::WIDTH as u32 + team.rank;
        while row < self.order.own {
            arch::keep_rolled();
            let mut values = [T::ZERO; MAX_WIDTH];
            for col in 0..Self::WIDTH {
                // SAFETY: the row is below `order`, and the column is less than the row.
                values[col] = unsafe { a.get(true, [row, self.start], [0, col as u32]) };
            }
            for step in 0..Self::WIDTH {
                let solved = values[step].scaled(self.reciprocals[step]);
                // SAFETY: this element was loaded above.
                unsafe { a.set(true, [row, self.start], [0, step as u32], solved) };
                for col in 0..Self::WIDTH {
                    if col > step {
                        values[col] = multiply_subtract(solved, conjugate(self.values[col][step]), values[col]);
                    }
                }
            }
            row += team.size;
        }
    }

    /// # Safety
    /// As for [`Self::load`].
    #[inline]
    pub unsafe fn store<A: TileLayout>(&self, a: View<T, A>) {
        for row in 0..Self::WIDTH {
            for col in 0..Self::WIDTH {
                if col <= row {
                    // SAFETY: `has_row` checks the row, and the column is at most the row.
                    unsafe {
                        a.set(self.has_row(row), [self.start; 2], [row as u32, col as u32], self.values[row][col])
                    };
                }
            }
        }
    }
}
