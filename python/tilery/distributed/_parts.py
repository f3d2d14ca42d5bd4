"""The arrays of a quantized weight while it is cut or joined. Cuts fall where `torch.chunk` and DTensor put them."""

from typing import Any

import torch
from torch.distributed.tensor import Replicate, distribute_tensor

from tilery import Prepared, Quantized, convert_scales
from tilery._frameworks.base import refusal
from tilery._stand_ins import ceil_div

ARRAYS = ("codes", "scales", "zeros", "group_index", "global_scale", "input_scale")


class Parts:
    """Of a weight that is not transposed. Types of one byte are held as uint8, since gloo and some ops know no FP8."""

    def __init__(self, subject: str, weight: Quantized | Prepared) -> None:
        q = weight.unprepare() if isinstance(weight, Prepared) else weight
        self.subject, self.format, self.scale_layout = subject, q.format, q.scale_layout
        self.shape = list(q.shape)
        self.last = len(self.shape) - 1
        self.per_byte = 2 if q.format.element in ("int4", "e2m1") else 1
        self.blocks = [*(1 for _ in q.shape[:-2]), *q.format.block]
        if q.scale_layout != "rows":
            q = convert_scales(q, "rows")
        arrays = {name: getattr(q, name).detach() for name in ARRAYS if getattr(q, name) is not None}
        self.types = {name: array.dtype for name, array in arrays.items()}
        self.arrays = {name: x.view(torch.uint8) if x.element_size() == 1 else x for name, x in arrays.items()}
        self._spell_out_axes()

    def _spell_out_axes(self) -> None:
        grid = [ceil_div(size, block) if block else 1 for size, block in zip(self.shape, self.blocks, strict=True)]
        for name in [name for name in ("scales", "zeros") if name in self.arrays]:
            array = self.arrays[name]
            sizes = [*(1 for _ in grid), *array.shape][-len(grid) :]
            if sizes[-2:] != grid[-2:] or any(size not in (1, whole) for size, whole in zip(sizes, grid, strict=True)):
                array = array[..., None] if self.blocks[-2] else array[..., None, None]
            self.arrays[name] = array.expand(grid)
        if "group_index" in self.arrays and self.arrays["group_index"].ndim > 1:
            self.arrays["group_index"] = self.arrays["group_index"].expand(*self.shape[:-2], -1)

    def quantized(self) -> Quantized:
        arrays = {name: array.view(self.types[name]) for name, array in self.arrays.items()}
        q = Quantized(format=self.format, shape=self.shape, **arrays)
        return q if self.scale_layout == "rows" else convert_scales(q, self.scale_layout)

    def receive(self, mesh: Any, source: int | None) -> None:
        for name, array in self.arrays.items():
            replica = distribute_tensor(array.contiguous(), mesh, [Replicate()] * mesh.ndim, src_data_rank=source)
            self.arrays[name] = replica.to_local()

    def _unit(self, name: str, axis: int) -> int | None:
        """How many values along the axis one element of the array serves. None if it serves them all."""
        if name == "codes":
            return self.per_byte if axis == self.last else 1
        if name == "group_index":
            return 1 if axis < self.last - 1 and self.arrays[name].ndim > 1 else None
        return self.blocks[axis] if name in ("scales", "zeros") else None

    def _ordinary_index(self) -> Any:
        columns = torch.arange(self.shape[-1], dtype=torch.int32, device=self.arrays["codes"].device)
        return columns // (self.blocks[-1] or self.shape[-1])

    def _take_columns(self, columns: Any) -> None:
        codes = self.arrays["codes"]
        if self.per_byte == 1:
            self.arrays["codes"] = codes[..., columns]
            return
        nibbles = torch.stack([codes & 15, codes >> 4], -1).flatten(-2)[..., columns]
        nibbles = torch.nn.functional.pad(nibbles, (0, len(columns) % 2))
        self.arrays["codes"] = nibbles[..., ::2] | nibbles[..., 1::2] << 4

    def sort_columns(self) -> Any:
        """Makes an act-order weight an ordinary one. Returns where each of its columns was."""
        blocks, columns = self.arrays.pop("group_index").reshape(-1).sort(stable=True)
        if not torch.equal(blocks, self._ordinary_index()):
            fault = "has a group index that is not one permutation of the usual blocks, so K cannot be cut"
            raise refusal(self.subject, fault, "Shard its rows")
        self._take_columns(columns)
        return columns

    def unsort_columns(self, columns: Any) -> None:
        places = columns.argsort()
        self._take_columns(places)
        self.arrays["group_index"], self.types["group_index"] = self._ordinary_index()[places], torch.int32

    def _check_cut(self, axis: int, ranks: int, halves: int, part: int) -> None:
        whole, block = self.shape[axis] // halves, self.blocks[axis] or 1
        unit = "columns" if axis == self.last else "rows" if axis == self.last - 1 else "matrices"
        share = f"{ranks} ranks would each get {part} of the {whole} {unit}{' of each half' if halves > 1 else ''}"
        if part * (ranks - 1) >= whole or (halves > 1 and part * ranks * halves != self.shape[axis]):
            raise refusal(self.subject, f"cannot be cut: {share}, which leaves the last too few", "Use fewer ranks")
        if ranks * halves > 1 and (part % block or (axis == self.last and part % self.per_byte)):
            split = f"a block of {block}" if part % block else "a byte of two codes"
            way_out = f"Use another count of ranks, or a format whose blocks divide {part}"
            raise refusal(self.subject, f"cannot be cut: {share}, which splits {split}", way_out)

    def keep(self, axis: int, ranks: int, rank: int, halves: int) -> slice:
        """Copies out this rank's part of the axis, or of each of its halves. Returns which that is."""
        whole = self.shape[axis] // halves
        part = ceil_div(whole, ranks)
        self._check_cut(axis, ranks, halves, part)
        start, stop = rank * part, min((rank + 1) * part, whole)
        for name, array in self.arrays.items():
            if unit := self._unit(name, axis):
                firsts = [(half * whole + start) // unit for half in range(halves)]
                length = ceil_div(stop - start, unit)
                self.arrays[name] = torch.cat([array.narrow(axis, first, length) for first in firsts], axis)
        self.shape[axis] = halves * (stop - start)
        return slice(start, stop)

    def gather(self, axis: int, group: Any, halves: int) -> None:
        """Undoes `keep`."""
        sizes = gathered(self.shape[axis], group)
        for name, array in self.arrays.items():
            pieces, unit = gathered(array.cpu(), group), self._unit(name, axis)
            if unit and not any(size % unit for size in sizes[:-1]):
                in_order = [piece.chunk(halves, axis)[half] for half in range(halves) for piece in pieces]
                self.arrays[name] = torch.cat(in_order, axis).to(array.device)
            elif unit or not all(torch.equal(piece, pieces[0]) for piece in pieces):
                fault = f"cannot be joined, since each rank computed its own `{name}`"
                raise refusal(self.subject, fault, "Call `tilery.dequantize`, or quantize before distributing")
        self.shape[axis] = sum(sizes)


def gathered(value: Any, group: Any) -> list[Any]:
    values: list[Any] = [None] * group.size()
    torch.distributed.all_gather_object(values, value, group)
    return values
