from typing import Any, ClassVar

import torch

from tilery import Format, InvalidArgument, moe
from tilery.nn._layer import Layer, as_parameter, check_bias, check_weight
from tilery.nn._product import autocast, blank_result, in_16_bits
from tilery.nn._weights import Blank, device_of, quantized, standard, to_format
from tilery.ops import no_backward

_SUBJECT = 'Experts (to train a model, accelerate it with skip="*.experts")'
_ACTIVATIONS = ("swiglu", "clamped_swiglu")
DECODED_GATES = 64  # With a weight that a GPU decodes, "swiglu" takes its gates in multiples of this.


def why_not_quantized(activation: str, intermediate_size: int) -> str | None:
    if activation == "swiglu" and intermediate_size % DECODED_GATES:
        return f'quantized, "swiglu" needs a width that is a multiple of {DECODED_GATES}, not {intermediate_size}'
    return None


class Experts(Layer):
    """The gated experts of a mixture, on `ty.moe`. The router is not a part of it, and there is no backward pass.

    The parameters have the names that transformers gives them: `gate_up_proj` (E, 2 I, H), `down_proj` (E, H, I),
    `gate_up_proj_bias` and `down_proj_bias`. Quantized weights are kept as by `Linear`, and take 16-bit activations.

    Args:
        num_experts, hidden_size, intermediate_size: E, H and I.
        bias, device, dtype: As for a linear layer.
        activation: "swiglu" or "clamped_swiglu", as for `ty.moe`.
        weights: A format, such as "mxfp4". The weights are then quantized.
    """

    # transformers cuts up every tensor with "gate_up_proj" or "down_proj" in its key when it saves some models.
    _stored_as: ClassVar[dict[str, str]] = {"gate_up_proj": "w_up.", "down_proj": "w_down."}
    gate_up_proj: Any
    down_proj: Any

    def __init__(
        self,
        num_experts: int,
        hidden_size: int,
        intermediate_size: int,
        bias: bool = False,
        device: Any = None,
        dtype: Any = None,
        *,
        activation: str = "swiglu",
        weights: Format | str | None = None,
    ) -> None:
        super().__init__()
        if activation not in _ACTIVATIONS:
            raise InvalidArgument(f'Experts: `activation` is {activation!r}, but must be "swiglu" or "clamped_swiglu".')
        format = None if weights is None else to_format(weights, "Experts: `weights`")
        self.num_experts, self.hidden_size, self.intermediate_size = num_experts, hidden_size, intermediate_size
        self.activation = activation
        shapes = {"gate_up_proj": (2 * intermediate_size, hidden_size), "down_proj": (hidden_size, intermediate_size)}
        for name, shape in shapes.items():
            self._hold(name, torch.empty(num_experts, *shape, device=device, dtype=dtype))
            values = torch.empty(num_experts, shape[0], device=device, dtype=dtype) if bias else None
            self.register_parameter(f"{name}_bias", as_parameter(values))
        self.reset_parameters()
        if format is not None:
            for name in shapes:
                self._hold(name, quantized(getattr(self, name), format))

    @classmethod
    def from_weights(
        cls,
        gate_up_proj: Any,
        down_proj: Any,
        gate_up_proj_bias: Any = None,
        down_proj_bias: Any = None,
        *,
        activation: str = "swiglu",
    ) -> "Experts":
        """A layer around weights of (E, 2 I, H) and (E, H, I), each a tensor, a `Quantized` or a `Prepared`.

        Two tensors may instead both be transposed, as those of gpt-oss are.
        """
        subject = "Experts.from_weights"
        check_weight(gate_up_proj, f"{subject}: `gate_up_proj`", "(E, 2 I, H)")
        check_weight(down_proj, f"{subject}: `down_proj`", "(E, H, I)")
        up, down = tuple(gate_up_proj.shape), tuple(down_proj.shape)
        count, hidden, width = down
        if torch.is_tensor(gate_up_proj) and torch.is_tensor(down_proj) and up == (count, width, 2 * hidden):
            hidden, width = width, hidden
        elif up != (count, 2 * width, hidden):
            raise InvalidArgument(f"{subject}: the weights are {up} and {down}, but must be (E, 2 I, H) and (E, H, I).")
        check_bias(gate_up_proj_bias, f"{subject}: `gate_up_proj_bias`", (count, 2 * width))
        check_bias(down_proj_bias, f"{subject}: `down_proj_bias`", (count, hidden))
        layer = cls(count, hidden, width, device="meta", activation=activation)
        layer._hold("gate_up_proj", gate_up_proj)
        layer._hold("down_proj", down_proj)
        layer.gate_up_proj_bias, layer.down_proj_bias = as_parameter(gate_up_proj_bias), as_parameter(down_proj_bias)
        return layer

    def _hold(self, name: str, weight: Any) -> None:
        fault = why_not_quantized(self.activation, self.intermediate_size)
        if fault and name == "gate_up_proj" and not isinstance(weight, torch.Tensor):
            raise InvalidArgument(f"Experts: {fault}. Pad the experts, or leave them plain.")
        super()._hold(name, weight)

    def reset_parameters(self) -> None:
        """As PyTorch does for a linear layer."""
        for name, inputs in (("gate_up_proj", self.hidden_size), ("down_proj", self.intermediate_size)):
            weight, bias, bound = getattr(self, name), getattr(self, f"{name}_bias"), max(inputs, 1) ** -0.5
            if self._is_plain(name):
                torch.nn.init.uniform_(weight, -bound, bound)
            elif not isinstance(weight, Blank):
                values = torch.empty(weight.shape, device=device_of(weight)).uniform_(-bound, bound)
                self._refill(name, standard(quantized(values, weight.format)))
            if bias is not None:
                torch.nn.init.uniform_(bias, -bound, bound)

    def forward(self, hidden_states: Any, top_k_index: Any, top_k_weights: Any) -> Any:
        """From tokens (T, H), and the ids and weights (T, top k) of their experts, to (T, H)."""
        x, up, down = autocast(hidden_states), autocast(self.gate_up_proj), autocast(self.down_proj)
        if isinstance(up, Blank) or isinstance(down, Blank):
            return blank_result(x, self.hidden_size, "Experts")
        if not (isinstance(up, torch.Tensor) and isinstance(down, torch.Tensor)):
            x = in_16_bits(x)
        if not x.is_cuda:  # transformers gives this id to another rank's expert. A GPU skips it by itself.
            top_k_index = top_k_index.masked_fill(top_k_index == self.num_experts, -1)
        options = {"up_bias": self.gate_up_proj_bias, "down_bias": self.down_proj_bias, "activation": self.activation}
        return no_backward(_SUBJECT, moe, x, up, down, top_k_index, top_k_weights, **options).to(hidden_states.dtype)

    def extra_repr(self) -> str:
        sizes = f"num_experts={self.num_experts}, hidden_size={self.hidden_size}"
        formats = "".join(f", {name}={weight.format}" for name, weight in self._quantized().items())
        return f"{sizes}, intermediate_size={self.intermediate_size}, activation={self.activation}{formats}"
