use anyhow::Result;
use dx::Error;
use dx::prelude::*;
use dx_tests::kernels::basics::{hopper_only, picky, slow_increment, which_sm};
use dx_tests::kernels::slicing::last_byte;
use dx_tests::{assert_says, device, gpu};

#[test]
fn the_newest_instance_that_runs_is_chosen() -> Result<()> {
    for sm in [75, 80, 86, 89, 90] {
        let (device, mut out) = (device().with_sm(sm)?, device().zeros(1)?);
        which_sm::launch(&device, 1, (&mut out,))?;
        assert_eq!(out.to_vec()?, [if device.sm() == 90 { 90 } else { device.sm().min(80) }]);
    }
    assert_says!(
        hopper_only::launch(&Device::cpu().with_sm(86)?, 1, ()).unwrap_err(),
        "`hopper_only`",
        "[90]",
        "sm_86"
    );
    assert_says!(device().with_sm(70).unwrap_err(), "70", "75, 80");
    Ok(())
}

#[test]
fn shared_memory_goes_up_to_the_limit_and_no_further() -> Result<()> {
    let (device, mut out) = (device(), device().zeros(1)?);
    let (limit, launcher) = (device.shared_limit(), || last_byte::on(&device));
    launcher()?.with_dynamic_shared(limit - 40000).launch(1, (limit, &mut out))?;
    assert_eq!(out.to_vec()?, [42]);
    let error = launcher()?.with_dynamic_shared(limit - 39999).launch(1, (1, &mut out)).unwrap_err();
    assert_says!(error, "40000 static", format!("{} dynamic", limit - 39999), format!("limit is {limit}"));
    assert!(matches!(
        launcher()?.with_dynamic_shared(usize::MAX).launch(1, (1, &mut out)),
        Err(Error::SharedMemory { .. })
    ));
    Ok(())
}

#[test]
fn an_empty_grid_does_nothing_and_a_huge_one_is_refused() -> Result<()> {
    let mut out = device().zeros(1)?;
    which_sm::launch(&device(), (3, 0), (&mut out,))?;
    assert_says!(which_sm::launch(&device(), (1, 65536), (&mut out,)).unwrap_err(), "1 x 65536 x 1", "65535");
    assert_eq!(out.to_vec()?, [0]);
    Ok(())
}

#[test]
fn a_cooperative_grid_must_fit_the_device() -> Result<()> {
    let (launcher, mut counts) = (slow_increment::on(&device())?.cooperative(), device().zeros(1 << 16)?);
    let limit = launcher.blocks_per_sm()? * device().sm_count();
    launcher.launch(limit, (1, &mut counts))?;
    let refusal = launcher.launch(limit + 1, (1, &mut counts)).unwrap_err();
    assert_says!(refusal, format!("{} blocks", limit + 1), format!("room for {limit}"));
    assert_eq!(counts.to_vec()?[limit - 1..][..2], [1, 0]);
    Ok(())
}

#[test]
fn forks_take_turns_by_events() -> Result<()> {
    let (main, mut counts) = (device(), device().temporary(1)?);
    let delay = if main.is_gpu() { 1 << 20 } else { 1 };
    counts.write(0, &[0])?;
    slow_increment::on(&main)?.enqueue(1, (delay, &mut counts))?;
    let fork = main.fork()?;
    for (stream, other) in [(&fork, &main), (&main, &fork), (&fork, &main)] {
        slow_increment::on(stream)?.enqueue(1, (delay, &mut counts))?;
        other.wait(&stream.record()?)?;
    }
    let last = fork.record()?;
    drop(fork);
    assert_eq!((counts.to_vec()?, last.is_done()?), (vec![4], true));
    Ok(())
}

