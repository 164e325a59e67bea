//! Copies of tiles by many threads together.

use crate::arch::registers::Vector;
use crate::arch::{self, Address, Feature, Shuffle};
use crate::view::access::{Access, At, MISSING_ROW, Run, Tile, TileMut, longest_run, oriented};
use crate::view::transform::{Closure, Identity, Same, Transform, Unchanged};
use core::marker::PhantomData;
use dx_core::{Fork, WARP_SIZE};
use dx_layout::{Layout, min, power_dividing, refusal};

/// A copy that takes each thread more steps than this is not unrolled.
const MAX_UNROLLED_STEPS: u32 = 32;

/// Copies the tile `from` to the tile `to` with all threads of the block.
///
/// At least one side is a [`Shared`](crate::Shared) tile, which gives the shape. The other may be a tile of a global
/// matrix, or a whole matrix that fits. Elements beyond the edge of a global matrix read as zero and are not written.
/// The copy uses the widest accesses that both sides allow, and `cp.async` from sm_80 on.
///
/// # Threads
/// Every thread of the block makes the same call. A copy from global to shared memory may return before the data
/// arrives, so call [`copy_wait`] before any thread uses `to`. A copy has no barrier at its start: if other threads
/// have written `from` or still read `to`, call [`sync_threads`](crate::thread::index::sync_threads) first.
///
/// # Panics
/// Panics if a whole global matrix is larger than the shared tile. It is a compile error if the element types differ
/// (use [`copy_with`]), if two shared tiles differ in shape, or if both sides are global. The CPU executor reports a
/// missing barrier as a `MissingWait` or a `Race`.
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// #[kernel(block = 32, shared = 16)]
/// fn transpose(from: Global<f32>, to: GlobalMut<f32>, shared: SharedMemory) {
///     let tile = shared.tile::<f32, RowMajorTile<2, 2>>();
///     copy(from.tile(0, block::idx_x()), tile);
///     copy_wait();
///     copy(tile.transposed(), to.tile(block::idx_x(), 0));
/// }
///
/// let device = Device::cpu();
/// let from = Matrix::new(device.upload(&[1.0, 2.0, 3.0, 4.0, 5.0, 6.0])?, Layout::row_major(2, 3))?;
/// let mut to = Matrix::new(device.zeros(6)?, Layout::row_major(3, 2))?;
/// transpose::launch(&device, 2, (&from, &mut to))?; // The second tile reaches beyond the edge.
/// assert_eq!(to.memory().to_vec()?, [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
/// # Ok::<(), dx::Error>(())
/// ```
#[track_caller]
#[cfg_attr(target_os = "cuda", inline(always))]
pub fn copy<From: Tile, To: TileMut<Element: Same<From::Element>>>(from: From, to: To) {
    const { guide::<From::Access, To::Access>() };
    by_block(from, to, Unchanged(PhantomData));
}

/// Copies a tile as [`copy`] does, and passes each element through `closure`, such as [`convert`](crate::convert).
///
/// The closure is not called for elements beyond the edge or the extent of `from`. Those become zero in `to`. It needs
/// the same waits and barriers as [`copy`].
#[track_caller]
#[cfg_attr(target_os = "cuda", inline(always))]
pub fn copy_with<From: Tile, To: TileMut>(from: From, to: To, closure: impl Fn(From::Element) -> To::Element) {
    const { guide::<From::Access, To::Access>() };
    by_block(from, to, Closure(closure));
}

/// Waits until all copies have arrived, and then for all threads of the block. Every thread must reach the same call.
///
/// It also makes what threads have written to shared memory visible to wgmma, which
/// [`sync_threads`](crate::thread::index::sync_threads) does not. So call it before a product, however the tiles were
/// filled. [`copy`] has an example.
#[track_caller]
#[inline]
pub fn copy_wait() {
    copy_commit();
    copy_wait_prior::<0>();
}

