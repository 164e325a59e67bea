//! Triangular solves, LU, Cholesky and QR on tiles in shared memory.

mod cholesky;
mod cholesky_panel;
mod column;
mod diagonal;
mod householder;
mod lu;
mod mma;
mod panel;
mod qr;
mod qr_panel;
mod shape;
mod strip;
mod substitution;
mod trsm;
mod view;

use crate::arch::{self, fail};
use crate::memory::copy::{self, Team};
use crate::memory::region::{Region, copy_region};
use crate::memory::slicer::SharedMemory;
use crate::numeric::convert::add;
use crate::numeric::math::Field;
use crate::sealed::Sealed;
use crate::view::access::{Tile, TileMut};
use crate::view::shared::Shared;
use crate::view::transform::{Same, Unchanged};
pub use cholesky::CholeskySolver;
use core::marker::PhantomData;
use dx_core::{Checked, Dim3, Element, Instruction, SolverPlan, WARP_SIZE};
use dx_layout::{Layout, MAX_VECTOR_BYTES, TileLayout, require};
pub use lu::LuSolver;
pub use qr::QrSolver;
pub use trsm::TriangularSolver;

/// The constants, copies and barriers that [`Trsm`](dx_core::Trsm), [`Lu`](dx_core::Lu),
/// [`Cholesky`](dx_core::Cholesky) and [`Qr`](dx_core::Qr) have in common. Those types have the examples.
///
/// # Threads
/// A block can work on several systems. The threads that work on one system are its *team*. `execute`, the
/// solves, [`Self::copy_wait`] and [`Self::sync`] are collective calls:
///
/// | a team is | the same call must be reached by |
/// | --- | --- |
/// | several warps | all threads of `BLOCK_DIM` |
/// | 2 to 32 threads | all threads of the warp |
/// | one thread | no other thread |
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a solver: write `Trsm<(Size<M, N>, ..)>`, or the same with `Lu`, `Cholesky` or `Qr`"
)]
pub trait Solver: Checked + Sealed + Sized + 'static {
    /// The type of the matrices' elements.
    type Element: Field;
    #[doc(hidden)]
    const PLAN: SolverPlan;

    /// The number of rows of a triangular solve's B, or of the matrix to factor.
    const M: usize = Self::PLAN.shape[0];
    /// The number of columns of a triangular solve's B, or of the matrix to factor.
    const N: usize = Self::PLAN.shape[1];
    /// The dimensions of the block to launch.
    const BLOCK_DIM: Dim3 = Self::PLAN.block_dim;
    /// The number of systems that one block works on.
    const SYSTEMS: usize = Self::PLAN.systems();
    /// The bytes of shared memory for the tiles of all the block's systems, including any `RightHandSides`.
    const SHARED_SIZE: usize = require!(Self::PLAN.shared_size());
    /// The instruction that does most of the arithmetic.
    ///
    /// A factorisation in real or complex f64 uses tensor cores from 64 rows and columns on, if its description has
    /// `Sm<80>` or later and at least a warp for each system. The kernel must then be for sm_80 or later too.
    const INSTRUCTION: Instruction = Self::PLAN.instruction;

    /// Which of the block's systems the thread works on.
    #[inline]
    fn system() -> usize {
        if Self::SYSTEMS == 1 { 0 } else { (arch::thread_rank() / const { Self::PLAN.team as u32 }) as usize }
    }

    /// Takes the M x K tile for the right-hand sides of this thread's system, with the suggested layout. It is a
    /// compile error unless the description has [`RightHandSides<K>`](dx_core::RightHandSides).
    #[track_caller]
    #[inline]
    fn right_hand_sides<'k>(shared: &SharedMemory<'k>) -> Shared<'k, Self::Element, SolverTile<Self, 2>> {
        const { require!(Self::PLAN.layout(SolverPlan::SIDES)) };
        take_tile::<Self, _, { SolverPlan::SIDES }>(shared)
    }

    /// Copies a tile as [`copy`](crate::copy()) does, but with only the threads of this team.
    ///
    /// With `RuntimeSize`, it copies only the extent of the shared tile, or of `from` if both are shared. The padding
    /// stays as it was.
    #[track_caller]
    #[inline]
    fn copy<From: Tile, To: TileMut<Element: Same<From::Element>>>(from: From, to: To) {
        const { copy::guide::<From::Access, To::Access>() };
        if const { Self::PLAN.has_runtime_size } {
            copy_region(team::<Self>(), from, to, Region::All, true);
        } else {
            copy::by_team(team::<Self>(), from, to, Unchanged(PhantomData));
        }
    }

    /// Waits until the team's copies have arrived, and then for all threads of the team.
    #[track_caller]
    #[inline]
    fn copy_wait() {
        let _site = arch::enter();
        arch::commit_copies();
        arch::wait_copies::<0>();
        Self::sync();
    }

    /// Waits for all threads of the team, and makes their writes visible to one another.
    #[track_caller]
    #[inline]
    fn sync() {
        let _site = arch::enter();
        sync_among::<Self>(const { Self::PLAN.team });
    }
}

