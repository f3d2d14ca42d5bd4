"""Calls the linear layers and the experts of a model with every count of tokens."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any, NamedTuple

import torch

from tilery._errors import InvalidArgument
from tilery._warmup.rehearsal import Part
from tilery.nn import Experts
from tilery.nn._calls import linear_calls
from tilery.nn._constant import promised
from tilery.nn._weights import device_of

_MOST_TOP_K = 32  # For experts whose model does not say.
_TOP_K_NAMES = ("top_k", "num_experts_per_tok")
_ACTIVATION_TYPES = (torch.bfloat16, torch.float16, torch.float32)


class _Layer(NamedTuple):
    name: str
    function: Callable[..., Any]
    device: Any
    inputs: tuple[tuple[int, Any], ...]  # The columns and the type of each. All have a row for each token.
    sizes: Hashable

    def up_to(self, max_tokens: int) -> Part:
        def calls() -> None:
            tensors = [torch.zeros(max_tokens, size, dtype=dtype, device=self.device) for size, dtype in self.inputs]
            for tokens in range(max_tokens, 0, -1):  # Downwards, each result fits where the one before it was.
                self.function(*(tensor[:tokens] for tensor in tensors))

        return Part(self.device, calls)

    def key(self) -> Hashable:
        """The kernels for one token tell the formats and the layouts of weights apart."""
        return self.device, self.inputs, self.sizes, tuple(source.name for source in self.up_to(1).kernels())


def _usual_type(model: Any) -> Any:
    elements: Counter[Any] = Counter()
    for parameter in model.parameters():
        elements[parameter.dtype] += parameter.numel()
    return max(_ACTIVATION_TYPES, key=elements.__getitem__)


def _with_and_without_promise(function: Callable[[Any], Any], x: Any) -> None:
    """A tuning file has rows of its own for a constant weight."""
    function(x)
    with promised():
        function(x)


def _linear_layers(model: Any, dtype: Any) -> Iterator[_Layer]:
    for name, function, features, device, own_type in linear_calls(model):
        module = model.get_submodule(name.removeprefix("."))
        call = partial(_with_and_without_promise, function)
        yield _Layer(name, call, device, ((features, own_type or dtype),), repr(getattr(module, "layers", module)))


def _top_k(model: Any, name: str, experts: int) -> int:
    """A router knows it, or else a configuration."""
    block = model.get_submodule(name.rpartition(".")[0])
    said = [getattr(owner, key, None) for owner in block.modules() for key in _TOP_K_NAMES]
    said += [getattr(getattr(owner, "config", None), _TOP_K_NAMES[1], None) for owner in (*block.modules(), model)]
    return next((count for count in said if type(count) is int and count > 0), min(experts, _MOST_TOP_K))


def _hidden_size(module: Any) -> int | None:
    """If it is a layer of experts that Tilery runs."""
    if isinstance(module, Experts):
        return module.hidden_size
    is_ours = getattr(getattr(module, "config", None), "_experts_implementation", "") == "tilery"
    if is_ours and hasattr(module, "is_transposed"):  # transformers gives it to the classes that follow that setting.
        return int(module.down_proj.shape[2 if module.is_transposed else 1])
    return None


def _expert_layers(model: Any, dtype: Any) -> Iterator[_Layer]:
    for name, module in model.named_modules():
        if (hidden := _hidden_size(module)) is None:
            continue
        down = module.down_proj
        top_k = _top_k(model, name, down.shape[0])
        inputs = (hidden, getattr(down, "dtype", dtype)), (top_k, torch.int64), (top_k, torch.float32)
        yield _Layer(name, module.forward, device_of(down), inputs, (repr(module), tuple(down.shape)))


def layer_parts(model: Any, max_tokens: int, dtype: Any) -> list[Part]:
    dtype = dtype or _usual_type(model)
    distinct: dict[Hashable, _Layer] = {}
    for layer in (*_linear_layers(model, dtype), *_expert_layers(model, dtype)):
        if layer.device.type not in ("cuda", "cpu"):
            subject = f"`{layer.name}`" if layer.name else "the layer"
            raise InvalidArgument(f"warmup: {subject} is on {layer.device}. Load its weights onto a GPU first.")
        distinct.setdefault(layer.key(), layer)
    return [layer.up_to(max_tokens) for layer in distinct.values()]
