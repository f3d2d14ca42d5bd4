from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import prod
from typing import Any, NamedTuple

from tilery._core import View
from tilery._errors import InvalidArgument

DTYPE_NAMES = {"bfloat16": "bf16", "float16": "fp16", "float32": "fp32", "float64": "fp64"}
LONG_DTYPE_NAMES = {ours: theirs for theirs, ours in DTYPE_NAMES.items()}

# PyTorch and JAX report a failed allocation as a RuntimeError.
_OUT_OF_MEMORY_PHRASES = ("out of memory", "allocate memory", "resource_exhausted")


def refusal(subject: str, fault: str, way_out: str) -> InvalidArgument:
    return InvalidArgument(f"{subject} {fault}. {way_out}.")


def element_type(dtype: str, subject: str) -> str:
    """Our name for the type that a framework calls `dtype`."""
    if dtype not in DTYPE_NAMES:
        raise refusal(subject, f"holds {dtype}, but must hold bf16, fp16, fp32 or fp64", "Convert it to one of those")
    return DTYPE_NAMES[dtype]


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

    def try_empty(self, like: Any, shape: list[int], dtype: str) -> Any:
        """`empty`, or None if there is not enough memory."""
        try:
            return self.empty(like, shape, dtype)
        except MemoryError:
            return None
        except RuntimeError as error:
            if any(phrase in str(error).lower() for phrase in _OUT_OF_MEMORY_PHRASES):
                return None
            raise

    def stream(self, array: Any) -> int | None:
        """The current stream on the array's GPU, or None if the library keeps its streams to itself."""
        return None

    def drain(self, array: Any) -> None:  # noqa: B027
        """Waits for the work on that stream. A library without one waits in `view`."""

    def mark_written(self, array: Any) -> None:  # noqa: B027
        """Tells the library that the contents of `array` have changed."""
