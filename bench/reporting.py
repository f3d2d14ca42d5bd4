"""What the scripts that time other forms of a call have in common."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from tilery._bench.race import Contender, race


def over(sets: Sequence[Sequence[Any]], call: Callable[..., object]) -> Contender:
    return Contender([partial(call, *tensors) for tensors in sets])


def report(title: str, contenders: Mapping[str, Contender]) -> None:
    print(f"{title}: " + ", ".join(f"{name} {us:.1f} us" for name, us in race(contenders).items()))
