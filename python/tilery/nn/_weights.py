"""How a layer keeps a quantized weight in memory.

It is a plain attribute and no buffer, so no cast of the module reaches its scales.
"""

from dataclasses import dataclass
from typing import Any

import torch

from tilery import Format, InvalidArgument, Prepared, Quantized, prepare, quantize
from tilery.nn._parts import cut, from_parts, layout_of, normal, zeroed

PREPARED_ON: tuple[str, ...] = ("cuda",)  # The CPU would turn the layout back at each call.
_FP8 = ("e4m3", "e5m2")
_DECODED_BLOCK = 16
_DIRECT_BLOCK = 128
_BLACKWELL = 10


@dataclass(frozen=True)
class Blank:
    """A weight on the meta device."""

    format: Format
    shape: tuple[int, ...]
    input_scale: None = None


@dataclass(eq=False)
class Joint:
    """The weights of fused layers, one below the other."""

    weight: Any


@dataclass(frozen=True, eq=False)
class Rows:
    """One layer's share of a `Joint`."""

    joint: Joint
    start: int
    stop: int
    format: Format

    @property
    def shape(self) -> tuple[int, ...]:
        return self.stop - self.start, self.joint.weight.shape[1]

    @property
    def input_scale(self) -> Any:
        return self.joint.weight.input_scale

    def dequantize(self, dtype: Any = None, *, out: Any = None) -> Any:
        return standard(self).dequantize(dtype, out=out)


def to_format(given: Any, subject: str) -> Format:
    """For a weight, which any GPU must be able to decode."""
    try:
        format = given if isinstance(given, Format) else Format.preset(given)
    except InvalidArgument as error:
        raise InvalidArgument(str(error).replace("Format.preset: `name`", subject)) from None
    if (format.block[1] or _DECODED_BLOCK) % _DECODED_BLOCK:
        raise InvalidArgument(
            f"{subject} is {format}, but a GPU needs the columns of a block to be a multiple of {_DECODED_BLOCK}, "
            "or None for all."
        )
    return format


def quantized(weight: Any, format: Format, global_scale: Any = None) -> Quantized | Blank:
    if weight.is_meta:
        return Blank(format, tuple(weight.shape))
    with torch.no_grad():
        return quantize(weight.detach().contiguous(), format, global_scale=global_scale)


def standard(weight: Any) -> Quantized:
    """In the normal form. It may be a view of the layer's memory."""
    if isinstance(weight, Rows):
        return cut(standard(weight.joint.weight), weight.start, weight.stop, weight.format)
    if hasattr(weight, "is_sharded_holder"):
        return standard(weight.full())
    return normal(weight.unprepare() if isinstance(weight, Prepared) else weight)


def device_of(weight: Any) -> Any:
    if isinstance(weight, Blank):
        return torch.device("meta")
    if isinstance(weight, Rows):
        return device_of(weight.joint.weight)
    if hasattr(weight, "is_sharded_holder"):
        return device_of(weight.local)
    return weight.codes.device if isinstance(weight, Quantized) else weight.device


def _suits_8_bits(weight: Any) -> bool:
    return bool((weight.format.block[1] or _DIRECT_BLOCK) % _DIRECT_BLOCK == 0)


def activations_for(weight: Any, asked: Format | str | None) -> Format | None:
    if not isinstance(asked, str):
        return asked
    if weight.format.element not in _FP8 or not _suits_8_bits(weight):
        return None
    if weight.input_scale is not None:
        return Format.preset("fp8")
    return Format.preset("fp8_1x128" if weight.format.block[1] else "fp8_row")


def _is_taken_as_it_is(weight: Any, activations: Format | None) -> bool:
    """By the tensor cores, which is faster than decoding it."""
    if activations is None:
        return False
    elements, device = {weight.format.element, activations.element}, device_of(weight)
    if (elements <= set(_FP8) or elements == {"int8"}) and _suits_8_bits(weight):
        return True
    has_block_scales = device.type == "cuda" and torch.cuda.get_device_capability(device)[0] >= _BLACKWELL
    return has_block_scales and weight.format.scale == activations.scale and activations.scale.startswith("ue")


def settled(weight: Any, activations: Format | None) -> Any:
    """Prepared, where that is faster."""
    if not isinstance(weight, (Quantized, Prepared)):
        return weight
    if _is_taken_as_it_is(weight, activations):
        return standard(weight)
    if isinstance(weight, Prepared):
        return weight
    return prepare(normal(weight)) if device_of(weight).type in PREPARED_ON else normal(weight)


def moved(weight: Any, device: Any, activations: Format | None) -> Any:
    if device == device_of(weight):
        return weight
    if device.type == "meta":
        return Blank(weight.format, tuple(weight.shape))
    if isinstance(weight, Rows):
        weight.joint.weight = moved(weight.joint.weight, device, activations)
        return weight
    if isinstance(weight, Blank):
        return settled(
            from_parts(zeroed(weight.format, weight.shape, device), weight.format, weight.shape), activations
        )
    return settled(weight.to(device), activations)


def overwrite(old: Any, new: Quantized) -> bool:
    """In place, so that a captured graph sees the new values. False if the memory of `old` cannot hold them."""
    if not isinstance(old, (Quantized, Prepared)) or layout_of(standard(old)) != layout_of(new):
        return False
    device = device_of(old)
    source = prepare(new.to(device)) if isinstance(old, Prepared) else new
    with torch.inference_mode():  # It may have been made in this mode.
        for target, values in zip(old._arrays, source._arrays, strict=True):
            if target is not None:
                target.copy_(values)
    if device.type == "cuda":
        torch.cuda.synchronize(device)  # A kernel reads a prepared weight without waiting for the one before it.
    return True
