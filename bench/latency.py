"""What a warm call costs the host, from Python, next to torch.mm."""

import statistics
import time
from collections.abc import Callable

import torch

import tilery as ty

CALLS = 200  # Few enough that the launch queue never fills.
TURNS = 101


def microseconds_per_call(call: Callable[[], object]) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        call()
    return (time.perf_counter() - start) / CALLS * 1e6


def main() -> None:
    a, weight, out = (torch.randn(256, 256, dtype=torch.bfloat16, device="cuda") for _ in range(3))
    b = weight.T
    calls: dict[str, Callable[[], object]] = {
        "ty.gemm(a, b)": lambda: ty.gemm(a, b),
        "torch.mm(a, b)": lambda: torch.mm(a, b),
        "ty.gemm(a, b, out=out)": lambda: ty.gemm(a, b, out=out),
        "torch.mm(a, b, out=out)": lambda: torch.mm(a, b, out=out),
    }
    turns = [[microseconds_per_call(call) for call in calls.values()] for _ in range(TURNS)]
    for name, times in zip(calls, zip(*turns, strict=True), strict=True):
        print(f"{name}: {statistics.median(times):.2f} us a call")


if __name__ == "__main__":
    main()
