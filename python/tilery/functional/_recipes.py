"""What PyTorch's recipes and swizzles say about an operand, and the `Quantized` that says the same."""

from typing import Any, NamedTuple

import torch

from tilery import Format, Quantized
from tilery._frameworks.base import refusal
from tilery._stand_ins import ceil_div, check_tensors, unsupported

ELEMENTS = {"torch.float8_e4m3fn": "e4m3", "torch.float8_e5m2": "e5m2", "torch.float4_e2m1fn_x2": "e2m1"}

# By the names of torch.nn.functional.ScalingType: the type of the scales, and their block in a (rows, K) matrix.
RECIPES: dict[str, tuple[str, tuple[int | None, int | None]]] = {
    "TensorWise": ("fp32", (None, None)),
    "RowWise": ("fp32", (1, None)),
    "BlockWise1x16": ("ue4m3", (1, 16)),
    "BlockWise1x32": ("ue8m0", (1, 32)),
    "BlockWise1x128": ("fp32", (1, 128)),
    "BlockWise128x128": ("fp32", (128, 128)),
}
MICRO_BLOCKS = {"BlockWise1x16": 16, "BlockWise1x32": 32}


class Scaling(NamedTuple):
    name: str  # Begins a message about the scales.
    recipe: str
    scales: Any
    is_swizzled: bool
    global_scale: Any = None


def _listed(value: Any) -> list[Any]:
    if value is None:
        return []
    return list(value) if isinstance(value, (list, tuple)) else [value]


def _names(function: str, argument: str, members: Any, enum: str, allowed: Any) -> list[str]:
    names = [getattr(member, "name", "") for member in _listed(members)]
    if not all(name in allowed for name in names):
        raise unsupported(function, argument, members, f"members of {enum}", "Take them from torch.nn.functional")
    return names


def read_scaling(function: str, side: str, scale: Any, recipe: Any, swizzle: Any) -> Scaling:
    """From the three arguments that end in `side`. A second level is a global scale."""
    scales = _listed(scale)
    recipes = _names(function, f"scale_recipe_{side}", recipe, "ScalingType", RECIPES)
    swizzles = _names(function, f"swizzle_{side}", swizzle, "SwizzleType", ("NO_SWIZZLE", "SWIZZLE_32_4_4"))
    if not recipes or recipes[1:] not in ([], ["TensorWise"]):
        allowed = "one recipe, or one and then TensorWise"
        raise unsupported(function, f"scale_recipe_{side}", recipes, allowed, "Multiply the other scales together")
    name = f"{function}: `scale_{side}`"
    if len(scales) != len(recipes) or len(swizzles) > len(recipes):
        fault = f"has {len(scales)} tensors, for {len(recipes)} recipes and {len(swizzles)} swizzles"
        raise refusal(name, fault, "Pass a tensor and at most one swizzle for each recipe")
    for tensor in scales:
        check_tensors(function, 0, **{f"scale_{side}": tensor})
    for level, level_swizzle in zip(recipes, swizzles, strict=False):
        if level_swizzle != "NO_SWIZZLE" and level not in MICRO_BLOCKS:
            fault = f"is {level_swizzle}, but {level} scales are never swizzled"
            raise refusal(f"{function}: `swizzle_{side}`", fault, "Pass NO_SWIZZLE")
    is_swizzled = swizzles[:1] == ["SWIZZLE_32_4_4"]
    return Scaling(name, recipes[0], scales[0], is_swizzled, scales[1] if len(scales) > 1 else None)


def element_of(function: str, name: str, matrix: Any) -> str:
    if str(matrix.dtype) not in ELEMENTS:
        fault = f"holds {matrix.dtype}, but must hold one of {', '.join(ELEMENTS)}"
        raise refusal(f"{function}: `{name}`", fault, "Convert it, or call `tilery.gemm`")
    return ELEMENTS[str(matrix.dtype)]


def depth(codes: Any) -> int:
    """K, of which FP4 has two in each element."""
    columns: int = codes.shape[-1]
    return columns * 2 if ELEMENTS[str(codes.dtype)] == "e2m1" else columns


def unpadded(scales: Any, codes: Any) -> Any:
    """Scales of 128x128 blocks may have their last axis, along K, padded to a multiple of 4."""
    blocks = ceil_div(depth(codes), 128)
    return scales[..., :blocks] if scales.shape[-1] == ceil_div(blocks, 4) * 4 else scales


def wrap(codes: Any, element: str, scaling: Scaling) -> Quantized:
    """`codes` are (..., rows, K), so those of the second operand come transposed."""
    scale_type, block = RECIPES[scaling.recipe]
    scales = scaling.scales
    if scale_type == "fp32" and scales.dtype != torch.float32:
        raise refusal(scaling.name, f"holds {scales.dtype}, but {scaling.recipe} scales are fp32", "Convert it")
    if scaling.recipe in ("TensorWise", "RowWise"):
        shape = (*codes.shape[:-1], 1) if scaling.recipe == "RowWise" else ()
        if scales.numel() != torch.Size(shape).numel():
            fault = f"has the shape {tuple(scales.shape)}, but {scaling.recipe} scales here have {shape[:-1]}"
            raise refusal(scaling.name, fault, "Pass those, or the recipe that made it")
        scales = scales.reshape(shape)
    elif scaling.recipe == "BlockWise128x128" and scales.ndim > 1:
        scales = unpadded(scales.mT, codes)
    return Quantized(
        codes,
        scales,
        Format(element, scale_type, block),
        global_scale=scaling.global_scale,
        scale_layout="interleaved" if scaling.is_swizzled else "rows",
    )


def check_contraction(function: str, contraction_dim: Any, mat_a: Any, mat_b: Any) -> None:
    axes = _listed(contraction_dim)
    if axes and not (len(axes) == 2 and axes[0] in (-1, mat_a.ndim - 1) and axes[1] in (-2, mat_b.ndim - 2)):
        raise unsupported(function, "contraction_dim", contraction_dim, "() and (-1, -2)", "Pass transposed views")
