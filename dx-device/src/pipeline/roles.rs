//! A block whose producer and consumers are connected by rings, and for which the kernel writes both loops.

use super::consumers::Consumers;
use super::ring::{Reader, RingLayout, Writer};
use super::stage::Stage;
use crate::arch::{self, fail};
use crate::memory::copy::copy_wait;
use crate::memory::slicer::SharedMemory;
use crate::sealed::Sealed;
use core::marker::PhantomData;
use dx_core::{Described, Description, Descriptor, Dim3, Fork, STAGE_BARRIER_BYTES};
use dx_layout::{MAX_ALIGNMENT, make_shared_storage_calc, refusal};

/// A ring buffer in shared memory with `DEPTH` stages, each a [`Stage`] of type `S`. `DEPTH` is 1 to 32.
///
/// The producer fills the stages through a [`Writer`], and the consumers take them in the same order through a
/// [`Reader`]. [`Roles`] has an example.
pub struct Ring<S, const DEPTH: usize>(PhantomData<S>);

/// A [`Ring`], or a tuple of up to four.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a ring: write `Ring<Slot<T, L>, DEPTH>`, or a tuple of those"
)]
pub trait Rings: Sealed {
    /// A [`Writer`] for each ring.
    type Writers<'k>;
    /// A [`Reader`] for each ring.
    type Readers<'k>;
    #[doc(hidden)]
    const STAGES: usize;
    #[doc(hidden)]
    const BYTES: usize;
    #[doc(hidden)]
    const EXTENT_BYTES: u32;
    /// `open`, `writers` and `readers` each advance `next` past the rings.
    #[doc(hidden)]
    #[track_caller]
    fn open(next: &mut RingLayout);
    #[doc(hidden)]
    fn writers<'k>(next: &mut RingLayout) -> Self::Writers<'k>;
    #[doc(hidden)]
    fn readers<'k>(next: &mut RingLayout) -> Self::Readers<'k>;
    #[doc(hidden)]
    fn drain(writers: &mut Self::Writers<'_>);
}

impl<S: Stage, const DEPTH: usize> Ring<S, DEPTH> {
    #[inline]
    fn place(next: &mut RingLayout) -> RingLayout {
        let place = RingLayout { depth: DEPTH as u32, ..*next };
        next.stages += Self::BYTES as u32;
        next.barriers += (DEPTH * STAGE_BARRIER_BYTES) as u32;
        next.extents = next.extents.map(|at| at + Self::EXTENT_BYTES);
        place
    }
}

impl<S, const DEPTH: usize> Sealed for Ring<S, DEPTH> {}

impl<S: Stage, const DEPTH: usize> Rings for Ring<S, DEPTH> {
    type Writers<'k> = Writer<'k, S>;
    type Readers<'k> = Reader<'k, S>;
    const STAGES: usize = match DEPTH {
        1..=32 => DEPTH,
        _ => refusal!(Invalid, "a ring cannot have {} stages: use 1 to 32", DEPTH).panic(),
    };
    const BYTES: usize = Self::STAGES * S::BYTES;
    const EXTENT_BYTES: u32 = Self::STAGES as u32 * S::EXTENT_BYTES;

    #[inline]
    fn open(next: &mut RingLayout) {
        Self::place(next).open::<S>(dx_core::PRODUCER_THREADS as u32 / 32);
    }

    #[inline]
    fn writers<'k>(next: &mut RingLayout) -> Writer<'k, S> {
        Writer::new(Self::place(next))
    }

    #[inline]
    fn readers<'k>(next: &mut RingLayout) -> Reader<'k, S> {
        Reader::new(Self::place(next))
    }

    #[inline]
    fn drain(writer: &mut Writer<'_, S>) {
        writer.drain();
    }
}

macro_rules! tuples {
    ($($R:ident $index:tt)*) => {
        impl<$($R: Rings),*> Rings for ($($R,)*) {
            type Writers<'k> = ($($R::Writers<'k>,)*);
            type Readers<'k> = ($($R::Readers<'k>,)*);
            const STAGES: usize = 0 $(+ $R::STAGES)*;
            const BYTES: usize = 0 $(+ $R::BYTES)*;
            const EXTENT_BYTES: u32 = 0 $(+ $R::EXTENT_BYTES)*;

            #[inline]
            fn open(next: &mut RingLayout) {
                $($R::open(next);)*
            }

            #[inline]
            fn writers<'k>(next: &mut RingLayout) -> Self::Writers<'k> {
                ($($R::writers(next),)*)
            }

            #[inline]
            fn readers<'k>(next: &mut RingLayout) -> Self::Readers<'k> {
                ($($R::readers(next),)*)
            }

            #[inline]
            fn drain(writers: &mut Self::Writers<'_>) {
                $($R::drain(&mut writers.$index);)*
            }
        }
    };
}
tuples!(A 0 B 1);
tuples!(A 0 B 1 C 2);
tuples!(A 0 B 1 C 2 D 3);

