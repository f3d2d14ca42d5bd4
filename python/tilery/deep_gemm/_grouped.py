"""Groups that split M. Only the device reads their layouts, so nothing waits for it."""

from typing import Any

import torch

from tilery import Format, Quantized
from tilery._frameworks.base import refusal
from tilery._grouped import grouped_gemm
from tilery._stand_ins import check_sizes, check_tensors, flag
from tilery.deep_gemm._casts import align
from tilery.deep_gemm._operands import Pair, Recipe, read_pair, wrap_pairs
from tilery.deep_gemm._settings import settings


def _check_layout(function: str, layout: Any, a: Any, b: Any, is_psum: bool) -> None:
    check_sizes(function, "grouped_layout", layout)
    if a.ndim != 2 or b.ndim != 3:
        raise refusal(f"{function}: `a` and `b`", f"have {a.ndim} and {b.ndim} axes", "Pass (M, K) and (G, N, K)")
    count, unit = (b.shape[0], "groups") if is_psum else (a.shape[0], "rows")
    if layout.shape[0] != count:
        fault = f"has {layout.shape[0]} entries, for {count} {unit}"
        way_out = "Pass the group of each row, or with `use_psum_layout` the end of each group"
        raise refusal(f"{function}: `grouped_layout`", fault, way_out)


def _offsets_of_psum(ends: Any, rows: int) -> Any:
    """A group keeps the padding that follows it."""
    return align(ends, settings.alignment).clamp(max=rows)


def _group_of_each_row(offsets: Any, rows: int) -> Any:
    return torch.searchsorted(offsets, torch.arange(rows, dtype=torch.int32, device=offsets.device), right=True)


def _offsets_of_ids(ids: Any, groups: int) -> tuple[Any, Any]:
    """A group lasts until a later one begins. Also returns which rows that would give the wrong weights."""
    rows = ids.shape[0]
    if rows == 0:
        return ids.new_zeros(groups), ids.bool()
    row = torch.arange(rows, dtype=torch.int32, device=ids.device)
    is_real = ids >= 0
    end = ((row + 1) * is_real).max()
    starts = end.repeat(groups + 1).scatter_reduce(0, ids.clamp(0, groups).long(), row, "amin")
    offsets = starts[1:].flip(0).cummin(0).values.flip(0)
    return offsets, is_real & (_group_of_each_row(offsets, rows).clamp(max=groups - 1) != ids)