#[test]
fn a_fork_waits_for_the_allocation_of_what_it_borrows() -> Result<()> {
    let (main, mut other) = (device().fork()?, device().zeros(1)?);
    let (fork, delay) = (main.fork()?, if main.is_gpu() { 1 << 20 } else { 1 });
    slow_increment::on(&main)?.enqueue(1, (delay, &mut other))?;
    let mut counts = main.zeros(1)?;
    slow_increment::on(&fork)?.launch(1, (1, &mut counts))?;
    assert_eq!(counts.to_vec()?, [1]);
    Ok(())
}

#[test]
fn a_matrix_must_be_what_the_parameter_says() -> Result<()> {
    let (device, buffer) = (device(), device().zeros::<f16>(1000)?);
    let launch = |start, layout, fixed, stride| {
        picky::launch(
            &device,
            1,
            (&Matrix::starting_at(&buffer, start, layout)?, &Batch::strided(&buffer, fixed, 2, stride)?),
        )
    };
    let (rows, fixed) = (Layout::row_major(3, 16), Layout::col_major(3, 5));
    launch(16, rows, fixed, 16)?;
    launch(0, Layout::col_major(1, 7), fixed, 0)?;
    assert_says!(
        launch(3, rows, fixed, 16).unwrap_err(),
        "`_aligned` of kernel `picky`",
        "32 bytes",
        "start is 6 bytes past"
    );
    assert_says!(launch(0, rows.with_ld(20), fixed, 16).unwrap_err(), "leading dimension is 8 bytes past");
    assert_says!(launch(0, Layout::col_major(16, 3), fixed, 16).unwrap_err(), "must be row-major", "[1, 16]");
    assert_says!(
        launch(0, rows, fixed.with_ld(4), 32).unwrap_err(),
        "`_fixed`",
        "([3, 5], [1, 3])",
        "([3, 5], [1, 4])"
    );
    assert_says!(launch(0, rows, fixed, 15).unwrap_err(), "stride between matrices is 14 bytes past");
    Ok(())
}

#[test]
fn a_buffer_must_hold_what_is_laid_over_it() -> Result<()> {
    let mut buffer = device().zeros::<f32>(20)?;
    assert_says!(
        Matrix::new(&buffer, Layout::row_major(3, 5).with_ld(8)).unwrap_err(),
        "has 20 elements, but 21 are needed"
    );
    assert_says!(Matrix::starting_at(&buffer, usize::MAX, Layout::row_major(1, 2)).unwrap_err(), "too short");
    assert_says!(Matrix::new(&buffer, Layout::row_major(5, 1).with_ld(1 << 62)).unwrap_err(), "too short");
    assert_says!(Batch::new(&buffer, Layout::row_major(2, 3), 4).unwrap_err(), "but 24 are needed");
    assert_says!(Batch::new(&buffer, Layout::row_major(2, 2), 1 << 62).unwrap_err(), "too short");
    assert_says!(
        Matrix::new(&buffer, Layout::row_major(4, 4).swizzled(Swizzle::new(1, 1, 1))).unwrap_err(),
        "swizzled"
    );
    assert_says!(buffer.write(19, &[1.0, 2.0]).unwrap_err(), "but 21 are needed");
    assert_eq!(buffer.to_vec()?, [0.0; 20]);
    for len in [1 << 50, usize::MAX] {
        assert_says!(device().zeros::<f32>(len).unwrap_err(), "has no room", len);
    }
    Ok(())
}

#[test]
fn a_gpu_that_is_not_there_is_an_error() {
    let error = Device::gpu(1000).unwrap_err();
    assert!(matches!(error, Error::NoDriver | Error::NoGpu { ordinal: 1000, .. }), "{error}");
}

#[test]
#[ignore = "needs a GPU"]
fn a_buffer_stays_on_its_device() -> Result<()> {
    assert_says!(which_sm::launch(&gpu(), 1, (&mut Device::cpu().zeros(1)?,)).unwrap_err(), "`out`", "lies on the CPU");
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn a_kernel_that_the_builder_did_not_see_says_so() {
    #[kernel(block = 1)]
    fn unseen() {}

    assert_says!(unseen::launch(&gpu(), 1, ()).unwrap_err(), "`unseen`", "src/kernels.rs");
}
