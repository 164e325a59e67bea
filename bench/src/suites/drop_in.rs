//! The routines of libdx_blas.so beside those of OpenBLAS, to which it forwards. All memory is pageable.

use crate::harness::data::sample;
use crate::harness::report::{Report, Score};
use crate::harness::timing::in_turns;
use anyhow::{Context, Result, ensure};
use libloading::Library;
use std::ffi::{CStr, c_char, c_int};
use std::path::PathBuf;
use std::time::Instant;

const SIZES: [usize; 6] = [16, 64, 256, 1000, 4000, 8000];
const THREADS: usize = 16;
const THREADED_SIZE: usize = 128;
const CALLS_PER_THREAD: usize = 250;
/// The length of a turn in seconds, which sets its number of calls.
const TURN: f64 = 0.01;
const TOLERANCE: f64 = 1e-13;

type Int<'a> = &'a c_int;
type Dgemm = unsafe extern "C" fn(&u8, &u8, Int, Int, Int, &f64, *const f64, Int, *const f64, Int, &f64, *mut f64, Int);
type Dgesv = unsafe extern "C" fn(Int, Int, *mut f64, Int, *mut c_int, *mut f64, Int, &mut c_int);

#[derive(Clone, Copy)]
struct Blas {
    name: &'static str,
    dgemm: Dgemm,
    dgesv: Dgesv,
}

/// The library is never unloaded, as it may have started threads.
fn open(path: PathBuf) -> Result<&'static Library> {
    // SAFETY: these are a BLAS and Fortran's runtime, whose constructors only set themselves up.
    let library = unsafe { Library::new(&path) }.with_context(|| format!("cannot load {}", path.display()))?;
    Ok(Box::leak(Box::new(library)))
}

impl Blas {
    fn of(name: &'static str, library: &'static Library) -> Result<Self> {
        // SAFETY: the BLAS and LAPACK give these names these types.
        unsafe { Ok(Self { name, dgemm: *library.get(b"dgemm_\0")?, dgesv: *library.get(b"dgesv_\0")? }) }
    }

    /// Loads libdx_blas.so and OpenBLAS. OpenBLAS comes first, so that dx finds it in the process and forwards to it.
    fn both() -> Result<[Self; 2]> {
        let folder = PathBuf::from(std::env::var_os("DX_DROP_IN_DIR").context("start this by `cargo xtask bench`")?);
        let runtimes = ["libquadmath.so.0", "libgfortran.so.5"].map(|name| folder.join(name));
        runtimes.into_iter().filter(|file| file.exists()).try_for_each(|file| open(file).map(drop))?;
        // OpenBLAS falls back to slower kernels on a processor that is newer than it is.
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx512vl") && std::env::var_os("OPENBLAS_CORETYPE").is_none() {
            // SAFETY: no other thread is using the environment.
            unsafe { std::env::set_var("OPENBLAS_CORETYPE", "SkylakeX") };
        }
        let peer = open(folder.join("libopenblas.so.0"))?;
        // SAFETY: OpenBLAS gives these names these types, and the text is static.
        unsafe {
            let config =
                CStr::from_ptr(peer.get::<unsafe extern "C" fn() -> *const c_char>(b"openblas_get_config\0")?());
            let threads = peer.get::<unsafe extern "C" fn() -> c_int>(b"openblas_get_num_threads\0")?();
            println!("{}, on {threads} threads", config.to_string_lossy());
        }
        Ok([Self::of("dx", open(folder.join("libdx_blas.so"))?)?, Self::of("OpenBLAS", peer)?])
    }
}

fn random(len: usize, seed: u64) -> Vec<f64> {
    let mut random = fastrand::Rng::with_seed(seed);
    Vec::from_iter((0..len).map(|_| 2.0 * random.f64() - 1.0))
}

trait Problem {
    /// The floating-point operations of one run.
    fn operations(&self) -> f64;

    /// The seconds that all of these runs take.
    fn time(&mut self, blas: Blas, runs: usize) -> Result<f64>;

    /// Runs once more, and returns the error of that run.
    fn error(&mut self, blas: Blas) -> Result<f64>;
}

/// `C = A B + C`.
struct Product {
    n: usize,
    a: Vec<f64>,
    b: Vec<f64>,
    c: Vec<f64>,
}

impl Product {
    fn new(n: usize, seed: u64) -> Self {
        let [a, b, c] = [0, 1, 2].map(|which| random(n * n, 3 * seed + which));
        Self { n, a, b, c }
    }
}

impl Problem for Product {
    fn operations(&self) -> f64 {
        2.0 * (self.n as f64).powi(3)
    }

    fn time(&mut self, blas: Blas, runs: usize) -> Result<f64> {
        let n = &(self.n as c_int);
        let (a, b, c) = (self.a.as_ptr(), self.b.as_ptr(), self.c.as_mut_ptr());
        let start = Instant::now();
        for _ in 0..runs {
            // SAFETY: each matrix has n x n elements.
            unsafe { (blas.dgemm)(&b'N', &b'N', n, n, n, &1.0, a, n, b, n, &1.0, c, n) };
        }
        Ok(start.elapsed().as_secs_f64())
    }

