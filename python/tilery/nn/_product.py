"""The one GEMM of a linear layer, or of several that are fused."""

from typing import Any

import torch

from tilery import Format, InvalidArgument, gemm, quantize
from tilery.nn._constant import is_promised
from tilery.nn._weights import Blank


def autocast(tensor: Any) -> Any:
    """As PyTorch does for the operands of its own products."""
    if not torch._C._is_any_autocast_enabled() or not isinstance(tensor, torch.Tensor) or tensor.is_meta:
        return tensor
    kind = tensor.device.type
    is_cast = torch.is_autocast_enabled(kind) and tensor.is_floating_point() and tensor.dtype != torch.float64
    return tensor.to(torch.get_autocast_dtype(kind)) if is_cast else tensor


def in_16_bits(x: Any) -> Any:
    return x.bfloat16() if x.dtype in (torch.float32, torch.float64) else x


def blank_result(x: Any, features: int, subject: str) -> Any:
    if not x.is_meta:
        raise InvalidArgument(f"{subject}: the weight is on the meta device. Load a state dict with assign=True.")
    return x.new_empty((*x.shape[:-1], features))


def _quantized_rows(x: Any, format: Format, input_scale: Any) -> Any:
    if input_scale is not None and format.block == (None, None):
        return quantize(x, format, scales=input_scale)
    return quantize(x, format, global_scale=input_scale if format.scale == "ue4m3" else None)


def product(
    x: Any, weight: Any, bias: Any, activations: Format | None, *, gate: str | None = None, is_kept: bool
) -> Any:
    """`is_kept` says that nothing made or brought the weight just for this call."""
    x = autocast(x)
    if x.ndim > 2:
        x = x.contiguous()  # One matrix. A batch would take other kernels, which no warm-up could list.
    choices: Any = {"constant_b": True} if is_kept and is_promised() else {}
    if isinstance(weight, torch.Tensor):
        cast = autocast(weight)
        return gemm(x, cast.T, bias=bias, activation=gate, **(choices if cast is weight else {}))
    if isinstance(weight, Blank):
        return blank_result(x, weight.shape[0], "Linear")
    if activations is None:
        return gemm(in_16_bits(x), weight.T, bias=bias, activation=gate, out_dtype=x.dtype, **choices)
    rows = _quantized_rows(x.flatten(0, -2) if x.ndim > 1 else x[None], activations, weight.input_scale)
    result = gemm(rows, weight.T, bias=bias, activation=gate, out_dtype=x.dtype, **choices)
    return result.view(*x.shape[:-1], result.shape[-1])
