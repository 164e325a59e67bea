use anyhow::{Result, ensure};
use dx::prelude::*;
use dx::{Error, FaultKind, Transport};
use dx_support::{Reference, download, gather, poison, poisoned, product as multiply, random, relative_error, upload};
use dx_tests::kernels::pipelines::*;
use dx_tests::{assert_says, device, fault, in_own_process, line_with, pipeline_cases};
use fastrand::Rng;

/// Matrices with poison between their lines, and between them.
struct Padded<T> {
    values: Vec<Reference>,
    batch: Batch<Buffer<T>>,
    stride: usize,
}

fn padded<T: Element>(
    rng: &mut Rng,
    [len, rows, cols]: [usize; 3],
    order: Order,
    is_aligned: bool,
) -> Result<Padded<T>> {
    let step = if is_aligned { 16 / size_of::<T>() } else { 1 };
    let inner = if order == Order::RowMajor { cols } else { rows };
    let layout = Layout::strided(rows, cols, order, (inner + rng.usize(..3)).next_multiple_of(step))?;
    let stride = (layout.cosize() + rng.usize(..40)).next_multiple_of(step);
    let values: Vec<_> = (0..len).map(|_| random::<T>(rows, cols, rng.u64(..))).collect();
    let mut all = vec![poison(); len * stride];
    for (index, matrix) in values.iter().enumerate() {
        all[index * stride..][..layout.cosize()].copy_from_slice(&dx_support::lay_out(
            std::slice::from_ref(matrix),
            0,
            layout,
        ));
    }
    Ok(Padded { values, batch: Batch::strided(device().upload(&all)?, layout, len, stride)?, stride })
}

/// Checks the matrices, and that all around them is still poison.
fn check<T: Element>(c: &Padded<T>, expected: impl Fn(usize) -> Reference, tolerance: f64) -> Result<()> {
    let (mut all, layout) = (c.batch.memory().to_vec()?, c.batch.layout());
    for index in 0..c.batch.len() {
        let error = relative_error(&gather(&all[index * c.stride..], layout), &expected(index));
        ensure!(error <= tolerance, "matrix {index} is off by {error:.1e}");
        let places = (0..layout.rows()).flat_map(|row| (0..layout.cols()).map(move |col| layout.offset(row, col)));
        places.for_each(|place| all[index * c.stride + place] = poison());
    }
    let is_poison = |value: &T| format!("{value:?}") == format!("{:?}", poison::<T>());
    ensure!(all.iter().all(is_poison), "a gap was written");
    Ok(())
}

const CLUSTERS: [[usize; 2]; 6] = [[1, 1], [2, 1], [1, 2], [2, 2], [4, 1], [1, 4]];

