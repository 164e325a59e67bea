//! The suites that run many problems of one small size, against cuBLASDx.

use crate::harness::data::{DeviceCopy, random_buffer, read, sample, spoil};
use crate::harness::report::{Report, Score, best};
use crate::harness::timing::time_in_turns;
use crate::kernels::{self, *};
use crate::peers::cublasdx::{self, Variant};
use anyhow::Result;
use dx::prelude::*;
use dx::{Kernel, Scalar};
use dx_support::{product, relative_error};

/// How often a block of the `tile` suites multiplies its tiles.
const REPEATS: u32 = 2000;

/// The least number of bytes that a `batched` case reads and writes.
const BATCH_BYTES: usize = 1 << 30;

/// Packed problems, with A row-major and B column-major.
struct Problems<In, Out> {
    size: [usize; 3],
    a: Buffer<In>,
    b: Buffer<In>,
    c: Buffer<Out>,
}

type Enqueue<In, Out> = Box<dyn Fn(&mut Problems<In, Out>, usize, u32) -> Result<()>>;

struct Contender<In, Out> {
    name: String,
    is_ours: bool,
    size: [usize; 3],
    threads: usize,
    /// The number of problems in one wave of blocks.
    wave: usize,
    c_order: Order,
    sums_fast: bool,
    /// Takes the number of problems, and of repeats.
    enqueue: Enqueue<In, Out>,
}

type Parameters<In, Out, A, B, C> =
    (GlobalBatch<'static, In, A>, GlobalBatch<'static, In, B>, GlobalBatchMut<'static, Out, C>, u32);

impl<In: Element, Out: Element> Contender<In, Out> {
    fn ours<G: Gemm, K, A: dx::Form, B: dx::Form, C: dx::Form>(device: &Device) -> Result<Self>
    where
        K: Kernel<Parameters = Parameters<In, Out, A, B, C>>,
    {
        let (launcher, per_block) = (dx::Launcher::<K>::new(device)?, G::DESCRIPTION.products_per_block());
        let (threads, resident, [a_order, b_order, c_order]) =
            (launcher.block_dim().count(), launcher.blocks_per_sm()?, G::ARRANGEMENT);
        Ok(Self {
            name: format!("dx {} {threads} threads x {resident} {a_order:?} {b_order:?} {}", K::NAME, G::INSTRUCTION),
            is_ours: true,
            size: [G::M, G::N, G::K],
            threads,
            wave: resident * device.sm_count() * per_block,
            c_order,
            sums_fast: G::FAST_ACCUMULATION,
            enqueue: Box::new(move |problems, count, repeats| {
                let a = Batch::new(&problems.a, Layout::row_major(G::M, G::K), count)?;
                let b = Batch::new(&problems.b, Layout::col_major(G::K, G::N), count)?;
                let mut c = Batch::new(&mut problems.c, get_layout_gmem_c::<G>(), count)?;
                Ok(launcher.enqueue(count.div_ceil(per_block), (&a, &b, &mut c, repeats))?)
            }),
        })
    }

    /// These contenders, and after them the peer's variants for the same case.
    fn with_peer(
        mut all: Vec<Self>,
        device: &Device,
        peer: &[&'static Variant],
        suite: &str,
        types: &str,
    ) -> Vec<Self> {
        let size = all[0].size;
        all.extend(peer.iter().filter(|variant| variant.is_for(suite, types, size)).map(|&variant| {
            let device = device.clone();
            Self {
                name: variant.name(),
                is_ours: false,
                size,
                threads: variant.threads as usize,
                wave: variant.blocks_per_sm as usize * device.sm_count(),
                c_order: variant.c_order(),
                sums_fast: false,
                enqueue: Box::new(move |Problems { a, b, c, .. }, count, repeats| {
                    // SAFETY: the table of cases pairs `In` and `Out` with the peer's name for the same types.
                    unsafe {
                        variant.enqueue(&device, [a.raw_address(), b.raw_address(), c.raw_address()], repeats, count)
                    }
                }),
            }
        }));
        all
    }
}

impl<In: Element, Out: Element> Problems<In, Out> {
    fn new(device: &Device, size @ [m, n, k]: [usize; 3], count: usize) -> Result<Self> {
        let (a, b) = (random_buffer(device, count * m * k, 1)?, random_buffer(device, count * k * n, 2)?);
        Ok(Self { size, a, b, c: device.zeros(count * m * n)? })
    }

    /// The largest error among some of the problems, from a run on poisoned outputs.
    fn error(&mut self, contender: &Contender<In, Out>, count: usize, repeats: u32) -> Result<f64> {
        let ([m, n, k], mut error) = (self.size, 0.0_f64);
        sample(count).into_iter().try_for_each(|problem| spoil(&mut self.c, problem * m * n, m * n))?;
        (contender.enqueue)(self, count, repeats)?;
        for problem in sample(count) {
            let a = read(&self.a, problem * m * k, Layout::row_major(m, k))?;
            let b = read(&self.b, problem * k * n, Layout::col_major(k, n))?;
            let c = read(&self.c, problem * m * n, Layout::packed(m, n, contender.c_order))?;
            error = error.max(relative_error(&c, &(product(&a, &b) * f64::from(repeats))));
        }
        Ok(error)
    }
}

fn side<'a, In, Out>(
    all: &[Contender<In, Out>],
    scores: &'a [Score],
    wanted: impl Fn(&Contender<In, Out>) -> bool,
) -> Result<&'a Score> {
    best(all.iter().zip(scores).filter(|(contender, _)| wanted(contender)).map(|(_, score)| score))
}