def _rows_of(a: Any, rows: Any) -> Any:
    if not isinstance(a, Quantized):
        return a.index_select(0, rows)
    block_rows, block_depth = a.format.block
    codes = a.codes.view(torch.uint8).index_select(0, rows).view(a.codes.dtype)
    scales = a.scales.T.index_select(1, rows // block_rows).T  # In columns, as `quantize` lays them out.
    return Quantized(codes, scales, Format(a.format.element, a.format.scale, (1, block_depth)))


def _alpha_unless(function: str, is_bad: Any, groups: int) -> Any:
    """A GPU cannot refuse what only it has read, but it can spoil the result for all to see."""
    if is_bad.is_cpu and not torch.compiler.is_compiling() and is_bad.any():
        promise = " that never decrease, as `set_ids_in_order` has promised" if settings.ids_in_order else ""
        fault = f"must hold -1 and ids below {groups}{promise}"
        raise refusal(f"{function}: `grouped_layout`", fault, "Pass the group of each row")
    return torch.where(is_bad.any(), torch.nan, 1.0).float().expand(groups)


def _run_contiguous(function: str, a: Any, b: Any, d: Any, layout: Any, is_psum: bool, expected_m: int | None) -> None:
    rows, groups = a.shape[0], b.shape[0]
    choices: Any = {"typical_size": expected_m, "sm_limit": settings.sm_limit}
    if is_psum:
        grouped_gemm(a, b, _offsets_of_psum(layout, rows), out=d, **choices)
    elif settings.ids_in_order:
        offsets, is_astray = _offsets_of_ids(layout, groups)
        grouped_gemm(a, b, offsets, alpha=_alpha_unless(function, is_astray, groups), out=d, **choices)
    else:
        ids, order = torch.where(layout < 0, groups, layout).sort(stable=True)
        group = torch.arange(groups, dtype=torch.int32, device=ids.device)
        offsets = torch.searchsorted(ids, group, right=True, out_int32=True)
        alpha, in_order = _alpha_unless(function, layout >= groups, groups), d.new_empty(d.shape)
        d.index_copy_(0, order, grouped_gemm(_rows_of(a, order), b, offsets, alpha=alpha, out=in_order, **choices))


def _without_padding(scales: Any, ends: Any) -> Any:
    """DeepGEMM lets the scales of padding rows hold anything, even NaN."""
    rows = scales.shape[0]
    end = torch.cat([ends, ends.new_zeros(1)])[_group_of_each_row(_offsets_of_psum(ends, rows), rows)]
    return scales.masked_fill((torch.arange(rows, device=ends.device) >= end)[:, None], 0)


def m_grouped_fp8_gemm_nt_contiguous(
    a: Pair,
    b: Pair,
    d: Any,
    grouped_layout: Any,
    recipe: Recipe = None,
    recipe_a: Recipe = None,
    recipe_b: Recipe = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
    use_psum_layout: bool = False,
    ensure_zero_padding: bool = True,
    expected_m_for_psum_layout: int | None = None,
) -> None:
    """Multiplies each row of `a`, (M, K), by the weight of its group in `b`, (G, N, K).

    `grouped_layout` is int32: the group of each row, with -1 for padding. With `use_psum_layout` it is the end of
    each group, and the next begins at a multiple of `get_mk_alignment_for_contiguous_layout()`.
    """
    function = "m_grouped_fp8_gemm_nt_contiguous"
    check_tensors(function, 2, d=d)
    (data, scales), b = read_pair(function, "a", a), read_pair(function, "b", b)
    is_psum = flag(function, "use_psum_layout", use_psum_layout)
    _check_layout(function, grouped_layout, data, b[0], is_psum)
    if flag(function, "ensure_zero_padding", ensure_zero_padding) and is_psum and scales.shape[0] == data.shape[0]:
        scales = _without_padding(scales, grouped_layout)
    x, weights = wrap_pairs(function, (data, scales), b, recipe, recipe_a, recipe_b)
    _run_contiguous(function, x, weights, d, grouped_layout, is_psum, expected_m_for_psum_layout)


def m_grouped_bf16_gemm_nt_contiguous(
    a: Any,
    b: Any,
    d: Any,
    grouped_layout: Any,
    compiled_dims: str = "nk",
    use_psum_layout: bool = False,
    ensure_zero_padding: bool = True,
    expected_m_for_psum_layout: int | None = None,
) -> None:
    """As `m_grouped_fp8_gemm_nt_contiguous`. Padding that is 0 in `a` is always 0 in `d`."""
    function = "m_grouped_bf16_gemm_nt_contiguous"
    check_tensors(function, 2, a=a, b=b, d=d)
    is_psum = flag(function, "use_psum_layout", use_psum_layout)
    _check_layout(function, grouped_layout, a, b, is_psum)
    _run_contiguous(function, a, b.mT, d, grouped_layout, is_psum, expected_m_for_psum_layout)


def _run_masked(function: str, a: Any, b: Any, d: Any, masked_m: Any, expected_m: int) -> None:
    check_tensors(function, 3, d=d)
    check_sizes(function, "masked_m", masked_m)
    grouped_gemm(a, b, counts=masked_m, out=d, typical_size=expected_m, sm_limit=settings.sm_limit)


def m_grouped_fp8_gemm_nt_masked(
    a: Pair,
    b: Pair,
    d: Any,
    masked_m: Any,
    expected_m: int,
    recipe: Recipe = None,
    recipe_a: Recipe = None,
    recipe_b: Recipe = None,
    compiled_dims: str = "nk",
    disable_ue8m0_cast: bool = False,
) -> None:
    """Multiplies the first `masked_m[g]` rows of `a`, (G, M, K), by `b`, (G, N, K). The other rows of `d` stay."""
    function = "m_grouped_fp8_gemm_nt_masked"
    inputs = wrap_pairs(function, read_pair(function, "a", a), read_pair(function, "b", b), recipe, recipe_a, recipe_b)
    _run_masked(function, *inputs, d, masked_m, expected_m)


def m_grouped_bf16_gemm_nt_masked(
    a: Any, b: Any, d: Any, masked_m: Any, expected_m: int, compiled_dims: str = "nk"
) -> None:
    """As `m_grouped_fp8_gemm_nt_masked`."""
    function = "m_grouped_bf16_gemm_nt_masked"
    check_tensors(function, 3, a=a, b=b)
    _run_masked(function, a, b.mT, d, masked_m, expected_m)
