import os

from tilery import _core


def load_tuning(path: str | os.PathLike[str] | None) -> None:
    """Makes later calls on all threads follow a file that `tilery tune` wrote.

    The file takes the place of any earlier one and of TILERY_TUNING, and None leaves none. An entry applies to calls
    on its GPU with its sizes, types and layouts, unless they name a kernel or a schedule of their own.

    Raises:
        InvalidArgument: With the line and the cause. Whatever was loaded before stays loaded.
    """
    _core.load_tuning(path)
