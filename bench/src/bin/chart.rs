//! Draws the README's chart from the results of the suite `pipeline`.

use anyhow::{Context, Result};
use clap::Parser;
use plotters::prelude::*;
use plotters::style::text_anchor::{HPos, Pos, VPos};
use std::path::PathBuf;

const SIZES: [usize; 4] = [1024, 2048, 4096, 8192];
const FONT: (&str, i32) = ("sans-serif", 18);
const BARS: [(&str, RGBColor); 3] = [
    ("dx", RGBColor(30, 90, 170)),
    ("cuBLASDx 0.8, hand-written store", RGBColor(120, 120, 120)),
    ("cuBLASDx 0.8, its own store", RGBColor(195, 195, 195)),
];
/// On the x axis, the groups of bars are 1 apart.
const BAR_WIDTH: f64 = 0.27;

#[derive(Parser)]
struct Options {
    csv: PathBuf,
    gpu: String,
    picture: PathBuf,
}

/// The rate of each of the bars for the size `n`, in TFLOP/s.
fn rates(csv: &str, n: usize) -> Result<[f64; 3]> {
    let rate = |store: &str, column: usize| {
        let case = format!("pipeline bf16 {n}x{n}x{n} {store} store");
        let mut rows = csv.lines().map(|line| Vec::from_iter(line.split(',')));
        let row = rows
            .find(|row| row.len() > 5 && row[1] == case)
            .with_context(|| format!("the CSV file has no case {case:?}"))?;
        let rate = row[column].parse().ok().filter(|rate: &f64| rate.is_finite() && *rate > 0.0);
        rate.with_context(|| format!("the case {case:?} has the rate {:?}", row[column]))
    };
    Ok([rate("staged", 3)?, rate("staged", 5)?, rate("library", 5)?])
}

fn main() -> Result<()> {
    let Options { csv, gpu, picture } = Options::parse();
    let csv = std::fs::read_to_string(&csv).with_context(|| format!("cannot read {}", csv.display()))?;
    let rates = SIZES.into_iter().map(|n| rates(&csv, n)).collect::<Result<Vec<_>>>()?;
    let most = rates.iter().flatten().copied().fold(0.0, f64::max);

    let area = SVGBackend::new(&picture, (820, 420)).into_drawing_area();
    // An opaque background keeps the chart readable on a dark page.
    area.fill(&WHITE)?;
    let mut chart = ChartBuilder::on(&area)
        .caption(format!("A pipelined bf16 GEMM on one {gpu}"), (FONT.0, 22))
        .margin(15)
        .x_label_area_size(50)
        .y_label_area_size(65)
        .build_cartesian_2d(-0.5..SIZES.len() as f64 - 0.5, 0.0..1.4 * most)?;
    chart
        .configure_mesh()
        .disable_mesh()
        .x_labels(SIZES.len() + 1)
        .x_label_formatter(&|x| SIZES.get(x.round() as usize).map(usize::to_string).unwrap_or_default())
        .y_labels(6)
        .y_label_formatter(&|rate| format!("{rate:.0}"))
        .x_desc("M = N = K")
        .y_desc("TFLOP/s")
        .label_style(FONT)
        .draw()?;
    let above = TextStyle::from(FONT).pos(Pos::new(HPos::Center, VPos::Bottom));
    for (bar, (name, colour)) in BARS.into_iter().enumerate() {
        let middle = |size: usize| size as f64 + BAR_WIDTH * (bar as f64 - 1.0);
        let tops = || rates.iter().enumerate().map(|(size, rates)| (middle(size), rates[bar]));
        let corners = |(x, rate)| [(x - BAR_WIDTH / 2.0, 0.0), (x + BAR_WIDTH / 2.0, rate)];
        chart
            .draw_series(tops().map(|top| Rectangle::new(corners(top), colour.filled())))?
            .label(name)
            .legend(move |(x, y)| Rectangle::new([(x, y - 6), (x + 18, y + 6)], colour.filled()));
        chart.draw_series(
            tops().map(|top| EmptyElement::at(top) + Text::new(format!("{:.0}", top.1), (0, -2), above.clone())),
        )?;
    }
    chart.configure_series_labels().position(SeriesLabelPosition::UpperLeft).label_font(FONT).draw()?;
    area.present().with_context(|| format!("cannot write {}", picture.display()))
}
