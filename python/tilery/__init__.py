"""Tensor-core kernels for NVIDIA GPUs, on PyTorch, NumPy, CuPy and JAX arrays."""

from tilery import _core
from tilery._accelerate import accelerate
from tilery._attention import attention, merge_attention
from tilery._emulate import TensorMap, emulate
from tilery._errors import Error, InvalidArgument, KernelFault, OutOfMemory, Unavailable
from tilery._format import Format
from tilery._gemm import gemm
from tilery._grouped import grouped_gemm
from tilery._holders import Planar, Quantized
from tilery._load_weight import load_weight
from tilery._moe import moe
from tilery._prepare import prepare
from tilery._quantize import convert_scales, dequantize, quantize
from tilery._snapshots import Prepared, Sparse
from tilery._sparsify import sparsify
from tilery._tuning import load_tuning
from tilery._warmup import warmup

__all__ = [
    "Error",
    "Format",
    "InvalidArgument",
    "KernelFault",
    "OutOfMemory",
    "Planar",
    "Prepared",
    "Quantized",
    "Sparse",
    "TensorMap",
    "Unavailable",
    "accelerate",
    "attention",
    "convert_scales",
    "dequantize",
    "emulate",
    "gemm",
    "grouped_gemm",
    "load_tuning",
    "load_weight",
    "merge_attention",
    "moe",
    "prepare",
    "quantize",
    "sparsify",
    "warmup",
]
__version__ = _core.version
