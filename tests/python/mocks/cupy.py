"""As much of CuPy as dx uses, over host memory that DLPack says is a GPU's."""

import contextlib
import ctypes
import threading
import types

import numpy

current = threading.local()
pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Stream:
    def __init__(self, ptr):
        self.ptr = ptr


@contextlib.contextmanager
def on(gpu):
    current.gpu = gpu
    yield
    del current.gpu


class ndarray:
    def __init__(self, array, gpu):
        self.array, self.gpu, self.itemsize = array, gpu, array.itemsize
        self.data = types.SimpleNamespace(ptr=array.ctypes.data)

    @property
    def device(self):
        return on(self.gpu)

    def __len__(self):
        return len(self.array)

    def __getitem__(self, index):
        return ndarray(self.array[index], self.gpu)

    def reshape(self, shape):
        return ndarray(self.array.reshape(shape), self.gpu)

    def __dlpack__(self, stream):
        capsule = self.array.__dlpack__()
        device = (ctypes.c_int * 2).from_address(pointer_of(capsule, b"dltensor") + 8)
        device[:] = [2, self.gpu]
        return capsule


def empty(shape, dtype):
    print(f"allocate {dtype} on GPU {current.gpu}", flush=True)
    return ndarray(numpy.empty(shape, dtype), current.gpu)


def as_strided(vector, shape, strides):
    return ndarray(numpy.lib.stride_tricks.as_strided(vector.array, shape, strides), vector.gpu)


cuda = types.SimpleNamespace(get_current_stream=lambda gpu: current.stream)
lib = types.SimpleNamespace(stride_tricks=types.SimpleNamespace(as_strided=as_strided))
