//! Times contenders in turn, so that all meet the same clocks and temperature.

use anyhow::Result;
use dx::Device;

const ROUNDS: usize = 11;

/// Each turn is at least this long, in seconds, so that the cost of starting it does not count.
const TURN: f64 = 4e-3;

/// The median seconds that each of `count` contenders takes. `enqueue(index)` starts one run of one.
pub fn race(device: &Device, count: usize, mut enqueue: impl FnMut(usize) -> Result<()>) -> Result<Vec<f64>> {
    let mut turn = |index, runs: usize| {
        // One run ahead of the clock keeps the GPU busy while the host enqueues the others.
        let mut outcome = enqueue(index);
        let time = device.time(|| {
            outcome = (0..runs)
                .fold(std::mem::replace(&mut outcome, Ok(())), |so_far, _| so_far.and_then(|()| enqueue(index)));
            Ok(())
        })?;
        outcome.map(|()| time.as_secs_f64() / runs as f64)
    };
    let runs =
        (0..count).map(|index| Ok((TURN / turn(index, 1)?).ceil().min(1000.0) as usize)).collect::<Result<Vec<_>>>()?;
    let (mut times, mut order, mut random) =
        (vec![Vec::new(); count], Vec::from_iter(0..count), fastrand::Rng::with_seed(0));
    for _ in 0..ROUNDS {
        // A hungry kernel lowers the clock for the next, so none always follows the same one.
        random.shuffle(&mut order);
        for &index in &order {
            times[index].push(turn(index, runs[index])?);
        }
    }
    Ok(times.iter_mut().map(|times| *times.select_nth_unstable_by(ROUNDS / 2, f64::total_cmp).1).collect())
}
