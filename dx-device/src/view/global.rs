//! Matrices in global memory.

use super::access::{Access, At, InKernel, Tile, TileMut, TileStart, if_packed};
use super::addressing::{Addressing, MAX_EXTENT};
use super::atomic::{Atomic, AtomicElement};
use super::form::{Form, Strided};
use crate::arch::{self, Address, fail};
use crate::sealed::Sealed;
use core::marker::PhantomData;
use dx_core::Element;
use dx_layout::{Layout, Order};

/// A matrix in global memory that the kernel reads and writes. The host passes a `&mut Matrix`. [`Global`] has the
/// methods and an example.
pub type GlobalMut<'k, T, F = Strided> = Global<'k, T, F, true>;

/// A matrix in global memory that the kernel reads. The host passes a `&Matrix`.
///
/// With `MUT`, the kernel may also write it, and names it [`GlobalMut`]. The [`Form`] `F` says what the kernel may
/// assume about the strides, and the launch checks that.
///
/// [`Self::tile`] names a part of the matrix for [`copy`](crate::copy()) or for an accumulator's `load` and `store`.
/// [`Self::get`] and `set` reach single elements, and panic outside the matrix.
///
/// # Threads
/// Any thread may use any element. If one thread writes an element and another uses it, a barrier must come between the
/// two accesses. Threads of different blocks need an atomic flag and
/// [`fence_device`](crate::thread::index::fence_device) instead. The CPU executor reports anything else as a `Race`.
///
/// # Example
/// ```
/// use dx::prelude::*;
///
/// #[kernel(block = 2)]
/// fn scale_rows(x: Global<f32>, scales: GlobalVector<f32>, y: GlobalMut<f32, RowMajor>) {
///     let (row, col) = (block::idx_x(), thread::idx_x());
///     y.set(row, col, scales.get(row) * x.get(row, col));
/// }
///
/// let device = Device::cpu();
/// let x = Matrix::new(device.upload(&[1.0, 2.0, 3.0, 4.0])?, Layout::col_major(2, 2))?;
/// let scales = device.upload(&[10.0, 100.0])?;
/// let mut y = Matrix::new(device.zeros(4)?, Layout::row_major(2, 2))?;
/// scale_rows::launch(&device, 2, (&x, &scales, &mut y))?;
/// assert_eq!(y.memory().to_vec()?, [10.0, 30.0, 200.0, 400.0]);
///
/// // A third block would read outside the matrix.
/// assert!(scale_rows::launch(&device, 3, (&x, &scales, &mut y)).is_err());
/// # Ok::<(), dx::Error>(())
/// ```
#[repr(C)]
pub struct Global<'k, T, F: Form = Strided, const MUT: bool = false> {
    pub(crate) address: u64,
    shape: [usize; 2],
    strides: [usize; 2],
    pub(crate) addressing: F::Addressing,
    marker: InKernel<'k, (T, F)>,
}

