use anyhow::Result;
use dx::prelude::*;
use dx::{FaultKind, Transport};
use dx_support::{
    Reference, check, check_values, download_batch, poisoned, product, random, rounded, upload, upload_batch,
};
use dx_tests::kernels::open::*;
use dx_tests::{assert_says, device, fault, in_own_process, line_with};
use fastrand::Rng;

/// The device as sm_80 and as sm_90, each with a cluster that it can have.
fn settings() -> Result<Vec<(Device, [usize; 2])>> {
    let mut settings = vec![(device().with_sm(80)?, [1, 1])];
    if device().sm() == 90 {
        settings.extend([[1, 1], [2, 1], [1, 2], [2, 2]].map(|cluster| (device(), cluster)));
    }
    Ok(settings)
}

/// Lines start on multiples of 16 bytes, as TMA wants.
fn by_rows(rows: usize, cols: usize) -> Layout {
    Layout::row_major(rows, cols).with_ld(cols.next_multiple_of(8))
}

fn by_cols(rows: usize, cols: usize) -> Layout {
    by_rows(cols, rows).transposed()
}

fn part(matrix: &Reference, rows: std::ops::Range<usize>, cols: std::ops::Range<usize>) -> Reference {
    Reference::from_shape_fn((rows.len(), cols.len()), |(row, col)| matrix[(rows.start + row, cols.start + col)])
}

#[test]
fn only_the_kept_tiles_are_computed_in_any_cluster_and_with_split_k() -> Result<()> {
    let rng = &mut Rng::with_seed(1);
    for (device, [down, across]) in settings()? {
        let launcher = masked::on(&device)?;
        // The first has over 32 tiles, with the last round on both sides of that border.
        for ([len, m, n, k], percent, parts) in
            [([2, 300, 250, 40], 90, 3), ([1, 130, 70, 100], 50, 4), ([1, 70, 70, 9], 0, 1)]
        {
            let (a, b) = (Vec::from_iter((0..len).map(|_| random::<f16>(m, k, rng.u64(..)))), random::<f16>(k, n, 2));
            let tiles = (len * m.div_ceil(64), n.div_ceil(64));
            let mask = Reference::from_shape_simple_fn(tiles, || f64::from(rng.u8(..100) < percent).into());
            let before = vec![random::<f32>(m, n, 3); len];
            let (on_a, on_b) = (upload_batch::<f16>(&device, &a, by_rows(m, k))?, upload(&device, &b, by_cols(k, n))?);
            let on_mask = upload::<u8>(&device, &mask, Layout::row_major(tiles.0, tiles.1))?;
            let mut c = upload_batch::<f32>(&device, &before, by_rows(m, n))?;
            let pipeline = Pipeline::new(&launcher, &on_a, &on_b)?.with_cluster(down, across)?.with_k_parts(parts)?;
            launcher.launch(pipeline.grid(), (&pipeline, &on_mask, &mut c))?;
            for (index, found) in download_batch(&c)?.iter().enumerate() {
                let full = product(&a[index], &b);
                let is_kept = |(row, col): (usize, usize)| mask[(index * m.div_ceil(64) + row / 64, col / 64)].re > 0.0;
                let expected =
                    Reference::from_shape_fn((m, n), |at| if is_kept(at) { full[at] } else { before[0][at] });
                check_values(&pipeline.to_string(), found, &expected, 1e-6)?;
            }
        }
    }
    Ok(())
}

fn list_on(device: &Device, list: &[[i32; 5]]) -> Result<Matrix<Buffer<i32>>> {
    Ok(Matrix::new(device.upload(list.as_flattened())?, Layout::row_major(list.len(), 5))?)
}

