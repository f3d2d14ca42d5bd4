import signal
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated

import typer

from tilery import _core
from tilery._cli import cases, options, output
from tilery._cli.device import choose_device
from tilery._errors import KernelFault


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
    m: cases.M,
    n: cases.N,
    k: cases.K,
    a: cases.AType = "bf16",
    b: cases.BType = None,
    zeros: cases.Zeros = False,
    act_order: cases.ActOrder = False,
    out: cases.OutType = None,
    layout: cases.Layouts = cases.Layout.rc,
    batch: cases.Batch = None,
    alpha: Annotated[float, typer.Option(help="Scale the product.")] = 1.0,
    beta: Annotated[float | None, typer.Option(help="Add a matrix C, scaled by this.")] = None,
    bias: Annotated[bool, typer.Option("--bias", help="Add a bias to each row.")] = False,
    activation: cases.Activation = "none",
    device: options.Device = None,
    seed: Annotated[int, typer.Option(callback=cases.within_64_bits, help="Of the inputs and of the emulator.")] = 0,
    sms: options.Sms = None,
    resident_clusters: options.ResidentClusters = None,
    budget: options.Budget = None,
    as_json: options.Json = False,
    *,
    choices: _core.GemmChoices,
) -> None:
    """Run one GEMM on random inputs, check it and time it."""
    form = cases.Form(a, b, out, layout, batch, activation, zeros, act_order)
    case = form.case(m, n, k, choices, alpha=alpha, beta=beta, bias=bias, seed=seed)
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
        fields = {
            "gemm": form.title(m, n, k),
            "device": device_name,
            "kernel": report.kernel,
            "check": output.verdict(report),
        }
        if tflops is not None:
            fields["time"] = f"{report.time_us:,.1f} us, {tflops:.4g} TFLOP/s"
        output.print_fields(fields)
    if not report.passed:
        raise typer.Exit(output.EXIT_FAILED)
