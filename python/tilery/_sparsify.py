from typing import Any

from tilery._routing import is_traced, needs_op, through_torch
from tilery._snapshots import Sparse, sparsified


def sparsify(weight: Any, *, prune: bool = False) -> Sparse:
    """A snapshot of a 2:4 `weight`, without its zeros, which `gemm` takes as `a` or, transposed, as `b`.

    The original may then be dropped: `to_dense()` gives it back. The result is on its device and current stream.

    Args:
        weight: (..., N, K), with at most two values that are not 0 in each group of four along K. It is bf16, fp16,
            FP8 or int8, or a `Quantized`, whose scales the result shares: 8 bits with one scale or one for each row,
            FP8 with ue8m0 for each 1x64, or e2m1 with ue4m3 for each 1x32 or ue8m0 for each 1x32 or 1x64. Of e2m1, a
            group is four pairs of values.
        prune: True keeps the two greatest magnitudes of each group, and of equals the first. A pair has the sum of its
            two. False refuses a group that has more, and waits for the stream to find out.

    Raises:
        InvalidArgument: The weight is of another kind, or not 2:4. The message then names the first bad group.
        OutOfMemory: The result does not fit.
    """
    if isinstance(weight, Sparse) and not weight.is_transposed and isinstance(prune, bool):
        return weight
    if is_traced() or needs_op((weight,)):
        return through_torch("sparsify", (weight, prune))  # type: ignore[no-any-return]
    return sparsified(weight, prune)
