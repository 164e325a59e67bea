//! The pipeline for many products whose sizes lie in device memory.

use super::consumers::PipelineTile;
use super::engine::Engine;
use super::epilogue::{Leftover, PendingStore};
use super::fill::{Fill, Multicast};
use super::groups::{Group, GroupTable, GroupTiles};
use super::mapped::Output;
use super::parameter::RawPipeline;
use super::producer::{Fetched, Supplied, Supply};
use super::scales::{NoScales, ScaleSupply, Scales};
use super::scheduler::Work;
use super::stage::Slot;
use super::submatrix::SubmatrixTile;
use super::tile_queue::TileQueue;
use crate::arch::{self, fail};
use crate::fragment::accumulator::Accumulator;
use crate::gemm::scale_tile;
use crate::memory::copy::{Team, copy_wait};
use crate::view::access::InKernel;
use crate::view::batch::GlobalBatch;
use crate::view::form::{Cropped, Ordered, PlainForm, Strided};
use core::cell::Cell;
use core::marker::PhantomData;
use core::ops::Range;
use dx_core::{Descriptor, Element, Fingerprint, Grouping, SuggestedA, SuggestedB};
use dx_layout::TileLayout;

/// What the host passes for a [`GroupedPipeline`].
#[repr(C)]
#[allow(missing_docs)]
pub struct RawGroupedPipeline<A, B> {
    pub pipeline: RawPipeline<A, B, 1, Strided>,
    pub table: GroupTable,
}

crate::copyable!([A, B] RawGroupedPipeline<A, B>);

impl<A, B> RawGroupedPipeline<A, B> {
    /// The offset at which the pipeline's shared memory starts.
    #[inline]
    pub fn shared_offset(&self) -> u32 {
        self.pipeline.offset
    }
}

/// A kernel parameter that computes one product for each group, in tiles of the description `G`. The host passes a
/// `&Pipeline` from `Pipeline::grouped`.
///
/// The sizes of the groups lie in device memory, and only the kernel reads them. Groups need no padding, and may be
/// empty. The host's `Groups` says how they divide the operands. [`Self::with_a`] and [`Self::with_b`] replace the
/// producer, for example to gather rows. The rules for threads are those of an [`OpenPipeline`](super::OpenPipeline).
///
/// Blocks take their tiles from a queue, so a tile may go to another block in each launch. Its sums keep their bits.
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// type G = Blas<(Size<32, 32, 8>, BlockDim<128>, Sm<80>)>;
///
/// #[kernel(sm = 80)]
/// fn experts(pipeline: GroupedPipeline<G>, c: Output<f32>) {
///     pipeline.run(|tile, sum| tile.store(&sum, c));
/// }
///
/// let device = Device::cpu();
/// let a = Matrix::new(device.upload(&[1.0, 2.0, 3.0])?, Layout::row_major(3, 1))?;
/// let weights = Batch::new(device.upload(&[10.0, 100.0, 1000.0])?, Layout::col_major(1, 1), 3)?;
/// let offsets = device.upload(&[0, 2, 2, 3])?; // The second group is empty.
/// let mut c = Matrix::new(device.zeros(3)?, Layout::row_major(3, 1))?;
/// let launcher = experts::on(&device)?;
/// let pipeline = Pipeline::grouped(&launcher, &a, &weights, Groups::AlongM(&offsets))?;
/// launcher.launch(pipeline.grid(), (&pipeline, &mut c))?;
/// assert_eq!(c.memory().to_vec()?, [10.0, 20.0, 3000.0]);
/// # Ok::<(), dx::Error>(())
/// ```
#[must_use = "a pipeline does nothing until it is run"]
pub struct GroupedPipeline<'k, G: Descriptor, A = Fetched, B = Fetched, Z = NoScales> {
    raw: RawGroupedPipeline<G::StoredA, G::StoredB>,
    a: A,
    b: B,
    scales: Z,
    marker: InKernel<'k, G>,
}

/// A tile of one group's product, for the producer of a [`GroupedPipeline`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct GroupWork {
    /// The index of the group.
    pub group: usize,
    /// The row, counted in tiles from the start of the group.
    pub row: usize,
    /// The column, counted in tiles from the start of the group.
    pub col: usize,
    /// The row of the whole A at which the tile starts.
    pub first_row: usize,
    /// The column of the whole B at which the tile starts.
    pub first_col: usize,
    /// The column of the whole A, and the row of B, at which the group's step 0 starts.
    pub first_k: usize,
}

