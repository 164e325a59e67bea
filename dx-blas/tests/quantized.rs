//! Products with quantised weights: on a real layer that the formats' makers have packed, and on random ragged ones.

use anyhow::Result;
use dx::prelude::*;
use dx::{Matrices, MatricesMut};
use dx_blas::{GptqFormat, QuantizedInput, QuantizedWeights};
use dx_blas::{grouped_quantized_gemm, grouped_scaled_gemm, quantized_gemm, scaled_gemm};
use dx_support::{
    Reference, check, download, grouped_product, poisoned, product, random, rounded, upload, upload_batch,
};
use fastrand::Rng;
use safetensors::SafeTensors;

type Tensor<T> = Matrix<Buffer<T>>;

/// A tensor of the layer. One with a single dimension is a row.
fn tensor<T: Element, const SIZE: usize>(
    device: &Device,
    name: &str,
    from_bytes: fn([u8; SIZE]) -> T,
) -> Result<Tensor<T>> {
    let tensor = SafeTensors::deserialize(include_bytes!("data/layer.safetensors"))?.tensor(name)?;
    let (values, cols) = (
        Vec::from_iter(tensor.data().as_chunks().0.iter().copied().map(from_bytes)),
        tensor.shape()[tensor.shape().len() - 1],
    );
    Ok(Matrix::new(device.upload(&values)?, Layout::row_major(values.len() / cols, cols))?)
}

fn floats(name: &str) -> Result<Reference> {
    Ok(download(&tensor(&Device::cpu(), name, f32::from_le_bytes)?)?)
}

fn by_rows<T: Element>(device: &Device, values: &Reference) -> Result<Tensor<T>> {
    Ok(upload(device, values, Layout::row_major(values.nrows(), values.ncols()))?)
}

/// Row-major, as a tensor from Python gives it. With one column, its `order()` is column-major.
fn by_strides(rows: usize, cols: usize) -> Layout {
    Layout::new(dx::Axis::new(rows, cols), dx::Axis::new(cols, 1))
}

fn check_layer<T: QuantizedInput>(
    device: &Device,
    name: &str,
    weights: &QuantizedWeights<T>,
    tolerance: f64,
) -> Result<()> {
    let mut y = poisoned(device, Layout::row_major(3, 32))?;
    quantized_gemm(&by_rows::<T>(device, &floats("x")?)?, weights, &mut y)?;
    check(name, &y, &floats(&format!("{name}.expected"))?, tolerance)
}

fn int4_layers<T: QuantizedInput>(device: &Device, tolerance: f64) -> Result<()> {
    for (name, format) in [
        ("gptq", Some(GptqFormat::V1)),
        ("gptq_row", Some(GptqFormat::V1)),
        ("gptq_v2", Some(GptqFormat::V2)),
        ("awq", None),
    ] {
        let integers = |part| tensor(device, &format!("{name}.{part}"), i32::from_le_bytes);
        let scales = by_rows::<T>(device, &download(&tensor(device, &format!("{name}.scales"), f16::from_le_bytes)?)?)?;
        let (qweight, qzeros) = (integers("qweight")?, integers("qzeros")?);
        let weights = match format {
            Some(format) => {
                QuantizedWeights::from_gptq(format, &qweight, &qzeros, &scales, &integers("g_idx")?.memory().to_vec()?)
            }
            None => QuantizedWeights::from_awq(&qweight, &qzeros, &scales),
        };
        check_layer(device, name, &weights?, tolerance)?;
    }
    Ok(())
}

