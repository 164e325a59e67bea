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
const START: f64 = 2920.0;
const CLUSTER_START: f64 = 67.0;
/// What programmatic dependent launch saves, if the grid leaves room for the next grid's blocks to start early.
const EARLY_START: f64 = 450.0;
/// Operands that are small and aligned may well be in L2 already ("warm"). A cluster's start is then not hidden behind
/// the wait for memory, and L2 is faster.
const WARM_CLUSTER_START: f64 = 1400.0;
const WARM_L2_RATE: f64 = 53.6;
/// The fixed cost of a copy kernel, including that of the memory that it needs.
const COPY_START: f64 = 10_700.0;
/// The time from requesting a stage to its arrival.
const LATENCY: f64 = 2060.0;
/// The latencies of an epilogue, of sending a partial sum, and of adding one.
const EPILOGUE: f64 = 900.0;
const SEND: f64 = 1400.0;
const RECEIVE: f64 = 110.0;

/// The rates of one multiprocessor, in order: fetching operands alone, and while all others fetch too; storing C
/// through shared memory by rows, by columns, and straight from registers; sending and adding partial sums.
const FETCH_RATE: f64 = 85.0;
const L2_RATE: f64 = 49.5;
const STAGED_STORE_RATE: f64 = 50.0;
const TRANSPOSED_STORE_RATE: f64 = 33.0;
const DIRECT_STORE_RATE: f64 = 8.9;
const SEND_RATE: f64 = 16.7;
const RECEIVE_RATE: f64 = 61.0;
/// At the power limit, fetching this many bytes takes as much energy as one cycle of wgmma.
const BYTES_PER_CYCLE_OF_POWER: f64 = 215.0;

/// The fractions of the peak bandwidth that a product and a copy reach.
const MEMORY_EFFICIENCY: f64 = 0.87;
const COPY_EFFICIENCY: f64 = 0.62;

/// TMA takes longer to fill in zeros beyond a matrix's edge than to fetch data. These are the cycles for each such
/// byte: in the block at the edge, and in L2, which all blocks share.
const ZERO_FILL: f64 = 0.011;
const SHARED_ZERO_FILL: f64 = 0.097;

