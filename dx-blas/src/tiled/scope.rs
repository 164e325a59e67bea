//! Lends matrices to a context, and gets their results back.

use super::Result;
use super::algorithms::Call;
use super::context::Context;
use super::error::Error;
use super::matrix::{HostMatrix, Invariant};
use super::number::Number;
use super::part::Part;
use super::view::{Storage, View};
use std::collections::BTreeMap;
use std::marker::PhantomData;
use std::ptr::with_exposed_provenance_mut;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// The handle through which matrices are registered and routines are called, from [`Context::scope`]. It borrows
/// matrices that live for `'env`. The [module](super) has an example.
///
/// Once an allocation, a copy or a launch has failed, the remaining work is dropped and its results are lost. After
/// that, no matrix is coherent (up to date in host memory), and every call that waits returns that error, until all
/// matrices are released or the scope ends.
pub struct Scope<'scope, 'env> {
    context: &'scope Context,
    matrices: BTreeMap<u64, Storage>,
    lifetimes: PhantomData<(Invariant<'scope>, Invariant<'env>)>,
}

impl Context {
    /// Runs `calls`, then waits for them and writes every result back, also after an error or a panic.
    ///
    /// A matrix cannot be touched while it is borrowed:
    ///
    /// ```compile_fail,E0506
    /// let mut values = [1.0; 4];
    /// dx_blas::tiled::Context::new(Default::default())?.scope(|scope| {
    ///     scope.register(&values, 2, 2, 2)?;
    ///     values[0] = 2.0;
    ///     Ok(())
    /// })?;
    /// # Ok::<(), dx_blas::tiled::Error>(())
    /// ```
    ///
    /// # Errors
    /// The error that `calls` returns, or else that of an allocation, a copy or a launch that has failed.
    pub fn scope<'env, R>(
        &mut self,
        calls: impl for<'scope> FnOnce(&mut Scope<'scope, 'env>) -> Result<R>,
    ) -> Result<R> {
        let mut scope = Scope::new(self);
        let result = calls(&mut scope);
        let released = scope.release_all();
        result.and_then(|value| released.map(|()| value))
    }

    /// Opens a scope that lasts until it is dropped, for callers that cannot stay in a closure. It can borrow only
    /// `'static` data, so most matrices are registered with [`Scope::register_raw`].
    #[doc(hidden)]
    pub fn open_scope(&mut self) -> Scope<'_, 'static> {
        Scope::new(self)
    }
}

impl<'scope, 'env> Scope<'scope, 'env> {
    fn new(context: &'scope Context) -> Self {
        Self { context, matrices: BTreeMap::new(), lifetimes: PhantomData }
    }

