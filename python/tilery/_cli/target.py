"""The GPU that a command plans for, which need not be present."""

from typing import Annotated

import typer

from tilery import _core

Arch = Annotated[str | None, typer.Option(metavar="NAME", help="sm_90a. The default is this machine's GPU, else that.")]

DEFAULT_ARCH = "sm_90a"


def choose_target(arch: str | None) -> tuple[_core.Gpu, str]:
    """The GPU, and its name for the user."""
    gpu = _core.describe_target(DEFAULT_ARCH if arch is None else arch)
    if arch is not None:
        return gpu, f"{arch} ({gpu.name}, {gpu.sm_count} SMs)"
    for index, present in enumerate(_core.machine_info().gpus):
        if present.capability == gpu.capability:
            return present, f"cuda:{index} ({present.name}, {present.sm_count} SMs)"
    return gpu, f"{DEFAULT_ARCH} ({gpu.name}, {gpu.sm_count} SMs), as this machine has no such GPU"
