"""Weights of FP8 and FP4 codes. All owners store those as Tilery does, under various names."""

from typing import Any

import torch

from tilery._checkpoints.layer import FLOATS, Layer
from tilery._checkpoints.settings import Settings
from tilery._format import Format
from tilery._holders import Quantized

Block = tuple[int | None, int | None]

_E4M3 = (torch.float8_e4m3fn,)
_E8M0 = (torch.uint8, getattr(torch, "float8_e8m0fnu", torch.uint8))


def block_count(size: int, side: int | None) -> int:
    return 1 if side is None else -(-size // side)


def fp8(layer: Layer, block: Block | None = None, scales_name: str = "weight_scale") -> Quantized:
    """Without a `block`, it is the usual one that fits the scales."""
    codes = layer.take("weight", _E4M3, ("N", "K"))
    scales = layer.take(scales_name, FLOATS + _E8M0)
    n, k = codes.shape
    is_power = scales.dtype in _E8M0

    def fitted(block: Block) -> Any:
        grid = (block_count(n, block[0]), block_count(k, block[1]))
        shapes = [grid, grid[:1], ()] if grid == (1, 1) else [grid, grid[:1]] if block[1] is None else [grid]
        return scales.reshape(grid) if scales.shape in shapes else None

    usual: list[Block] = [(None, None), (1, None), (128, 128)]
    if is_power:
        usual.insert(0, (1, 32))
    for candidate in [block] if block else usual:
        if (grid := fitted(candidate)) is not None:
            format = Format("e4m3", "ue8m0" if is_power else "fp32", candidate)
            return Quantized(codes, grid, format, input_scale=layer.input_scale())
    if block is None:
        raise layer.refusal(scales_name, f"fits no usual block of a weight [{n}, {k}]. Pass the model's `config`")
    rows, columns = block[0] or n, block[1] or k
    grid = [block_count(n, block[0]), block_count(k, block[1])]
    raise layer.refusal(scales_name, f"must have the shape {grid}, for blocks of {rows}x{columns} in [{n}, {k}]")


def mxfp8(layer: Layer) -> Quantized:
    layer.take("weight_scale", _E8M0)
    return fp8(layer, (1, 32))


def _fp4(layer: Layer, codes_name: str, scale_types: tuple[Any, ...], group: int) -> tuple[Any, Any]:
    codes = layer.take(codes_name, [torch.uint8], ("N", "K/2"))
    grid = (len(codes), block_count(2 * codes.shape[1], group))
    return codes, layer.take("weight_scale", scale_types, grid, f"for groups of {group}")


def nvfp4(layer: Layer, codes_name: str, global_name: str, *, divides: bool) -> Quantized:
    codes, scales = _fp4(layer, codes_name, _E4M3, 16)
    global_scale = layer.take_scale(global_name, divides=divides)
    return Quantized(codes, scales, "nvfp4", global_scale=global_scale, input_scale=layer.input_scale())


def mxfp4(layer: Layer) -> Quantized:
    return Quantized(*_fp4(layer, "weight_packed", _E8M0, 32), "mxfp4")


def read_fp8(layer: Layer, settings: Settings) -> Quantized:
    """DeepSeek's and Qwen's blocks, or without those one scale for the matrix or for each row."""
    settings.choice("fmt", ["e4m3"], "e4m3")
    if settings.choice("activation_scheme", ["dynamic", "static"], "dynamic") == "static":
        layer.require_input_scale(settings, "activation_scheme")
    settings.choice("scale_fmt", ["float", "ue8m0"], "float")
    if settings.get("weight_block_size") is not None:
        return fp8(layer, settings.block("weight_block_size"), "weight_scale_inv")  # It multiplies all the same.
    return fp8(layer, None, "weight_scale_inv" if "weight_scale_inv" in layer else "weight_scale")


def read_gpt_oss(layer: Layer, settings: Settings) -> Quantized:
    joint = "" if "blocks" in layer else "_"
    blocks = layer.take(f"{joint}blocks", [torch.uint8], ("E", "N", "K/32", 16))
    return Quantized(blocks.flatten(2), layer.take(f"{joint}scales", _E8M0, blocks.shape[:3]), "mxfp4")
