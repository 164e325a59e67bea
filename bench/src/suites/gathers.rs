//! The examples whose producers gather, beside PyTorch's kernels for contiguous data.

use crate::harness::compare::{crossings, random_matrix};
use crate::harness::data::{RandomValues, random_buffer, read, sample, spoil};
use crate::harness::report::Report;
use crate::peers::pytorch::{Case, PyTorch};
use anyhow::Result;
use conv2d::kernels::Convolution;
use dx::prelude::*;
use dx_support::{Reference, attention, product, relative_error, widen};
use paged_attention::kernels::{HEAD, PAGE, PART, attend};

/// As in Llama-3-8B.
const KEY_HEADS: usize = 8;
const GROUP: usize = 4;

const IMAGES: usize = 64;

pub fn all(device: &Device, report: &mut Report, torch: &mut PyTorch) -> Result<()> {
    for [sequences, keys] in [[64, 4096], [4, 16384]] {
        let name = format!("paged_attention bf16 {sequences}x{keys}");
        if report.wants(&name) {
            decode((device, report, torch), &name, [sequences, keys])?;
        }
    }
    // The 3 x 3 layers of ResNet-50.
    for [side, channels] in [[56, 64], [28, 128], [14, 256], [7, 512]] {
        let name = format!("conv2d f16 {IMAGES}x{side}x{side}x{channels}");
        if report.wants(&name) {
            convolution((device, report, torch), &name, [side, channels])?;
        }
    }
    Ok(())
}

type Bench<'a> = (&'a Device, &'a mut Report, &'a mut PyTorch);

/// The pages are shuffled. The rate is that of reading the keys and the values.
fn decode((device, report, torch): Bench, name: &str, [sequences, keys]: [usize; 2]) -> Result<()> {
    let (heads, pages) = (KEY_HEADS * GROUP, keys / PAGE);
    let mut table = Vec::from_iter(0..(sequences * pages) as u32);
    fastrand::Rng::with_seed(1).shuffle(&mut table);
    let of_cache = Layout::row_major(sequences * keys, KEY_HEADS * HEAD);
    let cached = [2, 3].map(RandomValues::<bf16>::new);
    let upload =
        |values: &RandomValues<_>| Result::<_>::Ok(Matrix::new(values.upload(device, of_cache.cosize())?, of_cache)?);
    let (k, v) = (upload(&cached[0])?, upload(&cached[1])?);
    let on_table = Matrix::new(device.upload(&table)?, Layout::row_major(sequences, pages))?;
    let lengths = device.upload(&vec![keys as u32; sequences])?;

    // Each sequence's keys are split until every multiprocessor has about two blocks.
    let shares = (2 * device.sm_count() / (sequences * KEY_HEADS)).max(1);
    let (of_heads, of_part) = (Layout::row_major(heads, HEAD), Layout::row_major(heads, PART));
    let q = Batch::new(random_buffer::<bf16>(device, sequences * of_heads.cosize(), 1)?, of_heads, sequences)?;
    let mut parts = Batch::new(device.zeros(sequences * shares * of_part.cosize())?, of_part, sequences * shares)?;
    let mut out = device.zeros(q.memory().len())?;
    let mut finished = Matrix::new(device.zeros(sequences * KEY_HEADS)?, Layout::row_major(sequences, KEY_HEADS))?;
    let mut enqueue = |out: &mut Buffer<bf16>| {
        let out = &mut Batch::new(out, of_heads, sequences)?;
        let arguments = (&q, &k, &v, &on_table, &lengths, &mut parts, &mut finished, out);
        Ok(attend::on(device)?.enqueue((KEY_HEADS, sequences, shares), arguments)?)
    };

    spoil(&mut out, 0, q.memory().len())?;
    enqueue(&mut out)?;
    let mut error = 0.0_f64;
    for (sequence, head) in sample(sequences).into_iter().zip(sample(heads)).take(4) {
        let row = |key: usize| table[sequence * pages + key / PAGE] as usize * PAGE + key % PAGE;
        let place = |(key, col)| of_cache.offset(row(key), head / GROUP * HEAD + col);
        let [k, v] = cached.each_ref().map(|all| Reference::from_shape_fn((keys, HEAD), |at| widen(all.at(place(at)))));
        let (start, one) = ((sequence * heads + head) * HEAD, Layout::row_major(1, HEAD));
        let expected = attention(&read(q.memory(), start, one)?, &k, &v, |_| keys);
        error = error.max(relative_error(&read(&out, start, one)?, &expected));
    }
    let request = ("decoding", vec![sequences, KEY_HEADS, GROUP, keys, HEAD]);
    let case = Case { name, request, unit: "GB/s", work: 4e-9 * of_cache.cosize() as f64, tolerance: 6e-3 };
    torch.compare((device, report), case, error, || enqueue(&mut out)).map(drop)
}

fn convolution((device, report, torch): Bench, name: &str, [side, channels]: [usize; 2]) -> Result<()> {
    let (pixels, depth) = (IMAGES * side * side, 9 * channels);
    let sizes = Convolution::new([side as u32; 2], channels as u32, [3, 1, 1]);
    let (values, of_images) = (RandomValues::<f16>::new(1), Layout::row_major(pixels, channels));
    let x = Matrix::new(values.upload(device, of_images.cosize())?, of_images)?;
    let weights = random_matrix::<f16>(device, Layout::col_major(depth, channels), 2)?;
    let mut y = dx_support::poisoned(device, of_images)?;
    let enqueue = |y: &mut Matrix<Buffer<f16>>| Ok(conv2d::forward(sizes, &x, &weights, y)?);

    enqueue(&mut y)?;
    let (rows, cols) = (sample(pixels), sample(channels));
    let patches = Reference::from_shape_fn((rows.len(), depth), |(index, col)| {
        let (pixel, tap) = (rows[index], col / channels);
        let shifted = |place: usize, by: usize| (place + by).checked_sub(1).filter(|&place| place < side);
        let source = shifted(pixel / side % side, tap / 3).zip(shifted(pixel % side, tap % 3));
        let first = pixel - pixel % (side * side);
        source.map_or(0.0.into(), |(down, across)| {
            widen(values.at(of_images.offset(first + down * side + across, col % channels)))
        })
    });
    let expected = product(&patches, &crossings(&weights, &Vec::from_iter(0..depth), &cols)?);
    let error = relative_error(&crossings(&y, &rows, &cols)?, &expected);
    let (request, work) = (("convolution", vec![IMAGES, side, channels]), 2e-12 * (pixels * channels * depth) as f64);
    let case = Case { name, request, unit: "TFLOP/s", work, tolerance: 1e-3 };
    torch.compare((device, report), case, error, || enqueue(&mut y)).map(drop)
}
