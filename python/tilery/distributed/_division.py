"""How the ranks divide a call, in the terms of an einsum: each axis of an argument has a letter, or "_" for none.

Each axis of the mesh cuts one letter, or none. A rank takes its part of every argument that has the letter, and all of
the others. If the result lacks the letter, the ranks' results are partial sums.
"""

from math import prod
from typing import Any

import torch
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from tilery._frameworks.base import refusal
from tilery.distributed._sharded import Sharded


def mesh_of(function: str, keywords: dict[str, Any]) -> Any:
    meshes = [x.device_mesh for x in keywords.values() if isinstance(x, (DTensor, Sharded))]
    holders = [x for x in keywords.values() if not isinstance(x, torch.Tensor)]
    if not meshes or any(isinstance(array, DTensor) for x in holders for array in getattr(x, "_arrays", ())):
        way_out = "Make one call for each matrix, and shard quantized ones with `tilery.distributed.distribute_weight`"
        raise refusal(f"{function}: a DTensor", "is inside a list or a Quantized", way_out)
    if any(mesh != meshes[0] for mesh in meshes[1:]):
        raise refusal(f"{function}: the arguments", "are on different meshes", "Put them on one")
    return meshes[0]


def _cut_axis(x: Any, mesh_axis: int) -> int | None:
    """A placement of another kind is first made a replica."""
    if isinstance(x, Sharded):
        return x._cuts[mesh_axis]
    if isinstance(x, DTensor) and type(x.placements[mesh_axis]) is Shard:
        return int(x.placements[mesh_axis].dim) % len(x.shape)
    return None


