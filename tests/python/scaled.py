"""Quantized operands whose products are exact, and what any Quantized means, worked out without Tilery."""

import torch

import tilery as ty
from support import assert_same, integers

E4M3, E5M2 = torch.float8_e4m3fn, torch.float8_e5m2
TYPES = {
    "e4m3": E4M3,
    "e5m2": E5M2,
    "int8": torch.int8,
    "fp32": torch.float32,
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
}
# The bits of the exponent and of the fraction.
SMALL_FLOATS = {"e2m1": (2, 1), "e2m3": (2, 3), "e3m2": (3, 2), "ue4m3": (4, 3), "ue5m3": (5, 3)}
LARGEST = {"e4m3": 448, "e5m2": 57344, "int8": 127, "int4": 7, "e2m1": 6, "e2m3": 7.5, "e3m2": 28}


def as_format(format):
    return ty.Format.preset(format) if isinstance(format, str) else format


def grid(shape, format):
    sides = zip(shape[-2:], as_format(format).block, strict=True)
    return (*shape[:-2], *(1 if side is None else -(-size // side) for size, side in sides))


def scaled(*shape, format, device="cpu"):
    """Small integers with scales that are powers of two. The name of a type gives a plain tensor."""
    if format in TYPES:
        return integers(*shape, device=device).to(TYPES[format])
    format = as_format(format)
    exponents = torch.randint(-2, 3, grid(shape, format), device=device)
    scales = (exponents + 127).byte() if format.scale == "ue8m0" else exponents.exp2().to(TYPES[format.scale])
    return ty.Quantized(integers(*shape, device=device).to(TYPES[format.element]), scales, format)


def every_code(*shape, format, device="cpu", zeros=False):
    """Like `scaled`, but 4-bit elements take all their codes, and any type of scale is varied."""
    format = as_format(format)
    if format.element in TYPES:
        return scaled(*shape, format=format, device=device)
    codes = torch.randint(256, (*shape[:-1], -(-shape[-1] // 2)), dtype=torch.uint8, device=device)
    exponents = torch.randint(-2, 3, grid(shape, format), device=device)
    if format.scale == "ue4m3":
        scales = ((exponents + 7) * 8 + 4 * torch.randint_like(exponents, 2)).byte()  # Some are 1.5 times a power.
    else:
        scales = (exponents + 127).byte() if format.scale == "ue8m0" else exponents.exp2().to(TYPES[format.scale])
    return ty.Quantized(
        codes,
        scales,
        format,
        global_scale=torch.tensor(0.25, device=device) if format.scale == "ue4m3" else None,
        zeros=torch.randint_like(exponents, 16).byte() if zeros else None,
        shape=shape,
    )


def act_order(q):
    """With its columns dealt to the blocks at random."""
    index = (torch.randperm(q.shape[-1], device=q.codes.device) // q.format.block[1]).int()
    return ty.Quantized(q.codes, q.scales, q.format, zeros=q.zeros, group_index=index, shape=q.shape)


def decode(name, codes):
    if codes.dtype != torch.uint8 or name == "uint8":
        return codes.double()
    if name in TYPES:
        return codes.view(TYPES[name]).double()
    if name == "ue8m0":
        return (codes.double() - 127).exp2().masked_fill(codes == 255, torch.nan)
    if name == "int4":
        return codes.double() - 8
    exponent_bits, fraction_bits = SMALL_FLOATS[name]
    codes = codes.long()
    fraction, exponent = codes % 2**fraction_bits, (codes >> fraction_bits) % 2**exponent_bits
    sign = 1 - 2 * (codes >> (fraction_bits + exponent_bits))
    bias = 2 ** (exponent_bits - 1) - 1
    return sign * (fraction / 2**fraction_bits + (exponent > 0)) * (exponent.clamp(min=1) - bias).double().exp2()


def spread(per_block, shape, format):
    """One value for each element."""
    for axis, side in zip((-2, -1), as_format(format).block, strict=True):
        per_block = per_block.repeat_interleave(side or shape[axis], axis).narrow(axis, 0, shape[axis])
    return per_block


def block_amax(x, format):
    rows, columns = (side or size for side, size in zip(as_format(format).block, x.shape[-2:], strict=True))
    padded = torch.nn.functional.pad(x.abs(), (0, -x.shape[-1] % columns, 0, -x.shape[-2] % rows))
    return padded.unflatten(-1, (-1, columns)).amax(-1).unflatten(-2, (-1, rows)).amax(-2)


def of_each_element(per_block, q):
    per_block = per_block.reshape(1, 1) if per_block.ndim < 2 else per_block
    return spread(per_block, q.shape, q.format) if q.group_index is None else per_block[..., q.group_index]


def factors(q):
    """What multiplies each code of a Quantized that is not transposed."""
    return of_each_element(decode(q.format.scale, q.scales), q) * (
        1 if q.global_scale is None else q.global_scale.double()
    )


def values(operand):
    """In float64."""
    if not isinstance(operand, ty.Quantized):
        return operand.double()
    if operand.is_transposed:
        return values(operand.mT).mT
    codes = operand.codes
    if operand.format.element in ("e2m1", "int4"):
        codes = torch.stack([codes & 15, codes >> 4], -1).flatten(-2)[..., : operand.shape[-1]]
    zeros = 0 if operand.zeros is None else of_each_element(decode(operand.format.element, operand.zeros), operand)
    return (decode(operand.format.element, codes) - zeros) * factors(operand)


def assert_same_bits(got, expected):
    """Of two Quantized, on any devices."""
    assert (got.format, got.shape) == (expected.format, expected.shape)
    for part in ("codes", "scales", "global_scale"):
        ours, theirs = getattr(got, part), getattr(expected, part)
        if theirs is None:
            assert ours is None
        else:
            assert ours.dtype == theirs.dtype
            assert_same(
                *(each.cpu().view(torch.uint8) if each.itemsize == 1 else each.cpu() for each in (ours, theirs))
            )
