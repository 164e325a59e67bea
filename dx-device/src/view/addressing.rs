//! Addressing beyond plain strides. A view of fractals adds a *jump* to its strided offset for each fractal passed.

use crate::arch;
use dx_core::Divisor;
use dx_layout::{Order, Steps};

/// The most rows or columns that a matrix may have, if it has a tensor map or a [`Fractal`](crate::Fractal) form.
pub const MAX_EXTENT: usize = 1 << 30;

/// The defaults are those of a matrix with plain strides.
#[allow(missing_docs)]
pub trait Addressing: Copy + 'static {
    const IS_FRACTAL: bool = false;
    const IS_CROPPED: bool = false;
    /// For a matrix with plain strides.
    const PLAIN: Self;

    /// For a matrix of at most [`MAX_EXTENT`] rows and columns.
    fn new(_steps: [Steps; 2], _element_bytes: usize) -> Self {
        Self::PLAIN
    }

    #[inline]
    fn transposed(self) -> Self {
        self
    }

    /// See [`arch::here`].
    #[inline]
    fn here(self) -> Self {
        self
    }

    /// The view's position, if it is a submatrix of the matrix that its tensor map describes.
    #[inline]
    fn crop(self) -> Option<Crop> {
        None
    }

    /// The index of the fractal that holds `index`, and the index within that fractal.
    #[inline]
    fn split(self, _axis: usize, index: u32) -> (u32, u32) {
        (0, index)
    }

    /// The sum of the jumps before `index`, in bytes.
    #[inline]
    fn jumps(self, _axis: usize, _index: u32) -> u64 {
        0
    }

    /// Address bits that must be zero for a vector along `axis` to stay aligned and inside its fractal.
    #[inline]
    fn misalignment(self, _axis: usize, _element_bytes: u32) -> u32 {
        0
    }
}

impl Addressing for () {
    const PLAIN: Self = ();
}

/// The position of a submatrix in the whole matrix that a tensor map describes.
#[derive(Clone, Copy)]
pub struct Crop {
    pub origin: [u32; 2],
    /// Whether the whole matrix continues below the submatrix, and to its right. TMA cannot clip at such an edge.
    pub ends_early: [bool; 2],
}

impl Crop {
    /// Whether TMA can move a tile whose offset in the submatrix is a multiple of 16 bytes. `overhangs` says, for each
    /// axis, whether the tile reaches beyond the submatrix.
    #[inline]
    pub fn suits<T>(self, order: Order, overhangs: [bool; 2]) -> bool {
        let is_aligned = self.origin[order.inner_axis()].wrapping_mul(size_of::<T>() as u32).is_multiple_of(16);
        is_aligned & !(self.ends_early[0] & overhangs[0]) & !(self.ends_early[1] & overhangs[1])
    }
}

impl Addressing for Crop {
    const IS_CROPPED: bool = true;
    const PLAIN: Self = Self { origin: [0; 2], ends_early: [false; 2] };

    #[inline]
    fn crop(self) -> Option<Crop> {
        Some(self)
    }
}

/// The sizes of the fractals and the jumps between them, along the rows and along the columns.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FractalAddressing([FractalAxis; 2]);

#[derive(Clone, Copy)]
#[repr(C)]
struct FractalAxis {
    /// In bytes. A backward jump is stored in two's complement.
    jump: u64,
    size: Divisor,
}

impl Addressing for FractalAddressing {
    const IS_FRACTAL: bool = true;
    const PLAIN: Self = Self([FractalAxis { jump: 0, size: Divisor::new(1 << 31) }; 2]);

    fn new(steps: [Steps; 2], element_bytes: usize) -> Self {
        Self(steps.map(|Steps { stride, fractal }| match fractal {
            Some([size, between]) if size <= MAX_EXTENT => FractalAxis {
                jump: between.wrapping_sub(size.wrapping_mul(stride)).wrapping_mul(element_bytes) as u64,
                size: Divisor::new(size as u32),
            },
            _ => Self::PLAIN.0[0],
        }))
    }

    #[inline]
    fn transposed(self) -> Self {
        Self([self.0[1], self.0[0]])
    }

    #[inline]
    fn here(self) -> Self {
        let [rows, cols] = self.0;
        Self([FractalAxis { jump: arch::here(rows.jump), ..rows }, FractalAxis { jump: arch::here(cols.jump), ..cols }])
    }

    #[inline]
    fn split(self, axis: usize, index: u32) -> (u32, u32) {
        self.0[axis].size.div_rem(index)
    }

    #[inline]
    fn jumps(self, axis: usize, index: u32) -> u64 {
        self.0[axis].jump.wrapping_mul(self.split(axis, index).0.into())
    }

    #[inline]
    fn misalignment(self, axis: usize, element_bytes: u32) -> u32 {
        (self.0[0].jump | self.0[1].jump) as u32 | self.0[axis].size.get().wrapping_mul(element_bytes)
    }
}
