"""What PyTorch does for parameters, done for the weights that are quantized: moving, saving and loading."""

from collections.abc import Callable
from typing import Any, ClassVar

import torch

from tilery import Format, InvalidArgument, Prepared, Quantized
from tilery.nn import _stored
from tilery.nn._parts import copied
from tilery.nn._weights import Blank, device_of, moved, overwrite, settled


def as_parameter(tensor: Any) -> Any:
    return tensor if tensor is None or isinstance(tensor, torch.nn.Parameter) else torch.nn.Parameter(tensor)


def check_weight(weight: Any, subject: str, axes: str) -> None:
    if not isinstance(weight, (torch.Tensor, Quantized, Prepared)):
        raise InvalidArgument(
            f"{subject} is of type {type(weight).__name__}, but must be a tensor, a ty.Quantized or a ty.Prepared."
        )
    if len(weight.shape) != axes.count(",") + 1:
        raise InvalidArgument(f"{subject} has the shape {tuple(weight.shape)}, but must be {axes}.")
    if isinstance(weight, torch.Tensor):
        if weight.element_size() == 1 or not (weight.is_floating_point() or weight.is_complex()):
            raise InvalidArgument(f"{subject} is {weight.dtype}. Wrap codes, with their scales, in a ty.Quantized.")
    elif weight.is_transposed:
        raise InvalidArgument(f"{subject} is transposed, but must be stored as {axes}. Quantize it in that shape.")
    elif not isinstance(device_of(weight), torch.device):
        raise InvalidArgument(f"{subject} holds another library's arrays, but must hold PyTorch's tensors.")


def check_bias(bias: Any, subject: str, shape: tuple[int, ...]) -> None:
    if bias is not None and tuple(bias.shape) != shape:
        raise InvalidArgument(f"{subject} has the shape {tuple(bias.shape)}, but the weight needs {shape}.")


def _in_own_storage(tensor: Any) -> Any:
    """The same memory. A file would otherwise get all the layers that are fused with this one, or be refused."""
    if type(tensor) is not torch.Tensor or tensor.is_meta or not tensor.is_contiguous():
        return tensor
    storage, start = tensor.untyped_storage(), tensor.storage_offset() * tensor.element_size()
    if storage.nbytes() == tensor.nbytes:
        return tensor
    return tensor.new_empty(0).set_(storage[start : start + tensor.nbytes], 0, tensor.shape)


class Layer(torch.nn.Module):  # type: ignore[misc]
    _stored_as: ClassVar[dict[str, str]]  # For each weight, what the keys of its parts begin with.
    activations: Format | None = None

    def __setattr__(self, name: str, value: Any) -> None:
        is_distributed = name == "_distribute_module_applied"  # PyTorch's styles end by setting this.
        if is_distributed and not all(hasattr(x, "is_sharded_holder") for x in self._quantized().values()):
            fault = "the weight is quantized, and PyTorch's styles distribute only parameters"
            raise InvalidArgument(f"{type(self).__name__}: {fault}. Take the style from tilery.distributed.")
        super().__setattr__(name, value)

    def _quantized(self) -> dict[str, Any]:
        return {name: self.__dict__[name] for name in self._stored_as if not self._is_plain(name)}

    def _is_plain(self, name: str) -> bool:
        return name not in self.__dict__ or isinstance(self.__dict__[name], torch.Tensor)

    def _hold(self, name: str, weight: Any) -> None:
        if isinstance(weight, torch.Tensor):
            setattr(self, name, as_parameter(weight))
        else:
            self.__dict__[name] = settled(weight, self.activations)
            self._parameters.pop(name, None)

    def _refill(self, name: str, weight: Quantized) -> None:
        """Takes the values, and none of the memory, of a weight in the normal form."""
        old = getattr(self, name)
        if not overwrite(old, weight):
            self._hold(name, copied(weight, device_of(weight if isinstance(old, Blank) else old)))

    def _apply(self, fn: Callable[[Any], Any], recurse: bool = True) -> Any:
        for name, weight in self._quantized().items():
            device = fn(torch.empty(0, dtype=torch.uint8, device=device_of(weight))).device
            self.__dict__[name] = moved(weight, device, self.activations)
        return super()._apply(fn, recurse)

    def _save_to_state_dict(self, destination: dict[str, Any], prefix: str, keep_vars: bool) -> None:
        for name, weight in self._quantized().items():
            destination.update(_stored.write(weight, self.activations, prefix + self._stored_as[name]))
        super()._save_to_state_dict(destination, prefix, keep_vars)
        for name, parameter in self._parameters.items():
            if parameter is not None:
                destination[prefix + name] = _in_own_storage(destination[prefix + name])

    def _load_weight(self, name: str, state: dict[str, Any], prefix: str, assign: bool) -> None:
        stem, old = prefix + self._stored_as[name], getattr(self, name)
        weight = _stored.read(state, stem)
        if self._is_plain(name) or weight.format != old.format:
            raise InvalidArgument(
                f"`{stem}codes` are {weight.format}, but the layer is {getattr(old, 'format', 'not quantized')}. "
                f"Make it, or accelerate its model, with weights=ty.{weight.format!r}."
            )
        if weight.shape != tuple(old.shape):
            raise InvalidArgument(f"`{stem}codes` hold the shape {weight.shape}, but the layer has {tuple(old.shape)}.")
        if hasattr(old, "is_sharded_holder"):
            raise InvalidArgument(f"`{stem}codes` are for a layer that is sharded. Load them before sharding it.")
        (self._hold if assign else self._refill)(name, weight)

    def _load_from_state_dict(
        self,
        state: dict[str, Any],
        prefix: str,
        metadata: dict[str, Any],
        strict: bool,
        missing: list[str],
        unexpected: list[str],
        errors: list[str],
    ) -> None:
        super()._load_from_state_dict(state, prefix, metadata, strict, missing, unexpected, errors)
        for name, stem in self._stored_as.items():
            keys = [prefix + stem + part for part in _stored.KEYS]
            if any(key in state for key in keys):
                unexpected[:] = [key for key in unexpected if key not in keys]
                try:
                    self._load_weight(name, state, prefix, metadata.get("assign_to_params_buffers", False))
                except InvalidArgument as error:
                    errors.append(str(error))
            elif not self._is_plain(name) and prefix + name in state:
                errors.append(
                    f"`{prefix}{name}` is not quantized, but the layer is {getattr(self, name).format}. "
                    "Load it before quantizing the model."
                )
            elif not self._is_plain(name):
                missing += (keys[0], keys[1], keys[-1])
