"""The dense suite: bf16 A (m, k) times the transpose of a row-major (n, k) weight, against PyTorch's cuBLAS paths."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch

from tilery import OutOfMemory, _core, gemm
from tilery._bench.race import Contender, Replay, race, set_count
from tilery._bench.results import OURS, PEERS, Result
from tilery._bench.shapes import Shape


class Operands(NamedTuple):
    """One input set. All contenders also write to the same output, so that they meet the same state of L2."""

    a: Any
    b: Any
    d: Any


def make_sets(shape: Shape) -> list[Operands]:
    m, n, k = shape.m, shape.n, shape.k
    set_bytes = torch.bfloat16.itemsize * (m * k + n * k + m * n)
    if set_bytes > torch.cuda.mem_get_info()[1]:  # PyTorch reports a size that overflows as another kind of error.
        raise OutOfMemory(f"The operands need {set_bytes / 2**30:,.1f} GiB, which is more than the GPU has.")
    normal = partial(torch.randn, dtype=torch.bfloat16, device="cuda")  # Zeros and small integers would run faster.
    return [Operands(normal(m, k), normal(n, k).T, normal(m, n)) for _ in range(set_count(set_bytes))]


def our_contender(sets: Sequence[Operands], choices: Mapping[str, Any]) -> Contender:
    def is_right(replay: Replay) -> bool:
        checked = sets[-1]
        checked.d.fill_(float("nan"))  # It may hold a peer's result.
        replay()
        return _core.count_wrong(*(tensor.cpu() for tensor in checked)) == 0

    return Contender([partial(gemm, a, b, out=d, **choices) for a, b, d in sets], is_right)


def peer_contender(sets: Sequence[Operands], library: str) -> Contender:
    def multiply(operands: Operands) -> None:
        previous = torch.backends.cuda.preferred_blas_library()
        torch.backends.cuda.preferred_blas_library(library)
        try:
            torch.mm(operands.a, operands.b, out=operands.d)
        finally:
            torch.backends.cuda.preferred_blas_library(previous)

    return Contender([partial(multiply, operands) for operands in sets])


def measure(shape: Shape, choices: Mapping[str, Any]) -> Result:
    try:
        sets = make_sets(shape)
        kernel = _core.describe_gemm(*sets[0], _core.GemmChoices(**choices))
        times = race({OURS: our_contender(sets, choices), **{peer: peer_contender(sets, peer) for peer in PEERS}})
    except (OutOfMemory, torch.cuda.OutOfMemoryError):
        return Result(shape, fault="does not fit in memory")
    return Result(shape, times, kernel, fault="" if times[OURS] else "wrong result")


def setup() -> dict[str, str]:
    machine = _core.machine_info()
    return {
        "gpu": torch.cuda.get_device_name(),
        "tilery": _core.version,
        "nvrtc": machine.nvrtc_version,
        "driver": machine.driver_version,
        "torch": str(torch.__version__),
        "torch_cuda": str(torch.version.cuda),
    }
