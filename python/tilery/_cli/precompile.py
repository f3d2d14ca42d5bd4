import os
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import typer

from tilery import _core
from tilery._bench.shapes import AttentionShape, Shape
from tilery._cli import cases, options, output
from tilery._cli.target import Arch, choose_target
from tilery._errors import InvalidArgument

_MAX_DEFAULT_JOBS = 32
_KERNELS = {"gemm": _core.kernels_for_case, "grouped": _core.kernels_for_groups, "moe": _core.kernels_for_experts}


def _kernels_for_shape(
    shape: Shape, form: cases.Form, choices: _core.GemmChoices, gpu: _core.Gpu
) -> list[_core.KernelSource]:
    if not isinstance(shape, AttentionShape):
        with cases.naming(shape):
            return _KERNELS[shape.operation](form.case(shape.m, shape.n, shape.k, choices), gpu)
    changed = [name for name, value in vars(form).items() if value != getattr(cases.Form, name)]
    options.allow_only([*changed, *choices.to_dict()], "attention", ["a", "fast_accumulate"])
    with cases.naming(shape):
        return _core.kernels_for_attention(shape.case(form.a, "fast_accumulate" in choices.to_dict()), gpu)


def _kernels_for(
    words: list[str], form: cases.Form, choices: _core.GemmChoices, gpu: _core.Gpu
) -> list[_core.KernelSource]:
    shapes = cases.shapes_from(words, only_plain=False)
    by_name = {source.name: source for shape in shapes for source in _kernels_for_shape(shape, form, choices, gpu)}
    return list(by_name.values())


def _kernels_for_formats(names: list[str]) -> list[_core.KernelSource]:
    by_name = {source.name: source for name in names for source in _core.kernels_for_format(name)}
    return list(by_name.values())


def _compile_all(sources: list[_core.KernelSource], jobs: int) -> int:
    """How many were not in the cache."""
    with ThreadPoolExecutor(jobs) as pool, output.progress_bar() as progress:
        try:
            return sum(progress.track(pool.map(_core.precompile, sources), len(sources), description="precompile"))
        finally:
            pool.shutdown(cancel_futures=True)  # Ctrl-C then waits only for the compiles that are running.


@options.with_choices
def precompile(
    shapes: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SHAPES]",
            help=f"{cases.SHAPES_HELP} It also takes those of groups, experts or attention. The default is any size.",
        ),
    ] = None,
    a: cases.AType = "bf16",
    b: cases.BType = None,
    zeros: cases.Zeros = False,
    act_order: cases.ActOrder = False,
    out: cases.OutType = None,
    layout: cases.Layouts = cases.Layout.rc,
    batch: cases.Batch = None,
    activation: cases.Activation = "none",
    formats: Annotated[
        list[str] | None,
        typer.Option(
            "--format", metavar="FORMAT", help="Only `quantize` and `dequantize`, for this format. May repeat."
        ),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="The whole catalogue: thousands of kernels.")] = False,
    arch: Arch = None,
    jobs: Annotated[int | None, typer.Option(min=1, metavar="N", help="Threads. The default is one a core.")] = None,
    *,
    choices: _core.GemmChoices,
) -> None:
    """Fill the kernel cache ahead of time. Needs NVRTC, but no GPU."""
    form = cases.Form(a, b, out, layout, batch, activation, zeros, act_order)
    gpu, target = choose_target(arch)
    names_a_gemm = shapes or form != cases.Form() or choices.to_dict()
    if everything:
        if names_a_gemm or formats:
            raise InvalidArgument("`--all` covers every shape, type, layout and choice. Leave out either it or those.")
        sources = _core.whole_catalogue()
    elif formats:
        if names_a_gemm:
            raise InvalidArgument("`--format` compiles no GEMM. Leave out either it or the shapes, types and choices.")
        sources = _kernels_for_formats(formats)
    else:
        any_size = form.case(0, 0, 0, choices)
        sources = _kernels_for(shapes, form, choices, gpu) if shapes else _core.kernels_for_any_size(any_size, gpu)
        sources += _core.kernels_for_formats(any_size)

    compiled = _compile_all(sources, jobs or min(len(os.sched_getaffinity(0)), _MAX_DEFAULT_JOBS))
    output.print_fields(
        {
            "target": target,
            "cache": _core.machine_info().cache_directory,
            "kernels": f"{compiled} compiled, {len(sources) - compiled} already there",
        }
    )
