"""Times contenders against each other.

A GPU at its power limit changes speed by a tenth from one second to the next, so only times taken in turns compare.
"""

import random
import statistics
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

WORKING_SET_BYTES = 200_000_000  # Four times an H100's L2.
MAX_SETS = 1024  # Keeps the graph of a tiny problem short.
GROUPS_SETS = 8
GROUPS_WORKING_SET_BYTES = 4_000_000_000  # Where that many sets would not fit, the share of 21 MB is small.
GRAPH_US = 3000
TURNS = 15
DROPPED_TURNS = 4

Call = Callable[[], object]
Replay = Callable[[], float]  # Runs a graph and returns the microseconds that it took.


@dataclass(frozen=True)
class Contender:
    calls: Sequence[Call]  # One for each input set.
    is_right: Callable[[Replay], bool] | None = None  # Judges what a replay of the timed graph writes.


def set_count(set_bytes: int) -> int:
    """How many input sets it takes to keep each of them out of L2."""
    return min(WORKING_SET_BYTES // set_bytes + 1, MAX_SETS)


def set_count_for_groups(set_bytes: int) -> int:
    """The 21 MB of weights that a call prefetches outstay the rest, so only later prefetches push them out of L2."""
    return max(set_count(set_bytes), min(GROUPS_WORKING_SET_BYTES // set_bytes + 1, GROUPS_SETS))


def capture_cuda_graph(calls: Sequence[Call]) -> Replay:
    import torch

    calls[0]()  # cuBLAS cannot set itself up during capture.
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for call in calls:
            call()
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)

    def replay() -> float:
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return float(start.elapsed_time(end)) * 1000

    return replay


def race(
    contenders: Mapping[str, Contender], capture: Callable[[Sequence[Call]], Replay] = capture_cuda_graph
) -> dict[str, float | None]:
    """The microseconds that each contender takes for one call, or None if its result is wrong."""
    # These graphs live to the end: PyTorch frees cuBLAS's workspace with any one graph, even if others still use it.
    one_pass = [capture(contender.calls) for contender in contenders.values()]
    fastest_pass_us = min(min(replay(), replay()) for replay in one_pass)
    # The same for everyone, as the clock falls in the course of a burst.
    passes = max(1, round(GRAPH_US / fastest_pass_us))
    replays = {name: capture(list(contender.calls) * passes) for name, contender in contenders.items()}

    samples: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(TURNS):
        for name in random.sample(list(contenders), len(contenders)):
            samples[name].append(replays[name]())

    times: dict[str, float | None] = {}
    for name, contender in contenders.items():
        right = contender.is_right is None or contender.is_right(replays[name])
        graph_us = statistics.median(samples[name][DROPPED_TURNS:])
        times[name] = graph_us / (passes * len(contender.calls)) if right else None
    return times
