"""Builds cuBLASDx's pipeline GEMM for an H100, through libmathdx's C API. It needs no GPU.

    cublasdx_pipeline.py LIBRARIES VARIANT FOLDER

LIBRARIES holds libmathdx, NVRTC and nvJitLink. VARIANT is like 128x256x64-256-4-heuristic: the tile, the threads that
multiply, the stages, and whether the block's size is `fixed` or cuBLASDx may add threads that fetch.

FOLDER gets a cubin for each form: `grid` (a block for each tile) or `persistent`, with the store `library` (cuBLASDx
writes to global memory) or `staged` (our code sends the sums through shared memory). VARIANT.pipelines, written last,
has a line for each: its name, the tile's rows and columns, the block's threads, and the bytes of shared memory and of
the pipeline's state.
"""

import ctypes as ct
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from libmathdx import dx, link, longs, lto_of, main, out

FORMS = ("grid-library", "grid-staged", "persistent-library", "persistent-staged")
RUNTIME = -(2**63)


@dataclass(frozen=True)
class Variant:
    """One way to set up the pipeline."""

    tile: tuple[int, ...]
    threads: int
    depth: int
    heuristic: bool

    @staticmethod
    def parse(text: str) -> "Variant":
        tile, threads, depth, strategy = text.split("-")
        sides = tuple(int(side) for side in tile.split("x"))
        return Variant(sides, int(threads), int(depth), {"fixed": False, "heuristic": True}[strategy])


def build(text: str) -> Iterator[tuple[str, bytes, list[int]]]:
    """Yield each form's name, its cubin and what a launch needs. The numbers are libcublasdx.h's enums."""
    variant = Variant.parse(text)
    tile_m, tile_n, _ = variant.tile
    blas = out(dx, "cublasdxCreateDescriptor")
    operators = {
        0: [0],  # function: matrix product
        1: list(variant.tile),
        2: [0],  # real
        3: [2, 2, 5],  # bf16, bf16, f32
        4: [900, 1],  # sm_90a
        5: [1],  # by a block
        6: [variant.threads, 1, 1],
        9: [2],  # tensor API
        10: [1, 0, 1],  # row-, column- and row-major
        11: [16, 16, 16],  # alignment
        12: [1],  # static block size
        13: [1],  # input streaming
        14: [1],  # with pipeline
    }
    for operator, values in operators.items():
        if len(values) == 1:
            dx("cublasdxSetOperatorInt64", blas, operator, values[0])
        else:
            dx("cublasdxSetOperatorInt64s", blas, operator, len(values), longs(*values))

    def global_bf16(shape: tuple[int, int], strides: tuple[int, int]) -> int:
        layout = (2, longs(*shape), longs(*strides))
        tensor = out(dx, "cublasdxCreateTensorStrided", 2, 4, None, *layout)
        dx("cublasdxSetTensorOptionInt64", tensor, 0, 16)  # alignment
        return tensor

    n = RUNTIME
    a = global_bf16((n, n), (n, 1))
    b = global_bf16((n, n), (1, n))
    c = global_bf16((tile_m, tile_n), (RUNTIME, 1))
    sums = out(dx, "cublasdxCreateTensor", blas, 10)  # suggested accumulator
    wide = out(dx, "cublasdxCreateTensor", blas, 6)  # suggested register fragment
    narrow = out(dx, "cublasdxMakeTensorLike", wide, 4)
    strategy = 0 if variant.heuristic else 1
    device = out(dx, "cublasdxCreateDevicePipeline", blas, 0, variant.depth, strategy, a, b)
    tile = out(dx, "cublasdxCreateTilePipeline", blas, 0, device)
    dx("cublasdxFinalize", 6, longs(a, b, c, sums, wide, narrow), 2, longs(device, tile))

    wanted: dict[str, tuple[int, list[int], list[int]]] = {  # kind, tensors, pipelines
        "dx_open_device": (11, [], [device]),
        "dx_open_tile": (11, [], [tile]),
        "dx_close_tile": (12, [], [tile]),
        "dx_open_sums": (11, [sums], [tile]),
        "dx_close_sums": (12, [sums], []),
        "dx_execute": (0, [sums], [tile]),
        "dx_epilogue": (14, [sums], [tile]),
        "dx_read": (1, [sums, wide], []),
        "dx_move_tile": (13, [], [device, tile]),
        "dx_place": (6, [sums], []),
        "dx_write": (1, [narrow, c], [tile]),
    }
    macros: dict[str, int | str] = {}
    functions = []
    for name, (kind, tensors, pipes) in wanted.items():
        arguments = [blas, kind, len(tensors), longs(*tensors)]
        if pipes:
            arguments += [len(pipes), longs(*pipes)]
        suffix = "WithPipelines" if pipes else ""
        function = out(dx, "cublasdxCreateDeviceFunction" + suffix, *arguments)
        if name == "dx_write":  # without this copy alignment it stores two bytes at a time
            dx("cublasdxSetDeviceFunctionOptionInt64", function, 1, 16)
        if name == "dx_epilogue":
            dx("cublasdxSetDeviceFunctionOptionStr", function, 2, b"store_tile")
        size = out(dx, "cublasdxGetDeviceFunctionTraitStrSize", function, 1)
        symbol = ct.create_string_buffer(size)
        dx("cublasdxGetDeviceFunctionTraitStr", function, 1, size, symbol)
        macros[name] = symbol.value.decode()
        functions.append(function)
    code = out(dx, "commondxCreateCode")
    dx("commondxSetCodeOptionInt64s", code, 1, 2, longs(900, 1))
    dx("cublasdxFinalizeDeviceFunctions", code, len(functions), longs(*functions))
    lto = lto_of(code)

    block = longs(0, 0, 0)
    dx("cublasdxGetPipelineTraitInt64s", device, 5, 3, block)
    stage_at = -(-out(dx, "cublasdxGetPipelineTraitInt64", device, 2) // 128) * 128
    values_per_thread = tile_m * tile_n // variant.threads
    macros |= {
        "TILE_M": tile_m,
        "TILE_N": tile_n,
        "THREADS": variant.threads,
        "VALUES": values_per_thread,
        "BLOCK": block[0],
        "STAGE_AT": stage_at,
        "TILE_BYTES": out(dx, "cublasdxGetPipelineTraitInt64", tile, 0),
        "TILE_ALIGN": out(dx, "cublasdxGetPipelineTraitInt64", tile, 1),
        "SUMS_BYTES": out(dx, "cublasdxGetTensorTraitInt64", sums, 0),
        "SUMS_ALIGN": out(dx, "cublasdxGetTensorTraitInt64", sums, 1),
    }
    state = out(dx, "cublasdxGetPipelineTraitInt64", device, 0)
    for form in FORMS:
        shared = stage_at + (variant.threads * 64 if "staged" in form else 0)
        if shared > 227 * 1024:
            continue
        two_fit = shared <= 113 * 1024 and block[0] * (values_per_thread + 32) <= 32768
        macros["BLOCKS_PER_SM"] = 2 if two_fit else 1
        macros["STAGED"] = int("staged" in form)
        macros["PERSISTENT"] = int("persistent" in form)
        cubin = link(Path(__file__).with_suffix(".cu"), macros, "90a", lto)
        yield f"{text}-{form}", cubin, [tile_m, tile_n, block[0], shared, state]


if __name__ == "__main__":
    main(__doc__, "pipelines", build)