crate::copyable!(['k, T, F: Form, const MUT: bool] Global<'k, T, F, MUT>);

impl<'k, T: Element, F: Form, const MUT: bool> Global<'k, T, F, MUT> {
    /// Makes a view of the matrix at `address`, with `shape` rows and columns. The `strides` count elements.
    ///
    /// # Safety
    /// Every element must be global memory that the kernel may use, aligned to its size. The form `F` must hold.
    #[inline]
    pub unsafe fn from_raw_parts(address: u64, shape: [usize; 2], strides: [usize; 2]) -> Self {
        Self { address, shape, strides, addressing: Addressing::PLAIN, marker: PhantomData }
    }

    /// # Safety
    /// As for [`Self::from_raw_parts`], with the jumps that `addressing` adds.
    #[doc(hidden)]
    pub unsafe fn with_addressing(self, addressing: F::Addressing) -> Self {
        Self { addressing, ..self }
    }

    /// The number of rows.
    #[inline]
    pub fn rows(self) -> usize {
        self.shape()[0]
    }

    /// The number of columns.
    #[inline]
    pub fn cols(self) -> usize {
        self.shape()[1]
    }

    /// Returns a view of the same elements, with rows and columns exchanged.
    #[inline]
    pub fn transposed(self) -> Global<'k, T, F::Transposed, MUT> {
        let ([rows, cols], [down, across]) = (self.shape, self.strides);
        Global {
            address: self.address,
            shape: [cols, rows],
            strides: [across, down],
            addressing: self.addressing.transposed(),
            marker: PhantomData,
        }
    }

    /// Returns the tile at (`row`, `col`), counted in tiles. It takes its shape from the shared tile or accumulator
    /// that it is used with. Elements beyond the edge of the matrix read as zero and are not written.
    #[inline]
    pub fn tile(self, row: usize, col: usize) -> GlobalTile<'k, T, F, MUT> {
        GlobalTile { matrix: self, start: TileStart::in_tiles(row, col) }
    }

    /// Returns the tile whose first element is (`row`, `col`). It is like [`Self::tile`], but counts in elements.
    #[inline]
    pub fn tile_at(self, row: usize, col: usize) -> GlobalTile<'k, T, F, MUT> {
        GlobalTile { matrix: self, start: TileStart::in_elements(row, col) }
    }

    /// Reads the element at (`row`, `col`).
    ///
    /// # Panics
    /// If it is outside the matrix.
    #[track_caller]
    #[inline]
    pub fn get(self, row: usize, col: usize) -> T {
        let _site = arch::enter();
        // SAFETY: `element` checks the bounds.
        unsafe { arch::get(self.element(row, col)) }
    }

    /// Reads the element at (`row`, `col`), or returns `None` if it is outside the matrix.
    #[track_caller]
    #[inline]
    pub fn try_get(self, row: usize, col: usize) -> Option<T> {
        if row < self.rows() && col < self.cols() { Some(self.get(row, col)) } else { None }
    }

    /// See [`arch::here`]. It stops a persistent kernel from keeping derived values live through its main loop.
    #[inline]
    pub(crate) fn here(self) -> Self {
        let here = |value: usize| arch::here(value as u64) as usize;
        let ([rows, cols], [down, across]) = (self.shape, self.strides);
        Self {
            address: arch::here(self.address),
            shape: [here(rows), here(cols)],
            strides: [here(down), here(across)],
            addressing: self.addressing.here(),
            ..self
        }
    }

    /// The submatrix of this `shape` whose first element is at `start`.
    ///
    /// # Safety
    /// The submatrix must lie inside this matrix, and have the form `Part`.
    #[inline]
    pub(crate) unsafe fn part<Part: Form>(self, start: [usize; 2], shape: [usize; 2]) -> Global<'k, T, Part, MUT> {
        let address = displaced(self.address, self.byte_strides(), [start[0] as u64, start[1] as u64]);
        // SAFETY: the caller promises that the submatrix is in bounds and has the form `Part`.
        unsafe { Global::from_raw_parts(address, shape, self.strides) }
    }

    #[inline]
    fn shape(self) -> [usize; 2] {
        const { if let Some(layout) = F::LAYOUT { Some([layout.rows(), layout.cols()]) } else { None } }
            .unwrap_or(self.shape)
    }

    #[inline]
    pub(crate) fn byte_strides(self) -> [u64; 2] {
        let [down, across] =
            const { if let Some(layout) = F::LAYOUT { layout.strides() } else { None } }.unwrap_or(self.strides);
        let strides = match F::KNOWN_ORDER {
            Some(Order::RowMajor) => [down, 1],
            Some(Order::ColMajor) => [1, across],
            None => [down, across],
        };
        [strides[0].wrapping_mul(size_of::<T>()) as u64, strides[1].wrapping_mul(size_of::<T>()) as u64]
    }

    #[track_caller]
    #[inline]
    fn element(self, row: usize, col: usize) -> Address {
        if row >= self.rows() || col >= self.cols() {
            fail!("({}, {}) is outside a {} x {} matrix", row, col, self.rows(), self.cols());
        }
        let plain = displaced(self.address, self.byte_strides(), [row as u64, col as u64]);
        let jumps = self.addressing.jumps(0, row as u32).wrapping_add(self.addressing.jumps(1, col as u32));
        Address::Global(plain.wrapping_add(jumps))
    }
}