/// Puts the copies that this thread has started since the last call into one group, for [`copy_wait_prior`].
#[track_caller]
#[inline]
pub fn copy_commit() {
    let _site = arch::enter();
    arch::commit_copies();
}

/// Waits for all groups from [`copy_commit`] except the latest `NEWEST`, and then for all threads of the block.
///
/// The latest groups may stay in flight, so a loop can multiply one tile while the next arrives. Otherwise it behaves
/// as [`copy_wait`] does, and every thread must reach the same call.
#[track_caller]
#[inline]
pub fn copy_wait_prior<const NEWEST: usize>() {
    let _site = arch::enter();
    arch::wait_copies::<NEWEST>();
    arch::fence_proxy_async();
    arch::sync_block();
}

/// The threads that share a copy.
#[derive(Clone, Copy)]
pub struct Team {
    pub rank: u32,
    pub size: u32,
}

impl Team {
    /// See [`arch::here`].
    #[inline]
    pub fn here(self) -> Self {
        Self { rank: arch::here(self.rank), ..self }
    }

    #[inline]
    pub fn warp() -> Self {
        let (rank, size, full) = (arch::thread_rank(), arch::least_threads(), WARP_SIZE as u32);
        Self {
            rank: rank % full,
            size: if size.is_multiple_of(full) { full } else { full.min(size - rank / full * full) },
        }
    }
}

/// Producer threads take no part, so that the other threads copy the same elements before and after the roles split.
#[track_caller]
#[cfg_attr(target_os = "cuda", inline(always))]
fn by_block<From: Tile, To: TileMut, F>(from: From, to: To, transform: F)
where
    F: Transform<From::Element, Output = To::Element>,
{
    let (_site, team) = (arch::enter(), Team { rank: arch::thread_rank(), size: arch::least_threads() });
    arch::refuse_producer("copy");
    if !arch::forks(Fork::AtRun) || team.rank < team.size {
        by_team(team, from, to, transform);
    }
}

#[track_caller]
#[cfg_attr(target_os = "cuda", inline(always))]
pub(crate) fn by_team<From: Tile, To: TileMut, F>(team: Team, from: From, to: To, transform: F)
where
    F: Transform<From::Element, Output = To::Element>,
{
    let (_site, shape) = (arch::enter(), Transfer::<From::Access, To::Access, F>::SHAPE);
    let (from, to) = (from.access(shape), to.access(shape));
    let _filling = if const { arch::IS_EMULATED } && arch::checks_padding() {
        let traced = from.extents().traced;
        to.untyped().map(|tile| tile.fill(traced.len, traced.is_known(0), team.rank == 0))
    } else {
        None
    };
    Transfer { team, from, to, transform }.run();
}

/// Copies from global to shared memory with little code, for a producer that has few registers.
#[cfg_attr(target_os = "cuda", inline(always))]
pub(crate) fn in_few_registers<From: Tile, To: TileMut<Element = From::Element>>(team: Team, from: From, to: To) {
    let shape = Transfer::<From::Access, To::Access, Identity>::SHAPE;
    Transfer { team, from: from.access(shape), to: to.access(shape), transform: Identity }.run_in_few_registers();
}

/// Copies between tiles of the same order, one element at a time, which takes the least code.
#[cfg_attr(target_os = "cuda", inline(always))]
pub(crate) fn by_elements<From: Tile, To: TileMut<Element = From::Element>>(team: Team, from: From, to: To) {
    let (shape, axis) =
        (Transfer::<From::Access, To::Access, Identity>::SHAPE, Transfer::<From::Access, To::Access, Identity>::AXIS);
    let transfer = Transfer { team, from: from.access(shape), to: to.access(shape), transform: Identity };
    transfer.rolled(Sweep { axis, length: 1, as_vector: [true; 2], whole: false });
}

