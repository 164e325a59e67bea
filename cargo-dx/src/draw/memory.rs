//! Where the tiles lie in a block's shared memory.

use super::canvas::{COLOURS, Canvas, GREY, MARGIN, Style, WIDTH};
use crate::analysis::{Analysis, Api};
use dx::RefusalKind;

const BAR_HEIGHT: f64 = 30.0;

pub fn draw(canvas: &mut Canvas, analysis: &Analysis) {
    let (products, limit) = (analysis.description.products_per_block(), analysis.architecture.shared_bytes);
    let each = if products > 1 { format!(" This is the first of {products} warps' share.") } else { String::new() };
    canvas.line(Style::Heading, "Shared memory");
    canvas.line(Style::Note, &format!("In bytes, of the {limit} that a block can have.{each}"));
    let end = |api: &Api| api.tiles.last().map_or(1, |tile| tile.end);
    let scale = (WIDTH - 2.0 * MARGIN) / end(&analysis.register_api).max(end(&analysis.shared_api)) as f64;
    for api in analysis.apis() {
        let room = match (analysis.occupancy(api), api.no_room.map(|refusal| refusal.kind())) {
            (Some(occupancy), _) => format!("blocks per SM: {}", occupancy.blocks()),
            (None, Some(RefusalKind::Registers)) => "C does not fit in the registers".into(),
            (None, _) => "that does not fit".into(),
        };
        canvas.top += 9.0;
        canvas
            .line(Style::Label, &format!("{}, {} layouts: {} bytes; {room}", api.name, api.layouts, api.shared_bytes));
        canvas.top += 7.0;
        canvas.group(&format!("{}-map", api.layouts), |canvas| {
            // Gaps for alignment stay grey.
            canvas.rect([MARGIN, canvas.top], [end(api) as f64 * scale, BAR_HEIGHT], GREY);
            for tile in &api.tiles {
                let (name, width) = (tile.role.name(), (tile.end - tile.start) as f64 * scale);
                let labels = [format!("{name}: {} .. {}", tile.start, tile.end), name.into()];
                let corner = [MARGIN + tile.start as f64 * scale, canvas.top];
                canvas.cell(corner, [width, BAR_HEIGHT], COLOURS[tile.role as usize], &labels);
            }
        });
        canvas.top += BAR_HEIGHT;
    }
}
