"""Builds a model with no storage, and fills it from a folder layer by layer."""

import re
from contextlib import closing
from os import PathLike
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers.pytorch_utils import Conv1D

import tilery as ty
from tilery._checkpoints.files import Checkpoint
from tilery.nn import Experts, Linear
from tilery.nn._linear import to_activations
from tilery.transformers._experts import activation_of
from tilery.transformers._folder import Folder
from tilery.transformers._stacking import stack

# The gate, up and down of one expert, as checkpoints call them.
_EXPERT_PARTS = (("gate_proj", "up_proj", "down_proj"), ("w1", "w3", "w2"))


def from_pretrained(
    path: str | PathLike[str],
    *,
    device: Any = "cpu",
    dtype: Any = None,
    activations: Any = "auto",
    model_class: Any = transformers.AutoModelForCausalLM,
) -> Any:
    """Loads a model's folder, quantized or not, straight into Tilery's layers, and returns it accelerated.

    The codes of a quantized layer are kept as they are, and no quantizer's package is needed.

    Args:
        path: A folder with config.json and safetensors files, in any format that `load_weight` reads, or saved from
            a model that `accelerate` quantized.
        device: Where each layer goes as soon as it is read.
        dtype: Of the activations and of all that is not quantized. By default it is fp16 if config.json says so, and
            else bf16.
        activations: As for `accelerate`: None keeps them in 16 bits even for FP8 weights. In a folder that Tilery
            saved, "auto" gives each layer those that it had.
        model_class: A class of transformers, such as `AutoModel` or `LlamaForCausalLM`.

    Raises:
        InvalidArgument: It names the tensors that are missing, unexpected or of the wrong shape, or the setting that is
            not implemented.
    """
    try:
        if not isinstance(path, (str, PathLike)) or not (Path(path).expanduser() / "config.json").is_file():
            raise ty.InvalidArgument(
                f"{path!r} is no folder with a config.json. For a model of the hub, pass "
                "huggingface_hub.snapshot_download(name)."
            )
        path = Path(path).expanduser()
        device, model = _to_device(device), _empty_model(path, dtype, model_class)
        if model.can_generate() and (path / "generation_config.json").is_file():
            model.generation_config = _read_config(transformers.GenerationConfig, path)
        with closing(Checkpoint(path)) as checkpoint, torch.no_grad():
            _Filler(model, Folder(checkpoint, model), device, activations).fill()
    except ty.InvalidArgument as error:
        raise ty.InvalidArgument(f"from_pretrained: {error}") from error.__cause__
    to_activations(activations, any(type(module) is Linear for module in model.modules()), "from_pretrained")
    ty.accelerate(model.eval())
    return model


def _to_device(given: Any) -> Any:
    try:
        return torch.device(given)
    except (RuntimeError, TypeError):
        raise ty.InvalidArgument(f'`device` is {given!r}, but must be one device, such as "cuda:0".') from None


def _read_config(kind: Any, path: Path, **options: Any) -> Any:
    try:
        return kind.from_pretrained(path, **options)
    except (OSError, ValueError) as error:
        raise ty.InvalidArgument(f"transformers cannot read the configuration in {path}. {error}") from error


def _empty_model(path: Path, dtype: Any, model_class: Any) -> Any:
    config = _read_config(transformers.AutoConfig, path, trust_remote_code=False)
    # The model will be saved in Tilery's form, which these would misname. `accelerate` writes its own.
    for part in (config, *(getattr(config, name) for name in config.sub_configs)):
        for key in ("quantization_config", "compression_config"):
            if hasattr(part, key):
                delattr(part, key)
    if dtype is None:
        dtype = torch.float16 if config.dtype == torch.float16 else torch.bfloat16
    if dtype not in (torch.bfloat16, torch.float16, torch.float32):
        raise ty.InvalidArgument(f"`dtype` is {dtype!r}, but must be torch.bfloat16, torch.float16 or torch.float32.")
    build = getattr(model_class, "from_config", None) or getattr(model_class, "_from_config", None)
    if build is None:
        raise ty.InvalidArgument(f"`model_class` is {model_class!r}, but must be a class such as AutoModel.")
    with torch.device("meta"):
        return build(config, dtype=dtype)


