import sys
from collections.abc import Mapping
from numbers import Integral
from typing import Any

from tilery._errors import InvalidArgument

MAX_TOKENS = 2**20


def _check(model: Any, max_tokens: Any, dtype: Any, inputs: Any) -> None:
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(model, torch.nn.Module):
        raise InvalidArgument(f"warmup: `model` is a {type(model).__name__}, but must be a torch.nn.Module.")
    if isinstance(max_tokens, bool) or not isinstance(max_tokens, Integral) or not 1 <= int(max_tokens) <= MAX_TOKENS:
        raise InvalidArgument(
            f"warmup: `max_tokens` is {max_tokens!r}, but must be an integer from 1 to {MAX_TOKENS}. "
            "Pass the most tokens of one call: its batch times their new tokens."
        )
    if dtype not in (None, torch.bfloat16, torch.float16, torch.float32):
        raise InvalidArgument(f"warmup: `dtype` is {dtype!r}, but must be torch.bfloat16, float16 or float32.")
    if not (inputs is None or isinstance(inputs, Mapping)):
        raise InvalidArgument(f"warmup: `inputs` is a {type(inputs).__name__}, but must be a dict of keywords.")


def warmup(model: Any, max_tokens: int, *, dtype: Any = None, inputs: Mapping[str, Any] | None = None) -> list[str]:
    """Compiles and loads every kernel that the model can need for up to `max_tokens` tokens in one call, and no other.

    It covers the layers of `tilery.nn`, and the attention and the experts that transformers runs under the name
    "tilery", with any number of keys, for calls that record no gradients. Call it once the model is on its device and
    any tuning file is loaded, and inside the same `torch.autocast` or `emulate`. The CPU reference has no kernels.

    Args:
        model: Any torch.nn.Module. If it has that attention, it is run once, to see how it calls that.
        max_tokens: The batch times the new tokens of each sequence, padding included.
        dtype: Of the activations that reach quantized layers. The default is that of most parameters, else bfloat16.
        inputs: The keywords of that one run, in place of two token ids. Pass them to cover a vision tower, or masks of
            your own making.

    Returns:
        The names of the kernels, sorted.

    Raises:
        InvalidArgument: An argument is wrong, or the model refuses a call.
        Unavailable: There is no NVRTC, or TILERY_NO_COMPILE is set and the cache lacks a kernel.
        OutOfMemory: The input, result and workspace of some layer do not fit, with that many tokens.
    """
    _check(model, max_tokens, dtype, inputs)
    from tilery._warmup.model import warm

    return warm(model, int(max_tokens), dtype, inputs)
