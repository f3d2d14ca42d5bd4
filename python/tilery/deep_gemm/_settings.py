"""As in DeepGEMM, these hold for the whole process. They bear only on the calls of this module."""

from dataclasses import dataclass

import torch

from tilery._errors import Unavailable
from tilery._stand_ins import flag, unsupported


@dataclass
class Settings:
    sm_limit: int | None = None
    alignment: int = 128
    ids_in_order: bool = False


settings = Settings()


def set_num_sms(new_num_sms: int) -> None:
    """The `sm_limit` of later calls. 0 lifts it."""
    if not isinstance(new_num_sms, int) or new_num_sms < 0:
        raise unsupported("set_num_sms", "new_num_sms", new_num_sms, "an integer from 0 up", "Pass 0 for all SMs")
    settings.sm_limit = new_num_sms or None


def get_num_sms() -> int:
    """What was set, or else the SMs of the current GPU."""
    if settings.sm_limit is not None:
        return settings.sm_limit
    if not torch.cuda.is_available():
        raise Unavailable("get_num_sms: PyTorch sees no GPU, and no count was set. Call `set_num_sms` first.")
    return int(torch.cuda.get_device_properties(torch.cuda.current_device()).multi_processor_count)


def set_mk_alignment_for_contiguous_layout(new_value: int) -> None:
    """In the psum layout, each group begins at the next multiple of so many rows."""
    if not isinstance(new_value, int) or new_value < 1:
        function = "set_mk_alignment_for_contiguous_layout"
        raise unsupported(function, "new_value", new_value, "an integer from 1 up", "Pass 1 for no padding")
    settings.alignment = new_value


def get_mk_alignment_for_contiguous_layout() -> int:
    return settings.alignment


def set_ids_in_order(promise: bool) -> None:
    """Not DeepGEMM's. True promises that row ids other than -1 never decrease, which saves copying `a` and `d`."""
    settings.ids_in_order = flag("set_ids_in_order", "promise", promise)
