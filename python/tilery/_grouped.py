from typing import TYPE_CHECKING, Any

from tilery._core import grouped_gemm as _grouped_gemm
from tilery._gemm import Keywords
from tilery._holders import wrapped
from tilery._routing import is_traced, needs_op, through_torch

if TYPE_CHECKING:
    from typing_extensions import Unpack


def grouped_gemm(
    a: Any,
    b: Any,
    offsets: Any = None,
    *,
    counts: Any = None,
    c: Any = None,
    alpha: Any = 1.0,
    beta: Any = None,
    bias: Any = None,
    activation: str | None = None,
    out: Any = None,
    out_dtype: Any = None,
    typical_size: int | None = None,
    check: bool = False,
    **choices: "Unpack[Keywords]",
) -> Any:
    """Computes `activation(alpha * a @ b + beta * c + bias)` for each of G groups, in one persistent launch.

    The ranks of `a` and `b` say what the groups share out:

        a          b          result     sizes
        (M, K)     (G, K, N)  (M, N)     `offsets` along M; rows past the last group become 0
        (M, K)     (K, N)     (G, M, N)  `offsets` along K
        (G, M, K)  (K, N)     (M, N)     `offsets` along N; columns past the last group become 0
        (G, M, K)  (G, K, N)  (G, M, N)  `counts`, or none; rows past a count are 0, or stay as they are in `out`

    A GPU reads the sizes when the work runs, so a captured graph follows them when they change in place.
    Autograd follows `a`, `b`, `c` and `bias` into a new result.

    `a` and `b` may instead be two lists of matrices, each pair with its own M, N and K. Then `c`, `bias`, `out` and the
    result are lists too, and `alpha` and `beta` are numbers or lists of numbers.

    Args:
        a, b: Of any types and formats that `gemm` takes, but never `Sparse`. On a GPU only lists may be fp64, and
            complex groups cannot share out K. Blocks of scales are those of the whole tensor.
        offsets: int32 (G,), the cumulative ends. A GPU clamps each between the one before it and the axis's length.
        counts: int32 (G,), the rows of each group. A GPU clamps each to 0..M.
        c: Broadcasts to the result. It is not read where `beta` is 0.
        alpha: A number or, for real inputs, an fp32 array (G,).
        beta: Likewise. It is 1 when only `c` is given.
        bias: (N,) or (G, N).
        activation: As for `gemm`. The gated ones do not apply where the groups share out N.
        out: Receives the result and is returned. It may be `c` itself.
        out_dtype: As for `gemm`, but never FP8.
        typical_size: The usual size of a group along the split axis. It only guides the planner.
        check: True waits for the stream, and refuses the first size that would be clamped. The CPU always does.
        choices: As for `gemm`, with `conjugate_a` and `conjugate_b`. Where fp32 groups share out K on a GPU,
            `precision` is "fp32" or "tf32".

    Raises:
        InvalidArgument, Unavailable, OutOfMemory, KernelFault: As for `gemm`.
    """
    arguments = (a, b, offsets, counts, c, alpha, beta, bias, activation, out, out_dtype, typical_size, check)
    if is_traced() or needs_op(arguments):
        return through_torch("grouped_gemm", arguments, choices)
    result = _grouped_gemm(*arguments, choices)
    return [wrapped(item) for item in result] if type(result) is list else wrapped(result)