/// Like `by_elements`, but with a second loop that uses vector accesses if both tiles allow them.
#[cfg_attr(target_os = "cuda", inline(always))]
pub(crate) fn by_vectors<From: Tile, To: TileMut<Element = From::Element>>(team: Team, from: From, to: To) {
    type Plain<From, To> = Transfer<<From as Tile>::Access, <To as Tile>::Access, Identity>;
    let (shape, axis, length) = (Plain::<From, To>::SHAPE, Plain::<From, To>::AXIS, Plain::<From, To>::LONGEST);
    let transfer = Transfer { team, from: from.access(shape), to: to.access(shape), transform: Identity };
    if transfer.from.allows(axis, length) && transfer.to.allows(axis, length) {
        transfer.rolled(Plain::<From, To>::along(length, false));
    } else {
        by_elements(team, from, to);
    }
}

/// Copies the element `at`, which must lie within the shape of the shared side.
#[inline]
pub(super) fn one_element<From: Access, To: Access<Element: Same<From::Element>>>(
    team: Team,
    from: From,
    to: To,
    at: At,
) {
    let sweep = Sweep { axis: 0, length: 1, as_vector: [true; 2], whole: false };
    Transfer { team, from, to, transform: Unchanged(PhantomData) }.step(sweep, at);
}

/// Returns the layout that *guides* a copy, by setting its shape and order: the shared side's, or `To`'s if both are.
pub(crate) const fn guide<From: Access, To: Access>() -> Layout {
    match (From::LAYOUT, To::LAYOUT) {
        (Some(from), Some(to)) if from.rows() != to.rows() || from.cols() != to.cols() => refusal!(
            Invalid,
            "a {} x {} tile cannot be copied to a {} x {} tile: give both one shape",
            from.rows(),
            from.cols(),
            to.rows(),
            to.cols()
        )
        .panic(),
        (_, Some(layout)) | (Some(layout), None) => layout,
        (None, None) => panic!("a copy between global matrices has no shape: copy to or from a shared tile"),
    }
}

/// A copy by a team. `To` must be writable.
struct Transfer<From, To, F> {
    team: Team,
    from: From,
    to: To,
    transform: F,
}

/// One way to walk over the tile: in runs of `length` adjacent elements along `axis`.
#[derive(Clone, Copy)]
struct Sweep {
    axis: usize,
    length: u32,
    /// Whether a run is one vector access in the source, and in the destination.
    as_vector: [bool; 2],
    /// Whether the whole tile is in bounds on both sides.
    whole: bool,
}

impl<From: Access, To: Access, F: Transform<From::Element, Output = To::Element>> Transfer<From, To, F> {
    const GUIDE: Layout = guide::<From, To>();
    const SHAPE: [u32; 2] = [Self::GUIDE.rows() as u32, Self::GUIDE.cols() as u32];
    const AXIS: usize = Self::GUIDE.order().inner_axis();
    const IS_ASYNC: bool = F::IS_IDENTITY && From::LAYOUT.is_none();

    /// Whether both sides have the same order and no gaps between lines, so that a whole tile is one long line.
    const IS_FLAT: bool = match (From::PACKED, To::PACKED) {
        (Some(from), Some(to)) => {
            from.order().inner_axis() == to.order().inner_axis() && from.extent(Self::AXIS) == to.extent(Self::AXIS)
        }
        _ => false,
    };

    /// The longest run, if both sides are contiguous along the guide's inner axis.
    const LONGEST: u32 = {
        let extent = Self::GUIDE.extent(Self::AXIS);
        dx_layout::min(longest_run::<From>(Self::AXIS, extent) as usize, longest_run::<To>(Self::AXIS, extent) as usize)
            as u32
    };

    /// The longest run of the side that is not the guide, if its order is the opposite of the guide's.
    const LONGEST_ACROSS: u32 = {
        let (axis, extent) = (1 - Self::AXIS, Self::GUIDE.extent(1 - Self::AXIS));
        let other =
            if To::LAYOUT.is_some() { longest_run::<From>(axis, extent) } else { longest_run::<To>(axis, extent) };
        let size = dx_layout::max(size_of::<From::Element>(), size_of::<To::Element>());
        // Elements of 4 bytes or more are copied one by one, as `cp.async` can then still do the copy.
        if Self::IS_ASYNC && size >= 4 { 1 } else { dx_layout::min(other as usize, 16 / size) as u32 }
    };

