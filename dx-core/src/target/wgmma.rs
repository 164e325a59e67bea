//! Recognises the layouts that a wgmma matrix descriptor can express (PTX manual, "Canonical Layouts").

use dx_layout::{Layout, MAX_VECTOR_BYTES as CHUNK};

/// The bytes of K that one wgmma takes.
const STEP: usize = 32;

/// The fields of a matrix descriptor, apart from the address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Canonical {
    /// Whether the operand is contiguous along M or N (MN-major), and not along K.
    pub transposed: bool,
    /// The swizzle mode in bytes: 32, 64 or 128, or 16 for none.
    pub width: usize,
    /// The leading-dimension byte offset.
    pub leading: usize,
    /// The stride-dimension byte offset.
    pub stride: usize,
}

impl Canonical {
    /// A placeholder for an operand that wgmma does not read from shared memory.
    pub const UNUSED: Self = Self { transposed: false, width: 16, leading: 0, stride: 0 };

    /// The descriptor for a layout whose rows are M or N and whose columns are K, or `None` if wgmma cannot read it.
    pub const fn of(layout: &Layout, element_size: usize) -> Option<Self> {
        let (swizzle, chunk) = (layout.swizzle(), CHUNK / element_size);
        let hardware_swizzle = swizzle.bits() <= 3 && swizzle.shift() == 3 && 1 << swizzle.base() == chunk;
        let inner = layout.order().inner_axis();
        if (swizzle.bits() > 0 && !hardware_swizzle) || layout.vector_length(inner, element_size) != chunk {
            return None;
        }
        let (swizzled, transposed) = (swizzle.bits() > 0, inner == 0);
        let width = CHUNK << swizzle.bits();
        let line = width / element_size;
        // Eight lines make a swizzle atom. A swizzled atom must start where the swizzle's pattern starts.
        let atom_power = if swizzled { 8 * line } else { chunk };
        let (along, across) = (&layout.axes()[inner], &layout.axes()[1 - inner]);
        let Some(next_lines) = across.block_stride(8, line) else { return None };
        if !next_lines.is_multiple_of(atom_power) || along.stride_power(1, atom_power) != atom_power {
            return None;
        }
        let within_line = line.is_multiple_of(along.inner_size());
        let next_atom = match along.block_stride(line, 1) {
            Some(stride) if along.depth() == 2 => stride,
            // The offset to the next atom is unused if there is only one across, or if each step of K stays inside one.
            _ if within_line && along.depth() == 1 => chunk,
            _ if within_line && !transposed && along.inner_size() * element_size >= STEP => chunk,
            _ => return None,
        };
        let starts_on_step = layout.origin_power() * element_size >= STEP;
        if (transposed && element_size != 2) || (swizzled && !transposed && !starts_on_step) {
            return None;
        }
        let (leading, stride) = if transposed && !swizzled { (next_lines, next_atom) } else { (next_atom, next_lines) };
        Some(Self { transposed, width, leading: leading * element_size, stride: stride * element_size })
    }
}
