//! Allocates shared memory. It places slices with the same function as the size calculator, so the two always agree.

use crate::arch::{self, fail};
use crate::sealed::Sealed;
use crate::view::access::InKernel;
use crate::view::shared::Shared;
use crate::view::vector::SharedVector;
use core::cell::Cell;
use core::marker::PhantomData;
use dx_core::{Descriptor, Element, Fork, PlainA, PlainB, PlainC, Role, SuggestedA, SuggestedB, WARP_SIZE};
use dx_layout::{Layout, RuntimeLd, TileLayout, place, require};

/// The allocator of a block's shared memory. A kernel declares it as a parameter, and the host passes nothing for it.
///
/// Every call takes the next free bytes at the alignment that it needs, so slices never overlap. The memory is not
/// initialised, and the CPU executor reports a read of an element that nothing has written. The kernel's option
/// `shared` sets the size. Each method names the constant or function that gives the number of bytes that it needs.
///
/// # Threads
/// All threads of the block make the same calls in the same order, so that they get the same slices. Only
/// [`Self::scope`] contains a barrier.
///
/// # Panics
/// Every method that takes memory panics if the launch gave too little.
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// type Square = RowMajorTile<2, 2>;
/// const BYTES: usize = make_shared_storage_calc().add_array(4, 4, 3).add_layout(16, 4, Square::LAYOUT).get();
///
/// #[kernel(block = 1, shared = BYTES)]
/// fn offsets(out: GlobalVectorMut<u32>, shared: SharedMemory) {
///     let vector = shared.vector::<f32>(3);
///     let tile = shared.tile::<f32, Square>();
///     out.set(0, vector.byte_offset() as u32);
///     out.set(1, tile.byte_offset() as u32);
/// }
///
/// let device = Device::cpu();
/// let mut out = device.zeros(2)?;
/// offsets::launch(&device, 1, (&mut out,))?;
/// assert_eq!((out.to_vec()?, BYTES), (vec![0, 16], 32));
/// # Ok::<(), dx::Error>(())
/// ```
pub struct SharedMemory<'k> {
    end: Cell<u32>,
    limit: Cell<u32>,
    marker: InKernel<'k, ()>,
}

type Ab<'k, G, A, B> = (Shared<'k, <G as Descriptor>::StoredA, A>, Shared<'k, <G as Descriptor>::StoredB, B>);
type Abc<'k, G, A, B, C> = (
    Shared<'k, <G as Descriptor>::StoredA, A>,
    Shared<'k, <G as Descriptor>::StoredB, B>,
    Shared<'k, <G as Descriptor>::StoredC, C>,
);
type LdA<G> = RuntimeLd<PlainA<G>>;
type LdB<G> = RuntimeLd<PlainB<G>>;
type LdC<G> = RuntimeLd<PlainC<G>>;

impl<'k> SharedMemory<'k> {
    /// # Safety
    /// Only a kernel's entry calls this, once.
    #[doc(hidden)]
    #[track_caller]
    #[inline]
    pub unsafe fn of_block(declared: usize) -> Self {
        // Another library's launch may give less. After this check, the compiler can remove the slices' own checks.
        if (arch::shared_size() as usize) < declared {
            fail!("the kernel needs {} bytes of shared memory, but the launch gave {}", declared, arch::shared_size());
        }
        Self { end: Cell::new(0), limit: Cell::new(arch::shared_size()), marker: PhantomData }
    }

    /// Limits the memory to the bytes before a pipeline's stages.
    #[doc(hidden)]
    #[inline]
    pub fn up_to(self, end: u32) -> Self {
        self.limit.set(self.limit.get().min(end));
        self
    }

