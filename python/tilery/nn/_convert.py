"""The work of `accelerate`. It makes every new weight first, and only then changes the model."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase
from functools import partial
from typing import Any

import torch

from tilery import Format, InvalidArgument, Quantized
from tilery._accelerate import Report
from tilery.nn import _structure as structure
from tilery.nn._constant import promise_inside
from tilery.nn._experts import Experts, why_not_quantized
from tilery.nn._fusion import GATE_UP, QKV, Fusion, fuse_gate_up, fuse_qkv
from tilery.nn._layer import Layer
from tilery.nn._linear import Conv1D, Linear, to_activations
from tilery.nn._norm import fuse_norm
from tilery.nn._weights import activations_for, quantized, settled, to_format

_16_BITS = (torch.bfloat16, torch.float16)
_FLOATS = (*_16_BITS, torch.float32, torch.float64)


def _below(name: str, child: str) -> str:
    return f"{name}.{child}" if name else child


def _memory_of(parameter: Any) -> int:
    has_address = type(parameter) is torch.nn.Parameter and parameter.layout == torch.strided
    return (has_address and parameter.data_ptr()) or id(parameter)


def _why_unserved(weight: Any, types: Sequence[Any]) -> str | None:
    if type(weight) is not torch.nn.Parameter or weight.layout != torch.strided:
        return f"its weight is a {type(weight).__name__}, and no dense parameter"
    if weight.device.type not in ("cpu", "cuda", "meta"):
        return f"it is on {weight.device}"
    return None if weight.dtype in types else f"it is {weight.dtype}"


def _describe(kind: str, format: Format | None, activations: Format | None = None) -> str:
    return kind + (f", {format}" if format else "") + (f" with {activations} activations" if activations else "")


def _become_linear(module: Any, weight: Any, asked: Any) -> None:
    """The object stays, so that every reference to it and to its parameters stays right."""
    is_transposed = structure.is_conv1d(module) or type(module) is Conv1D
    if is_transposed:
        module.in_features, module.out_features = module.weight.shape
    module.__class__ = Conv1D if is_transposed and weight is None else Linear
    if weight is not None:
        module._asked_activations = asked
        module._hold("weight", weight)


def _become(module: Any, other: Any) -> None:
    other.train(module.training)
    module.__class__, module.__dict__ = type(other), other.__dict__


def _mark_as_quantized(module: Any) -> None:
    """transformers would open its saved folder with random weights in place of the codes, and only log that.

    So it does for a `quant_method` that it does not know, but it refuses a `quantization_config` that names none.
    """
    if structure.has_config(module) and any(isinstance(part, Layer) and part._quantized() for part in module.modules()):
        module.config.quantization_config = {"tilery": "Load this model with tilery.transformers.from_pretrained."}
        if structure.is_pretrained(module):
            module._weight_conversions = []  # So the folder has the state dict, and no older layout cut out of it.


class Conversion:
    def __init__(self, model: Any, weights: Any, activations: Any, lm_head: bool, skip: Sequence[str]) -> None:
        if not isinstance(model, torch.nn.Module):
            raise InvalidArgument(
                f"accelerate: `model` is of type {type(model).__name__}, but must be a torch.nn.Module."
            )
        self.format = None if weights is None else to_format(weights, "accelerate: `weights`")
        self.asked = to_activations(activations, weights is not None, "accelerate")
        if not isinstance(lm_head, bool) or (lm_head and weights is None):
            raise InvalidArgument(f"accelerate: `lm_head` is {lm_head!r}, but must be False or, with `weights`, True.")
        if not isinstance(skip, Iterable):
            raise InvalidArgument(f"accelerate: `skip` is {skip!r}, but must be a pattern or a list of them.")
        self.modules: dict[str, Any] = dict(model.named_modules())
        self.skipped = self._find_skipped(model, [skip] if isinstance(skip, str) else skip)
        self.heads = set() if lm_head else self._find_heads()
        self.owners = Counter(
            _memory_of(parameter) for module in self.modules.values() for parameter in module.parameters(recurse=False)
        )
        self.report = Report({}, {})
        self.linears: dict[Any, Any] = {}  # Each module's quantized weight, or None.
        self.changes: list[Callable[[], None]] = []

    def _find_skipped(self, model: Any, patterns: Sequence[str]) -> set[Any]:
        skipped: set[Any] = set()
        named = list(model.named_modules(remove_duplicate=False))
        for pattern in patterns:
            found = [module for name, module in named if isinstance(pattern, str) and fnmatchcase(name, pattern)]
            if not found:
                raise InvalidArgument(
                    f"accelerate: `skip` has {pattern!r}, which matches no name of model.named_modules(). "
                    'A pattern covers the whole name, as "*.down_proj" does.'
                )
            skipped.update(inner for module in found for inner in module.modules())
        return skipped

    def _find_heads(self) -> set[Any]:
        heads = {module for name, module in self.modules.items() if name.rpartition(".")[2] == "lm_head"}
        return heads | {
            module.get_output_embeddings() for module in self.modules.values() if structure.is_pretrained(module)
        }

    def _is_tied(self, module: Any) -> bool:
        return any(self.owners[_memory_of(parameter)] > 1 for parameter in module.parameters(recurse=False))

    def _why_left(self, module: Any) -> str | None:
        return "it is in `skip`" if module in self.skipped else structure.why_untouchable(module)

    def _why_plain(self, name: str, module: Any) -> str | None:
        *path, child = name.split(".")
        ancestors = [self.modules[".".join(path[:depth])] for depth in range(len(path), -1, -1)]
        if self._is_tied(module):
            return "its weight is tied to another"
        if module in self.heads:
            return "it is the output layer; pass lm_head=True"
        if name and structure.is_router(child, ancestors[0]):
            return "it is a router"
        for ancestor in ancestors:
            if structure.reads_weight(ancestor, child):
                return f"{type(ancestor).__name__} reads its weight"
        return "it is torch.float64" if module.weight.dtype == torch.float64 else None

    def _note_quantized(self, name: str, module: Layer) -> None:
        formats = {weight.format for weight in module._quantized().values()}
        if self.format is not None and formats != {self.format}:
            self.report.left[name] = f"it is already {' and '.join(sorted(map(str, formats)))}"
        elif isinstance(module, Linear) and self.asked not in ("auto", module.activations):
            self.report.left[name] = (
                f"it is already quantized, and keeps its {module.activations or '16-bit'} activations"
            )

    def _plan_linear(self, name: str, module: Any) -> None:
        is_ours = type(module) in (Linear, Conv1D)
        if is_ours and module._quantized():
            return self._note_quantized(name, module)
        if not (is_ours or type(module) is torch.nn.Linear or structure.is_conv1d(module)):
            self.report.left[name] = f"it is a {type(module).__name__}, which may do more than a linear layer"
            return
        if fault := self._why_left(module) or _why_unserved(module.weight, _FLOATS):
            self.report.left[name] = fault
            return
        if self.format is not None and (fault := self._why_plain(name, module)):
            self.report.left[name] = f"not quantized: {fault}"
        elif self.format is not None:
            weight = self.linears[module] = self._quantized(module)
            self.report.changed[name] = _describe("Linear", self.format, activations_for(weight, self.asked))
            return
        if not is_ours:
            self.linears[module] = None
            self.report.changed[name] = "Linear"

    def _quantized(self, module: Any, global_scale: Any = None) -> Any:
        assert self.format is not None
        is_transposed = structure.is_conv1d(module) or type(module) is Conv1D
        return quantized(module.weight.T if is_transposed else module.weight, self.format, global_scale)

    def _share_global_scale(self, layers: Sequence[Any]) -> None:
        weights = [self.linears.get(layer) for layer in layers]
        if all(isinstance(weight, Quantized) and weight.global_scale is not None for weight in weights):
            scales = [weight.global_scale for weight in weights if weight is not None]
            largest = max(scales, key=float)
            for layer, scale in zip(layers, scales, strict=True):
                if scale is not largest:
                    self.linears[layer] = self._quantized(layer, largest.to(scale.device, copy=True))

    def _plan_fusion(self, name: str, parent: Any, names: Sequence[str], why_not: Any, fuse: Any) -> None:
        layers, key = [parent._modules[child] for child in names], _below(name, "+".join(names))
        if not all(layer in self.linears or type(layer) is Linear for layer in layers):
            fault = "not all of them became Tilery's"
        elif any(self._why_left(layer) for layer in layers):
            fault = "one has hooks, or is in `skip`"
        elif len(set(layers)) < len(layers) or any(map(self._is_tied, layers)):
            fault = "one is tied to another layer"
        else:
            fault = why_not(parent)
        if fault:
            self.report.left[key] = f"not fused: {fault}"
            if any(self.linears.get(layer) is not None for layer in layers):  # An earlier call may have fused them.
                self.changes += [child.release for child in parent.children() if isinstance(child, Fusion)]
            return
        self._share_global_scale(layers)

        def change() -> None:
            fusion = Fusion(layers)
            was_fused = any(isinstance(child, Fusion) and child.layers == fusion.layers for child in parent.children())
            if fault := fusion.gather():
                self.report.left[key] = f"not fused: {fault}"
                if was_fused:
                    fusion.release()
            elif not was_fused:
                fuse(parent, fusion)
                self.report.changed[key] = "one GEMM" + (", with SwiGLU" if names == GATE_UP else "")

        self.changes.append(change)

    def _plan_experts(self, name: str, module: Any) -> None:
        is_ours = type(module) is Experts
        if is_ours and module._quantized():
            return self._note_quantized(name, module)
        if is_ours:
            activation = module.activation
        else:
            from tilery.transformers._experts import activation_of

            activation = activation_of(module)
        fault = self._why_left(module) or (None if activation else "`ty.moe` does not have its activation")
        if fault := fault or _why_unserved(module.gate_up_proj, _FLOATS[:3] if self.format else _16_BITS):
            self.report.left[name] = fault
            return
        weights = [module.gate_up_proj, module.down_proj]
        biases = [getattr(module, f"{weight}_bias", None) for weight in Experts._stored_as]
        experts = Experts.from_weights(*weights, *biases, activation=activation)
        if experts.state_dict().keys() != module.state_dict().keys():
            self.report.left[name] = "it has more than the weights and biases of experts"
            return
        format = self.format
        fault = "its weights are tied to others" if self._is_tied(module) else None
        if format and (fault := fault or why_not_quantized(activation, experts.intermediate_size)):
            self.report.left[name], format = f"not quantized: {fault}", None
        if format:
            is_transposed = weights[0].shape[2] != weights[1].shape[1]
            for attribute, weight in zip(Experts._stored_as, weights, strict=True):
                experts._hold(attribute, quantized(weight.mT if is_transposed else weight, format))
        elif weights[0].dtype not in _16_BITS:
            self.report.left[name] = f"it is {weights[0].dtype}, and {self.report.left[name]}"
            return
        if format or not is_ours:
            self.changes.append(partial(_become, module, experts))
            self.report.changed[name] = _describe("Experts", format)

    def _plan_norm(self, name: str, module: Any) -> None:
        if fault := self._why_left(module) or _why_unserved(module.weight, _FLOATS[:3]):
            self.report.left[name] = fault
        else:
            self.changes.append(partial(fuse_norm, module))
            self.report.changed[name] = "PyTorch's rms_norm"

    def _select(self, name: str, model: Any, what: str, users: Sequence[Any]) -> None:
        """transformers has one setting for all the attention of a model, and one for its experts."""
        import tilery.transformers  # noqa: F401

        short = "attn" if what == "attention" else what
        key, setting = _below(name, f"{short}_implementation"), f"_{short}_implementation"
        if not users or getattr(model.config, setting) == "tilery":
            return
        if model.dtype not in _16_BITS:
            self.report.left[key] = f"the model is {model.dtype}, and Tilery's {what} takes bf16 or fp16"
        elif self.skipped.intersection(users):
            self.report.left[key] = f"some of its {what} is in `skip`"
        elif not getattr(model, f"_can_set_{short}_implementation")():
            self.report.left[key] = f"{type(model).__name__} does not let it be chosen"
        elif what == "attention" and not structure.takes_fused_attention(model):
            self.report.left[key] = f"{type(model).__name__} is not known to work with a fused attention"
        elif what == "attention" and model.config.output_attentions:
            self.report.left[key] = "its configuration sets `output_attentions`"
        else:
            self.changes.append(partial(getattr(model, f"set_{short}_implementation"), "tilery"))
            self.report.changed[key] = '"tilery"'

    def _plan(self) -> None:
        for name, module in self.modules.items():
            if isinstance(module, torch.nn.Linear) or structure.is_conv1d(module):
                self._plan_linear(name, module)
            elif type(module) is Experts or structure.is_stock_experts(module):
                self._plan_experts(name, module)
            elif structure.is_llamas_norm(module):
                self._plan_norm(name, module)
        inner: set[Any] = set()
        for name, module in self.modules.items():
            if structure.has_qkv(module):
                self._plan_fusion(name, module, QKV, structure.why_no_qkv, fuse_qkv)
            elif structure.has_gate_up(module):
                self._plan_fusion(name, module, GATE_UP, structure.why_no_gate_up, fuse_gate_up)
            elif structure.is_decoder_layer(module) and module not in self.skipped:
                self.changes.append(partial(promise_inside, module))
            elif structure.is_pretrained(module) and module not in inner:
                parts = list(module.modules())
                inner.update(parts)
                self._select(name, module, "attention", [part for part in parts if "Attention" in type(part).__name__])
                experts = [part for part in parts if type(part) is Experts or structure.is_stock_experts(part)]
                self._select(name, module, "experts", experts)
        for module, weight in self.linears.items():
            if weight is not None:
                self.linears[module] = settled(weight, activations_for(weight, self.asked))

    def run(self) -> Report:
        self._plan()
        while self.linears:
            _become_linear(*self.linears.popitem(), self.asked)
        for change in self.changes:
            change()
        for module in self.modules.values():
            _mark_as_quantized(module)
        self.changes.clear()  # They refer back to this, and the model should not have to wait for the collector.
        return self.report
