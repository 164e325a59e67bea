//! Factorisations and solves of many small matrices in f64, against cuSolverDx, cuBLAS and cuSOLVER.

mod contest;

use crate::harness::data::{random_buffer, read};
use crate::harness::report::Report;
use crate::kernels::solvers::*;
use crate::peers::cublas_batched::{CublasBatched, Table};
use crate::peers::cusolver::Cusolver;
use crate::peers::cusolverdx;
use anyhow::{Result, ensure};
use batched_lu::kernels::{self as lu, factor};
use contest::{Case, Contender, LEN, Work, repeating};
use dx::prelude::*;
use dx_blas::Triangle;
use dx_support::factorisations::{cholesky_residual, product_of_reflectors, qr_residual};
use dx_support::small_systems::{lu_residual, solve_residual};
use trsm::kernels::{self as triangular, solve};

/// The orders at which the batched calls of dx-blas are measured, beside those of cuBLAS or cuSOLVER. Only the first
/// was tuned on.
const ORDERS: [usize; 4] = [128, 20, 45, 100];

#[derive(Clone, Copy)]
enum Routine {
    Getrf,
    Potrf,
    Geqrf,
}

impl Routine {
    /// Its name, and its count of operations divided by n³.
    fn facts(self) -> (&'static str, f64) {
        match self {
            Self::Getrf => ("getrf", 2.0 / 3.0),
            Self::Potrf => ("potrf", 1.0 / 3.0),
            Self::Geqrf => ("geqrf", 4.0 / 3.0),
        }
    }

    /// The peers' pivots count from 1.
    fn residual(self, (inputs, n): (&Buffer<f64>, usize), work: &Work, index: usize, is_peer: bool) -> Result<f64> {
        let (a, factors) = (square(inputs, n, index)?, square(&work.matrices, n, index)?);
        let (mut pivots, mut info) = (vec![0; n], [0]);
        work.pivots.read(index * n, &mut pivots).and(work.info.read(index, &mut info))?;
        ensure!(info == [0] || matches!(self, Self::Geqrf), "a matrix that can be factored has the status {info:?}");
        Ok(match self {
            Self::Getrf => {
                let from_zero = pivots.iter().map(|row| row.wrapping_sub(is_peer.into()));
                lu_residual::<f64>(&a, &factors, &Vec::from_iter(from_zero))
            }
            Self::Potrf => cholesky_residual::<f64>(&a, &factors, false),
            Self::Geqrf => {
                let tau = Vec::from_iter(read(&work.tau, index * n, Layout::col_major(n, 1))?);
                qr_residual::<f64>(&a, &factors, &product_of_reflectors(&factors, &tau))
            }
        })
    }
}

fn square(all: &Buffer<f64>, n: usize, index: usize) -> Result<dx_support::Reference> {
    read(all, index * n * n, Layout::col_major(n, n))
}

fn batch<T: Element>(memory: &mut Buffer<T>, rows: usize, cols: usize) -> Result<Batch<&mut Buffer<T>>> {
    let count = memory.len() / (rows * cols);
    Ok(Batch::new(memory, Layout::col_major(rows, cols), count)?)
}

struct Suite<'a> {
    device: &'a Device,
    report: &'a mut Report,
    cublas: CublasBatched,
    random: Buffer<f64>,
}

impl Suite<'_> {
    /// The peer is cuSolverDx if `is_beside_dx`, and else the batched call of cuBLAS or cuSOLVER.
    fn factor(&mut self, name: &str, routine: Routine, n: usize, is_beside_dx: bool, ours: &[Contender]) -> Result<()> {
        let (Self { device, report, cublas, random }, name) = (self, format!("f64 {name} {n}"));
        if !report.wants(&name) {
            return Ok(());
        }
        let dominant = |values: &[f64], row: usize, col: usize| {
            values[row.min(col) * n + row.max(col)] + if row == col { n as f64 + 1.0 } else { 0.0 }
        };
        let definite = matches!(routine, Routine::Potrf).then(|| repeating(device, n, dominant)).transpose()?;
        let (inputs, mut work) = (definite.as_ref().unwrap_or(random), Work::new(device, n)?);
        // SAFETY: `work` outlives the contenders' runs.
        let (a, tau) = unsafe { (Table::of(device, &work.matrices, [n, n])?, Table::of(device, &work.tau, [n, 1])?) };
        let (peer, theirs) = match routine {
            _ if is_beside_dx => (cusolverdx::NAME, of_cusolverdx(device, routine, n)?),
            Routine::Getrf => {
                ("cuBLAS", vec![Contender::new("cuBLAS", |work| cublas.getrf(&a, &mut work.pivots, &mut work.info))])
            }
            Routine::Geqrf => ("cuBLAS", vec![Contender::new("cuBLAS", |_| cublas.geqrf(&a, &tau))]),
            Routine::Potrf => {
                let (cusolver, a) = (Cusolver::load(device)?, &a);
                ("cuSOLVER", vec![Contender::new("cuSOLVER", move |work| cusolver.potrf_batched(a, &mut work.info))])
            }
        };
        let residual = &|work: &Work, index, is_peer| routine.residual((inputs, n), work, index, is_peer);
        let operations = routine.facts().1 * n.pow(3) as f64;
        work.compare(report, Case { name, operations, inputs, residual, peer }, ours, &theirs)
    }

    /// `enqueue` gets the lower triangles.
    fn trsm(&mut self, n: usize, enqueue: impl Fn(&Batch<&Buffer<f64>>, &mut Work) -> Result<()>) -> Result<()> {
        let (Self { device, report, cublas, random }, name) = (self, format!("f64 trsm {n}"));
        if !report.wants(&name) {
            return Ok(());
        }
        let triangles = repeating(device, n, |values, row, col| match values[col * n + row] {
            value if row == col => value + value.signum(),
            value if row > col => value / (n as f64).sqrt(),
            _ => 0.0,
        })?;
        let (a, mut work) = (Batch::new(&triangles, Layout::col_major(n, n), LEN / (n * n))?, Work::new(device, n)?);
        // SAFETY: both buffers outlive the contenders' runs.
        let tables = unsafe { [Table::of(device, &triangles, [n, n])?, Table::of(device, &work.matrices, [n, n])?] };
        let ours = Contender::new("dx", |work| enqueue(&a, work));
        let theirs = Contender::new("cuBLAS", |_| cublas.solve(&tables[0], &tables[1]));
        let residual = &|work: &Work, index, _| {
            let [a, x, b] = [&triangles, &work.matrices, random].map(|all| square(all, n, index));
            Ok(solve_residual::<f64>(&a?, &x?, &b?))
        };
        let case = Case { name, operations: n.pow(3) as f64, inputs: random, residual, peer: "cuBLAS" };
        work.compare(report, case, &[ours], &[theirs])
    }
}