#[test]
fn a_list_names_tiles_in_any_order_with_gaps_and_steps_of_their_own() -> Result<()> {
    let (rng, [m, n, k]) = (&mut Rng::with_seed(2), [150, 130, 150]);
    let (a, b, before) = (random::<f16>(m, k, 1), random::<f16>(k, n, 2), random::<f32>(m, n, 3));
    for (device, [down, across]) in settings()? {
        let (on_a, on_b) = (upload(&device, &a, by_rows(m, k))?, upload(&device, &b, by_cols(k, n))?);
        for (count, parts) in [(9, 4), (6, 2), (7, 1), (0, 2)] {
            let mut list = Vec::from_iter((0..9).map(|tile| {
                let first = rng.i32(..=4).max(0);
                [if rng.u8(..6) == 0 { -1 } else { 0 }, tile / 3, tile % 3, first, rng.i32(first..=10)]
            }));
            rng.shuffle(&mut list);
            list.truncate(count);
            let mut expected = before.clone();
            for item in list.iter().filter(|item| item[0] == 0) {
                let [_, row, col, first, end] = item.map(|field| field as usize);
                let depth = (16 * first).min(k)..(16 * end).min(k);
                let sums = product(&part(&a, 0..m, depth.clone()), &part(&b, depth, 0..n));
                let own = expected.indexed_iter_mut().filter(|(at, _)| (at.0 / 64, at.1 / 64) == (row, col));
                own.for_each(|(at, value)| *value = sums[at]);
            }
            let (launcher, mut c) = (listed::on(&device)?, upload::<f32>(&device, &before, by_rows(m, n))?);
            let pipeline = Pipeline::new(&launcher, &on_a, &on_b)?.with_cluster(down, across)?.with_k_parts(parts)?;
            launcher.launch(pipeline.grid(), (&pipeline, &list_on(&device, &list)?, &mut c))?;
            check(&format!("{list:?}\n{pipeline}"), &c, &expected, 1e-6)?;
        }
    }
    Ok(())
}

fn fault_of_item(device: &Device, item: [i32; 5]) -> Result<dx::Fault> {
    let (a, b) = (poisoned::<f16>(device, by_rows(100, 32))?, poisoned::<f16>(device, by_cols(32, 64))?);
    let (launcher, mut c) = (listed::on(device)?, poisoned(device, by_rows(100, 64))?);
    let pipeline = Pipeline::new(&launcher, &a, &b)?;
    Ok(fault(launcher.launch(pipeline.grid(), (&pipeline, &list_on(device, &[item])?, &mut c))))
}

#[test]
fn an_item_outside_the_product_is_a_fault_with_its_values() {
    let line = line_with(FILE, SOURCE, "// the list");
    in_own_process(|device| {
        let fault = fault_of_item(&device, [0, 2, 0, 0, 1]).unwrap();
        assert_eq!(fault.kind, FaultKind::Panic);
        assert_says!(fault, "tile (2, 0), but the product has 2 x 1 tiles", line);
    });
    let on_cpu = |item| fault_of_item(&Device::cpu(), item).unwrap();
    assert_says!(on_cpu([1, 0, 0, 0, 1]), "matrix 1, but the product has 1");
    assert_says!(on_cpu([0, 0, 0, 0, 3]), "the steps 0..3, but the product has 0..2");
    assert_says!(on_cpu([0, 0, 0, 2, 1]), "the steps 2..1");
}

#[test]
fn a_closure_computes_a_inside_its_edges_while_b_is_multicast() -> Result<()> {
    let (rng, [m, n, k]) = (&mut Rng::with_seed(3), [140, 70, 75]);
    let (x, b) = (random::<f16>(30, k, 1), random::<f16>(k, n, 2));
    let rows = Vec::from_iter((0..m).map(|_| rng.u32(..30)));
    let a = rounded::<f16>(&Reference::from_shape_fn((m, k), |(row, col)| x[(rows[row] as usize, col)] + 1.0));
    for (device, [down, _]) in settings()?.into_iter().filter(|(_, [_, across])| *across == 1) {
        let (on_x, on_b) = (upload(&device, &x, Layout::col_major(30, k))?, upload(&device, &b, by_cols(k, n))?);
        let (launcher, implicit, mut c) =
            (gathered::on(&device)?, Implicit::new(m, k), poisoned(&device, by_rows(m, n))?);
        let pipeline = Pipeline::new(&launcher, &implicit, &on_b)?.with_cluster(down, 1)?.with_k_parts(2)?;
        assert_eq!(pipeline.transports()[0][0], Transport::ByKernel);
        launcher.launch(pipeline.grid(), (&pipeline, &on_x, &device.upload(&rows)?, &mut c))?;
        check(&pipeline.to_string(), &c, &product(&a, &b), 1e-6)?;
    }
    Ok(())
}

