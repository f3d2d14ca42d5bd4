"""The tensors of a model's folder under the model's own names, with an account of those that are missing or left."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from transformers.conversion_mapping import get_model_conversion_mapping
from transformers.core_model_loading import WeightRenaming, rename_source_key

from tilery._checkpoints import read_weight
from tilery._checkpoints.files import Checkpoint
from tilery._checkpoints.settings import find_settings
from tilery._errors import InvalidArgument
from tilery.nn import _stored

_CODES = ("qweight", "weight_packed", "weight_scale", "weight_scale_inv", "codes")
_BESIDE_THE_WEIGHT = (".bias", ".e_score_correction_bias")
# The model computes the first two itself, and its cache has 16 bits.
_UNUSED = [r"rotary_emb\.inv_freq$", r"\bposition_ids$", r"\.[kv]_scale$"]
_MOST_NAMED = 8


def _listed(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(f"`{name}`" for name in names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _renamed(keys: Iterable[str], model: Any) -> dict[str, str]:
    """Each key under today's name. A rule for old names may also match one that is right already."""
    renamings = [step for step in get_model_conversion_mapping(model) if isinstance(step, WeightRenaming)]
    places = {name.removesuffix(".weight") for name in model.state_dict()}

    def has_place(name: str) -> bool:
        return name in places or name.rpartition(".")[0] in places

    renamed = {key: rename_source_key(key, renamings, [])[0] for key in keys}
    return {key if has_place(key) and not has_place(name) else name: key for key, name in renamed.items()}


def _under_base(keys: dict[str, str], model: Any) -> dict[str, str]:
    """A folder may hold a model with its head where only the base is wanted, or the reverse, as that of GPT-2 does."""
    prefix = f"{model.base_model_prefix}."
    has_head, is_saved_with_head = model.base_model is not model, any(name.startswith(prefix) for name in keys)
    if is_saved_with_head and not has_head:
        return {name.removeprefix(prefix): key for name, key in keys.items() if name.startswith(prefix)}
    if has_head and not is_saved_with_head:
        children = dict(model.named_children())
        return {name if name.partition(".")[0] in children else prefix + name: key for name, key in keys.items()}
    return keys


class Folder:
    def __init__(self, checkpoint: Checkpoint, model: Any) -> None:
        self._checkpoint = checkpoint
        self._settings = find_settings(checkpoint.path, None)
        self._model = model
        self._keys = _under_base(_renamed(checkpoint.homes, model), model)
        self._unread = set(self._keys.values())
        self.missing: list[str] = []

    def __contains__(self, name: str) -> bool:
        return name in self._keys

    def is_quantized(self, layer: str) -> bool:
        return any(f"{layer}.{part}" in self for part in _CODES) or f"{layer}_blocks" in self

    def has_weight(self, layer: str) -> bool:
        return f"{layer}.weight" in self or self.is_quantized(layer)

    def _fitting(self, name: str, value: Any, shape: Sequence[int]) -> Any:
        if tuple(value.shape) != tuple(shape):
            raise InvalidArgument(
                f"`{name}` in {self._checkpoint.path} has the shape {list(value.shape)}, but the model needs "
                f"{list(shape)}. Check that config.json belongs to these tensors."
            )
        return value

    def tensor(self, name: str, like: Any) -> Any:
        """None if it is missing."""
        if name not in self:
            self.missing.append(name)
            return None
        self._unread.discard(self._keys[name])
        tensor = self._checkpoint.read(self._keys[name])
        if like.is_floating_point() and (not tensor.is_floating_point() or tensor.element_size() == 1):
            raise InvalidArgument(
                f"`{name}` in {self._checkpoint.path} holds codes of {tensor.dtype}, in a layout that is not "
                "implemented. Use a checkpoint in which each matrix has a `weight` and scales of its own."
            )
        return self._fitting(name, tensor, like.shape).to(like.dtype)

    def weight(self, layer: str, shape: Sequence[int]) -> Any:
        """Plain or quantized. None if it is missing."""
        suffixes = (".weight", "_blocks", *(f".{part}" for part in _CODES))
        suffix = next((suffix for suffix in suffixes if layer + suffix in self), None)
        if suffix is None:
            self.missing.append(f"{layer}.weight")
            return None
        stored = self._keys[layer + suffix].removesuffix(suffix)
        keys = [key for key in self._checkpoint.under(f"{stored}.") if not key.endswith(_BESIDE_THE_WEIGHT)]
        weight = read_weight(self._checkpoint, self._settings, stored)
        self._unread.difference_update(keys, (f"{stored}_blocks", f"{stored}_scales"))
        return self._fitting(layer, weight, shape)

    def activations(self, layer: str) -> Any:
        """Those that the layer had, if Tilery saved it."""
        key = self._keys.get(f"{layer}.{_stored.RECORD}")
        return "auto" if key is None else _stored.read_record(self._checkpoint.read(key), key).activations

    def _is_idle_bias(self, key: str) -> bool:
        """AutoGPTQ gives every layer one."""
        return key.endswith(".bias") and not torch.any(self._checkpoint.read(key))

    def check_complete(self) -> None:
        unused = re.compile("|".join([*(self._model._keys_to_ignore_on_load_unexpected or ()), *_UNUSED]))
        unexpected = [key for key in sorted(self._unread) if not unused.search(key) and not self._is_idle_bias(key)]
        faults = [f"lacks {_listed(self.missing)}"] if self.missing else []
        faults += [f"has {_listed(unexpected)}, for which the model has no place"] if unexpected else []
        if faults:
            raise InvalidArgument(
                f"{self._checkpoint.path} {', and '.join(faults)}. Check that the folder is complete, and that "
                f"`model_class` is right: it gave a {type(self._model).__name__}."
            )
