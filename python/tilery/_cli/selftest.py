import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from tilery import _core
from tilery._cli import options, output
from tilery._errors import InvalidArgument

_MAX_DEFAULT_JOBS = 16


@dataclass(frozen=True)
class Failure:
    name: str
    text: str
    details: dict[str, Any]


def _run(case: _core.GemmCase, gpu: int | None) -> Failure | None:
    try:
        report = _core.run_trial(case, gpu, timed=False)
    except Exception as error:
        text = f"{type(error).__name__}: {error}"
        return Failure(case.name, text, {"error": text})
    if report.passed:
        return None
    return Failure(case.name, f"{report.kernel}\n{output.verdict(report)}", output.report_json(report))


def _run_all(cases: list[_core.GemmCase], gpu: int | None, jobs: int) -> list[Failure]:
    with ThreadPoolExecutor(jobs) as pool, output.progress_bar() as progress:
        outcomes = pool.map(lambda case: _run(case, gpu), cases)
        try:
            return [failure for failure in progress.track(outcomes, len(cases), description="selftest") if failure]
        finally:
            pool.shutdown(cancel_futures=True)  # Ctrl-C then waits only for the cases that are running.


def _device_name(gpu: int | None) -> str:
    """Runs the smallest GEMM, so that a missing driver or compiler is one error and not one for each case."""
    case = _core.GemmCase(
        1, 8, 8, None, "bf16", "bf16", "bf16", False, True, 1.0, None, False, "none", _core.GemmChoices(), 0
    )
    return _core.run_trial(case, gpu, timed=False).device


def selftest(
    device: options.Device = None,
    text: Annotated[str, typer.Option("--filter", metavar="TEXT", help="Run the cases whose name holds this.")] = "",
    every: Annotated[int, typer.Option(min=1, metavar="N", help="Run a sample: every Nth case.")] = 1,
    jobs: Annotated[int | None, typer.Option(min=1, metavar="N", help="Threads. The default is one a core.")] = None,
    as_json: options.Json = False,
) -> None:
    """Check every kernel, layout and edge case on this machine."""
    gpu = options.gpu_index(device)
    device_name = _device_name(gpu)
    all_cases = _core.selftest_cases(gpu)
    cases = [case for case in all_cases if text in case.name][::every]
    if not cases:
        raise InvalidArgument(f'`--filter` is "{text}", which no case matches. Names look like "{all_cases[0].name}".')

    failures = _run_all(cases, gpu, jobs or min(len(os.sched_getaffinity(0)), _MAX_DEFAULT_JOBS))
    if as_json:
        listed = [{"name": failure.name, **failure.details} for failure in failures]
        output.print_json({"device": device_name, "passed": not failures, "cases": len(cases), "failures": listed})
    else:
        for failure in failures:
            print(f"{failure.name}: {failure.text}")
        print(f"selftest on {device_name}")
        print(f"{len(cases) - len(failures)} passed, {len(failures)} failed")
    if failures:
        raise typer.Exit(output.EXIT_FAILED)
