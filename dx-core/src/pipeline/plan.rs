//! How a block is split into consumers and a producer, and the registers and shared memory that a pipeline needs.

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
/// A consumer warp's epilogue stores through two shared buffers of this size: 16 rows of 128 bytes.
pub const STAGING_BYTES: usize = 2048;
/// The bytes of a stage's two mbarriers.
pub const STAGE_BARRIER_BYTES: usize = 16;
/// With a custom scheduler, the producer passes the consumers their work through a ring of this many entries.
pub const WORK_RING_DEPTH: usize = 8;
/// The bytes of one entry of the work ring.
pub const WORK_BYTES: usize = 32;
/// The bytes of flags at the start of the workspace through which blocks pass partial sums.
pub const SCRATCH_FLAG_BYTES: usize = 64 << 10;
/// The fewest stages. A pipeline multiplies one stage while it fills another.
pub const MIN_DEPTH: usize = 2;
/// The most stages that a pipeline gets by default. More would only delay the first product.
pub const DEFAULT_MAX_DEPTH: usize = 8;
/// The most blocks on a multiprocessor for which `setmaxnreg` is used. With more, a producer has few registers to give.
pub const MAX_TRADING_BLOCKS: usize = 4;
/// What ptxas needs for a wgmma beyond its sum. It holds both to the registers of the launch, even after `setmaxnreg`.
const REGISTERS_BESIDE_WGMMA: usize = 26;
/// The most terms that an `f32` accumulator takes before it starts again from zero. On Hopper, a sum of terms with the
/// same sign loses up to 1.2e-8 of its value for each term. Older tensor cores keep one bit less, and those that dx has
/// not been measured on may too, so both get half as many terms.
const MAX_TERMS: usize = 16384;
/// The 4-bit codes that a multiprocessor decodes and passes to the tensor cores in one cycle.
const DECODING_RATE: usize = 32;

/// How many accumulators a main loop may return if its K is split.
pub const MAX_SPLIT_SUMS: usize = 8;

/// How many partial sums a thread reads at once, if each has `vectors` 16-byte vectors. Reading small ones together
/// overlaps their latencies.
pub const fn sums_at_once(vectors: usize) -> usize {
    match vectors {
        ..=4 => 4,
        5..=8 => 2,
        _ => 1,
    }
}

/// The split of a block into consumer warps and a producer warpgroup.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RolePlan {
    /// The number of consumer threads, which is the description's block size.
    pub consumers: usize,
    /// The whole block, including the producer.
    pub block: Dim3,
    pub(super) architecture: Architecture,
    /// The registers that a consumer has left beside its product, with one block on a multiprocessor.
    pub spare_registers: usize,
    /// The bytes of all consumers' epilogue buffers. It is zero if they store straight from registers.
    pub staging_bytes: usize,
    /// Whether the consumers multiply with wgmma.
    pub uses_wgmma: bool,
}

/// What the host needs to know of a pipeline's description.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PipelinePlan {
    /// The split of its blocks.
    pub roles: RolePlan,
    /// M, N and K of a tile.
    pub size: [usize; 3],
    /// The TMA boxes of A and B, if TMA can fill their tiles.
    pub boxes: [Option<TensorBox>; 2],
    /// The bytes of A and of B in one stage.
    pub slot_bytes: [usize; 2],
    /// Whether A is packed. The consumers then read it with ordinary loads, so it is never multicast.
    pub is_packed: bool,
    /// The bytes of fp8 scales for each stage. They are stored outside the stages, as they need no alignment.
    pub scale_bytes: usize,
    /// The size of a consumer thread's accumulator fragment, in 16-byte vectors.
    pub sum_vectors: usize,
    /// The cycles in which a multiprocessor multiplies one stage, at its peak rate.
    pub step_cycles: usize,
    /// The kind of instruction that multiplies.
    pub unit: Unit,
    /// The rows and columns of C that one warp owns.
    pub warp_tile: [usize; 2],
    /// The steps of K after which the accumulator is saved to memory and starts again from zero, to limit rounding
    /// error. `None` if its type does not need that.
    pub chunk_steps: Option<u32>,
    /// The `BITS` of the description's `RequiredMantissaBits`, if it has one.
    pub mantissa_bits: Option<u32>,
}

impl RolePlan {
    /// The registers of a producer thread and of a consumer thread after `setmaxnreg`, or `None` if it is not used. A
    /// producer that `is_busy` with the kernel's own closures keeps more, if the consumers can spare them.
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

    /// Whether the architecture has TMA.
    pub const fn has_tma(&self) -> bool {
        self.architecture.has(Feature::Tma)
    }