/// A warp-specialised block for which the kernel writes both loops: the producer's and the consumers'.
///
/// The threads of the description `G` are the consumers. One more warpgroup of 128 threads is the producer, which fills
/// the rings `R`: a [`Ring`], or a tuple of up to four. Give the kernel `block = Self::BLOCK_DIM` and at least
/// `Self::SHARED_SIZE` bytes, and call [`Self::run`]. It is a compile error unless `G` has `Sm<80>` or later, and 128,
/// 256 or 384 threads.
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// type G = Blas<(Size<32, 32, 8>, BlockDim<128>, Sm<80>)>;
/// type Block = Roles<G, Ring<StageOf<G>, 2>>;
///
/// #[kernel(sm = 80, block = Block::BLOCK_DIM, shared = Block::SHARED_SIZE)]
/// fn one_tile(a: Source<f32, SuggestedA<G>>, b: Source<f32, SuggestedB<G>>, c: Output<f32>, shared: SharedMemory) {
///     assert_shapes(a, b, c);
///     let steps = a.cols().div_ceil(G::K);
///     Block::run(
///         shared,
///         |ring| (0..steps).for_each(|step| ring.push((a.tile(0, step), b.tile(step, 0)))),
///         |ring, consumers| {
///             let mut sum = G::accumulator();
///             for _ in 0..steps {
///                 let stage = ring.pop();
///                 let (tile_a, tile_b) = stage.tiles();
///                 G::execute(tile_a, tile_b, &mut sum);
///             }
///             consumers.store(&sum, c.tile(0, 0));
///         },
///     )
/// }
///
/// let device = Device::cpu();
/// let a = Matrix::new(device.upload(&[3.0; 20])?, Layout::row_major(1, 20))?;
/// let mut c = Matrix::new(device.zeros(1)?, Layout::row_major(1, 1))?;
/// one_tile::launch(&device, 1, (&a, &a.view().transposed(), &mut c))?;
/// assert_eq!(c.memory().to_vec()?, [180.0]);
/// # Ok::<(), dx::Error>(())
/// ```
pub struct Roles<G, R>(PhantomData<(G, R)>);

impl<G: Descriptor, R> Described for Roles<G, R> {
    const UNCHECKED: Description = G::UNCHECKED;
    const HAS_PRODUCER: bool = true;
}

impl<G: Descriptor, R: Rings> Roles<G, R> {
    /// The block size to launch: the consumers and the producer warpgroup.
    pub const BLOCK_DIM: Dim3 = Consumers::<G>::ROLES.block;

    /// The bytes of shared memory that [`Self::run`] takes. The rings start at the next multiple of 1024 bytes.
    pub const SHARED_SIZE: usize = Consumers::<G>::ROLES
        .add_to(make_shared_storage_calc(), R::STAGES, R::BYTES)
        .add_bytes(8, R::EXTENT_BYTES as usize)
        .get();

    /// Splits the block into its roles: the producer runs `produce`, and the consumers run `consume`.
    ///
    /// It never returns. Each thread exits when its closure is done and none of its copies or stores is in flight.
    ///
    /// # Threads
    /// All threads of the block make this call, which starts with a [`copy_wait`](crate::copy_wait). Within a role, all
    /// threads make the same calls. In `consume`, `sync_threads`, `copy`, products and solvers involve only the
    /// consumers. `produce` cannot call any of those.
    ///
    /// The consumers must pop as many stages as the producer pushes. Otherwise a GPU hangs, and the CPU executor
    /// reports a `Deadlock`. A [`TileScheduler`](super::TileScheduler) gives both roles the same tiles.
    ///
    /// # Panics
    /// If the kernel's `block` is not [`Self::BLOCK_DIM`], or fewer than [`Self::SHARED_SIZE`] bytes are free.
    #[track_caller]
    #[inline(always)]
    pub fn run(
        shared: SharedMemory,
        produce: impl FnOnce(&mut R::Writers<'_>),
        consume: impl FnOnce(&mut R::Readers<'_>, Consumers<'_, G>),
    ) -> ! {
        let (_site, [x, y, z]) = (arch::enter(), arch::launched_block_dim());
        if (x, y, z) != (Self::BLOCK_DIM.x as u32, 1, 1) {
            fail!("the block has {} threads, but these roles need {}", x * y * z, Self::BLOCK_DIM.x);
        }
        if !arch::forks(Fork::AtRun) {
            fail!(
                "`#[kernel]` cannot tell that this kernel uses `Roles`: write `block = Block::BLOCK_DIM`, for the `Roles` type `Block`"
            );
        }
        let start = shared.take(MAX_ALIGNMENT, Self::SHARED_SIZE);
        let (place, consumers) = Consumers::<G>::lay_out(start, R::BYTES as u32);
        let place = RingLayout { extents: Some(place.barriers + (R::STAGES * STAGE_BARRIER_BYTES) as u32), ..place };
        R::open(&mut { place });
        copy_wait();
        consumers.fork::<()>(|| {
            let mut writers = R::writers(&mut { place });
            produce(&mut writers);
            R::drain(&mut writers);
        });
        consume(&mut R::readers(&mut { place }), consumers);
        Consumers::<G>::finish();
        // SAFETY: `finish` has waited for the stores.
        unsafe { arch::exit() }
    }
}
