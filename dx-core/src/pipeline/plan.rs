//! How a block is split into consumers and a producer, and what a pipeline needs of it.

use crate::description::gemm::Role;
use crate::element::Scalar;
use crate::plan::gemm::Plan;
use crate::target::architecture::{Architecture, Feature, MAX_REGISTERS, REGISTER_STEP, WARP_SIZE};
use crate::target::dim3::Dim3;
use crate::target::instruction::Unit;
use crate::target::tensor_box::TensorBox;
use dx_layout::{MAX_ALIGNMENT, Refusal, SharedStorageCalc, attempt, make_shared_storage_calc, max, min, refusal};

/// The threads that fill the rings: one warpgroup, after the consumers.
pub const PRODUCER_THREADS: usize = 128;
/// A consumer warp stores through two buffers of this size: 16 rows of 128 bytes.
pub const STAGING_BYTES: usize = 2048;
/// A stage has two mbarriers.
pub const STAGE_BARRIER_BYTES: usize = 16;
/// A producer that runs a kernel's own scheduler hands the consumers their work through a ring of this depth.
pub const WORK_RING_DEPTH: usize = 8;
/// One stage of that ring.
pub const WORK_BYTES: usize = 32;
/// The flags at the start of the memory through which blocks pass partial sums.
pub const SCRATCH_FLAG_BYTES: usize = 64 << 10;
/// A pipeline multiplies one stage while it fills another.
pub const MIN_DEPTH: usize = 2;
/// More stages only delay the first product.
pub const DEFAULT_MAX_DEPTH: usize = 8;
/// With more blocks on a multiprocessor, a producer has next to no registers to give.
pub const MAX_TRADING_BLOCKS: usize = 4;
/// The most terms that an `f32` sum takes before it starts again from zero. On Hopper, a sum of terms with one sign
/// loses up to 1.2e-8 of its value for each term. Older tensor cores keep one bit less, and those that dx has not been
/// measured on may, so they get half as many terms.
const MAX_TERMS: usize = 16384;
/// The codes that a multiprocessor decodes in a cycle, and passes to the tensor cores.
const DECODING_RATE: usize = 32;

/// How many partial sums of so many 16-byte pieces a thread reads at once. Small ones then share one latency.
pub const fn sums_at_once(vectors: usize) -> usize {
    match vectors {
        ..=4 => 4,
        5..=8 => 2,
        _ => 1,
    }
}

/// The split of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RolePlan {
    /// The threads of the description.
    pub consumers: usize,
    /// With the producer.
    pub block: Dim3,
    pub(super) architecture: Architecture,
    /// The registers that a consumer's product leaves, with one block on a multiprocessor.
    pub spare_registers: usize,
    /// For all consumers. Zero where they store straight from registers.
    pub staging_bytes: usize,
    /// Whether the consumers read by wgmma.
    pub uses_wgmma: bool,
}

/// What the host needs to know of a pipeline's description.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PipelinePlan {
    /// The split of its blocks.
    pub roles: RolePlan,
    /// M, N and K of a tile.
    pub size: [usize; 3],
    /// For A and B, if TMA can fill their tiles.
    pub boxes: [Option<TensorBox>; 2],
    /// What A and B take of a stage.
    pub slot_bytes: [usize; 2],
    /// Whether A is packed. The consumers then read it with ordinary loads, so it is never multicast.
    pub is_packed: bool,
    /// What the scales of fp8 operands take for each stage. They lie apart from it, as they need no alignment.
    pub scale_bytes: usize,
    /// The 16-byte pieces of the sum that a consumer thread holds.
    pub sum_vectors: usize,
    /// The cycles in which a multiprocessor multiplies one stage, at its peak rate.
    pub step_cycles: usize,
    /// What multiplies.
    pub unit: Unit,
    /// The rows and columns of C that one warp has.
    pub warp_tile: [usize; 2],
    /// The steps after which the sum is set aside in memory and starts again from zero, if its type needs that.
    pub chunk_steps: Option<u32>,
    /// Those of `RequiredMantissaBits`.
    pub mantissa_bits: Option<u32>,
}

