"""The pictures of `tilery explain --plot` and `tilery bench --plot`. matplotlib is optional, and slow to import."""

import io
import textwrap
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import Any

from tilery import _core
from tilery._bench.results import Result, by_variant
from tilery._errors import InvalidArgument, Unavailable

_FORMATS = (".png", ".svg", ".pdf")
_MOST_NUMBERED_BLOCKS = 160
_TITLE_COLUMNS = 140

# These colours stay apart for readers who confuse red and green.
_ACTIVITIES = {
    _core.Activity.repack: ("repack", "#cc79a7"),
    _core.Activity.whole_tile: ("whole tile", "#0072b2"),
    _core.Activity.part_of_tile: ("part of a tile", "#e69f00"),
    _core.Activity.reduction: ("reduction", "#222222"),
    _core.Activity.store: ("store", "#999999"),
}


def _boxes(corners: Sequence[tuple[float, float, float, float]], **style: Any) -> Any:
    from matplotlib.collections import PolyCollection

    return PolyCollection([[(x0, y0), (x1, y0), (x1, y1), (x0, y1)] for x0, y0, x1, y1 in corners], **style)


def _legend(axes: Any) -> None:
    axes.legend(loc="upper center", bbox_to_anchor=(0.5, -0.08), ncols=len(_ACTIVITIES), frameon=False)


def _set_title(figure: Any, title: str) -> None:
    """It may hold a path of the user's. matplotlib's own wrapping would take dollars in that for mathematics."""
    lines = title.encode(errors="backslashreplace").decode().splitlines()
    figure.suptitle("\n".join(textwrap.fill(line, _TITLE_COLUMNS) for line in lines), parse_math=False)


def _draw_timeline(axes: Any, timeline: _core.Timeline, predicted_us: float, sm_count: int) -> None:
    spans = timeline.spans
    for activity, (label, colour) in _ACTIVITIES.items():
        bars = [(s.begin_us, s.sm - 0.5, s.end_us, s.sm + 0.5) for s in spans if s.activity == activity]
        if bars:
            axes.add_collection(_boxes(bars, facecolor=colour, edgecolor="white", linewidth=0.4, label=label))
    end_us = predicted_us if timeline.complete else max(span.end_us for span in spans)
    title = "Each SM's work" if timeline.complete else f"Each SM's work: only the first {end_us:,.0f} us"
    axes.set(xlim=(0, end_us), ylim=(sm_count - 0.5, -0.5), ylabel="SM", title=title)
    axes.set_xlabel(f"predicted time in us, of {predicted_us:,.1f}")
    _legend(axes)


def _draw_order(axes: Any, order: _core.BlockOrder) -> None:
    blocks = order.blocks
    corners = [(b.column, b.row, b.column + b.columns, b.row + b.rows) for b in blocks]
    colours = _boxes(corners, array=range(len(blocks)), cmap="GnBu", edgecolor="white", linewidth=0.4)
    colours.set_clim(-len(blocks) / 4, len(blocks) * 1.3)  # Both ends of the scale would hide the path.
    axes.add_collection(colours)
    if cut := [box for box, block in zip(corners, blocks, strict=True) if block.in_parts]:
        label, colour = "cut into parts", _ACTIVITIES[_core.Activity.part_of_tile][1]
        axes.add_collection(_boxes(cut, facecolor=colour, edgecolor="white", linewidth=0.4, label=label))

    xs, ys = [b.column + b.columns / 2 for b in blocks], [b.row + b.rows / 2 for b in blocks]
    axes.plot(xs, ys, color="black", alpha=0.35, linewidth=0.6, marker="o", markevery=[0], label="path, light to dark")
    if len(blocks) <= _MOST_NUMBERED_BLOCKS:
        upright = len(set(xs)) > _MOST_NUMBERED_BLOCKS // 8
        for number, (x, y) in enumerate(zip(xs, ys, strict=True)):
            axes.text(x, y, str(number), ha="center", va="center", fontsize=7, rotation=90 if upright else 0)
    title = "Order of the clusters' blocks of tiles" + ("" if order.complete else f": only the first {len(blocks):,}")
    width, height = max(box[2] for box in corners), max(box[3] for box in corners)
    axes.set(xlim=(0, width), ylim=(height, 0), xlabel="column of the result", ylabel="row", title=title)
    _legend(axes)