/// The time of two things that overlap. Where both are near their limit, each sometimes waits for the other.
fn overlapped(one: f64, other: f64) -> f64 {
    let longer = one.max(other).max(1.0);
    let ratio = one.min(other) / longer;
    longer * (1.0 + 0.27 * ratio * ratio * ratio * ratio)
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
            Fetch::Aligned(32..) => (1.44, 0.0),
            Fetch::Aligned(16..) => (2.1, 0.0),
            _ if element_bytes < 4.0 => (2.0, 1.23),
            Fetch::Aligned(_) => (2.0, 0.11),
            Fetch::Scattered => (2.0, 0.74),
        };
        let zero_slot = if cycles_per_element == 0.0 && plan.roles.has_tma() { slot } else { 0.0 };
        // A cluster that reaches beyond the matrix has a tile of only zeros, which fills faster than a partial one.
        let beyond = if load.tiles[role].is_multiple_of(load.cluster[role]) { 0.0 } else { 0.55 };
        let (missing, rounds) = ((padded - length) / tile, load.groups().div_ceil(load.workers).max(1));
        Self {
            bytes: problem.matrices as f64 * length * problem.size[2] as f64 * element_bytes,
            readers: readers as f64,
            filled: length / padded,
            l2_bytes: slot * requests / load.cluster[1 - role] as f64,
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
            // The kernel's output is not known, so it is taken to have the type of A, or of B if A is packed.
            output_bytes: problem.matrices as f64 * m * n * plan.element_bytes(usize::from(plan.is_packed)),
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
        let of_block = ((groups / workers) as f64 * steps as f64 + last_steps as f64) * self.step(blocks)
            + groups.div_ceil(workers).saturating_sub(1) as f64 * self.epilogue();
        let out_of_step = if sharers > 0 && !sharers.is_multiple_of(rest) { rest as f64 / groups as f64 } else { 0.0 };
        let body = overlapped(overlapped(of_block, self.on_chip()), self.memory(blocks, out_of_step));

        let senders = (sharers * self.cluster_size()) as f64 / self.sm_count();
        let handover = if sharers > 0 { self.send(senders) + helpers as f64 * self.receive() } else { 0.0 };
        let of_cluster = if self.may_be_warm { WARM_CLUSTER_START } else { CLUSTER_START };
        let leaves_room = 2 * blocks <= workers * self.cluster_size();
        let is_early = leaves_room && self.plan.roles.architecture.has(Feature::DependentLaunch);
        let start = START - if is_early { EARLY_START } else { 0.0 };
        start + if self.cluster_size() > 1 { of_cluster } else { 0.0 } + body + handover + self.epilogue()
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
        let [rows, cols] = plan.warp_tile.map(|length| length as f64);
        // With one warp for each warp scheduler, nothing hides the latency of a synchronous instruction.
        let warpgroups = (plan.roles.consumers * resident / 128) as f64;
        let alone = if warpgroups <= 1.0 { 1.53 } else { 1.0 };
        let lies = |role: usize, order| plan.boxes[role].is_some_and(|boxes: TensorBox| boxes.order == order);
        let along_k = f64::from(u8::from(lies(0, Order::RowMajor)) + u8::from(lies(1, Order::ColMajor)));
        // Small tiles read more shared memory for each product. A producer that copies takes issue slots from either
        // kind of unit.
        let (slowdown, slots_lost) = match plan.unit {
            // Only other warpgroups hide the latency of decoding.
            Unit::Wgmma if plan.is_packed => (0.6 + 1.45 / warpgroups, 0.46),
            Unit::Wgmma => (0.945 + 4.5 / cols, 0.46),
            Unit::MmaSync => (1.02 * alone, 0.46),
            Unit::Fma => ((0.82 + 6.7 / rows + 6.7 / cols) * (1.0 + 0.045 * along_k) * alone, 0.84),
        };
        let copies = self.sum(|operand| operand.copy_cycles);
        let zeros = ZERO_FILL * self.busy(blocks) * self.sum(|operand| operand.edge_zeros);
        let fetch = (plan.stage_bytes() as f64 / FETCH_RATE + zeros).max(copies);
        let multiply = plan.step_cycles as f64 * slowdown + slots_lost * copies;
        overlapped(multiply * resident as f64, (fetch * resident as f64).max(LATENCY / self.depth as f64))
    }

    fn epilogue(&self) -> f64 {
        let rate = match self.output {
            _ if self.plan.roles.staging_bytes == 0 => DIRECT_STORE_RATE,
            Order::RowMajor => STAGED_STORE_RATE,
            Order::ColMajor => TRANSPOSED_STORE_RATE,
        };
        EPILOGUE + self.plan.partial_bytes() as f64 / rate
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
        let rate = if self.may_be_warm { WARM_L2_RATE } else { L2_RATE };
        let l2 = tiles * fetched * self.depth_filled / rate + SHARED_ZERO_FILL * self.sum(|one| one.all_zeros);
        // Products of zero padding take next to no power, and neither do units other than wgmma.
        let products =
            if self.plan.roles.uses_wgmma { self.plan.step_cycles as f64 * a.filled * b.filled } else { 0.0 };
        steps * l2.max(tiles * (products + fetched / BYTES_PER_CYCLE_OF_POWER))
    }

    /// The cycles that global memory needs. `out_of_step` is the fraction of the tiles whose workers are at different
    /// places in K, and so miss in L2.
    fn memory(&self, blocks: usize, out_of_step: f64) -> f64 {
        let (once, idle) = (self.sum(|operand| operand.bytes), 1.0 - self.busy(blocks));
        // A tile with several readers passes between the two halves of L2.
        let passed = 0.16 * self.sum(|operand| operand.bytes * (1.0 - 1.0 / operand.readers));
        let misses = 0.2 * out_of_step * (once / self.hardware.l2_bytes.max(1) as f64).min(1.0);
        let again = misses * self.sum(|operand| operand.bytes * (operand.readers - 1.0));
        let rate = MEMORY_EFFICIENCY * memory_rate(self.hardware) / (1.0 + 0.6 * idle * idle);
        (once + passed + again + 1.46 * self.output_bytes) / rate
    }
}