    /// Whether a cluster can multicast an operand. The consumers must use wgmma, because the producer's proxy fence
    /// covers only the ordinary loads of its own block.
    pub const fn may_multicast(&self) -> bool {
        self.uses_wgmma && self.architecture.has(Feature::Clusters)
    }

    /// Adds the rings' stages (`bytes_of_all` in total), the epilogue buffers and the mbarriers, in that order.
    pub const fn add_to(&self, calc: SharedStorageCalc, stages: usize, bytes_of_all: usize) -> SharedStorageCalc {
        calc.add_bytes(
            MAX_ALIGNMENT,
            bytes_of_all.saturating_add(self.staging_bytes).saturating_add(stages.saturating_mul(STAGE_BARRIER_BYTES)),
        )
    }
}

impl PipelinePlan {
    /// The bytes of A and B in one stage.
    pub const fn stage_bytes(&self) -> usize {
        self.slot_bytes[0] + self.slot_bytes[1]
    }

    /// The shared memory of a kernel: its `own_bytes`, and then the pipeline's, with mbarriers for one extra stage. If
    /// it `is_open`, the work ring follows. Any fp8 scales come last.
    pub const fn storage(&self, own_bytes: usize, depth: usize, is_open: bool) -> SharedStorageCalc {
        let of_work = if is_open { WORK_RING_DEPTH * (1 + WORK_BYTES / STAGE_BARRIER_BYTES) } else { 0 };
        self.roles.add_to(
            make_shared_storage_calc().add_bytes(1, own_bytes),
            depth + 1 + of_work + depth.saturating_mul(self.scale_bytes / STAGE_BARRIER_BYTES),
            depth.saturating_mul(self.stage_bytes()),
        )
    }

    /// The bytes of a stage for each element of A (`role` 0) or of B (1), padding included.
    pub(super) fn element_bytes(&self, role: usize) -> f64 {
        self.slot_bytes[role] as f64 / (self.size[role] * self.size[2]) as f64
    }

    /// The boxes in which each block of a cluster fetches its share of A and of B.
    pub fn boxes_in(&self, [down, across]: [usize; 2]) -> [Option<TensorBox>; 2] {
        let [a, b] = self.boxes;
        let a = a.filter(|_| across == 1 || !self.is_packed);
        [a.and_then(|a| a.shared_by(across)), b.and_then(|b| b.shared_by(down))]
    }

    /// The bytes of the partial sum that one block sends to another when they share a tile's K.
    pub const fn partial_bytes(&self) -> usize {
        16 * self.sum_vectors * self.roles.consumers
    }

    /// The bytes of scratch memory for one partial sum, and for the extents that a kernel's own main loop sends with it.
    pub const fn scratch_bytes(&self) -> usize {
        self.partial_bytes() + 8 * MAX_SPLIT_SUMS * self.roles.consumers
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
        let (sum, at_launch) = (self.description.precision()[2], architecture.registers_per_thread(roles.block.x));
        let (width, limit) = (self.instruction().shape[1], roles.consumer_registers(1));
        let of_wgmma = width * sum.size() / sum.parts() / 8 + REGISTERS_BESIDE_WGMMA;
        if roles.uses_wgmma && of_wgmma > at_launch {
            return Err(refusal!(
                Registers,
                "a wgmma of {} columns needs {} registers a thread, but a block with {} consumers starts with {}: use a smaller N",
                width,
                of_wgmma,
                consumers,
                at_launch
            ));
        }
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
        // A promoted fp8 sum gets at most one term for each instruction. A complex product adds two terms to each part.
        let products_per_term = if self.promotes(&instruction) { instruction.shape[2] } else { 1 };
        let terms = (self.size[2] * min(a.parts(), b.parts())).div_ceil(products_per_term);
        Some(max(1, (MAX_TERMS >> is_older as u32) / terms) as u32)
    }

    /// The cycles to multiply one stage, at an H100's rates.
    const fn step_cycles(&self) -> usize {
        let (instruction, [a, b, _]) = (self.instruction(), self.description.precision());
        let size = instruction.types[0].size();
        let per_cycle = match instruction.unit {
            Unit::Fma => 512 / size,
            Unit::MmaSync if size == 8 => 128,
            Unit::MmaSync => 2560 / size,
            // Promoting the fp8 sums to f32 leaves gaps between the wgmmas.
            Unit::Wgmma if self.promotes(&instruction) => 3500 / size,
            Unit::Wgmma => 4096 / min(size, 4),
        };
        let decoding =
            if self.description.packing().is_some() { self.size[0] * self.size[2] / DECODING_RATE } else { 0 };
        max((self.size[0] * self.size[1] * self.size[2] * a.parts() * b.parts()).div_ceil(per_cycle), decoding)
    }
}