#[test]
fn a_real_layer_gives_what_the_makers_of_its_format_get() -> Result<()> {
    let device = Device::best()?;
    int4_layers::<f16>(&device, 5e-4)?;
    int4_layers::<bf16>(&device.with_sm(80)?, 5e-3)?;
    let bytes = |name| tensor(&device, name, u8::from_le_bytes);
    check_layer(
        &device,
        "mxfp4",
        &QuantizedWeights::from_mxfp4(&bytes("mxfp4.blocks")?, &bytes("mxfp4.scales")?)?,
        3e-3,
    )?;

    let (x, ones) = (by_rows(&device, &floats("x")?)?, by_rows(&device, &Reference::ones((3, 2)))?);
    let w = tensor(&device, "fp8.weight", |[bits]| e4m3::from_bits(bits))?.transposed();
    let (scales, mut y) = (
        tensor(&device, "fp8.scales", f32::from_le_bytes)?.transposed(),
        poisoned(&device, Layout::row_major(3, 136))?,
    );
    scaled_gemm((&x, &ones), (&w, &scales), &mut y)?;
    check("fp8", &y, &floats("fp8.expected")?, 3e-3)
}

/// Random weights in GPTQ's first format, and their values as K x N matrices.
fn gptq<T: QuantizedInput>(
    device: &Device,
    [len, n, k]: [usize; 3],
    group: usize,
) -> Result<(QuantizedWeights<T>, Vec<Reference>)> {
    let (rng, groups) = (&mut Rng::with_seed(group as u64), k.div_ceil(group));
    let [codes, zeros] =
        [k.div_ceil(8) * n, groups * n.div_ceil(8)].map(|count| Vec::from_iter((0..len * count).map(|_| rng.i32(..))));
    let scales = Vec::from_iter((0..len).map(|_| random::<T>(groups, n, rng.u64(..))));
    let nibble = |word: i32, index: usize| f64::from(word >> (index % 8 * 4) & 15);
    let values = Vec::from_iter((0..len).map(|matrix| {
        rounded::<T>(&Reference::from_shape_fn((k, n), |(row, col)| {
            let code = nibble(codes[(matrix * k.div_ceil(8) + row / 8) * n + col], row);
            let zero_point = nibble(zeros[(matrix * groups + row / group) * n.div_ceil(8) + col / 8], col);
            scales[matrix][(row / group, col)] * (code - zero_point)
        }))
    }));
    let stored_zeros = Vec::from_iter(zeros.iter().map(|word| word.wrapping_sub(0x1111_1111)));
    let weights = QuantizedWeights::from_gptq(
        GptqFormat::V1,
        &Batch::new(device.upload(&codes)?, Layout::row_major(k.div_ceil(8), n), len)?,
        &Batch::new(device.upload(&stored_zeros)?, Layout::row_major(groups, n.div_ceil(8)), len)?,
        &upload_batch(device, &scales, Layout::row_major(groups, n))?,
        &Vec::from_iter((0..k).map(|input| (input / group) as i32)),
    )?;
    Ok((weights, values))
}

#[test]
fn any_number_of_tokens_meets_ragged_weights() -> Result<()> {
    let device = Device::best()?;
    for ([tokens, n, k], group) in [
        ([1, 131, 301], 96),
        ([60, 9, 520], 256),
        ([40, 50, 130], 64),
        ([2, 5, 7], 7),
        ([2, 1, 9], 32),
        ([2, 3, 0], 32),
        ([0, 3, 9], 32),
        ([2, 0, 9], 32),
    ] {
        let ((weights, values), x) = (gptq::<bf16>(&device, [1, n, k], group)?, random::<bf16>(tokens, k, 1));
        let mut y = poisoned(&device, by_strides(tokens, n))?;
        quantized_gemm(&by_rows::<bf16>(&device, &x)?, &weights, &mut y)?;
        check("y", &y, &product(&x, &values[0]), 3e-3)?;
    }
    Ok(())
}

