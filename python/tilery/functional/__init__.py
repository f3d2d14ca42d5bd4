"""Stand-ins for PyTorch's functions, with their signatures: `from tilery.functional import grouped_mm`.

Each renames its arguments for `tilery.attention`, `gemm` or `grouped_gemm`, whose messages use the new names. Importing
this module also lets `torch.nn.attention.activate_flash_attention_impl("tilery")` put Tilery under PyTorch's own
attention.
"""

from tilery.functional._flash_impl import register
from tilery.functional._grouped import grouped_mm, scaled_grouped_mm
from tilery.functional._scaled import _scaled_mm, scaled_mm
from tilery.functional._sdpa import scaled_dot_product_attention

__all__ = ["_scaled_mm", "grouped_mm", "scaled_dot_product_attention", "scaled_grouped_mm", "scaled_mm"]

register()
