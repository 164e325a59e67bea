//! One step of decoding from a paged cache, whose pages are shuffled and whose unused rows hold NaN.

use dx::prelude::*;
use dx_support::{Reference, attention, check_values, download_batch, poison, random, upload, upload_batch};
use paged_attention::kernels::{HEAD, PAGE, PART, attend};

fn main() -> anyhow::Result<()> {
    let device = dx_support::device_from_sm80()?;
    let (lengths, key_heads, group, shares) = ([213, 1, 0, 64], 2, 3, 2);
    let (heads, most_pages) = (key_heads * group, 14);
    let mut table = Vec::from_iter(0..(lengths.len() * most_pages) as u32);
    fastrand::Rng::with_seed(1).shuffle(&mut table);
    let place = |sequence: usize, key: usize| table[sequence * most_pages + key / PAGE] as usize * PAGE + key % PAGE;

    let of_cache = Layout::row_major(table.len() * PAGE, key_heads * HEAD);
    let [k, v] = [2, 3].map(|seed| {
        let values = random::<bf16>(of_cache.rows(), of_cache.cols(), seed);
        let mut cache = values.mapv(|_| f64::NAN.into());
        for (sequence, &length) in lengths.iter().enumerate() {
            (0..length).map(|key| place(sequence, key)).for_each(|row| cache.row_mut(row).assign(&values.row(row)));
        }
        cache
    });
    let q = Vec::from_iter((0..lengths.len()).map(|sequence| random::<bf16>(heads, HEAD, 4 + sequence as u64) * 8.0));

    let (of_heads, of_part) = (Layout::row_major(heads, HEAD), Layout::row_major(heads, PART));
    let on_table = Matrix::new(device.upload(&table)?, Layout::row_major(lengths.len(), most_pages))?;
    let (on_k, on_v) = (upload(&device, &k, of_cache)?, upload(&device, &v, of_cache)?);
    let (on_q, on_lengths) = (upload_batch(&device, &q, of_heads)?, device.upload(&lengths.map(|keys| keys as u32))?);
    let mut parts =
        Batch::new(device.upload(&vec![poison(); q.len() * shares * of_part.cosize()])?, of_part, q.len() * shares)?;
    let mut out = Batch::new(device.upload(&vec![poison(); q.len() * of_heads.cosize()])?, of_heads, q.len())?;
    let mut finished = Matrix::new(device.zeros(q.len() * key_heads)?, Layout::row_major(q.len(), key_heads))?;
    let arguments = (&on_q, &on_k, &on_v, &on_table, &on_lengths, &mut parts, &mut finished, &mut out);
    attend::launch(&device, (key_heads, q.len(), shares), arguments)?;
    anyhow::ensure!(finished.memory().to_vec()?.iter().all(|&count| count == 0), "the next step needs counts of zero");

    for (sequence, found) in download_batch(&out)?.iter().enumerate() {
        let (length, mut expected) = (lengths[sequence], Reference::zeros((heads, HEAD)));
        for head in 0..key_heads {
            let [k, v] = [&k, &v].map(|cache| {
                Reference::from_shape_fn((length, HEAD), |(key, col)| cache[(place(sequence, key), head * HEAD + col)])
            });
            let all = attention(&q[sequence], &k, &v, |_| length);
            (head * group..(head + 1) * group).for_each(|row| expected.row_mut(row).assign(&all.row(row)));
        }
        check_values(&format!("{length} keys"), found, &expected, 4e-3)?;
    }
    Ok(())
}