    #[cfg_attr(target_os = "cuda", inline(always))]
    fn run(&self) {
        if const { Self::GUIDE.cosize() == 0 } {
            return;
        }
        if const { From::IS_GATHERED } && self.can_gather() {
            return self.gather();
        }
        let is_whole = |[rows, cols]: [u32; 2]| rows == Self::SHAPE[0] && cols == Self::SHAPE[1];
        let of_source = if F::KEEPS_ZERO { self.from.extent() } else { self.from.carried().len };
        let whole = !From::IS_GATHERED && !To::IS_GATHERED && is_whole(of_source) && is_whole(self.to.extent());
        let (axis, guide_is_to) = (Self::AXIS, const { To::LAYOUT.is_some() });
        if self.from.order() == self.to.order() {
            let allows = |length| self.from.allows(axis, length) && self.to.allows(axis, length);
            // The cases are written out, so that each length is a constant in its own loop.
            match () {
                () if whole && allows(Self::LONGEST) => self.unrolled(Self::along(Self::LONGEST, true)),
                () if const { Self::LONGEST >= 16 } && allows(16) => self.rolled(Self::along(16, false)),
                () if const { Self::LONGEST >= 8 } && allows(8) => self.rolled(Self::along(8, false)),
                () if const { Self::LONGEST >= 4 } && allows(4) => self.rolled(Self::along(4, false)),
                () if const { Self::LONGEST >= 2 } && allows(2) => self.rolled(Self::along(2, false)),
                () => self.rolled(Self::along(1, false)),
            }
        } else {
            let (axis, length) = (1 - axis, Self::LONGEST_ACROSS);
            let sweep = Sweep {
                axis,
                length,
                as_vector: [guide_is_to || length == 1, !guide_is_to || length == 1],
                whole: true,
            };
            if !whole || !if guide_is_to { self.from.allows(axis, length) } else { self.to.allows(axis, length) } {
                self.rolled(Sweep { axis, ..Self::along(1, false) });
            } else if const { From::HAS_FIXED_ORDER && To::HAS_FIXED_ORDER } {
                self.unrolled(sweep);
            } else {
                self.rolled(sweep);
            }
        }
    }

    #[cfg_attr(target_os = "cuda", inline(always))]
    fn run_in_few_registers(&self) {
        let (axis, order) = (Self::AXIS, self.from.order());
        if const { From::IS_GATHERED } && self.can_gather() {
            self.gather();
        } else if const { From::IS_GATHERED } {
            self.rolled(Sweep { axis: 1, ..Self::along(1, false) });
        } else if self.from.allows(axis, Self::LONGEST) && order == self.to.order() {
            // A GPU without TMA relies on this path and does not shrink the producer's registers, so it is unrolled.
            let [rows, cols] = self.from.extent();
            if !arch::has(Feature::Tma) && rows == Self::SHAPE[0] && cols == Self::SHAPE[1] {
                return self.unrolled(Self::along(Self::LONGEST, true));
            }
            self.rolled(Self::along(Self::LONGEST, false));
        } else if const { size_of::<From::Element>() < 4 } {
            // These elements are too small for `cp.async`, so issue several ordinary loads at once.
            let length = Self::LONGEST.min(if From::HAS_COSTLY_ADDRESSES { 2 } else { 8 });
            self.rolled(Sweep { as_vector: [false, true], ..Self::along(length, false) });
        } else if order == self.to.order() {
            self.rolled(Self::along(1, false));
        } else {
            self.rolled(Sweep { axis: 1 - axis, ..Self::along(1, false) });
        }
    }

