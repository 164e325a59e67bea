//! Layouts without bank conflicts.
//!
//! Shared memory serves 128 bytes a cycle, if they are in different banks. In one cycle, a warp always accesses a few
//! equal runs of bytes on evenly spaced lines (rows of a row-major tile, or columns of a column-major one). Both the
//! swizzle and the padding follow from the length of a run and the spacing of the lines.

use super::gemm::Plan;
use crate::description::gemm::Role;
use crate::target::architecture::WARP_SIZE;
use crate::target::instruction::Unit;
use dx_layout::{Axis, Layout, MAX_VECTOR_BYTES, Order, Swizzle, max, min, power_dividing, require};

/// The bytes of one row of shared memory's banks.
pub(super) const BANK_BYTES: usize = 128;

/// What a warp reads or writes in one cycle.
struct Wavefront {
    /// The contiguous bytes on each line. It is the full 128 if the access stays on one line.
    run: usize,
    /// The lines are this many apart.
    line_step: usize,
}

impl Plan {
    /// Returns a layout that suits the instruction and has no bank conflicts. It keeps the description's arrangement,
    /// unless the tensor cores can read the type only if K is contiguous. If A and B would not fit in shared memory
    /// with such layouts, it returns the plain layout.
    pub const fn suggested_layout(&self, role: Role) -> Layout {
        if self.suggests_plain || self.description.packing_of(role).is_some() {
            return require!(self.description.layout(role));
        }
        let order = self.suggested_order(role);
        let (size, [rows, cols]) = (self.stored_size(role), require!(self.description.shape(role)));
        let (inner, lines) = if order.inner_axis() == 1 { (cols, rows) } else { (rows, cols) };
        let Wavefront { run, line_step } = self.wavefront(role, order);
        let run = max(run, MAX_VECTOR_BYTES);
        let padded = (inner * size).next_multiple_of(if run == BANK_BYTES { MAX_VECTOR_BYTES } else { run });

        // Lines are cut into panels of up to 128 bytes, and each panel holds all the lines.
        let width = power_dividing(padded, BANK_BYTES);
        let for_wgmma = self.wgmma.is_some() && !matches!(role, Role::C);
        let by_lines = if run == BANK_BYTES || (width == run && line_step == 1 && !for_wgmma) {
            Layout::row_major(lines, inner).with_ld(padded / size)
        } else if self.prefers_padding(role, inner * size) {
            Layout::row_major(lines, inner).with_ld(self.padded_ld(role, order))
        } else {
            let spacing = width * line_step;
            let (from, to) = (max(spacing, BANK_BYTES).ilog2(), min(spacing, BANK_BYTES).ilog2());
            let swizzle = Swizzle::new(to - run.ilog2(), (run / size).ilog2(), from - run.ilog2());
            let panel = (lines * width).next_multiple_of(BANK_BYTES);
            let along = Axis::nested(&[(width / size, 1), (padded / width, panel / size)]);
            Layout::new(Axis::new(lines, width / size), along).truncated(lines, inner).swizzled(swizzle)
        };
        let layout = if order.inner_axis() == 1 { by_lines } else { by_lines.transposed() };
        layout.aligned(MAX_VECTOR_BYTES).aligned(require!(self.description.alignment(role)))
    }

    pub(crate) const fn within_shared_memory(mut self) -> Self {
        let bytes =
            require!(self.description.shared_size([self.suggested_layout(Role::A), self.suggested_layout(Role::B)]));
        self.suggests_plain = bytes > self.architecture.shared_bytes;
        self
    }

    /// Returns the shortest leading dimension that allows 16-byte copies and gives the plain layout no bank conflicts,
    /// or as few as such copies allow.
    pub const fn suggested_leading_dimension(&self, role: Role) -> usize {
        if self.description.packing_of(role).is_some() {
            return require!(self.description.leading_dimension(role));
        }
        self.padded_ld(role, self.description.arrangement()[role as usize])
    }

    /// Loads of single elements use many addresses. With a swizzle each needs arithmetic and a register, while with
    /// padding it is a constant offset. Short lines keep the swizzle, as padding would give copies bank conflicts.
    const fn prefers_padding(&self, role: Role, line_bytes: usize) -> bool {
        let is_by_elements = self.wgmma.is_none() && !(self.loads_as_stored(role) && self.stored_size(role) <= 4);
        let has_room = self.padded_bytes(Role::A) + self.padded_bytes(Role::B) <= self.architecture.shared_bytes / 2;
        !matches!(role, Role::C)
            && is_by_elements
            && has_room
            && (line_bytes >= BANK_BYTES || !line_bytes.is_power_of_two())
    }

