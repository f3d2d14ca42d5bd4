from typing import Any

import torch

from tilery import Format, Quantized
from tilery._frameworks.base import refusal
from tilery._gemm import gemm
from tilery._stand_ins import ceil_div, check_tensors, flag
from tilery.functional._recipes import (
    ELEMENTS,
    Scaling,
    check_contraction,
    depth,
    element_of,
    read_scaling,
    unpadded,
    wrap,
)


def _check_matrices(function: str, **matrices: Any) -> list[str]:
    """Returns the types of their elements."""
    check_tensors(function, 2, **matrices)
    for name, matrix in matrices.items():
        if matrix.ndim != 2:
            raise refusal(f"{function}: `{name}`", f"has {matrix.ndim} axes, but must have 2", "Call `tilery.gemm`")
    return [element_of(function, name, matrix) for name, matrix in matrices.items()]


def _as_vector(bias: Any) -> Any:
    """PyTorch also takes one row."""
    return bias[0] if getattr(bias, "ndim", 0) == 2 and bias.shape[0] == 1 else bias


def _infer_scaling(name: str, scales: Any, codes: Any, is_transposed: bool) -> Scaling:
    """Where two recipes have scales of one shape, they mean the same."""
    if scales.element_size() == 1:
        return Scaling(name, "BlockWise1x16" if scales.dtype == torch.float8_e4m3fn else "BlockWise1x32", scales, True)
    if scales.numel() == 1:
        return Scaling(name, "TensorWise", scales, False)
    rows, blocks = codes.shape[0], ceil_div(depth(codes), 128)
    shapes = [(rows, 1), (rows, blocks), (ceil_div(rows, 128), blocks)]
    if scales.ndim == 2:
        grid = scales.T if is_transposed else scales
        if grid.shape == shapes[0]:
            return Scaling(name, "RowWise", grid, False)
        if grid.shape == shapes[1]:
            return Scaling(name, "BlockWise1x128", grid, False)
        if unpadded(grid, codes).shape == shapes[2]:
            return Scaling(name, "BlockWise128x128", grid.T, False)
    by_row, by_1x128, by_128x128 = (shape[::-1] if is_transposed else shape for shape in shapes)
    way_out = f"Pass one element, {by_row}, {by_1x128} for blocks of 1x128, or {by_128x128} for blocks of 128x128"
    raise refusal(name, f"has the shape {tuple(scales.shape)}, which fits no recipe", way_out)


def _scaled_mm(
    input: Any,
    mat2: Any,
    scale_a: Any,
    scale_b: Any,
    bias: Any = None,
    scale_result: Any = None,
    out_dtype: Any = None,
    use_fast_accum: bool = False,
    *,
    out: Any = None,
) -> Any:
    """`torch._scaled_mm`: the product of FP8 or FP4 matrices, whose recipes follow from their scales.

    The result has the type of `input` unless `out_dtype` or `out` says otherwise. An FP8 one is divided by
    `scale_result`.
    """
    function = "_scaled_mm"
    a_element, b_element = _check_matrices(function, input=input, mat2=mat2)
    check_tensors(function, 0, scale_a=scale_a, scale_b=scale_b)
    a = wrap(input, a_element, _infer_scaling(f"{function}: `scale_a`", scale_a, input, False))
    w = wrap(mat2.T, b_element, _infer_scaling(f"{function}: `scale_b`", scale_b, mat2.T, True))
    if out_dtype is None:
        out_dtype = getattr(out, "dtype", input.dtype)
    bias, fast = _as_vector(bias), flag(function, "use_fast_accum", use_fast_accum)
    if scale_result is None:
        return gemm(a, w.T, bias=bias, out=out, out_dtype=out_dtype, fast_accumulate=fast)

    if str(out_dtype) not in ELEMENTS:
        fault = f"is given, but only an FP8 result has a scale, and this one is {out_dtype}"
        raise refusal(f"{function}: `scale_result`", fault, "Leave it out")
    if out is None:
        out = input.new_empty((input.shape[0], mat2.shape[1]), dtype=out_dtype)
    scaled_out = Quantized(out, scale_result, Format(ELEMENTS[str(out_dtype)], "fp32", (None, None)))
    gemm(a, w.T, bias=bias, out=scaled_out, fast_accumulate=fast)
    return out


def scaled_mm(
    mat_a: Any,
    mat_b: Any,
    scale_a: Any,
    scale_recipe_a: Any,
    scale_b: Any,
    scale_recipe_b: Any,
    swizzle_a: Any = None,
    swizzle_b: Any = None,
    bias: Any = None,
    output_dtype: Any = torch.bfloat16,
    contraction_dim: list[int] | tuple[int, ...] = (),
    use_fast_accum: bool = False,
) -> Any:
    """The product of FP8 or FP4 matrices, (M, K) and (K, N). Any recipe goes with any other."""
    function = "scaled_mm"
    a_element, b_element = _check_matrices(function, mat_a=mat_a, mat_b=mat_b)
    check_contraction(function, contraction_dim, mat_a, mat_b)
    a = wrap(mat_a, a_element, read_scaling(function, "a", scale_a, scale_recipe_a, swizzle_a))
    w = wrap(mat_b.T, b_element, read_scaling(function, "b", scale_b, scale_recipe_b, swizzle_b))
    return gemm(
        a,
        w.T,
        bias=_as_vector(bias),
        out_dtype=mat_a.dtype if output_dtype is None else output_dtype,
        fast_accumulate=flag(function, "use_fast_accum", use_fast_accum),
    )
