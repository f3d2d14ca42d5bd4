"""PyTorch layers that run on Tilery, with plain or quantized weights. `ty.accelerate` puts them into a model."""

from tilery.nn._experts import Experts
from tilery.nn._linear import Linear

__all__ = ["Experts", "Linear"]
