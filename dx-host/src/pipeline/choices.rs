//! Chooses a pipeline's number of stages, its cluster shape and its stream-K split.

use super::operand::Operand;
use crate::Result;
use crate::error::Error;
use crate::launch::loaded::Loaded;
use crate::memory::placement::Transport;
use dx_core::{
    CLUSTERS, Choice, DEFAULT_MAX_DEPTH, Deal, Fork, MAX_COUNT, MIN_DEPTH, PipelinePlan, Problem, Rounds, Sharing,
    TileOrder, Workload,
};
use lru::LruCache;
use std::cell::RefCell;
use std::num::NonZero;

/// How many schedules each thread caches. Computing one takes half as long as a launch.
const REMEMBERED: NonZero<usize> = NonZero::new(512).unwrap();

/// Everything in a [`Request`] that its schedule depends on. The function's id stands for the plan and the GPU.
type Key = ([usize; 6], [usize; 2], Problem, [bool; CLUSTERS.len()], Option<[usize; 2]>, Option<usize>);

/// A product for one kernel, and the user's options. None of it depends on the element types.
#[derive(Clone, Copy)]
pub(super) struct Request<'a> {
    pub kernel: &'a Loaded,
    pub plan: &'static PipelinePlan,
    pub tiles: [usize; 2],
    pub problem: Problem,
    pub steps: usize,
    /// For each of `CLUSTERS`, whether TMA can fetch every operand when the cluster's blocks split each tile.
    pub is_mapped: [bool; CLUSTERS.len()],
    pub depth: usize,
    pub max_blocks: usize,
    pub cluster: Option<[usize; 2]>,
    pub k_parts: Option<usize>,
}

/// The tile order and the division of work that are chosen for a request.
#[derive(Clone, Copy)]
pub(super) struct Schedule {
    pub order: TileOrder,
    pub deal: Deal,
    pub sharing: Sharing,
}

impl<'a> Request<'a> {
    /// If any of the `operands` is a batch, each single matrix among them becomes a batch that repeats it.
    pub fn new(kernel: &'a Loaded, operands: &mut [[Operand; 2]]) -> Result<Self> {
        let plan = kernel.bounds.pipeline.ok_or(Error::NoPipeline { kernel: kernel.name })?;
        let architecture = kernel.bounds.architecture();
        if kernel.bounds.fork == Fork::AtEntry && operands.as_flattened().iter().any(|one| one.memory.is_none()) {
            let expected = "a matrix, or give the kernel an `OpenPipeline` that supplies its tiles";
            return Err(Error::invalid("an operand of a `TilePipeline`", "Implicit", expected));
        }
        let (m, n) = (operands[0][0].shape[0], operands[0][1].shape[1]);
        let matrices = operands.as_flattened().iter().map(|one| one.placement.len).find(|&len| len != 1).unwrap_or(1);
        let (mut steps, mut is_mapped) = (0usize, [true; CLUSTERS.len()]);
        let mut problem = Problem::new(m, n, 0).with_matrices(matrices);
        for pair in operands {
            let [a, b] = pair.each_ref().map(|one| [one.placement.len, one.shape[0], one.shape[1]]);
            if a[1..] != [m, b[1]] || b[2] != n || [a[0], b[0]].iter().any(|&len| len != 1 && len != matrices) {
                return Err(Error::ProductShapes { a, b, c: [matrices, m, n] });
            }
            steps = steps.saturating_add(a[2].div_ceil(plan.size[2]));
            problem.size[2] = problem.size[2].saturating_add(a[2]);
            for (role, operand) in pair.iter_mut().enumerate() {
                operand.placement.len = matrices;
                // The cost model takes one pair of operands, so it gets those of the last product.
                if let Some(boxes) = plan.boxes[role].filter(|_| operand.memory.is_some()) {
                    problem.fetches[role] = operand.placement.fetch(boxes.order);
                }
                let whole = operand.transport(&architecture, plan.boxes[role]);
                for (is_mapped, cluster) in is_mapped.iter_mut().zip(CLUSTERS) {
                    let share = plan.boxes_in(cluster)[role];
                    *is_mapped &= match whole {
                        // Each block makes its own tiles of this operand, so only the other one can be multicast.
                        Transport::ByKernel => cluster[1 - role] == 1,
                        _ if operand.placement.is_fractal() => {
                            operand.transport(&architecture, share) == Transport::Tma
                        }
                        _ => whole == Transport::Tma && share.is_some(),
                    };
                }
            }
        }
        let tiles = [m.div_ceil(plan.size[0]), n.div_ceil(plan.size[1])];
        let count = tiles[0].saturating_mul(tiles[1]).saturating_mul(matrices);
        if count.max(steps) >= MAX_COUNT {
            return Err(Error::TooManyTiles { tiles: count, steps });
        }
        let mut request = Self {
            kernel,
            plan,
            // An empty product passes the check above even if one of its tile counts is huge.
            tiles: if count == 0 { [0, 0] } else { tiles },
            problem,
            steps,
            is_mapped,
            depth: DEFAULT_MAX_DEPTH,
            max_blocks: usize::MAX,
            cluster: None,
            k_parts: None,
        };
        let room = kernel.device.shared_limit().min(architecture.shared_bytes_of_each(kernel.bounds.blocks_per_sm));
        while request.depth > MIN_DEPTH && request.shared_size() > room {
            request.depth -= 1;
        }
        Ok(request)
    }

