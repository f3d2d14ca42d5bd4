"""One row of any suite: our call against those of its peers that take the operands."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch

from tilery import OutOfMemory
from tilery._bench.race import Contender, race
from tilery._bench.results import OURS, Result
from tilery._bench.shapes import Shape


class Field(NamedTuple):
    ours: Contender
    peers: Mapping[str, Contender]
    kernel: str = ""


def refusal_of(peer: Contender) -> str:
    """Why the peer does not take its operands, or nothing if it does."""
    try:
        peer.calls[0]()
    except torch.cuda.OutOfMemoryError:
        raise
    except (RuntimeError, ValueError) as error:
        return str(error).strip().partition("\n")[0] or type(error).__name__
    return ""


def contest(shape: Shape, variant: str, make_field: Callable[[], Field]) -> Result:
    try:
        ours, peers, kernel = make_field()
        refusals = {name: reason for name, peer in peers.items() if (reason := refusal_of(peer))}
        willing = {name: peer for name, peer in peers.items() if name not in refusals}
        times = race({OURS: ours, **willing})
    except (OutOfMemory, torch.cuda.OutOfMemoryError):
        return Result(shape, fault="does not fit in memory", variant=variant)
    fault = "" if times[OURS] else "wrong result"
    return Result(shape, times, kernel, fault, variant, peer_refusal="" if willing else next(iter(refusals.values())))
