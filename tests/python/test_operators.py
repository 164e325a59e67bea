"""What `register` tells PyTorch."""

import probe
import pytest
import torch
from torch.fx.experimental.proxy_tensor import make_fx

assign = probe.register(probe.assign)
axpy = probe.register(probe.axpy, lambda x, y, scale: (torch.empty_like(x), x.new_empty(1000, dtype=torch.int32)))


def test_the_schema_follows_the_rust_signature():
    assert str(torch.ops.probe.assign.default._schema) == "probe::assign(Tensor x, Tensor(a1!) y) -> ()"
    expected = "probe::axpy(Tensor x, Tensor? y=None, float scale=2.) -> (Tensor, Tensor)"
    assert str(torch.ops.probe.axpy.default._schema) == expected


def test_any_signature_is_registered_and_integers_stay_symbolic():
    zeros = probe.register(probe.wide_zeros, lambda x, *lengths: x.new_empty(sum(lengths), dtype=torch.float64))
    assert "(Tensor x, SymInt first, SymInt second, SymInt third=3)" in str(torch.ops.probe.wide_zeros.default._schema)
    compiled = torch.compile(lambda x: zeros(x, len(x), -1), fullgraph=True, dynamic=True, backend="aot_eager")
    assert [len(compiled(torch.ones(length))) for length in range(2, 14)] == list(range(4, 16))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("trace", [torch.jit.trace, lambda function, x: make_fx(function)(x)])
def test_tracers_get_the_operator_and_not_the_function(trace):
    x = torch.randn(5)
    with pytest.raises(ValueError, match="a tracer or a dispatch mode would miss the call"):
        trace(lambda x: probe.axpy(x)[0], x)
    assert torch.equal(trace(lambda x: axpy(x)[0], x)(-x), -2 * x)


def test_opcheck_passes():
    torch.library.opcheck(assign, (torch.randn(3, 5), torch.zeros(3, 5)))
    torch.library.opcheck(axpy, (torch.randn(5),))
    torch.library.opcheck(axpy, (torch.randn(5), torch.randn(5), 3.0))


def test_compiled_code_sees_a_write():
    def function(x, y):
        before = y + 1
        assign(x, y)
        return before + axpy(y[0])[0]

    x, y = torch.randn(3, 5), torch.ones(3, 5)
    found = torch.compile(function, fullgraph=True, backend="aot_eager")(x, y)
    assert torch.equal(found, 2 + 2 * x[0].expand(3, 5)) and torch.equal(x, y)


@pytest.mark.parametrize("function", [probe.assign, assign])
def test_autograd_notices_that_a_saved_tensor_is_overwritten(function):
    weight, saved = torch.randn(3, 5, requires_grad=True), torch.randn(3, 5)
    loss = (weight * saved).sum()
    function(torch.zeros(3, 5), saved)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_refused_call_leaves_a_saved_tensor_usable():
    weight, saved = torch.randn(3, 5, requires_grad=True), torch.randn(3, 5)
    loss = (weight * saved).sum()
    with pytest.raises(TypeError):
        probe.assign(torch.zeros(3, 5, dtype=torch.float64), saved)
    loss.backward()
    assert torch.equal(weight.grad, saved)


def test_a_missing_backward_pass_is_an_error():
    with pytest.raises(RuntimeError, match="no autograd formula"):
        axpy(torch.randn(5, requires_grad=True))[0].sum().backward()


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_parameters_are_taken_where_no_gradient_is_wanted(mode):
    weight = torch.nn.Parameter(torch.randn(3, 5))
    with mode():
        y = torch.empty(3, 5)
        probe.assign(weight, y)
    assert torch.equal(y, weight)


def test_registration_says_what_is_missing():
    with pytest.raises(TypeError, match="copy returns tensors, so pass a function"):
        probe.register(probe.copy)
    with pytest.raises(ValueError, match="is no operator of probe, which has copy, assign"):
        probe.register(print)
