//! A caller's tensor, as DLPack describes it.

use crate::dtype::name_of;
use dlpark::DlpackFlags;
use dlpark::ffi::{DLDataType, DLDeviceType};
use dlpark::python::{ImportRequest, ImportedDlpack};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use std::fmt;
use std::sync::Arc;

/// One for each dimension. To allocate them would slow a call.
pub type Lengths = smallvec::SmallVec<[usize; 3]>;

pub struct Tensor {
    pub dtype: DLDataType,
    /// `None` for host memory.
    pub gpu: Option<usize>,
    pub address: u64,
    pub shape: Lengths,
    /// In elements.
    pub strides: Lengths,
    /// It keeps the memory alive.
    pub owner: Arc<ImportedDlpack>,
}

fn refusal(reason: impl ToString) -> PyErr {
    PyValueError::new_err(reason.to_string())
}

impl Tensor {
    pub fn new(capsule: &Bound<PyAny>, writes: bool) -> PyResult<Self> {
        let owner = Arc::new(ImportRequest::new(capsule.as_borrowed())?.import(None, None)?);
        if writes && owner.flags().contains(DlpackFlags::READ_ONLY) {
            return Err(refusal("it is read-only, and the function writes it"));
        }
        let tensor = owner.validate().map_err(refusal)?;
        let gpu = match tensor.device().device_type {
            DLDeviceType::CPU | DLDeviceType::CUDAHOST => None,
            DLDeviceType::CUDA | DLDeviceType::CUDAMANAGED => Some(tensor.device().device_id as usize),
            other => return Err(refusal(format!("it lies on DLPack's device {}, not the host or CUDA", other.0))),
        };
        let is_empty = tensor.num_elements() == 0;
        if tensor.data_ptr().is_null() && !is_empty {
            return Err(refusal("it has no memory of its own, as is so for a fake or a distributed tensor"));
        }
        let shape = Lengths::from_iter(tensor.shape().iter().map(|&extent| extent as usize));
        let given = tensor.strides_or_compact().map_err(refusal)?;
        let stride = |axis: usize| match is_empty || shape[axis] == 1 {
            // Libraries put arbitrary values in a stride that is never used.
            true => Ok(shape[axis + 1..].iter().product()),
            false => usize::try_from(given[axis])
                .map_err(|_| refusal(format!("its strides are {given:?}, and none may be negative, so pass a copy"))),
        };
        let strides = (0..shape.len()).map(stride).collect::<PyResult<_>>()?;
        let address = if is_empty { 0 } else { tensor.data_ptr().expose_provenance() as u64 + tensor.byte_offset() };
        Ok(Self { dtype: tensor.dtype(), gpu, address, shape, strides, owner: owner.clone() })
    }

    pub fn element_bytes(&self) -> usize {
        usize::from(self.dtype.bits).div_ceil(8)
    }

    /// The number of elements that the tensor spans in memory, from its first to its last.
    pub fn reach(&self) -> usize {
        if self.shape.contains(&0) { 0 } else { self.reach_along(|_| true) }
    }

    /// The span along only those axes for whose stride in bytes `counts` returns true.
    fn reach_along(&self, counts: impl Fn(usize) -> bool) -> usize {
        let axes = self.shape.iter().zip(&self.strides).filter(|(_, stride)| counts(*stride * self.element_bytes()));
        axes.map(|(extent, stride)| (extent - 1).saturating_mul(*stride)).fold(1, usize::saturating_add)
    }

    /// False if one ends before the other starts, or if they interleave as two ranges of a matrix's columns do.
    pub fn may_overlap(&self, other: &Self) -> bool {
        let (first, second) = if self.address <= other.address { (self, other) } else { (other, self) };
        let distance = (second.address - first.address) as usize;
        if second.reach() == 0 || first.reach().saturating_mul(first.element_bytes()) <= distance {
            return false;
        }
        let take_turns = |period: usize| {
            let width = |tensor: &Self| {
                tensor.reach_along(|stride| !stride.is_multiple_of(period)).saturating_mul(tensor.element_bytes())
            };
            period > 0 && width(first) <= distance % period && width(second) <= period - distance % period
        };
        ![first, second].iter().any(|one| one.strides.iter().any(|stride| take_turns(stride * one.element_bytes())))
    }
}

impl fmt::Display for Tensor {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} of shape {:?} with strides {:?} on ", name_of(self.dtype), self.shape, self.strides)?;
        match self.gpu {
            Some(gpu) => write!(f, "GPU {gpu}"),
            None => write!(f, "the host"),
        }
    }
}