class Division:
    """The first argument that is already cut decides, so weights are listed first: they are the last to be moved.

    Args:
        letters: For each argument, those of its last axes. An axis of size 1 broadcasts, and has none.
        counts: For a letter that must be cut evenly, what the ranks must divide. 1 forbids any cut.
        pinned: DTensors that are written, and so cannot be moved. No quantized argument can be moved either.
    """

    def __init__(
        self,
        function: str,
        keywords: dict[str, Any],
        letters: dict[str, str],
        counts: dict[str, int] | None = None,
        pinned: tuple[str, ...] = (),
    ) -> None:
        self.function, self.keywords, self.counts = function, keywords, counts or {}
        self.mesh = mesh_of(function, keywords)
        self.letters: dict[str, str] = {}
        self.sizes: dict[str, list[int]] = {}
        for name, last in letters.items():
            if hasattr(keywords.get(name), "shape"):
                self._add(name, last, keywords[name].shape)
        self.fixed = [name for name in self.letters if name in pinned or not isinstance(keywords[name], torch.Tensor)]
        self.moved: list[str] = []  # The arguments that `local` has had to copy.
        self.cut: list[str] = []  # The letter of each axis of the mesh, or "_".
        for mesh_axis in range(self.mesh.ndim):
            self.cut.append(self._choose(mesh_axis))

    def _add(self, name: str, last: str, shape: Any) -> None:
        each = ("_" * len(shape) + last)[len(last) :]
        self.letters[name] = "".join("_" if size == 1 else letter for letter, size in zip(each, shape, strict=True))
        for letter, size in zip(self.letters[name], shape, strict=True):
            self.sizes.setdefault(letter, []).append(size)

    def _axis(self, name: str, letter: str) -> int | None:
        return self.letters[name].index(letter) if letter != "_" and letter in self.letters[name] else None

    def _obstacle(self, letter: str, mesh_axis: int) -> str | None:
        if letter == "_":
            return "this call cannot divide"
        ranks = self.ranks(letter) * self.mesh.size(mesh_axis)
        if letter in self.counts and self.counts[letter] % ranks:
            return f"this call cannot divide among {ranks} ranks"
        if letter not in self.counts and any(size != self.sizes[letter][0] for size in self.sizes[letter]):
            return "has another size in another argument"
        for name in self.fixed:
            if _cut_axis(self.keywords[name], mesh_axis) != self._axis(name, letter):
                return f"`{name}` is not cut to match"
        return None

    def _choose(self, mesh_axis: int) -> str:
        for name in [*self.fixed, *self.letters]:
            axis = _cut_axis(self.keywords[name], mesh_axis)
            if axis is None:
                continue
            obstacle = self._obstacle(self.letters[name][axis], mesh_axis)
            if obstacle is None:
                return self.letters[name][axis]
            if name in self.fixed:
                fault = f"is cut along axis {axis}, which {obstacle}"
                way_out = "Place it otherwise: what is quantized or written is never redistributed"
                raise refusal(f"{self.function}: `{name}`", fault, way_out)
        return "_"

    def ranks(self, letter: str) -> int:
        return prod([self.mesh.size(axis) for axis, each in enumerate(self.cut) if each == letter])

    def rank(self, letter: str) -> int:
        """This rank's place among those."""
        place = 0
        for axis, each in enumerate(self.cut):
            if each == letter:
                place = place * self.mesh.size(axis) + self.mesh.get_local_rank(axis)
        return place

    def local(self, name: str, without: str = "") -> Any:
        """This rank's part of an argument, or all of it along the letter `without`."""
        x = self.keywords[name]
        if isinstance(x, Sharded):
            return x.local
        if name not in self.letters or not isinstance(x, torch.Tensor):
            return x
        axes = [None if letter == without else self._axis(name, letter) for letter in self.cut]
        placements = tuple(Replicate() if axis is None else Shard(axis) for axis in axes)
        if not isinstance(x, DTensor):
            if all(axis is None for axis in axes) and not x.requires_grad:
                return x
            x = DTensor.from_local(x, self.mesh, [Replicate()] * self.mesh.ndim, run_check=False)
        if x.placements != placements:
            if name in self.fixed:
                fault = f"is written, so it must be placed as {placements}, and not as {x.placements}"
                raise refusal(f"{self.function}: `{name}`", fault, "Redistribute it once")
            x = x.redistribute(placements=placements)
            self.moved.append(name)
        # Ranks that use one tensor for different work each find a part of its gradient.
        shared = [axis is None and letter != "_" for axis, letter in zip(axes, self.cut, strict=True)]
        return x.to_local(grad_placements=tuple(Partial() if s else p for s, p in zip(shared, placements, strict=True)))

    def locals(self, apart: tuple[str, ...] = ()) -> dict[str, Any]:
        """The keywords of this rank's call, less those that the rule takes `apart`."""
        for name, x in self.keywords.items():
            if isinstance(x, Sharded) and name not in apart:
                x._check_in_order(f"{self.function}: `{name}`")
            if isinstance(x, (DTensor, Sharded)) and name not in self.letters:
                raise refusal(f"{self.function}: `{name}`", "is distributed, but cannot be", "Pass a plain value")
        return {name: self.local(name) for name in self.keywords if name not in apart}

    def whole(self, local: Any, letters: str) -> Any:
        """The DTensor of the ranks' results. Those of an uneven cut need their size spelled out."""
        if not isinstance(local, torch.Tensor):
            fault = f"would be a {type(local).__name__}, which cannot be distributed"
            raise refusal(f"{self.function}: the result", fault, "Ask for a plain one")
        placements = [
            Replicate() if c == "_" else Shard(letters.index(c)) if c in letters else Partial() for c in self.cut
        ]
        uneven = [c for c in self.cut if c != "_" and c not in self.counts and self.sizes[c][0] % self.ranks(c)]
        if not uneven:
            return DTensor.from_local(local, self.mesh, placements, run_check=False)
        shape = [
            self.sizes[c][0] if c in uneven else size * (1 if c == "_" else self.ranks(c))
            for c, size in zip(letters, local.shape, strict=True)
        ]
        stride = tuple(prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return DTensor.from_local(
            local.contiguous(), self.mesh, placements, run_check=False, shape=torch.Size(shape), stride=stride
        )
