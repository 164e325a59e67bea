//! Times contenders in alternation, so that all run at the same clock rates and temperature.

use anyhow::{Context, Result, anyhow};
use cudarc::driver::sys;
use dx::Device;
use std::ptr::null_mut;

pub const ROUNDS: usize = 24;

/// A peer's many variants first run a short trial, the heat. Only the fastest few are then timed in full.
const HEAT_ROUNDS: usize = 4;
pub const FINALISTS: usize = 3;

/// A turn is one timed series of runs. It lasts about this many seconds, so that its launch overhead is negligible.
pub const TURN: f64 = 4e-3;
/// A run that takes longer than this varies little, and gets a quarter of the rounds.
const LONG_RUN: f64 = 10.0 * TURN;

/// Repeated runs of one contender, captured in a CUDA graph so that the host's launch rate does not limit them.
pub struct Recording {
    graph: sys::CUgraphExec,
    stream: sys::CUstream,
    runs: usize,
    is_long: bool,
}

fn check(code: sys::CUresult) -> Result<()> {
    code.result().map_err(|_| anyhow!("a CUDA graph failed with {code:?}"))
}

impl Recording {
    fn new(device: &Device, runs: usize, mut enqueue: impl FnMut() -> Result<()>) -> Result<Self> {
        let (stream, mut captured, mut graph) =
            (device.raw_stream().context("timing needs a GPU")?.cast(), null_mut(), null_mut());
        // SAFETY: the stream is live, and the driver fills in both handles.
        unsafe {
            check(sys::cuStreamBeginCapture_v2(stream, sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED))?;
            let enqueued = (0..runs).try_for_each(|_| enqueue());
            enqueued.and(check(sys::cuStreamEndCapture(stream, &mut captured)))?;
            check(sys::cuGraphInstantiateWithFlags(&mut graph, captured, 0))?;
            check(sys::cuGraphDestroy(captured))?;
        }
        Ok(Self { graph, stream, runs, is_long: false })
    }

    pub fn of_a_turn(device: &Device, mut enqueue: impl FnMut() -> Result<()>) -> Result<Self> {
        // The first run loads the kernel.
        enqueue()?;
        let once = Self::new(device, 2, &mut enqueue)?.seconds(device, &mut enqueue)?;
        let mut turn = Self::new(device, (TURN / once).ceil() as usize, enqueue)?;
        turn.is_long = once > LONG_RUN;
        Ok(turn)
    }

    /// Launches the graph and returns the seconds of one run. `ahead` keeps the GPU busy while the host launches it.
    pub fn seconds(&self, device: &Device, ahead: impl FnOnce() -> Result<()>) -> Result<f64> {
        let mut code = sys::CUresult::CUDA_SUCCESS;
        if !self.is_long {
            ahead()?;
        }
        let time = device.time(|| {
            // SAFETY: the caller keeps the buffers alive.
            code = unsafe { sys::cuGraphLaunch(self.graph, self.stream) };
            Ok(())
        })?;
        check(code).map(|()| time.as_secs_f64() / self.runs as f64)
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        // SAFETY: `self` owns the graph, and `seconds` has waited for each launch of it.
        unsafe { sys::cuGraphExecDestroy(self.graph) };
    }
}

/// The seconds that each of `count` contenders takes. `enqueue(index)` starts one run of one.
pub fn time_in_turns(device: &Device, count: usize, enqueue: impl FnMut(usize) -> Result<()>) -> Result<Vec<f64>> {
    run(device, count, ROUNDS, enqueue)
}

/// Runs a short trial of `count` contenders, and returns the indices of the fastest few, best first.
pub fn heat(device: &Device, count: usize, enqueue: impl FnMut(usize) -> Result<()>) -> Result<Vec<usize>> {
    let (seconds, mut order) = (run(device, count, HEAT_ROUNDS, enqueue)?, Vec::from_iter(0..count));
    order.sort_by(|&left, &right| seconds[left].total_cmp(&seconds[right]));
    Ok(order.into_iter().take(FINALISTS).collect())
}

/// At the GPU's power limit, times fall into clusters, and a median would jump between them.
fn mean_of_middle_half(times: &mut [f64]) -> f64 {
    times.sort_by(f64::total_cmp);
    let middle = &times[times.len() / 4..times.len() - times.len() / 4];
    middle.iter().sum::<f64>() / middle.len() as f64
}

fn run(device: &Device, count: usize, rounds: usize, mut enqueue: impl FnMut(usize) -> Result<()>) -> Result<Vec<f64>> {
    let recordings =
        (0..count).map(|index| Recording::of_a_turn(device, || enqueue(index))).collect::<Result<Vec<_>>>()?;
    let rounds = if recordings.iter().all(|turn| turn.is_long) { rounds.div_ceil(4) } else { rounds };
    in_turns(count, rounds, |index| recordings[index].seconds(device, || enqueue(index)))
}

/// Returns the seconds of one run for each contender. `turn(index)` times one turn, and gives the seconds of one run.
pub fn in_turns(count: usize, rounds: usize, mut turn: impl FnMut(usize) -> Result<f64>) -> Result<Vec<f64>> {
    let (mut times, mut order, mut random) =
        (vec![Vec::new(); count], Vec::from_iter(0..count), fastrand::Rng::with_seed(0));
    for _ in 0..rounds {
        // A kernel that draws much power lowers the clock for the next one, so the order changes in each round.
        random.shuffle(&mut order);
        for &index in &order {
            times[index].push(turn(index)?);
        }
    }
    Ok(times.iter_mut().map(|times| mean_of_middle_half(times)).collect())
}
