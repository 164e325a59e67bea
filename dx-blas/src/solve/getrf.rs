//! Blocked LU with partial pivoting and look-ahead. Each step starts with a factored panel, and does the following:
//!
//! 1. apply the panel's row exchanges to the columns to its right, and solve for the block row of U;
//! 2. update the next panel, and start to factor that on a second stream;
//! 3. meanwhile update the rest of the trailing matrix, and apply the row exchanges to the columns to the left.

use super::look_ahead::{Sharing, share};
use super::solvable::Solvable;
use super::state::{State, Update};
use super::trsm::Diagonal;
use super::trsm::{Triangle, require_writable, solve};
use crate::kernels::solve::panel::PANEL_THREADS;
use crate::kernels::solve::rows::{Group, MAX_GROUP, TRACING_THREADS, trace_moves};
use crate::view::ViewMut;
use dx::{Device, Error, Fractals, Layout, Matrix, MemoryMut};
use std::ops::Range;

const FRACTAL_SIDE: usize = 16;

/// Where [`getrf_with`] keeps the trailing matrix, the part that is still to be factored, between its steps.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum LuMode {
    /// In a copy with a fractal layout, in which rows are cheaper to exchange. This needs memory for a second matrix,
    /// and falls back to `InPlace` if there is no room.
    #[default]
    Fractal,
    /// In the matrix itself.
    InPlace,
}

/// The settings of [`getrf_with`].
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct LuOptions {
    mode: LuMode,
    block_size: Option<usize>,
}

impl LuOptions {
    /// Sets where the trailing matrix is kept. The result has the same bits in every mode.
    pub fn with_mode(self, mode: LuMode) -> Self {
        Self { mode, ..self }
    }

    /// Sets the width of each panel, which must be a multiple of 16 from 16 to 512. The default is 512.
    pub fn with_block_size(self, columns: usize) -> Self {
        Self { block_size: Some(columns), ..self }
    }
}

/// What [`getrf`] finds besides the factors.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Pivoting {
    /// Step `i` exchanged row `i` with row `pivots[i]`. Rows count from 0 here, whereas LAPACK's count from 1.
    pub pivots: Vec<usize>,
    /// The index of the first zero on the diagonal of U, if A is singular. The factorisation is still completed, but
    /// the factors cannot be used to solve a system.
    pub first_zero: Option<usize>,
}

/// Factors an M x N matrix as `P A = L U` with partial pivoting, and waits for the result. U overwrites the upper
/// triangle of `a`, and L the part below the diagonal. The diagonal of L is all ones, and is not stored.
///
/// Each pivot is the first element with the largest `|re| + |im|`. The matrix may have any strides. It is fastest in
/// column-major order, with a leading dimension that is a multiple of 16 bytes.
///
/// ```
/// use dx::prelude::*;
/// use dx_blas::{Op, getrf, getrs};
///
/// let device = Device::best()?;
/// let mut a = Matrix::new(device.upload(&[1.0, 4.0, 3.0, 4.0])?, Layout::col_major(2, 2))?;
/// let mut b = Matrix::new(device.upload(&[7.0, 12.0])?, Layout::col_major(2, 1))?;
/// let found = getrf::<f64>(&mut a)?;
/// assert_eq!((&found.pivots[..], found.first_zero), (&[1, 1][..], None));
/// getrs(Op::Plain, &a, &found.pivots, &mut b)?;
/// assert_eq!(b.memory().to_vec()?, [1.0, 2.0]);
/// # Ok::<(), dx::Error>(())
/// ```
///
/// # Errors
/// If the matrix is stored in fractals, has elements that overlap or has a side longer than 2^30, or if the GPU is
/// older than sm_80. The matrix is then unchanged.
pub fn getrf<T: Solvable>(a: &mut Matrix<impl MemoryMut<Element = T>>) -> Result<Pivoting, Error> {
    getrf_with(LuOptions::default(), a)
}