#[test]
fn both_operands_come_from_tiles_of_the_kernels_choice() -> Result<()> {
    let [m, n, k] = [70, 100, 48];
    let y = random::<f16>(k, n, 2);
    let b = Reference::from_shape_fn((k, n), |(row, col)| y[((2 - row / 16) * 16 + row % 16, col)]);
    for (device, shift) in [(device().with_sm(80)?, 8), (device(), 3), (device(), 16)] {
        let x = random::<f16>(m, shift + k, 1);
        let (on_x, on_y) = (upload(&device, &x, by_rows(m, shift + k))?, upload(&device, &y, by_cols(k, n))?);
        let (launcher, mut c) = (shifted::on(&device)?, poisoned(&device, by_rows(m, n))?);
        let shapes = (Implicit::new(m, k), Implicit::new(k, n));
        let pipeline = Pipeline::new(&launcher, &shapes.0, &shapes.1)?;
        launcher.launch(pipeline.grid(), (&pipeline, &on_x, shift, &on_y, &mut c))?;
        check("c", &c, &product(&part(&x, 0..m, shift..shift + k), &b), 1e-6)?;
    }
    Ok(())
}

#[test]
fn an_implicit_operand_that_nothing_supplies_is_refused() -> Result<()> {
    let (device, implicit) = (Device::cpu(), Implicit::<f16>::new(64, 64));
    let (launcher, mut c) = (largest::on(&device)?, poisoned(&device, by_rows(64, 64))?);
    let pipeline = Pipeline::new(&launcher, &implicit, &implicit)?;
    assert_says!(fault(launcher.launch(pipeline.grid(), (&pipeline, true, &mut c))), "add `with_a` or `with_b`");
    let closed = crowded::<128, 3>::on(&device)?;
    assert_says!(Pipeline::new(&closed, &implicit, &implicit).unwrap_err(), "Implicit", "`OpenPipeline`");
    Ok(())
}

#[test]
fn a_main_loop_gets_numbered_steps_with_their_extents_and_its_parts_are_added() -> Result<()> {
    let (m, n, depths) = (130, 70, [37, 50]);
    let [a, b] = [depths.map(|k| random::<f16>(m, k, k as u64)), depths.map(|k| random::<f16>(k, n, 1))];
    let weighted_product = |index: usize, first_step: usize| {
        let mut weighted = rounded::<f16>(&(&a[index] + 1.0));
        weighted.indexed_iter_mut().for_each(|((_, col), value)| *value *= (first_step + col / 16 + 1) as f64);
        product(&weighted, &b[index])
    };
    let expected = weighted_product(0, 0) + weighted_product(1, 3);
    for (device, [down, across]) in settings()? {
        let pair = |index: usize| {
            let k = depths[index];
            anyhow::Ok((upload(&device, &a[index], by_rows(m, k))?, upload(&device, &b[index], by_cols(k, n))?))
        };
        let (launcher, first, second) = (weighted::on(&device)?, pair(0)?, pair(1)?);
        for parts in [1, 3] {
            let pipeline = Pipeline::sum_of(&launcher, [(&first.0, &first.1), (&second.0, &second.1)])?;
            let pipeline = pipeline.with_cluster(down, across)?.with_k_parts(parts)?;
            let mut c = poisoned(&device, by_rows(m, n))?;
            launcher.launch(pipeline.grid(), (&pipeline, &mut c))?;
            check(&pipeline.to_string(), &c, &expected, 1e-6)?;
        }
    }
    Ok(())
}

#[test]
fn a_main_loop_that_is_no_sum_gets_all_steps_and_may_hold_two_or_leave_some() -> Result<()> {
    let (device, [m, n, k]) = (device(), [130, 100, 150]);
    let (a, b) = (random::<f16>(m, k, 1), random::<f16>(k, n, 2));
    let of = |depth: std::ops::Range<usize>| product(&part(&a, 0..m, depth.clone()), &part(&b, depth, 0..n));
    let (on_a, on_b) = (upload(&device, &a, by_rows(m, k))?, upload(&device, &b, by_cols(k, n))?);
    let launcher = largest::on(&device)?;
    for (stops, down) in [(false, 1), (false, 2), (true, 2)] {
        let (first, rest) = (of(0..16), of(48..if stops { 48 } else { k }));
        let expected = Reference::from_shape_fn((m, n), |at| first[at].re.max(rest[at].re).into());
        let pipeline = Pipeline::new(&launcher, &on_a, &on_b)?.with_k_parts(4)?.with_depth(2)?.with_cluster(down, 1)?;
        let mut c = poisoned(&device, by_rows(m, n))?;
        launcher.launch(pipeline.grid(), (&pipeline, stops, &mut c))?;
        check(&pipeline.to_string(), &c, &expected, 1e-6)?;
    }
    Ok(())
}

