"""The exceptions of tilery/error.h. Each gives its public name as its module, for tracebacks and pickles."""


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