    /// Takes tiles for A and B with the suggested layouts, which suit the instruction and avoid bank conflicts. They
    /// need `G::SUGGESTED_TILES_SIZE` bytes.
    #[track_caller]
    #[inline]
    pub fn suggested_tiles<G: Descriptor>(&self) -> Ab<'k, G, SuggestedA<G>, SuggestedB<G>> {
        const { G::PLAN };
        self.slice_shared_memory_ab_with_layouts::<G, _, _>()
    }

    /// Takes tiles for A, B and C with plain layouts. They need `get_shared_storage_size` bytes.
    #[track_caller]
    #[inline]
    pub fn slice_shared_memory<G: Descriptor>(&self) -> Abc<'k, G, PlainA<G>, PlainB<G>, PlainC<G>> {
        const { require!(G::PLAN.check_shared_api()) };
        self.slice_shared_memory_with_layouts::<G, _, _, _>()
    }

    /// Takes tiles for A and B with plain layouts. They need `get_shared_storage_size_ab` bytes.
    #[track_caller]
    #[inline]
    pub fn slice_shared_memory_ab<G: Descriptor>(&self) -> Ab<'k, G, PlainA<G>, PlainB<G>> {
        const { G::PLAN };
        self.slice_shared_memory_ab_with_layouts::<G, _, _>()
    }

    /// Takes tiles for A, B and C with layouts of your choice. They need `get_shared_storage_size_with_layouts` bytes.
    #[track_caller]
    #[inline]
    pub fn slice_shared_memory_with_layouts<G: Descriptor, A: TileLayout, B: TileLayout, C: TileLayout>(
        &self,
    ) -> Abc<'k, G, A, B, C> {
        let [a, b, c] =
            self.operands::<G, 3>(const { static_needs::<G, 3>([fixed::<A>(), fixed::<B>(), fixed::<C>()]) });
        (Shared::new(a, 0), Shared::new(b, 0), Shared::new(c, 0))
    }

    /// Takes tiles for A and B with layouts of your choice. They need `get_shared_storage_size_ab_with_layouts` bytes.
    #[track_caller]
    #[inline]
    pub fn slice_shared_memory_ab_with_layouts<G: Descriptor, A: TileLayout, B: TileLayout>(&self) -> Ab<'k, G, A, B> {
        let [a, b] = self.operands::<G, 2>(const { static_needs::<G, 2>([fixed::<A>(), fixed::<B>()]) });
        (Shared::new(a, 0), Shared::new(b, 0))
    }

    /// Takes tiles for A, B and C with run-time leading dimensions. They need `get_shared_storage_size_with_ld` bytes.
    ///
    /// # Panics
    /// If a leading dimension is shorter than a row of a row-major tile, or a column of a column-major one.
    #[track_caller]
    #[inline]
    pub fn slice_shared_memory_with_ld<G: Descriptor>(
        &self,
        lda: usize,
        ldb: usize,
        ldc: usize,
    ) -> Abc<'k, G, LdA<G>, LdB<G>, LdC<G>> {
        let [a, b, c] = self.operands::<G, 3>([
            need_with_ld::<G::StoredA, PlainA<G>>(lda),
            need_with_ld::<G::StoredB, PlainB<G>>(ldb),
            need_with_ld::<G::StoredC, PlainC<G>>(ldc),
        ]);
        (Shared::new(a, lda as u32), Shared::new(b, ldb as u32), Shared::new(c, ldc as u32))
    }

    /// Takes tiles for A and B with run-time leading dimensions. They need `get_shared_storage_size_ab_with_ld` bytes.
    ///
    /// # Panics
    /// If a leading dimension is shorter than a row of a row-major tile, or a column of a column-major one.
    #[track_caller]
    #[inline]
    pub fn slice_shared_memory_ab_with_ld<G: Descriptor>(&self, lda: usize, ldb: usize) -> Ab<'k, G, LdA<G>, LdB<G>> {
        let needs = [need_with_ld::<G::StoredA, PlainA<G>>(lda), need_with_ld::<G::StoredB, PlainB<G>>(ldb)];
        let [a, b] = self.operands::<G, 2>(needs);
        (Shared::new(a, lda as u32), Shared::new(b, ldb as u32))
    }

    /// Takes a [`SharedVector`] for each [`Slice`] in `slices`, in order. The slices may be nested in tuples and
    /// arrays, and the result is nested in the same way.
    #[track_caller]
    #[inline]
    pub fn slice_shared_memory_generic<R: Slices>(&self, slices: R) -> R::Output<'k> {
        slices.take(self)
    }

    /// Takes one tile of `T`s with the layout `L`. The calculator's `add_layout` gives its bytes.
    #[track_caller]
    #[inline]
    pub fn tile<T: Element, L: TileLayout>(&self) -> Shared<'k, T, L> {
        const { Slice::<T>::for_layout(fixed::<L>()) }.take(self).as_tile()
    }

    /// Takes a tile of `T`s with the layout `L` for each warp of the block, and returns the calling warp's tile. The
    /// calculator's `add_layouts` gives the bytes of all of them.
    #[track_caller]
    #[inline]
    pub fn warp_tile<T: Element, L: TileLayout>(&self) -> Shared<'k, T, L> {
        let (alignment, bytes) =
            const { (fixed::<L>().alignment(size_of::<T>()), L::LAYOUT.cosize() * size_of::<T>()) };
        let (stride, warps) = (bytes.next_multiple_of(alignment), (arch::thread_count() as usize).div_ceil(WARP_SIZE));
        let first = self.reserve(Need { alignment, bytes: stride.saturating_mul(warps - 1).saturating_add(bytes) });
        Shared::new(first + own_warp() * stride as u32, 0)
    }

    /// Takes one tile with the shape, order and alignment of `L`, and the leading dimension `ld`.
    ///
    /// # Panics
    /// If `ld` is shorter than a row of a row-major tile, or a column of a column-major one.
    #[track_caller]
    #[inline]
    pub fn tile_with_ld<T: Element, L: TileLayout>(&self, ld: usize) -> Shared<'k, T, RuntimeLd<L>> {
        Shared::new(self.reserve(need_with_ld::<T, L>(ld)), ld as u32)
    }

    /// Takes a vector of `len` elements. The calculator's `add_array` gives its bytes.
    #[track_caller]
    #[inline]
    pub fn vector<T: Element>(&self, len: usize) -> SharedVector<'k, T> {
        Slice::new(len, size_of::<T>()).take(self)
    }

    /// Lends the free memory to `work`. Afterwards, later slices use the same bytes again.
    ///
    /// It ends with a [`copy_wait`](crate::copy_wait), so all threads of the block must make the call. While `work`
    /// runs, `self` has no memory to hand out.
    #[track_caller]
    #[inline]
    pub fn scope<R>(&self, work: impl FnOnce(SharedMemory<'_>) -> R) -> R {
        // Leave `self` no room, so that it cannot hand out the bytes that `work` uses.
        let limit = self.limit.replace(self.end.get());
        let result = work(SharedMemory { end: self.end.clone(), limit: Cell::new(limit), marker: PhantomData });
        super::copy::copy_wait();
        arch::release_shared(self.end.get());
        self.limit.set(limit);
        result
    }

    /// Allocates raw bytes and returns their offset. The caller names them for the CPU executor.
    #[track_caller]
    #[inline]
    pub(crate) fn take(&self, alignment: usize, bytes: usize) -> u32 {
        self.reserve(Need { alignment, bytes })
    }

    #[track_caller]
    #[inline]
    fn reserve(&self, Need { alignment, bytes }: Need) -> u32 {
        let (end, limit) = (self.end.get() as usize, self.limit.get() as usize);
        match place(end, alignment, bytes) {
            Some((offset, end)) if end <= limit => {
                self.end.set(end as u32);
                offset as u32
            }
            _ if place(0, alignment, 0).is_none() => {
                fail!("the alignment {} is not valid: use a power of two up to 1024", alignment)
            }
            _ => fail!(
                "{} bytes of shared memory, aligned to {}, do not fit after the first {}: only {} are available",
                bytes,
                alignment,
                end,
                limit
            ),
        }
    }

    /// Allocates a description's tiles and returns their offsets. With `Warp`, those are the calling warp's tiles.
    #[track_caller]
    #[inline]
    fn operands<G: Descriptor, const COUNT: usize>(&self, needs: [Need; COUNT]) -> [u32; COUNT] {
        let products = const { (G::PLAN, G::DESCRIPTION.products_per_block()).1 };
        let (mut offsets, mut alignment) = ([0; COUNT], 1);
        for need in needs {
            alignment = alignment.max(need.alignment);
        }
        let start = self.reserve(Need { alignment: if products > 1 { alignment } else { 1 }, bytes: 0 });
        for index in 0..COUNT {
            offsets[index] = self.reserve(needs[index]);
        }
        if G::WARP_SCOPE {
            let (warp, bytes) = (own_warp(), (self.end.get() - start) as usize);
            if arch::thread_count() as usize > products * WARP_SIZE {
                fail!(
                    "the block has {} threads, but the description has tiles for {} warps",
                    arch::thread_count(),
                    products
                );
            }
            let stride = bytes.next_multiple_of(alignment);
            self.reserve(Need { alignment: 1, bytes: stride * (products - 1) });
            for offset in &mut offsets {
                *offset += warp * stride as u32;
            }
        }
        offsets
    }
}

