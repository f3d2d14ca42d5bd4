from typing import TYPE_CHECKING, Any, TypedDict

from tilery._core import gemm as _gemm
from tilery._holders import WRAPPERS, wrapped
from tilery._routing import is_traced, needs_op, through_torch

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Choices(TypedDict, total=False):
    """The keywords that shape a plan. They travel as a dictionary, so a call pays only for those that it gives."""

    kernel: str | None
    tile: tuple[int, ...] | None
    cluster: tuple[int, ...] | None
    stages: int | None
    raster: str | None
    swizzle: int | None
    sm_limit: int | None
    schedule: str | None
    splits: int | None
    reduction: str | None
    whole_waves: int | None
    swap_operands: bool | None
    loader: str | None
    batch_invariant: bool
    constant_b: bool
    fast_accumulate: bool
    precision: str | None
    promotion_interval: int | None
    fallback_cluster: tuple[int, ...] | None
    scale_stages: int | None
    prefetch_steps: int | None


class Keywords(Choices, total=False):
    """The choices, and what travels with them."""

    conjugate_a: bool
    conjugate_b: bool


def gemm(
    a: Any,
    b: Any,
    *,
    c: Any = None,
    alpha: complex = 1.0,
    beta: complex | None = None,
    bias: Any = None,
    activation: str | None = None,
    out: Any = None,
    out_dtype: Any = None,
    out_scale: Any = None,
    out_scale_layout: str | None = None,
    **choices: "Unpack[Keywords]",
) -> Any:
    """Computes `activation(alpha * a @ b + beta * c + bias)`, with the shape rules of `numpy.matmul`.

    Tensors are PyTorch, NumPy, CuPy or JAX arrays with any strides. `a`, `b` and `out` may also be `Quantized`, an
    input `Prepared` or `Sparse`, and any tensor of a complex product `Planar`. The result is of the kind of `a`, on its
    device and current stream. Autograd follows `a`, `b`, `c` and `bias` into a new result that is not
    quantized.

    Args:
        a: (..., M, K). bf16, fp16, fp32, fp64, FP8, int8, complex64 or any format. If it is complex, so are `b`, `c`,
            `bias` and the result, and there is no `activation`. On a GPU, fp64 likewise needs all of them to be fp64,
            and has no gated activation.
        b: (..., K, N). If both have 16 bits or more, it has the type of `a`. Pass `weight.T` for a linear layer.
        c: Broadcasts to the result. It is not read when `beta` is 0.
        alpha: Scales the product. Like `beta`, it may be complex if the product is.
        beta: Scales `c`, and is 1 when only `c` is given.
        bias: (N,), added to each row.
        activation: "relu", "gelu" or "silu". The gated "swiglu" and "clamped_swiglu" make a column of the result from
            two of the product, so the result is (..., M, N / 2). They take no `c`, and their only quantized results
            are "nvfp4", "mxfp4" and "mxfp8".
        out: Receives the result and is returned. It may be `c` itself, but may not overlap `a` or `b`.
        out_dtype: A type such as "fp32", or a framework's dtype. The default is the inputs' type; bf16 if both have
            8 bits or fewer, but int32 for plain int8. "fp8_1x128", "nvfp4", "mxfp4" and "mxfp8", or their
            `Format`, give a new `Quantized`; of the GPUs, only Blackwell and Rubin make the last three.
            For a complex product, "bf16", "fp16" and "fp32" give a `Planar` with such parts, as do "planar_bf16"
            and so on.
        out_scale: An fp32 array of one element. The result is then an FP8 `Quantized` with this scale. For "nvfp4"
            it is the global scale, which is never computed.
        out_scale_layout: "rows", the default, or "interleaved": of the scales of a new "nvfp4" or MX result.
        conjugate_a, conjugate_b: True takes the complex conjugate of that input, with no copy. So does passing
            `x.conj()`, if `x` is PyTorch's or a `Planar`. A real input is refused.
        batch_invariant: If True, a row's bits do not depend on M, the batch or the other rows.
        constant_b: True promises that no kernel which may still be running writes `b`, so it is loaded early.
        fast_accumulate: True lets FP8 products be summed with 13 bits of fraction, and not promoted to fp32.
        precision: How a GPU multiplies fp32 inputs, or complex ones with fp32 parts. "tf32" rounds them to 10 bits of
            fraction. "bf16x6", "bf16x8" and "bf16x9" split each value into three of bf16, and make that many of the
            nine products. "fp32" runs on the CUDA cores. The default is "bf16x8" or "fp32", by the sizes. The CPU
            always computes in float64.
        promotion_interval: 16, 32 or 64: how much of K the tensor cores sum of split inputs before fp32 takes over.

    The other keywords override the planner, on a GPU or emulated. None, the default, leaves a choice to it:
        kernel, tile, cluster, stages, raster, swizzle, sm_limit: The kernel, its shape and the order of its tiles.
        schedule: "data_parallel", "split_k" or "stream_k".
        splits: The parts of each tile. It implies "split_k".
        reduction: How parts are added: "ordered", "separate", "cluster", or "unordered", whose bits vary.
        whole_waves: The waves of whole tiles before the streaming begins. It implies "stream_k".
        swap_operands: Whether to compute the transpose, so that M may be the narrow side of the MMA.
        loader: "tma" or "cp_async". The tcgen05 kernels also have "tma_a" and "tma_b": TMA for only that input.
        fallback_cluster: For the tcgen05 kernels, a smaller cluster for the SMs that `cluster` leaves over.
        scale_stages: For those too, the depth of the ring for block scales. A stage has 128 of K, or a sparse step.
        prefetch_steps: With such scales, how many steps ahead TMA fetches the inputs into L2: 0 (the default) to 16.

    Raises:
        InvalidArgument: Nothing was launched or written.
        Unavailable: There is no driver, no supported GPU or no NVRTC.
        OutOfMemory: The result or the workspace does not fit.
        KernelFault: Inside `emulate`, the kernel was stopped.
    """
    if is_traced() or needs_op((a, b, c, bias, out, out_scale)):
        arguments = (a, b, c, alpha, beta, bias, activation, out, out_dtype, out_scale, out_scale_layout)
        return through_torch("gemm", arguments, choices)
    result = _gemm(a, b, c, alpha, beta, bias, activation, out, out_dtype, out_scale, out_scale_layout, choices)
    return wrapped(result) if type(result) in WRAPPERS else result
