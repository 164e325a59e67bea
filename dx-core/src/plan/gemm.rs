//! The planner: from a description to its instruction, tiling and registers.

use super::tiling::Tiling;
use crate::description::gemm::{Description, Role, SUGGESTED_WARPS};
use crate::element::{ElementType, Scalar};
use crate::target::architecture::{Architecture, WARP_SIZE};
use crate::target::dim3::Dim3;
use crate::target::instruction::{Instruction, Opcode, Unit};
use crate::target::wgmma::Canonical;
use dx_layout::{Layout, MAX_VECTOR_BYTES, Refusal, attempt, max, min, power_dividing, refusal};

/// Registers left for addresses, loop counters and the B operand.
const RESERVED_REGISTERS: usize = 24;
/// The most registers for C in one pass of `execute_shared`. More would only cost occupancy.
const PASS_REGISTERS: usize = 128;

/// Every choice that follows from a description: the instruction, the block, the layouts and each thread's fragment of
/// C. It is a description's `PLAN`, or the result of [`Description::plan`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Plan {
    pub(crate) description: Description,
    pub(crate) size: [usize; 3],
    pub(crate) architecture: Architecture,
    block_dim: Dim3,
    /// The instruction for operands in registers: `mma.sync` or FMA.
    pub(crate) general: Instruction,
    /// The instruction that replaces `general` if the operands' layouts allow it.
    pub(crate) wgmma: Option<Instruction>,
    pub(crate) tiling: Tiling,
    /// Whether the suggested layouts are the plain ones, because A and B would not fit in shared memory with padding.
    pub(crate) suggests_plain: bool,
}

impl Description {
    /// Chooses the instruction, the block, the layouts and the fragments for this description.
    ///
    /// # Errors
    /// If the description is incomplete or not valid, or if A and B do not fit in shared memory.
    pub const fn plan(&self) -> Result<Plan, Refusal> {
        let (size, architecture) = (attempt!(self.size()), attempt!(self.architecture()));
        attempt!(self.check_quantized());
        let [a, b, _] = attempt!(self.layouts());
        attempt!(self.check_types());
        attempt!(self.check_mantissa_bits());
        let block_dim = match self.block_dim {
            Some(block_dim) => attempt!(block_dim.as_block(WARP_SIZE)),
            None => attempt!(self.suggested_block_dim()),
        };
        if self.is_warp_scope() && !block_dim.count().is_multiple_of(WARP_SIZE) {
            return Err(refusal!(
                Invalid,
                "a Warp description has {} threads: use a multiple of 32",
                block_dim.count()
            ));
        }
        attempt!(self.check_shared(attempt!(self.shared_size([a, b])), "A and B"));

        let [m, n, _] = size;
        let warps = self.warps_per_product(block_dim);
        let (general, tiling) = match Opcode::find(Unit::MmaSync, Some(&architecture), self.precision()) {
            Some(instruction) => (instruction, Tiling::for_mma(m, n, warps, self.max_warps_across())),
            None => (
                Instruction::fma(self.working_type().scalar),
                Tiling::for_fma(m, n, [warps, self.max_warps_across()], self.line_runs(), self.arrangement()[2]),
            ),
        };
        let plan = Plan {
            description: *self,
            size,
            architecture,
            block_dim,
            general,
            wgmma: None,
            tiling,
            suggests_plain: false,
        };
        Ok(if let Ok(on_wgmma) = plan.on_wgmma() { on_wgmma } else { plan }.within_shared_memory())
    }

    /// Whether the description would be valid on the architecture `sm`, with room for A and B in shared memory.
    /// [`Plan::check_shared_api`] and [`Plan::check_registers`] say whether C fits in shared memory or in registers.
    pub const fn fits(&self, sm: u32) -> bool {
        self.with_sm(sm).plan().is_ok()
    }

    /// Returns the block size that is used if the description has none. It has enough threads, up to 256, to hold C in
    /// at most 64 registers each, and whole warpgroups for wgmma.
    ///
    /// # Errors
    /// If the size or the architecture is missing or not valid.
    pub const fn suggested_block_dim(&self) -> Result<Dim3, Refusal> {
        let (size, architecture) = (attempt!(self.size()), attempt!(self.architecture()));
        let words = (size[0] * size[1] * self.precision()[2].size()).div_ceil(4);
        let threads = match words {
            _ if self.is_warp_scope() => SUGGESTED_WARPS * WARP_SIZE,
            8193.. => 256,
            // With two warps for each warp scheduler, one decodes while the other waits.
            _ if self.packing().is_some() => min(256, size[0].div_ceil(16).next_power_of_two() * WARP_SIZE),
            _ if self.wgmma(size, &architecture).is_ok() => 128,
            _ => min(128, max(WARP_SIZE, (words / 16).next_power_of_two())),
        };
        Ok(Dim3::new(threads, 1, 1))
    }

