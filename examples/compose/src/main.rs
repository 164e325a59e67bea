//! A product and a solve on matrices in host memory, on two devices, with no barrier and no copy to the host between.

use anyhow::{Context as _, ensure};
use clap::Parser;
use dx::Layout;
use dx_blas::tiled::{Context, Options};
use dx_blas::{Diagonal, Side, Triangle};
use dx_support::{device_from_sm80, gather, lay_out, product, random, relative_error};
use std::path::PathBuf;

/// Solves L X = A B.
#[derive(Parser)]
struct Arguments {
    /// The rows and columns of each matrix
    #[arg(long, default_value_t = 45, value_parser = clap::value_parser!(u16).range(1..=8192))]
    size: u16,
    /// Writes a timeline that ui.perfetto.dev opens
    #[arg(long)]
    timeline: Option<PathBuf>,
}

fn main() -> anyhow::Result<()> {
    let Arguments { size, timeline } = Arguments::parse();
    let (n, device) = (usize::from(size), device_from_sm80()?);
    let [a, b, mut l] = [1, 2, 3].map(|seed| random::<f64>(n, n, seed));
    l.indexed_iter_mut().for_each(|((row, col), value)| *value *= f64::from(row > col) / n as f64);
    l.diag_mut().fill(2.0.into());
    let [values_a, values_b, values_l] =
        [&a, &b, &l].map(|one| lay_out(std::slice::from_ref(one), 0, Layout::col_major(n, n)));
    let mut values_x = vec![f64::NAN; n * n];

    let options =
        Options::default().with_devices([device.clone(), device]).with_tile_size(n.div_ceil(4)).with_timeline();
    let mut context = Context::new(options)?;
    context.scope(|scope| {
        let (a, b) = (scope.register(&values_a, n, n, n)?, scope.register(&values_b, n, n, n)?);
        let (l, x) = (scope.register(&values_l, n, n, n)?, scope.register_mut(&mut values_x, n, n, n)?);
        [a, b, l, x].into_iter().try_for_each(|matrix| scope.pin(matrix))?;
        scope.gemm(1.0, a, b, 0.0, x)?;
        scope.trsm(Side::Left, Triangle::Lower, Diagonal::NonUnit, 1.0, l, x)
    })?;

    println!("{}", context.counters()?);
    if let Some(path) = timeline {
        let (timeline, file) = (context.timeline()?, std::fs::File::create(&path));
        file.and_then(|file| timeline.write_json(file)).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let error = relative_error(&product(&l, &gather(&values_x, Layout::col_major(n, n))), &product(&a, &b));
    println!("L X = A B: relative error {error:.1e}");
    ensure!(error < 1e-13, "the result is wrong");
    Ok(())
}
