//! Finds the cluster and the split of K with which a pipeline takes the fewest cycles.

use super::cycles::{self, Launch};
use super::plan::{DEFAULT_MAX_DEPTH, MIN_DEPTH, PipelinePlan};
use super::problem::{Fetch, Problem};
use super::sharing::Sharing;
use super::stream_k::Rounds;
use super::tile_order::{MAX_COUNT, Workload};
use crate::plan::descriptor::Descriptor;
use crate::plan::gemm::Plan;
use crate::target::hardware::Hardware;
use dx_layout::{Refusal, attempt, max, require};

/// The clusters that a pipeline can have, as blocks down and across.
pub const CLUSTERS: [[usize; 2]; 6] = [[1, 1], [2, 1], [1, 2], [2, 2], [4, 1], [1, 4]];

/// The numbers of parts into which the model tries to split a tile's K. The last spreads it over all workers.
const PARTS: [u32; 8] = [2, 3, 4, 6, 8, 16, 32, u32::MAX];

/// Estimates how long a pipeline with one description takes for a [`Problem`], without building or running it.
///
/// Use it to choose among kernels with different tiles. `Pipeline::new` chooses its cluster and its split of K by the
/// same model, and `dx_blas::gemm` its kernel. The model assumes that large operands are not in L2, and that the
/// epilogue only stores. Its constants were measured on Hopper GPUs, so on other GPUs it is only a guide.
///
/// # Example
/// ```
/// use dx::prelude::*;
/// use dx::{CostModel, Hardware, Problem};
///
/// type Tile<const M: usize, const N: usize> = Blas<(Size<M, N, 64>, Precision<bf16, bf16, f32>, Sm<90>)>;
/// let (small, large) = (CostModel::of::<Tile<64, 64>>(), CostModel::of::<Tile<128, 256>>());
/// let seconds = |model: CostModel, n| model.estimate(&Problem::new(n, n, n), &Hardware::H100).seconds;
///
/// assert!(seconds(small, 512) < seconds(large, 512));
/// assert!(seconds(large, 4096) < seconds(small, 4096));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct CostModel {
    plan: PipelinePlan,
    blocks_per_sm: usize,
}

/// What a [`CostModel`] expects of a launch.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Estimate {
    /// The time of one launch among others in a stream.
    pub seconds: f64,
    /// The number of tiles of C, in all matrices of the batch.
    pub tiles: usize,
    /// The blocks of a cluster, down and across.
    pub cluster: [usize; 2],
    /// Whether the K of some tiles is split among blocks (stream-K).
    pub splits_k: bool,
}

/// The best way to run one [`Workload`].
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub struct Choice {
    pub cycles: f64,
    pub load: Workload,
    pub sharers: u32,
    /// The steps beyond its share that the worker which finishes a shared tile gets.
    pub extra_steps: u32,
    pub sharing: Sharing,
}

impl CostModel {
    /// Returns the model of a pipeline with the description `G`. It is a compile error if `G` does not suit a pipeline.
    pub const fn of<G: Descriptor>() -> Self {
        const { require!(Self::new(&G::PLAN)) }
    }

    /// Returns the model of a pipeline with this plan, for a description that is chosen at run time.
    ///
    /// # Errors
    /// If the description does not suit a pipeline, for example because two stages do not fit in shared memory.
    pub const fn new(plan: &Plan) -> Result<Self, Refusal> {
        Ok(Self { plan: attempt!(plan.pipeline()), blocks_per_sm: 1 })
    }

    /// Returns this model for a kernel whose option `blocks_per_sm` is `blocks`. The default is 1.
    #[must_use]
    pub const fn with_blocks_per_sm(self, blocks: usize) -> Self {
        Self { blocks_per_sm: max(blocks, 1), ..self }
    }

    /// Returns M, N and K of the description.
    pub const fn tile(&self) -> [usize; 3] {
        self.plan.size
    }

    /// Estimates the time of `problem` on `hardware`, with the best cluster and split of K. The time is infinite for
    /// 2^31 or more tiles or steps along K, which a pipeline refuses.
    pub fn estimate(&self, problem: &Problem, hardware: &Hardware) -> Estimate {
        let (plan, matrices) = (&self.plan, problem.matrices);
        let [down, across, steps] = [0, 1, 2].map(|axis| problem.size[axis].div_ceil(plan.size[axis]));
        let tiles = down.saturating_mul(across).saturating_mul(matrices);
        if tiles == 0 || tiles.max(steps) >= MAX_COUNT {
            let seconds = if tiles == 0 { 0.0 } else { f64::INFINITY };
            return Estimate { seconds, tiles, cluster: [1, 1], splits_k: false };
        }
        let room = plan.roles.architecture.shared_bytes_of_each(self.blocks_per_sm);
        let depth = (MIN_DEPTH..=DEFAULT_MAX_DEPTH).rfind(|&depth| plan.storage(0, depth, false).get() <= room);
        let loads = CLUSTERS.map(|cluster| {
            // A cluster must fit in one GPC, and clusters of 4 leave two multiprocessors unused in some GPCs.
            let (size, all) = (cluster[0] * cluster[1], hardware.sm_count * self.blocks_per_sm);
            let workers = if size > 2 { all * 10 / 11 } else { all } / size;
            Workload { tiles: [down, across], matrices, steps, cluster, workers: workers.max(1) }
        });
        let is_aligned = problem.fetches.iter().all(|fetch| matches!(fetch, Fetch::Aligned(16..)));
        let is_possible = |load: &Workload| {
            load.cluster == [1, 1]
                || (is_aligned && plan.may_gain_from(load) && !plan.boxes_in(load.cluster).contains(&None))
        };
        let choose = |load| plan.choose((problem, hardware), load, depth.unwrap_or(MIN_DEPTH), None);
        let choices = loads.into_iter().filter(is_possible).map(choose);
        let best = choices.min_by(|one, other| one.cycles.total_cmp(&other.cycles)).expect("1 x 1 is always possible");
        Estimate {
            seconds: seconds(best.cycles, hardware),
            tiles,
            cluster: best.load.cluster,
            splits_k: best.sharers > 0,
        }
    }

