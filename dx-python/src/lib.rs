//! Makes host functions that launch dx's kernels callable from Python, on the tensors of PyTorch, CuPy, JAX and NumPy.
//!
//! `cargo dx new NAME --python` starts a project that uses this crate. [`macro@operators`] is its whole interface, and
//! `docs/python.md` in dx's repository is its manual.

#[cfg(panic = "abort")]
compile_error!("a panic would end the Python interpreter: remove `panic = \"abort\"` from the profile");

// Each module uses only those before it.
mod dtype;

mod library;

mod tensor;

#[allow(missing_docs)]
mod signature;

mod allocator;

mod streams;

#[allow(missing_docs)]
mod convert;

#[allow(missing_docs)]
mod call;

mod register;

/// Exports the functions of a `#[pymodule]` that are marked `#[operator]`, and adds the function `register`, which
/// registers one of them as a PyTorch operator. It must be placed above `#[pymodule]`.
///
/// An operator is an ordinary host function. Its tensors arrive with no copy:
///
/// | parameter | the caller passes |
/// | --- | --- |
/// | `&Buffer<T>` | a contiguous tensor with one dimension |
/// | `&Matrix<Buffer<T>>` | a tensor with two dimensions and any strides that are not negative |
/// | `&Batch<Buffer<T>>` | the same with three dimensions, of which the first counts the matrices |
/// | `&mut` of one of these | a tensor that the function may write, and that overlaps no other argument |
/// | `Option` of one of these | such a tensor, or `None` |
/// | any other type | what PyO3 converts to it |
///
/// The [`Device`](dx::Device) of each tensor enqueues in the caller's current stream, and allocates from the caller's
/// allocator. For tensors in host memory, that device is the CPU executor. The function runs with the GIL released.
///
/// It returns a `Result` whose error converts to `anyhow::Error`. The value is `()`, a buffer, matrix or batch that it
/// has allocated on that device, or a tuple of up to four of those. Each becomes a tensor of the caller's library.
///
/// A generic function lists its type arguments, as in `#[operator(instances = [<f16>, <bf16>])]`. A call runs the first
/// instance that matches the tensors' dtypes. `#[pyo3(signature = ..)]` gives parameters their defaults.
///
/// # Exceptions
/// A wrong dtype, or an object that is not a tensor, raises `TypeError`. Wrong dimensions, strides, alignment or
/// devices raise `ValueError`, as does an error that the function makes itself. A panic, a fault in a kernel or a
/// failure of the driver raises `RuntimeError`. Each message names the function and describes its tensors.
pub use dx_macros::operators;

/// Items that the macro's expansion uses. They are not part of the interface.
#[doc(hidden)]
pub mod __private {
    pub use crate::call::Call;
    pub use crate::convert::{Outcome, View};
    pub use crate::register::register;
    pub use crate::signature::{Kind, Parameter, Signature};
}
