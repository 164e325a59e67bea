//! Times several ways to work on one batch of small matrices, each run on a fresh copy of it.

use crate::harness::data::{RandomValues, sample, spoil};
use crate::harness::report::{Report, Score, best};
use crate::harness::timing::{FINALISTS, ROUNDS, in_turns};
use anyhow::{Context, Result, ensure};
use cudarc::driver::sys;
use dx::prelude::*;

/// The size of the batch that a run overwrites: twenty times the L2 cache.
const BATCH_BYTES: usize = 1 << 30;
pub const LEN: usize = BATCH_BYTES / size_of::<f64>();

/// The threshold of LAPACK's tests: 30 times the unit roundoff.
const TOLERANCE: f64 = 30.0 * ROUNDING;
const ROUNDING: f64 = f64::EPSILON / 2.0;

/// What a run overwrites.
pub struct Work {
    pub matrices: Buffer<f64>,
    pub pivots: Buffer<u32>,
    pub tau: Buffer<f64>,
    pub info: Buffer<u32>,
}

type Enqueue<'a> = Box<dyn Fn(&mut Work) -> Result<()> + 'a>;

/// One way to run a case.
pub struct Contender<'a> {
    pub name: String,
    pub enqueue: Enqueue<'a>,
}

impl<'a> Contender<'a> {
    pub fn new(name: impl Into<String>, enqueue: impl Fn(&mut Work) -> Result<()> + 'a) -> Self {
        Self { name: name.into(), enqueue: Box::new(enqueue) }
    }
}

/// `residual(work, index, is_peer)` gives the residual of one matrix of the last run, in units of roundoff.
pub type Residual<'a> = &'a dyn Fn(&Work, usize, bool) -> Result<f64>;

pub struct Case<'a> {
    pub name: String,
    /// The floating-point operations for one matrix.
    pub operations: f64,
    pub inputs: &'a Buffer<f64>,
    pub residual: Residual<'a>,
    pub peer: &'a str,
}

impl Work {
    /// For matrices of the order `n`.
    pub fn new(device: &Device, n: usize) -> Result<Self> {
        let count = LEN / (n * n);
        let (matrices, info) = (device.zeros(LEN)?, device.zeros(count)?);
        Ok(Self { matrices, pivots: device.zeros(count * n)?, tau: device.zeros(count * n)?, info })
    }

    /// The seconds of one run on fresh inputs. Copying the inputs keeps the GPU busy while the host enqueues the run.
    fn turn(&mut self, inputs: &Buffer<f64>, contender: &Contender) -> Result<f64> {
        let device = inputs.device();
        let (to, stream) = (self.matrices.raw_address(), device.raw_stream().context("timing needs a GPU")?);
        // SAFETY: both buffers have `BATCH_BYTES` bytes.
        let code = unsafe { sys::cuMemcpyDtoDAsync_v2(to, inputs.raw_address(), BATCH_BYTES, stream.cast()) };
        ensure!(code.result().is_ok(), "a copy failed with {code:?}");
        let mut enqueued = Ok(());
        let time = device.time(|| {
            enqueued = (contender.enqueue)(self);
            Ok(())
        })?;
        enqueued.map(|()| time.as_secs_f64())
    }

    /// The largest residual in a sample of the batch. Its pivots, tau and status are poisoned before the run.
    fn error(&mut self, case: &Case, contender: &Contender, is_peer: bool) -> Result<f64> {
        let (count, n) = (self.info.len(), self.tau.len() / self.info.len());
        let indices = &sample(count)[..4];
        for &index in indices {
            spoil(&mut self.pivots, index * n, n).and(spoil(&mut self.tau, index * n, n))?;
            spoil(&mut self.info, index, 1)?;
        }
        self.turn(case.inputs, contender)?;
        let larger = |largest: f64, &index| Ok(largest.max((case.residual)(self, index, is_peer)? * ROUNDING));
        indices.iter().try_fold(0.0, larger)
    }

    /// Reports the best of ours beside the best of theirs. Only their fastest few in a short trial are timed in full.
    pub fn compare(&mut self, report: &mut Report, case: Case, ours: &[Contender], theirs: &[Contender]) -> Result<()> {
        let heat = in_turns(theirs.len(), 2, |index| self.turn(case.inputs, &theirs[index]))?;
        let mut finalists = Vec::from_iter(heat.into_iter().zip(theirs));
        finalists.sort_by(|one, other| one.0.total_cmp(&other.0));
        let all = Vec::from_iter(ours.iter().chain(finalists.into_iter().take(FINALISTS).map(|(_, one)| one)));
        let errors = all.iter().enumerate().map(|(index, one)| self.error(&case, one, index >= ours.len()));
        let errors = errors.collect::<Result<Vec<_>>>()?;
        let seconds = in_turns(all.len(), ROUNDS / 3, |index| self.turn(case.inputs, all[index]))?;
        let operations = 1e-9 * case.operations * self.info.len() as f64;
        let score = |index: usize| Score {
            variant: all[index].name.clone(),
            rate: operations / seconds[index],
            error: errors[index],
        };
        let scores = Vec::from_iter((0..all.len()).map(score));
        scores.iter().try_for_each(|score| report.check(&case.name, score, TOLERANCE))?;
        let (ours, theirs) = scores.split_at(ours.len());
        report.add(&case.name, "GFLOP/s", best(ours)?, case.peer, best(theirs)?.rate)
    }
}

/// Packed matrices of the order `n`, which repeat after a prime number of them. `element(values, row, col)` makes one
/// element from the matrix's random values.
pub fn repeating(device: &Device, n: usize, element: impl Fn(&[f64], usize, usize) -> f64) -> Result<Buffer<f64>> {
    let count = [16381, 4093, 1021, 251, 61][n.ilog2() as usize - 3];
    let random = RandomValues::<f64>::new(1);
    let values = Vec::from_iter((0..count * n * n).map(|index| random.at(index)));
    let element = &element;
    let matrices = values.chunks(n * n).flat_map(|own| (0..n * n).map(move |at| element(own, at % n, at / n)));
    RandomValues::of(matrices.collect()).upload(device, LEN)
}
