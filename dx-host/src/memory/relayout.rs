//! Copies a matrix in host memory from one layout to another.

use super::buffer::require_len;
use crate::Result;
use dx_core::Element;
use dx_layout::Layout;

/// If the orders differ, the copy works in squares of this side, which stay in the cache.
const SQUARE: usize = 32;

/// `repeat` runs of `length` adjacent elements. Each array is `[source, destination]`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Run {
    starts: [usize; 2],
    length: usize,
    repeat: usize,
    strides: [usize; 2],
}

/// Copies the matrix that `from` holds into `to`, in the longest runs that both layouts allow.
///
/// The padding of fractals becomes zero. Other gaps keep their values.
///
/// ```
/// # mod dx { pub use {dx_host::*, dx_layout::{Fractals, Layout}}; }
/// use dx::{Fractals, Layout};
///
/// let (mut stored, layout) = ([9; 8], Layout::fractal(2, 3, Fractals::nZ.of_shape(2, 2)));
/// dx::relayout(&[1, 2, 3, 4, 5, 6], Layout::row_major(2, 3), &mut stored, layout)?;
/// assert_eq!(stored, [1, 4, 2, 5, 3, 6, 0, 0]);
/// # Ok::<(), dx::Error>(())
/// ```
///
/// # Errors
/// If the shapes differ, a slice is shorter than its layout's cosize, or elements of `to_layout` overlap.
pub fn relayout<T: Element>(from: &[T], from_layout: Layout, to: &mut [T], to_layout: Layout) -> Result<()> {
    let [shape, to_shape] = [from_layout, to_layout].map(|layout| [layout.rows(), layout.cols()]);
    if shape != to_shape {
        return Err(crate::error::Error::CopyShapes { from: shape, to: to_shape });
    }
    require_len(from.len(), from_layout.cosize() as u128)?;
    require_len(to.len(), to_layout.cosize() as u128)?;
    if to_layout.overlaps() {
        let value = format!("{} x {}, with elements that overlap", shape[0], shape[1]);
        return Err(crate::error::Error::invalid(
            "the layout to copy to",
            value,
            "a place of its own for each element",
        ));
    }
    if shape.contains(&0) {
        return Ok(());
    }
    let padded = to_layout.padded();
    for (rows, cols) in [(shape[0]..padded.rows(), 0..padded.cols()), (0..padded.rows(), shape[1]..padded.cols())] {
        for row in rows.filter(|_| !cols.is_empty()) {
            cols.clone().for_each(|col| to[padded.offset(row, col)] = T::ZERO);
        }
    }
    for_each_run([from_layout, to_layout], |Run { starts, length, repeat, strides }| {
        for index in 0..repeat {
            let (source, target) = (starts[0] + index * strides[0], starts[1] + index * strides[1]);
            match length {
                1 => to[target] = from[source],
                _ => to[target..][..length].copy_from_slice(&from[source..][..length]),
            }
        }
    });
    Ok(())
}

