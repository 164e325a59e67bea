"""Builds a batched factorisation of cuSolverDx in f64 for an H100, through libmathdx's C API. It needs no GPU.

    cusolverdx.py LIBRARIES VARIANT FOLDER

LIBRARIES holds libmathdx, NVRTC and nvJitLink. VARIANT is the routine and the order, like getrf-16.

FOLDER gets a cubin for the library's own suggestion, and for each of `SHAPES` with and without padded columns.
Where the benchmark's dx kernel copies only a triangle or limits its registers, each also has a form that does the same.
VARIANT.solvers, written last, has a line for each: its name, a block's matrices and threads, and its bytes of shared
memory.
"""

import ctypes as ct
from collections.abc import Iterator
from pathlib import Path

from libmathdx import dx, link, longs, lto_of, main, out

# The routine's number in libcusolverdx.h, the words of pivots or tau for each column, and the arguments of a call.
ROUTINES = {
    "getrf": (5, 1, "a, (int*)side, info"),
    "potrf": (2, 0, "a, info"),
    "geqrf": (7, 2, "a, side"),
}
TYPES = {"a": "double*", "(int*)side": "int*", "side": "double*", "info": "int*"}

# For each order, the matrices and the threads of a block. 0 matrices means one in each thread's registers.
SHAPES = {
    8: [(0, 32), (4, 32), (8, 32), (16, 32), (32, 32), (16, 64), (16, 128), (32, 128)],
    16: [(1, 32), (2, 32), (4, 32), (8, 32), (4, 64), (4, 128), (8, 128)],
    32: [(1, 32), (2, 32), (1, 64), (2, 64), (1, 128), (4, 128), (2, 128), (8, 256)],
    64: [(1, 32), (1, 64), (1, 128), (1, 256), (1, 512), (2, 64)],
}

# For each order, the threads of QR that must fit on a multiprocessor, as in bench/src/kernels/solvers.rs.
QR_THREADS = {8: 768, 16: 640, 32: 384, 64: 384}


def describe(routine: str, n: int, count: int, threads: int, ld: int) -> int:
    """Return a descriptor. With 0 threads, the library chooses them. The numbers are libcusolverdx.h's enums."""
    solver = out(dx, "cusolverdxCreateDescriptor")
    # Real, f64, sm_90, by a block or a thread, with a fixed leading dimension.
    operators = {1: 0, 2: 6, 3: 900, 4: int(count > 0), 6: 0, 7: ROUTINES[routine][0]}
    if routine == "potrf":
        operators[9] = 1  # the lower triangle
    if count:
        operators[14] = count
    for operator, value in operators.items():
        dx("cusolverdxSetOperatorInt64", solver, operator, value)
    dx("cusolverdxSetOperatorInt64s", solver, 0, 2, longs(n, n))
    if ld != n:
        dx("cusolverdxSetOperatorInt64s", solver, 13, 2, longs(ld, ld))
    if count and threads:
        dx("cusolverdxSetOperatorInt64s", solver, 5, 3, longs(threads, 1, 1))
    return solver


def suggested(routine: str, n: int) -> tuple[int, int, int]:
    """The library's own choice of matrices, threads and leading dimension."""
    count, block = out(dx, "cusolverdxGetTraitInt64", describe(routine, n, 1, 0, n), 6), longs(0, 0, 0)
    dx("cusolverdxGetTraitInt64s", describe(routine, n, count, 0, n), 5, 3, block)
    return count, block[0], n


def compile_one(routine: str, n: int, count: int, threads: int, ld: int, like_dx: bool) -> tuple[str, bytes, list[int]]:
    """Return a name, the cubin and what a launch needs."""
    name = f"{routine}-{n}-{count}-{threads}-{ld}" + "-like-dx" * like_dx
    solver, code = describe(routine, n, count, threads, ld), out(dx, "commondxCreateCode")
    dx("cusolverdxSetOptionStr", solver, 0, b"solve")
    dx("commondxSetCodeOptionInt64", code, 1, 900)
    dx("cusolverdxFinalizeCode", code, solver)
    fatbin = ct.create_string_buffer(out(dx, "cusolverdxGetUniversalFATBINSize", solver))
    dx("cusolverdxGetUniversalFATBIN", solver, len(fatbin), fatbin)

    _, words, arguments = ROUTINES[routine]
    by_thread, count = count == 0, count or threads
    pitch = n * ld + by_thread
    macros: dict[str, int | str] = {
        "N": n,
        "COUNT": count,
        "THREADS": threads,
        "BOUNDS": f"{threads}, {max(QR_THREADS[n] // threads, 1)}" if like_dx and routine == "geqrf" else threads,
        "TRIANGLE": int(like_dx and routine == "potrf"),
        "LD": ld,
        "PITCH": pitch,
        "BY_THREAD": int(by_thread),
        "WORDS": words * n,
        "ARGUMENTS": arguments,
        "TYPES": ", ".join(TYPES[argument] for argument in arguments.split(", ")),
    }
    cubin = link(Path(__file__).with_suffix(".cu"), macros, "90", lto_of(code), fatbin.raw)
    return name, cubin, [count, threads, count * (8 * pitch + (0 if by_thread else 4 * words * n))]


def build(variant: str) -> Iterator[tuple[str, bytes, list[int]]]:
    routine, order = variant.split("-")
    n = int(order)
    shapes = {(count, threads, n + padding) for count, threads in SHAPES[n] for padding in (0, count > 0)}
    forms = [False, True] if routine == "geqrf" or (routine == "potrf" and n >= 32) else [False]
    for shape in sorted(shapes | {suggested(routine, n)}):
        yield from (compile_one(routine, n, *shape, like_dx) for like_dx in forms)


if __name__ == "__main__":
    main(__doc__, "solvers", build)
