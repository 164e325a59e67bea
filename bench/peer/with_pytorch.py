"""The peers that PyTorch runs. The benchmark sends one request in each line, and gets one line in reply."""

import math
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention import SDPBackend, sdpa_kernel

DEVICE = "cuda"


def random(*shape: int, dtype: torch.dtype = torch.bfloat16) -> Tensor:
    """Return uniform random values from -1 to 1, as on dx's side."""
    return torch.empty(shape, device=DEVICE, dtype=dtype).uniform_(-1, 1)


def relative_error(found: Tensor, expected: Tensor) -> float:
    return float((found.double() - expected).norm() / expected.norm())


class Case:
    """One way to do some work. Its error is that of a sample, against float64."""

    name: str
    graph: Any = None
    runs = 1

    def run(self) -> Tensor:
        raise NotImplementedError

    def error(self) -> float:
        raise NotImplementedError

    def record(self, runs: int) -> None:
        self.graph, self.runs = torch.cuda.CUDAGraph(), runs
        with torch.cuda.graph(self.graph):
            for _ in range(runs):
                self.run()

    def seconds(self, turn: float) -> float:
        """Time one run, in a CUDA graph of about `turn` seconds. An extra run keeps the GPU busy while it starts."""
        if self.graph is None:
            self.record(2)
            self.record(math.ceil(turn / self.seconds(turn)))
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self.run()
        start.record()
        self.graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) / 1e3 / self.runs


class Attention(Case):
    def __init__(self, backend: SDPBackend, q: Tensor, k: Tensor, v: Tensor, causal: bool) -> None:
        self.backend, self.q, self.k, self.v, self.causal = backend, q, k, v, causal
        is_cudnn = backend == SDPBackend.CUDNN_ATTENTION
        self.name = f"cuDNN {torch.backends.cudnn.version()}" if is_cudnn else f"PyTorch {backend.name.lower()}"
        if q.shape[1] != k.shape[1]:
            self.name += " with grouped heads"

    def run(self) -> Tensor:
        options = {"is_causal": self.causal, "enable_gqa": self.q.shape[1] != self.k.shape[1]}
        with sdpa_kernel(self.backend):
            return functional.scaled_dot_product_attention(self.q, self.k, self.v, **options)

    def error(self) -> float:
        q, k, v = (matrix[-1, -1].double() for matrix in (self.q, self.k, self.v))
        scores = q @ k.T / math.sqrt(q.shape[1])
        if self.causal:
            scores.masked_fill_(torch.ones_like(scores, dtype=torch.bool).triu(1), -math.inf)
        return relative_error(self.run()[-1, -1], scores.softmax(1) @ v)


def attention(batch: int, heads: int, length: int, size: int, causal: int) -> list[Case]:
    q, k, v = (random(batch, heads, length, size) for _ in range(3))
    return [Attention(SDPBackend.CUDNN_ATTENTION, q, k, v, bool(causal))]


def decoding(batch: int, key_heads: int, group: int, length: int, size: int) -> list[Case]:
    """The queries of a group are either heads of their own, or the rows of one head."""
    k, v = (random(batch, key_heads, length, size) for _ in range(2))
    queries = [random(batch, key_heads * group, 1, size), random(batch, key_heads, group, size)]
    backends = [SDPBackend.CUDNN_ATTENTION, SDPBackend.FLASH_ATTENTION]
    return [Attention(backend, q, k, v, False) for backend in backends for q in queries]


class Convolution(Case):
    def __init__(self, images: int, side: int, channels: int) -> None:
        torch.backends.cudnn.benchmark = True
        shapes = [(images, channels, side, side), (channels, channels, 3, 3)]
        self.x, self.weight = (random(*shape).half().to(memory_format=torch.channels_last) for shape in shapes)
        self.name = f"cuDNN {torch.backends.cudnn.version()}"

    def run(self) -> Tensor:
        return functional.conv2d(self.x, self.weight, padding=1)

    def error(self) -> float:
        return relative_error(self.run()[-1:], functional.conv2d(self.x[-1:].double(), self.weight.double(), padding=1))


