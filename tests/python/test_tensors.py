"""What arrives in Rust and what comes back, for the libraries that have tensors in host memory."""

import concurrent.futures
import gc
import re
import weakref

import jax
import jax.numpy as jnp
import numpy as np
import probe
import pytest
import torch

rng = np.random.default_rng(23)
COMMON = "uint8 uint16 uint32 int8 int16 int32 float16 float32 complex64".split()
WIDE = "uint64 int64 float64 complex128".split()
NARROW = "bfloat16 float8_e4m3fn float8_e5m2".split()


def floats(*shape):
    return rng.standard_normal(shape, np.float32)


def on_host(array):
    return jax.device_put(array, jax.devices("cpu")[0])


@pytest.mark.parametrize("dtype", COMMON + WIDE)
def test_numpy_keeps_every_bit_of_each_dtype(dtype):
    x = rng.integers(256, size=(3, 9, 16 * 7), dtype=np.uint8).view(dtype)[:, 1::2, :7]
    y = probe.copy(x)
    assert (type(y), y.dtype, y.shape, y.tobytes()) == (np.ndarray, x.dtype, x.shape, x.tobytes())
    assert y[0].flags.f_contiguous


@pytest.mark.parametrize("dtype", COMMON + WIDE + NARROW)
def test_pytorch_keeps_every_bit_of_each_dtype(dtype):
    x = torch.from_numpy(rng.integers(256, size=(3, 9, 16 * 7), dtype=np.uint8)).view(getattr(torch, dtype))
    y = probe.copy(x.mT)
    assert (y.dtype, y.stride(), y._base) == (x.dtype, x.mT.stride(), None)
    assert torch.equal(y.mT.view(torch.uint8), x.view(torch.uint8))


@pytest.mark.parametrize("dtype", COMMON + NARROW)
def test_jax_has_each_dtype(dtype):
    x = on_host(rng.integers(100, size=(2, 5, 7))).astype(getattr(jnp, dtype))
    y = probe.copy(x)
    assert isinstance(y, jax.Array) and y.dtype == x.dtype
    assert np.array_equal(np.asarray(y), np.asarray(x))


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy, on_host])
def test_results_options_and_split_k(convert):
    x, y = floats(9), floats(9)
    doubled, zeros = probe.axpy(convert(x))
    assert np.array_equal(doubled, 2 * x) and np.array_equal(zeros, np.zeros(1000, np.int32))
    assert np.array_equal(probe.axpy(scale=0.5, y=convert(y), x=convert(x))[0], x / 2 + y)
    assert np.array_equal(probe.in_a_fork(convert(x)), x)
    a, b = floats(29, 2051), floats(2051, 27)
    for _ in range(2):
        # The allocator may hand this memory out as scratch.
        convert(np.full(20000, -1, np.int32))
        np.testing.assert_allclose(probe.split_product(convert(a), convert(b)), a.astype(float) @ b, atol=1e-3)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy, on_host])
@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 0, 4), (2, 3, 0), (1, 1, 1), (2, 1, 5), (2, 5, 1)])
def test_empty_and_thin_shapes(convert, shape):
    x = floats(*shape)
    assert np.array_equal(probe.copy(convert(x)), x)


@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy, on_host])
@pytest.mark.parametrize("shape", [(0, 3), (3, 0), (1, 1), (1, 5), (5, 1), (4, 4), (3, 7)])
def test_a_result_has_its_own_shape_and_not_that_of_its_allocation(convert, shape):
    x = floats(*shape)
    assert np.array_equal(probe.copy_matrix(convert(x), False), x)
    assert np.array_equal(probe.copy_matrix(convert(x), True), x.T)


def test_repeated_and_read_only_inputs_are_taken():
    x = np.broadcast_to(floats(5), (2, 3, 5))
    assert np.array_equal(probe.copy(x), x)
    assert np.array_equal(probe.copy(x[:1][::-1]), x[:1])


def test_a_write_lands_in_the_callers_memory_and_nowhere_else():
    x, whole = floats(4, 3), np.full((9, 9), np.nan, np.float32)
    expected = whole.copy()
    expected[1:7:2, 2:6] = x.T
    assert probe.assign(x, whole[1:7:2, 2:6].T) is None
    assert np.array_equal(whole, expected, equal_nan=True)


def test_shared_memory_is_always_refused_and_separate_columns_never():
    whole, outcomes = floats(12, 12), set()

    def part():
        row, col, down, across = *rng.integers(6, size=2), *rng.integers(1, 3, size=2)
        view = whole[row::down, col::across][:3, :3]
        return view.T if rng.random() < 0.5 else view

    for _ in range(500):
        x, y = part(), part()
        try:
            probe.assign(x, y)
            assert not np.shares_memory(x, y) and np.array_equal(x, y)
            outcomes.add("taken")
        except ValueError as error:
            assert "`x` and `y` must not share memory" in str(error)
            outcomes.add("refused")
    assert outcomes == {"taken", "refused"}
    for x, y in [(whole[:, :5], whole[:, 5:10]), (whole[:6], whole[6:]), (whole[::2], whole[1::2])]:
        probe.assign(y, x)
        assert np.array_equal(x, y)


def misaligned():
    return np.zeros(4 * 6 + 1, np.uint8)[1:].view(np.float32).reshape(2, 3)


def read_only():
    return np.broadcast_to(floats(2, 3), (2, 3))


