"""What DLPack does not say about each library: its current stream, its allocator, and how it learns of a write."""

import functools
import math
from typing import Any

DLPACK_VERSION = (1, 0)

Shape = tuple[int, ...]


class NumPy:
    """Also the base class of the other libraries. Each library is imported only when one of its tensors arrives."""

    name = "NumPy"
    # Whether the library's own later work is ordered after a kernel in `stream`.
    orders_work = True

    def __init__(self) -> None:
        import numpy

        self.module: Any = numpy

    def lend(self, tensor: Any, writes: bool, is_first: bool) -> Any:
        """A DLPack capsule of the tensor, which is ready for work in `stream`. `is_first` marks a call's first one."""
        return tensor.__dlpack__(max_version=DLPACK_VERSION, copy=False)

    def note_write(self, tensor: Any) -> None:
        """Tells the library that a kernel may write the tensor."""

    def stream(self, gpu: int) -> tuple[int, object]:
        """The handle of the current stream, and an object that keeps the stream alive."""
        return 0, None

    def empty(self, like: Any, gpu: int | None, shape: Shape, dtype: str) -> tuple[Any, int] | None:
        """A new contiguous tensor on the device of `like` and its address, or None if the library has no such dtype."""
        if not is_known_to_numpy(dtype):
            return None
        tensor = self.module.empty(shape, dtype)
        return tensor, tensor.ctypes.data

    def strided(self, tensor: Any, shape: list[int], strides: list[int], start: int) -> Any:
        """A tensor with this shape and these strides, over the memory of one from `empty`."""
        vector = tensor.reshape(-1)
        if start == 0 and is_row_major(shape, strides) and math.prod(shape) == len(vector):
            return vector.reshape(shape)
        in_bytes = [stride * vector.itemsize for stride in strides]
        return self.module.lib.stride_tricks.as_strided(vector[start:], shape, in_bytes)


def is_known_to_numpy(dtype: str) -> bool:
    """The package ml_dtypes adds bfloat16 and the 8-bit floats, for CuPy too."""
    import numpy

    return dtype in numpy.sctypeDict


def is_row_major(shape: list[int], strides: list[int]) -> bool:
    return all(shape[axis] == 1 or strides[axis] == math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


class PyTorch(NumPy):
    name = "PyTorch"

    def __init__(self) -> None:
        import torch

        self.module = torch
        # `Tensor.__dlpack__` takes several times as long, and refuses parameters even under `no_grad`.
        self.to_dlpack = torch.utils.dlpack.to_dlpack
        self.is_tracing, self.count_modes = torch._C._is_tracing, torch._C._len_torch_dispatch_stack
        # Inductor allocates with this too. It is twice as fast as `new_empty`, but works only on the current GPU.
        self.empty_on_gpu = torch._C._dynamo.guards._empty_strided_cuda

    def lend(self, tensor: Any, writes: bool, is_first: bool) -> Any:
        if tensor.requires_grad and self.module.is_grad_enabled():
            raise ValueError("it requires a gradient, so call the registered operator, or use torch.no_grad()")
        if tensor.is_conj() or tensor.is_neg():
            raise ValueError("its sign or conjugation is not yet applied, so pass `.resolve_conj().resolve_neg()`")
        if is_first and (self.is_tracing() or self.count_modes()):
            raise ValueError("a tracer or a dispatch mode would miss the call, so call the registered operator")
        # FSDP frees the storage of its parameters. At offset 0, the null address is caught later; here it is not.
        if tensor.storage_offset() and tensor.numel() and not tensor.untyped_storage().nbytes():
            raise ValueError("its storage has been freed")
        return self.to_dlpack(tensor)

    def note_write(self, tensor: Any) -> None:
        # Autograd then detects that a tensor that it saved for the backward pass has changed.
        self.module.autograd.graph.increment_version(tensor)

    def stream(self, gpu: int) -> tuple[int, object]:
        # Triton and Inductor get their stream this way too. PyTorch never destroys a stream.
        return self.module._C._cuda_getCurrentRawStream(gpu), None

    def empty(self, like: Any, gpu: int | None, shape: Shape, dtype: str) -> tuple[Any, int] | None:
        if gpu is not None and gpu == self.module._C._cuda_getDevice():
            tensor = self.empty_on_gpu(shape, (shape[1], 1) if len(shape) == 2 else (1,), getattr(self.module, dtype))
        else:
            tensor = like.new_empty(shape, dtype=getattr(self.module, dtype))
        return tensor, tensor.data_ptr()

    def strided(self, tensor: Any, shape: list[int], strides: list[int], start: int) -> Any:
        # This works in place, as autograd forbids later in-place changes to an operator's result if it is a view.
        return tensor.as_strided_(shape, strides, start)


class CuPy(NumPy):
    name = "CuPy"

    def __init__(self) -> None:
        import cupy

        self.module = cupy

    def lend(self, tensor: Any, writes: bool, is_first: bool) -> Any:
        with tensor.device:
            # With -1, CuPy does no stream synchronisation.
            return tensor.__dlpack__(stream=-1)

    def stream(self, gpu: int) -> tuple[int, object]:
        stream = self.module.cuda.get_current_stream(gpu)
        return stream.ptr, stream

    def empty(self, like: Any, gpu: int | None, shape: Shape, dtype: str) -> tuple[Any, int] | None:
        if not is_known_to_numpy(dtype):
            return None
        with like.device:
            tensor = self.module.empty(shape, dtype)
        return tensor, tensor.data.ptr


class Jax(NumPy):
    name = "JAX"
    orders_work = False

    def __init__(self) -> None:
        import jax

        self.jax, self.module = jax, jax.numpy

    def lend(self, tensor: Any, writes: bool, is_first: bool) -> Any:
        if writes:
            raise ValueError("JAX's arrays cannot be written")
        return self.ready(tensor).__dlpack__()

    def ready(self, tensor: Any) -> Any:
        if isinstance(tensor, self.jax.core.Tracer):
            raise TypeError("it is traced, so call the function outside jax.jit")
        return tensor.block_until_ready()

    def empty(self, like: Any, gpu: int | None, shape: Shape, dtype: str) -> tuple[Any, int] | None:
        # JAX narrows 64-bit types to 32 bits unless `jax_enable_x64` is set.
        if not hasattr(self.module, dtype) or self.jax.dtypes.canonicalize_dtype(dtype) != dtype:
            return None
        tensor = self.ready(self.module.empty(shape, dtype, device=like.device))
        return tensor, tensor.unsafe_buffer_pointer()

    def strided(self, tensor: Any, shape: list[int], strides: list[int], start: int) -> Any:
        vector = tensor.reshape(-1)
        if is_row_major(shape, strides):
            return vector[start : start + math.prod(shape)].reshape(shape)
        # JAX has no strides, so this is a copy.
        indices = self.module.indices(shape, sparse=True)
        return vector[start + sum(index * stride for index, stride in zip(indices, strides))]


LIBRARIES = {"numpy": NumPy, "torch": PyTorch, "cupy": CuPy, "jax": Jax, "jaxlib": Jax}


@functools.cache
def opened(library: type[NumPy]) -> NumPy:
    return library()


@functools.cache
def library_of(kind: type) -> NumPy:
    for base in kind.__mro__:
        if base.__name__ == "MaskedArray":
            raise TypeError("it has a mask, which a kernel would ignore")
    for base in kind.__mro__:
        library = LIBRARIES.get(base.__module__.partition(".")[0])
        if library and hasattr(kind, "__dlpack__"):
            return opened(library)
    raise TypeError(f"it is a {kind.__name__}, not a tensor of PyTorch, CuPy, JAX or NumPy")