fn of_cusolverdx(device: &Device, routine: Routine, n: usize) -> Result<Vec<Contender<'_>>> {
    let contender = |variant: cusolverdx::Variant| {
        Contender::new(variant.name.clone(), move |Work { matrices, pivots, tau, info }| {
            let side = if let Routine::Geqrf = routine { tau.raw_address() } else { pivots.raw_address() };
            // SAFETY: the buffers of `Work` were allocated for `info.len()` matrices of this order.
            unsafe { variant.enqueue(device, info.len(), [matrices.raw_address(), side, info.raw_address()]) }
        })
    };
    Ok(cusolverdx::load(routine.facts().0, n)?.into_iter().map(contender).collect())
}

pub fn all(device: &Device, report: &mut Report) -> Result<()> {
    let random = random_buffer(device, LEN, 1)?;
    let mut suite = Suite { device, report, cublas: CublasBatched::load(device)?, random };
    macro_rules! launch {
        ($kernel:ident<$S:ty, $n:literal>, $work:ident, $($more:expr),*) => {
            Contender::new(stringify!($S), |$work| {
                let blocks = $work.info.len().div_ceil(<$S>::SYSTEMS);
                Ok($kernel::<$S, $n>::on(device)?.enqueue(blocks, (&mut batch(&mut $work.matrices, $n, $n)?, $($more),*))?)
            })
        };
    }
    macro_rules! examples {
        ($($n:literal $Size:ident)*) => {$(
            let ours = launch!(factor<lu::$Size, $n>, work, &mut batch(&mut work.pivots, $n, 1)?, &mut work.info);
            suite.factor("lu", Routine::Getrf, $n, false, &[ours])?;
            suite.trsm($n, |a, work| {
                let (launcher, b) = (solve::<triangular::$Size, $n>::on(device)?, &mut batch(&mut work.matrices, $n, $n)?);
                Ok(launcher.enqueue(a.len().div_ceil(triangular::$Size::SYSTEMS), (a, b))?)
            })?;
        )*};
    }
    examples!(16 Small 32 Medium 64 Large);

    macro_rules! of_getrf {
        ($($n:literal: $($S:ty),*;)*) => {$(
            let ours = [$(launch!(getrf<$S, $n>, work, &mut batch(&mut work.pivots, $n, 1)?, &mut work.info)),*];
            suite.factor("getrf", Routine::Getrf, $n, true, &ours)?;
        )*};
    }
    macro_rules! of_potrf {
        ($($n:literal: $($S:ty),*;)*) => {$(
            suite.factor("potrf", Routine::Potrf, $n, true, &[$(launch!(potrf<$S, $n>, work, &mut work.info)),*])?;
        )*};
    }
    macro_rules! of_geqrf {
        ($($n:literal: $($S:ty),*;)*) => {$(
            let ours = [$(launch!(geqrf<$S, $n>, work, &mut batch(&mut work.tau, $n, 1)?)),*];
            suite.factor("geqrf", Routine::Geqrf, $n, true, &ours)?;
        )*};
    }
    getrf_cases!(of_getrf);
    potrf_cases!(of_potrf);
    geqrf_cases!(of_geqrf);

    for (n, routine) in
        ORDERS.into_iter().flat_map(|n| [Routine::Getrf, Routine::Potrf, Routine::Geqrf].map(|one| (n, one)))
    {
        let ours = Contender::new("dx-blas", |Work { matrices, pivots, tau, info }| {
            let a = &mut batch(matrices, n, n)?;
            Ok(match routine {
                Routine::Getrf => dx_blas::getrf_batched(a, pivots, info),
                Routine::Potrf => dx_blas::potrf_batched(Triangle::Lower, a, info),
                Routine::Geqrf => dx_blas::geqrf_batched(a, tau),
            }?)
        });
        suite.factor(routine.facts().0, routine, n, false, &[ours])?;
    }
    Ok(())
}
