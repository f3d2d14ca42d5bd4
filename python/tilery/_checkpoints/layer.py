"""The tensors of one layer, each checked as a reader takes it."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from heapq import nlargest
from itertools import pairwise
from typing import Any

import torch

from tilery._checkpoints.files import Checkpoint
from tilery._checkpoints.settings import Settings
from tilery._errors import InvalidArgument

FLOATS = (torch.float32, torch.bfloat16, torch.float16)

# They lie beside the weight, but do not bear on its values or on its input.
_UNRELATED = {"bias", "k_scale", "v_scale", "e_score_correction_bias"}
# gpt-oss on the hub joins these to the layer's name with no dot.
_JOINED = ("_blocks", "_scales")
_INPUT_SCALES = ("input_global_scale", "input_scale", "activation_scale")
_CODES = {"weight", "weight_packed", "qweight", "blocks", "codes"}


def _layer_of(key: str) -> str:
    """Only the name of a tensor of codes is cut."""
    layer, _, part = key.rpartition(".")
    return layer if part in _CODES else key.removesuffix("_blocks")


def _describe(dtypes: Sequence[Any], shape: Sequence[int | str] | None) -> str:
    names = " or ".join(str(dtype).removeprefix("torch.") for dtype in dtypes)
    return names if shape is None else f"{names} [{', '.join(map(str, shape))}]"


def _nearest(name: str, keys: Iterable[str]) -> list[str]:
    """difflib takes seconds over all experts, so it gets the layers that share the most pairs of adjacent words."""

    def pairs(layer: str) -> Iterable[tuple[str, str]]:
        return pairwise(f".{layer}.".split("."))

    wanted = set(pairs(name))
    layers = {layer for key in keys if (layer := _layer_of(key)) != key}
    likely = nlargest(200, sorted(layers), key=lambda layer: len(wanted.intersection(pairs(layer))))
    return get_close_matches(name, likely, cutoff=0)


class Layer:
    def __init__(self, checkpoint: Checkpoint, name: str) -> None:
        self.name = _layer_of(name.removesuffix("."))
        self.folder = checkpoint.folder
        self._path = checkpoint.path
        self._hint = checkpoint.hint
        self.prefix = f"{self.name}." if self.name else ""
        parts = [key.removeprefix(self.prefix) for key in checkpoint.under(self.prefix)]
        parts += [part for part in _JOINED if self.name + part in checkpoint.homes]
        own = [part for part in parts if "." not in part]
        if not any(part.startswith(("weight", "qweight", "qzeros", "blocks", "codes", *_JOINED)) for part in own):
            nearest = ", ".join(map(repr, _nearest(name, checkpoint.homes))) or "none"
            fault = f"has no weight of a layer {name!r}"
            if name in checkpoint.homes:
                fault = (
                    f"has `{name}` as a tensor, not as a layer with a `weight`. That layout, as of fused experts, "
                    "is not implemented: read the tensors with safetensors, and give them to `ty.Quantized`"
                )
            raise InvalidArgument(f"{self._path} {fault}. The nearest layers are: {nearest}.{self._hint()}")
        for key in checkpoint.elsewhere(self.prefix) if self.name else []:
            if key.removeprefix(self.prefix) not in _UNRELATED:
                raise InvalidArgument(f"`{key}` is missing from {self._path}.{self._hint()}")
        # With no prefix, a name with a dot belongs to another layer.
        kept = [part for part in (parts if self.name else own) if part not in _UNRELATED]
        self._tensors = {part: checkpoint.read(self._key(part)) for part in kept}
        self._taken: set[str] = set()

    def __str__(self) -> str:
        return f"the layer {self.name!r} of {self._path}" if self.name else str(self._path)

    def __contains__(self, part: str) -> bool:
        return part in self._tensors

    def _key(self, part: str) -> str:
        return (self.name if part in _JOINED else self.prefix) + part

    def spell(self, part: str) -> str:
        """For a message."""
        tensor = self._tensors[part]
        return f"`{self._key(part)}` ({_describe([tensor.dtype], tensor.shape)})"

    def dtype(self, part: str) -> Any:
        return self._tensors[part].dtype if part in self else None

    def unread(self) -> list[str]:
        return sorted(self._tensors.keys() - self._taken)

    def take(self, part: str, dtypes: Sequence[Any], shape: Sequence[int | str] | None = None, why: str = "") -> Any:
        """In `shape`, a name stands for any size. `why` says what the shape follows from."""
        if part not in self:
            present = ", ".join(map(self.spell, self._tensors))
            raise InvalidArgument(
                f"`{self._key(part)}` is missing from {self._path}. The layer has only {present}.{self._hint()}"
            )
        tensor = self._tensors[part]
        fits = shape is None or (
            len(shape) == tensor.ndim
            and all(isinstance(size, str) or size == found for size, found in zip(shape, tensor.shape, strict=True))
        )
        if not fits or tensor.dtype not in dtypes:
            way_out = "Pass the model's own `config`, or use a checkpoint in a layout that Tilery implements"
            raise self.refusal(part, f"must be {_describe(dtypes, shape)}{why and ' '}{why}. {way_out}")
        self._taken.add(part)
        return tensor

    def take_present(self, parts: Iterable[str]) -> dict[str, Any]:
        """Under their whole keys, for a reader that checks them itself."""
        present = [part for part in parts if part in self]
        self._taken.update(present)
        return {self._key(part): self._tensors[part] for part in present}

    def take_scale(self, part: str, *, divides: bool = False) -> Any:
        """One fp32 number that multiplies."""
        tensor = self.take(part, FLOATS)
        if tensor.numel() != 1:
            raise self.refusal(part, "must have one element")
        scale = tensor.float().reshape(())
        factor = 1 / scale if divides else scale
        if not factor.isfinite() or (factor == 0 and not part.startswith("weight")):  # Activations are divided by it.
            raise self.refusal(part, f"is {scale.item()}, which gives no usable scale. The checkpoint is damaged")
        return factor

    def input_scale(self) -> Any:
        """None unless activations have a static scale."""
        part = next((part for part in _INPUT_SCALES if part in self), None)
        return part and self.take_scale(part, divides=part == "input_global_scale")

    def require_input_scale(self, settings: Settings, key: str, part: str = "input_scale") -> None:
        """The setting `key` has said that activations have a static scale, which the owner calls `part`."""
        if not any(name in self for name in _INPUT_SCALES):
            fault = f"so activations have a static scale, but {self} has no `{part}`"
            way_out = "Use a complete checkpoint, or pass a `config` that asks for no such scale"
            raise settings.refusal(key, f"{fault}.{self._hint()} {way_out}")

    def refusal(self, part: str, fault: str) -> InvalidArgument:
        return InvalidArgument(f"{self.spell(part)} in {self._path} {fault}.")
