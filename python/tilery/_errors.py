"""The exceptions of the C++ library. Each gives its public name as its module, for tracebacks and pickles."""


class Error(RuntimeError):
    """The base of everything that Tilery raises. On its own it reports a failure of CUDA or of the compiler."""

    __module__ = "tilery"


class InvalidArgument(Error, ValueError):
    """The call was refused before anything was launched or written."""

    __module__ = "tilery"


class Unavailable(Error):
    """The machine lacks what the call needs: a driver, a supported GPU, NVRTC or a Python package."""

    __module__ = "tilery"


class OutOfMemory(Error, MemoryError):
    """The result or the workspace does not fit."""

    __module__ = "tilery"


class KernelFault(Error):
    """The emulator stopped a kernel, whose outputs may be half written. `kind` names the fault, such as "race"."""

    __module__ = "tilery"

    def __init__(self, message: str, kind: str) -> None:
        super().__init__(message)
        self.kind = kind

    def __reduce__(self) -> tuple[object, ...]:
        return type(self), (str(self), self.kind)
