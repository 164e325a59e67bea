//! The banks of shared memory in which the elements of each layout lie.

use super::canvas::{COLOURS, COLUMN_WIDTH, COLUMNS, Canvas, Style};
use crate::analysis::{Analysis, Tile};
use dx::Role;

const BANK_BYTES: usize = 4;
/// The bytes that span all 32 banks once. Only this much of each row or column is drawn.
const TURN_BYTES: usize = 128;
/// The bytes of the widest load. Each such chunk of banks has its own colour.
const CHUNK_BYTES: usize = 16;
const LINE_HEIGHT: f64 = 17.0;
/// The space for the labels of the rows or columns.
const GUTTER: f64 = 44.0;

pub fn draw(canvas: &mut Canvas, analysis: &Analysis, lines: usize) {
    canvas.line(Style::Heading, "Layouts and their banks");
    canvas.line(
        Style::Note,
        "A box is up to 16 bytes of adjacent elements, and names their banks (0 to 31). Boxes of one colour share \
         banks, and conflict if they are read together.",
    );
    canvas.top += 28.0;
    for (api, left) in analysis.apis().into_iter().zip(COLUMNS) {
        canvas.text([left, canvas.top], Style::Label, &format!("{} layouts: {}", api.layouts, api.instruction));
    }
    for role in Role::ALL {
        let plain = &analysis.shared_api.tiles[role as usize];
        let suggested = Tile { layout: analysis.plan.suggested_layout(role), fractals: None, start: 0, ..*plain };
        let suggested = analysis.register_api.tiles.get(role as usize).unwrap_or(&suggested);
        let mut bottom = canvas.top;
        for ((kind, tile), left) in
            [("suggested", suggested), (analysis.shared_api.layouts, plain)].into_iter().zip(COLUMNS)
        {
            canvas.group(&format!("{kind}-{}", role.name()), |canvas| {
                bottom = bottom.max(panel(canvas, left, tile, lines))
            });
        }
        canvas.top = bottom;
    }
}

/// Draws a tile with its contiguous direction horizontal, and returns the y of its lower edge.
fn panel(canvas: &mut Canvas, left: f64, tile: &Tile, lines: usize) -> f64 {
    let by_lines = if tile.layout.order().inner_axis() == 1 { tile.layout } else { tile.layout.transposed() };
    let size = tile.element.size();
    let (lines, length) = (lines.min(by_lines.rows()), by_lines.cols().min(TURN_BYTES / size));
    canvas.text([left, canvas.top + 24.0], Style::Note, &format!("{}: {}", tile.role.name(), tile.summary()));
    if lines < by_lines.rows() || length < by_lines.cols() {
        let [rows, cols] = if tile.order() == "row" { [lines, length] } else { [length, lines] };
        canvas.text([left + COLUMN_WIDTH, canvas.top + 24.0], Style::End, &format!("the first {rows} x {cols}"));
    }

    let (left, top, pitch) =
        (left + GUTTER, canvas.top + 44.0, (COLUMN_WIDTH - GUTTER) / length.max(CHUNK_BYTES * 2 / size) as f64);
    for index in (0..length).step_by(CHUNK_BYTES / size) {
        canvas.text([left + index as f64 * pitch + 1.0, top - 4.0], Style::Tick, &index.to_string());
    }
    for line in 0..lines {
        let y = top + line as f64 * LINE_HEIGHT;
        canvas.text([left - 5.0, y + 12.0], Style::End, &format!("{} {line}", tile.order()));
        let addresses: Vec<_> = (0..length).map(|index| tile.start + by_lines.offset(line, index) * size).collect();
        let mut x = left;
        for run in addresses.chunk_by(|&one, &next| next == one + size && !next.is_multiple_of(CHUNK_BYTES)) {
            let (start, width) = (run[0] % TURN_BYTES, run.len() as f64 * pitch);
            let (first, last) = (start / BANK_BYTES, (start + run.len() * size - 1) / BANK_BYTES);
            let label = if first == last { first.to_string() } else { format!("{first}-{last}") };
            canvas.cell([x, y], [width, LINE_HEIGHT], COLOURS[start / CHUNK_BYTES], &[label]);
            x += width;
        }
    }
    top + lines as f64 * LINE_HEIGHT
}
