use anyhow::Result;
use dx::prelude::*;
use dx_support::{Reference, check_values, download_batch, poisoned, product, random, upload, upload_batch};
use dx_tests::kernels::groups::*;
use dx_tests::kernels::open::crowded;
use dx_tests::{assert_says, device, fault, in_own_process, line_with};
use fastrand::Rng;
use std::ops::Range;

/// The matrix of C that a group writes, and its rows, columns and steps of K.
type Part = (usize, [Range<usize>; 3]);

fn parts(groups: Groups, table: &[u32], [m, n, k]: [usize; 3]) -> Vec<Part> {
    let ranges = table.windows(2).map(|ends| ends[0] as usize..ends[1] as usize);
    match groups {
        Groups::AlongM(_) => ranges.map(|rows| (0, [rows, 0..n, 0..k])).collect(),
        Groups::AlongN(_) => ranges.map(|cols| (0, [0..m, cols, 0..k])).collect(),
        Groups::AlongK(_) => ranges.map(|depth| [0..m, 0..n, depth]).enumerate().collect(),
        _ => table.chunks(3).map(|size| [0, 1, 2].map(|axis| 0..size[axis] as usize)).enumerate().collect(),
    }
}

fn check_parts(
    c: &Batch<Buffer<f32>>,
    before: &Reference,
    parts: &[Part],
    a: &Reference,
    b: &[Reference],
) -> Result<()> {
    let mut expected = vec![before.clone(); c.len()];
    for (group, (matrix, [rows, cols, depth])) in parts.iter().enumerate() {
        let b = &b[group % b.len()];
        let own_a = Reference::from_shape_fn((rows.len(), depth.len()), |(i, j)| a[(rows.start + i, depth.start + j)]);
        let own_b = Reference::from_shape_fn((depth.len(), cols.len()), |(i, j)| b[(depth.start + i, cols.start + j)]);
        product(&own_a, &own_b)
            .indexed_iter()
            .for_each(|((i, j), sum)| expected[*matrix][(rows.start + i, cols.start + j)] = *sum);
    }
    download_batch(c)?.iter().zip(&expected).try_for_each(|(found, expected)| check_values("c", found, expected, 1e-6))
}

/// Runs both kernels. All of A that belongs to no group is NaN.
fn compare(grouping: fn(&Buffer<u32>) -> Groups, table: &[u32], size @ [m, n, k]: [usize; 3]) -> Result<()> {
    let lined = |rows, cols: usize, gap| Layout::row_major(rows, cols).with_ld(cols.next_multiple_of(8) + gap);
    let rng = &mut Rng::with_seed(table.len() as u64);
    for (device, gap, k_parts) in [(device(), 0, 3), (device(), 1, 1), (device().with_sm(80)?, 0, 2)] {
        let on_table = device.upload(table)?;
        let (groups, before) = (grouping(&on_table), random::<f32>(m, n, 3));
        let (parts, mut a) = (parts(groups, table, size), random::<f16>(m, k, 1));
        let is_used =
            |(row, col)| parts.iter().any(|(_, [rows, _, depth])| rows.contains(&row) && depth.contains(&col));
        a.indexed_iter_mut().filter(|(at, _)| !is_used(*at)).for_each(|(_, value)| *value = f64::NAN.into());
        let (of_b, of_c) = match groups {
            Groups::AlongM(_) => (parts.len(), 1),
            Groups::AlongN(_) => (1, 1),
            Groups::AlongK(_) => (1, parts.len()),
            _ => (parts.len(), parts.len()),
        };
        let b = Vec::from_iter((0..of_b.max(1)).map(|_| random::<f16>(k, n, rng.u64(..))));
        let new_c = || upload_batch::<f32>(&device, &vec![before.clone(); of_c], lined(m, n, gap));

        let (on_a, on_b) =
            (upload(&device, &a, lined(m, k, gap))?, upload_batch(&device, &b, lined(n, k, 0).transposed())?);
        let (launcher, mut c, mut counts) = (grouped::on(&device)?, new_c()?, device.zeros(parts.len())?);
        let pipeline = Pipeline::grouped(&launcher, &on_a, &on_b, groups)?.with_k_parts(k_parts)?;
        launcher.launch(pipeline.grid(), (&pipeline, &mut c, &mut counts))?;
        check_parts(&c, &before, &parts, &a, &b)?;
        assert_eq!(counts.to_vec()?, Vec::from_iter(parts.iter().map(|(_, [m, n, _])| (m.len() * n.len()) as u32)));

        let rows = Vec::from_iter((0..m).map(|_| rng.i32(-1..9)));
        let (x, zero) = (random::<f16>(9, k, 4), Complex::from(0.0));
        let a = Reference::from_shape_fn((m, k), |(i, j)| usize::try_from(rows[i]).map_or(zero, |row| x[(row, j)]));
        let (launcher, mut c, shapes) = (supplied::on(&device)?, new_c()?, [Implicit::new(m, k), Implicit::new(k, n)]);
        let pipeline = Pipeline::grouped(&launcher, &shapes[0], &shapes[1], groups)?.with_k_parts(k_parts)?;
        let on_x = upload(&device, &x, lined(9, k, gap))?;
        launcher.launch(pipeline.grid(), (&pipeline, &on_x, &device.upload(&rows)?, on_b.first(), &mut c))?;
        check_parts(&c, &before, &parts, &a, &b[..1])?;
    }
    Ok(())
}

