#!/usr/bin/env bash
# Runs what `cargo xtask stage` packed. It needs the CUDA driver, and no Rust.
set -euo pipefail
packed="$(dirname "$(realpath "$0")")/packed"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
export DX_DEVICE=${DX_DEVICE:-gpu}
# Hundreds of kernels run once each, so the driver need not cache them.
export CUDA_CACHE_DISABLE=${CUDA_CACHE_DISABLE:-1}

unpack() {
    [[ -f $packed/$1.tar.xz ]] || { echo "this folder was staged without $1" >&2; exit 2; }
    tar --extract --file "$packed/$1.tar.xz" --directory "$work"
    chmod +x "$work/$1"/*
}

install_wheel() {
    python3 -m pip install --quiet --no-index --target "$work/site" "$work/$1"/*.whl
    export PYTHONPATH=$work/site${PYTHONPATH:+:$PYTHONPATH}
}

failed=()
attempt() {
    echo "== $1"
    "${@:2}" || failed+=("$1")
}

case ${1:-} in
test)
    unpack tests
    unpack examples
    [[ $DX_DEVICE == gpu ]] && also=(--include-ignored) || also=()
    for test in "$work"/tests/*; do
        attempt "${test##*/}" "$test" "${also[@]}" "${@:2}"
    done
    for example in "$work"/examples/*; do
        for sm in 75 80 90; do
            (($# > 1)) || attempt "${example##*/} up to sm_$sm" env DX_SM=$sm "$example"
        done
    done
    ;;
sanitize)
    unpack examples
    for example in "$work"/examples/*; do
        for tool in memcheck racecheck; do
            attempt "$tool of ${example##*/}" compute-sanitizer --tool $tool --error-exitcode 1 "$example"
        done
    done
    ;;
interop)
    unpack interop
    attempt with_cudarc "$work/interop/with_cudarc"
    attempt with_cust "$work/interop/with_cust"
    install_wheel interop
    attempt with_torch python3 -m pytest -p no:cacheprovider -rs "$work/interop/test_layers.py"
    ;;
mutants)
    unpack mutants
    for mutant in "$work"/mutants/*; do
        executor=$(DX_DEVICE=cpu "$mutant" 2>&1 | grep -c '^Error: kernel `' || true)
        sanitizer=$(compute-sanitizer --tool racecheck "$mutant" 2>&1 | grep 'RACECHECK SUMMARY' || true)
        echo "${mutant##*/}: $executor report from the executor; ${sanitizer#*SUMMARY: }"
    done
    exit
    ;;
netlib)
    unpack netlib
    "$work/netlib/xtask" netlib --staged "$work/netlib" "${@:2}"
    exit
    ;;
bench)
    unpack bench
    install_wheel bench
    # Use the cuBLAS that comes with PyTorch, as the system may have none.
    find_cublas='import glob, nvidia; print(next(f for p in nvidia.__path__ for f in glob.glob(p + "/*/lib/libcublasLt.so*")))'
    cublas=$(python3 -c "$find_cublas" 2> /dev/null || true)
    export DX_DROP_IN_DIR=$work/bench DX_PIPELINE_PEER_DIR=$work/bench DX_SOLVER_PEER_DIR=$work/bench
    DX_PEER_DIR=$work/bench DX_CUBLAS_DIR=${DX_CUBLAS_DIR:-${cublas%/*}} "$work/bench/dx-bench" "${@:2}"
    exit
    ;;
demo)
    unpack examples
    shift
    example=linear
    [[ ${1:--} == -* ]] || { example=$1; shift; }
    [[ ${1:-} == -- ]] && shift
    [[ -f $work/examples/$example ]] || { echo "there is no example $example: use one of" $(ls "$work/examples") >&2; exit 2; }
    "$work/examples/$example" "$@"
    exit
    ;;
*)
    echo "usage: $0 test [FILTER] | sanitize | interop | mutants | netlib [--quick] | bench [SUITE...] [--csv FILE] | demo [EXAMPLE] [-- ARGS]" >&2
    exit 2
    ;;
esac
((${#failed[@]} == 0)) || { printf 'failed: %s\n' "${failed[@]}"; exit 1; }
echo "all passed"