#[test]
fn from_run_on_the_consumers_are_the_block() -> Result<()> {
    let [m, n, k] = [100, 130, 24];
    let (a, b, offset) = (random::<f16>(m, k, 1), random::<f16>(k, n, 2), random::<f32>(64, 64, 3));
    let expected = product(&a, &b) + Reference::from_shape_fn((m, n), |(row, col)| offset[(row % 64, col % 64)]);
    for device in [device().with_sm(80)?, device()] {
        let (a, b) = (upload(&device, &a, by_rows(m, k))?, upload(&device, &b, by_cols(k, n))?);
        let (offset, mut counts) = (upload(&device, &offset, by_rows(64, 64))?, device.zeros(3)?);
        let (launcher, mut c) = (through_shared::on(&device)?, poisoned(&device, by_rows(m, n))?);
        let pipeline = Pipeline::new(&launcher, &a, &b)?;
        launcher.launch(pipeline.grid(), (&pipeline, &offset, &mut c, &mut counts))?;
        check("c", &c, &expected, 1e-6)?;
        assert_eq!(counts.to_vec()?, [256, 128, 128]);
    }
    Ok(())
}

#[test]
fn small_tiles_share_a_multiprocessor() -> Result<()> {
    let (device, [m, n, k]) = (device(), [640, 200, 200]);
    let (a, b) = (random::<f16>(m, k, 1), random::<f16>(k, n, 2));
    let (on_a, on_b) = (upload(&device, &a, by_rows(m, k))?, upload(&device, &b, by_cols(k, n))?);
    macro_rules! with {
        ($threads:literal, $blocks:literal) => {{
            let (launcher, mut c) = (crowded::<$threads, $blocks>::on(&device)?, poisoned(&device, by_rows(m, n))?);
            let pipeline = Pipeline::new(&launcher, &on_a, &on_b)?.with_k_parts(usize::MAX)?;
            assert_eq!(pipeline.grid().x, (device.sm_count() * $blocks).min(20 * 7), "{pipeline}");
            launcher.launch(pipeline.grid(), (&pipeline, &mut c))?;
            check("c", &c, &product(&a, &b), 1e-6)?;
            let with_stages = crowded::<$threads, $blocks>::on(&device)?.with_dynamic_shared(pipeline.shared_size());
            assert_eq!(with_stages.blocks_per_sm()?, if device.is_gpu() { $blocks } else { 1 });
        }};
    }
    with!(128, 3);
    with!(256, 2);
    Ok(())
}

#[test]
fn tiles_of_larger_sources_are_cut_at_the_operands_edges() -> Result<()> {
    let ([m, n, k], x, y) = ([70, 100, 20], random::<f16>(128, 32, 1), random::<f16>(32, 128, 2));
    for device in [device().with_sm(80)?, device()] {
        let (on_x, on_y) = (upload(&device, &x, by_rows(128, 32))?, upload(&device, &y, by_cols(32, 128))?);
        let (launcher, mut c) = (leading::on(&device)?, poisoned(&device, by_rows(m, n))?);
        let shapes = (Implicit::new(m, k), Implicit::new(k, n));
        let pipeline = Pipeline::new(&launcher, &shapes.0, &shapes.1)?;
        launcher.launch(pipeline.grid(), (&pipeline, &on_x, &on_y, &mut c))?;
        check("c", &c, &product(&part(&x, 0..m, 0..k), &part(&y, 0..k, 0..n)), 1e-6)?;
    }
    Ok(())
}

#[test]
fn a_held_stage_is_not_refilled_while_later_ones_are_released() -> Result<()> {
    let (device, [m, n, k]) = (device(), [70, 64, 200]);
    let (a, b) = (random::<f16>(m, k, 1), random::<f16>(k, n, 2));
    let (on_a, on_b) = (upload(&device, &a, by_rows(m, k))?, upload(&device, &b, by_cols(k, n))?);
    let launcher = out_of_order::on(&device)?;
    for depth in [3, 4, 5] {
        let pipeline = Pipeline::new(&launcher, &on_a, &on_b)?.with_depth(depth)?.with_max_blocks(1)?;
        let mut c = poisoned(&device, by_rows(m, n))?;
        launcher.launch(pipeline.grid(), (&pipeline, &on_a, &mut c))?;
        check(&pipeline.to_string(), &c, &product(&a, &b), 1e-6)?;
    }
    Ok(())
}