def _draw_groups(axes: Any, found: _core.GroupedExplanation) -> None:
    from matplotlib import colormaps
    from matplotlib.patches import Patch

    spans, palette = found.timeline.spans, colormaps["tab20"]
    # The palette pairs a dark and a light shade of each hue, which neighbouring groups must not share.
    colour = {span.group: palette(span.group % 10 * 2 + span.group // 10 % 2) for span in spans}
    handles = [Patch(facecolor=colour[group], label=f"group {group}") for group in sorted(colour)[: palette.N]]
    for hatch, is_part in (("", False), ("////", True)):
        own = [span for span in spans if (span.parts > 1) == is_part]
        bars = [(s.begin_step, s.worker - 0.5, s.end_step, s.worker + 0.5) for s in own]
        colours = [colour[span.group] for span in own]
        axes.add_collection(_boxes(bars, facecolor=colours, edgecolor="white", linewidth=0.4, hatch=hatch))
        if own and is_part:
            handles.append(Patch(facecolor="grey", edgecolor="white", hatch=hatch, label="part of a tile"))
    end = max(span.end_step for span in spans)
    title = "Each cluster's work" + ("" if found.timeline.complete else f": only the first {len(spans):,} entries")
    axes.set(xlim=(0, end), ylim=(found.workers - 0.5, -0.5), ylabel="cluster", title=title)
    axes.set_xlabel(f"steps along K, of {found.timeline.steps:,}")
    repeats = f"colours repeat\nevery {palette.N} groups" if max(colour) >= palette.N else None
    axes.legend(handles=handles, title=repeats, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def _draw_race(axes: Any, results: Sequence[Result]) -> None:
    sides = [
        ("Tilery", "#0072b2", -0.2, [r.our_us for r in results]),
        ("peer", "#999999", 0.2, [r.peer_us for r in results]),
    ]
    for label, colour, shift, times in sides:
        rates = [result.shape.flops / us / 1e6 if us else 0 for result, us in zip(results, times, strict=True)]
        bars = axes.bar([place + shift for place in range(len(results))], rates, 0.4, color=colour, label=label)
        if shift < 0:
            axes.bar_label(
                bars, [f"{r.ratio:.2f}" if r.ratio else r.fault for r in results], fontsize=7, rotation=90, padding=2
            )
    names = [result.shape.name for result in results]
    axes.set_xticks(range(len(names)), names, rotation=60, ha="right", fontsize=7, parse_math=False)
    axes.set_ylabel("TFLOP/s")
    axes.margins(y=0.12)


def require_plottable(path: Path) -> None:
    if path.suffix.lower() not in _FORMATS:
        raise InvalidArgument(f"`--plot` is {path}, but must end in one of {', '.join(_FORMATS)}.")
    try:
        import_module("matplotlib.figure")
    except ImportError as error:
        raise Unavailable("`--plot` needs matplotlib, which is missing. Run `pip install matplotlib`.") from error


@contextmanager
def saved_figure(path: Path) -> Iterator[Any]:
    require_plottable(path)
    from matplotlib.figure import Figure

    figure = Figure(figsize=(14, 7.5), dpi=130, layout="constrained")
    yield figure

    picture = io.BytesIO()  # A failure while drawing must not cost the user an earlier picture.
    figure.savefig(picture, format=path.suffix.lower()[1:])
    try:
        path.write_bytes(picture.getvalue())
    except OSError as error:
        raise InvalidArgument(f"Cannot write {path}: {error.strerror}. Give `--plot` another path.") from error


def save_plot(path: Path, plan: _core.Plan, gpu: _core.Gpu, title: str) -> None:
    with saved_figure(path) as figure:
        order = _core.block_order(plan)
        if order.blocks:
            left, right = figure.subplots(1, 2, width_ratios=(5, 4))
            _draw_timeline(left, _core.timeline(plan, gpu), plan.predicted_us, gpu.sm_count)
            _draw_order(right, order)
        _set_title(figure, f"{title}\n{plan.kernel if order.blocks else 'The result is empty.'}")


def save_grouped_plot(path: Path, found: _core.GroupedExplanation, title: str) -> None:
    with saved_figure(path) as figure:
        if found.entries:
            _draw_groups(figure.subplots(), found)
        _set_title(figure, f"{title}\n{found.kernel if found.entries else 'There is no work.'}")


def save_bench_plot(path: Path, results: Sequence[Result], title: str) -> None:
    variants = by_variant(results)
    same_rows = len({tuple(row.shape for row in rows) for rows in variants.values()}) == 1
    with saved_figure(path) as figure:
        for (axes,), (variant, rows) in zip(
            figure.subplots(len(variants), squeeze=False, sharex=same_rows), variants.items(), strict=True
        ):
            _draw_race(axes, rows)
            axes.legend(title=variant, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
        _set_title(figure, f"{title}\nEach number is the peer's time divided by ours.")
