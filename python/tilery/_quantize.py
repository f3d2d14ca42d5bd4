from typing import Any

from tilery import _core
from tilery._format import Format
from tilery._holders import Quantized, values_of, wrapped
from tilery._routing import is_traced, needs_op, through_torch
from tilery._snapshots import Prepared


def quantize(
    x: Any,
    format: Format | str,
    *,
    global_scale: Any = None,
    scales: Any = None,
    zeros: Any = None,
    scale_rule: str | None = None,
    out: Quantized | None = None,
) -> Quantized:
    """Rounds `x` to codes and scales, with the same bits on the CPU and on a GPU.

    The result holds arrays of the kind of `x`, on its device and current stream. That of a `torch.nn.Parameter`
    is frozen. A backward pass that reaches that of any other tensor which autograd follows raises `Error`.

    Args:
        x: (..., rows, columns), or one row. bf16, fp16 or fp32; on the CPU also fp64. Any strides.
        format: A `Format`, or a name such as "fp8_1x128". Its block covers the last two axes.
        global_scale: An fp32 array of one element. If neither it nor `scales` is given, nvfp4 and its like compute one.
        scales: Are used as they are, and none is computed. Values beyond their reach saturate.
        zeros: The zero points of integer elements, one code for each of the given `scales`.
        scale_rule: For ue8m0 scales: "round_up", the default, which never clips; "floor" or "compressed_tensors".
        out: Is written and returned. To keep its scales, pass `scales=out.scales`, and likewise its global scale.

    Raises:
        InvalidArgument: Nothing was launched or written.
    """
    arguments = (x, format, global_scale, scales, zeros, scale_rule, out)
    if is_traced() or needs_op(arguments):
        return through_torch("quantize", arguments)  # type: ignore[no-any-return]
    return wrapped(_core.quantize(*arguments))  # type: ignore[no-any-return]


def dequantize(x: Quantized | Prepared, dtype: Any = None, *, out: Any = None) -> Any:
    """The values of `x`, as an array of the kind of its codes.

    Args:
        x: It may be transposed.
        dtype: "bf16", "fp16", "fp32", on the CPU "fp64", or a framework's dtype. The default is fp32.
        out: Receives the values and is returned.
    """
    return values_of(x, dtype, out)


def convert_scales(x: Quantized, scale_layout: str) -> Quantized:
    """The same matrices with a copy of their scales in `scale_layout`. All other arrays are shared with `x`.

    Args:
        x: Its scales may have either layout.
        scale_layout: "rows", or "interleaved" for the tiles of 128x4 that cuBLAS takes. Those come in the shape
            (..., blocks down, blocks across), rounded up to multiples of 128 and 4, and their padding is zero bytes.
    """
    if is_traced() or needs_op((x,)):
        return through_torch("convert_scales", (x, scale_layout))  # type: ignore[no-any-return]
    return wrapped(_core.convert_scales(x, scale_layout))  # type: ignore[no-any-return]
