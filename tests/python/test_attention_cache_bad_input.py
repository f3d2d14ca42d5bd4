import math

import jax.numpy as jnp
import pytest
import torch

import tilery as ty
from attending import assert_close, normal
from caching import E4M3, FP16, INT8, cached, served, starts, tables
from grouped import int32
from support import ON_KERNELS, assert_same

CONTIGUOUS = cached([20, 3], new=1) | {"page_table": None}  # With room for 24 tokens.
PAGED = cached([20, 3], new=1, page_size=16)  # 5 pages, and room for 48 tokens.
NARROW = PAGED | {name: PAGED[name].to(E4M3) for name in "kv"}
ROTARY = tables(21, 8, "cpu")
NO_NEW_TOKENS = {"new_k": None, "new_v": None}

REFUSALS = [
    ({"cache_seqlens": -1}, "`cache_seqlens` is -1, but must not be negative"),
    ({"cache_seqlens": 48}, "`cache_seqlens` is 48 and `new_k` adds 1, but a sequence has room for only 48"),
    ({"cache_seqlens": 2.0}, "`cache_seqlens` is 2.0, but must be an integer, or an int32 array"),
    ({"cache_seqlens": True}, "`cache_seqlens` is True"),
    ({"cache_seqlens": [20, 3]}, "`cache_seqlens` is of type list"),
    ({"cache_seqlens": torch.tensor([20, 3])}, "`cache_seqlens`.* must be int32"),
    ({"cache_seqlens": int32([20])}, r"`cache_seqlens`.* must be int32 \[2\]"),
    ({"cache_seqlens": None}, "`new_k` is given without `cache_seqlens`"),
    ({"page_table": PAGED["page_table"].long()}, "`page_table`.* must be int32"),
    ({"page_table": PAGED["page_table"][0]}, "`page_table`.* with a batch of 2"),
    ({"new_k": None}, "`new_v` is given without `new_k`"),
    ({"new_v": None}, "`new_k` is given without `new_v`"),
    ({"new_k": PAGED["new_k"].half()}, "`new_k`.* must be bf16, as `k` is"),
    ({"new_k": normal(2, 1, 4, 16)}, r"`new_k`.* must be \[2, tokens, 2, 16\]"),
    ({"new_v": normal(2, 2, 2, 16)}, r"`new_v`.* must be bf16 \[2, 1, 2, 16\]"),
    ({"cu_seqlens_new": int32([0, 1, 2])}, "`cu_seqlens_new` is given without `cu_seqlens_q`"),
    (ROTARY | {"rotary_sin": None}, "`rotary_cos` is given without `rotary_sin`"),
    (ROTARY | {"rotary_cos": None}, "`rotary_sin` is given without `rotary_cos`"),
    (ROTARY | NO_NEW_TOKENS, "`rotary_cos` is given without `new_k`"),
    (ROTARY | {"rotary_interleaved": 1}, "`rotary_interleaved` is 1"),
    ({"rotary_interleaved": True}, "`rotary_interleaved` is True, but there are no tables"),
    (tables(21, 16, "cpu"), "`rotary_cos`.* at most 8 pairs"),
    (ROTARY | NARROW | {"q": PAGED["q"].to(E4M3)}, "`q` is e4m3, and 8-bit codes are not rotated"),
    ({"k_scale": 2.0}, "`k_scale` is given, but `k` is bf16"),
    ({"out_scale": 2.0}, "`out_scale` is given, but `out` is bf16"),
    (NARROW | {"k_scale": -1}, "`k_scale` is -1, but must be finite, and 0 or at least"),
    (NARROW | {"k_scale": 1e-40}, "`k_scale` is .*e-4.*, but must be finite, and 0 or at least"),
    (NARROW | {"k_scale": "1"}, "`k_scale` is of type str"),
    (NARROW | {"v_scale": 1e-60}, "`v_scale`.* range of fp32"),
    (NARROW | {"v_scale": torch.ones(4)}, r"`v_scale`.* does not broadcast to \[batch, kv_heads\], which is \[2, 2\]"),
    (NARROW | {"v_scale": torch.ones(2).half()}, "`v_scale`.* must be fp32"),
    (NARROW | {"q": PAGED["q"].to(INT8)}, "different types"),
    ({"out_dtype": "fp16"}, "`out_dtype` is fp16, but `out` is bf16"),
    ({"out_dtype": "fp16", "out": None}, "`out_dtype` is fp16, but must be bf16, e4m3, e5m2 or int8, since `q`"),
    ({"out_dtype": "int32", "out": None}, "`out_dtype`"),
    ({"batch_invariant": "yes"}, "`batch_invariant` is 'yes'"),
]

