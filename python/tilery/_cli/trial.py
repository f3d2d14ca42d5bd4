"""Runs one made-up call, and prints how it went."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from tilery._cli import cases, output
from tilery._cli.device import Case, Device
from tilery._errors import KernelFault

Alpha = Annotated[float, typer.Option(help="Scale the product.")]
Beta = Annotated[float | None, typer.Option(help="Add a matrix C, scaled by this.")]
Bias = Annotated[bool, typer.Option("--bias", help="Add a bias to each row.")]
Seed = Annotated[int, typer.Option(callback=cases.within_64_bits, help="Of the inputs and of the emulator.")]


@contextmanager
def _ctrl_c_kills() -> Iterator[None]:
    """Python's own handler would wait until C++ returns, which for a large GEMM on the CPU takes minutes."""
    previous = signal.signal(signal.SIGINT, signal.SIG_DFL)
    try:
        yield
    finally:
        signal.signal(signal.SIGINT, previous)


def run_and_print(case: Case, place: Device, heading: dict[str, str], flops: int, as_json: bool) -> None:
    try:
        with _ctrl_c_kills():
            report = place.run_trial(case, timed=True)
    except KernelFault as fault:
        if as_json:
            output.print_json({"device": place.emulator_name, **output.fault_json(fault), "tflops": None})
        raise
    device_name = place.emulator_name or report.device
    tflops = flops / report.time_us / 1e6 if report.time_us else None

    if as_json:
        output.print_json({"device": device_name, **output.report_json(report), "tflops": tflops})
    else:
        fields = {**heading, "device": device_name, "kernel": report.kernel, "check": output.verdict(report)}
        if tflops is not None:
            fields["time"] = f"{report.time_us:,.1f} us, {tflops:.4g} TFLOP/s"
        output.print_fields(fields)
    if not report.passed:
        raise typer.Exit(output.EXIT_FAILED)
