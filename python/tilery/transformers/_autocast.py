from typing import Any

import torch


def autocast(*tensors: Any) -> tuple[Any, ...]:
    """As PyTorch does for its own products."""
    kind = tensors[0].device.type
    if kind == "meta" or not torch.is_autocast_enabled(kind):
        return tensors
    return tuple(tensor.to(torch.get_autocast_dtype(kind)) for tensor in tensors)
