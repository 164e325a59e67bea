//! Picks a pipeline's cluster, and how many clusters share the last round, by a rough count of cycles.

use dx_core::{PipelinePlan, Workload};

/// What L2 gives each multiprocessor when all ask at once.
const BYTES_PER_CYCLE: usize = 36;
/// To write a partial sum, or to read one, besides the time for its bytes.
const HANDOVER_CYCLES: usize = 1500;

/// Each of them costs a block this long.
struct Costs {
    step: usize,
    handover: usize,
}

impl Costs {
    fn new(plan: &PipelinePlan, [down, across]: [usize; 2]) -> Self {
        let fetching = (plan.slot_bytes[0] / across + plan.slot_bytes[1] / down) / BYTES_PER_CYCLE;
        // Traffic that hides behind the product still draws power, and that lowers the clock.
        let step = plan.step_cycles.max(fetching) + fetching / 16;
        Self { step: step.max(1), handover: HANDOVER_CYCLES + plan.partial_bytes() / BYTES_PER_CYCLE }
    }

    fn cycles(&self, load: &Workload, sharers: usize) -> usize {
        let (rounds, rest) = (load.groups() / load.workers, load.rest());
        let last = match sharers {
            0 => rest.min(1) * load.steps * self.step,
            _ => (rest * load.steps).div_ceil(sharers) * self.step + sharers.div_ceil(rest) * self.handover,
        };
        rounds.saturating_mul(load.steps).saturating_mul(self.step).saturating_add(last)
    }
}

/// The cycles, and the number of sharers that gives them. `parts` fixes how many share each tile.
pub fn best_sharers(plan: &PipelinePlan, load: &Workload, parts: Option<usize>) -> (usize, usize) {
    let (costs, rest, most) = (Costs::new(plan, load.cluster), load.rest(), load.max_sharers());
    let useful = |sharers: usize| if sharers > rest { sharers } else { 0 };
    let choices = match parts {
        Some(parts) => [useful(rest.saturating_mul(parts).min(most)); 3],
        None => {
            let ideal = (load.steps * costs.step / costs.handover).isqrt();
            [0, useful(rest * ideal.min(most / rest.max(1))), useful(most)]
        }
    };
    choices.map(|sharers| (costs.cycles(load, sharers), sharers)).into_iter().min().unwrap_or_default()
}
