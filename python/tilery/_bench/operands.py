"""Random operands for a race. Zeros and small integers would run faster."""

from typing import Any, NamedTuple

import torch

from tilery import OutOfMemory, Prepared, Quantized, prepare, quantize
from tilery._bench.race import set_count
from tilery._bench.shapes import Shape
from tilery._bench.variants import PLAIN, VARIANTS

_PLAIN_TYPES = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp32": torch.float32,
    "int8": torch.int8,
    "int32": torch.int32,
}
_FOUR_BIT_FORMATS = ("int4", "nvfp4", "mxfp4")
_BLOCK = 128


class Operands(NamedTuple):
    """One input set. All contenders also write to the same output, so that they meet the same state of L2."""

    a: Any
    b: Any
    d: Any


def _scales(batch: tuple[int, ...], rows: int, columns: int, name: str, device: str) -> Any:
    """In the shapes and strides that torch._scaled_mm demands."""
    down, across = -(-rows // _BLOCK), -(-columns // _BLOCK)
    shape = {"fp8": (1,), "fp8_row": (rows, 1), "fp8_1x128": (across, rows), "fp8_128x128": (down, across)}[name]
    scales = torch.rand((*batch, *shape), device=device) + 0.5
    return scales.mT if name == "fp8_1x128" else scales


def random_matrix(rows: int, columns: int, name: str, device: str = "cuda", batch: tuple[int, ...] = ()) -> Any:
    """Row-major, in one of the types or formats of the variants."""
    dtype = _PLAIN_TYPES.get(name)
    if dtype is not None and not dtype.is_floating_point:
        return torch.randint(-127, 128, (*batch, rows, columns), dtype=dtype, device=device)
    values = torch.randn(*batch, rows, columns, dtype=dtype or torch.bfloat16, device=device)
    if dtype is not None:
        return values
    if name in _FOUR_BIT_FORMATS:
        return quantize(values, name)
    return Quantized(values.to(torch.float8_e4m3fn), _scales(batch, rows, columns, name, device), name)


def set_bytes(m: int, n: int, k: int, variant: str, weights: int = 1) -> int:
    """Without the scales."""
    a, b, d = (
        4 if name in _FOUR_BIT_FORMATS else 8 * int(_PLAIN_TYPES.get(name, torch.float8_e4m3fn).itemsize)
        for name in VARIANTS[variant].types
    )
    return (a * m * k + b * weights * n * k + d * m * n) // 8


def make_set(m: int, n: int, k: int, variant: str, device: str = "cuda", weights: tuple[int, ...] = ()) -> Operands:
    """`weights` is the batch of the weight."""
    a, b, d = VARIANTS[variant].types
    activations, weight = random_matrix(m, k, a, device), random_matrix(n, k, b, device, weights).mT
    return Operands(
        activations, prepare(weight) if VARIANTS[variant].decodes else weight, random_matrix(m, n, d, device)
    )


def require_room(size: int) -> None:
    if size > torch.cuda.mem_get_info()[1]:  # PyTorch reports a size that overflows as another kind of error.
        raise OutOfMemory(f"The operands need {size / 2**30:,.1f} GiB, which is more than the GPU has.")


def make_sets(shape: Shape, variant: str = PLAIN) -> list[Operands]:
    size = set_bytes(shape.m, shape.n, shape.k, variant)
    require_room(size)
    return [make_set(shape.m, shape.n, shape.k, variant) for _ in range(set_count(size))]


def to_cpu(operand: Any) -> Any:
    return (operand.unprepare() if isinstance(operand, Prepared) else operand).to("cpu")