fn tile_case<In: Element, Out: Element>(
    device: &Device,
    report: &mut Report,
    name: &str,
    all: &[Contender<In, Out>],
    by_block_size: bool,
) -> Result<()> {
    let size @ [m, n, k] = all[0].size;
    let case = format!("{name} {m}x{n}x{k}");
    if !report.wants(&case) {
        return Ok(());
    }
    let mut problems = Problems::new(device, size, all.iter().map(|contender| contender.wave).max().unwrap_or(0))?;
    let times =
        time_in_turns(device, all.len(), |index| (all[index].enqueue)(&mut problems, all[index].wave, REPEATS))?;
    let mut scores = Vec::new();
    for (contender, seconds) in all.iter().zip(times) {
        // Fast accumulation drops small terms once the sum has grown, so it is checked with only a few repeats.
        let error = problems.error(contender, contender.wave, if contender.sums_fast { 4 } else { REPEATS })?;
        let operations =
            (m * n * k * contender.wave) as f64 * f64::from(REPEATS) * if In::TYPE.complex { 8.0 } else { 2.0 };
        let score = Score { variant: contender.name.clone(), rate: 1e-12 * operations / seconds, error };
        report.check(&case, &score, if matches!(Out::TYPE.scalar, Scalar::F32) { 5e-3 } else { 1e-10 })?;
        scores.push(score);
    }
    let mut blocks: Vec<_> =
        all.iter().filter(|one| !one.is_ours).map(|one| by_block_size.then_some(one.threads)).collect();
    blocks.dedup();
    for block in blocks {
        let of =
            |ours| side(all, &scores, |one| one.is_ours == ours && block.is_none_or(|threads| threads == one.threads));
        let case = block.map_or(case.clone(), |threads| format!("{case} {threads} threads"));
        let unit = if Out::TYPE.scalar.is_integer() { "TOP/s" } else { "TFLOP/s" };
        report.add(&case, unit, of(true)?, "cuBLASDx", of(false)?.rate)?;
    }
    Ok(())
}

fn batched_case<In: Element>(
    device: &Device,
    report: &mut Report,
    name: &str,
    all: &[Contender<In, In>],
) -> Result<()> {
    let size @ [m, n, k] = all[0].size;
    let case = format!("{name} {m}x{n}x{k}");
    if !report.wants(&case) {
        return Ok(());
    }
    let problem_bytes = (m * k + k * n + m * n) * size_of::<In>();
    let count = BATCH_BYTES.div_ceil(problem_bytes);
    let (mut problems, copy) = (Problems::new(device, size, count)?, DeviceCopy::new(device)?);
    let times = time_in_turns(device, all.len() + 1, |index| match all.get(index) {
        Some(contender) => (contender.enqueue)(&mut problems, count, 1),
        None => copy.enqueue(),
    })?;
    let rate = |index: usize| 1e-9 * (count * problem_bytes) as f64 / times[index];
    let mut scores = Vec::new();
    for (index, contender) in all.iter().enumerate() {
        let score =
            Score { variant: contender.name.clone(), rate: rate(index), error: problems.error(contender, count, 1)? };
        report.check(&case, &score, [1e-3, 1e-5, 1e-10][In::TYPE.scalar.size().ilog2() as usize - 1])?;
        scores.push(score);
    }
    let ours = side(all, &scores, |one| one.is_ours)?;
    report.add(&case, "GB/s", ours, "cuBLASDx", side(all, &scores, |one| !one.is_ours)?.rate)?;
    report.add(&case, "GB/s", ours, "copy", 1e-9 * copy.bytes() as f64 / times[all.len()])
}

pub fn tile(device: &Device, report: &mut Report, sm: u32) -> Result<()> {
    let peer = cublasdx::load()?;
    macro_rules! run {
        ($($sm:literal, $name:literal, $types:literal: $(<$G:ty, $blocks:literal>),*;)*) => {$(
            if sm == $sm {
                let ours = vec![$(Contender::ours::<$G, kernels::tile<$G, $blocks>, _, _, _>(device)?),*];
                tile_case(device, report, $name, &Contender::with_peer(ours, device, &peer, "tile", $types), sm == 80)?;
            }
        )*};
    }
    tile_cases!(run);
    Ok(())
}

pub fn batched(device: &Device, report: &mut Report) -> Result<()> {
    let peer = cublasdx::load()?;
    macro_rules! run {
        ($($types:literal: $(<$G:ty, $staged:literal, $blocks:literal>),*;)*) => {$(
            let ours = vec![$(Contender::ours::<$G, kernels::batched<$G, $staged, $blocks>, _, _, _>(device)?),*];
            batched_case(device, report, $types, &Contender::with_peer(ours, device, &peer, "batched", $types))?;
        )*};
    }
    batched_cases!(run);
    Ok(())
}