/// The index of a warp that takes tiles of its own. After a fork, the producer's warps lie beyond those with tiles.
#[track_caller]
#[inline]
fn own_warp() -> u32 {
    if !arch::forks(Fork::Never) && arch::thread_rank() >= arch::thread_count() {
        fail!("the producer cannot take a tile for each warp: take it before `run`");
    }
    arch::thread_rank() / WARP_SIZE as u32
}

#[derive(Clone, Copy)]
struct Need {
    alignment: usize,
    bytes: usize,
}

const fn fixed<L: TileLayout>() -> Layout {
    assert!(!L::RUNTIME_LD, "this layout needs a leading dimension: use a slicer that ends in `_with_ld`");
    L::LAYOUT
}

const fn static_needs<G: Descriptor, const COUNT: usize>(layouts: [Layout; COUNT]) -> [Need; COUNT] {
    let (description, what) = (G::DESCRIPTION, if COUNT == 2 { "A and B" } else { "A, B and C" });
    require!(description.check_shared(require!(description.shared_size(layouts)), what));
    let (spans, mut needs, mut index) =
        (require!(description.shared_map(layouts)), [Need { alignment: 1, bytes: 0 }; COUNT], 0);
    while index < COUNT {
        let alignment = require!(description.slice_alignment(Role::ALL[index], &layouts[index]));
        needs[index] = Need { alignment, bytes: spans[index].1 - spans[index].0 };
        index += 1;
    }
    needs
}

