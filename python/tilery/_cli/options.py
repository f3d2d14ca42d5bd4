"""Options that several commands share. Only their spelling is checked here; the library judges the values."""

import re
from typing import Annotated, Any

import typer

from tilery._errors import InvalidArgument


def _choice(description: str, metavar: str) -> Any:
    return typer.Option(help=description, metavar=metavar, rich_help_panel="Choices (default: the planner's)")


def _emulator(description: str) -> Any:
    return typer.Option(help=description, metavar="N", rich_help_panel="Emulator (with --device emu:sm_90a)")


Json = Annotated[bool, typer.Option("--json", help="Print one JSON object.")]
Device = Annotated[str | None, typer.Option(help="cuda, cuda:N, cpu or emu:sm_90a. The default is the GPU, else cpu.")]

EmulatorSeed = Annotated[int | None, _emulator("Picks the order of warps and of asynchronous work.")]
Sms = Annotated[int | None, _emulator("The SMs that the planner sees.")]
ResidentClusters = Annotated[int | None, _emulator("The most clusters that run at once.")]
Budget = Annotated[int | None, _emulator("The instructions that the warps of one launch may execute in all.")]

Kernel = Annotated[str | None, _choice("sm90_single, sm90_cooperative or sm90_pingpong.", "NAME")]
Tile = Annotated[str | None, _choice("The tile of the result that one CTA computes, such as 128x256.", "MxN")]
Cluster = Annotated[str | None, _choice("Neighbouring tiles that share their loads, such as 2x1.", "MxN")]
Stages = Annotated[int | None, _choice("The depth of the load pipeline.", "N")]
Raster = Annotated[str | None, _choice("along_m or along_n.", "ORDER")]
Swizzle = Annotated[int | None, _choice("1, 2, 4 or 8 clusters across a band of tiles.", "N")]
SmLimit = Annotated[int | None, _choice("The most SMs to occupy.", "N")]


def _sizes(text: str | None, option: str, example: str) -> tuple[int, ...] | None:
    if text is None:
        return None
    if not re.fullmatch(r"[0-9]{1,9}(x[0-9]{1,9})+", text):
        raise InvalidArgument(f'`{option}` is "{text}", but must be sizes joined by x, such as {example}.')
    return tuple(map(int, text.split("x")))


def choices(
    kernel: str | None,
    tile: str | None,
    cluster: str | None,
    stages: int | None,
    raster: str | None,
    swizzle: int | None,
    sm_limit: int | None,
) -> dict[str, Any]:
    """The choices as keywords of `gemm`."""
    return {
        "kernel": kernel,
        "tile": _sizes(tile, "--tile", "128x256"),
        "cluster": _sizes(cluster, "--cluster", "2x1"),
        "stages": stages,
        "raster": raster,
        "swizzle": swizzle,
        "sm_limit": sm_limit,
    }