/// Wraps, as a tile may start far outside its matrix.
#[inline]
fn displaced(address: u64, [down, across]: [u64; 2], [row, col]: [u64; 2]) -> u64 {
    address.wrapping_add(row.wrapping_mul(down)).wrapping_add(col.wrapping_mul(across))
}

impl<'k, T: Element, F: Form> GlobalMut<'k, T, F> {
    /// Writes the element at (`row`, `col`).
    ///
    /// # Panics
    /// If it is outside the matrix.
    #[track_caller]
    #[inline]
    pub fn set(self, row: usize, col: usize, value: T) {
        let _site = arch::enter();
        // SAFETY: `element` checks the bounds.
        unsafe { arch::set(self.element(row, col), value) }
    }

    /// Returns a handle for atomic operations on the element at (`row`, `col`).
    ///
    /// # Panics
    /// If it is outside the matrix.
    #[track_caller]
    #[inline]
    pub fn atomic(self, row: usize, col: usize) -> Atomic<'k, T>
    where
        T: AtomicElement,
    {
        // SAFETY: `element` checks the bounds.
        unsafe { Atomic::at(self.element(row, col)) }
    }

    /// Returns a read-only view of the same matrix.
    #[inline]
    pub fn read_only(self) -> Global<'k, T, F> {
        Global {
            address: self.address,
            shape: self.shape,
            strides: self.strides,
            addressing: self.addressing,
            marker: PhantomData,
        }
    }
}

/// A [`Tile`] of a global matrix, from [`Global::tile`]. [`copy`](crate::copy()) has an example.
pub struct GlobalTile<'k, T, F: Form, const MUT: bool> {
    matrix: Global<'k, T, F, MUT>,
    start: TileStart,
}

crate::copyable!(['k, T, F: Form, const MUT: bool] GlobalTile<'k, T, F, MUT>);

impl<T, F: Form, const MUT: bool> Sealed for GlobalTile<'_, T, F, MUT> {}
impl<T: Element, F: Form> TileMut for GlobalTile<'_, T, F, true> {}

impl<T: Element, F: Form, const MUT: bool> Tile for GlobalTile<'_, T, F, MUT> {
    type Element = T;
    type Access = GlobalAccess<T, F>;
    const CAN_CLIP: bool = true;

    #[inline]
    fn access(self, shape: [u32; 2]) -> GlobalAccess<T, F> {
        let (matrix, strides, size) = (self.matrix, self.matrix.byte_strides(), size_of::<T>() as u64);
        let start = |axis: usize| self.start.along(axis, shape);
        let extent = |axis: usize| self.start.extent(axis, shape, matrix.shape()[axis]);
        let misalignment = |axis: usize| {
            let contiguous = F::KNOWN_ORDER.map_or(strides[axis] == size, |order| order.inner_axis() == axis);
            let lines =
                matrix.address & !(F::ALIGNMENT as u64 - 1) | strides[1 - axis] & !(F::LINE_ALIGNMENT as u64 - 1);
            let of_jumps = matrix.addressing.misalignment(axis, size as u32);
            if contiguous { (lines | (start(axis) as u64).wrapping_mul(size)) as u32 | of_jumps } else { u32::MAX }
        };
        GlobalAccess {
            address: displaced(matrix.address, strides, [start(0) as u64, start(1) as u64]),
            strides,
            addressing: matrix.addressing,
            start: [start(0).min(MAX_EXTENT) as u32, start(1).min(MAX_EXTENT) as u32],
            extent: [extent(0), extent(1)],
            misalignment: [misalignment(0), misalignment(1)],
            order: F::KNOWN_ORDER.unwrap_or(if strides[1] <= strides[0] { Order::RowMajor } else { Order::ColMajor }),
            marker: PhantomData,
        }
    }

    #[inline]
    fn clipped(self, extent: [u32; 2]) -> Self {
        Self { start: self.start.clipped(extent), ..self }
    }
}

