"""Tilery on several devices, through `torch.distributed`.

The operations take DTensors with no import of this module. Importing it also lets PyTorch's `ColwiseParallel` and
`RowwiseParallel` cut a quantized `tilery.nn.Linear`. They treat all other layers as before.
"""

from tilery.distributed._cut import distribute_weight
from tilery.distributed._sharded import Sharded
from tilery.distributed._styles import ExpertParallel, extend_linear_styles

__all__ = ["ExpertParallel", "Sharded", "distribute_weight"]

extend_linear_styles()