#[test]
fn groups_along_m_may_be_empty_lopsided_and_leave_rows_out() -> Result<()> {
    compare(|table| Groups::AlongM(table), &[3, 3, 4, 150, 150, 214], [220, 70, 43])?;
    compare(|table| Groups::AlongM(table), &[7], [20, 8, 8])?;
    compare(|table| Groups::AlongM(table), &[0, 0, 0], [0, 8, 8])
}

#[test]
fn groups_along_n_divide_the_columns_in_the_same_way() -> Result<()> {
    compare(|table| Groups::AlongN(table), &[3, 3, 4, 150, 150, 214], [70, 220, 43])
}

#[test]
fn the_scheduler_finds_tiles_among_more_groups_than_a_warp_has_lanes() -> Result<()> {
    let offsets =
        Vec::from_iter((0..=70).map(|group| [0, 3, 4, 9, 9, 20, 21, 30][(group + 8) / 10] + u32::from(group == 70)));
    compare(|table| Groups::AlongM(table), &offsets, [31, 10, 40])
}

/// The blocks take most tiles from the queue, and with fewer stages than the producer has warps, some warps only follow.
#[test]
fn each_launch_takes_every_tile_from_the_queue_once() -> Result<()> {
    let (device, table, size @ [m, n, k]) = (device(), [0, 130, 131, 131, 300, 333], [333, 70, 40]);
    let (on_table, before) = (device.upload(&table)?, random::<f32>(m, n, 3));
    let (groups, a, b) = (Groups::AlongM(&on_table), random::<f16>(m, k, 1), [random::<f16>(k, n, 2)]);
    let (on_a, on_b) =
        (upload(&device, &a, Layout::row_major(m, k))?, upload(&device, &b[0], Layout::col_major(k, n))?);
    let (launcher, parts) = (grouped::on(&device)?, parts(groups, &table, size));
    for (blocks, depth) in [(1, 2), (2, 3), (3, 5), (1000, 4)] {
        let mut c = upload_batch::<f32>(&device, std::slice::from_ref(&before), Layout::row_major(m, n))?;
        let mut counts = device.zeros(parts.len())?;
        let pipeline =
            Pipeline::grouped(&launcher, &on_a, &on_b, groups)?.with_max_blocks(blocks)?.with_depth(depth)?;
        launcher.launch(pipeline.grid(), (&pipeline, &mut c, &mut counts))?;
        check_parts(&c, &before, &parts, &a, &b)?;
        assert_eq!(counts.to_vec()?, Vec::from_iter(table.windows(2).map(|ends| (ends[1] - ends[0]) * n as u32)));
    }
    Ok(())
}

#[test]
fn groups_along_k_start_anywhere_and_an_empty_one_gives_zeros() -> Result<()> {
    compare(|table| Groups::AlongK(table), &[8, 48, 48, 51, 90], [70, 20, 100])
}

#[test]
fn each_group_may_have_its_own_m_n_and_k() -> Result<()> {
    compare(|table| Groups::OwnSizes(table), &[65, 3, 17, 0, 5, 5, 2, 70, 33, 9, 9, 0], [66, 70, 40])
}

