from importlib.util import find_spec
from os import PathLike
from typing import Any

from tilery._errors import InvalidArgument, Unavailable


def load_weight(path: str | PathLike[str], name: str, config: Any = None) -> Any:
    """Reads the weight of one layer from a checkpoint, so that `ty.gemm(x, w.T)` computes the layer without its bias.

    Args:
        path: A safetensors file, or a model's folder, which may be sharded.
        name: What the layer's tensors begin with, such as "model.layers.0.mlp.down_proj". "" if they have no prefix.
        config: Stands in for the folder's configuration: a dict, the path of a JSON file, or an object with `to_dict`.
            It may be the whole of config.json, or its `quantization_config`. With neither, the names and shapes of the
            tensors decide, and each format's usual settings are assumed. GPTQ's version, unless `config` gives it, is
            that of the configuration in the folder or beside the file.

    Returns:
        A `Quantized` of shape (N, K), or (E, N, K) for the experts of gpt-oss, that holds PyTorch tensors on the CPU.
        A static activation scale is its `input_scale`. A layer that is not quantized gives a plain tensor.

    Raises:
        InvalidArgument: It names the file, tensor or setting that is missing, damaged, ambiguous or not implemented.
        Unavailable: safetensors or PyTorch is not installed.
    """
    for package in ("safetensors", "torch"):
        if find_spec(package) is None:
            raise Unavailable(f"load_weight needs {package}. Run `pip install {package}`.")
    from tilery._checkpoints import load

    try:
        return load(path, name, config)
    except InvalidArgument as error:
        raise InvalidArgument(f"load_weight: {error}") from error.__cause__
