//! Kernels on cudarc's streams and slices, and in its graphs.

use anyhow::{Context, Result};
use cudarc::driver::sys::{CUgraphInstantiate_flags, CUstreamCaptureMode};
use cudarc::driver::{CudaContext, CudaGraph, CudaStream};
use dx::prelude::*;
use dx_support::{download, poisoned, product as multiply, random, relative_error, upload};
use dx_tests::kernels::basics::slow_increment;
use dx_tests::kernels::pipelines::{Tile, product};
use dx_tests::{assert_says, gpu, in_own_process};
use std::sync::Arc;

/// Some milliseconds.
const DELAY: usize = 100_000;

#[test]
fn the_cpu_executor_takes_no_stream() {
    // SAFETY: it is the default stream, which always lives.
    let refusal = unsafe { Device::cpu().with_raw_stream(std::ptr::null_mut()) }.unwrap_err();
    assert_says!(refusal, "the CPU executor", "cannot use this stream");
}

#[test]
#[ignore = "needs a GPU"]
fn borrowed_memory_is_ordered_between_any_streams() -> Result<()> {
    let context = CudaContext::new(0)?;
    let (home, other) = (context.new_stream()?, context.new_stream()?);
    let streams = [home.clone(), other.clone(), context.default_stream()];
    let mut devices = streams.into_iter().map(|stream| gpu().with_stream(stream)).collect::<Result<Vec<_>, _>>()?;
    devices.push(gpu());
    let mut counts = home.clone_htod(&[10u32, 20, 30, 40])?;
    for device in &devices {
        // The view starts off every alignment but its element's.
        let mut middle = counts.slice_mut(1..3);
        device
            .borrowing(|lender| slow_increment::on(device)?.enqueue(2, (DELAY, &mut lender.view_mut(&mut middle)?)))?;
    }
    assert_eq!(other.clone_dtoh(&counts)?, [10, 24, 34, 40]);
    Ok(())
}

#[test]
#[ignore = "needs a GPU"]
fn what_belongs_elsewhere_is_refused() -> Result<()> {
    let context = CudaContext::new(0)?;
    let counts = context.default_stream().alloc_zeros::<u32>(1)?;
    let refusal = Device::cpu().borrowing(|lender| lender.view(&counts).map(drop)).unwrap_err();
    assert_says!(refusal, "the CPU executor", "cannot use this memory");
    assert_says!(gpu().with_stream(context.per_thread_stream()).unwrap_err(), "the per-thread default stream");
    for stream in [context.per_thread_stream(), CudaContext::new_non_primary(0, 0)?.default_stream()] {
        let counts = stream.alloc_zeros::<u32>(1)?;
        assert_says!(gpu().borrowing(|lender| lender.view(&counts).map(drop)).unwrap_err(), "cannot use this memory");
    }
    Ok(())
}

fn capture(stream: &Arc<CudaStream>, work: impl FnOnce() -> Result<()>) -> Result<CudaGraph> {
    stream.begin_capture(CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_GLOBAL)?;
    work()?;
    stream.end_capture(CUgraphInstantiate_flags(0))?.context("nothing was captured")
}

/// A global capture forbids other threads to allocate, so it has a process of its own. There the kernels are new too.
#[test]
#[ignore = "needs a GPU"]
fn a_capture_holds_first_launches_and_nothing_else() {
    in_own_process(|owner| first_launches_in_a_graph(&owner).unwrap());
}

fn first_launches_in_a_graph(owner: &Device) -> Result<()> {
    let stream = CudaContext::new(0)?.new_stream()?;
    let device = owner.with_stream(stream.clone())?;
    let ((m, n, k), mut counts, mut tiles) = ((70, 100, 2048), owner.zeros::<u32>(1)?, owner.zeros::<u32>(1)?);
    let (a, b) = (random::<f16>(m, k, 1), random::<f16>(k, n, 2));
    let expected = multiply(&a, &b);
    let (a, b) =
        (upload::<f16>(owner, &a, Layout::row_major(m, k))?, upload::<f16>(owner, &b, Layout::col_major(k, n))?);
    let mut c = poisoned::<f32>(owner, Layout::row_major(m, n))?;

    let graph = capture(&stream, || {
        slow_increment::on(&device)?.enqueue(1, (0, &mut counts))?;
        let launcher = product::<Tile<64, 64, 32, Precision<f16, f16, f32>>, f32, RowMajor>::on(&device)?;
        let pipeline = Pipeline::new(&launcher, &a, &b)?.with_k_parts(3)?;
        assert!(pipeline.splits_k());
        Ok(launcher.enqueue(pipeline.grid(), (&pipeline, &mut c, &mut tiles))?)
    })?;
    assert_eq!(counts.to_vec()?, [0]);
    (0..3).try_for_each(|_| graph.launch())?;
    device.synchronize()?;
    assert_eq!((counts.to_vec()?, tiles.to_vec()?), (vec![3], vec![12]));
    assert!(relative_error(&download(&c)?, &expected) < 1e-5);
    Ok(())
}