/// A tile of one group's product, for the epilogue of a [`GroupedPipeline`].
pub struct GroupTile<'k, G> {
    /// The index of the group.
    pub group: usize,
    /// The row, counted in tiles from the start of the group.
    pub row: usize,
    /// The column, counted in tiles from the start of the group.
    pub col: usize,
    /// The row of C at which the tile starts.
    pub first_row: usize,
    /// The column of C at which the tile starts.
    pub first_col: usize,
    /// The row and the column of C at which the group ends.
    end: [usize; 2],
    /// Its `matrix` is the matrix of C that the group writes.
    place: PipelineTile<'k, G>,
}

crate::copyable!(['k, G] GroupTile<'k, G>);

impl<G: Descriptor> GroupTile<'_, G> {
    /// Returns the rows of C that lie in both the tile and its group. Clip your own accesses to this range, so that no
    /// result reaches the rows of the next group.
    #[inline]
    pub fn rows(self) -> Range<usize> {
        self.first_row..self.end[0].min(self.first_row + G::M)
    }

    /// Returns the columns of C that lie in both the tile and its group.
    #[inline]
    pub fn cols(self) -> Range<usize> {
        self.first_col..self.end[1].min(self.first_col + G::N)
    }

    /// Stores the elements of `sum` that belong to the group, as [`PipelineTile::store`] does.
    ///
    /// If `sum` has another N than `G`, `col` counts tiles of that width from the group's first column, and the store
    /// ends at the extent of `sum`. It is a compile error unless `sum` has the same M as `G`.
    #[track_caller]
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn store<'o, H: Descriptor, T: Element, U: Element, O: Ordered + PlainForm>(
        self,
        sum: &Accumulator<H, T>,
        output: Output<'o, U, O>,
    ) -> PendingStore<'o, H, U, Cropped<O>> {
        const { assert!(H::M == G::M, "a group's tile has the rows of its pipeline: give both descriptions one M") };
        let first = self.first_col - self.col * G::N + self.col * H::N;
        let end = if H::N == G::N { self.end[1] } else { first + sum.extent().1 };
        self.place.store_to(sum, output.at(self.place.matrix).submatrix(self.rows(), first..end).tile(0, 0))
    }
}

/// Adapts a supply to the current group. It supplies A if `ROLE` is 0, B if it is 1, and the scales if it is 2.
pub struct InGroup<'c, G, S, const ROLE: usize> {
    current: &'c Cell<Group>,
    grouping: Grouping,
    supply: S,
    description: PhantomData<G>,
}

impl<G: Descriptor, S, const ROLE: usize> InGroup<'_, G, S, ROLE> {
    /// The tile's start along M, N and K in the whole operands, and how much of the group remains along each.
    #[inline]
    fn locate(&self, work: Work, step: usize) -> ([u32; 3], [u32; 3]) {
        let ([first_row, first_col, first_k], [m, n, k]) =
            (self.current.get().start(self.grouping), self.current.get().size);
        let [row, col, depth] = [work.row * G::M, work.col * G::N, step * G::K].map(|first| first as u32);
        (
            [first_row + row, first_col + col, first_k + depth],
            [m.saturating_sub(row), n.saturating_sub(col), k.saturating_sub(depth)],
        )
    }
}

impl<G: Descriptor, T: Element, L: TileLayout, const ROLE: usize> Supply<T, L, Strided>
    for InGroup<'_, G, Fetched, ROLE>
{
    type Fill = SubmatrixTile<'static, T, L, Strided>;

    /// Only K is clipped at the group's end. Extra rows or columns affect only the sum's padding, and let TMA be used.
    #[inline]
    fn fill(&self, Multicast { tile, .. }: Multicast<'static, T, L, Strided>, work: Work, step: usize) -> Self::Fill {
        let ([row, col, k], [_, _, depth]) = self.locate(work, step);
        match ROLE {
            // The host refuses groups that would divide a packed A.
            0 if const { T::PACKING.is_some() } => tile.into(),
            0 => tile.source.tile_at(row as usize, k as usize).clipped([u32::MAX, depth]),
            _ => tile.source.tile_at(k as usize, col as usize).clipped([depth, u32::MAX]),
        }
    }
}