class _Filler:
    def __init__(self, model: Any, folder: Folder, device: Any, activations: Any) -> None:
        self._model, self._folder, self._device, self._activations = model, folder, device, activations
        self._wide = model._get_dtype_plan(model.config.dtype)
        pairs = [order for pair in model.all_tied_weights_keys.items() for order in (pair, pair[::-1])]
        self._tied = {absent: present for absent, present in pairs if absent not in folder and present in folder}

    def fill(self) -> None:
        model = self._model
        self._compute_buffers()
        for name, module in list(model.named_modules()):
            if type(module) in (torch.nn.Linear, Conv1D) and self._folder.is_quantized(name):
                self._fill_linear(name, module)
            elif hasattr(module, "has_gate") and f"{name}.down_proj" not in self._folder:
                self._fill_experts(name, module)
            else:
                self._fill_plain(name, module)
        self._folder.check_complete()
        for absent, present in self._tied.items():
            owner, _, attribute = absent.rpartition(".")
            if not self._folder.is_quantized(owner):
                setattr(model.get_submodule(owner), attribute, model.get_parameter_or_buffer(present))

    def _compute_buffers(self) -> None:
        """Those that are never saved, as a rotary embedding's. What has no storage yet costs nothing to initialize."""
        for module in self._model.modules():
            for name in module._non_persistent_buffers_set:
                if (buffer := getattr(module, name)) is not None:
                    setattr(module, name, torch.empty_like(buffer, device=self._device))
            vars(module).pop("_is_hf_initialized", None)
        self._model.initialize_weights()

    def _like(self, name: str, empty: Any) -> Any:
        return empty.float() if any(re.search(pattern, name) for pattern in self._wide) else empty

    def _set(self, module: Any, attribute: str, value: Any) -> None:
        if value is not None:
            old, value = getattr(module, attribute), value.to(self._device)
            is_parameter = isinstance(old, torch.nn.Parameter)
            setattr(module, attribute, torch.nn.Parameter(value, old.requires_grad) if is_parameter else value)

    def _fill_plain(self, name: str, module: Any, but: tuple[str, ...] = ()) -> None:
        for attribute, empty in (module._parameters | module._buffers).items():
            if empty is None or attribute in but or attribute in module._non_persistent_buffers_set:
                continue
            key = f"{name}.{attribute}".removeprefix(".")
            like = self._like(key, empty)
            if attribute == "weight" and self._folder.is_quantized(name):  # A router or an embedding.
                self._set(module, attribute, self._folder.weight(name, like.shape).dequantize().to(like.dtype))
            elif key not in self._tied:
                self._set(module, attribute, self._folder.tensor(key, like))

    def _fill_linear(self, name: str, module: Any) -> None:
        shape = module.weight.shape[::-1] if isinstance(module, Conv1D) else module.weight.shape
        weight = self._folder.weight(name, shape).to(self._device)
        self._fill_plain(name, module, but=("weight",))
        if not self._folder.missing:
            activations = self._folder.activations(name) if self._activations == "auto" else self._activations
            self._model.set_submodule(name, Linear.from_weight(weight, module.bias, activations=activations))

    def _expert_weight(self, name: str, experts: int, fused: tuple[str, ...], parts: Any, shape: Any) -> Any:
        """(experts, N, K), from one tensor with a name of `fused`, or from the `parts` of each expert."""
        for layer in (f"{name}.{part}" for part in fused):
            if self._folder.is_quantized(layer):
                return self._folder.weight(layer, (experts, *shape))
        layers = [f"{name}.{expert}.{part}" for expert in range(experts) for part in parts]
        weights = {layer: self._folder.weight(layer, (shape[0] // len(parts), shape[1])) for layer in layers}
        return None if any(weight is None for weight in weights.values()) else stack(weights, experts)

    def _fill_experts(self, name: str, module: Any) -> None:
        up_name = "gate_up_proj" if module.has_gate else "up_proj"
        empties = [getattr(module, attribute) for attribute in (up_name, "down_proj")]
        up_shape, down_shape = ((empty.mT if module.is_transposed else empty).shape[1:] for empty in empties)
        is_numbered = any(self._folder.has_weight(f"{name}.0.{part}") for part in _EXPERT_PARTS[1])
        *up_parts, down_part = _EXPERT_PARTS[is_numbered][0 if module.has_gate else 1 :]
        up = self._expert_weight(name, len(empties[0]), (up_name, "w_up"), up_parts, up_shape)
        down = self._expert_weight(name, len(empties[0]), ("down_proj", "w_down"), [down_part], down_shape)
        self._fill_plain(name, module, but=(up_name, "down_proj"))
        if self._folder.missing:  # The load goes on only to name them all.
            return
        up, down = (each.to(empties[0].dtype) if isinstance(each, torch.Tensor) else each for each in (up, down))
        if isinstance(up, torch.Tensor) and isinstance(down, torch.Tensor):
            for attribute, weight in ((up_name, up), ("down_proj", down)):
                self._set(module, attribute, weight.mT if module.is_transposed else weight)
            return
        if (activation := activation_of(module)) is None:
            raise ty.InvalidArgument(
                f"`{name}` is quantized, but the gate of {type(module).__name__} is neither SwiGLU nor gpt-oss's. "
                "Use a checkpoint whose experts are not quantized."
            )
        biases = (module.gate_up_proj_bias, module.down_proj_bias) if module.has_bias else ()
        experts = Experts.from_weights(up.to(self._device), down.to(self._device), *biases, activation=activation)
        self._model.set_submodule(name, experts)
