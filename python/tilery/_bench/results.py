"""A benchmark's rows, their summary by class, and the CSV that records them."""

import csv
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import TextIO

from tilery._bench.shapes import Shape

OURS = "tilery"
PEERS = ("cublas", "cublaslt")


@dataclass(frozen=True)
class Result:
    shape: Shape
    times_us: Mapping[str, float | None] = field(default_factory=dict)  # By contender.
    kernel: str = ""
    fault: str = ""  # Why we have no time.

    @property
    def our_us(self) -> float | None:
        return self.times_us.get(OURS)

    @property
    def peer_us(self) -> float | None:
        return min((time for peer in PEERS if (time := self.times_us.get(peer))), default=None)

    @property
    def ratio(self) -> float | None:
        """Above 1, we are faster than the faster peer."""
        return self.peer_us / self.our_us if self.peer_us and self.our_us else None

    @property
    def tflops(self) -> float | None:
        return self.shape.flops / self.our_us / 1e6 if self.our_us else None


@dataclass(frozen=True)
class Summary:
    rows: int
    geometric_mean: float | None  # None if a row has no time: leaving it out would flatter the class.
    worst: Result


def summarise(results: Iterable[Result]) -> dict[str, Summary]:
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result.shape.group, []).append(result)

    summaries = {}
    for group, members in groups.items():
        ratios = [member.ratio for member in members if member.ratio]
        mean = statistics.geometric_mean(ratios) if len(ratios) == len(members) else None
        summaries[group] = Summary(len(members), mean, min(members, key=lambda member: member.ratio or 0))
    return summaries


def fixed(value: float | None, decimals: int) -> str:
    return "" if value is None else f"{value:.{decimals}f}"


def _as_text(cell: str) -> str:
    """Keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell


def write_csv(file: TextIO, results: Iterable[Result], setup: Mapping[str, str]) -> None:
    """`setup` names the GPU and the versions. Every row repeats it, so that files can be joined."""
    contenders = (OURS, *PEERS)
    times = [f"{name}_us" for name in contenders]
    writer = csv.writer(file, lineterminator="\n")
    writer.writerow(["name", "class", "m", "n", "k", *times, "ratio", "tflops", "kernel", "fault", *setup])
    for result in results:
        shape = result.shape
        writer.writerow(
            [
                *(_as_text(shape.name), _as_text(shape.group), shape.m, shape.n, shape.k),
                *(fixed(result.times_us.get(name), 2) for name in contenders),
                *(fixed(result.ratio, 3), fixed(result.tflops, 1), result.kernel, result.fault, *setup.values()),
            ]
        )