fn random_products<G: Gemm, Out: Element, O: dx::Major + dx::Ordered>(tolerance: f64) -> Result<()>
where
    product<G, Out, O>: dx::Kernel,
    for<'a> (&'a Pipeline<'a, G::StoredA, G::StoredB>, &'a mut Batch<Buffer<Out>>, &'a mut Buffer<u32>):
        dx::Arguments<<product<G, Out, O> as dx::Kernel>::Parameters>,
{
    let (launcher, rng, mut splits) = (product::<G, Out, O>::on(&device())?, &mut Rng::with_seed(G::N as u64), 0);
    let (has_wgmma, mut clusters) = (G::INSTRUCTION.unit == dx::Unit::Wgmma, 0);
    for round in 0..18 {
        let mut size = [rng.usize(1..3 * G::M), rng.usize(1..3 * G::N), rng.usize(1..[2, 12][round % 2] * G::K)];
        let mut len = if round % 5 == 1 { 2 } else { 1 };
        match round {
            14..17 => size[round - 14] = 0,
            17 => len = 0,
            _ => {}
        }
        // Two thirds suit TMA. In the others, anything goes.
        let ([m, n, k], is_tidy) = (size, round % 3 != 2);
        let tile_orders = [suggest_layout_smem_a::<G>().order(), suggest_layout_smem_b::<G>().order()];
        let [of_a, of_b] = tile_orders.map(|order| if is_tidy || rng.bool() { order } else { order.transposed() });
        let [a_aligned, b_aligned] = [0; 2].map(|_| is_tidy || rng.bool());
        let a = padded::<G::StoredA>(rng, [len, m, k], of_a, a_aligned)?;
        let b = padded::<G::StoredB>(rng, [if round > 8 { 1 } else { len }, k, n], of_b, b_aligned)?;
        let (mut c, mut tiles) = (padded::<Out>(rng, [len, m, n], O::ORDER, is_tidy)?, device().zeros(1)?);
        c.batch = Batch::strided(device().upload(&vec![poison(); len * c.stride])?, c.batch.layout(), len, c.stride)?;

        let mut pipeline =
            Pipeline::new(&launcher, &a.batch, &b.batch)?.with_depth(rng.usize(2..6))?.with_k_parts(rng.usize(1..5))?;
        let [down, across] = CLUSTERS[(round - round / 3) % CLUSTERS.len()];
        let by_tma = pipeline.transports() == [[Transport::Tma; 2]];
        match pipeline.clone().with_cluster(down, across) {
            Ok(clustered) => (pipeline, clusters) = (clustered, clusters + usize::from(down * across > 1)),
            Err(refusal) if !has_wgmma => assert_says!(refusal, "not by wgmma"),
            Err(refusal) if !by_tma => assert_says!(refusal, "TMA does not serve"),
            Err(refusal) => assert_says!(refusal, "a multiple of 8 lines"),
        }
        ensure!(by_tma || !is_tidy || round >= 14 || G::SM < 90 || G::K == 23, "{pipeline}");
        splits += usize::from(pipeline.splits_k());

        let outcome =
            launcher.launch(pipeline.grid(), (&pipeline, &mut c.batch, &mut tiles)).map_err(anyhow::Error::from);
        let expected = |index: usize| multiply(&a.values[index], &b.values[index % b.values.len()]);
        outcome
            .and_then(|()| check(&c, expected, tolerance))
            .map_err(|error| error.context(format!("{size:?}\n{pipeline}")))?;
        assert_eq!(tiles.to_vec()?[0] as usize, len * m.div_ceil(G::M) * n.div_ceil(G::N));
    }
    ensure!(splits > 0, "no case shares a tile's K");
    ensure!((clusters > 0) == has_wgmma, "{clusters} cases ran in clusters");
    Ok(())
}

macro_rules! tests {
    ($($name:ident: $G:ty, $Out:ty, $Order:ty, $tolerance:literal;)*) => {$(
        #[test]
        fn $name() -> Result<()> {
            random_products::<$G, $Out, $Order>($tolerance)
        }
    )*};
}
pipeline_cases!(tests);

fn operands(device: &Device, [m, n, k]: [usize; 3]) -> Result<([Matrix<Buffer<f16>>; 2], Reference)> {
    let (a, b) = (random::<f16>(m, k, k as u64), random::<f16>(k, n, 1));
    Ok(([upload(device, &a, Layout::row_major(m, k))?, upload(device, &b, Layout::col_major(k, n))?], multiply(&a, &b)))
}

#[test]
fn one_accumulator_sums_two_products_beside_the_kernels_own_memory() -> Result<()> {
    let (device, offset) = (device(), random::<f32>(64, 64, 3));
    let (([a1, b1], first), ([a2, b2], second)) =
        (operands(&device, [150, 70, 88])?, operands(&device, [150, 70, 37])?);
    let expected =
        first + second + Reference::from_shape_fn((150, 70), |(row, col)| 128.0 * offset[(row % 64, col % 64)]);
    let (launcher, offset) = (sum_of_two::on(&device)?, upload(&device, &offset, Layout::row_major(64, 64))?);
    for parts in [1, 3] {
        let pipeline = Pipeline::sum_of(&launcher, [(&a1, &b1), (&a2, &b2)])?.with_k_parts(parts)?;
        let mut c = poisoned(&device, Layout::row_major(150, 70))?;
        launcher.launch(pipeline.grid(), (&pipeline, &offset, &mut c))?;
        dx_support::check("the sum", &c, &expected, 1e-6)?;

        // A kernel that returns without running its pipeline still ends.
        launcher.launch(pipeline.grid(), (&pipeline, &poisoned(&device, Layout::row_major(0, 0))?, &mut c))?;
    }
    Ok(())
}

