import signal
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum
from typing import Annotated

import typer

from tilery import _core
from tilery._cli import options, output
from tilery._cli.device import choose_device
from tilery._errors import KernelFault

_INT64_MAX = 2**63 - 1


class Layout(str, Enum):
    """How A and B lie in memory: by rows or by columns."""

    rr = "rr"
    rc = "rc"
    cr = "cr"
    cc = "cc"


def _within_64_bits(value: int | None) -> int | None:
    if value is not None and not 0 <= value <= _INT64_MAX:
        raise typer.BadParameter(f"{value} is not between 0 and 2^63 - 1.")
    return value


@contextmanager
def _ctrl_c_kills() -> Iterator[None]:
    """Python's own handler would wait until C++ returns, which for a large GEMM on the CPU takes minutes."""
    previous = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


@options.with_choices
def gemm(
    m: Annotated[int, typer.Argument(metavar="M", callback=_within_64_bits, help="Rows of A and of the result.")],
    n: Annotated[int, typer.Argument(metavar="N", callback=_within_64_bits, help="Columns of B and of the result.")],
    k: Annotated[int, typer.Argument(metavar="K", callback=_within_64_bits, help="Columns of A and rows of B.")],
    a: Annotated[str, typer.Option("--a", metavar="TYPE", help="bf16 or fp16; on the CPU also fp32 or fp64.")] = "bf16",
    b: Annotated[str | None, typer.Option("--b", metavar="TYPE", help="The default is the type of A.")] = None,
    out: Annotated[str | None, typer.Option(metavar="TYPE", help="The default is the type of A.")] = None,
    layout: Annotated[Layout, typer.Option(help="A, then B: r is row-major and c is column-major.")] = Layout.rc,
    batch: Annotated[int | None, typer.Option(callback=_within_64_bits, help="Multiply this many pairs.")] = None,
    alpha: Annotated[float, typer.Option(help="Scale the product.")] = 1.0,
    beta: Annotated[float | None, typer.Option(help="Add a matrix C, scaled by this.")] = None,
    bias: Annotated[bool, typer.Option("--bias", help="Add a bias to each row.")] = False,
    activation: Annotated[str, typer.Option(metavar="NAME", help="relu, gelu or silu.")] = "none",
    device: options.Device = None,
    seed: Annotated[int, typer.Option(callback=_within_64_bits, help="Of the inputs and of the emulator.")] = 0,
    sms: options.Sms = None,
    resident_clusters: options.ResidentClusters = None,
    budget: options.Budget = None,
    as_json: options.Json = False,
    *,
    choices: _core.GemmChoices,
) -> None:
    """Run one GEMM on random inputs, check it and time it."""
    b, out = a if b is None else b, a if out is None else out
    case = _core.GemmCase(
        m=m,
        n=n,
        k=k,
        batch=batch,
        a_type=a,
        b_type=b,
        d_type=out,
        a_column_major=layout.value[0] == "c",
        b_column_major=layout.value[1] == "c",
        alpha=alpha,
        beta=beta,
        bias=bias,
        activation=activation,
        choices=choices,
        seed=seed,
    )
    place = choose_device(device, input_seed=seed, sms=sms, resident_clusters=resident_clusters, budget=budget)
    try:
        with _ctrl_c_kills():
            report = place.run_trial(case, timed=True)
    except KernelFault as fault:
        if as_json:
            output.print_json({"device": place.emulator_name, **output.fault_json(fault), "tflops": None})
        raise
    device_name = place.emulator_name or report.device
    flops = 2 * m * n * k * (1 if batch is None else batch)
    tflops = flops / report.time_us / 1e6 if report.time_us else None

    if as_json:
        output.print_json({"device": device_name, **output.report_json(report), "tflops": tflops})
    else:
        batched = "" if batch is None else f", batch of {batch}"
        fields = {
            "gemm": f"{m} x {n} x {k}{batched}, {a} x {b} -> {out}",
            "device": device_name,
            "kernel": report.kernel,
            "check": output.verdict(report),
        }
        if tflops is not None:
            fields["time"] = f"{report.time_us:,.1f} us, {tflops:.4g} TFLOP/s"
        output.print_fields(fields)
    if not report.passed:
        raise typer.Exit(output.EXIT_FAILED)
