from tilery._holders import Quantized
from tilery._routing import is_traced, needs_op, through_torch
from tilery._snapshots import Prepared, prepared


def prepare(weight: Quantized | Prepared) -> Prepared:
    """A snapshot of `weight` in the layout of the kernel that decodes it, which `gemm` otherwise makes at every call.

    The original may then be dropped: `unprepare()` gives it back. The result is on its device and current stream. Leave
    an FP8 or int8 weight unprepared if the activations have 8 bits too: the tensor cores take those two as they are.

    Args:
        weight: (..., N, K), or its transpose. Along K its blocks are a multiple of 16, or all of it. With a
            `group_index`, the call waits for the stream.

    Raises:
        InvalidArgument: Nothing was launched or written.
        OutOfMemory: The result does not fit.
    """
    if isinstance(weight, Prepared):
        return weight
    if is_traced() or needs_op((weight,)):
        return through_torch("prepare", (weight,))  # type: ignore[no-any-return]
    return prepared(weight)
