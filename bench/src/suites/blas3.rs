//! BLAS 3 on pinned host matrices. A time runs from the call until the result is back in host memory.

use crate::harness::data::sample;
use crate::harness::report::{Report, Score};
use crate::harness::timing::in_turns;
use crate::peers::cublas_xt::{CublasXt, Routine};
use anyhow::Result;
use dx::Pinned;
use dx::{Device, Layout, Matrix};
use dx_blas::tiled::{Context, Error, Options, Part};
use dx_blas::{Diagonal, Side, Triangle};
use std::time::Instant;

const LARGEST: usize = 24576;
const ROUNDS: usize = 4;
const TOLERANCE: f64 = 1e-12;

/// Each vector starts with a packed square matrix. For a product and then a solve, the triangular matrix follows A.
struct Host {
    /// This field comes first, so that the memory is unpinned before it is freed.
    _pins: Vec<Pinned>,
    a: Vec<f64>,
    b: Vec<f64>,
    c: Vec<f64>,
}

/// One routine, or with `then_solves` a product and a solve on its result.
#[derive(Clone, Copy)]
struct Case {
    routine: Routine,
    n: usize,
    then_solves: bool,
}

/// What happens between the product and the solve.
#[derive(Clone, Copy, PartialEq)]
enum Between {
    Nothing,
    CoherentSync,
    /// The solve gets a new scope, so the devices also drop their copy of the product, as with a blocking library.
    NewScope,
}

fn fill(values: &mut [f64], seed: u64, scale: f64) {
    std::thread::scope(|scope| {
        for (index, part) in values.chunks_mut(values.len().div_ceil(16)).enumerate() {
            let mut random = fastrand::Rng::with_seed(16 * seed + index as u64);
            scope.spawn(move || part.fill_with(|| scale * (2.0 * random.f64() - 1.0)));
        }
    });
}

impl Host {
    fn new(device: &Device) -> Result<Self> {
        // A is small except for its diagonal, which is set near 1, so C stays moderate over many runs in place.
        let [a, b, c] = [(1, 1.0 / 256.0), (2, 1.0), (3, 1.0)].map(|(seed, scale)| {
            let mut values = vec![0.0; LARGEST * LARGEST];
            fill(&mut values, seed, scale);
            values
        });
        // SAFETY: the vectors never grow, and are dropped after the pins.
        let pin = |values: &Vec<f64>| unsafe { device.pin(values.as_ptr().addr() as u64, size_of_val(&values[..])) };
        Ok(Self { _pins: [&a, &b, &c].into_iter().map(pin).collect::<Result<_, _>>()?, a, b, c })
    }

    /// The seconds of `run`, and its error on a sample of C.
    fn checked(&mut self, case: Case, run: impl FnOnce(&mut Self) -> Result<f64>) -> Result<[f64; 2]> {
        let (Case { routine, n, then_solves }, picks) = (case, sample(case.n));
        let before = Vec::from_iter(picks.iter().map(|&col| self.c[col * n..][..n].to_vec()));
        let seconds = run(self)?;
        let (mut difference, mut norm, a) = (0.0, 0.0, |row: usize, col: usize| self.a[row + col * n]);
        let lines = Vec::from_iter(picks.iter().map(|&row| {
            Vec::from_iter((0..n).map(|k| if routine == Routine::Symm && k > row { a(k, row) } else { a(row, k) }))
        }));
        let dot = |left: &[f64], right: &[f64]| left.iter().zip(right).map(|(left, right)| left * right).sum::<f64>();
        for (&row, line) in picks.iter().zip(&lines) {
            let triangle = Vec::from_iter((0..=row).map(|k| a(row, if then_solves { n + k } else { k })));
            for ((&col, old), transposed) in picks.iter().zip(&before).zip(&lines) {
                let new = &self.c[col * n..][..n];
                let found = if then_solves || routine == Routine::Trsm { dot(&triangle, new) } else { new[row] };
                let expected = match routine {
                    Routine::Gemm | Routine::Symm => old[row] + dot(line, &self.b[col * n..]),
                    Routine::Syrk if row >= col => old[row] + dot(line, transposed),
                    Routine::Syrk | Routine::Trsm => old[row],
                    Routine::Trmm => dot(&triangle, old),
                };
                (difference, norm) = (difference + (found - expected).powi(2), norm + expected.powi(2));
            }
        }
        Ok([seconds, (difference / norm).sqrt()])
    }