    const fn padded_bytes(&self, role: Role) -> usize {
        let order = self.suggested_order(role);
        let lines = require!(self.description.shape(role))[1 - order.inner_axis()];
        lines * self.padded_ld(role, order) * self.stored_size(role) * self.description.products_per_block()
    }

    const fn padded_ld(&self, role: Role, order: Order) -> usize {
        let size = self.stored_size(role);
        let bytes = require!(self.description.shape(role))[order.inner_axis()] * size;
        let Wavefront { run, line_step } = self.wavefront(role, order);
        if run == BANK_BYTES {
            return bytes.next_multiple_of(MAX_VECTOR_BYTES) / size;
        }
        // With an odd number of units in a line, each line starts on the banks after those of the previous one.
        let unit = max(run / line_step, MAX_VECTOR_BYTES);
        (bytes.div_ceil(unit) | 1) * unit / size
    }

    const fn stored_size(&self, role: Role) -> usize {
        self.description.storage()[role as usize].size()
    }

    const fn suggested_order(&self, role: Role) -> Order {
        // Only 16-bit elements can be transposed on their way to the tensor cores. Other sizes are made contiguous
        // along K if wgmma needs that, or if `mma.sync` would have to gather single bytes.
        let size = self.stored_size(role);
        let along_k = size != 2 && (self.wgmma.is_some() || (size == 1 && self.loads_as_stored(role)));
        match role {
            Role::A if along_k => Order::RowMajor,
            Role::B if along_k => Order::ColMajor,
            _ => self.description.arrangement()[role as usize],
        }
    }

    /// Whether `mma.sync` takes the stored elements with no conversion.
    const fn loads_as_stored(&self, role: Role) -> bool {
        let stored = self.description.storage()[role as usize];
        matches!(self.general.unit, Unit::MmaSync)
            && !stored.complex
            && stored.scalar.is(self.general.types[role as usize])
            && stored.is(self.description.precision()[role as usize])
    }

    const fn wavefront(&self, role: Role, order: Order) -> Wavefront {
        let (size, inner) = (self.stored_size(role), order.inner_axis());
        if matches!(role, Role::C) {
            let (along, across) = (&self.tiling.0[inner], &self.tiling.0[1 - inner]);
            let pitch = along.run() as usize * size;
            return Wavefront::of_lanes(along.lane_mask, pitch, across.lane_step as usize);
        }
        let (lines, along_k) = (&self.tiling.0[role as usize], inner == 1 - role as usize);
        let per_lane = self.general.per_lane();
        match self.general.unit {
            Unit::Fma if along_k => Wavefront { run: MAX_VECTOR_BYTES, line_step: lines.lane_step as usize },
            Unit::Fma => Wavefront { run: BANK_BYTES, line_step: 1 },
            // ldmatrix and wgmma take 16 bytes from each of 8 lines.
            _ if self.loads_as_stored(role) && (size == 2 || (along_k && size <= 4)) => {
                Wavefront { run: MAX_VECTOR_BYTES, line_step: 1 }
            }
            _ if along_k => Wavefront::of_lanes(0b00011, per_lane * size, 1),
            _ => Wavefront::of_lanes(0b11100, size, per_lane),
        }
    }
}

impl Wavefront {
    /// The lanes that differ in the bits of `mask` are `pitch` bytes apart on one line. The other bits select the line.
    const fn of_lanes(mask: u32, pitch: usize, line_step: usize) -> Self {
        let lanes = min(WARP_SIZE, BANK_BYTES / min(pitch, MAX_VECTOR_BYTES)) as u32;
        let along = 1 << (mask & (lanes - 1)).count_ones();
        let run = match () {
            () if along == lanes as usize => BANK_BYTES,
            // Such lanes take one vector each and leave gaps, which the next line must fill.
            () if pitch > MAX_VECTOR_BYTES => MAX_VECTOR_BYTES,
            () => min(along * pitch, BANK_BYTES),
        };
        Self { run, line_step }
    }
}
