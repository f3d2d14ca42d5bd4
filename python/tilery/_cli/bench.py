import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from importlib import import_module
from itertools import product
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer

from tilery import _core
from tilery._bench.results import Result, write_csv
from tilery._bench.shapes import AttentionShape, Shape, read_shapes, shapes_path
from tilery._bench.variants import ATTENTION_VARIANTS, PLAIN, SUITE_VARIANTS, VARIANTS, AttentionVariant, Variant
from tilery._cli import bench_model, bench_quantize, bench_report, cases, options, output
from tilery._cli.plot import require_plottable, save_bench_plot
from tilery._cli.target import choose_target
from tilery._errors import InvalidArgument, Unavailable

# Other operations have only those of their suite.
_ALL_VARIANTS: dict[str, Mapping[str, Variant | AttentionVariant]] = {"gemm": VARIANTS, "attention": ATTENTION_VARIANTS}
_OPEN_VARIANTS = {"precision": "fp32", "kernel": PLAIN}  # For each choice, one that leaves it to the user.
_TRIED_SIZES = (256, 256, 256)  # They suit every format.
_TRIED_ATTENTION = (1, 1, 1, 1, 1, 64)
_FEW_CHOICES = {
    "moe": ("a layer of experts", ["batch_invariant", "sm_limit", "kernel", "cluster", "fallback_cluster"]),
    "attention": ("attention", ["kernel", "sm_limit"]),
}


def _variants_of(operation: str) -> list[str]:
    return list(_ALL_VARIANTS.get(operation) or SUITE_VARIANTS[operation])


def _work(suite: str, shapes: list[Shape], named: list[str] | None) -> list[tuple[Shape, str]]:
    """A model has shapes of several operations, and a variant is for those that have it."""
    variants = {shape.operation: _variants_of(shape.operation) for shape in shapes}
    known = dict.fromkeys(name for names in variants.values() for name in names)
    for name in named or []:
        if name not in known:
            raise InvalidArgument(f'`--variant` is "{name}", but the variants are: {", ".join(known)}.')
    chosen = dict.fromkeys(named or SUITE_VARIANTS.get(suite, [PLAIN]))
    work = [(shape, name) for name in chosen for shape in shapes if name in variants[shape.operation]]
    if suite == "attention" and not named:
        return [(shape, name) for shape, name in work if name == PLAIN or shape.group == "prefill"]
    return work


def _try_types(name: str, is_attention: bool, gpu: _core.Gpu) -> None:
    """Plans a small call in that variant."""
    if is_attention:
        _core.explain_attention(_core.AttentionCase(*_TRIED_ATTENTION, dtype=ATTENTION_VARIANTS[name].dtype), gpu)
        return
    variant = VARIANTS[name]
    form = cases.Form(*variant.types, sparse=cases.Input(variant.sparse) if variant.sparse else None)
    _core.explain_gemm(form.case(*_TRIED_SIZES, _core.GemmChoices(**variant.choices)), gpu)


def _without_missing_types(work: list[tuple[Shape, str]], gpu: _core.Gpu, may_skip: bool) -> list[tuple[Shape, str]]:
    """A suite goes on without those of its variants that the GPU cannot compute, unless that leaves none."""
    variants = {variant: isinstance(shape, AttentionShape) for shape, variant in work}
    refusals: dict[str, InvalidArgument] = {}
    for name, is_attention in variants.items():
        try:
            _try_types(name, is_attention, gpu)
        except InvalidArgument as error:
            refusals[name] = error
    for name, refusal in refusals.items():
        if not may_skip or len(refusals) == len(variants):
            raise InvalidArgument(f"variant {name}: {refusal} Give another `--variant`.")
        print(f"variant {name} is left out: {refusal}")
    return [(shape, name) for shape, name in work if name not in refusals]


def _check_attention(work: list[tuple[Shape, str]], given: Mapping[str, object], gpu: _core.Gpu) -> None:
    """A shape that the library refuses must not end the run half way."""
    for shape, variant in work:
        if isinstance(shape, AttentionShape):
            form = ATTENTION_VARIANTS[variant]
            with cases.naming(shape):
                _core.explain_attention(shape.case(dtype=form.dtype, **given, **form.choices), gpu)


def _check_own_choices(work: list[tuple[Shape, str]], given: Mapping[str, object]) -> None:
    for (shape, variant), (name, open_variant) in product(work, _OPEN_VARIANTS.items()):
        forms = _ALL_VARIANTS.get(shape.operation)
        if name in given and forms and (own := forms[variant].choices.get(name)):
            raise InvalidArgument(
                f"`--{name}` is {given[name]}, but the variant {variant} has its own, {own}. "
                f"Leave it out, or give `--variant {open_variant}`."
            )


def _select(shapes: list[Shape], group: str | None) -> list[Shape]:
    selected = [shape for shape in shapes if group is None or group.lower() == shape.group]
    if not selected:
        groups = ", ".join(dict.fromkeys(shape.group for shape in shapes))
        raise InvalidArgument(f'`--class` is "{group}", but the classes are: {groups}.')
    return selected


