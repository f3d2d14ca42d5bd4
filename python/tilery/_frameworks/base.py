from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from tilery._core import View
from tilery._errors import InvalidArgument

DTYPE_NAMES = {
    "bfloat16": "bf16",
    "float16": "fp16",
    "float32": "fp32",
    "float64": "fp64",
    "complex64": "complex64",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
    "float8_e8m0fnu": "ue8m0",
    "float4_e2m1fn_x2": "e2m1",
    "int8": "int8",
    "uint8": "uint8",
    "int32": "int32",
    "int64": "int64",
    "bool": "bool",
}
LONG_DTYPE_NAMES = {ours: theirs for theirs, ours in DTYPE_NAMES.items()}

# PyTorch and JAX report a failed allocation as a RuntimeError.
_OUT_OF_MEMORY_PHRASES = ("out of memory", "allocate memory", "resource_exhausted")


def refusal(subject: str, fault: str, way_out: str) -> InvalidArgument:
    return InvalidArgument(f"{subject} {fault}. {way_out}.")


def element_type(dtype: str, subject: str) -> str:
    """Our name for the type that a framework calls `dtype`."""
    if dtype in DTYPE_NAMES:
        return DTYPE_NAMES[dtype]
    if dtype == "complex32":
        raise refusal(subject, "holds complex32", "Pass ty.Planar(x.real, x.imag), which makes no copy")
    if dtype.startswith("complex"):
        raise refusal(subject, f"holds {dtype}, but the widest complex type is complex64", "Convert it to that")
    if dtype.startswith("float8"):
        way_out = "Convert it to float8_e4m3fn or float8_e5m2, and do not just view it as one"
        raise refusal(subject, f"holds {dtype}, whose codes mean other values than those of NVIDIA's FP8", way_out)
    if dtype.startswith(("float4", "int4", "uint4")):
        way_out = "Pack two codes into each uint8, the first in its low half, and wrap them in ty.Quantized"
        raise refusal(subject, f"holds {dtype}, which takes a byte for each 4-bit code", way_out)
    if dtype.startswith("float6"):
        raise refusal(subject, f"holds {dtype}", "View it as uint8, and wrap it in ty.Quantized")
    raise refusal(subject, f"holds {dtype}, but must hold one of {', '.join(DTYPE_NAMES)}", "Convert it")


class Memory(NamedTuple):
    """Where the elements of a CPU array lie, whatever their type."""

    owner: object
    address: int
    writable: bool
    element_bytes: int
    shape: Sequence[int]
    stride_bytes: Sequence[int]
    contiguous: bool  # In row-major order.

    @property
    def size_bytes(self) -> int:
        return prod(self.shape) * self.element_bytes


class Framework(ABC):
    """What the binding needs from an array library. `subject` begins a message, as in "gemm: `a`"."""

    has_short_path = False  # Whether the binding may first try its own way, in binding/torch_path.h.
    has_memory = True  # If not, a call allocates its results and runs nothing.
    gradient_flag: str | None = None  # The attribute that is True for an array that autograd follows.

    def check_type(self, array_type: type, subject: str) -> None:  # noqa: B027
        """Refuses a subclass whose values are not simply those in its memory."""

    @abstractmethod
    def view(self, array: Any, subject: str) -> View:
        """Describes an input, or a copy of it if its memory cannot be described."""

    @abstractmethod
    def view_output(self, array: Any, subject: str) -> View:
        """Describes the array itself, or refuses it."""

    @abstractmethod
    def memory(self, array: Any, subject: str) -> Memory:
        """Describes an array that a kernel in the emulator may read, and write unless it is read-only."""

    @abstractmethod
    def empty(self, like: Any, shape: list[int], dtype: str) -> Any:
        """A new array on the device of `like`."""

    def empty_in_order(self, like: Any, shape: list[int], dtype: str, order: list[int]) -> Any:
        """The same with its axes in this order in memory, outermost first, if the library has strides."""
        array = self.empty(like, [shape[axis] for axis in order], dtype)
        return self.permute(array, [order.index(axis) for axis in range(len(order))])

    def permute(self, array: Any, axes: list[int]) -> Any:
        return array.transpose(axes)

    def split_sign(self, array: Any) -> tuple[Any, bool]:
        """The values in the array's memory, and whether it stands for their negatives."""
        return array, False

    def move(self, array: Any, device: Any, subject: str) -> Any:
        """The array on another device."""
        fault = f"is of type {type(array).__name__}, but only PyTorch's tensors can be moved"
        raise refusal(
            subject, fault, "Move each array of the unprepared matrices with its own library, and wrap them anew"
        )

    def has_fp8(self) -> bool:
        """Whether the library can allocate FP8 arrays. If not, a Quantized keeps such codes in uint8."""
        return True

    def try_empty(self, like: Any, shape: list[int], dtype: str, order: list[int]) -> Any:
        """`empty`, or None if there is not enough memory."""
        try:
            return self.empty_in_order(like, shape, dtype, order) if order else self.empty(like, shape, dtype)
        except MemoryError:
            return None
        except RuntimeError as error:
            if any(phrase in str(error).lower() for phrase in _OUT_OF_MEMORY_PHRASES):
                return None
            raise

    def records_gradients(self) -> bool:
        """Whether autograd is on."""
        return False

    def stream(self, array: Any) -> int | None:
        """The current stream on the array's GPU, or None if the library keeps its streams to itself."""
        return None

    def drain(self, array: Any) -> None:  # noqa: B027
        """Waits for the work on that stream. A library without one waits in `view`."""

    def mark_written(self, array: Any) -> None:  # noqa: B027
        """Tells the library that the contents of `array` have changed."""
