//! LU's look-ahead: divides the multiprocessors between factoring the next panel and updating the trailing matrix.
//!
//! The unit of time is one multiply-add on one multiprocessor of an H100.

use crate::kernels::solve::panel::PANEL_THREADS;

/// The time to find the pivot of one column, including that column's share of the launch overhead.
const COLUMN: f64 = 550_000.0;
/// A panel's products are thin, so each of their multiply-adds takes this many times as long.
const THIN_PRODUCTS: f64 = 3.5;
/// The width of the update's tiles.
const TILE: usize = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sharing {
    /// The multiprocessors that factor the panel.
    pub blocks: usize,
    /// The number of columns that the other multiprocessors update meanwhile.
    pub beside: usize,
}

/// Finds the fastest division for a panel of `rows` x `width` that has `cols` columns to its right. `parts` is the
/// number of real multiply-adds in one of the element type: 1, or 4 if it is complex.
pub fn share(sm_count: usize, [rows, width, cols]: [usize; 3], parts: usize) -> Sharing {
    let per_column = (rows * width * parts) as f64;
    let option = |blocks: usize| {
        let panel = width as f64 * (COLUMN + THIN_PRODUCTS * per_column / (2 * blocks) as f64);
        let beside = (panel * (sm_count - blocks) as f64 / per_column) as usize;
        // A few columns left over for a later launch would not fill the device, so take them now.
        let beside = if beside + 4 * TILE >= cols && blocks < sm_count { cols } else { beside / TILE * TILE };
        let first = panel.max(beside as f64 * per_column / (sm_count - blocks).max(1) as f64);
        (first + (cols - beside) as f64 * per_column / sm_count as f64, Sharing { blocks, beside })
    };
    let options = (rows.div_ceil(PANEL_THREADS).clamp(1, sm_count)..=sm_count).map(option);
    options.min_by(|left, right| left.0.total_cmp(&right.0)).map_or(Sharing { blocks: 1, beside: 0 }, |best| best.1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_panel_gets_more_of_the_device_as_the_update_shrinks() {
        let [early, late, last] = [15360, 3584, 0].map(|cols| share(132, [cols + 512, 512, cols], 1));
        assert!((31..66).contains(&early.blocks) && (2048..8192).contains(&early.beside), "{early:?}");
        assert!(late.blocks > early.blocks && late.beside == 3584, "{late:?}");
        assert_eq!(last, Sharing { blocks: 132, beside: 0 });
        assert_eq!(share(132, [1 << 20, 512, 4096], 4), Sharing { blocks: 132, beside: 0 });
    }
}
