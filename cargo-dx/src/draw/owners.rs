//! Which warp, thread and register holds each element of C.

use super::canvas::{COLOURS, COLUMN_WIDTH, COLUMNS, Canvas, Style};
use crate::analysis::Analysis;
use crate::plan;
use dx::WARP_SIZE;
use dx_core::{Split, Tiling};

/// The most rows and columns in the picture of warps, and in that of threads.
const WARP_CROP: usize = 256;
const THREAD_CROP: [usize; 2] = [16, 8];
const HEIGHT: f64 = 320.0;
/// The space for the row numbers.
const GUTTER: f64 = 44.0;

#[derive(Clone, Copy, Default)]
struct Owner {
    thread: usize,
    /// The element's index among the thread's values.
    slot: u32,
}

impl Owner {
    fn warp(self) -> usize {
        self.thread / WARP_SIZE
    }
}

/// For each row (or column) that a thread holds below `end`: its index within the thread's pass, and its index in C.
fn held(split: Split, origin: u32, end: usize) -> Vec<(u32, usize)> {
    let starts = (0..split.passes).map(|pass| origin + pass * split.pass_step()).take_while(|&at| (at as usize) < end);
    let from = |start| {
        let places = (0..split.count).map(move |index| (index, (start + split.value_offset(index)) as usize));
        places.take_while(|&(_, at)| at < end)
    };
    starts.flat_map(from).collect()
}

/// The owners of the first `height` x `width` elements.
fn owners(tiling: &Tiling, [height, width]: [usize; 2]) -> Vec<Vec<Owner>> {
    let (mut grid, Tiling([rows, cols])) = (vec![vec![Owner::default(); width]; height], *tiling);
    for thread in 0..tiling.warps() as usize * WARP_SIZE {
        let ([top, left], lane) = (tiling.warp_origin((thread / WARP_SIZE) as u32), (thread % WARP_SIZE) as u32);
        let own_cols = held(cols, left + cols.lane_offset(lane), width);
        for (own_row, row) in held(rows, top + rows.lane_offset(lane), height) {
            for &(own_col, col) in &own_cols {
                grid[row][col] = Owner { thread, slot: tiling.slot(own_row, own_col) };
            }
        }
    }
    grid
}

pub fn draw(canvas: &mut Canvas, analysis: &Analysis) {
    let api = if analysis.register_api.no_room.is_none() { &analysis.register_api } else { &analysis.shared_api };
    let [m, n, _] = analysis.size;
    let grid = owners(&api.tiling, [m, n].map(|extent| extent.min(WARP_CROP)));
    canvas.line(Style::Heading, "Who owns which element of C");
    canvas.line(Style::Note, &format!("In the {}: {}.", api.name, plan::tiling(api)));
    canvas.top += 28.0;
    let crops = [[WARP_CROP; 2], THREAD_CROP].map(|[rows, cols]| [rows.min(m), cols.min(n)]);
    for ((name, [rows, cols]), left) in ["by warp", "by thread (t) and its value (v)"].iter().zip(crops).zip(COLUMNS) {
        canvas.text([left, canvas.top], Style::Label, name);
        let part = if [rows, cols] == [m, n] { "all" } else { "the first" };
        canvas.text([left + COLUMN_WIDTH, canvas.top], Style::End, &format!("{part} {rows} x {cols}"));
    }
    canvas.top += 22.0;
    let mut height = 0.0_f64;
    canvas.group("warps", |canvas| height = warps(canvas, &grid));
    canvas.group("threads", |canvas| height = height.max(threads(canvas, &grid, crops[1])));
    canvas.top += height;
}

/// The start and the length of each run of elements that one warp owns.
fn runs(line: impl Iterator<Item = Owner>) -> Vec<(usize, usize)> {
    let line: Vec<_> = line.enumerate().collect();
    line.chunk_by(|(_, one), (_, next)| one.warp() == next.warp()).map(|run| (run[0].0, run.len())).collect()
}

/// Returns its height.
fn warps(canvas: &mut Canvas, grid: &[Vec<Owner>]) -> f64 {
    let (left, top) = (COLUMNS[0] + GUTTER, canvas.top);
    let down = (HEIGHT / grid.len() as f64).min(HEIGHT / THREAD_CROP[0] as f64);
    let across = (COLUMN_WIDTH - GUTTER) / grid[0].len().max(THREAD_CROP[1]) as f64;
    // Rows and columns are divided among warps independently, so the first column and row show all borders.
    let (bands, stretches) = (runs(grid.iter().map(|row| row[0])), runs(grid[0].iter().copied()));
    for &(row, _) in bands.iter().step_by((12.0 / (bands[0].1 as f64 * down)).ceil() as usize) {
        canvas.text([left - 5.0, top + row as f64 * down + 10.0], Style::End, &format!("row {row}"));
    }
    for &(col, _) in stretches.iter().step_by((26.0 / (stretches[0].1 as f64 * across)).ceil() as usize) {
        canvas.text([left + col as f64 * across + 1.0, top - 4.0], Style::Tick, &col.to_string());
    }
    for &(row, rows) in &bands {
        for &(col, cols) in &stretches {
            let (warp, corner) = (grid[row][col].warp(), [left + col as f64 * across, top + row as f64 * down]);
            // The colours shift after every eight warps, so that a grid that is 8 warps high does not get stripes.
            let (fill, labels) = (COLOURS[(warp + warp / 8 * 3) % 8], [format!("warp {warp}"), warp.to_string()]);
            canvas.cell(corner, [cols as f64 * across, rows as f64 * down], fill, &labels);
        }
    }
    grid.len() as f64 * down
}

/// Returns its height.
fn threads(canvas: &mut Canvas, grid: &[Vec<Owner>], [rows, cols]: [usize; 2]) -> f64 {
    let (left, top) = (COLUMNS[1] + GUTTER, canvas.top);
    let size @ [across, down] = [(COLUMN_WIDTH - GUTTER) / THREAD_CROP[1] as f64, HEIGHT / THREAD_CROP[0] as f64];
    for col in 0..cols {
        canvas.text([left + col as f64 * across + 1.0, top - 4.0], Style::Tick, &col.to_string());
    }
    for (row, owners) in grid[..rows].iter().enumerate() {
        let y = top + row as f64 * down;
        canvas.text([left - 5.0, y + 13.5], Style::End, &format!("row {row}"));
        for (col, Owner { thread, slot }) in owners[..cols].iter().enumerate() {
            let labels = [format!("t{thread} v{slot}"), format!("t{thread}")];
            canvas.cell([left + col as f64 * across, y], size, COLOURS[thread % 8], &labels);
        }
    }
    rows as f64 * down
}
