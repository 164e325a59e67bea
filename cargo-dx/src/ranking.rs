//! `cargo dx plan --problem`: the tiles with which a pipeline would be fastest for one product.

use crate::flags::Flags;
use crate::system;
use anyhow::{Result, bail, ensure};
use dx::{CostModel, Device, Estimate, Fetch, Hardware, Order, Problem, Unit};
use serde_json::{Value, json};

const SHOWN: usize = 10;
const MAX_SIDE: usize = 1 << 24;

/// The spare registers that a tile must leave for the epilogue. With fewer, a kernel is likely to spill.
const EPILOGUE_REGISTERS: usize = 32;

/// The candidates for a tile's M, each with its number of threads.
const HEIGHTS: [(usize, usize); 6] = [(32, 128), (64, 128), (64, 256), (128, 256), (192, 384), (256, 256)];
const WIDTHS: [usize; 12] = [8, 16, 32, 48, 64, 96, 128, 144, 160, 192, 224, 256];
/// The candidates for a tile's K, in bytes. The widest swizzle spans 128 bytes.
const DEPTHS: [usize; 3] = [128, 256, 512];

struct Candidate {
    source: String,
    tile: [usize; 3],
    /// Whether it computes the transpose of C, from B's transpose and A's.
    is_swapped: bool,
    unit: Unit,
    estimate: Estimate,
}

pub fn run(size: [usize; 3], flags: Flags, as_json: bool) -> Result<()> {
    let [m, n, k] = size;
    ensure!(
        size.iter().all(|side| (1..=MAX_SIDE).contains(side)),
        "--problem is {m}x{n}x{k}: each side must be from 1 to {MAX_SIDE}"
    );
    let (description, _) = flags.with_tile([64; 3], 128).describe()?;
    let (gpu, sm) = (Device::best()?, description.architecture()?.sm);
    let (name, hardware) = match gpu.is_gpu() && gpu.sm() == sm {
        true => (gpu.to_string(), gpu.hardware()),
        false => ("an H100".into(), Hardware::H100),
    };
    let ranked = rank(size, flags, description.storage()[0].size(), &hardware)?;
    if as_json {
        let tiles = ranked.iter().map(candidate_as_json).collect::<Value>();
        return system::print(format!("{:#}", json!({ "problem": size, "rates_of": name, "tiles": tiles })));
    }
    let mut text = format!("{m} x {n} x {k} at the rates of {name}, with packed operands\n\n");
    text += "  tile             swapped  tiles    cluster  split K  estimate\n";
    for Candidate { tile: [m, n, k], is_swapped, estimate, .. } in &ranked {
        let (Estimate { tiles, cluster: [down, across], seconds, .. }, tile) = (estimate, format!("{m} x {n} x {k}"));
        let [swapped, split] = [*is_swapped, estimate.splits_k].map(|is| if is { "yes" } else { "no" });
        text += &format!("  {tile:<17}{swapped:<9}{tiles:<9}{down} x {across}    {split:<9}{:.1} us\n", 1e6 * seconds);
    }
    text += &format!("\nthe first is {}", ranked[0].source);
    if ranked.iter().any(|candidate| candidate.is_swapped) {
        text +=
            "\na swapped tile computes the transpose: give it the transposes of B and A, and that of C as its output";
    }
    system::print(text)
}

/// The fastest candidates, of which there is at least one.
fn rank([m, n, k]: [usize; 3], flags: Flags, element_bytes: usize, hardware: &Hardware) -> Result<Vec<Candidate>> {
    let (mut candidates, mut first_refusal) = (Vec::new(), None);
    for (is_swapped, flags, size) in [(false, flags, [m, n, k]), (true, flags.swapped(), [n, m, k])] {
        for ((rows, threads), cols) in HEIGHTS.into_iter().flat_map(|height| WIDTHS.map(|cols| (height, cols))) {
            let of_depth = |bytes: usize| flags.with_tile([rows, cols, bytes / element_bytes], threads);
            for result in DEPTHS.map(|bytes| candidate(of_depth(bytes), size, is_swapped, hardware)) {
                match result {
                    Ok(candidate) => candidates.push(candidate),
                    Err(refusal) => first_refusal = first_refusal.or(Some(refusal)),
                }
            }
        }
    }
    if let Some(refusal) = first_refusal.filter(|_| candidates.is_empty()) {
        bail!("no tile makes a pipeline: {refusal}");
    }
    // The cost model's figures for `mma.sync` come only from f64 on an H100, so it would overrate it against wgmma.
    let has_wgmma = candidates.iter().any(|candidate| candidate.unit == Unit::Wgmma);
    candidates.retain(|candidate| candidate.unit == Unit::Wgmma || !has_wgmma);
    candidates.sort_by(|one, other| one.estimate.seconds.total_cmp(&other.estimate.seconds));
    // Only the best candidate for each M x N is kept, as those that differ in K, threads or swapping add little.
    let mut seen = std::collections::BTreeSet::new();
    candidates.retain(|candidate| seen.insert((candidate.tile[0], candidate.tile[1])));
    candidates.truncate(SHOWN);
    Ok(candidates)
}

fn candidate(flags: Flags, [m, n, k]: [usize; 3], is_swapped: bool, hardware: &Hardware) -> Result<Candidate> {
    let (description, source) = flags.describe()?;
    let (plan, [of_a, of_b, _], [a, b, _]) = (description.plan()?, description.arrangement(), description.storage());
    let lines = [
        a.size() * if of_a == Order::RowMajor { k } else { m },
        b.size() * if of_b == Order::RowMajor { n } else { k },
    ];
    let problem = Problem::new(m, n, k).with_fetches(lines.map(|bytes| Fetch::aligned_as([bytes])));
    let problem = problem.with_output(if is_swapped { Order::ColMajor } else { Order::RowMajor });
    let spare = plan.roles()?.spare_registers;
    ensure!(spare >= EPILOGUE_REGISTERS, "{source} leaves {spare} registers for an epilogue");
    let estimate = CostModel::new(&plan)?.estimate(&problem, hardware);
    ensure!(estimate.seconds.is_finite(), "{source} would have {} tiles, but the limit is 2^31", estimate.tiles);
    Ok(Candidate { source, tile: description.size()?, is_swapped, unit: plan.instruction().unit, estimate })
}

fn candidate_as_json(candidate: &Candidate) -> Value {
    json!({
        "description": candidate.source,
        "size": candidate.tile,
        "swapped": candidate.is_swapped,
        "tiles": candidate.estimate.tiles,
        "cluster": candidate.estimate.cluster,
        "splits_k": candidate.estimate.splits_k,
        "seconds": candidate.estimate.seconds,
    })
}
