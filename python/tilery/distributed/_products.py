"""The rules of `gemm`, `grouped_gemm` and `moe`."""

from functools import partial
from typing import Any

import torch
from torch.distributed.tensor import Replicate

import tilery as ty
from tilery._frameworks.base import refusal
from tilery._stand_ins import check_sizes
from tilery.distributed._division import Division, mesh_of
from tilery.distributed._sharded import Sharded

BATCH = "ABCDEFGH"
WIDE_TYPES = ("bf16", "fp16", "fp32", "fp64", "int32", "complex64", "bfloat16", "float16", "float32", "float64")
GATED = ("swiglu", "clamped_swiglu")


def check_new_result(function: str, keywords: dict[str, Any]) -> None:
    if keywords.get("out") is not None:
        raise refusal(f"{function}: `out`", "is given with distributed arguments", "Use the result that is returned")


def _check_product(function: str, keywords: dict[str, Any]) -> None:
    mesh_of(function, keywords)
    check_new_result(function, keywords)
    for name in ("a", "b"):
        if not getattr(keywords[name], "shape", ()):
            raise refusal(f"{function}: `{name}`", "has no axes", "Pass a matrix")
    dtype = keywords.get("out_dtype")
    if keywords.get("out_scale") is not None or (dtype is not None and str(dtype).split(".")[-1] not in WIDE_TYPES):
        fault = "is quantized, which partial sums cannot be"
        raise refusal(f"{function}: a distributed result", fault, "Ask for a wider type, and `quantize` that")
    if keywords.get("activation") not in (None, "relu", "gelu", "silu", *GATED):
        way_out = 'Pass "relu", "gelu", "silu", "swiglu" or "clamped_swiglu"'
        raise refusal(f"{function}: `activation`", f"is {keywords['activation']!r}", way_out)
    if keywords.get("activation") in GATED and (keywords.get("c") is not None or keywords["b"].shape[-1] % 2):
        raise refusal(f"{function}: a gated activation", "takes no `c`, and needs an even N", "Change the call")


def _add_once(division: Division, local: dict[str, Any]) -> None:
    """Of the ranks whose sums are added up, only the first adds `c` and the bias."""
    if division.rank("k") == 0:
        return
    for name in ("c", "bias"):
        x = local.get(name)
        if x is not None and x.requires_grad and torch.is_grad_enabled():  # Every rank must send a gradient back.
            local[name] = x.masked_fill(x.new_ones((), dtype=torch.bool), 0)
        elif x is not None:
            local[name] = None
            if name == "c":
                local["beta"] = None


def _must_wait(division: Division, activation: str | None) -> bool:
    """Whether an activation would meet partial sums, or gates whose partners another rank has."""
    if activation is None or division.ranks("k") > 1:
        return activation is not None
    b, ranks = division.keywords["b"], division.ranks("n")
    if activation == "swiglu":
        return ranks > 1 and not getattr(b, "_is_gated", False)
    return activation == "clamped_swiglu" and b.shape[-1] // 2 % ranks != 0


def _activate(sums: Any, activation: str) -> Any:
    placements = [
        Replicate() if each.is_partial() or (activation in GATED and each.is_shard(sums.ndim - 1)) else each
        for each in sums.placements
    ]
    sums = sums.redistribute(placements=placements)
    x = sums if sums.dtype == torch.float64 else sums.float()
    if activation == "swiglu":
        gate, up = x.chunk(2, -1)
        x = torch.nn.functional.silu(gate) * up
    elif activation == "clamped_swiglu":
        gate, up = x.unflatten(-1, (-1, 2)).unbind(-1)
        gate = gate.clamp(max=7)
        x = gate * torch.sigmoid(1.702 * gate) * (up.clamp(-7, 7) + 1)
    else:
        x = getattr(torch.nn.functional, activation)(x)
    return x.to(sums.dtype)


def _run(division: Division, function: Any, local: dict[str, Any], result: str) -> Any:
    _add_once(division, local)
    if "b" in division.moved:
        local.pop("constant_b", None)  # The promise was not about a copy that is still being written.
    activation = local.get("activation")
    if activation is None or not _must_wait(division, activation):
        return division.whole(function(**local), result)
    return _activate(division.whole(function(**{**local, "activation": None}), result), activation)