# A GPU refuses these only if it is asked to check.
BAD_CONTENTS = [
    ({"cache_seqlens": int32([20, -1])}, r"`cache_seqlens\[1\]` is -1, but must not be negative"),
    (CONTIGUOUS | {"cache_seqlens": int32([24, 25])}, r"`cache_seqlens\[0\]` is 24 and `new_k` adds 1.* only 24"),
    ({"cache_seqlens": int32([20, 16])}, r"`page_table\[1, 1\]` is -1, but must be at least 0 and below the 5 pages"),
    ({"page_table": int32([[0, 5], [2, 3]])}, r"`page_table\[0, 1\]` is 5"),
    (tables(20, 8, "cpu"), "sequence 0 reaches position 20, but `rotary_cos`.* has only 20 positions"),
    (NARROW | {"k_scale": torch.tensor([1, -2.0])}, "`k_scale` is -2 for head 1 of sequence 0"),
    (NARROW | {"v_scale": torch.tensor([[1], [math.inf]])}, "`v_scale` is inf for head 0 of sequence 1"),
]


def assert_refused(call, message):
    written = {name: call[name].float() for name in ("k", "v", "out") if call.get(name) is not None}
    with pytest.raises(ty.InvalidArgument, match=f"^attention: .*{message}"):
        ty.attention(**call)
    assert_same({name: call[name].float() for name in written}, written)


def changed(change, device):
    call = PAGED | {"out": torch.full_like(PAGED["q"], 7)} | change
    return {name: x.to(device, copy=True) if torch.is_tensor(x) else x for name, x in call.items()}


@pytest.mark.parametrize(("change", "message"), REFUSALS, ids=[message for _, message in REFUSALS])
def test_refusals_name_the_argument_and_write_nothing(device, change, message):
    assert_refused(changed(change, device), message)


@pytest.mark.parametrize(("change", "message"), BAD_CONTENTS, ids=[message for _, message in BAD_CONTENTS])
def test_the_check_names_the_first_bad_entry_and_writes_nothing(target, device, change, message):
    assert_refused(changed(change, device) | {"check": target != "cpu"}, message)


CLASHES = {
    "a broadcast cache": (lambda call: {"k": call["k"][:1].expand_as(call["k"])}, "`k`.* stride"),
    "new tokens inside it": (lambda call: {"new_v": call["v"][:2, :1]}, "`v`.* overlaps `new_v`"),
    "caches that overlap": (lambda call: {"k": call["k"][:4], "v": call["k"][1:]}, "`k`.* overlaps `v`"),
    "values for a latent cache": (lambda call: {"v": call["k"]}, "`v` is the first columns of `k`, but `new_v`"),
}


@pytest.mark.parametrize(("change", "message"), CLASHES.values(), ids=CLASHES)
def test_no_place_is_written_twice(device, change, message):
    call = changed({}, device)
    assert_refused(call | change(call), message)


@pytest.mark.parametrize("name", ["k", "new_k", "rotary_sin", "v_scale"])
def test_a_gradient_is_refused(name):
    call = changed(NARROW | ROTARY | {"v_scale": torch.ones(2)}, "cpu")
    call[name].requires_grad_()
    with pytest.raises(ty.InvalidArgument, match=f"`{name}` requires a gradient"):
        ty.attention(**call)


def read_only(tensor):
    array = tensor.numpy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize("name", ["k", "v"])
