from collections.abc import Mapping
from typing import Any

import torch

from tilery._errors import InvalidArgument, OutOfMemory
from tilery._warmup.layers import layer_parts
from tilery._warmup.rehearsal import load_kernels, runs_kernels


def _has_our_attention(model: Any) -> bool:
    configs = (getattr(module, "config", None) for module in model.modules())
    return any(getattr(config, "_attn_implementation", "") == "tilery" for config in configs)


def warm(model: Any, max_tokens: int, dtype: Any, inputs: Mapping[str, Any] | None) -> list[str]:
    passes = []
    if _has_our_attention(model):
        from tilery._warmup import attention  # It imports transformers.

        passes = attention.example_passes(model, max_tokens, inputs)
    elif inputs is not None:
        raise InvalidArgument(
            'warmup: `inputs` shows how the model calls the attention "tilery", but it has none. Leave it out.'
        )
    try:
        with torch.no_grad():
            names = load_kernels(layer_parts(model, max_tokens, dtype))
            # The passes run the layers, whose kernels they would compile one by one if they came first.
            if passes and any(map(runs_kernels, {parameter.device for parameter in model.parameters()})):
                names |= load_kernels(attention.attention_parts(passes, max_tokens))
    except (OutOfMemory, torch.OutOfMemoryError) as error:
        raise OutOfMemory(
            f"warmup: a call with {max_tokens} tokens does not fit. Lower `max_tokens`. {error}"
        ) from error
    finally:
        torch.cuda.empty_cache()  # No call may ever want logits for so many tokens again.
    return sorted(names)
