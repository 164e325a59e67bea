//! The kernel of the example `pipeline` at its best tile, beside cuBLASDx's pipeline with each of two stores.

use crate::harness::compare::{Comparison, Dense, TN, crossings};
use crate::harness::data::{sample, spoil};
use crate::harness::report::{Report, Score, best};
use crate::harness::timing::{heat, time_in_turns};
use crate::kernels::{LargeTile, MediumTile, SmallTile, scaled_relu};
use crate::peers::cublasdx_pipeline::{self as peer, Plan, Variant};
use anyhow::{Context, Result, ensure};
use dx::prelude::*;
use dx_support::{Reference, relative_error};

const SIZES: [usize; 4] = [1024, 2048, 4096, 8192];
/// The names of the peer's variants end in one of these.
const STORES: [&str; 2] = ["library", "staged"];
const SCALE: f32 = 0.25;
const TOLERANCE: f64 = 4e-3;

fn case(n: usize, store: &str) -> String {
    format!("pipeline bf16 {n}x{n}x{n} {store} store")
}

pub fn all(device: &Device, report: &mut Report) -> Result<()> {
    let mut variants = Vec::new();
    for variant in peer::load(device)? {
        match variant {
            Ok(variant) => variants.push(variant),
            Err(error) => eprintln!("left out: {error:#}"),
        }
    }
    for n in SIZES {
        let stores = Vec::from_iter(STORES.into_iter().filter(|store| report.wants(&case(n, store))));
        if !stores.is_empty() {
            compare(device, report, &variants, n, &stores)?;
        }
    }
    Ok(())
}

/// The error of one run, on rows of C that were poisoned before it.
fn error_of(
    c: &mut Dense<bf16>,
    expected: &Reference,
    run: impl FnOnce(&mut Dense<bf16>) -> Result<()>,
) -> Result<f64> {
    let (n, sample) = (c.cols(), sample(c.cols()));
    sample.iter().try_for_each(|row| spoil(c.memory_mut(), row * n, n))?;
    run(c)?;
    c.device().synchronize()?;
    Ok(relative_error(&crossings(c, &sample, &sample)?, expected))
}

/// The fastest few of the peer's variants and tile orders with this store. One that is wrong is named and left out.
fn finalists<'a>(
    device: &Device,
    (variants, store): (&'a [Variant], &str),
    Comparison { a, b, c, .. }: &mut Comparison<bf16, bf16>,
    expected: &Reference,
) -> Result<Vec<Plan<'a>>> {
    let (n, addresses, mut right) = (c.cols(), [a.raw_address(), b.raw_address(), c.raw_address()], Vec::new());
    for variant in variants.iter().filter(|variant| variant.name.ends_with(store)) {
        let failed = || format!("{} {} fails at n = {n}", peer::NAME, variant.name);
        // SAFETY: `compare` makes packed n x n matrices in these orders, and drops the plans before them.
        for plan in unsafe { variant.plans(device, addresses, n) }.with_context(failed)? {
            match error_of(c, expected, |_| plan.enqueue(device)).with_context(failed)? {
                error if error <= TOLERANCE => right.push(plan),
                error => eprintln!("left out: {} is off by {error:.1e} at n = {n}", plan.name),
            }
        }
    }
    ensure!(!right.is_empty(), "{}: no variant of the peer works", case(n, store));
    let fastest = heat(device, right.len(), |index| right[index].enqueue(device))?;
    Ok(right.into_iter().enumerate().filter_map(|(index, plan)| fastest.contains(&index).then_some(plan)).collect())
}

type Enqueue<'a> = Box<dyn Fn(&mut Dense<bf16>) -> Result<()> + 'a>;

fn compare(device: &Device, report: &mut Report, variants: &[Variant], n: usize, stores: &[&str]) -> Result<()> {
    let mut comparison = Comparison::<bf16, bf16>::new(device, [n; 3], TN)?;
    let product = comparison.expected()?;
    let rectified = product.mapv(|x| (f64::from(SCALE) * x.re).max(0.0).into());
    let theirs = stores.iter().map(|&store| finalists(device, (variants, store), &mut comparison, &product));
    let theirs = theirs.collect::<Result<Vec<_>>>()?;

    let Comparison { a, b, c, .. } = &mut comparison;
    let launchers = (
        scaled_relu::<LargeTile>::on(device)?,
        scaled_relu::<MediumTile>::on(device)?,
        scaled_relu::<SmallTile>::on(device)?,
    );
    // Each entry starts with its side ("dx", or the peer's kind of store) and its name.
    let mut contenders = Vec::<(&str, String, Enqueue)>::new();
    macro_rules! enter {
        ($($launcher:expr => $G:ty),*) => {$(
            let (launcher, name) = (&$launcher, format!("dx {}x{}x{}", <$G>::M, <$G>::N, <$G>::K));
            let pipeline = Pipeline::new(launcher, &*a, &*b)?;
            let enqueue = move |c: &mut Dense<bf16>| Ok(launcher.enqueue(pipeline.grid(), (&pipeline, SCALE, c))?);
            contenders.push(("dx", name, Box::new(enqueue)));
        )*};
    }
    enter!(launchers.0 => LargeTile, launchers.1 => MediumTile, launchers.2 => SmallTile);
    for (&store, plans) in stores.iter().zip(&theirs) {
        for plan in plans {
            contenders.push((store, plan.name.clone(), Box::new(|_| plan.enqueue(device))));
        }
    }

    let (seconds, mut scores) = (time_in_turns(device, contenders.len(), |index| contenders[index].2(c))?, Vec::new());
    for ((side, name, enqueue), seconds) in contenders.iter().zip(seconds) {
        let error = error_of(c, if *side == "dx" { &rectified } else { &product }, enqueue)?;
        let score = Score { variant: name.clone(), rate: 2e-12 * n.pow(3) as f64 / seconds, error };
        report.check(&format!("bf16 {n}x{n}x{n}"), &score, TOLERANCE)?;
        scores.push((*side, score));
    }
    let best_of = |wanted: &str| best(scores.iter().filter(|(side, _)| *side == wanted).map(|(_, score)| score));
    for store in stores {
        let theirs = best_of(store)?;
        report.add(&case(n, store), "TFLOP/s", best_of("dx")?, &theirs.variant, theirs.rate)?;
    }
    Ok(())
}
