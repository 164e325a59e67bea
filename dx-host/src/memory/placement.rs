//! Decides whether TMA can move a batch of matrices, and describes its tensor map.

use dx_core::{Architecture, Dimension, Feature, Fetch, TensorBox, TensorMap};
use dx_device::MAX_EXTENT;
use dx_layout::Order;
use std::fmt;

const MAX_STRIDE_BYTES: usize = (1 << 40) - 16;

/// How a pipeline moves the tiles of a matrix. It prints as a phrase that gives the reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// By TMA.
    Tma,
    /// By ordinary copies, as the kernel is built for a GPU before sm_90.
    CopiesBeforeSm90,
    /// By ordinary copies, as TMA cannot write the tile's layout.
    CopiesForLayout,
    /// By ordinary copies, as the tiles have this order and the matrix does not.
    CopiesForOrder(Order),
    /// By ordinary copies, as the start or a stride is not a multiple of 16 bytes.
    #[non_exhaustive]
    CopiesForAlignment {
        /// Which value is misaligned, such as "start" or "leading dimension".
        what: &'static str,
        /// That value in bytes, modulo 16.
        excess: usize,
    },
    /// By ordinary copies, as the matrix is empty, or beyond TMA's limits.
    CopiesForSize,
    /// By ordinary copies, as TMA's boxes would cut through the matrix's fractals.
    CopiesForFractals,
    /// By the kernel's own producer, as the matrix is [`Implicit`](crate::Implicit).
    ByKernel,
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if !matches!(self, Self::Tma | Self::ByKernel) {
            f.write_str("ordinary copies, as ")?;
        }
        match self {
            Self::Tma => write!(f, "TMA"),
            Self::ByKernel => write!(f, "the kernel's own producer"),
            Self::CopiesBeforeSm90 => write!(f, "TMA needs Sm<90> or later"),
            Self::CopiesForLayout => write!(f, "TMA cannot write the tile's layout"),
            Self::CopiesForOrder(Order::RowMajor) => write!(f, "the tile is row-major and the matrix is not"),
            Self::CopiesForOrder(Order::ColMajor) => write!(f, "the tile is column-major and the matrix is not"),
            Self::CopiesForAlignment { what, excess } => {
                write!(f, "its {what} is {excess} bytes past a multiple of 16")
            }
            Self::CopiesForSize => write!(f, "it is empty, or too large for TMA"),
            Self::CopiesForFractals => write!(f, "TMA's boxes do not fit its fractals"),
        }
    }
}

/// Where evenly spaced matrices lie. Strides count elements.
#[derive(Clone, Copy, Debug)]
pub struct Placement {
    pub address: u64,
    pub element_bytes: usize,
    pub shape: [usize; 2],
    pub strides: [usize; 2],
    /// For each axis that is cut into fractals: a fractal's extent, and the stride between fractals.
    pub fractals: [Option<[usize; 2]>; 2],
    pub len: usize,
    /// The stride between matrices, which is zero if they are all the same matrix.
    pub between: usize,
}

impl Placement {
    pub fn is_fractal(&self) -> bool {
        self.fractals != [None; 2]
    }

    /// The span from the first element to the last, with padding. It saturates at `usize::MAX`, which no buffer holds.
    pub fn reach(&self) -> usize {
        if self.shape.contains(&0) || self.len == 0 {
            return 0;
        }
        let steps = |axis: usize| match self.fractals[axis] {
            Some([size, between]) => [(size - 1, self.strides[axis]), ((self.shape[axis] - 1) / size, between)],
            None => [(self.shape[axis] - 1, self.strides[axis]), (0, 0)],
        };
        let all = steps(0).into_iter().chain(steps(1)).chain([(self.len - 1, self.between)]);
        all.map(|(count, stride)| count.saturating_mul(stride)).fold(1, usize::saturating_add)
    }

    /// How well a pipeline can fetch it into tiles of this order.
    pub fn fetch(&self, order: Order) -> Fetch {
        let inner = order.inner_axis();
        if self.shape[inner] > 1 && self.strides[inner] != 1 {
            return Fetch::Scattered;
        }
        let between_lines = if self.shape[1 - inner] > 1 { self.strides[1 - inner] } else { 0 };
        let strides = [between_lines, self.between].map(|stride| stride.wrapping_mul(self.element_bytes));
        Fetch::aligned_as([self.address as usize, strides[0], strides[1]])
    }

