"""Reads one layer of a checkpoint. Each method of quantization has a reader, which takes the tensors that it knows."""

from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from tilery._checkpoints import compressed_tensors, floats, int4, modelopt
from tilery._checkpoints.files import Checkpoint
from tilery._checkpoints.layer import FLOATS, Layer
from tilery._checkpoints.settings import Settings, find_settings
from tilery._errors import InvalidArgument
from tilery.nn import _stored

READERS = {
    "awq": int4.read_awq,
    "compressed-tensors": compressed_tensors.read,
    "fp8": floats.read_fp8,
    "gptq": int4.read_gptq,
    "modelopt": modelopt.read,
    "mxfp4": floats.read_gpt_oss,
}


def load(path: str | PathLike[str], name: str, config: Any) -> Any:
    if not isinstance(path, (str, PathLike)):
        raise InvalidArgument(f"`path` is {path!r}, but must be the path of a safetensors file or a model's folder.")
    if not isinstance(name, str):
        raise InvalidArgument(f'`name` is {name!r}, but must be a string such as "model.layers.0.mlp.down_proj".')
    with closing(Checkpoint(Path(path).expanduser())) as checkpoint:
        return read_weight(checkpoint, find_settings(checkpoint.path, config), name)


def read_weight(checkpoint: Checkpoint, settings: Settings, name: str) -> Any:
    method = settings.choice("quant_method", list(READERS)) if settings else None
    layer = Layer(checkpoint, name)
    is_plain = layer.dtype("weight") in FLOATS and not any(part.startswith("weight_") for part in layer.unread())
    if is_plain:
        weight = layer.take("weight", FLOATS)
    elif "codes" in layer:
        weight = _stored.read(layer.take_present(_stored.KEYS), layer.prefix)
    else:
        weight = READERS[method or _method_by_tensors(layer)](layer, settings)
    if extra := layer.unread():
        raise InvalidArgument(
            f"{layer} also has {', '.join(map(layer.spell, extra))}, which Tilery does not implement beside "
            f"{'a plain weight' if is_plain else weight.format}. Without it the layer may give wrong "
            "results, so use a checkpoint that has none."
        )
    return weight


def _method_by_tensors(layer: Layer) -> str:
    if "blocks" in layer or "_blocks" in layer or "_scales" in layer:
        return "mxfp4"
    if "qweight" in layer or "qzeros" in layer:
        return "awq" if int4.is_packed_along_n(layer) else "gptq"
    if "weight_packed" in layer or "weight_shape" in layer or "weight_global_scale" in layer:
        return "compressed-tensors"
    if layer.dtype("weight") not in (torch.uint8, torch.float8_e4m3fn, None):
        fault = "is not float8_e4m3fn, though FP8 is assumed without a configuration. Pass the model's `config`"
        raise layer.refusal("weight", fault)
    # Where the owners use the same names for FP8, they mean the same.
    return "modelopt" if layer.dtype("weight") == torch.uint8 else "fp8"