#[test]
fn each_expert_multiplies_its_own_tokens() -> Result<()> {
    for (sm, offsets, n) in [(90, [0, 3, 3, 40], 136), (80, [0, 0, 35, 36], 24)] {
        let (device, tokens, k) = (Device::best()?.with_sm(sm)?, offsets[3] as usize, 136);
        let ((weights, values), x) = (gptq::<f16>(&device, [3, n, k], 128)?, random::<f16>(tokens, k, 1));
        let mut y = poisoned(&device, Layout::row_major(tokens, n))?;
        grouped_quantized_gemm(&by_rows::<f16>(&device, &x)?, &weights, &device.upload(&offsets)?, &mut y)?;
        check("y", &y, &grouped_product(&x, &values, &offsets), 4e-4)?;
    }
    Ok(())
}

/// fp8 values, scales for blocks of `rows` x 128, and their product.
fn fp8([m, k]: [usize; 2], rows: usize, seed: u64) -> [Reference; 3] {
    let (values, scales) = (random::<e4m3>(m, k, seed), random::<f32>(m.div_ceil(rows), k.div_ceil(128), !seed));
    let scaled = Reference::from_shape_fn((m, k), |(row, col)| values[(row, col)] * scales[(row / rows, col / 128)]);
    [values, scales, scaled]
}

#[test]
fn fp8_gets_the_scales_of_its_blocks() -> Result<()> {
    for (sm, [m, n, k]) in
        [(90, [2, 300, 272]), (90, [100, 60, 131]), (80, [9, 140, 144]), (90, [2, 3, 0]), (90, [2, 1, 16])]
    {
        let (device, a, b) =
            (Device::best()?.with_sm(sm)?, fp8([m, k], 1, 1), [2, 3].map(|seed| fp8([n, k], 128, seed)));
        let (on_a, a_scales) = (by_rows(&device, &a[0])?, by_rows(&device, &a[1])?);
        let part = |index: usize| b.each_ref().map(|b| b[index].t().to_owned());
        let on_b = upload_batch(&device, &part(0), Layout::col_major(k, n))?;
        let b_scales = upload_batch(&device, &part(1), Layout::col_major(k.div_ceil(128), n.div_ceil(128)))?;
        let mut c = poisoned(&device, by_strides(m, n))?;
        scaled_gemm((&on_a, &a_scales), (on_b.first(), b_scales.first()), &mut c)?;
        check("c", &c, &product(&a[2], &part(2)[0]), 3e-3)?;
        let (offsets, mut c) = ([0, 1, m as u32], poisoned(&device, Layout::row_major(m, n))?);
        grouped_scaled_gemm((&on_a, &a_scales), (&on_b, &b_scales), &device.upload(&offsets)?, &mut c)?;
        check("the groups", &c, &grouped_product(&a[2], &part(2), &offsets), 3e-3)?;
    }
    Ok(())
}

