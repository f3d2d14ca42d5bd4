"""DeepGEMM's pairs of data and scales, as `Quantized`."""

from typing import Any

import torch

from tilery import Format, Quantized
from tilery._frameworks.base import refusal
from tilery._stand_ins import ceil_div, check_tensors, unsupported

Pair = tuple[Any, Any]
Recipe = tuple[int, ...] | None

ELEMENTS = {torch.float8_e4m3fn: "e4m3", torch.float8_e5m2: "e5m2", torch.int8: "e2m1"}


def read_pair(function: str, name: str, pair: Any, is_transposed: bool = False) -> Pair:
    """Returns both with K last."""
    if not isinstance(pair, (tuple, list)) or len(pair) != 2:
        fault = f"is of type {type(pair).__name__}, but must be a pair"
        raise refusal(f"{function}: `{name}`", fault, "Pass (data, scales), as `per_token_cast_to_fp8` returns them")
    data, scales = pair
    check_tensors(function, 2, **{f"{name}[0]": data, f"{name}[1]": scales})
    return (data.mT, scales.mT) if is_transposed else (data, scales)


def _blocks(function: str, b_scales: Any, recipe: Recipe, recipe_a: Recipe, recipe_b: Recipe) -> tuple[Any, Any]:
    if recipe_a is None and recipe_b is None:
        if recipe is None:
            recipe = (1, 1, 128) if b_scales.dtype == torch.int32 else (1, 128, 128)
        if not isinstance(recipe, (tuple, list)) or len(recipe) != 3:
            raise unsupported(function, "recipe", recipe, "three sizes", "Pass those of a block along M, N and K")
        return (recipe[0], recipe[2]), (recipe[1], recipe[2])
    if recipe is not None:
        raise refusal(f"{function}: `recipe`", "is given with `recipe_a` or `recipe_b`", "Pass it, or both of those")
    for name, sides in (("recipe_a", recipe_a), ("recipe_b", recipe_b)):
        if not isinstance(sides, (tuple, list)) or len(sides) != 2:
            raise unsupported(function, name, sides, "two sizes", "Pass both recipes, each as (rows, K) of a block")
    return recipe_a, recipe_b


def _wrap(subject: str, pair: Pair, block: Any) -> Quantized:
    data, scales = pair
    if data.dtype not in ELEMENTS:
        fault = f"holds {data.dtype}, but must hold FP8, or FP4 packed in int8"
        raise refusal(subject, fault, "Cast it, or call the function for bf16")
    element, depth = ELEMENTS[data.dtype], data.shape[-1]
    if element == "e2m1":
        if data.stride(-1) != 1 and data.numel() > 0:
            raise refusal(subject, "holds FP4 that is not packed along K", "Make K its dense axis")
        data, depth = data.view(torch.uint8), depth * 2
    is_packed = scales.dtype == torch.int32
    format = Format(element, "ue8m0" if is_packed else "fp32", (block[0], block[1]))
    if is_packed:
        blocks = ceil_div(depth, block[1])
        if scales.shape[-1] != ceil_div(blocks, 4):
            fault = f"has {scales.shape[-1]} words of packed scales along K, for {blocks} blocks"
            raise refusal(subject, fault, "Pass the recipe that made them")
        scales = scales.unsqueeze(-1).view(torch.uint8).flatten(-2)[..., :blocks]
    return Quantized(data, scales, format)


def wrap_pairs(
    function: str, a: Pair, b: Pair, recipe: Recipe, recipe_a: Recipe, recipe_b: Recipe
) -> tuple[Quantized, Quantized]:
    """The two inputs of `gemm`, from pairs that have K last."""
    a_block, b_block = _blocks(function, b[1], recipe, recipe_a, recipe_b)
    return _wrap(f"{function}: `a`", a, a_block), _wrap(f"{function}: `b`", b, b_block).mT