@pytest.mark.parametrize(
    "unwritable",
    [read_only, lambda x: jnp.asarray(x.numpy()), lambda x: x.numpy().astype(">f2"), lambda x: (-x)._neg_view()],
    ids=["read-only", "JAX", "byte-swapped", "lazily negated"],
)
def test_a_cache_must_be_writable_only_for_new_tokens(unwritable, name):
    """The last two are read through a copy, in which the tokens would be lost."""
    call = cached([20, 3], new=1, dtype=FP16)
    other = call | {name: unwritable(call[name])}
    with pytest.raises(ty.InvalidArgument, match=f"^attention: `{name}`"):
        ty.attention(**other)
    assert_same(ty.attention(**other | NO_NEW_TOKENS), ty.attention(**call | NO_NEW_TOKENS))


def check_unchecked(bad, good):
    """`bad` acts as `good` does. The guards around its caches are NaN, so reading them would show too."""
    right, guard = served(**good), 8
    rooms = {name: torch.nn.functional.pad(bad[name], (0, 0) * 3 + (guard, guard), value=math.nan) for name in "kv"}
    out = ty.attention(**bad | {name: room[guard:-guard] for name, room in rooms.items()})
    assert_close(out.cpu(), right.answer)
    for room, after in zip(rooms.values(), (right.k, right.v), strict=True):
        assert_same(room[guard:-guard].cpu().double(), after)
        assert torch.cat([room[:guard], room[-guard:]]).isnan().all()


@ON_KERNELS
@pytest.mark.parametrize("page_size", [None, 16], ids=["contiguous", "paged"])
def test_a_gpu_clamps_bad_lengths_and_drops_tokens_that_find_no_room(device, page_size):
    call = cached([80] * 5, [1] * 5, new=[1] * 5, spare=-1, page_size=page_size, device=device)
    if page_size:
        call["page_table"] = call["page_table"][:, :5]
    good = call | {name: call[name][:2] for name in ("new_k", "new_v")}
    good |= {"cache_seqlens": int32([0, 0, 80, 80, 80]), "cu_seqlens_new": starts([1, 1, 0, 0, 0], "cpu")}
    check_unchecked(call | {"cache_seqlens": int32([-1, -(2**31), 80, 81, 2**31 - 1], device)}, good)


@ON_KERNELS
@pytest.mark.parametrize("page_size", [3, 16, 64])
def test_on_a_gpu_a_bad_page_reads_as_zeros_and_takes_no_writes(device, page_size):
    """Sequences 0 and 1 would write into theirs."""
    call = cached([2 * page_size + 1] * 4, new=1, spare=0, page_size=page_size, device=device)
    pages, table = len(call["k"]), call["page_table"]
    unused = min(set(range(pages)) - set(table.flatten().tolist()))
    good = call | {name: call[name].clone() for name in ("page_table", "new_k", "new_v")}
    for name in "kv":
        call[name][unused] = good[f"new_{name}"][:2] = 0
    for place, page in {(0, 2): pages, (1, 2): -1, (2, 0): 2**31 - 1, (2, 1): -(2**31), (3, 1): pages + 1}.items():
        table[place], good["page_table"][place] = page, unused
    check_unchecked(call, good)


@ON_KERNELS
def test_on_a_gpu_a_position_past_the_tables_takes_their_last_row(device):
    call = cached([20, 3], 2, new=2, device=device) | tables(4, 8, device) | {"causal": True}
    check_unchecked(call, call | {name: call[name][torch.arange(22).clamp(max=3)] for name in ROTARY})


@ON_KERNELS
@pytest.mark.parametrize("name", ["q_scale", "k_scale", "v_scale"])
def test_on_a_gpu_a_negative_scale_makes_nan_of_its_own_heads(device, name):
    call = cached([20, 3], dtype=E4M3, device=device)
    right = ty.attention(**call)
    call[name][1, 0] *= -1
    right[1, :, :2] = math.nan
    assert_same(ty.attention(**call), right)
