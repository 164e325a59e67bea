//! What it costs a pipeline to keep a long sum accurate.

use crate::harness::compare::{Comparison, Dense, TN, crossings};
use crate::harness::data::{sample, spoil};
use crate::harness::report::{Report, Score};
use crate::harness::timing::time_in_turns;
use crate::kernels::{in_chunks, in_one_sum};
use anyhow::Result;
use dx::prelude::*;
use dx_support::relative_error;

/// The first K is too short to be cut into chunks, so that case shows any other difference between the two kernels.
const SIZES: [[usize; 3]; 5] =
    [[4096, 4096, 16384], [4096, 4096, 20480], [4096, 4096, 32768], [4096, 4096, 65536], [2048, 2048, 131072]];

pub fn all(device: &Device, report: &mut Report) -> Result<()> {
    let launchers = (in_chunks::on(device)?, in_one_sum::on(device)?);
    for size @ [m, n, k] in SIZES {
        let case = format!("bf16 {m}x{n}x{k}");
        if !report.wants(&case) {
            continue;
        }
        let comparison = Comparison::<bf16, bf16>::new(device, size, TN)?;
        let (expected, Comparison { a, b, mut c, .. }) = (comparison.expected()?, comparison);
        let ours = Pipeline::new(&launchers.0, &a, &b)?.with_k_parts(1)?;
        let theirs = Pipeline::new(&launchers.1, &a, &b)?.with_k_parts(1)?;
        let enqueue = |side: usize, c: &mut Dense<bf16>| match side {
            0 => Ok(launchers.0.enqueue(ours.grid(), (&ours, c))?),
            _ => Ok(launchers.1.enqueue(theirs.grid(), (&theirs, c))?),
        };
        let mut scores = Vec::new();
        for (side, seconds) in time_in_turns(device, 2, |side| enqueue(side, &mut c))?.into_iter().enumerate() {
            sample(m).iter().try_for_each(|row| spoil(c.memory_mut(), row * n, n))?;
            enqueue(side, &mut c)?;
            let error = relative_error(&crossings(&c, &sample(m), &sample(n))?, &expected);
            let rate = 2e-12 * (m * n * k) as f64 / seconds;
            scores.push(Score { variant: ["in chunks", "in one sum"][side].into(), rate, error });
            report.check(&case, &scores[side], 4e-3)?;
        }
        report.add(&case, "TFLOP/s", &scores[0], "dx in one accumulator", scores[1].rate)?;
    }
    Ok(())
}
