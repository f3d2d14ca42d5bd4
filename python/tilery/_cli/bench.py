from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Annotated

import typer
from rich import box
from rich.table import Column, Table

from tilery import _core
from tilery._bench.results import Result, fixed, summarise, write_csv
from tilery._bench.shapes import SUITES, Shape, read_shapes
from tilery._cli import options, output
from tilery._errors import InvalidArgument, Unavailable


def _select(shapes: list[Shape], group: str | None) -> list[Shape]:
    selected = [shape for shape in shapes if group is None or group.lower() == shape.group]
    if not selected:
        groups = ", ".join(dict.fromkeys(shape.group for shape in shapes))
        raise InvalidArgument(f'`--class` is "{group}", but the classes are: {groups}.')
    return selected


def _require_writable(path: Path, source: Path) -> None:
    """Leaves the file as it was, in case the run goes no further."""
    try:
        existed = path.exists()
        if existed and path.samefile(source):
            raise InvalidArgument(f"`--csv` is {path}, which holds the shapes. Name another file.")
        path.open("a").close()
        if not existed:
            path.unlink()
    except OSError as error:
        raise InvalidArgument(f"Cannot write {path}: {error.strerror}. Give `--csv` another path.") from error


def _load_suite() -> ModuleType:
    machine = _core.machine_info()
    if not machine.gpus:
        raise Unavailable(f"bench needs a GPU: {machine.driver_problem}")
    try:
        import torch
    except ImportError as error:
        raise Unavailable("bench races PyTorch, which is missing. Run `pip install torch`.") from error
    if not torch.cuda.is_available():
        raise Unavailable(f"PyTorch {torch.__version__} cannot use the GPU. Install a build for this driver's CUDA.")
    return import_module("tilery._bench.gemm")


def _table(*headers: str, numbers: range) -> Table:
    columns = (
        Column(header, justify="right", no_wrap=True) if index in numbers else Column(header, overflow="fold")
        for index, header in enumerate(headers)
    )
    return Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)


def _print_tables(results: list[Result]) -> None:
    rows = _table("name", "m", "n", "k", "us", "cuBLAS us", "TFLOP/s", "ratio", numbers=range(1, 8))
    for result in results:
        shape = result.shape
        times = fixed(result.our_us, 1), fixed(result.peer_us, 1), fixed(result.tflops, 1)
        rows.add_row(shape.name, *map(str, (shape.m, shape.n, shape.k)), *times, result.fault or fixed(result.ratio, 3))

    classes = _table("class", "rows", "geometric mean", "worst", "worst row", numbers=range(1, 4))
    for group, summary in summarise(results).items():
        worst = summary.worst
        ratios = fixed(summary.geometric_mean, 3), worst.fault or fixed(worst.ratio, 3)
        classes.add_row(group, str(summary.rows), *ratios, worst.shape.name)
    output.console().print(rows, classes, "A ratio above 1 is faster than both cuBLAS and cuBLASLt.")


@options.with_choices
def bench(
    suite: Annotated[str, typer.Argument(metavar="SUITE", help="gemm, or a CSV file with the columns m, n and k.")],
    group: Annotated[str | None, typer.Option("--class", metavar="NAME", help="Run only this class.")] = None,
    csv: Annotated[Path | None, typer.Option(metavar="FILE", help="Also write the results here.")] = None,
    *,
    choices: _core.GemmChoices,
) -> None:
    """Race cuBLAS on a suite of shapes. Needs a GPU and PyTorch."""
    source = SUITES / "gemm.csv" if suite == "gemm" else Path(suite)
    shapes = _select(read_shapes(source), group)
    if csv:
        _require_writable(csv, source)
    runner = _load_suite()
    setup = runner.setup()
    print(", ".join(f"{name} {value}" for name, value in setup.items()))

    results: list[Result] = []
    try:
        with output.progress_bar() as progress:
            task = progress.add_task("", total=len(shapes))
            for shape in shapes:
                progress.update(task, description=shape.name, completed=len(results))
                results.append(runner.measure(shape, choices.to_dict()))
    finally:
        if results:  # Even after an error or Ctrl-C.
            _print_tables(results)
            if csv:
                with csv.open("w", encoding="utf-8", newline="") as file:
                    write_csv(file, results, setup)
    if any(result.fault for result in results):
        raise typer.Exit(output.EXIT_FAILED)