    const fn is_warp_scope(&self) -> bool {
        matches!(self.warp_scope, Some(true))
    }

    const fn max_warps_across(&self) -> usize {
        if matches!(self.whole_rows, Some(true)) || self.is_quantized() { 1 } else { usize::MAX }
    }

    const fn warps_per_product(&self, block_dim: Dim3) -> usize {
        if self.is_warp_scope() { 1 } else { block_dim.count() / WARP_SIZE }
    }

    const fn working_type(&self) -> ElementType {
        let [a, b, c] = self.precision();
        // A and B are each combined with C first. Two small integers together would give i32, which needs an f64.
        a.working_with(c).working_with(b.working_with(c))
    }

    /// How many rows of A, and columns of B, one vector load takes in the description's arrangement.
    const fn line_runs(&self) -> [usize; 2] {
        const fn run(contiguous: bool, stored: ElementType) -> usize {
            if contiguous { min(4, MAX_VECTOR_BYTES / stored.size()) } else { 1 }
        }
        let ([a, b, _], [stored_a, stored_b, _]) = (self.arrangement(), self.storage());
        [run(a.inner_axis() == 0, stored_a), run(b.inner_axis() == 1, stored_b)]
    }

    /// The wgmma for this product, or why there is none. It needs real, unconverted operands and whole instructions.
    const fn wgmma(&self, [m, n, k]: [usize; 3], architecture: &Architecture) -> Result<Instruction, Refusal> {
        let ([a, b, c], storage) = (self.precision(), self.storage());
        let Some(found) = Opcode::find(Unit::Wgmma, Some(architecture), [a, b, c]) else {
            return Err(match Opcode::find(Unit::Wgmma, None, [a, b, c]) {
                Some(_) => refusal!(Invalid, "it needs Sm<90>"),
                None => refusal!(
                    Invalid,
                    "it has no form for {} x {} into {}",
                    text(a.name()),
                    text(b.name()),
                    text(c.name())
                ),
            });
        };
        if c.complex {
            Err(refusal!(Invalid, "it takes no complex numbers"))
        } else if !(a.is(storage[0]) || self.packing().is_some()) || !b.is(storage[1]) {
            Err(refusal!(Invalid, "it needs A and B stored in the types in which they are multiplied"))
        } else if m % 64 != 0 || n % 8 != 0 || k % found.shape[2] != 0 {
            Err(refusal!(Invalid, "it needs a multiple of 64 x 8 x {}, not {} x {} x {}", found.shape[2], m, n, k))
        } else {
            Ok(found)
        }
    }

    const fn check_types(&self) -> Result<(), Refusal> {
        let ([a, b, c], storage) = (self.precision(), self.storage());
        let fix = if c.scalar.is_integer() && !(a.scalar.is_integer() && b.scalar.is_integer()) {
            "floats as an integer: make C a float"
        } else if !c.complex && (a.complex || b.complex) {
            "complex numbers as a real: make C complex"
        } else {
            ""
        };
        if !fix.is_empty() {
            let (a, b, c) = (a.name(), b.name(), c.name());
            return Err(refusal!(Invalid, "Precision<{}, {}, {}> sums {}", text(a), text(b), text(c), text(fix)));
        }
        let mut index = 0;
        while index < 3 {
            let (computed, stored) = (self.precision()[index], storage[index]);
            if computed.complex != stored.complex {
                return Err(refusal!(
                    Invalid,
                    "{} is stored as {} but computed as {}: make both real or both complex",
                    text(Role::ALL[index].name()),
                    text(stored.name()),
                    text(computed.name())
                ));
            }
            index += 1;
        }
        Ok(())
    }

