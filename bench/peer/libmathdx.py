"""Calls libmathdx's C API, and links the code that it generates with a kernel of ours. It needs no GPU."""

import argparse
import ctypes as ct
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

L, P = ct.c_longlong, ct.c_void_p

libraries: dict[str, ct.CDLL] = {}


def load(folder: Path) -> None:
    """Load the libraries with dependencies first, as they look for each other by name and not by path."""
    builtins = [path.name for path in folder.glob("libnvrtc-builtins.so.*")]
    for name in (*builtins, "libnvrtc.so.13", "libnvJitLink.so.13", "libmathdx.so.0"):
        libraries[name] = ct.CDLL(str(folder / name))


def call(lib: str, name: str, *args: Any) -> None:
    """Call a function that returns a status; plain integers go as 64 bits."""
    status = getattr(libraries[lib], name)(*(L(a) if isinstance(a, int) else a for a in args))
    if status:
        raise RuntimeError(f"{name} returned {status}")


nvrtc = functools.partial(call, "libnvrtc.so.13")
jitlink = functools.partial(call, "libnvJitLink.so.13")


def dx(name: str, *args: Any) -> None:
    """Call libmathdx; a failure carries its compiler's log."""
    try:
        call("libmathdx.so.0", name, *args)
    except RuntimeError as error:
        lib, size = libraries["libmathdx.so.0"], ct.c_size_t()
        lib.commondxGetLastErrorStrSize(ct.byref(size))
        log = ct.create_string_buffer(size.value + 1)
        lib.commondxGetLastErrorStr(ct.byref(ct.c_int()), size, log)
        raise RuntimeError(f"{error}: {log.value.decode()[:3000]}") from None


def out(api: Callable[..., None], name: str, *args: Any) -> int:
    """Call a function whose last argument receives a handle or a number."""
    value = L()
    api(name, *args, ct.byref(value))
    return value.value


def longs(*values: int) -> Any:
    return (L * len(values))(*values)


def strings(values: Sequence[str]) -> Any:
    return (ct.c_char_p * len(values))(*(value.encode() for value in values))


def lto_of(code: int) -> bytes:
    """The LTO-IR of a finished piece of the library's code."""
    lto = ct.create_string_buffer(out(dx, "commondxGetCodeLTOIRSize", code))
    dx("commondxGetCodeLTOIR", code, len(lto), lto)
    return lto.raw


def link(kernel: Path, macros: Mapping[str, int | str], arch: str, *parts: bytes) -> bytes:
    """Compile our kernel to LTO-IR and link it with the library's code into a cubin."""
    source = "".join(f"#define {name} {value}\n" for name, value in macros.items()) + kernel.read_text()
    program, linker = P(), P()
    nvrtc("nvrtcCreateProgram", ct.byref(program), source.encode(), kernel.name.encode(), 0, None, None)
    flags = [f"-arch=compute_{arch}", "-dlto", "-rdc=true", "-std=c++17"]
    try:
        nvrtc("nvrtcCompileProgram", program, len(flags), strings(flags))
    except RuntimeError:
        log = ct.create_string_buffer(out(nvrtc, "nvrtcGetProgramLogSize", program))
        nvrtc("nvrtcGetProgramLog", program, log)
        raise RuntimeError(log.value.decode()) from None
    ours = ct.create_string_buffer(out(nvrtc, "nvrtcGetLTOIRSize", program))
    nvrtc("nvrtcGetLTOIR", program, ours)
    flags = [f"-arch=sm_{arch}", "-lto", "-O3", "-no-cache"]
    jitlink("nvJitLinkCreate", ct.byref(linker), len(flags), strings(flags))
    try:
        for code in (ours.raw, *parts):
            jitlink("nvJitLinkAddData", linker, 10, code, len(code), b"part")  # 10: any format
        jitlink("nvJitLinkComplete", linker)
    except RuntimeError as error:
        log = ct.create_string_buffer(out(jitlink, "nvJitLinkGetErrorLogSize", linker) + 1)
        jitlink("nvJitLinkGetErrorLog", linker, log)
        raise RuntimeError(f"{error}: {log.value.decode()}") from None
    cubin = ct.create_string_buffer(out(jitlink, "nvJitLinkGetLinkedCubinSize", linker))
    jitlink("nvJitLinkGetLinkedCubin", linker, cubin)
    return cubin.raw


def main(usage: str | None, extension: str, build: Callable[[str], Iterable[tuple[str, bytes, list[int]]]]) -> None:
    """Write the cubins that `build` yields for a variant, and last of all the list of their names and numbers."""
    parser = argparse.ArgumentParser(description=usage, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("libraries", type=Path)
    parser.add_argument("variant")
    parser.add_argument("folder", type=Path)
    args = parser.parse_args()
    load(args.libraries)
    lines = []
    for name, cubin, numbers in build(args.variant):
        (args.folder / f"{name}.cubin").write_bytes(cubin)
        lines.append(f"{name} {' '.join(map(str, numbers))}\n")
    (args.folder / f"{args.variant}.{extension}").write_text("".join(lines))
