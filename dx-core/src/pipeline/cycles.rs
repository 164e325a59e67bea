//! Counts the cycles of one launch of a pipeline.
//!
//! A launch is as slow as the slowest of three things: its busiest block, global memory, and the limits of the whole
//! chip (L2 and power). The constants are fitted to the times of products on Hopper GPUs, and `docs/architecture.md`
//! has the method. Times are in cycles of the highest clock, and rates are in bytes for each such cycle.

use super::plan::PipelinePlan;
use super::problem::{Fetch, Problem};
use super::tile_order::Workload;
use crate::target::architecture::Feature;
use crate::target::hardware::Hardware;
use crate::target::instruction::Unit;
use crate::target::tensor_box::TensorBox;
use dx_layout::Order;

/// The time from the end of one launch to the first product of the next, and the extra time with clusters.
const START: f64 = 2750.0;
const CLUSTER_START: f64 = 28.0;
/// What programmatic dependent launch saves, if the grid leaves room for the next grid's blocks to start early.
const EARLY_START: f64 = 402.0;
/// Operands that are small and aligned may well be in L2 already ("warm"). A cluster's start is then not hidden behind
/// the wait for memory.
const WARM_CLUSTER_START: f64 = 2110.0;
/// The fixed cost of a copy kernel, including that of the memory that it needs.
const COPY_START: f64 = 8030.0;
/// The time from requesting a stage to its arrival.
const LATENCY: f64 = 2480.0;
/// The latencies of an epilogue, of sending a partial sum, and of adding one.
const EPILOGUE: f64 = 696.0;
const SEND: f64 = 1920.0;
const RECEIVE: f64 = 99.7;
/// The fraction of an epilogue that the products of the block's next tile do not hide.
const EXPOSED_EPILOGUE: f64 = 0.505;

/// The rates of one multiprocessor, in order: filling a stage, and requesting its own part of it; fetching while all
/// others fetch too; storing C through shared memory by rows and by columns, straight from registers, and to lines that
/// are not aligned; sending and adding partial sums.
const FILL_RATE: f64 = 84.3;
const REQUEST_RATE: f64 = 329.0;
const L2_RATE: f64 = 47.3;
const STAGED_STORE_RATE: f64 = 39.6;
const TRANSPOSED_STORE_RATE: f64 = 33.0;
const DIRECT_STORE_RATE: f64 = 8.9;
const UNALIGNED_STORE_RATE: f64 = 4.9;
const SEND_RATE: f64 = 15.5;
const RECEIVE_RATE: f64 = 52.8;
/// At the power limit, fetching this many bytes takes as much energy as one cycle of wgmma.
const BYTES_PER_CYCLE_OF_POWER: f64 = 185.0;

/// The fractions of the peak bandwidth that a product and a copy reach.
const MEMORY_EFFICIENCY: f64 = 0.942;
const COPY_EFFICIENCY: f64 = 0.61;

/// TMA takes longer to fill in zeros beyond a matrix's edge than to fetch data. These are the cycles for each such
/// byte: in the block at the edge, in L2, which all blocks share, and in L2 for the end of K.
const ZERO_FILL: f64 = 0.0099;
const SHARED_ZERO_FILL: f64 = 0.12;
const LAST_STEP_ZERO_FILL: f64 = 0.092;

/// The time of two things that overlap. Where both are near their limit, each sometimes waits for the other.
fn overlapped(one: f64, other: f64) -> f64 {
    let longer = one.max(other).max(1.0);
    let ratio = one.min(other) / longer;
    longer * (1.0 + 0.26 * ratio * ratio * ratio * ratio)
}

fn memory_rate(hardware: &Hardware) -> f64 {
    1e3 * hardware.memory_gb_per_s.max(1) as f64 / hardware.clock_mhz.max(1) as f64
}

/// The cycles of a kernel that copies `bytes` bytes.
pub(super) fn copy(bytes: f64, hardware: &Hardware) -> f64 {
    COPY_START + 2.0 * bytes / (COPY_EFFICIENCY * memory_rate(hardware))
}

/// A problem, cut into the tiles and clusters of one kernel.
pub(super) struct Launch<'a> {
    plan: &'a PipelinePlan,
    hardware: &'a Hardware,
    load: Workload,
    depth: usize,
    operands: [Operand; 2],
    /// K divided by K rounded up to whole steps.
    depth_filled: f64,
    output: Order,
    output_bytes: f64,
    /// Whether the lines of C start on multiples of 16 bytes, if it has no padding.
    is_output_aligned: bool,
    may_be_warm: bool,
}