    /// Returns the context, for its counters and timeline.
    pub fn context(&self) -> &'scope Context {
        self.context
    }

    /// Borrows a column-major matrix that calls only read. Its columns start `ld` elements apart.
    ///
    /// # Errors
    /// If `ld` is less than `rows`, or `values` is too short.
    pub fn register<T: Number>(
        &mut self,
        values: &'env [T],
        rows: usize,
        cols: usize,
        ld: usize,
    ) -> Result<HostMatrix<'scope, T>> {
        self.add(values.as_ptr(), values.len(), [rows, cols], ld, false)
    }

    /// Borrows a matrix as [`Self::register`] does, but calls may also write it.
    ///
    /// # Errors
    /// Those of [`Self::register`].
    pub fn register_mut<T: Number>(
        &mut self,
        values: &'env mut [T],
        rows: usize,
        cols: usize,
        ld: usize,
    ) -> Result<HostMatrix<'scope, T>> {
        self.add(values.as_mut_ptr(), values.len(), [rows, cols], ld, true)
    }

    /// Registers a writable matrix by its address. Use it where no slice can hold the matrix, because its columns are
    /// interleaved with those of another.
    ///
    /// # Errors
    /// If `ld` is less than `rows`, or the matrix would span more than `isize::MAX` bytes.
    ///
    /// # Safety
    /// Until the matrix is released, its elements must stay aligned, initialised and allocated. An element is in use
    /// from a call that reads or writes it until that call has been waited for, and while `columns` or `columns_mut`
    /// lends it. Nothing else may write an element that is in use. If a call or `columns_mut` writes the element, it
    /// must be writable, and nothing else may read it during that time either. The scope writes no other element.
    pub unsafe fn register_raw<T: Number>(
        &mut self,
        first: *mut T,
        rows: usize,
        cols: usize,
        ld: usize,
    ) -> Result<HostMatrix<'scope, T>> {
        self.add(first, isize::MAX as usize / size_of::<T>(), [rows, cols], ld, true)
    }

    fn add<T: Number>(
        &mut self,
        first: *const T,
        len: usize,
        shape @ [rows, cols]: [usize; 2],
        ld: usize,
        is_writable: bool,
    ) -> Result<HostMatrix<'scope, T>> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let needed = if shape.contains(&0) { 0 } else { (cols as u128 - 1) * ld as u128 + rows as u128 };
        if ld < rows {
            return Err(Error::LeadingDimension { ld, rows });
        }
        if needed > len as u128 {
            return Err(Error::SliceTooShort { rows, cols, ld, needed, len });
        }
        let (id, address) = (NEXT_ID.fetch_add(1, Relaxed), first.expose_provenance() as u64);
        // With one column or no elements, `ld` is unused and may be so large that a pitch in bytes would overflow.
        let ld = if needed > rows as u128 { ld } else { rows };
        let storage = Storage { id, address, shape, ld, element: T::TYPE, tile: self.context.tile_size(), is_writable };
        self.matrices.insert(id, storage);
        Ok(HostMatrix::new(View::whole(storage)))
    }

    fn known(&self, routine: &'static str, view: View) -> Result<View> {
        self.matrices.get(&view.storage.id).map(|_| view).ok_or(Error::NotRegistered { routine })
    }

    pub(super) fn submit(&mut self, call: Call) -> Result<()> {
        let (routine, output, inputs) = (call.routine, self.known(call.routine, call.output.view)?, call.inputs());
        for &(name, input) in &inputs {
            if self.known(routine, input)?.overlaps(output) {
                return Err(Error::Overlap { routine, name });
            }
        }
        if !output.storage.is_writable {
            return Err(Error::ReadOnly { routine });
        }
        if output.is_conjugated {
            return Err(Error::NotPlain { routine, how: "conjugated" });
        }
        // A triangular routine reads a second tile of its output.
        let of_a_task = [output, inputs[0].1, inputs.get(1).map_or(output, |input| input.1)];
        let needed = of_a_task.iter().map(|view| View::whole(view.storage).tile().bytes()).sum();
        let (tile, limit) = (self.context.tile_size(), self.context.cache_limit());
        if needed > limit {
            return Err(Error::CacheTooSmall { routine, tile, needed, limit });
        }
        self.context.runtime.tell(move |scheduler| scheduler.add_call(&call))
    }

    /// Starts to page-lock the whole registered matrix, until it is released. Its copies then run at the link's full
    /// speed, and overlap with other work. Locking takes longer than one copy, so it pays only for a matrix that is
    /// copied several times. Read-only memory is locked for reading, if the GPU supports that.
    ///
    /// # Errors
    /// If the matrix was released. If the system refuses to lock it, the next [`Self::sync`] returns that error, and no
    /// result is lost.
    pub fn pin<T: Number>(&mut self, matrix: HostMatrix<'scope, T>) -> Result<()> {
        let storage = self.known("pin", matrix.view)?.storage;
        self.context.runtime.tell(move |scheduler| scheduler.pin(storage))
    }

    /// Asks for a part of a matrix to be written back to the host, each tile as soon as the calls so far have finished
    /// writing it. The host has the values after the next [`Self::sync`], and the devices keep their copies.
    ///
    /// # Errors
    /// If the matrix was released.
    pub fn make_coherent<T: Number>(&mut self, matrix: HostMatrix<'scope, T>, part: Part) -> Result<()> {
        let view = self.known("make_coherent", matrix.view)?;
        self.context.runtime.tell(move |scheduler| scheduler.add_write_backs(view, part))
    }

    /// Returns whether host memory holds the results of all calls so far for this part of a matrix. This is tracked by
    /// whole tiles.
    pub fn is_coherent<T: Number>(&self, matrix: HostMatrix<'scope, T>, part: Part) -> bool {
        let ask = |view| self.context.runtime.ask(move |scheduler| scheduler.is_coherent(view, part));
        self.known("is_coherent", matrix.view).and_then(ask).unwrap_or(false)
    }

    /// Waits for all calls, and for all write-backs that were asked for.
    ///
    /// # Errors
    /// If an allocation, a copy or a launch has failed, or once if the system has refused a `pin`.
    pub fn sync(&mut self) -> Result<()> {
        self.context.runtime.ask_when_idle(|scheduler| scheduler.outcome())?
    }

    /// Waits for all work, and returns whether any element of the registered matrix may have changed in host memory. If
    /// none has, the old values are intact even after a failure.
    #[doc(hidden)]
    pub fn has_written_back<T: Number>(&mut self, matrix: HostMatrix<'scope, T>) -> bool {
        let id = matrix.view.storage.id;
        self.context.runtime.ask_when_idle(move |scheduler| scheduler.has_written_back(id)).unwrap_or(true)
    }

    /// Makes a part of a matrix coherent, waits as [`Self::sync`] does, and returns the part's elements in each column.
    ///
    /// # Errors
    /// Those of [`Self::sync`], or if the handle is transposed or conjugated.
    pub fn columns<T: Number>(
        &mut self,
        matrix: HostMatrix<'scope, T>,
        part: Part,
    ) -> Result<impl Iterator<Item = &[T]>> {
        let columns = self.coherent_columns("columns", matrix, part)?;
        // SAFETY: the scope has borrowed the elements. No work runs, and none can start while the slices borrow `self`.
        Ok(columns.map(|column| unsafe { &*column }))
    }

    /// Returns the columns as [`Self::columns`] does, for the host to change. The devices drop their copies of those
    /// tiles.
    ///
    /// # Errors
    /// Those of [`Self::columns`], or if the matrix is read-only.
    pub fn columns_mut<T: Number>(
        &mut self,
        matrix: HostMatrix<'scope, T>,
        part: Part,
    ) -> Result<impl Iterator<Item = &mut [T]>> {
        let (view, routine) = (matrix.view, "columns_mut");
        if !view.storage.is_writable {
            return Err(Error::ReadOnly { routine });
        }
        let columns = self.coherent_columns(routine, matrix, part)?;
        self.context.runtime.tell(move |scheduler| scheduler.invalidate(view, part))?;
        // SAFETY: as in `columns`. The borrow was mutable, and no two columns overlap.
        Ok(columns.map(|column| unsafe { &mut *column }))
    }

    fn coherent_columns<T: Number>(
        &mut self,
        routine: &'static str,
        matrix: HostMatrix<'scope, T>,
        part: Part,
    ) -> Result<impl Iterator<Item = *mut [T]> + use<T>> {
        let View { storage, start, shape, is_transposed, is_conjugated } = self.known(routine, matrix.view)?;
        if is_transposed || is_conjugated {
            return Err(Error::NotPlain { routine, how: "transposed or conjugated" });
        }
        self.make_coherent(matrix, part)?;
        self.sync()?;
        Ok((0..shape[1]).map(move |col| {
            let rows = part.rows(col, shape[0]);
            let first = match rows.is_empty() {
                true => std::ptr::dangling_mut(),
                false => {
                    with_exposed_provenance_mut(storage.address_of([start[0] + rows.start, start[1] + col]) as usize)
                }
            };
            std::ptr::slice_from_raw_parts_mut(first, rows.len())
        }))
    }

    /// Writes the whole registered matrix back, waits as [`Self::sync`] does, and stops using its memory.
    ///
    /// # Errors
    /// If the matrix was already released, or if an allocation, a copy or a launch has failed. The matrix is released
    /// even after such a failure.
    pub fn release<T: Number>(&mut self, matrix: HostMatrix<'scope, T>) -> Result<()> {
        let storage = self.known("release", matrix.view)?.storage;
        self.matrices.remove(&storage.id);
        self.hand_back(vec![storage])
    }

    pub(super) fn release_all(&mut self) -> Result<()> {
        let matrices = Vec::from_iter(std::mem::take(&mut self.matrices).into_values());
        if matrices.is_empty() { Ok(()) } else { self.hand_back(matrices) }
    }

    fn hand_back(&self, matrices: Vec<Storage>) -> Result<()> {
        let (runtime, is_last) = (&self.context.runtime, self.matrices.is_empty());
        let written = Vec::from_iter(matrices.iter().filter(|storage| storage.is_writable).copied().map(View::whole));
        runtime
            .tell(move |scheduler| written.into_iter().for_each(|view| scheduler.add_write_backs(view, Part::All)))?;
        runtime.ask_when_idle(move |scheduler| scheduler.release(&matrices, is_last))?
    }
}

impl Drop for Scope<'_, '_> {
    fn drop(&mut self) {
        let _ = self.release_all();
    }
}

impl std::fmt::Debug for Scope<'_, '_> {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.debug_struct("Scope").finish_non_exhaustive()
    }
}