impl RolePlan {
    /// The registers of a producer thread and of a consumer thread, if the first gives some to the second. A producer
    /// that `is_busy` with the kernel's own closures keeps more, if the consumers can spare them.
    pub const fn traded_registers(&self, blocks_per_sm: usize, is_busy: bool) -> Option<[usize; 2]> {
        let at_launch = self.architecture.registers_per_thread(blocks_per_sm * self.block.x);
        if !self.architecture.has(Feature::RegisterTrading)
            || at_launch == MAX_REGISTERS
            || blocks_per_sm > MAX_TRADING_BLOCKS
            || blocks_per_sm * self.block.x > self.architecture.warps_per_sm * WARP_SIZE
        {
            return None;
        }
        let producer = match () {
            () if self.consumers > 256 || at_launch < 128 => 32,
            () if is_busy && blocks_per_sm == 1 && self.spare_registers >= 48 => 72,
            () => 56,
        };
        let consumer = (at_launch * self.block.x - producer * PRODUCER_THREADS) / self.consumers;
        let consumer = consumer / REGISTER_STEP * REGISTER_STEP;
        if consumer > at_launch { Some([producer, consumer]) } else { None }
    }

    /// The registers of a consumer thread.
    pub const fn consumer_registers(&self, blocks_per_sm: usize) -> usize {
        match self.traded_registers(blocks_per_sm, false) {
            Some([_, consumer]) => consumer,
            None => self.architecture.registers_per_thread(blocks_per_sm * self.block.x),
        }
    }

    /// Whether the architecture has the copy engine.
    pub const fn has_tma(&self) -> bool {
        self.architecture.has(Feature::Tma)
    }

    /// Whether blocks can fetch a common operand once. A producer can wait for the ordinary loads of its own block
    /// alone, so the consumers must read by wgmma.
    pub const fn may_multicast(&self) -> bool {
        self.uses_wgmma && self.architecture.has(Feature::Clusters)
    }

    /// Adds the rings' stages, the staging buffers and the barriers, in that order.
    pub const fn add_to(&self, calc: SharedStorageCalc, stages: usize, bytes_of_all: usize) -> SharedStorageCalc {
        calc.add_bytes(
            MAX_ALIGNMENT,
            bytes_of_all.saturating_add(self.staging_bytes).saturating_add(stages.saturating_mul(STAGE_BARRIER_BYTES)),
        )
    }
}

impl PipelinePlan {
    /// A and B.
    pub const fn stage_bytes(&self) -> usize {
        self.slot_bytes[0] + self.slot_bytes[1]
    }

    /// The user's own bytes, and then the pipeline's, with barriers for one stage more. One that `is_open` ends in its
    /// ring of work, and then its scales.
    pub const fn storage(&self, own_bytes: usize, depth: usize, is_open: bool) -> SharedStorageCalc {
        let of_work = if is_open { WORK_RING_DEPTH * (1 + WORK_BYTES / STAGE_BARRIER_BYTES) } else { 0 };
        self.roles.add_to(
            make_shared_storage_calc().add_bytes(1, own_bytes),
            depth + 1 + of_work + depth.saturating_mul(self.scale_bytes / STAGE_BARRIER_BYTES),
            depth.saturating_mul(self.stage_bytes()),
        )
    }

    /// Of one element of A, or of B.
    pub(super) fn element_bytes(&self, role: usize) -> f64 {
        self.slot_bytes[role] as f64 / (self.size[role] * self.size[2]) as f64
    }

    /// The boxes in which each block of a cluster fetches its share of A and of B.
    pub fn boxes_in(&self, [down, across]: [usize; 2]) -> [Option<TensorBox>; 2] {
        let [a, b] = self.boxes;
        let a = a.filter(|_| across == 1 || !self.is_packed);
        [a.and_then(|a| a.shared_by(across)), b.and_then(|b| b.shared_by(down))]
    }

    /// What one block hands to another when they share a tile's K.
    pub const fn partial_bytes(&self) -> usize {
        16 * self.sum_vectors * self.roles.consumers
    }
}