/// The layout that the solver `S` suggests for a tile: column-major, and padded against bank conflicts.
///
/// `INDEX` is 0 for A, 1 for the second tile (a `Trsm`'s B, the pivots or tau), and 2 for `RightHandSides`.
pub struct SolverTile<S, const INDEX: usize>(PhantomData<S>);

impl<S: Solver, const INDEX: usize> TileLayout for SolverTile<S, INDEX> {
    const LAYOUT: Layout = require!(S::PLAN.layout(INDEX));
}

type Tiles<'k, S, Second> =
    (Shared<'k, <S as Solver>::Element, SolverTile<S, 0>>, Shared<'k, Second, SolverTile<S, 1>>);

#[track_caller]
#[inline]
fn take_tiles<'k, S: Solver, Second: Element>(shared: &SharedMemory<'k>) -> Tiles<'k, S, Second> {
    check_block::<S>();
    let start = shared.take(MAX_VECTOR_BYTES, const { S::SYSTEMS * (S::PLAN.stride(0) + S::PLAN.stride(1)) });
    let system = S::system() as u32;
    let [first, second] = const { [S::PLAN.stride(0) as u32, S::PLAN.stride(1) as u32] };
    (Shared::new(start + system * first, 0), Shared::new(start + S::SYSTEMS as u32 * first + system * second, 0))
}

#[track_caller]
#[inline]
fn take_tile<'k, S: Solver, T: Element, const INDEX: usize>(
    shared: &SharedMemory<'k>,
) -> Shared<'k, T, SolverTile<S, INDEX>> {
    check_block::<S>();
    let stride = const { S::PLAN.stride(INDEX) };
    Shared::new(shared.take(MAX_VECTOR_BYTES, S::SYSTEMS * stride) + (S::system() * stride) as u32, 0)
}

#[track_caller]
#[inline]
fn check_block<S: Solver>() {
    let needed = const { S::BLOCK_DIM.count() as u32 };
    // The block may have more threads, as long as only the first `needed` of them call the solver.
    if !arch::has_threads(needed) || arch::thread_rank() >= needed {
        let found = arch::thread_count();
        fail!("the block has {} threads, but the solver is described for {}: use its BLOCK_DIM", found, needed);
    }
}

#[track_caller]
#[inline]
fn team<S: Solver>() -> Team {
    check_block::<S>();
    let size = const { S::PLAN.team as u32 };
    Team { rank: arch::thread_rank() % size, size }
}

/// The result is warp-uniform to ptxas, which would otherwise guard each shuffle in a branch that depends on it.
#[inline]
fn warp_in_team<S: Solver>() -> u32 {
    let warps = const { S::PLAN.team.div_ceil(WARP_SIZE) as u32 };
    if warps == 1 { 0 } else { arch::uniform_warp_index() % warps }
}

/// The cheapest barrier that synchronises each group of `threads` adjacent threads.
#[inline]
fn sync_among<S: Solver>(threads: usize) {
    match threads {
        1 => {}
        ..=WARP_SIZE => arch::sync_warp(),
        _ => arch::sync_first(const { S::BLOCK_DIM.count() as u32 }),
    }
}

/// Returns the `value` of member `lane` of the thread's group of `lanes` adjacent lanes.
#[inline]
fn broadcast<T: Element>(value: T, lanes: u32, lane: u32) -> T {
    if lanes == 1 {
        return value;
    }
    arch::exchange(arch::Shuffle::Index, value, arch::thread_rank() % WARP_SIZE as u32 / lanes * lanes + lane)
}

/// The sum over a group of `lanes` adjacent lanes. Every lane gets exactly the same bits.
#[inline]
fn sum_in_group<T: Element>(mut value: T, lanes: u32) -> T {
    for bit in 0..lanes.ilog2() {
        value = add(value, arch::exchange(arch::Shuffle::Xor, value, 1 << bit));
    }
    value
}