#[test]
fn a_prefetch_comes_once_before_each_epilogue_however_short_k_is() -> Result<()> {
    let (device, old) = (device(), random::<f64>(70, 49, 3));
    let launcher = prefetching::on(&device)?;
    for (k, order) in [(1, Order::RowMajor), (23, Order::ColMajor), (32, Order::RowMajor), (101, Order::ColMajor)] {
        let (a, b) = (random::<f64>(70, k, 1), random::<f64>(k, 49, 2));
        let (expected, twice) = (&old - multiply(&a, &b), &old - multiply(&a, &b) - multiply(&a, &b));
        let (a, b) = (upload(&device, &a, Layout::row_major(70, k))?, upload(&device, &b, Layout::col_major(k, 49))?);
        let (old, pipeline) =
            (upload(&device, &old, Layout::packed(70, 49, order))?, Pipeline::new(&launcher, &a, &b)?.with_k_parts(1)?);
        let (mut c, mut counts) = (poisoned(&device, Layout::row_major(70, 49))?, device.zeros(18)?);
        launcher.launch(pipeline.grid(), (&pipeline, &old, &mut c, &mut counts))?;
        dx_support::check("the difference", &c, &expected, 1e-13)?;
        assert_eq!(counts.to_vec()?, [1; 18]);

        let in_place = subtract::on(&device)?;
        let pipeline = Pipeline::new(&in_place, &a, &b)?.with_k_parts(3)?;
        in_place.launch(pipeline.grid(), (&pipeline, &mut c))?;
        dx_support::check("the second difference", &c, &twice, 1e-13)?;
    }
    Ok(())
}

#[test]
fn the_plan_has_the_sizes_and_says_why_tma_cannot_serve() -> Result<()> {
    let (launcher, ([a, b], _), ([odd_a, odd_b], _)) =
        (sum_of_two::on(&device())?, operands(&device(), [64, 64, 64])?, operands(&device(), [64, 64, 65])?);
    let pipeline =
        Pipeline::sum_of(&launcher, [(&a.view(), &b.view().transposed()), (&odd_a.view(), &odd_b.view())])
            .map(|pipeline| (pipeline.to_string(), pipeline.depth(), pipeline.shared_size(), pipeline.block_dim().x))?;
    assert_says!(
        pipeline.0,
        "A1 by TMA",
        "the tile is column-major and the matrix is not",
        "leading dimension is 2 bytes past a multiple of 16"
    );
    let size = make_shared_storage_calc()
        .add_bytes(1, 32768)
        .add_bytes(1024, 8 * 4096)
        .add_bytes(1024, 16384)
        .add_bytes(8, 9 * 16);
    assert_eq!((pipeline.1, pipeline.2, pipeline.3), (8, size.get(), 256));

    let crowded = sum_of_two::on(&device())?.with_dynamic_shared(160 << 10);
    assert_eq!(Pipeline::sum_of(&crowded, [(&a, &b); 2])?.depth(), 4);
    Ok(())
}

