"""A quantized weight in a state dict. Users keep these, so any change needs a new version: see docs/models.md."""

import json
from collections.abc import Mapping
from operator import index
from typing import Any, NamedTuple

import torch

from tilery import Format, InvalidArgument, Quantized
from tilery.nn._parts import NAMES, from_parts, normal, parts_of, zeroed
from tilery.nn._weights import Blank, standard

VERSION = 1
RECORD = "format"  # A tensor, since the metadata of a state dict does not get into a safetensors file.
KEYS = (*NAMES, RECORD)


def _alone(name: str, part: Any) -> Any:
    """Only codes are large enough to be worth sharing with the layer. Fused layers have the small parts in common."""
    is_whole = part.is_contiguous() and part.untyped_storage().nbytes() == part.nbytes
    return part if is_whole and name == "codes" else part.clone(memory_format=torch.contiguous_format)


def _fields(format: Format) -> dict[str, Any]:
    return {"element": format.element, "scale": format.scale, "block": format.block}


def write(weight: Any, activations: Format | None, prefix: str) -> dict[str, Any]:
    format = weight.format
    parts = zeroed(format, weight.shape, "meta") if isinstance(weight, Blank) else parts_of(standard(weight))
    record = {
        "version": VERSION,
        **_fields(format),
        "shape": tuple(weight.shape),
        "parts": list(parts),
        "activations": activations and _fields(activations),
    }
    tensors = {prefix + name: _alone(name, part) for name, part in parts.items()}
    return tensors | {prefix + RECORD: torch.tensor(list(json.dumps(record).encode()), dtype=torch.uint8, device="cpu")}


def _format(fields: Mapping[str, Any]) -> Format:
    return Format(fields["element"], fields["scale"], tuple(fields["block"]))


class Record(NamedTuple):
    format: Format
    shape: tuple[int, ...]
    parts: list[str]
    activations: Format | None


def read_record(tensor: Any, key: str) -> Record:
    try:
        record = json.loads(bytes(tensor.tolist()))
        version = record["version"]
        if version == VERSION:
            activations = None if record["activations"] is None else _format(record["activations"])
            if {"codes", "scales"} <= set(record["parts"]) <= set(NAMES):
                return Record(_format(record), tuple(map(index, record["shape"])), record["parts"], activations)
            raise ValueError(f"it lists the parts {record['parts']}")
    except (AttributeError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise InvalidArgument(
            f"`{key}` does not describe a quantized weight ({error}). It must stay the uint8 tensor that was saved."
        ) from None
    raise InvalidArgument(
        f"`{key}` has version {version} of the stored format, but this Tilery reads only version {VERSION}. "
        "Load it with the Tilery that saved it, or a newer one."
    )


def read(tensors: Mapping[str, Any], prefix: str) -> Quantized:
    """It copies nothing."""
    key = prefix + RECORD
    if key not in tensors:
        raise InvalidArgument(f"`{key}` is missing, and without it `{prefix}codes` have no meaning.")
    format, shape, names, _ = read_record(tensors[key], key)
    for name in NAMES:
        if (name in names) != (prefix + name in tensors):
            fault = "is missing, but" if name in names else "is given, but is not among the parts that"
            raise InvalidArgument(f"`{prefix}{name}` {fault} `{key}` lists{' it' * (name in names)}.")
    try:
        return normal(from_parts({name: tensors[prefix + name] for name in names}, format, shape))
    except InvalidArgument as error:
        raise InvalidArgument(f"The parts of `{prefix}codes` do not fit `{key}`. {error}") from None