    fn error(&mut self, blas: Blas) -> Result<f64> {
        let n = self.n;
        let places =
            Vec::from_iter(sample(n).into_iter().flat_map(|row| sample(n).into_iter().map(move |col| (row, col))));
        let dot = |row: usize, col: usize| (0..n).map(|k| self.a[row + k * n] * self.b[k + col * n]).sum::<f64>();
        let expected = Vec::from_iter(places.iter().map(|&(row, col)| self.c[row + col * n] + dot(row, col)));
        self.time(blas, 1)?;
        let differences = places.iter().zip(&expected).map(|(&(row, col), expected)| self.c[row + col * n] - expected);
        Ok(norm(differences) / norm(expected.iter().copied()))
    }
}

fn norm(values: impl Iterator<Item = f64>) -> f64 {
    values.map(|value| value * value).sum::<f64>().sqrt()
}

/// Each product has its own thread, which repeats it.
struct Threads(Vec<Product>);

impl Problem for Threads {
    fn operations(&self) -> f64 {
        self.0.iter().map(Product::operations).sum::<f64>() * CALLS_PER_THREAD as f64
    }

    fn time(&mut self, blas: Blas, runs: usize) -> Result<f64> {
        let start = Instant::now();
        std::thread::scope(|scope| {
            for product in &mut self.0 {
                scope.spawn(move || product.time(blas, runs * CALLS_PER_THREAD));
            }
        });
        Ok(start.elapsed().as_secs_f64())
    }

    fn error(&mut self, blas: Blas) -> Result<f64> {
        std::thread::scope(|scope| {
            let threads = Vec::from_iter(self.0.iter_mut().map(|product| scope.spawn(move || product.error(blas))));
            threads.into_iter().map(|thread| thread.join().expect("a product does not panic")).sum()
        })
    }
}

/// `A x = b`.
struct System {
    a: Vec<f64>,
    b: Vec<f64>,
    factors: Vec<f64>,
    x: Vec<f64>,
    pivots: Vec<c_int>,
}

impl System {
    fn new(n: usize) -> Self {
        Self { a: random(n * n, 1), b: random(n, 2), factors: vec![0.0; n * n], x: vec![0.0; n], pivots: vec![0; n] }
    }
}

impl Problem for System {
    fn operations(&self) -> f64 {
        let n = self.b.len() as f64;
        (2.0 / 3.0 * n + 2.0) * n * n
    }

    fn time(&mut self, blas: Blas, runs: usize) -> Result<f64> {
        let n = &(self.b.len() as c_int);
        let one_run = |_| {
            self.factors.copy_from_slice(&self.a);
            self.x.copy_from_slice(&self.b);
            let mut info = -1;
            let start = Instant::now();
            // SAFETY: the matrix has n x n elements, and the others n.
            unsafe {
                (blas.dgesv)(
                    n,
                    &1,
                    self.factors.as_mut_ptr(),
                    n,
                    self.pivots.as_mut_ptr(),
                    self.x.as_mut_ptr(),
                    n,
                    &mut info,
                )
            };
            let seconds = start.elapsed().as_secs_f64();
            ensure!(info == 0, "dgesv of {} gave info = {info}", blas.name);
            Ok(seconds)
        };
        (0..runs).map(one_run).sum()
    }

    /// The backward error.
    fn error(&mut self, blas: Blas) -> Result<f64> {
        self.time(blas, 1)?;
        let mut residual = self.b.clone();
        for (column, x) in self.a.chunks(self.b.len()).zip(&self.x) {
            residual.iter_mut().zip(column).for_each(|(rest, a)| *rest -= a * x);
        }
        Ok(norm(residual.into_iter()) / norm(self.a.iter().copied()) / norm(self.x.iter().copied()))
    }
}

fn compare<P: Problem>(report: &mut Report, sides: [Blas; 2], case: &str, make: impl Fn() -> P) -> Result<()> {
    if !report.wants(case) {
        return Ok(());
    }
    let mut problem = make();
    // These first calls also start CUDA and load the kernels, which a process does once.
    let errors = [problem.error(sides[0])?, problem.error(sides[1])?];
    let once = problem.time(sides[1], 1)?;
    let runs = (TURN / once).ceil() as usize;
    let rounds = if once > 10.0 * TURN { 8 } else { 40 };
    let seconds = in_turns(2, rounds, |side| Ok(problem.time(sides[side], runs)? / runs as f64))?;
    let [ours, peer] = [0, 1].map(|side| Score {
        variant: sides[side].name.into(),
        rate: problem.operations() / seconds[side] / 1e9,
        error: errors[side],
    });
    [&ours, &peer].into_iter().try_for_each(|score| report.check(case, score, TOLERANCE))?;
    report.add(case, "GFLOP/s", &ours, &peer.variant, peer.rate)
}

pub fn all(report: &mut Report) -> Result<()> {
    let sides = Blas::both()?;
    SIZES.iter().try_for_each(|&n| compare(report, sides, &format!("dgemm {n}"), || Product::new(n, 0)))?;
    SIZES.iter().try_for_each(|&n| compare(report, sides, &format!("dgesv {n}"), || System::new(n)))?;
    let products = || Threads((0..THREADS as u64).map(|seed| Product::new(THREADED_SIZE, seed)).collect());
    compare(report, sides, &format!("dgemm {THREADED_SIZE} from {THREADS} threads"), products)
}
