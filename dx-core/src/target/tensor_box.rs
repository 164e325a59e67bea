//! Recognises the shared-memory layouts that TMA can fill, and cuts them into boxes. One instruction copies one box.

use dx_layout::{Layout, MAX_ALIGNMENT, MAX_VECTOR_BYTES as CHUNK, Order, max, refusal};

/// The longest side of a box.
const MAX_SIDE: usize = 256;
/// The alignment of a box in shared memory, in bytes.
const BOX_ALIGNMENT: usize = 128;

/// A tile as equal TMA boxes side by side. A line is a contiguous row or column, and each box has a part of every line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TensorBox {
    /// Whether the lines are rows or columns.
    pub order: Order,
    /// The elements in a line of a box. If the layout has padding, the box extends into it.
    pub width: usize,
    /// Along the lines of a matrix of such tiles, boxes start on multiples of this many elements, and only their
    /// padding reaches further. It is zero if there is no such number.
    pub pitch: usize,
    /// The number of lines in a box.
    pub lines: usize,
    /// The swizzle mode in bytes: 32, 64 or 128, or 16 for none.
    pub swizzle: usize,
    /// The number of boxes.
    pub count: usize,
    /// The elements from one box to the next in shared memory.
    pub stride: usize,
}

impl TensorBox {
    /// The boxes of a tile with this layout, or `None` if TMA cannot write the layout.
    pub const fn of(layout: &Layout, element_size: usize) -> Option<Self> {
        let inner = layout.order().inner_axis();
        let (along, across, swizzle) = (&layout.axes()[inner], &layout.axes()[1 - inner], layout.swizzle());
        let (width, chunk) = (across.strides()[0], CHUNK / element_size);
        let (panels, panel_stride) = match along.depth() {
            1 if along.extent() <= width => (1, 0),
            2 if along.sizes()[0] == width => (along.extent().div_ceil(width), along.strides()[1]),
            _ => return None,
        };
        let lines = across.extent();
        let has_lines = along.strides()[0] == 1 && across.depth() == 1 && lines > 0 && along.extent() > 0;
        let is_hardware_swizzle = swizzle.bits() <= 3
            && swizzle.shift() == 3
            && 1 << swizzle.base() == chunk
            && width == chunk << swizzle.bits();
        let is_aligned = width.is_multiple_of(chunk)
            && along.extent().is_multiple_of(chunk)
            && panel_stride.wrapping_mul(element_size).is_multiple_of(BOX_ALIGNMENT);
        // TMA's widest element has 8 bytes, so a 16-byte element counts as two.
        let fits = lines <= MAX_SIDE
            && width * element_size.div_ceil(8) <= MAX_SIDE
            && (panels == 1 || panel_stride >= across.extent() * width);
        if !has_lines || !is_aligned || !fits || (swizzle.bits() > 0 && !is_hardware_swizzle) {
            return None;
        }
        Some(Self {
            order: layout.order(),
            width,
            pitch: match panels {
                1 => along.extent(),
                _ if along.extent().is_multiple_of(width) => width,
                _ => 0,
            },
            lines,
            swizzle: CHUNK << swizzle.bits(),
            count: panels,
            stride: panel_stride,
        })
    }

    /// The boxes for multicast, where each of `parts` blocks fetches an equal share of the lines. `None` if the tile is
    /// shared and a share is not a multiple of eight lines.
    pub const fn shared_by(self, parts: usize) -> Option<Self> {
        if parts == 1 || self.lines.is_multiple_of(8 * parts) {
            Some(Self { lines: self.lines / parts, ..self })
        } else {
            None
        }
    }

    /// The bytes that a stage of a ring reserves for a tile, whether TMA or ordinary copies fill it.
    ///
    /// # Panics
    /// If that is 4 GiB or more.
    pub const fn slot_bytes(layout: &Layout, element_size: usize) -> usize {
        let reach = match Self::of(layout, element_size) {
            Some(boxes) => (boxes.count - 1).saturating_mul(boxes.stride).saturating_add(boxes.lines * boxes.width),
            None => 0,
        };
        let bytes = max(reach, layout.cosize()).saturating_mul(element_size);
        if bytes > u32::MAX as usize {
            refusal!(
                SharedMemory,
                "a {} x {} slot of a ring takes over 4 GiB: use a smaller layout",
                layout.rows(),
                layout.cols()
            )
            .panic();
        }
        bytes.next_multiple_of(MAX_ALIGNMENT)
    }
}
