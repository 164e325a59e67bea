//! Runs both sizes of head, causal and not, on lengths that leave edges.

use attention::kernels::{Head64, Head128, attend};
use dx::prelude::*;
use dx_support::{Reference, attention as reference, download_batch, poison, random, relative_error, upload_batch};

fn main() -> anyhow::Result<()> {
    // A block's roles trade registers, which came with sm_90.
    let device = Some(Device::best()?).filter(|device| device.sm() == 90).unwrap_or_else(Device::cpu);
    println!("on {device}");
    // One for each multiprocessor is fastest. With fewer, each takes several tiles even here.
    let blocks = 3;
    for (size, length, heads, causal) in
        [(64, 417, 2, true), (64, 130, 3, false), (128, 300, 2, true), (128, 257, 1, false), (128, 1, 1, true)]
    {
        // Scores that differ widely make the softmax change its largest one.
        let draw = |seed: u64| {
            (0..heads).map(|head| random::<bf16>(length, size, 3 * head + seed).mapv(|x| 2.0 * x)).collect()
        };
        let ([q, k, v], layout): ([Vec<Reference>; 3], _) = ([0, 1, 2].map(draw), Layout::row_major(length, size));
        let [on_q, on_k, on_v] = [&q, &k, &v].map(|heads| upload_batch::<bf16>(&device, heads, layout));
        let mut out = Batch::new(device.upload(&vec![poison(); q.len() * length * size])?, layout, q.len())?;

        let arguments = (&on_q?, &on_k?, &on_v?, causal, &mut out);
        match size {
            64 => attend::<Head64>::launch(&device, blocks, arguments)?,
            _ => attend::<Head128>::launch(&device, blocks, arguments)?,
        }
        for (head, found) in download_batch(&out)?.iter().enumerate() {
            let error = relative_error(
                found,
                &reference(&q[head], &k[head], &v[head], |query| if causal { query + 1 } else { length }),
            );
            println!("size {size}, length {length}, causal {causal}, head {head}: relative error {error:.1e}");
            anyhow::ensure!(error < 4e-3, "that is too much");
        }
    }
    Ok(())
}