    #[inline]
    fn can_gather(&self) -> bool {
        let (length, threads) = (Self::LONGEST, self.team.size);
        let suits =
            const { Self::IS_ASYNC && Self::AXIS == 1 && Self::LONGEST as usize * size_of::<To::Element>() >= 4 };
        suits
            && arch::has(Feature::AsyncCopies)
            && threads.is_multiple_of(WARP_SIZE as u32)
            && Self::runs(Self::along(length, false)) <= 2 * MAX_UNROLLED_STEPS * threads
            && self.from.extent()[1].is_multiple_of(length)
            && self.from.allows(1, length)
            && self.to.allows(1, length)
    }

    /// Copies gathered rows with `cp.async`. A group of adjacent lanes handles as many rows as it has lanes. Each lane
    /// looks up one row's index and shares it by a shuffle, and then copies its own columns of all those rows.
    #[cfg_attr(target_os = "cuda", inline(always))]
    fn gather(&self) {
        let (length, size, [rows, cols]) = (Self::LONGEST, size_of::<From::Element>() as u32, Self::SHAPE);
        // Working out a row's address takes longer than a copy. A group spans 64 bytes, so several copies share it.
        let lanes = const {
            let in_two_sectors = 64_usize.div_ceil(Self::LONGEST as usize * size_of::<From::Element>());
            power_dividing((Self::PANEL / Self::LONGEST) as usize, min(in_two_sectors, WARP_SIZE)) as u32
        };
        let (at_once, lane) = (self.team.size / lanes, self.team.rank % lanes);
        let thread = [self.team.rank / lanes, lane * length];
        let cols_left = self.from.extent()[1].saturating_sub(thread[1]);
        for first in (0..rows.div_ceil(self.team.size)).map(|batch| batch * self.team.size) {
            let own = self.from.find_row(first + thread[0] + lane * at_once).map_or(MISSING_ROW, |row| row as u32);
            for turn in 0..lanes.min((rows - first).div_ceil(at_once)) {
                let (row, further) =
                    (arch::shuffle(Shuffle::Index, own, self.team.rank - lane + turn), first + turn * at_once);
                for onward in (0..cols / (lanes * length)).map(|panel| panel * lanes * length) {
                    if (further + at_once <= rows || thread[0] + further < rows)
                        && let Address::Global(from) = self.from.vector_address_in(row, thread[1], onward)
                        && let Address::Shared(to) = self.to.address(At { thread, fixed: [further, onward] })
                    {
                        // SAFETY: `can_gather` checked the vector length, and only runs in bounds are read.
                        unsafe {
                            arch::copy_async_if((row != MISSING_ROW) & (onward < cols_left), to, from, length * size)
                        };
                    }
                }
            }
        }
    }

    /// A sweep along the guide's inner axis, with vector accesses on both sides.
    #[inline(always)]
    const fn along(length: u32, whole: bool) -> Sweep {
        Sweep { axis: Self::AXIS, length, as_vector: [true; 2], whole }
    }

    /// The width of the panels that a sweep along the guide's axis visits one after another. These are the layout's own
    /// panels if those are at least a cache line wide, so that adjacent threads write adjacent addresses.
    const PANEL: u32 = {
        let (panel, extent) = (Self::GUIDE.inner_size(Self::AXIS), Self::GUIDE.extent(Self::AXIS));
        (if panel * size_of::<To::Element>() >= 128 && extent.is_multiple_of(panel) { panel } else { extent }) as u32
    };

    #[inline(always)]
    fn panel(axis: usize) -> u32 {
        if axis == Self::AXIS { Self::PANEL } else { Self::SHAPE[axis] }
    }

    #[inline(always)]
    fn runs(sweep: Sweep) -> u32 {
        Self::SHAPE[sweep.axis] / sweep.length * Self::SHAPE[1 - sweep.axis]
    }

    #[inline]
    fn place(Sweep { axis, length, .. }: Sweep, run: u32) -> At {
        let (panel, lines) = (Self::panel(axis), Self::SHAPE[1 - axis]);
        let per_line = panel / length;
        let thread = oriented(axis, run % per_line * length + run / per_line / lines * panel, run / per_line % lines);
        At { thread, fixed: [0; 2] }
    }

