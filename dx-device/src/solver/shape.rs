//! The size of a system: the description's, or with `RuntimeSize` the extent of its tile.

use super::{Solver, broadcast};
use crate::arch::fail;
use crate::thread::warp::max_in_group;
use crate::view::access::Access;
use crate::view::shared::Shared;
use core::marker::PhantomData;
use dx_core::{Element, WARP_SIZE};
use dx_layout::TileLayout;

/// A number of rows, columns or steps. It may differ between the teams of a warp, which must still shuffle together.
#[derive(Clone, Copy)]
pub(super) struct Length {
    /// The value for the thread's own team. It decides which elements are in bounds.
    pub own: u32,
    /// At least the value of every team that runs in step with this one. It decides how long loops run.
    pub most: u32,
}

impl Length {
    #[inline(always)]
    pub const fn fixed(length: usize) -> Self {
        Self { own: length as u32, most: length as u32 }
    }

    /// The length of `tile` along `axis`: its extent with `RuntimeSize`, and otherwise its full size.
    #[inline(always)]
    pub fn of<S: Solver, T: Element, L: TileLayout>(tile: Shared<T, L>, axis: usize) -> Self {
        if const { !S::PLAN.has_runtime_size } {
            return Self::fixed(const { [L::LAYOUT.rows(), L::LAYOUT.cols()] }[axis]);
        }
        // Lanes exchange row indices, so if they disagreed on the size they could leave the tile. All use lane 0's.
        let lanes = const { S::PLAN.lanes() as u32 };
        let own = broadcast(tile.carried().len[axis], lanes, 0);
        let shares_warp = lanes > 1 && lanes < WARP_SIZE as u32;
        Self { own, most: if shares_warp { max_in_group(own, WARP_SIZE as u32) } else { own } }
    }

    #[inline(always)]
    pub fn min(self, other: Self) -> Self {
        Self { own: self.own.min(other.own), most: self.most.min(other.most) }
    }

    /// Whether `index` is in bounds. It must be below the length rounded up to a multiple of `step`.
    #[inline(always)]
    pub fn has<S: Solver>(self, index: u32, step: u32) -> bool {
        (const { !S::PLAN.has_runtime_size } && self.own.is_multiple_of(step)) || index < self.own
    }

    /// Whether, with a run-time size, `index` is out of bounds for the whole warp, which can then skip the work.
    #[inline(always)]
    pub fn ends_before<S: Solver>(self, index: u32) -> bool {
        (const { S::PLAN.has_runtime_size }) && self.most <= index
    }
}

/// The numbers of rows and columns of a matrix to factor. Without `RuntimeSize`, the methods return constants.
pub(super) struct Shape<S> {
    lengths: [Length; 2],
    solver: PhantomData<S>,
}

crate::copyable!([S] Shape<S>);

impl<S: Solver> Shape<S> {
    /// The tile must be M x N.
    #[inline(always)]
    pub fn of<L: TileLayout>(a: Shared<S::Element, L>) -> Self {
        Self { lengths: [Length::of::<S, _, _>(a, 0), Length::of::<S, _, _>(a, 1)], solver: PhantomData }
    }

    #[inline(always)]
    pub fn rows(self) -> Length {
        if const { S::PLAN.has_runtime_size } { self.lengths[0] } else { Length::fixed(S::M) }
    }

    #[inline(always)]
    pub fn cols(self) -> Length {
        if const { S::PLAN.has_runtime_size } { self.lengths[1] } else { Length::fixed(S::N) }
    }

    /// The length of the diagonal.
    #[inline(always)]
    pub fn steps(self) -> Length {
        self.rows().min(self.cols())
    }
}

#[track_caller]
#[inline(always)]
pub(super) fn require_square<S: Solver, L: TileLayout>(a: Shared<S::Element, L>) {
    let [rows, cols] = a.carried().len;
    if const { S::PLAN.has_runtime_size } && rows != cols {
        fail!("A has the extent {} x {}, but must be square: give it as many rows as columns", rows, cols);
    }
}

/// Panics if the extent of `b` along `axis` is not `rows`. A tile that carries no extent is taken to match.
#[track_caller]
#[inline(always)]
pub(super) fn require_rows<S: Solver, L: TileLayout>(b: Shared<S::Element, L>, axis: usize, rows: Length) {
    let extent = b.carried();
    if const { S::PLAN.has_runtime_size } && extent.is_known(axis) && extent.len[axis] != rows.own {
        let [b_rows, b_cols] = extent.len;
        fail!(
            "B has the extent {} x {}, but the system has {} equations: give B the extent for that",
            b_rows,
            b_cols,
            rows.own
        );
    }
}