class Routed(Case):
    """A case with routed tokens. `choices` lists the `top` experts of each token, token after token."""

    name = f"torch._grouped_mm {torch.__version__}"

    def __init__(self, experts: int, top: int, width: int, inner: int, *choices: int) -> None:
        self.choices = torch.tensor(choices, device=DEVICE).view(-1, top)
        self.order = self.choices.flatten().argsort(stable=True)
        self.ends = self.choices.flatten().bincount(minlength=experts).cumsum(0).int()
        self.prepare(experts, top, width, inner)

    def prepare(self, experts: int, top: int, width: int, inner: int) -> None:
        raise NotImplementedError


class Grouped(Routed):
    def prepare(self, experts: int, top: int, width: int, inner: int) -> None:
        self.x, self.weights = random(len(self.order), width), random(experts, inner, width).mT

    def run(self) -> Tensor:
        return torch._grouped_mm(self.x, self.weights, offs=self.ends)

    def error(self) -> float:
        return relative_error(self.run()[-1], self.x[-1].double() @ self.weights[self.choices.max()].double())


class Layer(Routed):
    """Each token gathers its experts' results, which needs no atomics."""

    def prepare(self, experts: int, top: int, width: int, inner: int) -> None:
        self.x, self.shares = random(len(self.choices), width), random(len(self.choices), 1, top).softmax(2)
        self.gate_up, self.down = random(experts, 2 * inner, width).mT, random(experts, width, inner).mT
        self.tokens, self.rows = self.order // top, self.order.argsort().view(-1, top)

    def run(self) -> Tensor:
        gate, up = torch._grouped_mm(self.x[self.tokens], self.gate_up, offs=self.ends).chunk(2, dim=1)
        results = torch._grouped_mm(functional.silu(gate) * up, self.down, offs=self.ends)
        return (self.shares @ results[self.rows]).squeeze(1)

    def error(self) -> float:
        results = []
        for expert in self.choices[-1]:
            gate, up = (self.x[-1].double() @ self.gate_up[expert].double()).chunk(2)
            results.append((functional.silu(gate) * up) @ self.down[expert].double())
        return relative_error(self.run()[-1], self.shares[-1, 0].double() @ torch.stack(results))


class CompiledLayer(Layer):
    name = f"{Layer.name} compiled"

    def prepare(self, experts: int, top: int, width: int, inner: int) -> None:
        super().prepare(experts, top, width, inner)
        torch.compiler.reset()
        self.compiled: Callable[[], Tensor] = torch.compile(super().run, dynamic=False)

    def run(self) -> Tensor:
        return self.compiled()


class HostTime(Case):
    """How long the host takes to enqueue a product. A turn is too short to fill the GPU's queue."""

    def __init__(self, name: str, function: Callable[[Tensor, Tensor], Tensor], side: int) -> None:
        self.name, self.function = name, function
        self.a, self.b = random(side, side, dtype=torch.half), random(side, side, dtype=torch.half).T

    def run(self) -> Tensor:
        return self.function(self.a, self.b)

    def error(self) -> float:
        return relative_error(self.run(), self.a.double() @ self.b.double())

    def seconds(self, turn: float) -> float:
        function, a, b, calls = self.function, self.a, self.b, 200
        start = time.perf_counter()
        for _ in range(calls):
            function(a, b)
        end = time.perf_counter()
        torch.cuda.synchronize()
        return (end - start) / calls


def host_time(side: int) -> list[Case]:
    import with_torch.ops

    functions = {"function": with_torch.matmul, "operator": with_torch.ops.matmul, "torch.mm": torch.mm}
    return [HostTime(name, function, side) for name, function in functions.items()]


VARIANTS: dict[str, Callable[..., list[Case]]] = {
    "attention": attention,
    "decoding": decoding,
    "convolution": lambda *sizes: [Convolution(*sizes)],
    "grouped": lambda *sizes: [Grouped(*sizes)],
    "layer": lambda *sizes: [Layer(*sizes), CompiledLayer(*sizes)],
    "host": host_time,
}


def main() -> None:
    variants: list[Case] = []
    for line in sys.stdin:
        request, *values = line.split()
        if request == "time":
            print(variants[int(values[0])].seconds(float(values[1])), flush=True)
            continue
        variants.clear()
        torch.cuda.empty_cache()
        answers = []
        for variant in VARIANTS[request](*map(int, values)):
            try:
                answers.append(f"{variant.error()} {variant.name}")
                variants.append(variant)
            except RuntimeError as error:
                print(f"{variant.name} is left out: {error}", file=sys.stderr)
        print(";".join(answers), flush=True)


if __name__ == "__main__":
    main()
