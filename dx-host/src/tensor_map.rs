//! Decides whether the copy engine can serve a batch of matrices, and describes the batch to it.

use dx_device::{Mapped, Strided};
use dx_emulator::TensorMap;
use dx_layout::{Order, TensorBox};
use std::fmt;

/// The most that one launch has. The builder declares as many.
pub const MAX_TENSOR_MAPS: usize = 8;

const MAX_EXTENT: usize = Mapped::<u8, Strided, false>::MAX_EXTENT;
const MAX_STRIDE_BYTES: usize = (1 << 40) - 16;

/// How a pipeline moves the tiles of a matrix. It prints as a phrase that gives the reason.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Transport {
    /// By the copy engine.
    Tma,
    /// By ordinary copies, as the kernel is built for a GPU before sm_90.
    CopiesBeforeSm90,
    /// By ordinary copies, as the copy engine cannot write the tile's layout.
    CopiesForLayout,
    /// By ordinary copies, as the matrix is not in this order, which its tiles have.
    CopiesForOrder(Order),
    /// By ordinary copies, as the start or a stride is not a multiple of 16 bytes.
    #[non_exhaustive]
    CopiesForAlignment {
        /// Which of them.
        what: &'static str,
        /// Its remainder.
        excess: usize,
    },
    /// By ordinary copies, as the matrix is empty, or beyond the copy engine's limits.
    CopiesForSize,
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(if *self == Self::Tma { "TMA" } else { "ordinary copies, as " })?;
        match self {
            Self::Tma => Ok(()),
            Self::CopiesBeforeSm90 => write!(f, "TMA needs Sm<90>"),
            Self::CopiesForLayout => write!(f, "TMA cannot write the tile's layout"),
            Self::CopiesForOrder(Order::RowMajor) => write!(f, "the tile is row-major and the matrix is not"),
            Self::CopiesForOrder(Order::ColMajor) => write!(f, "the tile is column-major and the matrix is not"),
            Self::CopiesForAlignment { what, excess } => {
                write!(f, "its {what} is {excess} bytes past a multiple of 16")
            }
            Self::CopiesForSize => write!(f, "it is empty, or too large for TMA"),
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
    pub len: usize,
    /// Zero if all are the same.
    pub between: usize,
}

impl Placement {
    /// The elements from the first to the last.
    pub fn reach(&self) -> usize {
        let ([rows, cols], [down, across]) = (self.shape, self.strides);
        if rows.min(cols).min(self.len) == 0 {
            0
        } else {
            (rows - 1) * down + (cols - 1) * across + (self.len - 1) * self.between + 1
        }
    }

    /// The map for tiles with these boxes, or why there is none.
    pub fn tensor_map(&self, sm: u32, boxes: Option<TensorBox>) -> Result<TensorMap, Transport> {
        if sm < 90 {
            return Err(Transport::CopiesBeforeSm90);
        }
        let boxes = boxes.ok_or(Transport::CopiesForLayout)?;
        let (inner, size, parts) = (boxes.order.inner_axis(), self.element_bytes, self.element_bytes.div_ceil(8));
        let extents =
            [self.shape[inner], self.shape[1 - inner], if self.between == 0 { self.len.min(1) } else { self.len }];
        if extents.iter().any(|&extent| extent == 0 || extent > MAX_EXTENT / parts) {
            return Err(Transport::CopiesForSize);
        }
        if extents[0] > 1 && self.strides[inner] != 1 {
            return Err(Transport::CopiesForOrder(boxes.order));
        }
        // A stride that is never used still has to be valid.
        let stride = |count: usize, elements: usize| if count > 1 { elements * size } else { 16 };
        let strides = [stride(extents[1], self.strides[1 - inner]), stride(extents[2], self.between)];
        let values = [
            ("start", self.address as usize),
            ("leading dimension", strides[0]),
            ("stride between matrices", strides[1]),
        ];
        if let Some((what, bytes)) = values.into_iter().find(|(_, bytes)| bytes % 16 != 0) {
            return Err(Transport::CopiesForAlignment { what, excess: bytes % 16 });
        }
        if strides.iter().any(|&stride| stride == 0 || stride > MAX_STRIDE_BYTES) {
            return Err(Transport::CopiesForSize);
        }
        Ok(TensorMap {
            address: self.address,
            element_bytes: size / parts,
            extents: [extents[0] * parts, extents[1], extents[2]],
            strides,
            box_extents: [boxes.width * parts, boxes.lines],
            swizzle: boxes.swizzle,
        })
    }
}
