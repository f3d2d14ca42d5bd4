from typing import Any

import torch

from tilery._frameworks.base import refusal
from tilery._grouped import grouped_gemm
from tilery._quantize import dequantize
from tilery._stand_ins import ceil_div, check_sizes, check_tensors, flag
from tilery.functional._recipes import MICRO_BLOCKS, Scaling, check_contraction, depth, element_of, read_scaling, wrap

FUNCTION = "scaled_grouped_mm"
TILE_ROWS, TILE_COLUMNS = 128, 4  # Of swizzled scales.


def grouped_mm(mat_a: Any, mat_b: Any, *, offs: Any = None, bias: Any = None, out_dtype: Any = None) -> Any:
    """A product for each group. `offs` holds the groups' ends along M, N or K, as the ranks of the inputs say."""
    return grouped_gemm(mat_a, mat_b, offs, bias=bias, out_dtype=out_dtype)


def scaled_grouped_mm(
    mat_a: Any,
    mat_b: Any,
    scale_a: Any,
    scale_recipe_a: Any,
    scale_b: Any,
    scale_recipe_b: Any,
    swizzle_a: Any = None,
    swizzle_b: Any = None,
    bias: Any = None,
    offs: Any = None,
    output_dtype: Any = torch.bfloat16,
    contraction_dim: list[int] | tuple[int, ...] = (),
    use_fast_accum: bool = False,
) -> Any:
    """`grouped_mm` of FP8 or FP4 matrices. As in PyTorch, each group's scales are swizzled on their own."""
    check_tensors(FUNCTION, 2, mat_a=mat_a, mat_b=mat_b)
    check_contraction(FUNCTION, contraction_dim, mat_a, mat_b)
    if mat_a.ndim == 2 or mat_b.ndim == 2:
        check_sizes(FUNCTION, "offs", offs)
    groups = mat_a.shape[0] if mat_a.ndim > 2 else mat_b.shape[0] if mat_b.ndim > 2 else offs.shape[0]
    splits_k = mat_a.ndim == mat_b.ndim == 2
    output_dtype = torch.bfloat16 if output_dtype is None else output_dtype

    alpha: Any = 1.0
    operands, row_factors = [], []
    for name, codes, scaling in (
        ("mat_a", mat_a, read_scaling(FUNCTION, "a", scale_a, scale_recipe_a, swizzle_a)),
        ("mat_b", mat_b.mT, read_scaling(FUNCTION, "b", scale_b, scale_recipe_b, swizzle_b)),
    ):
        element = element_of(FUNCTION, name, codes)
        if scaling.global_scale is not None:
            alpha = alpha * _of_each_group(scaling.name, scaling.global_scale, groups)
            scaling = Scaling(scaling.name, scaling.recipe, scaling.scales, scaling.is_swizzled)
        if splits_k and scaling.recipe == "RowWise":
            row_factors.append(_of_each_row(scaling, groups, codes.shape[0], name == "mat_a"))
            scaling = Scaling(scaling.name, "TensorWise", scaling.scales.new_ones(()), False)
        elif scaling.is_swizzled and codes.ndim == 2:
            scaling = Scaling(scaling.name, scaling.recipe, _unswizzle_groups(scaling, codes, offs, splits_k), False)
        operands.append(wrap(codes, element, scaling))

    a: Any = operands[0]
    w: Any = operands[1]
    if splits_k and any(x.format.block[1] in MICRO_BLOCKS.values() for x in operands):
        a, w = dequantize(a, "bf16"), dequantize(w, "bf16")  # No GPU splits such blocks among groups. This is exact.
    fast = flag(FUNCTION, "use_fast_accum", use_fast_accum)
    if not row_factors:
        return grouped_gemm(a, w.mT, offs, alpha=alpha, bias=bias, out_dtype=output_dtype, fast_accumulate=fast)
    sums = grouped_gemm(a, w.mT, offs, alpha=alpha, out_dtype="fp32", fast_accumulate=fast)
    for factors in row_factors:
        sums = sums * factors
    return (sums if bias is None else sums + bias.unsqueeze(-2)).to(output_dtype)


def _of_each_group(name: str, global_scale: Any, groups: int) -> Any:
    if global_scale.numel() != 1 and global_scale.numel() != groups:
        fault = f"has {global_scale.numel()} global scales, for {groups} groups"
        raise refusal(name, fault, "Pass one for each group, or one for all")
    return global_scale.reshape(-1).expand(groups)


def _of_each_row(scaling: Scaling, groups: int, rows: int, is_first: bool) -> Any:
    """Where groups split K, each has its own scale for a row. They come shaped to multiply the result."""
    if scaling.scales.numel() != groups * rows:
        fault = f"has {scaling.scales.numel()} elements, but the {groups} groups that split K have {rows} each"
        raise refusal(scaling.name, fault, "Concatenate the groups' scales")
    return scaling.scales.reshape(groups, rows, 1) if is_first else scaling.scales.reshape(groups, 1, rows)


def _place_in_groups(ends: Any, length: int, padding: int) -> tuple[Any, Any, Any]:
    """For each index of a split axis: its place in its group, and that group's start and size once all are padded."""
    ends = torch.cat([ends.new_zeros(1), ends]).long()
    padded = ceil_div(ends.diff(append=ends[-1:]), padding) * padding  # The last is for what no group has.
    index = torch.arange(length, device=ends.device)
    group = torch.searchsorted(ends, index, right=True) - 1  # Inductor cannot search a slice, such as ends[1:].
    return index - ends[group], (padded.cumsum(0) - padded)[group], padded[group]


def _unswizzle_groups(scaling: Scaling, codes: Any, offs: Any, splits_k: bool) -> Any:
    """Scales in rows, from the tiles of one group after another. Only the device reads the groups' sizes."""
    block = MICRO_BLOCKS[scaling.recipe]
    rows, columns = codes.shape[0], ceil_div(depth(codes), block)
    all_rows, all_columns = ceil_div(rows, TILE_ROWS) * TILE_ROWS, ceil_div(columns, TILE_COLUMNS) * TILE_COLUMNS
    flat = scaling.scales.reshape(-1)
    least = all_rows * columns if splits_k else rows * all_columns
    if flat.element_size() != 1 or flat.numel() < least:
        fault = f"has {flat.numel()} elements of {flat.dtype}, but must have at least {least} of one byte"
        raise refusal(scaling.name, fault, "Swizzle each group's scales, and concatenate them")
    if splits_k:
        row = torch.arange(rows, device=offs.device)[:, None]
        column, start, width = _place_in_groups(ceil_div(offs, block), columns, TILE_COLUMNS)
        start = start * all_rows
    else:
        row, start, _ = (x[:, None] for x in _place_in_groups(offs, rows, TILE_ROWS))
        column, width = torch.arange(columns, device=offs.device), all_columns
        start = start * all_columns
    down = row // TILE_ROWS * TILE_ROWS * width + row % 32 * 16 + row % TILE_ROWS // 32 * TILE_COLUMNS
    across = column // TILE_COLUMNS * TILE_ROWS * TILE_COLUMNS + column % TILE_COLUMNS
    return flat[(start + down + across).clamp(0, flat.numel() - 1)]