    /// Estimates the seconds of a kernel that copies `bytes` bytes in global memory, as repacking an operand does.
    pub fn seconds_to_copy(bytes: usize, hardware: &Hardware) -> f64 {
        seconds(cycles::copy(bytes as f64, hardware), hardware)
    }
}

fn seconds(cycles: f64, hardware: &Hardware) -> f64 {
    1e-6 * cycles / hardware.clock_mhz.max(1) as f64
}

impl PipelinePlan {
    /// Whether the cluster of `load` is worth an estimate. Clusters of 4 leave multiprocessors idle, which costs more
    /// than they save as soon as there is a second round.
    pub fn may_gain_from(&self, load: &Workload) -> bool {
        let Workload { cluster: [down, across], tiles, .. } = *load;
        self.roles.may_multicast()
            && down <= tiles[0]
            && across <= tiles[1]
            && (down * across < 4 || load.groups() <= load.workers)
    }

    /// Chooses how many workers share the last round of `load`, unless `parts` fixes the split of K.
    pub fn choose(
        &self,
        (problem, hardware): (&Problem, &Hardware),
        load: Workload,
        depth: usize,
        parts: Option<usize>,
    ) -> Choice {
        let launch = Launch::new(self, (problem, hardware), load, depth);
        let (rounds, sharing) = (
            Rounds { groups: load.groups() as u32, steps: load.steps as u32, workers: load.workers as u32 },
            Sharing::new(launch.sharing_costs(), load.steps, parts),
        );
        let option = |sharers| Choice {
            cycles: launch.cycles(sharers),
            load,
            sharers,
            extra_steps: launch.extra_steps(sharers),
            sharing,
        };
        if parts.is_some() {
            return option(sharing.sharers(rounds));
        }
        // If every tile is split into the same number of parts, no worker straddles two tiles.
        let evenly = rounds.max_sharers() / rounds.rest().max(1);
        let others = PARTS.into_iter().filter(|&parts| parts < evenly || parts == u32::MAX).chain([evenly]);
        let others = others.map(|parts| rounds.sharers(parts)).filter(|&sharers| sharers > 0).map(option);
        others.fold(option(0), |best, other| if other.cycles < best.cycles { other } else { best })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{Blas, Precision, Size, Sm, bf16};

    const MODEL: CostModel = CostModel::of::<Blas<(Size<128, 128, 64>, Precision<bf16, bf16, f32>, Sm<90>)>>();

    #[test]
    fn the_time_follows_the_property_that_limits_the_product() {
        let gain = |problem: Problem, hardware| {
            MODEL.estimate(&problem, &Hardware::H100).seconds / MODEL.estimate(&problem, &hardware).seconds
        };
        let (streamed, square) = (Problem::new(128, 33792, 8192), Problem::new(8192, 8192, 8192));
        let slow_memory = Hardware { memory_gb_per_s: 1676, ..Hardware::H100 };
        assert!(gain(streamed, slow_memory) < 0.6 && gain(square, slow_memory) > 0.95);
        assert!(gain(square, Hardware { clock_mhz: 990, ..Hardware::H100 }) < 0.55);
        assert!(gain(square, Hardware { sm_count: 66, ..Hardware::H100 }) < 0.55);
    }

    #[test]
    fn a_long_k_is_split_only_while_tiles_leave_multiprocessors_idle() {
        let splits_k = |m, n| MODEL.estimate(&Problem::new(m, n, 16384), &Hardware::H100).splits_k;
        assert_eq!([splits_k(256, 256), splits_k(1536, 1408)], [true, false]);
    }

    #[test]
    fn any_problem_has_an_estimate() {
        let sides = [0, 1, 129, 1 << 20, 1 << 36, usize::MAX];
        for (m, n, k) in sides.into_iter().flat_map(|m| sides.into_iter().flat_map(move |n| sides.map(|k| (m, n, k)))) {
            for (matrices, sm_count) in [(1, 132), (3, 1), (usize::MAX, 0)] {
                let problem = Problem::new(m, n, k).with_matrices(matrices);
                let seconds = MODEL.estimate(&problem, &Hardware::H100.scaled_to(sm_count)).seconds;
                assert_eq!(seconds > 0.0, m > 0 && n > 0, "{problem:?}");
            }
        }
    }
}
