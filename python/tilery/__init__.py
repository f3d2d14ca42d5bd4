"""Tensor-core kernels for NVIDIA GPUs, on PyTorch, NumPy, CuPy and JAX arrays."""

from tilery import _core
from tilery._errors import Error, InvalidArgument, OutOfMemory, Unavailable
from tilery._gemm import gemm

__all__ = ["Error", "InvalidArgument", "OutOfMemory", "Unavailable", "gemm"]
__version__ = _core.version
