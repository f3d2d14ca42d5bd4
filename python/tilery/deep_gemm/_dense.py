"""`d = c + a @ b`. A name's two letters say whether `a` is (M, K) or transposed, and `b` (K, N) or transposed."""

from collections.abc import Callable
from typing import Any

from tilery._gemm import gemm
from tilery._stand_ins import check_tensors
from tilery.deep_gemm._operands import Pair, Recipe, read_pair, wrap_pairs
from tilery.deep_gemm._settings import settings


def _named(function: Callable[..., None], name: str) -> Callable[..., None]:
    function.__name__ = function.__qualname__ = name
    return function


def _fp8_gemm(layout: str) -> Callable[..., None]:
    name = f"fp8_gemm_{layout}"

    def fp8_gemm(
        a: Pair,
        b: Pair,
        d: Any,
        c: Any = None,
        recipe: Recipe = None,
        recipe_a: Recipe = None,
        recipe_b: Recipe = None,
        compiled_dims: str = "nk" if layout[0] == "n" else "mn",
        disable_ue8m0_cast: bool = False,
    ) -> None:
        """Writes `c` plus the product into `d`. `a` and `b` are (data, scales), of FP8 or of FP4 packed in int8."""
        check_tensors(name, 2, d=d)
        a, b = read_pair(name, "a", a, layout[0] == "t"), read_pair(name, "b", b, layout[1] == "n")
        gemm(*wrap_pairs(name, a, b, recipe, recipe_a, recipe_b), c=c, out=d, sm_limit=settings.sm_limit)

    return _named(fp8_gemm, name)


def _bf16_gemm(layout: str) -> Callable[..., None]:
    name = f"bf16_gemm_{layout}"

    def bf16_gemm(
        a: Any, b: Any, d: Any, c: Any = None, compiled_dims: str = "nk" if layout[0] == "n" else "mn"
    ) -> None:
        """Writes `c` plus the product into `d`."""
        check_tensors(name, 2, a=a, b=b, d=d)
        a, b = a.mT if layout[0] == "t" else a, b.mT if layout[1] == "t" else b
        gemm(a, b, c=c, out=d, sm_limit=settings.sm_limit)

    return _named(bf16_gemm, name)


fp8_gemm_nt, fp8_gemm_nn, fp8_gemm_tn, fp8_gemm_tt = map(_fp8_gemm, ("nt", "nn", "tn", "tt"))
bf16_gemm_nt, bf16_gemm_nn, bf16_gemm_tn, bf16_gemm_tt = map(_bf16_gemm, ("nt", "nn", "tn", "tt"))