def _require_writable(path: Path, source: Path | None = None, option: str = "--csv") -> None:
    """Leaves the file as it was, in case the run goes no further."""
    try:
        existed = path.exists()
        if existed and source and path.samefile(source):
            raise InvalidArgument(f"`{option}` is {path}, which holds the shapes. Name another file.")
        path.open("a").close()
        if not existed:
            path.unlink()
    except OSError as error:
        raise InvalidArgument(f"Cannot write {path}: {error.strerror}. Give `{option}` another path.") from error


def _load_suite(module: str = "gemm") -> ModuleType:
    machine = _core.machine_info()
    if not machine.gpus:
        raise Unavailable(f"bench needs a GPU: {machine.driver_problem}")
    try:
        import torch
    except ImportError as error:
        raise Unavailable("bench races PyTorch, which is missing. Run `pip install torch`.") from error
    if not torch.cuda.is_available():
        raise Unavailable(f"PyTorch {torch.__version__} cannot use the GPU. Install a build for this driver's CUDA.")
    return import_module(f"tilery._bench.{module}")


def _print_setup(runner: ModuleType) -> dict[str, str]:
    setup: dict[str, str] = runner.setup()
    print(", ".join(f"{name} {value}" for name, value in setup.items()))
    return setup


def _bench_quantize(formats: list[str], csv: Path | None) -> None:
    for name in formats:
        _core.Format.preset(name)
    if csv:
        _require_writable(csv)
    setup = _print_setup(_load_suite())
    if not bench_quantize.run(_load_suite("quantize"), formats, csv, setup):
        raise typer.Exit(output.EXIT_FAILED)


@options.with_choices
def bench(
    suite: Annotated[
        str,
        typer.Argument(metavar="SUITE", help=f"{', '.join(SUITE_VARIANTS)}, quantize, model, or a CSV file of shapes."),
    ],
    config: bench_model.Config = None,
    group: Annotated[str | None, typer.Option("--class", metavar="NAME", help="Run only this class.")] = None,
    variant: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME",
            help=f"{', '.join(VARIANTS)}; for attention, {', '.join(ATTENTION_VARIANTS)}; for quantize, a format. "
            "Repeatable.",
        ),
    ] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the results here.")] = None,
    plot: Annotated[Path | None, typer.Option(metavar="FILE", help="Also draw each row's TFLOP/s and ratio.")] = None,
    as_json: options.Json = False,
    only_list: Annotated[bool, typer.Option("--list", help="Only list the shapes, which needs no GPU.")] = False,
    decode: bench_model.Decode = None,
    prefill: bench_model.Prefill = None,
    context: bench_model.Context = None,
    *,
    choices: _core.GemmChoices,
) -> None:
    """Race cuBLAS, cuDNN or PyTorch on a suite of shapes, or on those of a model. Needs a GPU and PyTorch."""
    model = bench_model.Model(config, decode, prefill, context)
    if suite != "model":
        model.require_absent(suite)
    if suite == "quantize":
        if group is not None or choices.to_dict() or plot or as_json or only_list:
            raise InvalidArgument(
                "The suite quantize has no classes and no choices, and no plot, list or JSON. "
                "Give only `--variant` or `--csv`."
            )
        _bench_quantize(variant or bench_quantize.FORMATS, csv)
        return
    source, shapes = model.read(group) if suite == "model" else (shapes_path(suite), read_shapes(shapes_path(suite)))
    shapes = _select(shapes, group)
    if only_list:
        if variant or csv or plot or choices.to_dict():
            raise InvalidArgument("`--list` times nothing, so it takes no variant, choice, `--csv` or `--plot`.")
        if as_json:
            output.print_json({"rows": list(map(bench_report.shape_json, shapes))})
        else:
            bench_report.print_shapes(shapes)
        return
    work = _work(suite, shapes, variant)
    operations = dict.fromkeys(shape.operation for shape, _ in work)
    for operation in filter(operations.__contains__, _FEW_CHOICES):
        options.allow_only(choices.to_dict(), *_FEW_CHOICES[operation])
    gpu, _ = choose_target(None)
    _check_own_choices(work, choices.to_dict())
    if csv:
        _require_writable(csv, source)
    if plot:
        require_plottable(plot)
        _require_writable(plot, source, "--plot")
    with redirect_stdout(sys.stderr if as_json else sys.stdout):
        work = _without_missing_types(work, gpu, may_skip=not variant)
        _check_attention(work, choices.to_dict(), gpu)
        setup = _print_setup(_load_suite("attention" if "attention" in operations else "gemm"))
    runners = {operation: _load_suite(operation) for operation in operations}

    results: list[Result] = []
    try:
        with output.progress_bar() as progress:
            task = progress.add_task("", total=len(work))
            for shape, name in work:
                progress.update(task, description=shape.name, completed=len(results))
                results.append(runners[shape.operation].measure(shape, choices.to_dict(), name))
    finally:
        if results:  # Even after an error or Ctrl-C.
            if as_json:
                output.print_json(bench_report.results_json(results, setup))
            else:
                bench_report.print_results(results)
            if csv:
                with csv.open("w", encoding="utf-8", newline="") as file:
                    write_csv(file, results, setup)
            if plot:
                save_bench_plot(plot, results, f"{source if model.config else suite} on {setup['gpu']}")
    if any(result.fault for result in results):
        raise typer.Exit(output.EXIT_FAILED)
