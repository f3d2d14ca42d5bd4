"""Where a public function goes if an argument is distributed. Each rule calls it again, on this rank's parts."""

from typing import Any

from torch.distributed.tensor import DTensor

import tilery as ty
from tilery._frameworks.base import refusal
from tilery.distributed._division import Division
from tilery.distributed._products import BATCH, check_new_result, gemm, grouped_gemm, moe
from tilery.distributed._sharded import Sharded

__all__ = ["attention", "dequantize", "gemm", "grouped_gemm", "merge_attention", "moe", "prepare", "quantize"]


def _heads(x: Any) -> int:
    return int((1, 1, *getattr(x, "shape", ()))[-2])


def attention(**keywords: Any) -> Any:
    check_new_result("attention", keywords)
    is_packed = keywords.get("cu_seqlens_q") is not None or keywords.get("cu_seqlens_k") is not None
    is_paged, appends = keywords.get("page_table") is not None, keywords.get("new_k") is not None
    # Ranks that appended different sequences to their replicas of the pages would no longer have replicas.
    b = "_" if is_packed or (is_paged and appends) else "b"
    letters = dict.fromkeys(("k", "v"), "_h_" if is_paged else b + "_h_")
    letters |= dict.fromkeys(("q", "new_k", "new_v"), b + "_h_")
    letters |= dict.fromkeys(("alibi_slopes", "q_scale", "k_scale", "v_scale", "out_scale"), b + "h")
    letters |= {"mask": b + "h__", "sinks": "h", "cache_seqlens": b, "page_table": b + "_"}
    letters |= dict.fromkeys(("cu_seqlens_q", "cu_seqlens_k", "cu_seqlens_new", "rotary_cos", "rotary_sin"), "")
    heads = _heads(keywords["k"]) if _heads(keywords["k"]) > 1 else _heads(keywords["q"])
    division = Division("attention", keywords, letters, {"h": heads}, ("k", "v") if appends else ())
    result = ty.attention(**division.locals())
    b = "" if keywords.get("cu_seqlens_q") is not None else b
    if not keywords.get("return_lse"):
        return division.whole(result, b + "_h_")
    return division.whole(result[0], b + "_h_"), division.whole(result[1], b + "h_")


def merge_attention(**keywords: Any) -> Any:
    check_new_result("merge_attention", keywords)
    b = "b" if len(getattr(keywords["out_a"], "shape", ())) == 4 else ""
    letters = {"out_a": b + "sh_", "out_b": b + "sh_", "lse_a": b + "hs", "lse_b": b + "hs"}
    division = Division("merge_attention", keywords, letters)
    out, lse = ty.merge_attention(**division.locals())
    return division.whole(out, b + "sh_"), division.whole(lse, b + "hs")


def quantize(**keywords: Any) -> Sharded:
    """Each rank quantizes its own part, so no block of scales spans two."""
    check_new_result("quantize", keywords)
    x = keywords["x"]
    if not isinstance(x, DTensor):
        raise refusal("quantize: `x`", "is no DTensor, but another argument is", "Distribute it, or neither")
    for name in ("scales", "zeros"):
        if keywords.get(name) is not None and keywords[name].numel() != 1:
            fault = "has several elements, but `x` is distributed"
            raise refusal(f"quantize: `{name}`", fault, "Quantize first, and then call `distribute_weight`")
    division = Division("quantize", keywords, {"x": BATCH, "global_scale": "", "scales": "", "zeros": ""})
    cuts = tuple(None if letter == "_" else division.letters["x"].index(letter) for letter in division.cut)
    return Sharded(ty.quantize(**division.locals()), division.mesh, tuple(x.shape), cuts)


def dequantize(**keywords: Any) -> Any:
    check_new_result("dequantize", keywords)
    division = Division("dequantize", keywords, {"x": BATCH})
    return division.whole(ty.dequantize(**division.locals()), division.letters["x"])


def prepare(weight: Any) -> Sharded:
    if not isinstance(weight, Sharded):
        raise refusal("prepare: `weight`", "is not quantized", "Call `quantize` first")
    return weight._with(ty.prepare(weight.local))