/// What A or B costs.
#[derive(Clone, Copy)]
struct Operand {
    /// The size of the whole operand.
    bytes: f64,
    /// How many clusters read each of its tiles.
    readers: f64,
    /// The fraction of its tiles' area that is inside M or N.
    filled: f64,
    /// The bytes that a block reads from L2 for a whole tile, which are fewer with multicast.
    l2_bytes: f64,
    /// The bytes of a tile for which a block issues TMA loads.
    tma_bytes: f64,
    /// The cycles in which the producer copies a tile that TMA cannot fetch.
    copy_cycles: f64,
    /// The bytes of zeros that TMA writes in a step: in the block that has the most, and in all clusters together.
    edge_zeros: f64,
    all_zeros: f64,
}

impl Operand {
    fn new(plan: &PipelinePlan, problem: &Problem, load: &Workload, role: usize) -> Self {
        let (slot, length, tile) = (plan.slot_bytes[role] as f64, problem.size[role] as f64, plan.size[role] as f64);
        let (element_bytes, padded) = (plan.element_bytes(role), load.tiles[role].max(1) as f64 * tile);
        let [groups, readers] = [role, 1 - role].map(|axis| load.tiles[axis].div_ceil(load.cluster[axis]).max(1));
        // Rows that do not start on a cache line, or on a sector, take more requests.
        let (requests, cycles_per_element) = match problem.fetches[role] {
            Fetch::Aligned(128..) => (1.0, 0.0),
            Fetch::Aligned(32..) => (1.5, 0.0),
            Fetch::Aligned(16..) => (2.02, 0.0),
            _ if element_bytes < 4.0 => (2.0, 1.8),
            Fetch::Aligned(_) => (2.0, 0.065),
            Fetch::Scattered => (2.0, 1.1),
        };
        let zero_slot = if cycles_per_element == 0.0 && plan.roles.has_tma() { slot } else { 0.0 };
        // A cluster that reaches beyond the matrix has a tile of only zeros, which fills faster than a partial one.
        let beyond = if load.tiles[role].is_multiple_of(load.cluster[role]) { 0.0 } else { 0.61 };
        // If few blocks read a tile, most of their requests wait for another's miss. Multicast then gains the most.
        let waiting = (1.0 - 1.0 / readers as f64) / load.tiles[1 - role].max(1) as f64;
        let (missing, rounds) = ((padded - length) / tile, load.groups().div_ceil(load.workers).max(1));
        Self {
            bytes: problem.matrices as f64 * length * problem.size[2] as f64 * element_bytes,
            readers: readers as f64,
            filled: length / padded,
            l2_bytes: slot * requests * (1.0 + 1.4 * waiting) / load.cluster[1 - role] as f64,
            tma_bytes: zero_slot / load.cluster[1 - role] as f64,
            copy_cycles: slot / element_bytes * cycles_per_element,
            edge_zeros: zero_slot * missing.max(beyond) / rounds.min(groups) as f64,
            all_zeros: zero_slot * missing * readers as f64 * problem.matrices as f64,
        }
    }
}