#[doc(hidden)]
impl Plan {
    pub const fn roles(&self) -> Result<RolePlan, Refusal> {
        let (architecture, Dim3 { x: consumers, y, z }) = (self.architecture, self.block_dim());
        let sm = architecture.sm;
        if !architecture.has(Feature::AsyncCopies) {
            return Err(refusal!(
                Invalid,
                "Sm<{}> has no asynchronous copies for a pipeline: use Sm<80> or later",
                sm as usize
            ));
        }
        if matches!(self.description.warp_scope, Some(true)) {
            return Err(refusal!(Invalid, "a pipeline's product is the whole block's: remove Warp"));
        }
        if y * z != 1 || !consumers.is_multiple_of(128) || consumers > 384 {
            return Err(refusal!(
                Invalid,
                "a pipeline cannot have {} x {} x {} consumers: use BlockDim<128>, <256> or <384>",
                consumers,
                y,
                z
            ));
        }
        let is_staged = architecture.has(Feature::Tma)
            && !matches!(self.general.unit, Unit::Fma)
            && self.description.precision()[2].size() <= 4;
        let mut roles = RolePlan {
            consumers,
            block: Dim3::new(consumers + PRODUCER_THREADS, 1, 1),
            architecture,
            spare_registers: 0,
            staging_bytes: if is_staged { 2 * STAGING_BYTES * consumers / WARP_SIZE } else { 0 },
            uses_wgmma: self.wgmma.is_some(),
        };
        let limit = roles.consumer_registers(1);
        if self.registers() > limit {
            return Err(refusal!(
                Registers,
                "a {} x {} accumulator needs {} registers a thread, but {} consumers on Sm<{}> have {}: use a smaller size",
                self.size[0],
                self.size[1],
                self.registers(),
                consumers,
                sm as usize,
                limit
            ));
        }
        let narrow_sum = if self.promotes(&self.instruction()) { self.instruction().shape[1] / 2 } else { 0 };
        roles.spare_registers = (limit - self.registers()).saturating_sub(narrow_sum);
        Ok(roles)
    }

    pub const fn pipeline(&self) -> Result<PipelinePlan, Refusal> {
        let (a, b, [stored_a, stored_b, _]) =
            (self.suggested_layout(Role::A), self.suggested_layout(Role::B), self.description.storage());
        let [rows, cols] = self.tiling.0;
        let plan = PipelinePlan {
            roles: attempt!(self.roles()),
            size: self.size,
            boxes: [TensorBox::of(&a, stored_a.size()), TensorBox::of(&b, stored_b.size())],
            slot_bytes: [TensorBox::slot_bytes(&a, stored_a.size()), TensorBox::slot_bytes(&b, stored_b.size())],
            is_packed: self.description.packing().is_some(),
            scale_bytes: if let Some(tile) = self.description.scale_tile() { tile.bytes() } else { 0 },
            sum_vectors: (self.tiling.values() * self.description.precision()[2].size()).div_ceil(16),
            step_cycles: self.step_cycles(),
            unit: self.instruction().unit,
            warp_tile: [rows.count as usize * rows.lanes() as usize, cols.count as usize * cols.lanes() as usize],
            chunk_steps: self.chunk_steps(),
            mantissa_bits: self.description.mantissa_bits,
        };
        attempt!(self.description.check_shared(plan.storage(0, MIN_DEPTH, false).get(), "two stages"));
        Ok(plan)
    }

    const fn chunk_steps(&self) -> Option<u32> {
        let ([a, b, c], instruction) = (self.description.precision(), self.instruction());
        if !c.scalar.is(Scalar::F32) {
            return None;
        }
        let is_older = !self.architecture.has(Feature::WideSums) && !matches!(instruction.unit, Unit::Fma);
        // A promoted sum gets one term for at least an instruction's products, and a complex product has two in each
        // part.
        let products_per_term = if self.promotes(&instruction) { instruction.shape[2] } else { 1 };
        let terms = (self.size[2] * min(a.parts(), b.parts())).div_ceil(products_per_term);
        Some(max(1, (MAX_TERMS >> is_older as u32) / terms) as u32)
    }

    /// At an H100's rates.
    const fn step_cycles(&self) -> usize {
        let (instruction, [a, b, _]) = (self.instruction(), self.description.precision());
        let size = instruction.types[0].size();
        let per_cycle = match instruction.unit {
            Unit::Fma => 512 / size,
            Unit::MmaSync if size == 8 => 128,
            Unit::MmaSync => 2560 / size,
            // Adding the narrow sums to the wide ones leaves gaps between the products.
            Unit::Wgmma if self.promotes(&instruction) => 3500 / size,
            Unit::Wgmma => 4096 / min(size, 4),
        };
        let decoding =
            if self.description.packing().is_some() { self.size[0] * self.size[2] / DECODING_RATE } else { 0 };
        max((self.size[0] * self.size[1] * self.size[2] * a.parts() * b.parts()).div_ceil(per_cycle), decoding)
    }
}
