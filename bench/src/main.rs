//! Measures dx and other libraries, its peers, in alternation on random data, and checks samples of their results.

mod harness;
mod kernels;
mod peers;
mod suites;

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum};
use dx::Device;
use harness::report::Report;
use std::path::PathBuf;
use suites::{
    batched_solve, blas3, block, cholesky, drop_in, emulated, experts, fractal, fused, long_sums, lu, pipeline, python,
    quantized, sweep, whole,
};

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Suite {
    /// The example `pipeline` at its best tile, against cuBLASDx's pipeline with its own store and a hand-written one
    Pipeline,
    /// Products of tiles that stay in shared memory, against cuBLASDx
    Tile,
    /// The same on Sm<80>, at each of cuBLASDx's block sizes
    TileSm80,
    /// Small products from global memory, against cuBLASDx and a copy
    Batched,
    /// Factorisations and solves of many small matrices, against cuSolverDx, cuBLAS and cuSOLVER
    BatchedSolve,
    /// The example `two_stage`, against cuBLASLt
    TwoStage,
    /// dx-blas in bf16 on many shapes, against cuBLASLt
    Gemm,
    /// dx-blas in the other precisions, against cuBLASLt
    GemmTypes,
    /// dx-blas on shapes that suit its tiles less, against cuBLASLt
    GemmOther,
    /// dx-blas on random shapes, with operands that L2 does not hold, against cuBLASLt's first choice
    Sweep,
    /// The same on the linear layers of language models
    Layers,
    /// A pipeline with a long K, against itself with one accumulator
    LongSums,
    /// The fused examples, against cuBLASLt and against cuDNN by way of PyTorch
    Fused,
    /// The first product of a mixture of experts, against PyTorch's grouped product
    Grouped,
    /// The whole layer of the example `moe`, against PyTorch's
    Moe,
    /// Layers with weights in 4 bits and in scaled fp8, against cuBLASLt
    Quantized,
    /// f32 and f64 emulated on 8-bit tensor cores, against cuBLASLt's best native algorithm
    Emulated,
    /// The host's time for a small product from Python, against torch.mm
    Python,
    /// Products and LU that convert on the fly, against the same on converted matrices
    Fractal,
    /// The blocked LU, against cuSOLVER
    Lu,
    /// Cholesky of whole matrices, against cuSOLVER
    Cholesky,
    /// Each kernel of docs/study.md, against cuBLASLt
    Ladder,
    /// Asynchronous BLAS 3 on matrices in host memory, against cuBLASXt
    Blas3,
    /// dgemm and dgesv of libdx_blas.so on pageable memory, against OpenBLAS
    DropIn,
}

impl Suite {
    fn peers(self) -> &'static str {
        match self {
            Self::Tile | Self::TileSm80 | Self::Batched => "cuBLASDx",
            Self::Pipeline => "libmathdx",
            Self::Fused => "cuBLASLt PyTorch",
            Self::Grouped | Self::Moe => "PyTorch",
            Self::Python => "PyTorch with_torch",
            Self::Fractal | Self::LongSums => "",
            Self::BatchedSolve => "cuSolverDx cuSOLVER",
            Self::Lu | Self::Cholesky => "cuSOLVER",
            Self::DropIn => "OpenBLAS",
            _ => "cuBLASLt",
        }
    }
}

/// Measures dx beside its peers on an H100. A ratio above 1 means that dx is ahead.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Options {
    /// [default: all]
    suites: Vec<Suite>,
    /// Also writes the results to this file
    #[arg(long)]
    csv: Option<PathBuf>,
    /// Runs only the cases whose name contains this
    #[arg(long, default_value = "", hide_default_value = true)]
    case: String,
    /// The seed of the shapes in `sweep` [default: a new one]
    #[arg(long)]
    seed: Option<u64>,
    /// Shows every variant, and not only each side's best
    #[arg(long)]
    variants: bool,
    /// Only checks the arguments and the GPU, and names the peers
    #[arg(long)]
    dry_run: bool,
}

fn main() -> Result<()> {
    let options = Options::parse();
    let device = Device::gpu(0)?;
    ensure!(device.sm() == 90, "the benchmarks and their peer are built for an H100, not for {device}");
    let suites = if options.suites.is_empty() { Suite::value_variants() } else { &options.suites };
    if options.dry_run {
        suites.iter().for_each(|suite| println!("{}", suite.peers()));
        return Ok(());
    }
    let mut report = Report::new(options.csv.as_deref(), options.case, options.variants)?;
    println!("{device}");
    for &suite in suites {
        report.suite = suite.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default();
        match suite {
            Suite::Pipeline => pipeline::all(&device, &mut report)?,
            Suite::Tile => block::tile(&device, &mut report, 90)?,
            Suite::TileSm80 => block::tile(&device, &mut report, 80)?,
            Suite::Batched => block::batched(&device, &mut report)?,
            Suite::BatchedSolve => batched_solve::all(&device, &mut report)?,
            Suite::TwoStage => whole::example(&device, &mut report)?,
            Suite::Gemm => whole::shapes(&device, &mut report, whole::SHAPES)?,
            Suite::Sweep => sweep::random(&device, &mut report, options.seed)?,
            Suite::Layers => sweep::layers(&device, &mut report)?,
            Suite::LongSums => long_sums::all(&device, &mut report)?,
            Suite::Fused => fused::all(&device, &mut report)?,
            Suite::Grouped => experts::grouped(&device, &mut report)?,
            Suite::Quantized => quantized::all(&device, &mut report)?,
            Suite::Emulated => emulated::all(&device, &mut report)?,
            Suite::Moe => experts::layers(&device, &mut report)?,
            Suite::Python => python::all(&mut report)?,
            Suite::Fractal => {
                fractal::products(&device, &mut report).and_then(|()| lu::against_in_place(&device, &mut report))?
            }
            Suite::Lu => lu::against_cusolver(&device, &mut report)?,
            Suite::Cholesky => cholesky::all(&device, &mut report)?,
            Suite::Ladder => whole::ladder(&device, &mut report)?,
            Suite::Blas3 => blas3::all(&device, &mut report)?,
            Suite::DropIn => drop_in::all(&mut report)?,
            Suite::GemmTypes => whole::types(&device, &mut report)?,
            Suite::GemmOther => whole::shapes(&device, &mut report, whole::OTHER_SHAPES)?,
        }
    }
    report.finish()
}