impl<'a> Launch<'a> {
    pub fn new(
        plan: &'a PipelinePlan,
        (problem, hardware): (&Problem, &'a Hardware),
        load: Workload,
        depth: usize,
    ) -> Self {
        let [m, n, k] = problem.size.map(|length| length as f64);
        let operands = [0, 1].map(|role| Operand::new(plan, problem, &load, role));
        let is_aligned = problem.fetches.iter().all(|fetch| matches!(fetch, Fetch::Aligned(128..)));
        // The kernel's output is not known, so it is taken to have the type of A, or of B if A is packed.
        let output_size = plan.element_bytes(usize::from(plan.is_packed));
        Self {
            plan,
            hardware,
            load,
            depth,
            operands,
            // Each half of L2 keeps its own copy of what its multiprocessors read.
            may_be_warm: is_aligned && operands[0].bytes + operands[1].bytes <= (hardware.l2_bytes / 2) as f64,
            depth_filled: k / (load.steps.max(1) as f64 * plan.size[2] as f64),
            output: problem.output,
            output_bytes: problem.matrices as f64 * m * n * output_size,
            is_output_aligned: problem.size[problem.output.inner_axis()].wrapping_mul(output_size as usize) % 16 == 0,
        }
    }

    /// The cycles of the launch if `sharers` workers share the last round.
    pub fn cycles(&self, sharers: u32) -> f64 {
        let (Workload { steps, workers, .. }, groups, sharers) = (self.load, self.load.groups(), sharers as usize);
        let (rest, blocks) = (groups % workers, workers.min(groups.max(sharers)) * self.cluster_size());
        let (last_steps, helpers) = match sharers {
            0 => (rest.min(1) * steps, 0),
            _ => ((rest * steps).div_ceil(sharers), sharers.div_ceil(rest) - 1),
        };
        let (in_last, last_blocks) = (rest as f64 / groups.max(1) as f64, rest.max(sharers) * self.cluster_size());
        let stores = groups.div_ceil(workers).saturating_sub(1) as f64 * EXPOSED_EPILOGUE * self.epilogue();
        let on_chip = self.on_chip();
        let full_rounds = [
            (groups / workers) as f64 * steps as f64 * self.step(blocks) + stores,
            (1.0 - in_last) * on_chip,
            (1.0 - in_last) * self.memory(blocks, false),
        ];
        let last_round = [
            last_steps as f64 * self.step(last_blocks),
            in_last * on_chip,
            in_last * self.memory(last_blocks, sharers > 0 && !sharers.is_multiple_of(rest)),
        ];
        // A short last round may have another limit than the full ones. But blocks do not all start it at the same
        // time, so the truth lies between adding the two times and adding up each of the three limits.
        let slowest = |[block, chip, memory]: [f64; 3]| overlapped(overlapped(block, chip), memory);
        let together = slowest([0, 1, 2].map(|limit| full_rounds[limit] + last_round[limit]));
        let body = together + 0.51 * (slowest(full_rounds) + slowest(last_round) - together);

        let senders = (sharers * self.cluster_size()) as f64 / self.sm_count();
        let handover = if sharers > 0 { self.send(senders) + helpers as f64 * self.receive() } else { 0.0 };
        let of_cluster = if self.may_be_warm { WARM_CLUSTER_START } else { CLUSTER_START };
        let leaves_room = 2 * blocks <= workers * self.cluster_size();
        let is_early = leaves_room && self.plan.roles.architecture.has(Feature::DependentLaunch);
        let start = START - if is_early { EARLY_START } else { 0.0 };
        start + if self.cluster_size() > 1 { of_cluster } else { 0.0 } + body + handover + self.epilogue()
    }

    /// The steps that a tile's finisher can multiply while the partial sums are on their way to it.
    pub fn extra_steps(&self, sharers: u32) -> u32 {
        let (blocks, rest) = (sharers as usize * self.cluster_size(), (self.load.groups() % self.load.workers) as u32);
        // With more parts the others save too little, and with uneven parts a finisher is a sender too.
        let gains = sharers > 0 && [2 * rest, 3 * rest].contains(&sharers);
        if gains { (0.5 * self.send(1.0) / self.step(blocks) + 0.5) as u32 } else { 0 }
    }

    /// The cycles of a step, of sending a partial sum and of adding one, while all workers are busy.
    pub fn sharing_costs(&self) -> [u32; 3] {
        [self.step(self.load.workers * self.cluster_size()), self.send(1.0), self.receive()].map(|cycles| cycles as u32)
    }

    fn cluster_size(&self) -> usize {
        self.load.cluster[0] * self.load.cluster[1]
    }

    fn sm_count(&self) -> f64 {
        self.hardware.sm_count.max(1) as f64
    }

    fn sum(&self, of: impl Fn(Operand) -> f64) -> f64 {
        of(self.operands[0]) + of(self.operands[1])
    }

    /// The fraction of the multiprocessors that a grid of `blocks` blocks uses.
    fn busy(&self, blocks: usize) -> f64 {
        (blocks as f64 / self.sm_count()).min(1.0)
    }

    /// The cycles of one K step of one block, in a grid of `blocks` blocks.
    fn step(&self, blocks: usize) -> f64 {
        let (plan, resident) = (self.plan, blocks.div_ceil(self.hardware.sm_count.max(1)).max(1));
        let ([rows, cols], tile_k) = (plan.warp_tile.map(|length| length as f64), plan.size[2] as f64);
        // With one warp for each warp scheduler, nothing hides the latency of a synchronous instruction.
        let warpgroups = (plan.roles.consumers * resident / 128) as f64;
        let alone = if warpgroups <= 1.0 { 1.8 } else { 1.0 };
        let lies = |role: usize, order| plan.boxes[role].is_some_and(|boxes: TensorBox| boxes.order == order);
        let along_k = f64::from(u8::from(lies(0, Order::RowMajor)) + u8::from(lies(1, Order::ColMajor)));
        // Small tiles read more shared memory for each product. A producer that copies takes issue slots from either
        // kind of unit.
        let (slowdown, slots_lost) = match plan.unit {
            // Only other warpgroups hide the latency of decoding.
            Unit::Wgmma if plan.is_packed => (0.6 + 1.4 / warpgroups, 0.46),
            Unit::Wgmma => (0.969 + 4.1 / cols, 0.47),
            Unit::MmaSync => (1.2 * alone, 0.4),
            Unit::Fma => ((0.63 + 6.7 / rows + 12.0 / cols + 5.0 / tile_k) * (1.0 + 0.044 * along_k) * alone, 0.983),
        };
        let copies = self.sum(|operand| operand.copy_cycles);
        let zeros = ZERO_FILL * self.busy(blocks) * self.sum(|operand| operand.edge_zeros);
        let requests = self.sum(|operand| operand.l2_bytes * operand.filled) * self.depth_filled / REQUEST_RATE;
        let fetch = (plan.stage_bytes() as f64 / FILL_RATE + requests + zeros).max(copies);
        let multiply = plan.step_cycles as f64 * slowdown + slots_lost * copies;
        // With places for three or more blocks each, a grid that does not fill them is spread unevenly.
        let places = self.load.workers * self.cluster_size() / self.hardware.sm_count.max(1);
        let uneven = if places > 2 && resident < places { 1.3 } else { 1.0 };
        uneven * overlapped(multiply * resident as f64, (fetch * resident as f64).max(LATENCY / self.depth as f64))
    }

    fn epilogue(&self) -> f64 {
        let rate = match self.output {
            _ if !self.is_output_aligned => UNALIGNED_STORE_RATE,
            _ if self.plan.roles.staging_bytes == 0 => DIRECT_STORE_RATE,
            Order::RowMajor => STAGED_STORE_RATE,
            Order::ColMajor => TRANSPOSED_STORE_RATE,
        };
        let padding = 1.0 - self.operands[0].filled * self.operands[1].filled;
        EPILOGUE + self.plan.partial_bytes() as f64 * (1.0 - 0.3 * padding) / rate
    }

    /// `senders` is the average number of sending blocks on a multiprocessor.
    fn send(&self, senders: f64) -> f64 {
        SEND + self.plan.partial_bytes() as f64 * senders / SEND_RATE
    }

    fn receive(&self) -> f64 {
        RECEIVE + self.plan.partial_bytes() as f64 / RECEIVE_RATE
    }

    /// The cycles that L2 or the power limit needs for all steps, whichever is more.
    fn on_chip(&self) -> f64 {
        let (steps, [a, b]) = (self.load.steps as f64 / self.sm_count(), self.operands);
        let (tiles, fetched) =
            ((self.load.groups() * self.cluster_size()) as f64, self.sum(|one| one.l2_bytes * one.filled));
        let zeros = SHARED_ZERO_FILL * self.sum(|one| one.all_zeros)
            + LAST_STEP_ZERO_FILL * tiles * (1.0 - self.depth_filled) * self.sum(|one| one.tma_bytes);
        let l2 = tiles * fetched * self.depth_filled / L2_RATE + zeros;
        // Products of zero padding take next to no power, and neither do units other than wgmma.
        let products =
            if self.plan.roles.uses_wgmma { self.plan.step_cycles as f64 * a.filled * b.filled } else { 0.0 };
        steps * l2.max(tiles * (products + fetched / BYTES_PER_CYCLE_OF_POWER))
    }

    /// The cycles that global memory needs for the whole product. Workers that are `out_of_step` are at different
    /// places in K, and so miss in L2.
    fn memory(&self, blocks: usize, out_of_step: bool) -> f64 {
        let places = blocks.max(1).next_multiple_of(self.hardware.sm_count.max(1));
        let (once, idle) = (self.sum(|operand| operand.bytes), 1.0 - blocks as f64 / places as f64);
        // A tile with several readers passes between the two halves of L2.
        let passed = 0.14 * self.sum(|operand| operand.bytes * (1.0 - 1.0 / operand.readers));
        let misses = if out_of_step { 0.34 * (once / self.hardware.l2_bytes.max(1) as f64).min(1.0) } else { 0.0 };
        let again = misses * self.sum(|operand| operand.bytes * (operand.readers - 1.0));
        let rate = MEMORY_EFFICIENCY * memory_rate(self.hardware) / (1.0 + 0.767 * idle * idle);
        (once + passed + again + 1.2 * self.output_bytes) / rate
    }
}
