from tilery import _core
from tilery._core import Prepared, Quantized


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
    return _core.prepare(weight)
