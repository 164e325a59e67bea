//! What a view adds to the offset by its strides: nothing, or a jump for each fractal that it passes.

use crate::arch;
use dx_core::Divisor;
use dx_layout::{Order, Steps};

/// No side of a matrix with a tensor map or a [`Fractal`](crate::Fractal) form is longer.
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

    /// Where the matrix lies, if it is a part of what its tensor map describes.
    #[inline]
    fn crop(self) -> Option<Crop> {
        None
    }

    /// The fractal that holds `index`, and the place in it.
    #[inline]
    fn split(self, _axis: usize, index: u32) -> (u32, u32) {
        (0, index)
    }

    /// The bytes that all jumps up to `index` add.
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

/// Where a submatrix lies in the matrix of a tensor map.
#[derive(Clone, Copy)]
pub struct Crop {
    pub origin: [u32; 2],
    /// Whether the matrix goes on below it, and to the right of it. TMA clips only at the edges of the matrix.
    pub ends_early: [bool; 2],
}

impl Crop {
    /// Whether TMA can move a tile that starts on a multiple of 16 bytes in the submatrix, and that `overhangs` it.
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

/// Of the rows and of the columns.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct FractalAddressing([FractalAxis; 2]);

#[derive(Clone, Copy)]
#[repr(C)]
struct FractalAxis {
    /// In bytes. It wraps, as it may lead back.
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