#[track_caller]
#[inline]
fn need_with_ld<T: Element, L: TileLayout>(ld: usize) -> Need {
    let (inner, lines, alignment) = const {
        let (layout, axis) = (<RuntimeLd<L>>::LAYOUT, L::LAYOUT.order().inner_axis());
        (layout.extent(axis), layout.extent(1 - axis), layout.alignment(size_of::<T>()))
    };
    if ld < inner {
        fail!("the leading dimension {} is too short: use at least {}", ld, inner);
    }
    let cosize = ld.saturating_mul(lines.saturating_sub(1)).saturating_add(inner);
    Need { alignment, bytes: cosize.saturating_mul(size_of::<T>()) }
}

/// A request for `cosize` elements of shared memory, for [`SharedMemory::slice_shared_memory_generic`].
#[derive(Clone, Copy, Debug)]
pub struct Slice<T> {
    cosize: usize,
    alignment: usize,
    element: PhantomData<T>,
}

impl<T: Element> Slice<T> {
    /// Requests `cosize` elements. `alignment` is in bytes, and must be a power of two up to 1024, or taking the slice
    /// panics. A slice is always aligned to at least the size of its element.
    #[inline]
    pub const fn new(cosize: usize, alignment: usize) -> Self {
        let alignment = if alignment.is_power_of_two() { dx_layout::max(alignment, size_of::<T>()) } else { alignment };
        Self { cosize, alignment, element: PhantomData }
    }

    /// Requests the cosize and alignment that `layout` needs.
    #[inline]
    pub const fn for_layout(layout: Layout) -> Self {
        Self::new(layout.cosize(), layout.alignment(size_of::<T>()))
    }
}

/// A [`Slice`], or a tuple or an array of `Slices`.
pub trait Slices: Sealed + Copy {
    /// A [`SharedVector`] for each slice, nested in the same way.
    type Output<'k>: Copy;
    #[doc(hidden)]
    fn empty<'k>() -> Self::Output<'k>;
    #[doc(hidden)]
    #[track_caller]
    fn take<'k>(self, shared: &SharedMemory<'k>) -> Self::Output<'k>;
}

impl<T> Sealed for Slice<T> {}

impl<T: Element> Slices for Slice<T> {
    type Output<'k> = SharedVector<'k, T>;

    #[inline]
    fn empty<'k>() -> Self::Output<'k> {
        SharedVector { offset: 0, len: 0, marker: PhantomData }
    }

    #[inline]
    fn take<'k>(self, shared: &SharedMemory<'k>) -> Self::Output<'k> {
        let offset =
            shared.reserve(Need { alignment: self.alignment, bytes: self.cosize.saturating_mul(size_of::<T>()) });
        arch::name_vector::<T>(offset, self.cosize);
        SharedVector { offset, len: self.cosize, marker: PhantomData }
    }
}

impl<R: Slices, const COUNT: usize> Slices for [R; COUNT] {
    type Output<'k> = [R::Output<'k>; COUNT];

    #[inline]
    fn empty<'k>() -> Self::Output<'k> {
        [R::empty(); COUNT]
    }

    #[inline]
    fn take<'k>(self, shared: &SharedMemory<'k>) -> Self::Output<'k> {
        // A loop, as a closure would hide the user's line from a panic.
        let mut taken = Self::empty();
        for index in 0..COUNT {
            taken[index] = self[index].take(shared);
        }
        taken
    }
}

macro_rules! tuples {
    () => {};
    ($First:ident $($Rest:ident)*) => {
        impl<$First: Sealed, $($Rest: Sealed),*> Sealed for ($First, $($Rest),*) {}

        impl<$First: Slices, $($Rest: Slices),*> Slices for ($First, $($Rest),*) {
            type Output<'k> = ($First::Output<'k>, $($Rest::Output<'k>),*);

            #[inline]
            fn empty<'k>() -> Self::Output<'k> {
                ($First::empty(), $($Rest::empty()),*)
            }

            #[inline]
            #[allow(non_snake_case)]
            fn take<'k>(self, shared: &SharedMemory<'k>) -> Self::Output<'k> {
                let ($First, $($Rest),*) = self;
                ($First.take(shared), $($Rest.take(shared)),*)
            }
        }
        tuples!($($Rest)*);
    };
}

tuples!(A B C D E F G H I J K L);
