"""cuDNN's attention through PyTorch. It answers each line of the benchmark with one."""

import math
import sys

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel


class Case:
    """Random inputs from -1 to 1, as on dx's side."""

    def __init__(self, batch: int, heads: int, length: int, size: int, causal: int) -> None:
        shape = (batch, heads, length, size)
        self.q, self.k, self.v = ((2 * torch.rand(shape, device="cuda") - 1).bfloat16() for _ in range(3))
        self.causal = bool(causal)
        self.once = 0.0

    def run(self) -> torch.Tensor:
        return torch.nn.functional.scaled_dot_product_attention(self.q, self.k, self.v, is_causal=self.causal)

    def error(self) -> float:
        """Of the last head, against float64."""
        q, k, v = (matrix[-1, -1].double() for matrix in (self.q, self.k, self.v))
        scores = q @ k.T / math.sqrt(q.shape[1])
        if self.causal:
            scores.masked_fill_(torch.ones_like(scores, dtype=torch.bool).triu(1), -math.inf)
        expected = scores.softmax(1) @ v
        return float((self.run()[-1, -1].double() - expected).norm() / expected.norm())

    def seconds(self, turn: float) -> float:
        """Of one run, among as many as fill a turn. One more keeps the GPU busy while they are enqueued."""
        runs = math.ceil(turn / self.once) if self.once else 1
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        self.run()
        start.record()
        for _ in range(runs):
            self.run()
        end.record()
        end.synchronize()
        self.once = float(start.elapsed_time(end)) / 1e3 / runs
        return self.once


def main() -> None:
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        for line in sys.stdin:
            request, *values = line.split()
            if request == "prepare":
                case = Case(*map(int, values))
                print(case.error(), flush=True)
            elif request == "time":
                print(case.seconds(float(values[0])), flush=True)
            else:
                print("cuDNN", torch.backends.cudnn.version(), flush=True)


if __name__ == "__main__":
    main()
