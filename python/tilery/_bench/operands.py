"""Random operands for a race. Zeros and small integers would run faster."""

from itertools import combinations
from typing import Any, NamedTuple

import torch

from tilery import OutOfMemory, Planar, Prepared, Quantized, prepare, quantize, sparsify
from tilery._bench.race import set_count
from tilery._bench.shapes import Shape
from tilery._bench.variants import PLAIN, VARIANTS

_PLAIN_TYPES = {
    "bf16": torch.bfloat16,
    "fp16": torch.float16,
    "fp32": torch.float32,
    "fp64": torch.float64,
    "complex64": torch.complex64,
    "int8": torch.int8,
    "int32": torch.int32,
}
_FOUR_BIT_FORMATS = ("int4", "nvfp4", "mxfp4")
_BLOCK = 128
_PLANAR = "planar_"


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


def _drop_two_of_four(values: Any) -> None:
    """Any two, by chance."""
    ways = torch.tensor([[place in pair for place in range(4)] for pair in combinations(range(4), 2)])
    *outer, columns = values.shape
    picks = torch.randint(len(ways), (*outer, -(-columns // 4)), dtype=torch.int32, device=values.device)
    values.masked_fill_(ways.to(values.device)[picks].flatten(-2)[..., :columns], 0)


def random_matrix(
    rows: int, columns: int, name: str, device: str = "cuda", batch: tuple[int, ...] = (), is_2_4: bool = False
) -> Any:
    """Row-major, in one of the types or formats of the variants."""
    if name.startswith(_PLANAR):
        return Planar(*(random_matrix(rows, columns, name.removeprefix(_PLANAR), device, batch) for _ in range(2)))
    dtype = _PLAIN_TYPES.get(name)
    if dtype in (torch.int8, torch.int32):
        values = torch.randint(-127, 128, (*batch, rows, columns), dtype=dtype, device=device)
    else:
        values = torch.randn(*batch, rows, columns, dtype=dtype or torch.bfloat16, device=device)
    if is_2_4:
        _drop_two_of_four(values)
    if dtype is not None:
        return values
    if name in _FOUR_BIT_FORMATS:
        return quantize(values, name)
    return Quantized(values.to(torch.float8_e4m3fn), _scales(batch, rows, columns, name, device), name)


def _bits(name: str, is_sparse: bool) -> int:
    if name.startswith(_PLANAR):
        return 2 * _bits(name.removeprefix(_PLANAR), is_sparse)
    bits = 4 if name in _FOUR_BIT_FORMATS else 8 * int(_PLAIN_TYPES.get(name, torch.float8_e4m3fn).itemsize)
    return bits // 2 + 1 if is_sparse else bits  # The positions take four bits for each group of four.


def set_bytes(m: int, n: int, k: int, variant: str, weights: int = 1) -> int:
    """What our call reads and writes, without the scales."""
    form = VARIANTS[variant]
    a, b, d = (_bits(name, role == form.sparse) for role, name in zip("abd", form.types, strict=True))
    return (a * m * k + b * weights * n * k + d * m * n) // 8


def make_set(m: int, n: int, k: int, variant: str, device: str = "cuda", weights: tuple[int, ...] = ()) -> Operands:
    """`weights` is the batch of the weight. A 2:4 input is still dense."""
    a, b, d = VARIANTS[variant].types
    sparse = VARIANTS[variant].sparse
    activations = random_matrix(m, k, a, device, is_2_4=sparse == "a")
    weight = random_matrix(n, k, b, device, weights, is_2_4=sparse == "b").mT
    return Operands(
        activations, prepare(weight) if VARIANTS[variant].decodes else weight, random_matrix(m, n, d, device)
    )


def compressed(operands: Operands, sparse: str | None) -> Operands:
    """With the input that `sparse` names as a `Sparse`."""
    a, b, d = operands
    return Operands(sparsify(a) if sparse == "a" else a, sparsify(b.mT).mT if sparse == "b" else b, d)


def require_room(size: int) -> None:
    if size > torch.cuda.mem_get_info()[1]:  # PyTorch reports a size that overflows as another kind of error.
        raise OutOfMemory(f"The operands need {size / 2**30:,.1f} GiB, which is more than the GPU has.")


def make_sets(shape: Shape, variant: str = PLAIN) -> list[Operands]:
    size = set_bytes(shape.m, shape.n, shape.k, variant)
    require_room(size)
    return [make_set(shape.m, shape.n, shape.k, variant) for _ in range(set_count(size))]


def to_cpu(operand: Any) -> Any:
    return (operand.unprepare() if isinstance(operand, Prepared) else operand).to("cpu")
