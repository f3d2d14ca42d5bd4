"""Draws the README's plot, docs/speed.svg, from the results in bench/*_h100.csv. It needs no GPU."""

import argparse
import csv
from collections.abc import Sequence
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import matplotlib as mpl
from matplotlib.figure import Figure


class Bar(NamedTuple):
    ours: str
    peer: str
    suite: str
    variant: str
    classes: Sequence[str]


BARS = [
    Bar("bf16 GEMM, large", "cuBLAS", "gemm", "bf16", ["large"]),
    Bar("bf16 GEMM, M up to 64", "cuBLAS", "gemm", "bf16", ["decode"]),
    Bar("FP8 with block scales, large", "torch._scaled_mm", "fp8", "block128", ["large"]),
    Bar("FP8 with block scales, M up to 128", "torch._scaled_mm", "fp8", "block128", ["decode"]),
    Bar("int4 weights, large", "cuBLAS in bf16", "weight4", "int4", ["large"]),
    Bar("int4 weights, M up to 16", "cuBLAS in bf16", "weight4", "int4", ["decode"]),
    Bar("fp32 GEMM, large", "cuBLAS", "types", "fp32", ["large"]),
    Bar("2:4 sparse bf16, large", "cuSPARSELt", "types", "bf16_sparse", ["large"]),
    Bar("grouped GEMM", "torch._grouped_mm", "grouped", "bf16", ["decode", "mid", "large"]),
    Bar("a layer of experts", "PyTorch", "moe", "bf16", ["decode", "mid", "large"]),
    Bar("attention, prefill", "cuDNN", "attention", "bf16", ["prefill"]),
    Bar("attention, decode", "cuDNN", "attention", "bf16", ["decode"]),
]


def ratios(bar: Bar) -> list[float]:
    """A row that the peer refused has none."""
    with (Path(__file__).parent / f"{bar.suite}_h100.csv").open(encoding="utf-8") as file:
        rows = [row for row in csv.DictReader(file) if row.get("variant", "bf16") == bar.variant]
    return [float(row["ratio"]) for row in rows if row["class"] in bar.classes and not row.get("peer_refusal")]


def draw() -> Figure:
    figure = Figure(figsize=(8, 4), layout="constrained")
    axes = figure.subplots()
    for place, bar in enumerate(BARS):
        rows = ratios(bar)
        mean = geometric_mean(rows)
        axes.barh(place, mean, height=0.7, color="#9ecae1")
        axes.plot([min(rows), max(rows)], [place, place], color="#08306b", marker="|", linewidth=1)
        axes.text(0.04, place, f"{mean:.2f}", va="center", weight="bold")
    axes.axvline(1, color="black", linewidth=0.8, linestyle="--")
    axes.set_yticks(range(len(BARS)), [bar.ours for bar in BARS])
    axes.secondary_yaxis("right").set_yticks(range(len(BARS)), [f"vs {bar.peer}" for bar in BARS])
    axes.set_ylim(len(BARS) - 0.4, -0.6)
    axes.set_xlabel("Speed on an H100 over the peer's: geometric mean, worst and best shape")
    return figure


def main(words: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("plot", nargs="?", type=Path, default=Path(__file__).parents[1] / "docs/speed.svg")
    path = parser.parse_args(words).plot
    # Text stays text, and nothing in the file varies but the figures.
    with mpl.rc_context({"svg.fonttype": "none", "svg.hashsalt": "tilery"}):
        draw().savefig(path, metadata={"Date": None})


if __name__ == "__main__":
    main()