fn fault_of_table(device: &Device, grouping: fn(&Buffer<u32>) -> Groups, table: &[u32]) -> Result<dx::Fault> {
    let (a, b) = (poisoned::<f16>(device, Layout::row_major(10, 16))?, poisoned(device, Layout::col_major(16, 8))?);
    let (launcher, table) = (grouped::on(device)?, device.upload(table)?);
    let groups = grouping(&table);
    let len = if let Groups::AlongM(_) | Groups::AlongN(_) = groups { 1 } else { 2 };
    let mut c = Batch::new(device.zeros(80 * len)?, Layout::row_major(10, 8), len)?;
    let pipeline = Pipeline::grouped(&launcher, &a, &b, groups)?;
    Ok(fault(launcher.launch(pipeline.grid(), (&pipeline, &mut c, &mut device.zeros(2)?))))
}

#[test]
fn a_table_that_does_not_suit_the_operands_is_a_fault_with_its_values() {
    in_own_process(|device| {
        let fault = fault_of_table(&device, |table| Groups::AlongM(table), &[0, 7, 5]).unwrap();
        assert_says!(fault, "group 1 has the offsets 7 and 5", line_with(FILE, SOURCE, "// the groups"));
    });
    let on_cpu = |grouping, table| fault_of_table(&Device::cpu(), grouping, table).unwrap();
    assert_says!(on_cpu(|table| Groups::AlongM(table), &[0, 7, 11]), "offsets 7 and 11", "exceed 10");
    assert_says!(on_cpu(|table| Groups::AlongN(table), &[0, 7, 9]), "offsets 7 and 9", "exceed 8");
    assert_says!(on_cpu(|table| Groups::AlongK(table), &[0, 16, u32::MAX]), "16 and 4294967295", "exceed 16");
    assert_says!(on_cpu(|table| Groups::OwnSizes(table), &[1, 1, 1, 10, 9, 16]), "group 1 has N = 9", "have 8");
}

#[test]
fn operands_that_do_not_suit_the_groups_are_refused() -> Result<()> {
    let (device, square) = (Device::cpu(), Layout::row_major(8, 8));
    let (one, two) = (poisoned::<f16>(&device, square)?, Batch::new(device.zeros::<f16>(128)?, square, 2)?);
    let (launcher, three, none) = (grouped::on(&device)?, device.zeros(4)?, device.zeros(0)?);
    let plan = |groups| Pipeline::grouped(&launcher, &one, &two, groups).unwrap_err();
    assert_says!(plan(Groups::AlongM(&three)), "a batch of 2 matrices for 3 groups", "a matrix for each group");
    assert_says!(plan(Groups::AlongK(&three)), "one matrix, which the offsets divide");
    assert_says!(plan(Groups::OwnSizes(&three)), "\"4\"", "three numbers for each group");
    assert_says!(plan(Groups::AlongM(&none)), "one more than there are groups");

    let (mut c, mut counts) = (poisoned(&device, square)?, device.zeros(3)?);
    let along_k = Pipeline::grouped(&launcher, &one, &one, Groups::AlongK(&three))?;
    assert_says!(launcher.launch(along_k.grid(), (&along_k, &mut c, &mut counts)).unwrap_err(), "3 times 8 x 8");
    assert_says!(along_k.with_cluster(2, 1).unwrap_err(), "as the pipeline is grouped");
    let dense = Pipeline::new(&launcher, &one, &one)?;
    assert_says!(launcher.launch(dense.grid(), (&dense, &mut c, &mut counts)).unwrap_err(), "use `Pipeline::grouped`");
    let closed = crowded::<128, 3>::on(&device)?;
    let with_groups = Pipeline::grouped(&closed, &one, &one, Groups::AlongM(&three))?;
    assert_says!(closed.launch(with_groups.grid(), (&with_groups, &mut c)).unwrap_err(), "a `GroupedPipeline`");
    Ok(())
}

#[test]
fn a_flag_on_the_device_calls_the_launch_off() -> Result<()> {
    let (device, square) = (device(), Layout::row_major(8, 8));
    let (launcher, table) = (grouped::on(&device)?, device.upload(&[0, 8])?);
    let (a, mut c) = (upload::<f16>(&device, &random::<f16>(8, 8, 1), square)?, poisoned(&device, square)?);
    let pipeline = Pipeline::grouped(&launcher, &a, &a, Groups::AlongM(&table))?;
    for (flag, seen) in [(7, 0), (0, 64)] {
        let (flag, mut counts) = (device.upload(&[flag])?, device.zeros(1)?);
        launcher.launch(pipeline.grid(), (&pipeline.clone().skipped_if(&flag)?, &mut c, &mut counts))?;
        assert_eq!(counts.to_vec()?, [seen]);
    }
    assert_says!(pipeline.skipped_if(&device.zeros(0)?).unwrap_err(), "the length of a pipeline's flag");
    Ok(())
}