/// Cuts the matrix into rectangles in which both layouts have plain strides.
fn for_each_run(layouts: [Layout; 2], mut visit: impl FnMut(Run)) {
    // Transpose both layouts if needed, so that the destination is row-major.
    let by_rows = layouts[1].order().inner_axis() == 1;
    let [from, to] = layouts.map(|layout| if by_rows { layout } else { layout.transposed() });
    let longest = if from.order() == to.order() { usize::MAX } else { SQUARE };
    let spans = |axis: usize| {
        let span = move |start: usize| {
            let even = from.even_span(axis, start).min(to.even_span(axis, start));
            (start < to.extent(axis)).then(|| (start, even.min(longest).min(to.extent(axis) - start)))
        };
        std::iter::successors(span(0), move |(start, count)| span(start + count))
    };
    for (row, rows) in spans(0) {
        for (col, cols) in spans(1) {
            let offsets = |row, col| [from.offset(row, col), to.offset(row, col)];
            let starts = offsets(row, col);
            let distance = |[source, target]: [usize; 2]| [source - starts[0], target - starts[1]];
            let down = distance(offsets(row + usize::from(rows > 1), col));
            let across = distance(offsets(row, col + usize::from(cols > 1)));
            match across {
                [1, 1] if down == [cols; 2] => visit(Run { starts, length: rows * cols, repeat: 1, strides: [0; 2] }),
                [1, 1] => visit(Run { starts, length: cols, repeat: rows, strides: down }),
                _ => (0..rows).for_each(|line| {
                    let starts = [starts[0] + line * down[0], starts[1] + line * down[1]];
                    visit(Run { starts, length: 1, repeat: cols, strides: across });
                }),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use dx_layout::{Fractals, Order, Swizzle};

    fn all_orders() -> [Fractals; 4] {
        [Fractals::zZ, Fractals::nZ, Fractals::zN, Fractals::nN]
    }

    #[test]
    fn the_four_orders_store_a_small_matrix() {
        let stored = all_orders().map(|fractals| {
            let (values, mut stored) = (Vec::from_iter(0..16), [-1; 16]);
            let layout = Layout::fractal(4, 4, fractals.of_shape(2, 2));
            relayout(&values, Layout::row_major(4, 4), &mut stored, layout).map(|()| stored).unwrap()
        });
        assert_eq!(stored[0], [0, 1, 4, 5, 2, 3, 6, 7, 8, 9, 12, 13, 10, 11, 14, 15]);
        assert_eq!(stored[1], [0, 4, 1, 5, 2, 6, 3, 7, 8, 12, 9, 13, 10, 14, 11, 15]);
        assert_eq!(stored[2], [0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15]);
        assert_eq!(stored[3], [0, 4, 1, 5, 8, 12, 9, 13, 2, 6, 3, 7, 10, 14, 11, 15]);
    }

    #[test]
    fn runs_are_as_wide_as_both_sides_allow() {
        let widest = |from, to| {
            let mut widest = (0, 0);
            for_each_run([from, to], |run| widest = widest.max((run.length, run.repeat)));
            widest
        };
        let [z_z, n_z, z_n, _] = all_orders().map(|fractals| Layout::fractal(64, 48, fractals));
        assert_eq!(widest(Layout::row_major(64, 48), z_z), (16, 16));
        assert_eq!(widest(z_n, z_z), (256, 1));
        assert_eq!(widest(n_z, Layout::col_major(64, 48)), (16, 16));
        assert_eq!(widest(n_z, z_z), (1, 16));
        assert_eq!(widest(Layout::col_major(64, 48), Layout::col_major(64, 48).with_ld(70)), (64, 48));
    }

    #[test]
    fn any_layout_goes_to_any_other_with_zero_padding() {
        for (rows, cols) in [(0, 5), (1, 1), (1, 37), (35, 1), (37, 70)] {
            let shapes = [(16, 16), (1, 1), (3, 5), (1, 8), (64, 2)];
            let fractal = |(down, across)| all_orders().map(|f| Layout::fractal(rows, cols, f.of_shape(down, across)));
            let mut layouts = Vec::from_iter(shapes.into_iter().flat_map(fractal).map(|layout| (layout, 0)));
            layouts.push((Layout::strided(rows, cols, Order::ColMajor, rows + 3).unwrap(), -1));
            layouts.push((Layout::row_major(rows, cols).swizzled(Swizzle::new(2, 1, 3)), -1));
            let laid_out = |layout: Layout, gap: i32| {
                let mut values = vec![gap; layout.cosize()];
                (0..rows * cols).for_each(|index| values[layout.offset(index / cols, index % cols)] = index as i32 + 1);
                values
            };
            for (&(from, _), &(to, gap)) in layouts.iter().flat_map(|from| layouts.iter().map(move |to| (from, to))) {
                let mut found = vec![-1; to.cosize()];
                relayout(&laid_out(from, -2), from, &mut found, to).unwrap();
                assert_eq!(found, laid_out(to, gap), "{from:?} to {to:?}");
            }
        }
    }

    #[test]
    fn wrong_sizes_are_refused() {
        let (square, fractal) = (Layout::row_major(2, 2), Layout::fractal(2, 2, Fractals::zZ));
        let message = |to_layout| relayout(&[1; 4], square, &mut [0; 4], to_layout).unwrap_err().to_string();
        assert_eq!(message(fractal), "the buffer is too short: it has 4 elements, but 256 are needed");
        assert_eq!(message(Layout::row_major(1, 4)), "a 2 x 2 matrix cannot be copied to a 1 x 4 matrix");
    }
}