    pub fn shared_size(&self) -> usize {
        self.plan.storage(self.kernel.own_shared(), self.depth, self.is_open()).try_get().unwrap_or(usize::MAX)
    }

    pub fn allows(&self, cluster: [usize; 2]) -> bool {
        cluster == [1, 1]
            || self.plan.roles.may_multicast()
                && CLUSTERS.iter().zip(self.is_mapped).any(|(&known, is_mapped)| known == cluster && is_mapped)
    }

    /// Whether the kernel may replace the host's list of tiles with its own, and schedule those on the device.
    pub fn is_open(&self) -> bool {
        self.kernel.bounds.fork == Fork::AtRun
    }

    pub fn schedule(&self) -> Result<Schedule> {
        thread_local!(static KNOWN: RefCell<LruCache<Key, Schedule>> = RefCell::new(LruCache::new(REMEMBERED)));
        let &Self { kernel, tiles, problem, steps, is_mapped, depth, max_blocks, cluster, k_parts, .. } = self;
        // The CPU executor needs no cache, as a launch there takes far longer than scheduling.
        let Some(function) = kernel.function else { return self.work_out() };
        let limits = [function.id(), kernel.own_shared(), kernel.device.shared_limit(), steps, depth, max_blocks];
        let key = (limits, tiles, problem, is_mapped, cluster, k_parts);
        // A launch from a thread-local destructor may find the cache already destroyed.
        let known = KNOWN.try_with(|known| known.borrow_mut().try_get_or_insert(key, || self.work_out()).copied());
        known.unwrap_or_else(|_| self.work_out())
    }

    fn work_out(&self) -> Result<Schedule> {
        let (&Self { kernel, plan, tiles, problem, steps, .. }, bytes) = (self, self.shared_size());
        if bytes > kernel.device.shared_limit() {
            let (own_bytes, limit) = (kernel.own_shared(), kernel.device.shared_limit());
            return Err(Error::PipelineTooDeep { kernel: kernel.name, depth: self.depth, own_bytes, bytes, limit });
        }
        let load = |cluster: [usize; 2]| {
            let size = cluster[0] * cluster[1];
            let workers = kernel.resident_clusters(size, bytes)?.min(self.max_blocks / size).max(1);
            Result::Ok(Workload { tiles, matrices: problem.matrices, steps, cluster, workers })
        };
        let choose = |load| plan.choose((&problem, &kernel.device.hardware()), load, self.depth, self.k_parts);
        let mut best = choose(load(self.cluster.unwrap_or([1, 1]))?);
        let is_free = |cluster: &[usize; 2]| self.cluster.is_none() && cluster[0] * cluster[1] <= self.max_blocks;
        for cluster in CLUSTERS.into_iter().skip(1).filter(|cluster| is_free(cluster) && self.allows(*cluster)) {
            if let Some(other) = Some(load(cluster)?).filter(|load| plan.may_gain_from(load)).map(choose) {
                best = std::cmp::min_by(best, other, |one, other| one.cycles.total_cmp(&other.cycles));
            }
        }
        let Choice { load, sharers, extra_steps, sharing, .. } = best;
        let order = TileOrder::new(&load, [plan.size[0], plan.size[1]]);
        let mut rounds = Rounds { groups: order.groups(), steps: steps as u32, workers: load.workers as u32 };
        // An open pipeline keeps every worker, as the host does not know which tiles its own scheduler will list.
        if !self.is_open() || rounds.groups == 0 {
            rounds.workers = rounds.workers.min(rounds.groups.max(sharers));
        }
        Ok(Schedule { order, deal: Deal::with_extra_steps(rounds, sharers, extra_steps), sharing })
    }
}