impl<T, F: Form, const MUT: bool> Sealed for Global<'_, T, F, MUT> {}
impl<T: Element, F: Form> TileMut for GlobalMut<'_, T, F> {}

impl<T: Element, F: Form, const MUT: bool> Tile for Global<'_, T, F, MUT> {
    type Element = T;
    type Access = GlobalAccess<T, F>;

    #[inline]
    fn access(self, [rows, cols]: [u32; 2]) -> GlobalAccess<T, F> {
        if self.rows() > rows as usize || self.cols() > cols as usize {
            fail!("a {} x {} matrix does not fit a {} x {} tile: use its `tile`", self.rows(), self.cols(), rows, cols);
        }
        self.tile(0, 0).access([rows, cols])
    }
}

pub struct GlobalAccess<T, F: Form> {
    /// The address of the tile's first element, without the jumps between fractals.
    address: u64,
    /// In bytes.
    strides: [u64; 2],
    addressing: F::Addressing,
    /// The tile's first row and column in the matrix, from which the jumps are computed.
    start: [u32; 2],
    extent: [u32; 2],
    /// For each axis, the OR of the low address bits at which lines start. All ones if the axis is not contiguous.
    misalignment: [u32; 2],
    order: Order,
    marker: PhantomData<(T, F)>,
}

crate::copyable!([T, F: Form] GlobalAccess<T, F>);

impl<T, F: Form> GlobalAccess<T, F> {
    /// The same tile, moved forward in memory by `bytes`.
    #[inline]
    pub(super) fn shifted(self, bytes: u64) -> Self {
        Self { address: self.address.wrapping_add(bytes), ..self }
    }
}

impl<T: Element, F: Form> Access for GlobalAccess<T, F> {
    type Element = T;
    const LAYOUT: Option<Layout> = None;
    const HAS_FIXED_ORDER: bool = F::KNOWN_ORDER.is_some();
    const HAS_COSTLY_ADDRESSES: bool = F::Addressing::IS_FRACTAL;
    const PACKED: Option<Layout> = if let Some(layout) = F::LAYOUT { if_packed(layout) } else { None };

    #[inline]
    fn order(&self) -> Order {
        self.order
    }

    #[inline]
    fn allows(&self, axis: usize, length: u32) -> bool {
        length == 1 || self.misalignment[axis] & (length * size_of::<T>() as u32 - 1) == 0
    }

    #[inline]
    fn extent(&self) -> [u32; 2] {
        self.extent
    }

    #[inline]
    fn here(&self) -> Self {
        Self { strides: [arch::here(self.strides[0]), arch::here(self.strides[1])], ..*self }
    }

    #[inline]
    fn address(&self, At { thread, fixed }: At) -> Address {
        let own = arch::opaque_address(displaced(self.address, self.strides, [thread[0].into(), thread[1].into()]));
        // If the order is unknown, guess row-major, as an accumulator's adjacent elements lie along a row.
        let inner = const { if let Some(order) = F::KNOWN_ORDER { order.inner_axis() } else { 1 } };
        let further = |axis: usize| {
            let jumps = self.addressing.jumps(axis, self.start[axis] + thread[axis] + fixed[axis]);
            self.strides[axis].wrapping_mul(fixed[axis].into()).wrapping_add(jumps)
        };
        Address::Global(arch::opaque_address(own.wrapping_add(further(1 - inner))).wrapping_add(further(inner)))
    }
}
