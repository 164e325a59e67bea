//! The Python library that a tensor comes from. `library.py` has what differs between them.

use crate::dtype::name_of;
use dlpark::ffi::DLDataType;
use pyo3::prelude::*;
use pyo3::sync::{MutexExt, PyOnceLock};
use pyo3::types::{PyDict, PyString, PyTuple};
use pyo3::{ffi::c_str, intern};
use std::collections::BTreeMap;
use std::ffi::CStr;
use std::sync::{Mutex, PoisonError};

/// Runs one of this crate's Python files, and returns its global `name`. The file is not added to `sys.modules`, where
/// it could clash with another wheel's version of it.
pub fn load(py: Python, source: &CStr, name: &str) -> PyResult<Py<PyAny>> {
    let globals = PyDict::new(py);
    globals.set_item("__name__", "dx_python")?;
    py.run(source, Some(&globals), None)?;
    Ok(globals.as_any().get_item(name)?.unbind())
}

#[derive(Clone)]
pub struct Library<'py>(pub Bound<'py, PyAny>);

impl<'py> Library<'py> {
    pub fn of(tensor: &Bound<'py, PyAny>) -> PyResult<Self> {
        static LIBRARY_OF: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
        let py = tensor.py();
        let library_of =
            LIBRARY_OF.get_or_try_init(py, || load(py, c_str!(include_str!("library.py")), "library_of"))?;
        library_of.bind(py).call1((tensor.get_type(),)).map(Self)
    }

    pub fn name(&self) -> PyResult<String> {
        self.0.getattr("name")?.extract()
    }

    pub fn orders_work(&self) -> PyResult<bool> {
        self.0.getattr(intern!(self.0.py(), "orders_work"))?.extract()
    }

    pub fn lend(&self, tensor: &Bound<'py, PyAny>, writes: bool, is_first: bool) -> PyResult<Bound<'py, PyAny>> {
        self.0.call_method1(intern!(self.0.py(), "lend"), (tensor, writes, is_first))
    }

    pub fn note_write(&self, tensor: &Bound<'py, PyAny>) -> PyResult<()> {
        self.0.call_method1(intern!(self.0.py(), "note_write"), (tensor,)).map(drop)
    }

    pub fn stream(&self, gpu: usize) -> PyResult<(usize, Py<PyAny>)> {
        self.0.call_method1(intern!(self.0.py(), "stream"), (gpu,))?.extract()
    }

    pub fn empty(
        &self,
        like: &Py<PyAny>,
        gpu: Option<usize>,
        shape: &[usize],
        dtype: DLDataType,
    ) -> PyResult<Option<(Py<PyAny>, u64)>> {
        // Python finds an attribute faster by a string that it has seen before.
        static NAMES: Mutex<BTreeMap<[u8; 2], Py<PyString>>> = Mutex::new(BTreeMap::new());
        let (py, key) = (self.0.py(), [dtype.code.0, dtype.bits]);
        let new = || PyString::intern(py, &name_of(dtype)).unbind();
        let name = NAMES
            .lock_py_attached(py)
            .unwrap_or_else(PoisonError::into_inner)
            .entry(key)
            .or_insert_with(new)
            .clone_ref(py);
        self.0.call_method1(intern!(py, "empty"), (like, gpu, PyTuple::new(py, shape)?, name))?.extract()
    }

    pub fn strided(
        &self,
        tensor: &Py<PyAny>,
        shape: &[usize],
        strides: &[usize],
        start: usize,
    ) -> PyResult<Bound<'py, PyAny>> {
        self.0.call_method1(intern!(self.0.py(), "strided"), (tensor, shape, strides, start))
    }
}