/// Factors a matrix as [`getrf`] does, with the given options.
///
/// # Errors
/// Those of [`getrf`], or if the block size is not valid.
pub fn getrf_with<T: Solvable>(
    options: LuOptions,
    a: &mut Matrix<impl MemoryMut<Element = T>>,
) -> Result<Pivoting, Error> {
    factor(options, a.view_mut())
}

fn factor<T: Solvable>(options: LuOptions, a: ViewMut<T>) -> Result<Pivoting, Error> {
    let (device, width, (m, n)) = (a.device(), options.block_size.unwrap_or(MAX_GROUP), (a.rows(), a.cols()));
    if !(1..=MAX_GROUP).contains(&width) || !width.is_multiple_of(FRACTAL_SIDE) {
        let (name, value) = ("the block size of an LU", width.to_string());
        return Err(Error::invalid(name, value, "a multiple of 16 up to 512"));
    }
    require_writable("the layout of A", &a)?;
    let mut state = State::new(device, m.min(n))?;
    // With at most two panels, no update would ever store to the fractal copy.
    let mut fractals = match options.mode {
        LuMode::Fractal if m.min(n) > 2 * width => match device.temporary_matrix(Layout::fractal(m, n, Fractals::zN)) {
            Err(Error::OutOfMemory { .. }) => None,
            matrix => Some(matrix?),
        },
        _ => None,
    };
    let fractals = fractals.as_mut().map_or(a, Matrix::view_mut);
    let mut steps = Steps { a, fractals, width, main: device, state: &mut state };
    let side = if m.min(n) > width { device.fork()? } else { device.clone() };
    let result = steps.run(&side);
    device.wait(&side.record()?).and(result)?;
    let pivots = state.pivots.to_vec()?.into_iter().map(|row| row as usize).collect();
    let first_zero = state.first_zero.to_vec()?.pop().filter(|&step| step != u32::MAX).map(|step| step as usize);
    Ok(Pivoting { pivots, first_zero })
}

struct Steps<'a, T> {
    a: ViewMut<'a, T>,
    /// The copy that holds the trailing matrix, with the shape of A. If there is no copy, this is A itself.
    fractals: ViewMut<'a, T>,
    width: usize,
    main: &'a Device,
    state: &'a mut State,
}

impl<'a, T: Solvable> Steps<'a, T> {
    fn run(&mut self, side: &Device) -> Result<(), Error> {
        let (m, n, main, sm_count) = (self.a.rows(), self.a.cols(), self.main, self.main.sm_count());
        if m.min(n) == 0 {
            return Ok(());
        }
        let panel_at = |first: usize, width: usize| first..n.min(first + width);
        let first_panel = panel_at(0, self.width);
        self.factor_part(main, sm_count, &first_panel, first_panel.clone())?;
        for first in (0..m.min(n)).step_by(self.width) {
            let panel = panel_at(first, self.width);
            let (top, next) = (first..panel.end.min(m), panel_at(panel.end, self.width));
            let State { pivots, outer_moves, .. } = &mut *self.state;
            let blocks = top.len().div_ceil(TRACING_THREADS);
            trace_moves::on(main)?.enqueue(blocks, (&*pivots, top.start, top.end, outer_moves))?;
            self.exchange(&top, self.trailing(first), panel.end..n)?;
            self.solve_block_row(main, &top, panel.end..n)?;
            if top.end == m || next.is_empty() {
                return self.exchange(&top, self.a, 0..first);
            }

            self.update(&top, next.clone(), m, sm_count)?;
            side.wait(&main.record()?)?;
            let parts = if T::TYPE.complex { 4 } else { 1 };
            let Sharing { blocks, beside } = share(sm_count, [m - top.end, next.len(), n - next.end], parts);
            self.update(&top, next.end..next.end + beside, next.end, sm_count - blocks)?;
            self.exchange(&top, self.a, 0..first)?;
            self.factor_part(side, blocks, &next, next.clone())?;
            main.wait(&side.record()?)?;
            self.update(&top, next.end + beside..n, next.end, sm_count)?;
        }
        Ok(())
    }