@pytest.mark.parametrize(
    "x, y, exception, message",
    [
        (floats(2, 3), np.zeros((2, 3)), TypeError, "`y` must be float32\n  `x` is float32 of shape [2, 3] with"),
        (floats(6), floats(2, 3), ValueError, "`x` must have 2 dimensions\n  `x` is float32 of shape [6]"),
        (floats(3, 2), floats(2, 3), ValueError, "assign: the shapes differ\n  `x` is float32 of shape [3, 2]"),
        (floats(2, 3)[::-1], floats(2, 3), ValueError, "`x` cannot be passed: its strides are [-3, 1]"),
        (misaligned(), floats(2, 3), ValueError, "`x` must start on a multiple of 4 bytes, not 1 past one"),
        (floats(2, 3), read_only(), ValueError, "`y` cannot be passed: it is read-only"),
        (floats(2, 3).astype(">f4"), floats(2, 3), TypeError, "`x` cannot be passed: DLPack only supports native"),
        (np.ma.masked_less(floats(2, 3), 0), floats(2, 3), TypeError, "`x` cannot be passed: it has a mask"),
        ([[1.0]], floats(1, 1), TypeError, "`x` cannot be passed: it is a list, not a tensor"),
        (None, floats(1, 1), TypeError, "`x` cannot be passed: it is a NoneType"),
        (floats(2, 3), torch.zeros(2, 3), TypeError, "`y` cannot be passed: it is PyTorch's, but `x` is NumPy's"),
        (torch.ones(2, 3), torch.zeros(3).expand(2, 3), ValueError, "`y` must not overlap itself"),
        (torch.ones(2, 3), torch.zeros(9).as_strided((2, 3), (2, 1)), ValueError, "shape [2, 3] with strides [2, 1]"),
        (torch.ones(2, 3, requires_grad=True), torch.zeros(2, 3), ValueError, "`x` cannot be passed: it requires a"),
        (torch.ones(2, 3, dtype=torch.cfloat).conj().imag, torch.zeros(2, 3), ValueError, "its sign or conjugation"),
        (torch.ones(2, 3, device="meta"), torch.zeros(2, 3), TypeError, "`x` cannot be passed"),
        (torch.ones(2, 3).to_sparse(), torch.zeros(2, 3), TypeError, "`x` cannot be passed"),
        (on_host(floats(2, 3)), on_host(floats(2, 3)), ValueError, "`y` cannot be passed: JAX's arrays cannot be"),
    ],
)
def test_a_wrong_argument_is_named(x, y, exception, message):
    with pytest.raises(exception, match=re.escape(message)):
        probe.assign(x, y)


def test_other_refusals():
    with pytest.raises(ValueError, match=r"`x` must be contiguous\n  `x` is float32 of shape \[3\] with strides \[2\]"):
        probe.axpy(floats(6)[::2])
    with pytest.raises(TypeError, match="`x` must be uint8, or else `x` must be uint16, .*\n  `x` is bool"):
        probe.copy(np.zeros((1, 1, 1), bool))
    with pytest.raises(ValueError, match="it returns float64, which JAX lacks or has turned off"):
        probe.wide_zeros(on_host(floats(3)))
    x = on_host(floats(3))
    with pytest.raises(TypeError, match="it is traced"):
        jax.jit(lambda: probe.in_a_fork(x))()
    view = torch.ones(64)[16:]
    view.untyped_storage().resize_(0)
    with pytest.raises(ValueError, match="`x` cannot be passed: its storage has been freed"):
        probe.axpy(view)
    with pytest.raises(TypeError, match="`x` cannot be passed: it is traced"):
        jax.jit(probe.in_a_fork)(floats(3))


@pytest.mark.parametrize(
    "how, exception, message",
    [
        ("race", RuntimeError, r"kernel `race`.*src/kernels.rs:\d+"),
        ("recurse", RuntimeError, "kernel `recurse`.*its stack"),
        ("panic", RuntimeError, "fail: it panicked: 3 is too short"),
        ("raise", KeyError, "the function's own"),
        ("too large", MemoryError, "Unable to allocate"),
        ("other device", ValueError, "it returns memory that this call has not allocated"),
        ("other thread", ValueError, "that of another call or thread"),
        ("other call", ValueError, "that of another call or thread"),
    ],
)
def test_a_failure_is_an_exception_and_the_next_call_works(how, exception, message):
    probe.fail(floats(3), "not at all")
    with pytest.raises(exception, match=re.compile(message, re.DOTALL)):
        probe.fail(floats(3), how)
    assert probe.fail(floats(3), "not at all") == [0]


def test_no_tensor_is_kept():
    x = floats(2, 3, 4)
    y = probe.copy(x)
    references = [weakref.ref(x), weakref.ref(y)]
    del x, y
    gc.collect()
    assert [reference() for reference in references] == [None, None]


def test_many_threads_call_at_once():
    inputs = [torch.randn(2, 40, 9) for _ in range(64)]
    with concurrent.futures.ThreadPoolExecutor(8) as pool:
        assert all(map(torch.equal, pool.map(probe.copy, inputs), inputs))


def test_small_arrays_of_two_types_that_are_neighbours_do_not_race():
    memory = np.ones(1024, np.uint8)
    page = memory[-memory.ctypes.data % 256 :]
    probe.clear(page[32:48].view(np.float16), page[64:96].view(np.float32))
    assert np.array_equal(np.flatnonzero(page == 0), np.r_[32:48, 64:96])
