from typing import Any

from tilery._core import moe as _moe
from tilery._routing import is_traced, needs_op, through_torch


def moe(
    x: Any,
    w_up: Any,
    w_down: Any,
    expert_ids: Any,
    expert_weights: Any,
    *,
    up_bias: Any = None,
    down_bias: Any = None,
    activation: str = "swiglu",
    out: Any = None,
    check: bool = False,
    batch_invariant: bool = False,
    sm_limit: int | None = None,
    kernel: str | None = None,
    cluster: tuple[int, int] | None = None,
    fallback_cluster: tuple[int, int] | None = None,
) -> Any:
    """A mixture-of-experts layer: `out[t]` is the sum over j of `expert_weights[t, j] * expert[ids[t, j]](x[t])`.

    An expert computes `w_down @ activation(w_up @ x + up_bias) + down_bias`, and rounds to the type of `x` after the
    activation and at the end. The sum runs in the order of j. A GPU reads the routing when the work runs, so a captured
    graph follows it when it changes in place. A backward pass that reaches the result raises `Error`.

    Args:
        x: (T, H). bf16 or fp16; on the CPU also fp32 or fp64.
        w_up: (E, 2 I, H), with the gate and the up projection of each expert. Plain, `Quantized` or `Prepared`.
        w_down: (E, H, I). The two may instead both be transposed: (E, H, 2 I) and (E, I, H).
        expert_ids: int32 or int64 (T, top k). -1 is skipped, and on a GPU so is any other that is no expert.
        expert_weights: bf16, fp16 or fp32 (T, top k). That of a skipped id plays no part.
        up_bias: (E, 2 I).
        down_bias: (E, H).
        activation: "swiglu", whose gates are the first I of the 2 I, or "clamped_swiglu", whose gates are the even
            ones, as in gpt-oss.
        out: Receives the result and is returned. It is like `x`, and may not overlap an input.
        check: True waits for the stream, and refuses the first id that is no expert and not -1. The CPU always does.
        batch_invariant: If True, a token's bits do not depend on the other tokens.
        sm_limit: The most SMs that the products occupy.
        kernel, cluster, fallback_cluster: As for `grouped_gemm`, for both products. M counts the tokens.

    Raises:
        InvalidArgument, Unavailable, OutOfMemory, KernelFault: As for `gemm`.
    """
    choices = {
        "batch_invariant": batch_invariant,
        "sm_limit": sm_limit,
        "kernel": kernel,
        "cluster": cluster,
        "fallback_cluster": fallback_cluster,
    }
    arguments = (x, w_up, w_down, expert_ids, expert_weights, up_bias, down_bias, activation, out, check)
    if is_traced() or needs_op(arguments):
        return through_torch("moe", arguments, choices)
    return _moe(*arguments, choices)