    /// The matrix that holds the trailing matrix for the step whose panel starts at column `first`.
    fn trailing(&self, first: usize) -> ViewMut<'a, T> {
        if first > 0 { self.fractals } else { self.a }
    }

    /// Factors the columns `part` of `panel`, from the diagonal down, by recursive halving.
    fn factor_part(
        &mut self,
        stream: &Device,
        blocks: usize,
        panel: &Range<usize>,
        part: Range<usize>,
    ) -> Result<(), Error> {
        let (m, first, launches) = (self.a.rows(), part.start, T::LAUNCHES);
        if part.len() <= launches.width {
            let (columns, count) = (self.a.submatrix(first..m, part.clone())?, part.len().min(m - first));
            (launches.factor_columns)(
                stream,
                blocks.min((m - first).div_ceil(PANEL_THREADS)),
                columns,
                first,
                self.state,
            )?;
            let whole = self.a.submatrix(0..m, panel.clone())?;
            let group = Group { first: first as u32, count: count as u32, border: u32::MAX, is_undone: false };
            return (launches.move_rows)(stream, [whole; 2], &self.state.inner_moves, group);
        }
        let middle = first + part.len().div_ceil(2).next_multiple_of(launches.width);
        let (left, right) = (first..middle, middle..part.end);
        self.factor_part(stream, blocks, panel, left.clone())?;
        self.solve_block_row(stream, &(first..middle.min(m)), right.clone())?;
        if middle >= m {
            return Ok(());
        }
        let (below, above) = (self.a.submatrix(middle..m, left.clone())?, self.a.submatrix(left, right.clone())?);
        let update = Update::in_place(below.view(), above.view(), self.a.submatrix(middle..m, right.clone())?);
        (launches.subtract_product)(stream, Update { max_blocks: blocks, ..update })?;
        self.factor_part(stream, blocks, panel, right)
    }

    /// Applies the exchanges of the rows `top` to the columns `cols`. The rows after `top` are stored in `below`.
    fn exchange(&self, top: &Range<usize>, below: ViewMut<T>, cols: Range<usize>) -> Result<(), Error> {
        let rows = 0..self.a.rows();
        let matrices = [self.a.submatrix(rows.clone(), cols.clone())?, below.submatrix(rows, cols)?];
        let group =
            Group { first: top.start as u32, count: top.len() as u32, border: top.end as u32, is_undone: false };
        (T::LAUNCHES.move_rows)(self.main, matrices, &self.state.outer_moves, group)
    }

    fn solve_block_row(&self, stream: &Device, top: &Range<usize>, cols: Range<usize>) -> Result<(), Error> {
        let triangle = self.a.submatrix(top.clone(), top.clone())?;
        solve(stream, (Triangle::Lower, Diagonal::Unit), triangle.view(), self.a.submatrix(top.clone(), cols)?)
    }

    /// Updates the columns `cols` of the trailing matrix, below the rows `top`. Rows before `border` are stored to A,
    /// and the others to `fractals`.
    fn update(&self, top: &Range<usize>, cols: Range<usize>, border: usize, max_blocks: usize) -> Result<(), Error> {
        if cols.is_empty() {
            return Ok(());
        }
        let rows = top.end..self.a.rows();
        let part = |matrix: ViewMut<'a, T>| matrix.submatrix(rows.clone(), cols.clone());
        let (left, above) =
            (self.a.submatrix(rows.clone(), top.clone())?, self.a.submatrix(top.clone(), cols.clone())?);
        let update = Update {
            a: left.view(),
            b: above.view(),
            from: part(self.trailing(top.start))?,
            border: border - top.end,
            upper: part(self.a)?,
            lower: part(self.fractals)?,
            max_blocks,
        };
        (T::LAUNCHES.subtract_product)(self.main, update)
    }
}
