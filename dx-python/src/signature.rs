//! What an operator takes and returns, and whether a call's tensors suit that.

use crate::dtype::{dtype_of, name_of};
use crate::tensor::Tensor;
use dx::ElementType;

/// One instance of an operator.
pub struct Signature {
    pub name: &'static str,
    pub parameters: &'static [Parameter],
    /// How many tensors it returns.
    pub results: usize,
}

pub struct Parameter {
    pub name: &'static str,
    pub kind: Kind,
}

#[derive(Clone, Copy)]
pub enum Kind {
    Tensor {
        dimensions: usize,
        element: ElementType,
        writes: bool,
        is_optional: bool,
    },
    /// Not a tensor. It holds the type as the source spells it.
    Other(&'static str),
}

impl Parameter {
    pub fn writes(&self) -> bool {
        matches!(self.kind, Kind::Tensor { writes: true, .. })
    }

    pub(crate) fn takes_dtype_of(&self, tensor: &Tensor) -> bool {
        matches!(self.kind, Kind::Tensor { element, .. } if dtype_of(element) == tensor.dtype)
    }

    pub(crate) fn dtype(&self) -> Option<String> {
        if let Kind::Tensor { element, .. } = self.kind { Some(name_of(dtype_of(element))) } else { None }
    }

    /// The requirement that the tensor fails, if any, worded to follow "must". The dtype is already checked.
    pub(crate) fn objection(&self, tensor: &Tensor) -> Option<String> {
        let Kind::Tensor { dimensions, element, writes, .. } = self.kind else { return None };
        let excess = tensor.address % element.size() as u64;
        match (&tensor.shape[..], &tensor.strides[..]) {
            (shape, _) if shape.len() != dimensions => {
                Some(format!("have {dimensions} dimension{}", if dimensions == 1 { "" } else { "s" }))
            }
            _ if excess > 0 => Some(format!("start on a multiple of {} bytes, not {excess} past one", element.size())),
            (_, [stride]) if *stride != 1 => Some("be contiguous".into()),
            _ if writes && overlaps_itself(tensor) => Some("not overlap itself, because the function writes it".into()),
            _ => None,
        }
    }
}

/// The layout of a tensor's last two dimensions.
pub fn layout_of(tensor: &Tensor) -> dx::Layout {
    let axis = |from_end: usize| {
        let index = tensor.shape.len() - from_end;
        dx::Axis::new(tensor.shape[index], tensor.strides[index])
    };
    dx::Layout::new(axis(2), axis(1))
}

fn overlaps_itself(tensor: &Tensor) -> bool {
    match tensor.shape[..] {
        [_, _] => layout_of(tensor).overlaps(),
        [len, _, _] => layout_of(tensor).overlaps_in_batch(len, tensor.strides[0]),
        _ => false,
    }
}
