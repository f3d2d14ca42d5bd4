"""A benchmark's rows, their summary by class, and the CSV that records them."""

import csv
import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TextIO

from tilery._bench.shapes import AttentionShape, Shape, bound_by_memory
from tilery._bench.variants import COMPLEX_VARIANTS, PLAIN

OURS = "tilery"


@dataclass(frozen=True)
class Result:
    shape: Shape
    times_us: Mapping[str, float | None] = field(default_factory=dict)  # By contender.
    kernel: str = ""
    fault: str = ""  # Why we have no time.
    variant: str = PLAIN
    peer_refusal: str = ""  # Why no peer has a time.

    @property
    def our_us(self) -> float | None:
        return self.times_us.get(OURS)

    @property
    def peer_us(self) -> float | None:
        return min((time for peer in self.shape.peers(self.variant) if (time := self.times_us.get(peer))), default=None)

    @property
    def ratio(self) -> float | None:
        """Above 1, we are faster than the faster peer."""
        return self.peer_us / self.our_us if self.peer_us and self.our_us else None

    @property
    def tflops(self) -> float | None:
        """The zeros of a sparse input count, and a complex product counts as four real ones."""
        flops = self.shape.flops * (4 if self.variant in COMPLEX_VARIANTS else 1)
        return flops / self.our_us / 1e6 if self.our_us else None

    @property
    def tb_per_s(self) -> float | None:
        """Of keys and values, for attention whose pace they set."""
        if not (self.our_us and isinstance(self.shape, AttentionShape)):
            return None
        read_bytes = self.shape.kv_bytes(self.variant)
        return read_bytes / self.our_us / 1e6 if bound_by_memory(self.shape.flops, read_bytes) else None


@dataclass(frozen=True)
class Bandwidth:
    """A conversion, beside a plain copy of its input. A wrong result has no time."""

    format: str
    us: float | None
    moved_bytes: int
    copy_us: float | None
    copy_bytes: int

    @property
    def gb_per_s(self) -> float | None:
        return self.moved_bytes / self.us / 1e3 if self.us else None

    @property
    def copy_gb_per_s(self) -> float | None:
        return self.copy_bytes / self.copy_us / 1e3 if self.copy_us else None

    @property
    def ratio(self) -> float | None:
        return self.gb_per_s / self.copy_gb_per_s if self.gb_per_s and self.copy_gb_per_s else None


@dataclass(frozen=True)
class Summary:
    rows: int  # Without those that the peer refused.
    geometric_mean: float | None  # None if we have no time for a row: leaving it out would flatter the class.
    worst: Result


def summarise(results: Iterable[Result]) -> dict[str, Summary]:
    """By class, for results of one variant."""
    groups: dict[str, list[Result]] = {}
    for result in results:
        if result.fault or not result.peer_refusal:
            groups.setdefault(result.shape.group, []).append(result)

    summaries = {}
    for group, members in groups.items():
        ratios = [member.ratio for member in members if member.ratio]
        mean = statistics.geometric_mean(ratios) if len(ratios) == len(members) else None
        summaries[group] = Summary(len(members), mean, min(members, key=lambda member: member.ratio or 0))
    return summaries


def by_variant(results: Iterable[Result]) -> dict[str, list[Result]]:
    variants: dict[str, list[Result]] = {}
    for result in results:
        variants.setdefault(result.variant, []).append(result)
    return variants


def by_operation(results: Iterable[Result]) -> list[list[Result]]:
    """Each operation has columns and peers of its own."""
    operations: dict[str, list[Result]] = {}
    for result in results:
        operations.setdefault(result.shape.operation, []).append(result)
    return list(operations.values())


def fixed(value: float | None, decimals: int) -> str:
    return "" if value is None else f"{value:.{decimals}f}"


def size_cells(shape: Shape) -> dict[str, str]:
    return {column: f"{value:.15g}" for column, value in shape.columns.items()}


def _as_text(cell: str) -> str:
    """Keeps a spreadsheet from running the cell as a formula."""
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) else cell


def write_csv(file: TextIO, results: Sequence[Result], setup: Mapping[str, str]) -> None:
    """`setup` names the GPU and the versions. Every row repeats it, so that files can be joined."""
    variants = list(by_variant(results))
    operations = {result.shape.operation for result in results}
    contenders = [OURS, *dict.fromkeys(peer for result in results for peer in result.shape.peers(result.variant))]
    columns = [
        "name",
        "class",
        *dict.fromkeys(column for result in results for column in result.shape.columns),
        *(f"{name}_us" for name in contenders),
        "ratio",
        "tflops",
        *(["tb_per_s"] if "attention" in operations else []),
        "kernel",
        "fault",
    ]
    if variants != [PLAIN] or operations != {"gemm"}:
        columns = ["variant", *columns, "peer_refusal"]
    writer = csv.DictWriter(file, [*columns, *setup], extrasaction="ignore", lineterminator="\n")
    writer.writeheader()
    for result in results:
        shape = result.shape
        writer.writerow(
            {
                "variant": result.variant,
                "name": _as_text(shape.name),
                "class": _as_text(shape.group),
                **size_cells(shape),
                **{f"{name}_us": fixed(result.times_us.get(name), 2) for name in contenders},
                "ratio": fixed(result.ratio, 3),
                "tflops": fixed(result.tflops, 1),
                "tb_per_s": fixed(result.tb_per_s, 2),
                "kernel": result.kernel,
                "fault": result.fault,
                "peer_refusal": _as_text(result.peer_refusal),
                **setup,
            }
        )