    fn ours(&mut self, context: &mut Context, Case { routine, n, then_solves }: Case, between: Between) -> Result<f64> {
        let (start, lower, stored) = (Instant::now(), Triangle::Lower, Diagonal::NonUnit);
        let mut scope = |multiplies: bool, solves: bool| {
            context.scope(|scope| {
                let (a, b) = (scope.register(&self.a, n, n, n)?, scope.register(&self.b, n, n, n)?);
                let c = scope.register_mut(&mut self.c, n, n, n)?;
                match routine {
                    _ if !multiplies => Ok(()),
                    Routine::Gemm => scope.gemm(1.0, a, b, 1.0, c),
                    Routine::Syrk => scope.syrk(lower, 1.0, a, 1.0, c),
                    Routine::Symm => scope.symm(Side::Left, lower, 1.0, a, b, 1.0, c),
                    Routine::Trsm => scope.trsm(Side::Left, lower, stored, 1.0, a, c),
                    Routine::Trmm => scope.trmm(Side::Left, lower, stored, 1.0, a, c),
                }?;
                if between == Between::CoherentSync {
                    scope.make_coherent(c, Part::All)?;
                    scope.sync()?;
                }
                if solves {
                    let triangle = scope.register(&self.a[n * n..], n, n, n)?;
                    scope.trsm(Side::Left, lower, stored, 1.0, triangle, c)?;
                }
                Ok::<_, Error>(())
            })
        };
        match between {
            Between::NewScope => scope(true, false).and_then(|()| scope(false, true)),
            _ => scope(true, then_solves),
        }?;
        Ok(start.elapsed().as_secs_f64())
    }

    fn peer(&mut self, peer: &CublasXt, case: Case, block: usize) -> Result<f64> {
        let start = Instant::now();
        peer.run(case.routine, block, case.n, [&self.a, &self.b], &mut self.c).map(|()| start.elapsed().as_secs_f64())
    }

    /// Times one product of matrices that are already in device memory, without the transfers.
    fn resident(&mut self, matrices: &mut [Matrix<dx::Buffer<f64>>; 3]) -> Result<f64> {
        let [a, b, c] = matrices;
        c.memory_mut().write(0, &self.c)?;
        let time = a.device().time(|| dx_blas::gemm(1.0, a, b, 1.0, c))?;
        c.memory().read(0, &mut self.c)?;
        Ok(time.as_secs_f64())
    }
}

impl Case {
    fn name(self) -> String {
        let routine = format!("{:?}", self.routine).to_lowercase();
        format!("f64 {routine}{} {}", if self.then_solves { " then trsm" } else { "" }, self.n)
    }

    fn teraflops(self) -> f64 {
        let factor = if matches!(self.routine, Routine::Gemm | Routine::Symm) { 2.0 } else { 1.0 };
        (factor + f64::from(self.then_solves)) * (self.n as f64).powi(3) / 1e12
    }
}

struct Track<'a> {
    host: Host,
    report: &'a mut Report,
}