impl<G: Descriptor, T: Element, L: TileLayout, C, R, const ROLE: usize> Supply<T, L, Strided>
    for InGroup<'_, G, Supplied<C>, ROLE>
where
    C: Fn(GroupWork, usize) -> R,
    R: Fill<Slot<T, L>>,
{
    const IS_OWN: bool = true;
    type Fill = R;

    #[inline]
    fn fill(&self, _: Multicast<'static, T, L, Strided>, work: Work, step: usize) -> R {
        const { assert!(R::CAN_CLIP, "this cannot be cut at the end of its group: use a tile of a global matrix") };
        let (([first_row, first_col, _], [m, n, k]), group) = (self.locate(work, step), self.current.get());
        let [first_row, first_col, first_k] =
            [first_row, first_col, group.start(self.grouping)[2]].map(|first| first as usize);
        let extent = match (ROLE, T::PACKING) {
            (0, Some(packing)) => packing.shape_of_words([m as usize, k as usize]).map(|length| length as u32),
            (0, None) => [m, k],
            _ => [k, n],
        };
        let work = GroupWork { group: work.matrix, row: work.row, col: work.col, first_row, first_col, first_k };
        (self.supply.0)(work, step).within(extent)
    }
}

impl<G: Descriptor> ScaleSupply<G> for InGroup<'_, G, NoScales, 2> {
    const EXIST: bool = false;

    #[inline]
    unsafe fn copy(&self, _: Work, _: usize, _: u32, _: Team) {}
}

impl<G: Descriptor> ScaleSupply<G> for InGroup<'_, G, Scales<'_>, 2> {
    const EXIST: bool = true;

    #[inline]
    unsafe fn copy(&self, work: Work, step: usize, address: u32, team: Team) {
        // SAFETY: `address` points to an empty stage's scales, and a tour names only groups that exist.
        unsafe {
            self.supply.copy_at::<G>(work.matrix, self.locate(work, step).0.map(|first| first as usize), address, team)
        }
    }
}

impl<G: Descriptor> GroupedPipeline<'_, G> {
    /// # Safety
    /// Only the generated entry of a kernel whose roles split at `run` may call this, and only once.
    #[doc(hidden)]
    #[track_caller]
    #[inline(always)]
    pub unsafe fn enter(raw: RawGroupedPipeline<G::StoredA, G::StoredB>, planned: Fingerprint) -> Self {
        Engine::<G, 1, Strided, GroupTiles<G>>::enter(raw.pipeline.skip, planned);
        Self { raw, a: Fetched, b: Fetched, scales: NoScales, marker: PhantomData }
    }
}

impl<'k, G: Descriptor, A, B, Z> GroupedPipeline<'k, G, A, B, Z> {
    /// The number of groups.
    #[inline]
    pub fn groups(&self) -> usize {
        self.raw.pipeline.matrices()
    }

    /// The number of rows of the host's A. With groups along M, that is the total of all groups.
    #[inline]
    pub fn rows(&self) -> usize {
        self.raw.pipeline.rows()
    }

    /// The number of columns of the host's B. With groups along N, that is the total of all groups.
    #[inline]
    pub fn cols(&self) -> usize {
        self.raw.pipeline.cols()
    }

    /// Replaces the producer's fetch of A, as [`OpenPipeline::with_a`](super::OpenPipeline::with_a) does. Each group
    /// counts its steps from zero.
    ///
    /// The tile is clipped at the end of the group. It is a compile error if the closure returns something that cannot
    /// be clipped: a whole matrix, or a shared tile.
    #[inline(always)]
    pub fn with_a<C, R>(self, closure: C) -> GroupedPipeline<'k, G, Supplied<C>, B, Z>
    where
        C: Fn(GroupWork, usize) -> R,
        R: Fill<Slot<G::StoredA, SuggestedA<G>>>,
    {
        GroupedPipeline { raw: self.raw, a: Supplied(closure), b: self.b, scales: self.scales, marker: PhantomData }
    }

