from typing import Any, TypeVar

from tilery._core import gemm as _gemm

Array = TypeVar("Array")


def gemm(
    a: Array,
    b: Any,
    *,
    c: Any = None,
    alpha: float = 1.0,
    beta: float | None = None,
    bias: Any = None,
    activation: str | None = None,
    out: Array | None = None,
    out_dtype: Any = None,
    kernel: str | None = None,
    tile: tuple[int, ...] | None = None,
    cluster: tuple[int, ...] | None = None,
    stages: int | None = None,
    raster: str | None = None,
    swizzle: int | None = None,
    sm_limit: int | None = None,
) -> Array:
    """Computes `activation(alpha * a @ b + beta * c + bias)`, with the shape rules of `numpy.matmul`.

    Tensors are PyTorch, NumPy, CuPy or JAX arrays with any strides. The result is of the kind of `a`, on its device
    and current stream. Autograd does not record the call.

    Args:
        a: (..., M, K). bf16 or fp16; on the CPU also fp32 or fp64.
        b: (..., K, N), of the same type. Pass `weight.T` for a linear layer.
        c: Broadcasts to the result. It is not read when `beta` is 0.
        alpha: Scales the product.
        beta: Scales `c`, and is 1 when only `c` is given.
        bias: (N,), added to each row.
        activation: "relu", "gelu" or "silu".
        out: Receives the result and is returned. It may be `c` itself, but may not overlap `a` or `b`.
        out_dtype: "bf16", "fp16", "fp32" or "fp64", or a framework's dtype. The default is the type of `a`.
        kernel, tile, cluster, stages, raster, swizzle, sm_limit: Override the planner's choices, on a GPU or emulated.

    Raises:
        InvalidArgument: Nothing was launched or written.
        Unavailable: There is no driver, no supported GPU or no NVRTC.
        OutOfMemory: The result or the workspace does not fit.
        KernelFault: Inside `emulate`, the kernel was stopped.
    """
    return _gemm(
        a, b, c, alpha, beta, bias, activation, out, out_dtype, kernel, tile, cluster, stages, raster, swizzle, sm_limit
    )
