//! The study's two pictures.

use crate::page::{Rates, SIZES};
use anyhow::Result;
use ladder::rungs::RUNGS;
use plotters::prelude::*;
use std::collections::BTreeSet;
use std::path::Path;

const FONT: (&str, i32) = ("sans-serif", 17);
const COLOURS: [RGBColor; 2] = [RGBColor(150, 190, 230), RGBColor(30, 90, 170)];

pub fn rates(file: &Path, rates: &[Rates]) -> Result<()> {
    let area = SVGBackend::new(file, (820, 440)).into_drawing_area();
    area.fill(&WHITE)?;
    let (least, count) = (0.2, RUNGS.len() as f64);
    let mut chart = ChartBuilder::on(&area)
        .margin(15)
        .x_label_area_size(45)
        .y_label_area_size(170)
        .build_cartesian_2d((least..1500.0).log_scale(), -count + 0.5..0.5)?;
    let name = |y: &f64| {
        RUNGS
            .get(y.abs().round() as usize)
            .map(|rung| format!("{}, {}", rung.name, rung.precision()))
            .unwrap_or_default()
    };
    chart
        .configure_mesh()
        .disable_y_mesh()
        .y_labels(RUNGS.len() + 1)
        .y_label_formatter(&name)
        .x_label_formatter(&|rate| format!("{rate}"))
        .x_desc("TFLOP/s; the marks are cuBLASLt's")
        .label_style(FONT)
        .draw()?;
    for (size, colour) in COLOURS.into_iter().enumerate() {
        let rows = || {
            rates.iter().enumerate().map(move |(rung, rates)| (0.38 * (1.0 - size as f64) - rung as f64, rates[size]))
        };
        chart
            .draw_series(
                rows().map(|(top, [ours, _])| Rectangle::new([(least, top), (ours, top - 0.38)], colour.filled())),
            )?
            .label(format!("n = {}", SIZES[size]))
            .legend(move |(x, y)| Rectangle::new([(x, y - 5), (x + 15, y + 5)], colour.filled()));
        chart.draw_series(rows().map(|(top, [_, theirs])| {
            PathElement::new([(theirs, top), (theirs, top - 0.38)], BLACK.stroke_width(2))
        }))?;
    }
    chart
        .configure_series_labels()
        .position(SeriesLabelPosition::UpperRight)
        .background_style(WHITE)
        .label_font(FONT)
        .draw()?;
    Ok(area.present()?)
}

/// What the first warp of rung 1 touches in one step of K, in the corner of each matrix.
pub fn patterns(file: &Path) -> Result<()> {
    const CELL: i32 = 6;
    const SIDE: i32 = 32 * CELL;
    const SECTOR: i32 = 8;
    let (area, k) = (SVGBackend::new(file, (700, 540)).into_drawing_area(), 11);
    area.fill(&WHITE)?;
    for (is_coalesced, top, title) in [
        (false, 35, "Uncoalesced: the lanes differ in their row"),
        (true, 300, "Coalesced: they differ in their column"),
    ] {
        area.draw(&Text::new(title, (20, top - 25), FONT))?;
        for (matrix, left) in [("A", 20), ("B", 250), ("C", 480)] {
            let own = (0..32).map(|lane| if is_coalesced { (0, lane) } else { (lane, 0) });
            let elements = BTreeSet::from_iter(
                own.map(|(row, col)| (if matrix == "B" { k } else { row }, if matrix == "A" { k } else { col })),
            );
            let sectors = BTreeSet::from_iter(elements.iter().map(|(row, col)| (*row, col / SECTOR * SECTOR)));
            let fill = |&(row, col): &(i32, i32), width: i32, colour: RGBColor| {
                let corner = (left + CELL * col, top + CELL * row);
                area.draw(&Rectangle::new(
                    [corner, (corner.0 + CELL * width - 1, corner.1 + CELL - 1)],
                    colour.filled(),
                ))
            };
            sectors.iter().try_for_each(|sector| fill(sector, SECTOR, COLOURS[0]))?;
            elements.iter().try_for_each(|element| fill(element, 1, COLOURS[1]))?;
            area.draw(&Rectangle::new([(left - 1, top - 1), (left + SIDE, top + SIDE)], BLACK))?;
            area.draw(&Text::new(
                format!("{matrix}: {} used, {} moved", elements.len(), SECTOR as usize * sectors.len()),
                (left, top + SIDE + 8),
                FONT,
            ))?;
        }
    }
    Ok(area.present()?)
}
