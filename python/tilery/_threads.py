import os
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

_MAX_DEFAULT_JOBS = 32

Item = TypeVar("Item")
Outcome = TypeVar("Outcome")


def in_parallel(
    work: Callable[[Item], Outcome], items: Iterable[Item], jobs: int | None = None
) -> Generator[Outcome, None, None]:
    """In their order. The default is a thread for each core."""
    with ThreadPoolExecutor(jobs or min(len(os.sched_getaffinity(0)), _MAX_DEFAULT_JOBS)) as pool:
        try:
            yield from pool.map(work, items)
        finally:
            pool.shutdown(cancel_futures=True)  # Ctrl-C then waits only for the work that is running.
