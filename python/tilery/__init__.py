"""Tensor-core kernels for NVIDIA GPUs, on PyTorch, NumPy, CuPy and JAX arrays."""

from tilery import _core
from tilery._emulate import TensorMap, emulate
from tilery._errors import Error, InvalidArgument, KernelFault, OutOfMemory, Unavailable
from tilery._gemm import gemm
from tilery._tuning import load_tuning

__all__ = [
    "Error",
    "InvalidArgument",
    "KernelFault",
    "OutOfMemory",
    "TensorMap",
    "Unavailable",
    "emulate",
    "gemm",
    "load_tuning",
]
__version__ = _core.version
