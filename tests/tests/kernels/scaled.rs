use anyhow::Result;
use dx::prelude::*;
use dx_support::{Reference, check, check_values, download_batch, poisoned, product, random, upload, upload_batch};
use dx_tests::kernels::scaled::*;
use dx_tests::{assert_says, device, fault, line_with};

/// The tensor cores keep 14 bits of a step's sum.
const TOLERANCE: f64 = 2e-4;

/// Values, scales for blocks of this size, and their product.
fn operand<T: Element>([rows, cols]: [usize; 2], [down, across]: [usize; 2], seed: u64) -> [Reference; 3] {
    let (values, scales) =
        (random::<T>(rows, cols, seed), random::<f32>(rows.div_ceil(down), cols.div_ceil(across), !seed));
    let scaled =
        Reference::from_shape_fn((rows, cols), |(row, col)| values[(row, col)] * scales[(row / down, col / across)]);
    [values, scales, scaled]
}

fn by_lines(rows: usize, cols: usize) -> Layout {
    Layout::row_major(rows, cols).with_ld(cols.next_multiple_of(16))
}

#[test]
fn each_block_gets_its_scale_with_clusters_and_split_k() -> Result<()> {
    let cases = [
        (90, [130, 70, 176], [2, 2], 1),
        (90, [3, 5, 400], [1, 1], 3),
        (80, [70, 41, 100], [1, 1], 2),
        (90, [4, 4, 0], [1, 1], 1),
    ];
    for (sm, [m, n, k], [down, across], k_parts) in cases {
        let device = device().with_sm(sm)?;
        let (a, b) = ([1, 2].map(|seed| operand::<e4m3>([m, k], [1, 64], seed)), operand::<e5m2>([k, n], [64, 8], 3));
        let of_a = |part: usize| a.each_ref().map(|a| a[part].clone());
        let (on_a, on_b) =
            (upload_batch(&device, &of_a(0), by_lines(m, k))?, upload(&device, &b[0], by_lines(n, k).transposed())?);
        let a_scales = upload_batch(&device, &of_a(1), Layout::row_major(m, k.div_ceil(64)))?;
        let b_scales = upload(&device, &b[1], Layout::col_major(k.div_ceil(64), n.div_ceil(8)))?;
        let mut c = upload_batch::<f32>(&device, &vec![random::<f32>(m, n, 4); 2], Layout::row_major(m, n))?;
        let launcher = by_rows::on(&device)?;
        let mut pipeline = Pipeline::new(&launcher, &on_a, &on_b)?.with_k_parts(k_parts)?;
        if device.sm() == 90 {
            pipeline = pipeline.with_cluster(down, across)?;
        }
        launcher.launch(pipeline.grid(), (&pipeline, &a_scales, &b_scales, &mut c))?;
        for (found, a) in download_batch(&c)?.iter().zip(&a) {
            check_values("c", found, &product(&a[2], &b[2]), TOLERANCE)?;
        }
    }
    Ok(())
}

#[test]
fn each_group_gets_its_own_scales() -> Result<()> {
    let device = Some(device()).filter(|device| device.sm() == 90).unwrap_or_else(Device::cpu);
    let (offsets, [m, n, k]) = ([0, 3, 3, 150], [70, 150, 80]);
    let (a, b) = ([1, 2, 3].map(|seed| operand::<e4m3>([m, k], [16, 32], seed)), operand::<e5m2>([k, n], [32, 1], 4));
    let of_a = |part: usize| a.each_ref().map(|a| a[part].clone());
    let (on_a, on_b) =
        (upload_batch(&device, &of_a(0), by_lines(m, k))?, upload(&device, &b[0], Layout::col_major(k, n))?);
    let a_scales = upload_batch(&device, &of_a(1), Layout::row_major(5, 3))?;
    let (b_scales, mut c) =
        (upload(&device, &b[1], Layout::row_major(3, n))?, poisoned(&device, Layout::row_major(m, n))?);
    let (launcher, table) = (by_cols::on(&device)?, device.upload(&offsets)?);
    let pipeline = Pipeline::grouped(&launcher, &on_a, &on_b, Groups::AlongN(&table))?;
    launcher.launch(pipeline.grid(), (&pipeline, &a_scales, &b_scales, &mut c))?;
    let products = a.each_ref().map(|a| product(&a[2], &b[2]));
    check("c", &c, &Reference::from_shape_fn((m, n), |at| products[if at.1 < 3 { 0 } else { 2 }][at]), TOLERANCE)
}

#[test]
fn scales_that_do_not_suit_the_operands_are_a_fault_with_their_values() -> Result<()> {
    let device = Device::cpu();
    let (a, b) = (poisoned(&device, Layout::row_major(9, 65))?, poisoned(&device, Layout::col_major(65, 9))?);
    let (launcher, mut c) = (by_rows::on(&device)?, poisoned(&device, Layout::row_major(9, 9))?);
    let pipeline = Pipeline::new(&launcher, &a, &b)?;
    let scales = |len, rows, cols| Batch::new(device.zeros(100)?, Layout::row_major(rows, cols), len);
    for (of_a, of_b, message) in [
        (scales(1, 9, 1)?, scales(1, 2, 2)?, "the scales of A are 9 x 1, but A has 9 x 2 blocks"),
        (scales(1, 9, 2)?, scales(1, 2, 9)?, "the scales of B are 2 x 9, but B has 2 x 2 blocks"),
        (scales(3, 9, 2)?, scales(1, 2, 2)?, "A has 3 matrices of scales and B has 1, for 1 products"),
    ] {
        let found = fault(launcher.launch(pipeline.grid(), (&pipeline, &of_a, of_b.first(), &mut c)));
        assert_says!(found, message, line_with(FILE, SOURCE, "// the scales"));
    }
    let (launcher, table) = (by_cols::on(&device)?, device.upload(&[0, 9])?);
    let pipeline = Pipeline::grouped(&launcher, &a, &b, Groups::AlongM(&table))?;
    let result = launcher.launch(pipeline.grid(), (&pipeline, &scales(1, 1, 3)?, scales(1, 3, 9)?.first(), &mut c));
    assert_says!(fault(result), "16 elements share a scale");
    Ok(())
}
