from collections.abc import Sequence
from typing import Any

from torch.distributed.tensor import Replicate, Shard

from tilery import Prepared, Quantized, prepare
from tilery._frameworks.base import refusal
from tilery.distributed._parts import Parts
from tilery.distributed._sharded import Sharded


def _cuts_of(subject: str, placements: Sequence[Any], mesh: Any, axes: int) -> tuple[int | None, ...]:
    def is_valid(placement: Any) -> bool:
        return placement == Replicate() or (type(placement) is Shard and -axes <= placement.dim < axes)

    if len(placements) != mesh.ndim or not all(map(is_valid, placements)):
        fault = f"has {axes} axes, and cannot be placed as {list(placements)} on a mesh with {mesh.ndim}"
        raise refusal(subject, fault, "Give a Shard or a Replicate for each axis of the mesh")
    return tuple(placement.dim % axes if placement.is_shard() else None for placement in placements)


def cut(subject: str, weight: Any, mesh: Any, placements: Sequence[Any], source: int | None, gated: bool) -> Sharded:
    if not isinstance(weight, (Quantized, Prepared)) or len(weight.shape) < 2:
        fault = f"is of type {type(weight).__name__}, but must be a Quantized or Prepared matrix"
        raise refusal(subject, fault, "Pass a plain tensor to PyTorch's `distribute_tensor`")
    shape, last = tuple(weight.shape), len(weight.shape) - 1
    cuts = _cuts_of(subject, placements, mesh, len(shape))
    if weight.is_transposed:
        turned = Sharded(weight, mesh, shape, cuts).mT
        return cut(subject, turned.local, mesh, turned.placements, source, gated).mT
    if gated and (last - 1 not in cuts or last in cuts):
        raise refusal(subject, "is `gated`, so its rows must be cut, and its columns not", "Shard only its rows")

    parts = Parts(subject, weight)
    parts.receive(mesh, source)
    columns = parts.sort_columns() if last in cuts and "group_index" in parts.arrays else None
    for mesh_axis, axis in enumerate(cuts):
        if axis is not None:
            halves = 2 if gated and axis == last - 1 else 1
            kept = parts.keep(axis, mesh.size(mesh_axis), mesh.get_local_rank(mesh_axis), halves)
            columns = columns[kept] if columns is not None and axis == last else columns
    local = prepare(parts.quantized()) if isinstance(weight, Prepared) else parts.quantized()
    return Sharded(local, mesh, shape, cuts, gated, columns)


def distribute_weight(
    weight: Quantized | Prepared,
    device_mesh: Any,
    placements: Sequence[Any],
    *,
    src_data_rank: int | None = 0,
    gated: bool = False,
) -> Sharded:
    """`distribute_tensor` for a quantized weight. Each rank's part is prepared if `weight` is.

    Args:
        weight: (..., N, K), or its transpose. Every rank passes one of the same shape and format.
        device_mesh: The ranks. The result is on their devices.
        placements: A `Shard` or a `Replicate` for each axis of the mesh.
        src_data_rank: Whose values all ranks get. With None, each cuts its own, and nothing is sent.
        gated: True gives each rank its part of each half of N, so that it can apply "swiglu" by itself.

    Raises:
        InvalidArgument: A cut would split a block of scales or a byte of codes, or leave a rank nothing.
    """
    return cut("distribute_weight: `weight`", weight, device_mesh, placements, src_data_rank, gated)
