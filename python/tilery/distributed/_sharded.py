from typing import Any

import torch
from torch.distributed.tensor import Replicate, Shard

from tilery import Quantized
from tilery._frameworks.base import refusal
from tilery.distributed._parts import Parts, gathered


class Sharded:
    """To a `Quantized` or a `Prepared` what a DTensor is to a tensor. `distribute_weight` and `quantize` make one.

    Attributes:
        local: This rank's part, which is whole in itself: it has its own scales.
        device_mesh: The ranks.
        shape: Of all the values.
    """

    is_sharded_holder = True

    def __init__(
        self,
        local: Any,
        device_mesh: Any,
        shape: tuple[int, ...],
        cuts: tuple[int | None, ...],
        is_gated: bool = False,
        columns: Any = None,
    ) -> None:
        self.local = local
        self.device_mesh = device_mesh
        self.shape = shape
        self._cuts = cuts  # For each axis of the mesh, the axis of the values that it cuts.
        self._is_gated = is_gated  # Each half of the stored rows was cut on its own, as "swiglu" pairs them.
        self._columns = columns  # Of an act-order weight, the stored columns that `local` has, sorted by block.

    @property
    def placements(self) -> tuple[Any, ...]:
        return tuple(Replicate() if axis is None else Shard(axis) for axis in self._cuts)

    @property
    def format(self) -> Any:
        return self.local.format

    @property
    def input_scale(self) -> Any:
        return self.local.input_scale

    @property
    def is_transposed(self) -> bool:
        return bool(self.local.is_transposed)

    @property
    def T(self) -> "Sharded":
        return self._transposed(self.local.T)

    @property
    def mT(self) -> "Sharded":
        return self._transposed(self.local.mT)

    def to(self, device: Any) -> "Sharded":
        columns = None if self._columns is None else self._columns.to(device)
        return Sharded(self.local.to(device), self.device_mesh, self.shape, self._cuts, self._is_gated, columns)

    def full(self) -> Quantized:
        """The whole weight. Every rank must call it."""
        if self.is_transposed:
            return self.mT.full().mT
        parts, columns = Parts("Sharded.full: the weight", self.local), self._columns
        for mesh_axis, axis in reversed(list(enumerate(self._cuts))):
            if axis is None:
                continue
            group = self.device_mesh.get_group(mesh_axis)
            parts.gather(axis, group, 2 if self._is_gated and axis == parts.last - 1 else 1)
            if columns is not None and axis == parts.last:
                columns = torch.cat(gathered(columns.cpu(), group)).to(columns.device)
        if columns is not None:
            parts.unsort_columns(columns)
        return parts.quantized()

    def __repr__(self) -> str:
        return f"Sharded({self.local!r}, shape={self.shape}, placements={self.placements})"

    def _with(self, local: Any) -> "Sharded":
        return Sharded(local, self.device_mesh, self.shape, self._cuts, self._is_gated, self._columns)

    def _transposed(self, local: Any) -> "Sharded":
        last = len(self.shape) - 1
        cuts = tuple(last if axis == last - 1 else last - 1 if axis == last else axis for axis in self._cuts)
        shape = (*self.shape[:-2], self.shape[-1], self.shape[-2])
        return Sharded(local, self.device_mesh, shape, cuts, self._is_gated, self._columns)

    def _check_in_order(self, subject: str) -> None:
        if self._is_gated:
            raise refusal(subject, 'was cut for "swiglu"', "Pass its transpose as `b` of a `gemm` with that activation")
        if self._columns is not None:
            fault = "is an act-order weight that was cut along K"
            raise refusal(subject, fault, "Pass its transpose as `b` of a `gemm` whose `a` is not quantized")
