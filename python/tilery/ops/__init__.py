"""Importing this registers `torch.ops.tilery.*`. The public functions do that by themselves when they need the ops."""

from tilery.ops._no_backward import no_backward
from tilery.ops._registry import OPS as _OPS  # noqa: F401

__all__ = ["no_backward"]
