"""Tilery on several devices, through `torch.distributed`. The operations take DTensors with no import of this."""

from tilery.distributed._cut import distribute_weight
from tilery.distributed._sharded import Sharded
from tilery.distributed._styles import ColwiseParallel, ExpertParallel, RowwiseParallel

__all__ = ["ColwiseParallel", "ExpertParallel", "RowwiseParallel", "Sharded", "distribute_weight"]