    /// Replaces the producer's fetch of B, as `with_a` does for A.
    #[inline(always)]
    pub fn with_b<C, R>(self, closure: C) -> GroupedPipeline<'k, G, A, Supplied<C>, Z>
    where
        C: Fn(GroupWork, usize) -> R,
        R: Fill<Slot<G::StoredB, SuggestedB<G>>>,
    {
        GroupedPipeline { raw: self.raw, a: self.a, b: Supplied(closure), scales: self.scales, marker: PhantomData }
    }

    /// Supplies the scales of fp8 operands, as [`OpenPipeline::with_scales`](super::OpenPipeline::with_scales) does.
    /// They have one element for each block of the host's whole operands.
    ///
    /// # Panics
    /// If the scales have another shape, or if a group could end inside a block of scales. So along the axis that the
    /// groups divide, each element must have its own scale.
    #[track_caller]
    #[inline(always)]
    pub fn with_scales<'s>(
        self,
        of_a: impl Into<GlobalBatch<'s, f32>>,
        of_b: impl Into<GlobalBatch<'s, f32>>,
    ) -> GroupedPipeline<'k, G, A, B, Scales<'s>> {
        let (GroupTable { size, grouping, .. }, tile) = (self.raw.table, const { scale_tile::<G>() });
        let length = match grouping {
            Grouping::AlongM => tile.lines[0],
            Grouping::AlongN => tile.lines[1],
            Grouping::AlongK => tile.depth,
            Grouping::OwnSizes => 1,
        };
        if length > 1 {
            fail!("the offsets divide an axis on which {} elements share a scale: use blocks of 1 along it", length);
        }
        let scales = Scales::new::<G>([of_a.into(), of_b.into()], self.groups(), size.map(|side| side as usize));
        GroupedPipeline { raw: self.raw, a: self.a, b: self.b, scales, marker: PhantomData }
    }

    /// Calls `epilogue(tile, sum)` for each tile of each group, as [`TilePipeline::run`](super::TilePipeline::run)
    /// does. The extent of `sum` ends with the group, and its padding may hold any value.
    ///
    /// # Panics
    /// If offsets decrease, or a group does not lie inside the operands. Also if the host's A or B is `Implicit`, and
    /// no closure supplies it.
    #[track_caller]
    #[cfg_attr(target_os = "cuda", inline(always))]
    pub fn run<R: Leftover>(self, mut epilogue: impl FnMut(GroupTile<'_, G>, Accumulator<G>) -> R)
    where
        for<'c> InGroup<'c, G, A, 0>: Supply<G::StoredA, SuggestedA<G>, Strided>,
        for<'c> InGroup<'c, G, B, 1>: Supply<G::StoredB, SuggestedB<G>, Strided>,
        for<'c> InGroup<'c, G, Z, 2>: ScaleSupply<G>,
    {
        let (_site, current) = (arch::enter(), &Cell::new(Group::default()));
        let RawGroupedPipeline { pipeline: raw, table } = self.raw;
        let tiles = GroupTiles::<G>::new(table, TileQueue::new(raw.scratch), current);
        let mut engine = Engine::<G, 1, Strided, _> { raw, tiles };
        let (grouping, description) = (table.grouping, PhantomData);
        let a = InGroup::<G, A, 0> { current, grouping, supply: self.a, description };
        let b = InGroup::<G, B, 1> { current, grouping, supply: self.b, description };
        let scales = InGroup::<G, Z, 2> { current, grouping, supply: self.scales, description };
        engine.require_operands([InGroup::<G, A, 0>::IS_OWN, InGroup::<G, B, 1>::IS_OWN]);
        copy_wait();
        let running = engine.start((&a, &b, &scales), true, false);
        engine.multiply(
            running,
            |_| {},
            |mut place, sum| {
                let PipelineTile { matrix: group, row, col, .. } = place;
                let own = table.group(group as u32);
                let [[top, left, _], [m, n, _]] =
                    [own.start(grouping), own.size].map(|three| three.map(|one| one as usize));
                place.matrix = if matches!(grouping, Grouping::AlongM | Grouping::AlongN) { 0 } else { group };
                let (first_row, first_col) = (top + row * G::M, left + col * G::N);
                let tile = GroupTile { group, row, col, first_row, first_col, end: [top + m, left + n], place };
                epilogue(tile, sum.with_extent(m.saturating_sub(row * G::M), n.saturating_sub(col * G::N)))
            },
        );
    }
}