impl Track<'_> {
    /// Times the variants after one warm-up run of each, which allocates and loads kernels. Every run is checked.
    fn time_in_turns(
        &mut self,
        case: Case,
        rounds: usize,
        variants: &[String],
        mut run: impl FnMut(&mut Host, usize) -> Result<f64>,
    ) -> Result<Vec<Score>> {
        let first = if case.then_solves { case.n * case.n } else { 0 };
        (0..case.n).for_each(|index| self.host.a[first + index * (case.n + 1)] = 1.0 + (index % 7) as f64 / 64.0);
        // Values that earlier cases have let grow would hide an error.
        fill(&mut self.host.c[..case.n * case.n], 3, 1.0);
        let mut errors = vec![0.0; variants.len()];
        let mut turn = |index: usize| {
            let [seconds, error] = self.host.checked(case, |host| run(host, index))?;
            errors[index] = f64::max(errors[index], if error.is_nan() { f64::INFINITY } else { error });
            Ok(seconds)
        };
        in_turns(variants.len(), 1, &mut turn)?;
        let seconds = in_turns(variants.len(), rounds, turn)?;
        let score = |index: usize| {
            let score = Score {
                variant: variants[index].clone(),
                rate: case.teraflops() / seconds[index],
                error: errors[index],
            };
            self.report.check(&case.name(), &score, TOLERANCE).map(|()| score)
        };
        (0..variants.len()).map(score).collect()
    }

    fn best_block(&mut self, peer: &CublasXt, case: Case) -> Result<usize> {
        let blocks = if case.n == LARGEST { &[8192, 12288, 24576][..] } else { &[4096, 5504, 8192, 16384] };
        let names = Vec::from_iter(blocks.iter().map(|block| format!("cuBLASXt {block}")));
        let mut rates = Vec::new();
        // The block sizes do not alternate, as cuBLASXt allocates again whenever the size changes.
        for (&block, name) in blocks.iter().zip(names) {
            rates.push((self.time_in_turns(case, 1, &[name], |host, _| host.peer(peer, case, block))?[0].rate, block));
        }
        Ok(rates.into_iter().max_by(|left, right| left.0.total_cmp(&right.0)).map_or(0, |(_, block)| block))
    }

    fn add(&mut self, name: &str, ours: &Score, peer: &Score) -> Result<()> {
        self.report.add(name, "TFLOP/s", ours, &peer.variant, peer.rate)
    }
}

pub fn all(device: &Device, report: &mut Report) -> Result<()> {
    let single = |routine, n| Case { routine, n, then_solves: false };
    let (product, composed) =
        (single(Routine::Gemm, LARGEST), Case { routine: Routine::Gemm, n: 12288, then_solves: true });
    let others = [Routine::Syrk, Routine::Symm, Routine::Trsm, Routine::Trmm].map(|routine| single(routine, 16384));
    let cases =
        Vec::from_iter([product].into_iter().chain(others).chain([composed]).filter(|case| report.wants(&case.name())));
    if cases.is_empty() {
        return Ok(());
    }
    let (options, mut track) =
        (Options::default().with_devices([device.clone()]), Track { host: Host::new(device)?, report });
    let mut context = Context::new(options.clone())?;
    for case in cases {
        let name = case.name();
        if case.then_solves {
            let ways = [Between::Nothing, Between::CoherentSync, Between::NewScope];
            let variants = ["dx", "dx with a coherent sync", "dx in two scopes"].map(String::from);
            let scores = track
                .time_in_turns(case, 2 * ROUNDS, &variants, |host, way| host.ours(&mut context, case, ways[way]))?;
            scores[1..].iter().try_for_each(|other| track.add(&name, &scores[0], other))?;
            continue;
        }
        let peer = CublasXt::load()?;
        let block = track.best_block(&peer, case)?;
        let (mut variants, mut extras) = (vec!["dx".into(), format!("cuBLASXt {block}")], None);
        if case.routine == Routine::Gemm {
            let Host { a, b, c, .. } = &track.host;
            let upload = |values| Matrix::new(device.upload(values)?, Layout::col_major(LARGEST, LARGEST));
            let limited = Context::new(options.clone().with_cache_limit(size_of_val(&c[..])))?;
            extras = Some((limited, [upload(a)?, upload(b)?, upload(c)?]));
            variants.extend(["dx on resident data".into(), "dx with a third of the room".into()]);
        }
        let scores = track.time_in_turns(case, ROUNDS, &variants, |host, variant| match (variant, &mut extras) {
            (1, _) => host.peer(&peer, case, block),
            (2, Some((_, matrices))) => host.resident(matrices),
            (3, Some((limited, _))) => host.ours(limited, case, Between::Nothing),
            _ => host.ours(&mut context, case, Between::Nothing),
        })?;
        track.add(&name, &scores[0], &scores[1])?;
        if let [ours, _, resident, limited] = &scores[..] {
            track.add(&name, ours, resident)?;
            track.add(&format!("{name} in a third of the room"), limited, ours)?;
        }
    }
    Ok(())
}