    /// A loop, for cases that may never run. Unrolled code would keep its addresses in registers even then.
    #[cfg_attr(target_os = "cuda", inline(always))]
    fn rolled(&self, sweep: Sweep) {
        let (mut run, end) = (self.team.rank, arch::opaque(Self::runs(sweep)));
        while run < end {
            arch::keep_rolled();
            self.step(sweep, Self::place(sweep, run));
            run += self.team.size;
        }
    }

    #[cfg_attr(target_os = "cuda", inline(always))]
    fn unrolled(&self, sweep: Sweep) {
        let (Team { rank, size: threads }, Sweep { axis, length, .. }) = (self.team, sweep);
        let (runs, panel, lines) = (Self::runs(sweep), Self::panel(axis), Self::SHAPE[1 - axis]);
        let per_line = panel / length;
        if runs > MAX_UNROLLED_STEPS * threads {
            self.rolled(sweep);
        } else if Self::IS_FLAT {
            for step in 0..runs.div_ceil(threads) {
                if rank + step * threads < runs {
                    let (thread, fixed) =
                        (oriented(axis, rank * length, 0), oriented(axis, step * threads * length, 0));
                    self.step(sweep, At { thread, fixed });
                }
            }
        } else if 3 * (threads - threads % per_line) >= 2 * threads {
            // Whole lines at a time need no division in each step, which is worth a few idle threads.
            let (at_once, thread) = (threads / per_line, oriented(axis, rank % per_line * length, rank / per_line));
            for start in 0..Self::SHAPE[axis] / panel {
                for step in 0..lines.div_ceil(at_once) {
                    if rank / per_line < at_once.min(lines - step * at_once) {
                        self.step(sweep, At { thread, fixed: oriented(axis, start * panel, step * at_once) });
                    }
                }
            }
        } else {
            for step in 0..runs.div_ceil(threads) {
                if rank + step * threads < runs {
                    self.step(sweep, Self::place(sweep, rank + step * threads));
                }
            }
        }
    }

    #[inline]
    fn step(&self, Sweep { axis, length, as_vector, whole }: Sweep, at: At) {
        let from = Run { at, axis, length, as_vector: as_vector[0], inside: whole || const { From::LAYOUT.is_some() } };
        let to = Run { at, axis, length, as_vector: as_vector[1], inside: whole || const { To::LAYOUT.is_some() } };
        let size = size_of::<From::Element>() as u32;
        if Self::IS_ASYNC
            && as_vector[0] & as_vector[1]
            && length * size >= 4
            && arch::has(Feature::AsyncCopies)
            && let (Address::Global(source), Address::Shared(destination)) =
                (self.from.address(at), self.to.address(at))
        {
            let present = (!whole).then(|| self.from.present(from) * size);
            // SAFETY: the sweep uses vectors only if both sides allow them, and only the bytes in bounds are read.
            return unsafe { arch::copy_async(destination, source, length * size, present) };
        }
        // Keeps LLVM from hoisting a multiple of the stride for each element, as a producer lacks the registers.
        let is_gathered = !whole && !as_vector[0] && !From::HAS_COSTLY_ADDRESSES;
        let source = if is_gathered { self.from.here() } else { self.from };
        // SAFETY: the sweep uses vectors only where they are allowed, and stays within the tile's shape.
        let mut values = unsafe { source.read(from) };
        if !F::IS_IDENTITY {
            let read = core::mem::replace(&mut values, Vector::ZERO);
            for index in 0..length {
                let (element, extent) = (at.moved(axis, index), self.from.carried());
                let is_missing = From::IS_GATHERED && self.from.present(from) == 0;
                if whole || (extent.contains(element.along(0), element.along(1)) && !is_missing) {
                    values.set(index, self.transform.apply(read.get(index)));
                }
            }
        }
        // SAFETY: the same holds for the destination, which is writable.
        unsafe { self.to.write(to, values) };
    }
}
