"""Replaces the expert blocks of a Qwen3-MoE from `transformers`."""

from typing import Any

import torch
from torch import Tensor

from . import ops


def expert_block(block: Any, hidden: Tensor) -> Tensor:
    x = hidden.flatten(0, -2)
    logits = torch.nn.functional.linear(x, block.gate.weight).float()
    # The two halves are views, which the kernels read where they lie.
    gate, up = block.experts.gate_up_proj.chunk(2, dim=1)
    y = ops.experts(x, logits, gate, up, block.experts.down_proj, block.gate.top_k)
    return y.view_as(hidden)


def replace_expert_blocks(model: Any) -> int:
    """Makes a model in bfloat16 run its experts on dx, and returns the number of those blocks."""
    if not model.config.norm_topk_prob or model.config.hidden_act != "silu":
        found = f"norm_topk_prob={model.config.norm_topk_prob} and hidden_act={model.config.hidden_act!r}"
        raise ValueError(f"the kernels normalise the chosen experts' weights and use SiLU, but the model has {found}")
    blocks = [module for module in model.modules() if type(module).__name__ == "Qwen3MoeSparseMoeBlock"]
    for block in blocks:
        block.forward = expert_block.__get__(block)
    return len(blocks)
