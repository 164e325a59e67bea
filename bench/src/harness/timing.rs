//! Times contenders in turn, so that all meet the same clocks and temperature.

use anyhow::{Context, Result, anyhow};
use cudarc::driver::sys;
use dx::Device;
use std::ptr::null_mut;

pub const ROUNDS: usize = 24;

/// Of a peer's many variants, those that are fastest in a heat of a few rounds go on.
const HEAT_ROUNDS: usize = 4;
pub const FINALISTS: usize = 3;

/// Each turn is about this long, in seconds, so that the cost of starting it does not count.
pub const TURN: f64 = 4e-3;
/// A run that takes longer than this varies little, and gets a quarter of the rounds.
const LONG_RUN: f64 = 10.0 * TURN;

/// Runs of one contender as a CUDA graph: a short kernel is then not timed by how fast the host enqueues it.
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

    /// Of one run. `ahead` keeps the GPU busy while the host starts the graph.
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
        // SAFETY: it has finished.
        unsafe { sys::cuGraphExecDestroy(self.graph) };
    }
}

/// The seconds that each of `count` contenders takes. `enqueue(index)` starts one run of one.
pub fn time_in_turns(device: &Device, count: usize, enqueue: impl FnMut(usize) -> Result<()>) -> Result<Vec<f64>> {
    run(device, count, ROUNDS, enqueue)
}

/// The fastest few of `count`.
pub fn heat(device: &Device, count: usize, enqueue: impl FnMut(usize) -> Result<()>) -> Result<Vec<usize>> {
    let (seconds, mut order) = (run(device, count, HEAT_ROUNDS, enqueue)?, Vec::from_iter(0..count));
    order.sort_by(|&left, &right| seconds[left].total_cmp(&seconds[right]));
    Ok(order.into_iter().take(FINALISTS).collect())
}

/// At the power limit times fall into clusters, between which a median would jump.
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

/// `turn(index)` has one contender take its turn, and gives the seconds of one run.
pub fn in_turns(count: usize, rounds: usize, mut turn: impl FnMut(usize) -> Result<f64>) -> Result<Vec<f64>> {
    let (mut times, mut order, mut random) =
        (vec![Vec::new(); count], Vec::from_iter(0..count), fastrand::Rng::with_seed(0));
    for _ in 0..rounds {
        // A hungry kernel lowers the clock for the next, so none always follows the same one.
        random.shuffle(&mut order);
        for &index in &order {
            times[index].push(turn(index)?);
        }
    }
    Ok(times.iter_mut().map(|times| mean_of_middle_half(times)).collect())
}