    /// The two tensor map dimensions of an axis: the position within a fractal, and the index of the fractal. Boxes
    /// have the extent `side`, and start on multiples of `pitch`.
    fn dimensions(&self, axis: usize, side: usize, pitch: usize) -> Result<[Dimension; 2], Transport> {
        let [size, between] = self.fractals[axis].unwrap_or([self.shape[axis], 0]);
        let sides = match self.fractals[axis] {
            None => [side, 1],
            Some(_) if size > MAX_EXTENT / 2 => return Err(Transport::CopiesForSize),
            Some(_) if pitch > 0 && size.is_multiple_of(pitch) => [side, 1],
            Some(_) if pitch == side && side.is_multiple_of(size) => [size, side / size],
            Some(_) => return Err(Transport::CopiesForFractals),
        };
        let count = self.shape[axis].div_ceil(size);
        Ok([self.dimension(size, self.strides[axis], sides[0]), self.dimension(count, between, sides[1])])
    }

    fn dimension(&self, extent: usize, stride: usize, side: usize) -> Dimension {
        // A stride that is never used still has to be valid.
        Dimension { extent, stride: if extent > 1 { stride * self.element_bytes } else { 16 }, side }
    }

    /// The five-dimensional tensor map for tiles with these boxes, or the reason why TMA cannot be used.
    pub fn tensor_map(&self, architecture: &Architecture, boxes: Option<TensorBox>) -> Result<TensorMap, Transport> {
        if !architecture.has(Feature::Tma) {
            return Err(Transport::CopiesBeforeSm90);
        }
        let boxes = boxes.ok_or(Transport::CopiesForLayout)?;
        let (inner, size, parts) = (boxes.order.inner_axis(), self.element_bytes, self.element_bytes.div_ceil(8));
        let matrices = if self.between == 0 { self.len.min(1) } else { self.len };
        if [self.shape[0], self.shape[1], matrices].iter().any(|&extent| extent == 0 || extent > MAX_EXTENT / parts) {
            return Err(Transport::CopiesForSize);
        }
        if (self.shape[inner] > 1 || self.fractals[inner].is_some()) && self.strides[inner] != 1 {
            return Err(Transport::CopiesForOrder(boxes.order));
        }
        let [line, along] = self.dimensions(inner, boxes.width, boxes.pitch)?;
        // Under a swizzle, TMA pads each shorter line to the swizzle's width.
        if boxes.swizzle > 16 && line.side != boxes.width {
            return Err(Transport::CopiesForFractals);
        }
        let [lines, across] = self.dimensions(1 - inner, boxes.lines, boxes.lines)?;
        let batch = self.dimension(matrices, self.between, 1);
        let values = [
            ("start", self.address as usize),
            ("leading dimension", lines.stride),
            ("line of a fractal", line.side * size),
            ("stride between fractals", along.stride | across.stride),
            ("stride between matrices", batch.stride),
        ];
        if let Some((what, bytes)) = values.into_iter().find(|(_, bytes)| bytes % 16 != 0) {
            return Err(Transport::CopiesForAlignment { what, excess: bytes % 16 });
        }
        if [along, lines, across, batch].iter().any(|outer| outer.stride == 0 || outer.stride > MAX_STRIDE_BYTES) {
            return Err(Transport::CopiesForSize);
        }
        let line = Dimension { extent: line.extent * parts, stride: size / parts, side: line.side * parts };
        Ok(TensorMap {
            address: self.address,
            element_bytes: size / parts,
            rank: 5,
            dimensions: [line, along, lines, across, batch],
            swizzle: boxes.swizzle,
        })
    }
}

/// The same map in three dimensions, for a matrix with plain strides.
pub fn without_fractals(map: TensorMap) -> TensorMap {
    let [line, along, lines, across, batch] = map.dimensions;
    TensorMap { rank: 3, dimensions: [line, lines, batch, along, across], ..map }
}
