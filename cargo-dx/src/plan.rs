//! `cargo dx plan`: the analysis as text or as JSON.

use crate::analysis::{Analysis, Api, Tile};
use crate::flags::{self, Flags, LayoutFlags};
use crate::{ranking, system};
use anyhow::Result;
use dx::Role;
use serde_json::{Value, json};

#[derive(clap::Args)]
#[command(mut_arg("size", |size| size.required(false).required_unless_present("problem")))]
pub struct Options {
    /// Rank the tiles of a pipeline for a whole product of this size, in place of --size
    #[arg(long, value_name = "MxNxK", value_parser = flags::size, conflicts_with_all = ["size", "ld", "fractals", "warp"])]
    problem: Option<[usize; 3]>,
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: Flags,
    #[command(flatten)]
    layouts: LayoutFlags,
}

pub fn run(options: &Options) -> Result<()> {
    if let Some(size) = options.problem {
        return ranking::run(size, options.flags, options.json);
    }
    let analysis = Analysis::of(&options.flags, options.layouts.fractals())?;
    system::print(if options.json { format!("{:#}", as_json(&analysis)) } else { as_text(&analysis) })
}

fn padded_ld(analysis: &Analysis) -> [usize; 3] {
    Role::ALL.map(|role| analysis.plan.suggested_leading_dimension(role))
}

fn as_text(analysis: &Analysis) -> String {
    let mut text = format!("{}\n{} threads a block", analysis.source, analysis.threads);
    let products = analysis.description.products_per_block();
    if products > 1 {
        text += &format!(", which computes {products} products: one in each warp");
    }
    for api in analysis.apis() {
        text += &format!("\n\n{}, {} layouts", api.name, api.layouts);
        for (label, value) in rows(analysis, api) {
            text += &format!("\n  {label:<15}{value}");
        }
    }
    let [a, b, c] = padded_ld(analysis);
    text + &format!("\n\nplain layouts have the fewest bank conflicts with --ld {a},{b},{c} --alignment 16")
}

fn rows(analysis: &Analysis, api: &Api) -> Vec<(&'static str, String)> {
    let mut rows: Vec<_> = api.no_room.iter().map(|refusal| ("NO ROOM", refusal.to_string())).collect();
    rows.push(("instruction", api.instruction.to_string()));
    rows.extend(api.passed_over.iter().map(|(better, reason)| ("", format!("not {better}: {reason}"))));
    if api.passed_over.is_empty() {
        rows.push(("", "there is no better one".into()));
    }
    rows.push(("tiling", tiling(api)));
    rows.push(("registers", format!("about {} a thread, of {}", api.registers, analysis.register_limit())));
    let each = if analysis.description.products_per_block() > 1 { "; the first warp has" } else { "" };
    rows.push((
        "shared memory",
        format!("{} bytes, of {}{each}", api.shared_bytes, analysis.architecture.shared_bytes),
    ));
    for tile in &api.tiles {
        rows.push(("", format!("{} {:>6} .. {:<6}  {}", tile.role.name(), tile.start, tile.end, tile.summary())));
    }
    if let Some(occupancy) = analysis.occupancy(api) {
        let limits = occupancy.0.map(|(resource, blocks)| format!("{blocks} by {resource}"));
        rows.push(("blocks per SM", format!("{} ({})", occupancy.blocks(), limits.join(", "))));
    }
    rows
}

/// Says how C is divided among warps and threads.
pub fn tiling(api: &Api) -> String {
    let [rows, cols] = api.tiling.0;
    let passes = rows.passes * cols.passes;
    format!(
        "{} x {} warps; {} x {} of C a warp, {} x {} a thread{}",
        rows.warps,
        cols.warps,
        rows.count * rows.lanes(),
        cols.count * cols.lanes(),
        rows.count,
        cols.count,
        if passes > 1 { format!(", in each of {passes} passes") } else { String::new() }
    )
}

fn as_json(analysis: &Analysis) -> Value {
    json!({
        "description": analysis.source,
        "size": analysis.size,
        "sm": analysis.architecture.sm,
        "threads": analysis.threads,
        "products_per_block": analysis.description.products_per_block(),
        "register_limit": analysis.register_limit(),
        "shared_limit": analysis.architecture.shared_bytes,
        "suggested_ld": padded_ld(analysis),
        "register_api": api_as_json(analysis, &analysis.register_api),
        "shared_api": api_as_json(analysis, &analysis.shared_api),
    })
}

fn api_as_json(analysis: &Analysis, api: &Api) -> Value {
    let (splits, occupancy) = (api.tiling.0, analysis.occupancy(api));
    let passed_over = api.passed_over.iter().map(|(better, reason)| json!({ "instruction": better, "reason": reason }));
    let limits = occupancy.as_ref().map(|occupancy| {
        occupancy.0.iter().map(|&(resource, blocks)| (resource.replace(' ', "_"), blocks)).collect::<Value>()
    });
    json!({
        "layouts": api.layouts,
        "no_room": api.no_room.map(|refusal| refusal.to_string()),
        "instruction": api.instruction.to_string(),
        "passed_over": passed_over.collect::<Value>(),
        "tiling": {
            "warps": splits.map(|split| split.warps),
            "per_warp": splits.map(|split| split.count * split.lanes()),
            "per_thread": splits.map(|split| split.count),
            "passes": splits.map(|split| split.passes),
        },
        "registers": api.registers,
        "shared_bytes": api.shared_bytes,
        "tiles": api.tiles.iter().map(tile_as_json).collect::<Value>(),
        "blocks_per_sm": occupancy.map(|occupancy| occupancy.blocks()),
        "blocks_per_sm_by": limits,
    })
}

fn tile_as_json(tile: &Tile) -> Value {
    json!({
        "matrix": tile.role.name(),
        "type": tile.element.name(),
        "shape": [tile.layout.rows(), tile.layout.cols()],
        "order": tile.order(),
        "ld": tile.leading_dimension(),
        "fractals": tile.fractals.map(|fractals| json!({ "order": fractals.name(), "shape": fractals.shape() })),
        "swizzled": tile.is_swizzled(),
        "start": tile.start,
        "end": tile.end,
    })
}
