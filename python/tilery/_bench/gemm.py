"""The GEMM suites: A (m, k) times the transpose of a row-major (n, k) weight, against PyTorch's cuBLAS paths."""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch

from tilery import _core, gemm
from tilery._bench.contest import Field, contest, refusal_of
from tilery._bench.operands import Operands, make_sets, to_cpu
from tilery._bench.race import Contender, Replay
from tilery._bench.results import Result
from tilery._bench.shapes import Shape
from tilery._bench.variants import CUBLAS_TF32, PLAIN, VARIANTS

__all__ = ["Operands", "cublas_mm", "make_sets", "measure", "our_contender", "peer_contender", "refusal_of", "setup"]


def our_contender(sets: Sequence[Operands], choices: Mapping[str, Any]) -> Contender:
    def is_right(replay: Replay) -> bool:
        checked = sets[-1]
        # It may hold a peer's result.
        checked.d.fill_(float("nan") if checked.d.is_floating_point() else torch.iinfo(checked.d.dtype).min)
        replay()
        a, b, d = map(to_cpu, checked)
        return _core.count_wrong(a, b, d, _core.GemmChoices(**choices)) == 0

    return Contender([partial(gemm, a, b, out=d, **choices) for a, b, d in sets], is_right)


def cublas_mm(peer: str, a: Any, b: Any, d: Any) -> None:
    """PyTorch's switches are global, and a graph keeps what they said at capture, so every call sets them."""
    cuda = torch.backends.cuda
    library, allowed_tf32 = cuda.preferred_blas_library(), cuda.matmul.allow_tf32
    cuda.preferred_blas_library(peer.removesuffix("_tf32"))
    cuda.matmul.allow_tf32 = peer in CUBLAS_TF32
    try:
        torch.mm(a, b, out=d)
    finally:
        cuda.preferred_blas_library(library)
        cuda.matmul.allow_tf32 = allowed_tf32


def _scaled_mm(a: Any, b: Any, d: Any) -> None:
    torch._scaled_mm(a.codes, b.codes.T, a.scales, b.scales.t(), out_dtype=d.dtype, use_fast_accum=False, out=d)


def _int_mm(a: Any, b: Any, d: Any) -> None:
    torch._int_mm(a, b, out=d)


def peer_contender(sets: Sequence[Operands], peer: str) -> Contender:
    multiply = {"scaled_mm": _scaled_mm, "int_mm": _int_mm}.get(peer) or partial(cublas_mm, peer)
    return Contender([partial(multiply, *operands) for operands in sets])


def measure(shape: Shape, choices: Mapping[str, Any], variant: str = PLAIN) -> Result:
    if precision := VARIANTS[variant].precision:
        choices = {**choices, "precision": precision}

    def make_field() -> Field:
        sets = make_sets(shape, variant)
        kernel = _core.describe_gemm(*sets[0], _core.GemmChoices(**choices))
        peer_sets = make_sets(shape) if VARIANTS[variant].decodes else sets
        peers = {peer: peer_contender(peer_sets, peer) for peer in shape.peers(variant)}
        return Field(our_contender(sets, choices), peers, kernel)

    return contest(shape, variant, make_field)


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