/// Whatever the cost model would choose, on one group with edges in M, N and K.
#[test]
fn every_tile_multiplies() -> Result<()> {
    type Word = dx::PackedWord<u4, ScalesA<bf16, 1, 64>, ZeroPointsA>;
    let (device, k) = (Device::best()?, 272);
    let runs = |sm: u32| sm == 80 || device.sm() == 90;
    for (kernels, is_grouped) in <Word as dx_blas::Format>::KERNELS.into_iter().zip([false, true]) {
        for (shape, start) in kernels.iter().filter(|(shape, _)| runs(shape.sm)) {
            let (m, n) = (shape.model.tile()[0] + 5, shape.model.tile()[1] - 3);
            let code = |row: usize, col: usize| u4::from_bits(Rng::with_seed((row * k + col) as u64).u8(..));
            let (scales, b) = (random::<bf16>(m, 5, 1), random::<bf16>(k, n, 2));
            let a = dx::Packed::from_fn(&device, m, k, code, |row, block| {
                (convert(scales[(row, block)].re), code(block, row))
            })?;
            let value = |(row, col)| {
                scales[(row, col / 64)] * f64::from(code(row, col).to_f32() - code(col / 64, row).to_f32())
            };
            let (on_b, mut c) =
                (upload(&device, &b, Layout::col_major(k, n))?, poisoned(&device, Layout::col_major(m, n))?);
            start(&a, &on_b.as_batch(), is_grouped.then_some(&device.upload(&[0, n as u32])?), &mut c.as_batch_mut())?;
            check(&format!("{shape:?}"), &c, &product(&Reference::from_shape_fn((m, k), value), &b), 4e-3)?;
        }
    }
    for (kernels, is_grouped) in dx_blas::SCALED_KERNELS.into_iter().zip([false, true]) {
        for (shape, start) in kernels.iter().filter(|(shape, _)| runs(shape.sm)) {
            let (m, n, order) = (shape.model.tile()[0] + 5, shape.model.tile()[1] - 3, shape.orders[2]);
            let [of_a, of_b] = if order == Order::RowMajor { [1, 128] } else { [128, 1] };
            let (a, b) = (fp8([m, k], of_a, 1), fp8([n, k], of_b, 2));
            let (on_a, a_scales, on_b, b_scales) = (
                by_rows(&device, &a[0])?,
                by_rows(&device, &a[1])?,
                by_rows(&device, &b[0])?,
                by_rows(&device, &b[1])?,
            );
            let operands = [
                (on_a.as_batch(), a_scales.as_batch()),
                (on_b.as_batch().transposed(), b_scales.as_batch().transposed()),
            ];
            let mut c = poisoned(&device, Layout::packed(m, n, order))?;
            start(operands, is_grouped.then_some(&device.upload(&[0, m as u32])?), &mut c.as_batch_mut())?;
            check(&format!("{shape:?}"), &c, &product(&a[2], &b[2].t().to_owned()), 3e-3)?;
        }
    }
    Ok(())
}

#[test]
fn other_forms_are_refused_by_name() -> Result<()> {
    #[track_caller]
    fn says<T: std::fmt::Debug>(result: Result<T, dx::Error>, text: &str) {
        let message = result.unwrap_err().to_string();
        assert!(message.contains(text), "{message}");
    }
    fn zeros<T: Element>(rows: usize, cols: usize) -> Tensor<T> {
        Matrix::new(Device::cpu().zeros(rows * cols).unwrap(), Layout::row_major(rows, cols)).unwrap()
    }
    let in_groups = |size: i32| Vec::from_iter((0..64).map(|input| input / size));
    let from_gptq = |rows, groups, g_idx: &[i32]| {
        QuantizedWeights::<f16>::from_gptq(GptqFormat::V2, &zeros(rows, 8), &zeros(groups, 1), &zeros(groups, 8), g_idx)
    };
    let mut permuted = in_groups(32);
    permuted.swap(5, 40);
    says(from_gptq(8, 2, &permuted), "act-order (`desc_act`)");
    says(from_gptq(8, 2, &[]), "the length of `g_idx`");
    says(from_gptq(8, 4, &in_groups(16)), "a multiple of 32");
    says(from_gptq(16, 2, &in_groups(32)), "8 x 8, for 8 x 64 weights of 4 bits");
    says(QuantizedWeights::<f16>::from_awq(&zeros(8, 8), &zeros(3, 1), &zeros(3, 8)), "version `gemm`");
    says(QuantizedWeights::from_mxfp4(&zeros(8, 32), &zeros(8, 4)), "NVFP4");

    let weights = from_gptq(8, 2, &in_groups(32))?;
    says(quantized_gemm(&zeros(2, 63), &weights, &mut zeros(2, 8)), "2 x 63");
    says(quantized_gemm(&zeros(2, 64), &weights, &mut zeros(8, 2).transposed()), "a row-major matrix");
    says(
        grouped_quantized_gemm(&zeros(2, 64), &weights, &Device::cpu().zeros(3)?, &mut zeros(2, 8)),
        "2, for 1 experts",
    );
    says(
        scaled_gemm((&zeros(2, 200), &zeros(2, 2)), (&zeros(200, 8), &zeros(2, 8)), &mut zeros(2, 8)),
        "2 x 1, with one for each 128 x 128",
    );
    Ok(())
}