    const fn check_mantissa_bits(&self) -> Result<(), Refusal> {
        let Some(bits) = self.mantissa_bits else { return Ok(()) };
        let ([a, b, c], [stored_a, stored_b, _]) = (self.precision(), self.storage());
        let is_uniform = a.is(c) && b.is(c) && stored_a.is(c) && stored_b.is(c);
        let digits = match c.scalar {
            Scalar::F32 if is_uniform => f32::MANTISSA_DIGITS,
            Scalar::F64 if is_uniform => f64::MANTISSA_DIGITS,
            _ => {
                return Err(refusal!(
                    Invalid,
                    "RequiredMantissaBits cannot emulate {} times {} into {}: use one of f32, f64 and their complex types for all",
                    text(stored_a.name()),
                    text(stored_b.name()),
                    text(c.name())
                ));
            }
        };
        if bits == 0 || bits > digits {
            return Err(refusal!(
                Invalid,
                "RequiredMantissaBits<{}> is not valid for {}: use 1 to {}",
                bits as usize,
                text(c.name()),
                digits as usize
            ));
        }
        Ok(())
    }

    /// Refuses `bytes` of shared memory for `what`, if the architecture has less.
    #[doc(hidden)]
    pub const fn check_shared(&self, bytes: usize, what: &'static str) -> Result<(), Refusal> {
        let ([m, n, k], Architecture { sm, shared_bytes, .. }) = (attempt!(self.size()), attempt!(self.architecture()));
        if bytes <= shared_bytes {
            return Ok(());
        }
        Err(refusal!(
            SharedMemory,
            "{} of Size<{}, {}, {}> need {} bytes of shared memory, but Sm<{}> has {}: use a smaller size",
            text(what),
            m,
            n,
            k,
            bytes,
            sm as usize,
            shared_bytes
        ))
    }
}

impl Plan {
    /// Returns the block size to launch with.
    pub const fn block_dim(&self) -> Dim3 {
        self.block_dim
    }

    /// Returns the instruction that runs on the suggested layouts.
    pub const fn instruction(&self) -> Instruction {
        self.instruction_for(&self.suggested_layout(Role::A), &self.suggested_layout(Role::B))
    }

    /// Returns the instruction that runs on tiles with these layouts and no `on_load` closures.
    pub const fn instruction_for(&self, a: &Layout, b: &Layout) -> Instruction {
        match (self.wgmma, self.descriptors(a, b)) {
            (Some(mut wgmma), Some([_, b])) => {
                wgmma.shape[1] = self.wgmma_width(&self.tiling, b.transposed, 0);
                wgmma
            }
            _ => self.general,
        }
    }

    /// Estimates how many registers a thread needs when C is an `Accumulator` in registers.
    pub const fn registers(&self) -> usize {
        self.registers_with(&self.tiling)
    }

    /// Checks that C can be an `Accumulator` in registers.
    ///
    /// # Errors
    /// If a thread has too few registers. `execute_shared`, whose C is in shared memory, has no such limit.
    pub const fn check_registers(&self) -> Result<(), Refusal> {
        if self.registers() <= self.register_limit() {
            return Ok(());
        }
        if self.description.packing().is_some() {
            return Err(refusal!(
                Registers,
                "the sum and the codes of Size<{}, {}, {}> need {} registers a thread, but a block of {} threads has {}: \
                 use more threads, a shorter K or a smaller size",
                self.size[0],
                self.size[1],
                self.size[2],
                self.registers(),
                self.block_dim.count(),
                self.register_limit()
            ));
        }
        let fix = if self.description.is_warp_scope() || self.block_dim.count() >= 256 { "" } else { "more threads, " };
        Err(refusal!(
            Registers,
            "a {} x {} accumulator of {} needs {} registers a thread, but a block of {} threads has {}: use {}a \
             smaller size or the shared API",
            self.size[0],
            self.size[1],
            text(self.description.precision()[2].name()),
            self.registers(),
            self.block_dim.count(),
            self.register_limit(),
            text(fix)
        ))
    }

    /// Checks that there is room for `execute_shared`, whose C is in shared memory.
    ///
    /// # Errors
    /// If A, B and C do not fit in shared memory with plain layouts.
    pub const fn check_shared_api(&self) -> Result<(), Refusal> {
        let bytes = attempt!(self.description.shared_size::<3>(attempt!(self.description.layouts())));
        self.description.check_shared(bytes, "A, B and C")
    }

