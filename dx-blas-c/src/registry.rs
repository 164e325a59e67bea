//! The matrices that a program has registered for asynchronous calls.

use crate::arguments::{Handle, OpenScope};
use anyhow::{Context, Result, ensure};
use dx_blas::tiled::{Number, Part};
use std::any::Any;
use std::collections::BTreeMap;

/// The registered matrices, by the address of their first element. No two overlap.
pub type Registry = BTreeMap<usize, Registered>;

pub struct Registered {
    pub handle: Box<dyn AnyHandle>,
    pub element: dx::ElementType,
    pub ld: usize,
    pub end: usize,
}

#[derive(Clone, Copy)]
pub enum Action {
    Pin,
    MakeCoherent(Part),
    Acquire(Part),
    Release,
}

pub trait AnyHandle: Any + Send {
    fn act(&self, scope: &mut OpenScope, action: Action, start: [usize; 2], shape: [usize; 2]) -> Result<()>;
}

pub fn part_of<T>(handle: Handle<T>, [row, col]: [usize; 2], [rows, cols]: [usize; 2]) -> Result<Handle<T>> {
    Ok(handle.submatrix(row..row + rows, col..col + cols)?)
}

impl<T: Number> AnyHandle for Handle<T> {
    fn act(&self, scope: &mut OpenScope, action: Action, start: [usize; 2], shape: [usize; 2]) -> Result<()> {
        let matrix = part_of(*self, start, shape)?;
        Ok(match action {
            Action::Pin => scope.pin(matrix),
            Action::MakeCoherent(part) => scope.make_coherent(matrix, part),
            Action::Acquire(part) => scope.columns_mut(matrix, part).map(drop),
            Action::Release => scope.release(matrix),
        }?)
    }
}

/// Finds the matrix that holds `address`. Returns its first address, the matrix, and the element's row and column.
pub fn find(registry: &Registry, address: usize) -> Result<(usize, &Registered, [usize; 2])> {
    let found = registry.range(..=address).next_back().filter(|(_, matrix)| address < matrix.end);
    let (&first, matrix) = found.with_context(|| format!("{address:#x} lies in no registered matrix"))?;
    let (bytes, size) = (address - first, matrix.element.size());
    ensure!(bytes.is_multiple_of(size), "{address:#x} lies inside an element of {size} bytes");
    Ok((first, matrix, [bytes / size % matrix.ld, bytes / size / matrix.ld]))
}
