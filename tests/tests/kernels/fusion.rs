use anyhow::Result;
use dx::Unit;
use dx::prelude::*;
use dx_support::{Reference, check, download, poisoned, product, random, rounded, upload};
use dx_tests::kernels::accumulators::{ByFma, ByMma, ByWgmma};
use dx_tests::kernels::fusion::*;
use dx_tests::{assert_says, chain_cases, device, fault, in_own_process};

macro_rules! chains {
    ($($name:ident: $G:ty, $unit:ident;)*) => {$(
        #[test]
        fn $name() -> Result<()> {
            type A = <$G as Descriptor>::A;
            let (device, [m, n, k]) = (device(), [<$G>::M, <$G>::N, <$G>::K]);
            // The floats are finer than A's precision, so the conversion shows.
            let a = if <A>::TYPE.scalar.is_integer() { random::<A>(m, k, 1) } else { random::<f32>(m, k, 1) };
            let b = random::<<$G as Descriptor>::B>(k, n, 2);
            let expected = product(&rounded::<A>(&a), &b) * 2.0;
            let (a, b) = (upload(&device, &a, Layout::row_major(m, k))?, upload(&device, &b, Layout::col_major(k, n))?);
            let (mut c, mut facts) = (poisoned(&device, Layout::row_major(m, n))?, device.upload(&[99])?);
            chained::<$G>::launch(&device, 1, (&a, &b, &mut c, &mut facts))?;
            assert_eq!(facts.to_vec()?, [Unit::$unit as u32]);
            let is_narrow = size_of::<<$G as Descriptor>::C>() == 2 || (<$G>::SM == 90 && size_of::<A>() == 1);
            check("c", &c, &expected, if <A>::TYPE.scalar.is_integer() { 0.0 } else if is_narrow { 1e-3 } else { 1e-6 })
        }
    )*};
}
chain_cases!(chains);

/// Whole numbers, whose sums are exact in any order.
fn whole_numbers(rows: usize, cols: usize) -> Reference {
    random::<i8>(rows, cols, 5).mapv(|x| x - 250.0)
}

macro_rules! on_each_tiling {
    ($($name:ident $G:ident;)*) => {$(
        #[test]
        fn $name() -> Result<()> {
            let (device, x, layout) = (device(), whole_numbers($G::M, $G::N), Layout::row_major($G::M, $G::N));
            let (mut sums, mut tops, mut out) = (device.zeros($G::M)?, device.zeros($G::N)?, poisoned(&device, layout)?);
            reductions::<$G>::launch(&device, 1, (&upload(&device, &x, layout)?, &mut sums, &mut tops, &mut out))?;

            let x = x.mapv(|x| x.re as f32 + 100.0);
            let (sum, top) = (|row| x.row(row).sum(), |col| x.column(col).fold(f32::MIN, |top, &x| top.max(x)));
            assert_eq!(sums.to_vec()?, Vec::from_iter((0..$G::M).map(|row| sum(row) + row as f32)));
            assert_eq!(tops.to_vec()?, Vec::from_iter((0..$G::N).map(|col| -top(col))));
            let expected = |(row, col)| f64::from(if col <= row { x[(row, col)] - sum(row) + top(col) } else { 0.5 }).into();
            assert_eq!(download(&out)?, Reference::from_shape_fn(x.dim(), expected));
            Ok(())
        }
    )*};
}

on_each_tiling! {
    reductions_on_the_tiling_of_fma ByFma;
    reductions_on_the_tiling_of_mma ByMma;
    reductions_on_the_tiling_of_wgmma ByWgmma;
    reductions_on_warpgroups_side_by_side Wide;
}

#[test]
fn whole_rows_reduce_by_shuffles_and_runs_are_read_at_once() {
    in_own_process(|device| {
        let x = whole_numbers(21, 12);
        let (on_x, mut sums) = (upload(&device, &x, Layout::row_major(21, 12)).unwrap(), device.zeros(21).unwrap());
        let expected = Vec::from_iter(x.rows().into_iter().map(|row| row.sum().re as f32));
        let [mut by_runs, mut too_many] = [20, 28].map(|len| device.zeros(len).unwrap());
        row_sums::launch(&device, 1, (&on_x, &mut sums, &mut by_runs)).unwrap();
        assert_eq!((sums.to_vec().unwrap(), &by_runs.to_vec().unwrap()[..]), (expected.clone(), &expected[..20]));
        assert_says!(
            fault(row_sums::launch(&device, 1, (&on_x, &mut sums, &mut too_many))),
            "run 6 of line 0 is outside"
        );
    });
}

#[test]
fn a_main_loop_normalises_the_rows_of_a() -> Result<()> {
    for (sm, [m, n, k]) in [(80, [131, 150, 77]), (90, [131, 150, 77]), (90, [1, 3, 1]), (90, [37, 21, 600])] {
        let (device, x, w) = (device().with_sm(sm)?, random::<bf16>(m, k, 1), random::<bf16>(k, n, 2));
        let mut expected = product(&x, &w);
        for (mut row, of_x) in expected.rows_mut().into_iter().zip(x.rows()) {
            let root = (of_x.map(|x| x.re * x.re).sum() / k as f64 + 0.125).sqrt();
            row.mapv_inplace(|y| y / root);
        }
        let (x, w) = (upload(&device, &x, Layout::row_major(m, k))?, upload(&device, &w, Layout::col_major(k, n))?);
        let (launcher, mut y) = (normalised::on(&device)?, poisoned(&device, Layout::row_major(m, n))?);
        let pipeline = Pipeline::new(&launcher, &x, &w)?;
        launcher.launch(pipeline.grid(), (&pipeline, 0.125, &mut y))?;
        check("y", &y, &expected, 1e-5)?;
    }
    Ok(())
}

#[test]
fn runs_of_a_swizzled_tile_are_written_where_its_elements_are() -> Result<()> {
    type Swizzled = SuggestedA<Wide>;

    #[kernel(sm = 90, block = 128, shared = 2048)]
    fn numbered(out: GlobalMut<f16>, shared: SharedMemory) {
        let (tile, first) = (shared.tile::<f16, Swizzled>(), 8 * thread::rank());
        tile.set_run::<8>(first / 16, first / 8 % 2, core::array::from_fn(|index| convert((first + index) as u32)));
        sync_threads();
        copy(tile, out);
    }
    let device = Device::cpu();
    let mut out = poisoned(&device, Layout::row_major(64, 16))?;
    numbered::launch(&device, 1, (&mut out,))?;
    assert_eq!(out.memory().to_vec()?, Vec::from_iter((0..1024u32).map(convert::<u32, f16>)));
    Ok(())
}