#[test]
fn a_pipeline_that_cannot_be_is_refused_with_the_values() -> Result<()> {
    let (device, launcher) = (device(), panics::on(&device())?);
    let (([a, b], _), ([_, long_b], _), ([odd, _], _)) =
        (operands(&device, [300, 70, 24])?, operands(&device, [1, 70, 32])?, operands(&device, [300, 70, 24 + 1])?);
    assert_says!(Pipeline::new(&launcher, &a, &long_b).unwrap_err(), "A is 300 x 24 and B is 32 x 70");
    let batch = |len| Batch::strided(a.memory(), Layout::row_major(24, 24), len, 0);
    assert_says!(Pipeline::new(&launcher, &batch(2)?, &batch(3)?).unwrap_err(), "2 times 24 x 24", "3 times");
    assert!(matches!(Pipeline::new(&launcher, &batch(1 << 31)?, &b), Err(Error::TooManyTiles { .. })));

    let pipeline = Pipeline::new(&launcher, &a, &b)?;
    assert_says!(pipeline.clone().with_depth(1).unwrap_err(), "depth is \"1\"", "2 to 32");
    let crowded = panics::on(&device)?.with_dynamic_shared(4000);
    assert_says!(
        Pipeline::new(&crowded, &a, &b)?.with_depth(32).unwrap_err(),
        "32 stages and the 4000 bytes",
        "limit is 232448"
    );
    assert_says!(pipeline.clone().with_cluster(3, 1).unwrap_err(), "3 x 1", "1, 2 or 4 blocks");
    assert_says!(
        Pipeline::new(&launcher, &odd, &odd.view().transposed())?.with_cluster(2, 1).unwrap_err(),
        "TMA does not serve"
    );
    assert_says!(pipeline.clone().with_k_parts(0).unwrap_err(), "1 or more");
    assert!(matches!(
        Pipeline::new(&two_rings::on(&device)?, &a, &b),
        Err(Error::NoPipeline { kernel: "two_rings", .. })
    ));

    let mut c = poisoned(&device, Layout::row_major(300, 70))?;
    for (launcher, grid) in [(&launcher, 1.into()), (&panics::on(&device)?, pipeline.grid())] {
        assert!(matches!(launcher.launch(grid, (&pipeline, 9, &mut c)), Err(Error::WrongPipeline { .. })));
    }
    Ok(launcher.launch(pipeline.grid(), (&pipeline, 9, &mut c))?)
}

#[test]
fn rings_of_any_depth_feed_one_accumulator() -> Result<()> {
    for k in [0, 7, 16, 88] {
        let (([a, b], expected), mut c) =
            (operands(&device(), [50, 60, k])?, poisoned(&device(), Layout::row_major(50, 60))?);
        two_rings::launch(&device(), 1, (&a, &b, 0, &mut c))?;
        assert!(relative_error(&download(&c)?, &(expected * 2.0)) < 1e-6);
    }
    Ok(())
}

#[test]
fn a_stage_that_nobody_pushes_is_a_deadlock_on_the_cpu() -> Result<()> {
    let (([a, b], _), mut c) =
        (operands(&Device::cpu(), [50, 60, 32])?, poisoned(&Device::cpu(), Layout::row_major(50, 60))?);
    let fault = fault(two_rings::launch(&Device::cpu(), 1, (&a, &b, 1, &mut c)));
    assert_says!(
        fault,
        format!("threads 0-127 waiting for the mbarrier at {}", line_with(FILE, SOURCE, "// too many"))
    );
    assert_eq!(fault.kind, FaultKind::Deadlock);
    Ok(())
}

#[test]
fn a_panic_in_an_epilogue_has_its_line_and_values() {
    in_own_process(|device| {
        let (([a, b], _), launcher) = (operands(&device, [300, 64, 24]).unwrap(), panics::on(&device).unwrap());
        let (pipeline, mut c) =
            (Pipeline::new(&launcher, &a, &b).unwrap(), poisoned(&device, Layout::row_major(3, 4)).unwrap());
        let fault = fault(launcher.launch(pipeline.grid(), (&pipeline, 1, &mut c)));
        assert_says!(fault, line_with(FILE, SOURCE, "// outside"), "(5000, 7) is outside a 3 x 4 matrix");
    });
}

#[test]
fn a_fixed_source_needs_its_first_matrix() -> Result<()> {
    let (values, mut out) = (device().upload(&Vec::from_iter((0..16u8).map(f32::from)))?, device().zeros(1)?);
    let batch = |len| Batch::new(&values, Layout::row_major(4, 4), len);
    assert_says!(last_of_first::launch(&device(), 1, (&batch(0)?, &mut out)).unwrap_err(), "at least one matrix");
    last_of_first::launch(&device(), 1, (&batch(1)?, &mut out))?;
    assert_eq!(out.to_vec()?, [15.0]);
    Ok(())
}
