from contextlib import closing
from typing import Annotated, NamedTuple

import typer

from tilery import _core
from tilery._bench.shapes import AttentionShape, Shape
from tilery._cli import cases, options, output
from tilery._cli.target import Arch, choose_target
from tilery._errors import InvalidArgument
from tilery._threads import in_parallel

_ATTENTION_FLAGS = ["a", "b", "out", "paged", "latent", "batch_invariant", "fast_accumulate", "kernel"]
_PAGE_SIZE = 16  # The kernels of all other sizes come with it.
_KERNELS = {"gemm": _core.kernels_for_case, "grouped": _core.kernels_for_groups, "moe": _core.kernels_for_experts}


class _Cache(NamedTuple):
    paged: bool
    latent: bool

    def require_absent(self) -> None:
        if any(self):
            flag = "--paged" if self.paged else "--latent"
            raise InvalidArgument(f"`{flag}` is given without shapes of attention. Name such a file, or leave it out.")


def _kernels_for_shape(
    shape: Shape, form: cases.Form, cache: _Cache, choices: _core.GemmChoices, gpu: _core.Gpu
) -> list[_core.KernelSource]:
    if not isinstance(shape, AttentionShape):
        cache.require_absent()
        with cases.naming(shape):
            return _KERNELS[shape.operation](form.case(shape.m, shape.n, shape.k, choices), gpu)
    changed = [name for name, value in vars(form).items() if value != getattr(cases.Form, name)]
    options.allow_only([*changed, *choices.to_dict()], "attention", _ATTENTION_FLAGS)
    pages = _core.TrialCache([], _PAGE_SIZE, 0, _core.TrialRotary.none) if cache.paged else None
    with cases.naming(shape):
        types = {"dtype": form.a, "kv_dtype": form.b, "out_dtype": form.out}
        case = shape.case(**types, cache=pages, latent=cache.latent, **choices.to_dict())
        return _core.kernels_for_attention(case, gpu)


def _kernels_for(
    words: list[str], form: cases.Form, cache: _Cache, choices: _core.GemmChoices, gpu: _core.Gpu
) -> list[_core.KernelSource]:
    shapes = cases.shapes_from(words, only_plain=False)
    sources = [source for shape in shapes for source in _kernels_for_shape(shape, form, cache, choices, gpu)]
    if not isinstance(shapes[0], AttentionShape):
        sources += _core.kernels_for_formats(form.case(0, 0, 0, choices))
    return list({source.name: source for source in sources}.values())


def _kernels_for_formats(names: list[str]) -> list[_core.KernelSource]:
    by_name = {source.name: source for name in names for source in _core.kernels_for_format(name)}
    return list(by_name.values())


def _compile_all(sources: list[_core.KernelSource], gpu: _core.Gpu, jobs: int | None) -> int:
    """How many were not in the cache."""
    were_missing = in_parallel(lambda source: _core.precompile(source, gpu), sources, jobs)
    with closing(were_missing), output.progress_bar() as progress:
        return sum(progress.track(were_missing, len(sources), description="precompile"))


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
    sparse: cases.Sparse = None,
    conjugate_a: cases.ConjugateA = False,
    conjugate_b: cases.ConjugateB = False,
    out: cases.OutType = None,
    layout: cases.Layouts = cases.Layout.rc,
    batch: cases.Batch = None,
    activation: cases.Activation = "none",
    paged: Annotated[bool, typer.Option("--paged", help="For attention: the cache has pages.")] = False,
    latent: Annotated[bool, typer.Option("--latent", help="For attention: V is the first columns of K.")] = False,
    formats: Annotated[
        list[str] | None,
        typer.Option(
            "--format", metavar="FORMAT", help="Only `quantize` and `dequantize`, for this format. May repeat."
        ),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="The whole catalogue: days of CPU time.")] = False,
    arch: Arch = None,
    jobs: Annotated[int | None, typer.Option(min=1, metavar="N", help="Threads. The default is one a core.")] = None,
    *,
    choices: _core.GemmChoices,
) -> None:
    """Fill the kernel cache ahead of time. Needs NVRTC, but no GPU."""
    form = cases.Form(a, b, out, layout, batch, activation, zeros, act_order, sparse, conjugate_a, conjugate_b)
    gpu, target = choose_target(arch)
    cache = _Cache(paged, latent)
    if not shapes:
        cache.require_absent()
    names_a_gemm = shapes or form != cases.Form() or choices.to_dict()
    if everything:
        if names_a_gemm or formats:
            raise InvalidArgument("`--all` covers every shape, type, layout and choice. Leave out either it or those.")
        sources = _core.whole_catalogue(gpu)
    elif formats:
        if names_a_gemm:
            raise InvalidArgument("`--format` compiles no GEMM. Leave out either it or the shapes, types and choices.")
        sources = _kernels_for_formats(formats)
    elif shapes:
        sources = _kernels_for(shapes, form, cache, choices, gpu)
    else:
        any_size = form.case(0, 0, 0, choices)
        sources = _core.kernels_for_any_size(any_size, gpu) + _core.kernels_for_formats(any_size)

    compiled = _compile_all(sources, gpu, jobs)
    output.print_fields(
        {
            "target": target,
            "cache": _core.machine_info().cache_directory,
            "kernels": f"{compiled} compiled, {len(sources) - compiled} already there",
        }
    )
