from typing import Any

import torch

from tilery import Format
from tilery._quantize import quantize
from tilery._stand_ins import ceil_div, check_tensors, flag, unsupported

TMA_ALIGNMENT_BYTES = 16
UE8M0_ONE = 127


def align(x: Any, y: int) -> Any:
    return ceil_div(x, y) * y


def get_tma_aligned_size(x: int, element_size: int) -> int:
    return int(align(x, TMA_ALIGNMENT_BYTES // element_size))


def get_mn_major_tma_aligned_tensor(sf: Any) -> Any:
    """The same scales in columns that start at multiples of 16 bytes. The products here take any strides."""
    check_tensors("get_mn_major_tma_aligned_tensor", 2, sf=sf)
    *groups, rows, columns = sf.shape
    room = sf.new_empty((*groups, columns, align(rows, TMA_ALIGNMENT_BYTES // sf.element_size())))
    aligned = room.mT[..., :rows, :]
    return sf if sf.stride() == aligned.stride() else aligned.copy_(sf)


def _cast(function: str, x: Any, use_ue8m0: bool, block: tuple[int, int], packs: bool) -> tuple[Any, Any]:
    check_tensors(function, 2, x=x)
    in_powers_of_two = flag(function, "use_ue8m0", use_ue8m0)
    if packs and not in_powers_of_two:
        raise unsupported(function, "use_ue8m0", use_ue8m0, "True with `use_packed_ue8m0`", "Pass True")
    q = quantize(x, Format("e4m3", "ue8m0" if in_powers_of_two else "fp32", block))
    scales = q.scales.contiguous()
    if packs:
        return q.codes, torch.nn.functional.pad(scales, (0, -scales.shape[-1] % 4), value=UE8M0_ONE).view(torch.int32)
    return q.codes, scales.view(torch.float8_e8m0fnu).float() if in_powers_of_two else scales


def per_token_cast_to_fp8(
    x: Any, use_ue8m0: bool, gran_k: int = 128, use_packed_ue8m0: bool = False
) -> tuple[Any, Any]:
    """e4m3 codes, and an fp32 scale for each `gran_k` of a row; or, if packed, four ue8m0 scales in each int32."""
    function = "per_token_cast_to_fp8"
    return _cast(function, x, use_ue8m0, (1, gran_k), flag(function, "use_packed_ue8m0", use_packed_ue8m0))


def per_block_cast_to_fp8(x: Any, use_ue8m0: bool, gran_k: int = 128) -> tuple[Any, Any]:
    """e4m3 codes, and an fp32 scale for each square of `gran_k` on a side."""
    return _cast("per_block_cast_to_fp8", x, use_ue8m0, (gran_k, gran_k), False)