#[test]
fn a_main_loop_may_store_between_the_pieces_of_a_deferred_store() -> Result<()> {
    for (k, count) in [(16, 1), (48, 1), (48, 2), (48, 3)] {
        let (device, [m, n]) = (device(), [192, 64]);
        let (a, b) = (random::<f16>(m, k, 1), random::<f16>(k, n, 2));
        let (on_a, on_b) = (upload(&device, &a, by_rows(m, k))?, upload(&device, &b, by_cols(k, n))?);
        let launcher = storing_early::on(&device)?;
        let pipeline = Pipeline::new(&launcher, &on_a, &on_b)?.with_max_blocks(1)?;
        let (mut early, mut c) = (poisoned(&device, by_rows(m, n))?, poisoned(&device, by_rows(m, n))?);
        launcher.launch(pipeline.grid(), (&pipeline, count, &mut early, &mut c))?;
        check("early", &early, &product(&part(&a, 0..m, 0..16 * count), &part(&b, 0..16 * count, 0..n)), 1e-6)?;
        check("c", &c, &product(&a, &b), 1e-6)?;
    }
    Ok(())
}

#[test]
fn the_producer_gets_no_tile_of_its_warp() -> Result<()> {
    #[kernel(sm = 80, shared = 4 * 16)]
    fn slices(pipeline: OpenPipeline<Small<80>>, shared: SharedMemory) {
        let of_a = |_, _| {
            shared.warp_tile::<f32, RowMajorTile<1, 4>>().set(0, 0, 1.0);
            fill_with(|_, _| f16::ZERO)
        };
        pipeline.with_a(of_a).run(|_, _| {});
    }
    let device = Device::cpu();
    let (launcher, a) = (slices::on(&device)?, poisoned::<f16>(&device, by_rows(8, 8))?);
    let pipeline = Pipeline::new(&launcher, &a, &a)?;
    assert_says!(
        fault(launcher.launch(pipeline.grid(), (&pipeline,))),
        "the producer cannot take a tile for each warp"
    );
    Ok(())
}

#[test]
fn a_split_sum_keeps_its_extent_if_its_last_part_multiplies_nothing() -> Result<()> {
    for (sm, k, parts) in [(80, 1024, 4), (90, 1024, 4), (90, 1024, 1), (90, 16400, 1)] {
        let (device, [m, n, used]) = (device().with_sm(sm)?, [3, 37, 8]);
        let (a, b) = (random::<f16>(m, k, 1).mapv(|x| x * x), random::<f16>(k, n, 2).mapv(|x| -x * x));
        let [a, b] = [a, b].map(|matrix| rounded::<f16>(&matrix));
        let sums = product(&part(&a, 0..m, 0..16 * used), &part(&b, 0..16 * used, 0..n));
        let top = |(row, half): (usize, usize)| {
            (32 * half..n.min(32 * half + 32)).map(|col| sums[(row, col)].re).fold(f64::MIN, f64::max).into()
        };
        let (a, b) = (upload(&device, &a, by_rows(m, k))?, upload(&device, &b, by_cols(k, n))?);
        let (launcher, mut tops) = (largest_of_halves::on(&device)?, poisoned(&device, by_rows(m, 2))?);
        let pipeline = Pipeline::new(&launcher, &a, &b)?.with_k_parts(parts)?;
        assert_eq!(pipeline.splits_k(), parts > 1);
        launcher.launch(pipeline.grid(), (&pipeline, used, &mut tops))?;
        check("tops", &tops, &Reference::from_shape_fn((m, 2), top), 1e-5)?;
    }
    Ok(())
}

#[test]
fn a_sum_of_no_products_has_the_extent_of_its_tile() -> Result<()> {
    let device = device();
    let (a, b) = (poisoned::<f16>(&device, by_rows(70, 8))?, poisoned::<f16>(&device, by_cols(8, 5))?);
    let (launcher, mut count) = (idle::on(&device)?, device.zeros(1)?);
    let pipeline = Pipeline::new(&launcher, &a, &b)?;
    launcher.launch(pipeline.grid(), (&pipeline, &mut count))?;
    assert_eq!(count.to_vec()?, [70 * 5]);
    Ok(())
}
