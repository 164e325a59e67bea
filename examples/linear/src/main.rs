//! A fused layer, `gelu(a b + bias)`, in one kernel: f16 in, f32 out, any sizes.

mod kernels;
mod npy;
#[cfg(test)]
mod tests;

use anyhow::{Result, ensure};
use clap::Parser;
use dx::prelude::*;
use dx_support::{Number, Reference, download, poisoned, product, random, relative_error, rounded, upload};
use kernels::{Product, linear};
use std::path::PathBuf;

/// Computes gelu(a b + bias) on random data, or on .npy files of f16, f32 or f64.
#[derive(Parser)]
struct Options {
    /// M x K, rounded to f16
    #[arg(long, requires = "b")]
    a: Option<PathBuf>,
    /// K x N, rounded to f16
    #[arg(long, requires = "a")]
    b: Option<PathBuf>,
    /// N values [default: zeros]
    #[arg(long, requires = "a")]
    bias: Option<PathBuf>,
    /// Gets the M x N result, as f32
    #[arg(long)]
    out: Option<PathBuf>,
    /// The size of the random data
    #[arg(long, num_args = 3, value_names = ["M", "N", "K"], default_values_t = [300, 500, 200], conflicts_with = "a",
        value_parser = clap::value_parser!(u16).range(..=16384))]
    size: Vec<u16>,
}

struct Inputs {
    a: (Reference, Order),
    b: (Reference, Order),
    bias: Reference,
}

fn inputs(options: &Options) -> Result<Inputs> {
    let (Some(a_path), Some(b_path)) = (&options.a, &options.b) else {
        let [m, n, k] = [0, 1, 2].map(|index| usize::from(options.size[index]));
        let (a, b) = ((random::<f16>(m, k, 1), Order::RowMajor), (random::<f16>(k, n, 2), Order::ColMajor));
        return Ok(Inputs { a, b, bias: random::<f32>(1, n, 3) });
    };
    let (a, b) = (npy::read_f16_matrix(a_path)?, npy::read_f16_matrix(b_path)?);
    let ((m, k), (b_rows, n)) = (a.0.dim(), b.0.dim());
    let (a_name, b_name) = (a_path.display(), b_path.display());
    ensure!(k == b_rows, "{b_name} is {b_rows} x {n}, but {a_name} is {m} x {k}: b needs {k} rows");
    ensure!(m.saturating_mul(n) <= 1 << 28, "{a_name} times {b_name} is {m} x {n}: the limit is 2^28 elements");
    let Some(path) = &options.bias else { return Ok(Inputs { a, b, bias: Reference::zeros((1, n)) }) };
    let bias = rounded::<f32>(&npy::read_vector(path)?);
    ensure!(bias.len() == n, "{} has {} values, but {b_name} has {n} columns", path.display(), bias.len());
    Ok(Inputs { a, b, bias })
}

fn main() -> Result<()> {
    run(&Options::parse())
}

fn run(options: &Options) -> Result<()> {
    let Inputs { a: (a, a_order), b: (b, b_order), bias } = inputs(options)?;
    let ((m, k), n) = (a.dim(), b.ncols());
    let device = Device::best()?;
    let launcher = linear::on(&device)?;
    println!("device         {device}");
    println!("layer          gelu(a b + bias), with a {m} x {k} and b {k} x {n}");
    describe(launcher.sm())?;

    let device_a = upload::<f16>(&device, &a, Layout::packed(m, k, a_order))?;
    let device_b = upload::<f16>(&device, &b, Layout::packed(k, n, b_order))?;
    let device_bias = upload::<f32>(&device, &bias, Layout::row_major(1, n))?.into_memory();
    let mut y = poisoned::<f32>(&device, Layout::row_major(m, n))?;
    let grid = (m.div_ceil(Product::<90>::M), n.div_ceil(Product::<90>::N));
    let mut timed = || device.time(|| launcher.enqueue(grid, (&device_a, &device_b, &device_bias, &mut y)));
    // A GPU's first launch also loads the kernel.
    let time = if device.is_gpu() { timed().and_then(|_| timed())? } else { timed()? };

    let gelu = |x: f64| 0.5 * x * (1.0 + libm::erf(x * std::f64::consts::FRAC_1_SQRT_2));
    let error = relative_error(&download(&y)?, &(product(&a, &b) + &bias).mapv(|x| Number::from(gelu(x.re))));
    println!("error          {error:.1e} against float64 (relative, Frobenius)");
    println!("time           {time:.1?}");
    if let Some(path) = &options.out {
        npy::write(path, [m, n], &y.memory().to_vec()?)?;
        println!("result         {}", path.display());
    }
    // An f32 sum is cut off once for each 16 of K.
    let tolerance = 1e-5_f64.max(k as f64 * 1e-8);
    ensure!(options.a.is_some() || error <= tolerance, "the error is above {tolerance:.1e}");
    Ok(())
}

/// Prints what the planner chose for the instance that runs.
fn describe(sm: u32) -> Result<()> {
    let description = Product::<90>::DESCRIPTION.with_sm(sm);
    let plan = description.plan()?;
    println!("instruction    {}, {} threads a block", plan.instruction(), plan.block_dim().count());
    let layouts = [Role::A, Role::B].map(|role| plan.suggested_layout(role));
    for ((name, layout), (start, end)) in ["a", "b"].iter().zip(layouts).zip(description.shared_map(layouts)?) {
        let (rows, cols, alignment) = (layout.rows(), layout.cols(), layout.alignment(size_of::<f16>()));
        println!("shared memory  {start:>5}..{end}  tile of {name}, {rows} x {cols} f16, aligned to {alignment}");
    }
    Ok(())
}