def gemm(**keywords: Any) -> Any:
    _check_product("gemm", keywords)
    a, b = keywords["a"], keywords["b"]
    a_axes, b_axes = len(a.shape), len(b.shape)
    batch = BATCH[len(BATCH) - max(a_axes - 2, b_axes - 2, 0) :]
    result = batch + ("m" if a_axes > 1 else "") + ("n" if b_axes > 1 else "")
    letters = {"b": batch + "kn" if b_axes > 1 else "k", "a": batch + "mk", "c": result, "bias": "n"}
    division = Division("gemm", keywords, letters)
    if not isinstance(b, Sharded) or not b.is_transposed:
        return _run(division, ty.gemm, division.locals(), result)

    apart = {"b": b.local}
    if b._is_gated and keywords.get("activation") != "swiglu":
        b._check_in_order("gemm: `b`")
    if b._is_gated and keywords.get("bias") is not None:
        halves = division.local("bias", without="n").unflatten(-1, (2, division.ranks("n"), -1))
        apart["bias"] = halves[..., division.rank("n"), :].flatten(-2)
    if b._columns is not None:
        if not isinstance(a, torch.Tensor):
            b._check_in_order("gemm: `b`")
        apart["a"] = division.local("a", without="k").index_select(-1, b._columns)
    return _run(division, ty.gemm, {**division.locals(tuple(apart)), **apart}, result)


def _own_groups(division: Division, **local: Any) -> Any:
    """The rank's groups begin at a row that only its device knows, so the rows are turned until that is the first."""
    offsets, rows = local["offsets"], local["a"].shape[0]
    groups = offsets.shape[0] // division.ranks("g")
    first = division.rank("g") * groups
    start = offsets[first - 1].clamp(0, rows) if first else 0
    row = torch.arange(rows, device=offsets.device)
    turn = (row + start) % max(rows, 1)
    local["a"], local["offsets"] = local["a"][turn], offsets[first : first + groups] - start
    if getattr(local.get("c"), "ndim", 0) == 2 and local["c"].shape[0] == rows:
        local["c"] = local["c"][turn]
    return ty.grouped_gemm(**local)[(row - start) % max(rows, 1)]


def grouped_gemm(**keywords: Any) -> Any:
    _check_product("grouped_gemm", keywords)
    a, b = keywords["a"], keywords["b"]
    a_letters, b_letters, result = {
        (2, 3): ("_k", "gkn", "_n"),
        (2, 2): ("m_", "_n", "_mn"),
        (3, 2): ("_mk", "k_", "m_"),
    }.get((len(a.shape), len(b.shape)), ("g_k", "gkn", "g_n"))
    letters = {"b": b_letters, "a": a_letters, "c": result, "offsets": "_"}
    each_group, each_column = ("g" if "g" in b_letters else "_"), result[-1]
    letters |= {"bias": each_group + each_column, "counts": each_group, "alpha": each_group, "beta": each_group}
    splits_rows = result == "_n"
    counts = {"g": b.shape[0] if isinstance(a, torch.Tensor) else 1} if splits_rows else {}
    division = Division("grouped_gemm", keywords, letters, counts)
    if splits_rows and division.ranks("g") > 1:
        check_sizes("grouped_gemm", "offsets", keywords.get("offsets"))
        if keywords["offsets"].shape[0] != b.shape[0]:
            fault = f"has {keywords['offsets'].shape[0]} entries, for {b.shape[0]} groups"
            raise refusal("grouped_gemm: `offsets`", fault, "Pass the ends of all groups to every rank")
        return _run(division, partial(_own_groups, division), division.locals(), result)
    return _run(division, ty.grouped_gemm, division.locals(), result)


def moe(**keywords: Any) -> Any:
    check_new_result("moe", keywords)
    letters = {"w_up": "e__", "w_down": "e__", "up_bias": "e_", "down_bias": "e_"}
    letters |= dict.fromkeys(("x", "expert_ids", "expert_weights"), "t_")
    experts = (*getattr(keywords["w_up"], "shape", ()), 1)[0]
    division = Division("moe", keywords, letters, {"e": experts})
    local = division.locals()
    if division.ranks("e") > 1:
        count = experts // division.ranks("e")
        first, ids = division.rank("e") * count, local["expert_ids"]
        is_own = (ids >= first) & (ids < first + count)
        # An id that is no expert stays one, so that it is refused or skipped as on one device.
        local["expert_ids"] = torch.where(is_own, ids - first, torch.where(ids < experts, ids.clamp(max=-1), ids))
    return division.whole(ty.moe(**local), "t_")
