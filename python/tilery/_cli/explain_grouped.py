"""`tilery explain grouped`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

from tilery import _core
from tilery._cli import cases, groups, options, output
from tilery._cli.plot import save_grouped_plot
from tilery._cli.target import Arch, choose_target

_MOST_LISTED = 12


def _json(found: _core.GroupedExplanation, sizes: Sequence[int]) -> dict[str, Any]:
    return {
        "kernel": found.kernel,
        "choices": found.choices,
        "typical_size": found.typical_size,
        "workers": found.workers,
        "entries": found.entries,
        "padding_share": found.padding_share,
        "steps": found.timeline.steps,
        "busy_share": found.timeline.busy_share,
        "may_cut": found.may_cut,
        "groups": [
            {"size": size, "blocks": group.blocks, "parts": group.parts, "heavy": group.heavy}
            for size, group in zip(sizes, found.groups, strict=True)
        ],
    }


def _listed(words: Sequence[str]) -> str:
    rest = len(words) - _MOST_LISTED
    return ", ".join(words[:_MOST_LISTED]) + (f" and {rest:,} more" if rest > 0 else "")


def _origin_of_typical_size(split: groups.Split, is_given: bool) -> str:
    if split is groups.Split.k:
        return "which plays no part: where K is split, M and N pick the tile"
    origin = "as given" if is_given else "all of M" if split is groups.Split.masked else "an even share"
    return f"{origin}; the host picks the tile for that, as it never sees the sizes"


def _fields(found: _core.GroupedExplanation, origin: str) -> dict[str, str]:
    working = [(str(index), group) for index, group in enumerate(found.groups) if group.blocks]
    cut = [f"{name} in {group.parts} parts" for name, group in working if group.parts > 1]
    heavy = [name for name, group in working if group.heavy]
    light = [name for name, group in working if not group.heavy]
    uncut = (
        "no group: there are enough tiles, or K is short" if found.may_cut else "never, with this K and these choices"
    )
    classes = {
        "heavy": f"{len(heavy):,}, bound by the tensor cores: {_listed(heavy)}" if heavy else "none",
        "light": f"{len(light):,}, bound by memory: {_listed(light)}" if light else "none",
    }
    return {
        "plan": found.kernel,
        "keywords": output.keywords(found.choices),
        "typical size": f"{found.typical_size:,}, {origin}",
        "table": f"{found.entries:,} entries for {found.workers:,} clusters",
        "padding": f"{found.padding_share:.1%} of what the entries span",
        "K cut": f"as tiles are few: group {_listed(cut)}" if cut else uncut,
        **(classes if found.has_classes else {}),
        "balance": f"{found.timeline.steps:,} steps along K for the busiest cluster; "
        f"all are busy for {found.timeline.busy_share:.1%} of that",
    }


@options.with_choices
def grouped(
    m: cases.M,
    n: cases.N,
    k: cases.K,
    split: groups.SplitOption = groups.Split.rows,
    sizes: groups.SizesOption = None,
    count: groups.GroupsOption = None,
    skew: groups.SkewOption = None,
    typical_size: groups.TypicalSizeOption = None,
    a: cases.AType = "bf16",
    b: cases.BType = None,
    zeros: cases.Zeros = False,
    out: groups.OutType = None,
    layout: groups.Layouts = None,
    activation: cases.Activation = "none",
    arch: Arch = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Draw each cluster's work, by group.")] = None,
    as_json: options.Json = False,
    *,
    choices: _core.GemmChoices,
) -> None:
    """Show the plan for a grouped GEMM, and the table of work that the GPU makes of its sizes."""
    given = groups.parse_groups(m, n, k, split, sizes, count, skew)
    form = cases.Form(a, b, out, layout or given.usual_layout, None, activation, zeros)
    gpu, target = choose_target(arch)
    with groups.in_its_own_name():
        whole = form.case(given.m, given.n, given.k, choices)
    found = _core.explain_grouped(given.case(whole, typical_size=typical_size), gpu)
    title = f"{form.title(given.m, given.n, given.k)}, layout {form.layout.value}"
    if plot:
        save_grouped_plot(plot, found, f"{title}, groups: {given.title()}, on {gpu.name}")

    if as_json:
        output.print_json({"target": target, **_json(found, given.sizes)})
        return
    fields = _fields(found, _origin_of_typical_size(split, typical_size is not None))
    output.print_fields({"grouped": title, "groups": given.title(), "target": target, **fields})