    /// This plan with wgmma and the tiling for it, or the reason why wgmma cannot be used.
    const fn on_wgmma(&self) -> Result<Self, Refusal> {
        let wgmma = Some(attempt!(self.description.wgmma(self.size, &self.architecture)));
        let warps = self.description.warps_per_product(self.block_dim);
        if warps < 4 {
            return Err(refusal!(Invalid, "it needs 4 warps for a product, not {}", warps));
        }
        let moved = Self {
            wgmma,
            tiling: Tiling::for_wgmma(self.size[0], self.size[1], warps / 4, self.description.max_warps_across()),
            ..*self
        };
        // If only some warpgroups can divide C evenly, they may lack the registers for it, although all warps together
        // have enough.
        if moved.check_registers().is_err() && self.check_registers().is_ok() {
            let (needed, limit) = (moved.registers(), self.register_limit());
            return Err(refusal!(Registers, "its tiling needs {} registers a thread, of {}", needed, limit));
        }
        Ok(moved)
    }

    const fn register_limit(&self) -> usize {
        self.architecture.registers_per_thread(self.block_dim.count())
    }

    const fn sum_registers(&self, tiling: &Tiling) -> usize {
        (tiling.values() * self.description.precision()[2].size()).div_ceil(4)
    }

    #[doc(hidden)]
    pub const fn registers_with(&self, tiling: &Tiling) -> usize {
        let parts = self.description.precision()[2].parts();
        let per_row = match self.general.unit {
            Unit::Fma => parts * self.general.types[0].size() / 4,
            _ => parts * 2 * max(4, self.general.types[0].size()) / 4,
        };
        let quantized = self.description.quantized_registers(tiling, self.wgmma.is_some());
        self.sum_registers(tiling) + tiling.0[0].count as usize * per_row + quantized + RESERVED_REGISTERS
    }
}

/// What dx-device and cargo-dx ask of a plan.
#[doc(hidden)]
impl Plan {
    pub const fn tiling(&self) -> Tiling {
        self.tiling
    }

    /// The tiling for `execute_shared`: the same warps, with C cut into as many passes as the registers require.
    pub const fn tiling_in_passes(&self) -> Tiling {
        let mut tiling = self.tiling;
        while self.sum_registers(&tiling) > PASS_REGISTERS || self.registers_with(&tiling) + 16 > self.register_limit()
        {
            let Some(smaller) = tiling.in_more_passes() else { break };
            tiling = smaller;
        }
        tiling
    }

    /// The registers that remain after the accumulator and the operands of one step along K.
    pub const fn spare_registers(&self, tiling: &Tiling) -> usize {
        self.register_limit().saturating_sub(self.registers_with(tiling))
    }

    pub const fn general_instruction(&self) -> Instruction {
        self.general
    }

    /// The wgmma matrix descriptors of A and B, if wgmma can read both.
    pub const fn descriptors(&self, a: &Layout, b: &Layout) -> Option<[Canonical; 2]> {
        let Some(wgmma) = self.wgmma else { return None };
        let size = wgmma.types[0].size();
        let a = if self.description.packing().is_some() { Some(Canonical::UNUSED) } else { Canonical::of(a, size) };
        match (a, Canonical::of(&b.transposed(), size)) {
            (Some(a), Some(b)) => Some([a, b]),
            _ => None,
        }
    }

    /// Why tiles with these layouts cannot use wgmma, or `None` if they can.
    pub const fn why_not_wgmma(&self, a: &Layout, b: &Layout) -> Option<Refusal> {
        match self.on_wgmma() {
            Err(reason) => Some(reason),
            Ok(_) if self.descriptors(a, b).is_some() => None,
            Ok(_) => Some(refusal!(Invalid, "its descriptors cannot express these layouts: use the suggested ones")),
        }
    }

    /// Whether the tensor cores' reduced-precision fp8 sums are added to an `f32` accumulator at intervals.
    pub const fn promotes(&self, instruction: &Instruction) -> bool {
        instruction.has_narrow_sum() && !matches!(self.description.fast_accumulation, Some(true))
    }

    /// The N of a warpgroup's next wgmma, after `done` of its columns.
    pub const fn wgmma_width(&self, tiling: &Tiling, b_is_transposed: bool, done: usize) -> usize {
        let (wgmma, cols) = (self.wgmma.expect("the plan has wgmma"), &tiling.0[1]);
        let stretch = (cols.count * cols.lanes()) as usize;
        let mut width = wgmma.widest(stretch - done);
        if b_is_transposed && cols.warps * cols.passes > 1 {
            // If B is contiguous along N, an instruction must not start inside one swizzled line and end in the next.
            width = power_dividing(stretch, 1 << width.ilog2());
        }
        if self.promotes(&wgmma) {
            width = min(width, 2 << min(64, max(4, self.spare_registers(tiling))).ilog2());
        }
        width
    }
}
