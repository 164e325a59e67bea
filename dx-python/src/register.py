"""Registers a function as a PyTorch operator, with a schema that is derived from its Rust signature."""

import inspect
import re
from collections.abc import Callable
from typing import Any

import torch

TYPES = {"Tensor": "Tensor", "[iu](8|16|32|64|size)": "SymInt", "f32|f64": "float", "bool": "bool", "String": "str"}
WRAPPERS = {"Option": "?", "Vec": "[]"}


def schema_type(name: str, rust: str) -> str:
    outer, _, inner = rust.removesuffix(">").partition("<")
    if outer in WRAPPERS:
        return schema_type(name, inner) + WRAPPERS[outer]
    for pattern, kind in TYPES.items():
        if re.fullmatch(pattern, rust):
            return kind
    raise TypeError(f"`{name}` is a {rust}, but PyTorch's operators take tensors, numbers, bools and strings")


def register(
    module: str,
    function: Callable[..., Any],
    parameters: list[tuple[str, str, bool]],
    results: int,
    outputs: Callable[..., Any] | None,
) -> Any:
    """Each entry of `parameters` is a name, a Rust type, and whether the function writes it."""
    if results > 0 and outputs is None:
        raise TypeError(f"{function.__name__} returns tensors, so pass a function that makes empty ones like them")
    declared = inspect.signature(function).parameters
    # Only a schema's last parameters may have defaults, and PyO3 shows a default that is not a literal as `...`.
    defaults = {}
    for name, _, writes in reversed(parameters):
        if writes or declared[name].default in (inspect.Parameter.empty, ...):
            break
        defaults[name] = declared[name].default
    entries = []
    for index, (name, rust, writes) in enumerate(parameters):
        kind = schema_type(name, rust).replace("Tensor", f"Tensor(a{index}!)" if writes else "Tensor")
        entries.append(f"{kind} {name}={defaults[name]!r}" if name in defaults else f"{kind} {name}")
    returned = "Tensor" if results == 1 else f"({', '.join(['Tensor'] * results)})"

    keywords = [name for name, one in declared.items() if one.kind == one.KEYWORD_ONLY]
    positional = len(declared) - len(keywords)

    def filled(arguments: tuple[Any, ...]) -> list[Any]:
        """PyTorch leaves out the last arguments if they equal their defaults."""
        return [*arguments, *(defaults[name] for name, _, _ in parameters[len(arguments) :])]

    def run(*arguments: Any) -> Any:
        values = filled(arguments)
        return function(*values[:positional], **dict(zip(keywords, values[positional:])))

    operator = torch.library.custom_op(
        f"{module.partition('.')[0]}::{function.__name__}",
        run,
        mutates_args=[name for name, _, writes in parameters if writes],
        schema=f"({', '.join(entries)}) -> {returned}",
    )
    operator.register_fake(lambda *arguments: outputs(*filled(arguments)) if outputs else None)
    return operator
