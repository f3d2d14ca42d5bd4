"""Llama's RMS norm as the one kernel that PyTorch has for it. Written out it is eight, and outlasts a 4-bit GEMM."""

from typing import Any

import torch


class RMSNorm(torch.nn.Module):  # type: ignore[misc]
    """What such a norm becomes, with the attributes that it had. It rounds once, where the original rounds twice."""

    def forward(self, hidden_states: Any) -> Any:
        x, weight = hidden_states, self.weight
        if x.dtype != weight.dtype:
            return weight * torch.rms_norm(x, x.shape[-1:], None, self.variance_epsilon).to(x.dtype)
        return torch.rms_norm(x, x.shape[-1:], weight, self.variance_epsilon).to(x.dtype)  # Autocast may widen it.

    def extra_repr(self) -> str:
        return f"{tuple(self.weight.shape)}, eps={self.variance_epsilon}"


def fuse_norm(norm: Any) -> None:
    norm.__class__ = RMSNorm
