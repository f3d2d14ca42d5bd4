import pytest
import torch

import tilery as ty
from onnx_cases import attributes_of, load_tensors, read_cases

CASES = read_cases("Attention")


def tokens_first(tensor, heads):
    """ONNX has (batch, heads, seq, dim), or (batch, seq, heads * dim)."""
    return tensor.transpose(1, 2) if tensor.ndim == 4 else tensor.unflatten(2, (int(heads), -1))


def test_every_input_and_attribute_is_one_that_is_passed_on():
    roles = {role for case in CASES for role in load_tensors(case["inputs"])}
    assert roles == {"Q", "K", "V", "attn_mask", "past_key", "past_value"}
    attributes = {name for case in CASES for name in attributes_of(case)}
    assert attributes == {"q_num_heads", "kv_num_heads", "is_causal", "scale", "softcap"}


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["case"])
def test_onnx(target, device, case):
    inputs, expected, attributes = load_tensors(case["inputs"]), load_tensors(case["output"])["Y"], attributes_of(case)
    # Ignoring the cap would move a result by only 0.006.
    dtype, tolerance = (torch.float32, 1e-6) if target == "cpu" and expected.itemsize == 4 else (torch.float16, 2e-3)
    mask = inputs.pop("attn_mask").to(device, torch.float32) if "attn_mask" in inputs else None
    inputs = {role: tensor.to(device, dtype) for role, tensor in inputs.items()}
    q = tokens_first(inputs["Q"], attributes.get("q_num_heads"))
    k, v = (tokens_first(inputs[role], attributes.get("kv_num_heads")) for role in "KV")
    past = 0
    if "past_key" in inputs:
        past = inputs["past_key"].shape[2]
        k, v = (torch.cat([inputs[role].transpose(1, 2), new], 1) for role, new in (("past_key", k), ("past_value", v)))
    causal = "top_left" if attributes.get("is_causal") else False
    if causal and past:  # Query i sees key j when j <= i + past, so no query sees the keys that are cut off.
        keys = past + q.shape[1]
        k, v, mask, causal = k[:, :keys], v[:, :keys], mask[..., :keys], "bottom_right"
    out = ty.attention(
        q, k, v, mask=mask, scale=attributes.get("scale"), softcap=attributes.get("softcap"), causal=causal
    )
    expected = tokens_first(expected, attributes.get("q_num_heads"))
    torch.testing.assert_close(out.float().cpu(), expected.float(), rtol=0, atol=tolerance)
