"""Stands in for FlashAttention 3: `from tilery.flash_attn_3 import flash_attn_interface`."""

from tilery.flash_attn_3.flash_attn_interface import flash_attn_func, flash_attn_varlen_func, flash_attn_with_kvcache

__all__ = ["flash_attn_func", "flash_attn_varlen_func", "flash_attn_with_kvcache"]
