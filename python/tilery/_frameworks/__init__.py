"""One adapter for each array library. An adapter is imported only once the user has passed one of its arrays."""

import numbers
import sys
from importlib import import_module
from typing import Any

from tilery._frameworks.base import DTYPE_NAMES, Framework, refusal
from tilery._routing import Wrapper

# The module, its array type, and our adapter for it.
_ARRAY_TYPES = (
    ("torch", "Tensor", "torch"),
    ("numpy", "ndarray", "numpy"),
    ("numpy", "generic", "numpy"),
    ("cupy", "ndarray", "cupy"),
    ("jax", "Array", "jax"),
    ("tilery._frameworks.outline", "Outline", "outline"),
)

_PLAIN_FORMS = {
    "Quantized": "`dequantize()`",
    "Prepared": "`dequantize()`",
    "Sparse": "`to_dense()`",
    "Planar": "`real` or its `imag`",
}


def framework_of(array: object, subject: str) -> Framework:
    """The adapter for `array`. The binding asks once for each type."""
    for module, array_type, adapter in _ARRAY_TYPES:
        if isinstance(array, getattr(sys.modules.get(module), array_type, ())):
            framework: Framework = import_module(f"{__name__}.{adapter}").framework
            framework.check_type(type(array), subject)
            return framework
    if isinstance(array, Wrapper) and (name := type(array).__name__) in _PLAIN_FORMS:
        raise refusal(subject, f"is a {name}, but must be a plain array", f"Pass its {_PLAIN_FORMS[name]}")
    fault = f"is of type {type(array).__name__}, but must be a PyTorch, NumPy, CuPy or JAX array"
    if is_real_number(array):
        raise refusal(subject, fault, "Put it into one of fp32, on the device of the other arrays")
    raise refusal(subject, fault, "Convert it first, as numpy.asarray or torch.from_dlpack does")


def move(array: Any, device: Any) -> Any:
    """One array of `Quantized.to` and its like."""
    subject = "to: an array"
    return framework_of(array, subject).move(array, device, subject)


def split_sign(imag: Any) -> tuple[Any, bool]:
    """The imaginary part of a `Planar` as it lies in memory, and whether its values are the negatives of that."""
    return framework_of(imag, "Planar: `imag`").split_sign(imag)


def dtype_name(dtype: Any) -> str:
    """Our name for a framework's dtype. What we have no name for keeps its own, for the message that refuses it."""
    import numpy

    try:
        name = str(numpy.dtype(dtype))
    except (TypeError, ValueError):
        name = str(dtype)
    return DTYPE_NAMES.get(name.removeprefix("torch."), name)


def is_real_number(value: object) -> bool:
    # ml_dtypes' scalars are not registered as numbers.
    return isinstance(value, (numbers.Real, getattr(sys.modules.get("ml_dtypes"), "bfloat16", ())))


def is_number(value: object) -> bool:
    return isinstance(value, numbers.Complex) or is_real_number(value)
