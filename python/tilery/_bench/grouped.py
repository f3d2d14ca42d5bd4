"""The grouped suite: rows shared out among row-major (n, k) weights, against `torch._grouped_mm` in bf16."""

import random
from collections.abc import Mapping, Sequence
from functools import partial
from itertools import accumulate
from typing import Any

import torch

from tilery import Prepared, Quantized, _core, grouped_gemm
from tilery._bench.contest import Field, contest
from tilery._bench.operands import Operands, make_set, require_room, set_bytes
from tilery._bench.race import Contender, Replay, set_count_for_groups
from tilery._bench.results import Result
from tilery._bench.shapes import GroupedShape
from tilery._bench.variants import PLAIN

_CHECKED_ROWS = 8  # Of each group.
_CHECKED_COLUMNS = 24


def make_offsets(shape: GroupedShape, device: str = "cuda") -> Any:
    return torch.tensor(list(accumulate(shape.sizes)), dtype=torch.int32, device=device)


def make_sets(shape: GroupedShape, variant: str = PLAIN) -> list[Operands]:
    m, n, k = shape.m, shape.n, shape.k
    require_room(set_bytes(m, n, k, variant, shape.groups))
    read_weights = sum(size > 0 for size in shape.sizes)  # The others push nothing out of L2.
    count = set_count_for_groups(set_bytes(m, n, k, variant, read_weights))
    return [make_set(m, n, k, variant, weights=(shape.groups,)) for _ in range(count)]


def _spread(begin: int, end: int, most: int) -> list[int]:
    """Both edges of the range, and random places between them."""
    if end - begin <= most:
        return list(range(begin, end))
    return [begin, *sorted(random.sample(range(begin + 1, end - 1), most - 2)), end - 1]


def _pick(tensor: Any, *index: Any) -> Any:
    """To the host. PyTorch cannot index every type of 8 bits."""
    plain = tensor.view(torch.uint8) if tensor.element_size() == 1 else tensor
    return plain[index].cpu().contiguous().view(tensor.dtype)


def _pick_rows(operand: Any, *index: Any) -> Any:
    """The last index names rows, and any before it their matrices. Each row takes its scales along."""
    if not isinstance(operand, Quantized):
        return _pick(operand, *index)
    *matrices, rows = index
    scales = _pick(operand.scales, *matrices, rows // operand.format.block[0])
    row_format = "fp8_1x128" if operand.format == "fp8_128x128" else operand.format
    return Quantized(_pick(operand.codes, *index), scales, row_format)


def count_wrong_in_sample(operands: Operands, offsets: Any, choices: Mapping[str, Any]) -> int:
    """Judges a few rows and columns of each group that has any. Only those leave the device."""
    a, b, d = operands
    ends = offsets.tolist()
    ranges = enumerate(zip([0, *ends], ends, strict=False))
    rows_by_group = {group: _spread(begin, end, _CHECKED_ROWS) for group, (begin, end) in ranges if end > begin}
    counts = [len(rows) for rows in rows_by_group.values()]

    on_device = partial(torch.tensor, device=d.device)
    groups = on_device(list(rows_by_group))
    rows = on_device([row for rows in rows_by_group.values() for row in rows])
    columns = on_device([_spread(0, d.shape[1], _CHECKED_COLUMNS) for _ in counts])
    owners = on_device([place for place, count in enumerate(counts) for _ in range(count)])

    weights = (b.unprepare() if isinstance(b, Prepared) else b).mT
    return _core.count_wrong_grouped(
        _pick_rows(a, rows),
        _pick_rows(weights, groups[:, None], columns).mT,
        torch.tensor(list(accumulate(counts)), dtype=torch.int32),
        _pick(d, rows[:, None], columns[owners]),
        _core.GemmChoices(**choices),
        d.device.index,
    )


def our_contender(sets: Sequence[Operands], offsets: Any, choices: Mapping[str, Any]) -> Contender:
    def is_right(replay: Replay) -> bool:
        checked = sets[-1]
        checked.d.fill_(float("nan"))
        replay()
        return not checked.d.isnan().any() and count_wrong_in_sample(checked, offsets, choices) == 0

    return Contender([partial(grouped_gemm, a, b, offsets, out=d, **choices) for a, b, d in sets], is_right)


def peer_contender(sets: Sequence[Operands], offsets: Any) -> Contender:
    return Contender([partial(torch._grouped_mm, a, b, offs=offsets) for a, b, _ in sets])


def measure(shape: GroupedShape, choices: Mapping[str, Any], variant: str = PLAIN) -> Result:
    def make_field() -> Field:
        sets, offsets = make_sets(shape, variant), make_offsets(shape)
        a, b, d = sets[0]
        kernel = _core.describe_grouped(a, b, offsets, d, _core.GemmChoices(**choices))
        peers = dict.fromkeys(shape.peers(variant), peer_contender(make_sets(shape), offsets))
        return Field(our_contender(sets, offsets, choices), peers, kernel)

    return contest(shape, variant, make_field)
