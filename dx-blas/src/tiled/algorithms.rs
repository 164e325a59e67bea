//! Cuts calls into tasks. Three algorithms serve all routines, types, sides and transposes.

use super::task::{ONE, Operand, Operation, Scale, Task, ZERO};
use super::view::{View, pieces};
use std::ops::Range;

type Piece = Range<usize>;

#[derive(Clone, Debug)]
pub enum Algorithm {
    /// `output = beta output + alpha a b + ...`, in which each `a` may be mirrored, and the output a triangle.
    Sum { products: Vec<(Scale, Operand, View)>, beta: Scale },
    /// `output = alpha a output`, for a triangular `a`.
    Multiply { alpha: Scale, a: Operand },
    /// `output = alpha inverse(a) output`, for a triangular `a`.
    Solve { alpha: Scale, a: Operand },
}

/// A call whose arguments were checked.
#[derive(Clone, Debug)]
pub struct Call {
    pub routine: &'static str,
    pub algorithm: Algorithm,
    pub output: Operand,
}

impl Operand {
    /// The operand's submatrix, or `None` if that lies in a missing triangle that is not mirrored. Unless the operand
    /// is full, its rows and columns must be cut at the same places.
    fn piece(self, rows: &Piece, cols: &Piece) -> Option<Self> {
        let Self { view, structure } = self;
        match if rows.start > cols.start { structure.has_lower } else { structure.has_upper } {
            _ if rows == cols => Some(Self { view: view.part(rows, cols), structure }),
            true => Some(Self::full(view.part(rows, cols))),
            false if structure.is_mirrored => {
                Some(Self::full(view.part(cols, rows).transposed().conjugated_if(structure.is_hermitian)))
            }
            false => None,
        }
    }

    fn is_full(self) -> bool {
        self.structure.has_lower && self.structure.has_upper
    }
}

/// Visits each (row, column, step). For each row and column the steps come in order, and within a step so do the rows.
///
/// The output is computed in blocks of at most `side` x `side` pieces. A block stays on the devices while the inputs
/// stream past once, so larger blocks need fewer copies but more memory.
fn sweep([rows, cols, steps]: [usize; 3], side: usize, mut visit: impl FnMut(usize, usize, usize)) {
    let blocks = |count: usize| {
        let parts = count.div_ceil(side);
        (0..parts).map(move |part| count * part / parts..count * (part + 1) / parts)
    };
    for across in blocks(cols) {
        for down in blocks(rows) {
            for step in 0..steps {
                down.clone().for_each(|row| across.clone().for_each(|col| visit(row, col, step)));
            }
        }
    }
}

impl Call {
    pub fn inputs(&self) -> Vec<(&'static str, View)> {
        match &self.algorithm {
            Algorithm::Sum { products, .. } => {
                products.iter().flat_map(|(_, a, b)| [("A", a.view), ("B", *b)]).collect()
            }
            Algorithm::Multiply { a, .. } | Algorithm::Solve { a, .. } => vec![("A", a.view)],
        }
    }

    /// The call's tasks, in an order that is correct if they run in sequence. The output is computed in blocks of about
    /// `side` x `side` tiles.
    pub fn tasks(&self, side: usize) -> Vec<Task> {
        let (output, mut tasks) = (self.output, Vec::new());
        let mut emit = |operation, output| tasks.push(Task { routine: self.routine, operation, output });
        match self.algorithm {
            _ if output.view.is_empty() => {}
            Algorithm::Sum { ref products, beta } => {
                let products = products.iter().filter(|(alpha, a, _)| *alpha != ZERO && !a.view.is_empty());
                sum(&Vec::from_iter(products.copied()), beta, output, side, &mut emit);
            }
            Algorithm::Multiply { alpha, .. } | Algorithm::Solve { alpha, .. } if alpha == ZERO => {
                sum(&[], ZERO, output, side, &mut emit);
            }
            Algorithm::Multiply { alpha, a } => multiply(alpha, a, output.view, side, &mut emit),
            Algorithm::Solve { alpha, a } => solve(alpha, a, output.view, side, &mut emit),
        }
        tasks
    }
}

type Emit<'a> = &'a mut dyn FnMut(Operation, Operand);

fn sum(products: &[(Scale, Operand, View)], beta: Scale, c: Operand, side: usize, emit: Emit) {
    if products.is_empty() && beta == ONE {
        return;
    }
    let (mut down, mut across, mut deep) = (vec![(c.view, 0)], vec![(c.view, 1)], Vec::new());
    for &(_, a, b) in products {
        down.push((a.view, 0));
        across.push((b, 1));
        deep.extend([(a.view, 1), (b, 0)]);
    }
    // For a triangle, both axes are cut at the same places, so that the pieces on its diagonal are square.
    if !c.is_full() {
        down.append(&mut across);
        across.clone_from(&down);
    }
    if products.iter().any(|(_, a, _)| !a.is_full()) {
        down.append(&mut deep);
        deep.clone_from(&down);
    }
    let (rows, cols) = (pieces(&down), pieces(&across));
    let steps = if products.is_empty() { Vec::new() } else { pieces(&deep) };
    sweep([rows.len(), cols.len(), steps.len().max(1)], side, |row, col, step| {
        let Some(output) = c.piece(&rows[row], &cols[col]) else { return };
        if products.is_empty() {
            emit(Operation::Scale { beta }, output);
        }
        for (index, &(alpha, a, b)) in products.iter().enumerate() {
            let a = a.piece(&rows[row], &steps[step]).expect("it is full or mirrored");
            let (b, beta) = (b.part(&steps[step], &cols[col]), if (step, index) == (0, 0) { beta } else { ONE });
            emit(Operation::Product { alpha, a, b: Operand::full(b), beta }, output);
        }
    });
}

/// The pieces of B's rows, which also cut both axes of A, and the pieces of B's columns.
fn triangular_pieces(a: Operand, b: View, is_upwards: bool) -> [Vec<Piece>; 2] {
    let mut rows = pieces(&[(a.view, 0), (a.view, 1), (b, 0)]);
    if is_upwards {
        rows.reverse();
    }
    [rows, pieces(&[(b, 1)])]
}

/// Starts at the triangle's longest row, so that a row of B is overwritten only once no other row needs it.
fn multiply(alpha: Scale, a: Operand, b: View, side: usize, emit: Emit) {
    let [rows, cols] = triangular_pieces(a, b, a.structure.has_lower);
    sweep([rows.len(), cols.len(), rows.len()], side, |row, col, step| {
        let of_b = |row: usize| Operand::full(b.part(&rows[row], &cols[col]));
        if let Some(a) = a.piece(&rows[row], &rows[step]) {
            emit(Operation::Product { alpha, a, b: of_b(step), beta: if row == step { ZERO } else { ONE } }, of_b(row));
        }
    });
}

/// Starts at the triangle's shortest row. The first step on each row of B also multiplies it by alpha.
fn solve(alpha: Scale, a: Operand, b: View, side: usize, emit: Emit) {
    let [rows, cols] = triangular_pieces(a, b, a.structure.has_upper);
    sweep([rows.len(), cols.len(), rows.len()], side, |row, col, step| {
        let of_b = |row: usize| Operand::full(b.part(&rows[row], &cols[col]));
        let scale = if step == 0 { alpha } else { ONE };
        match a.piece(&rows[row], &rows[step]) {
            Some(a) if row == step => emit(Operation::Solve { alpha: scale, a }, of_b(row)),
            Some(a) => emit(Operation::Product { alpha: -ONE, a, b: of_b(step), beta: scale }, of_b(row)),
            None => {}
        }
    });
}
