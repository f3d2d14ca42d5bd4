"""`tilery explain attention`."""

from typing import Any

from tilery import _core
from tilery._cli import options, output
from tilery._cli.attention_call import Call, with_call
from tilery._cli.target import Arch, choose_target

_RULE = (
    "The tile is the first candidate that fits, and takes more stages where there is room. "
    "Head sizes, types and options pick it. The lengths pick the form, and may rule out fp16 sums."
)
_SERVING_RULE = (
    "The first candidate that fits gives the keys of a block, and takes more stages where there is room. "
    "In the serving form, the tile is only as tall as a sequence's mean queries and their packed heads need, "
    "but is made for 128 rows if a prompt may be packed among them."
)
_FORMS = {
    False: "plain: there is no cache or batch_invariant, and little to gain from packing heads or cutting keys",
    True: "serving: for a cache, for batch_invariant, or for sequences that may have few queries",
}


def _cuts(found: _core.AttentionExplanation, call: Call) -> str:
    """In words, what `plan_cuts` decided."""
    if found.key_cuts == "stream_k":
        return "cut by stream-K where a CTA's equal share of all blocks ends, as the sequences have few tiles"
    if found.key_cuts == "fixed":
        if call.batch_invariant:
            reason = "batch_invariant asks"
        elif call.has_cache:
            reason = "the packed sequences have too many tiles for stream-K"
        else:
            reason = "without a cache a sequence has the same bits in any batch"
        return f"cut for sequences of few queries, at places that depend only on their own lengths, as {reason}"
    if not found.serves:
        return "not cut, as only the serving form cuts them"
    if call.batch_invariant or not call.has_cache:
        return "not cut, as fixed cuts are only for sequences of few queries and many keys"
    return "not cut, as there are few of them or whole tiles keep the SMs busy"


def _json(found: _core.AttentionExplanation) -> dict[str, Any]:
    candidates = [
        {
            "tile": [each.queries, each.keys],
            "stages": each.stages,
            "k_pieces": each.k_pieces,
            "warps": each.warps,
            "resident_ctas": each.resident_ctas,
            "registers": each.registers,
            "shared_bytes": each.shared_bytes,
            "refusal": each.refusal or None,
        }
        for each in found.candidates
    ]
    return {
        "kernel": found.kernel,
        "tile": candidates[-1]["tile"] if candidates else None,
        "passes": found.passes if candidates else 0,
        "form": ("serving" if found.serves else "plain") if candidates else None,
        "packed_heads": found.packed_heads if candidates else 0,
        "key_cuts": found.key_cuts,
        "partial_bytes": found.partial_bytes,
        "launches": [source.name for source in found.kernels],
        "tiles": found.tiles,
        "ctas": found.ctas,
        "computed_blocks": found.computed_blocks,
        "skipped_blocks": found.skipped_blocks,
        "repacked": found.repacked,
        "candidates": candidates,
    }


def _fields(found: _core.AttentionExplanation, call: Call) -> dict[str, str]:
    taken = found.candidates[-1]
    passes = f", in each of {found.passes} passes" if found.passes > 1 else ""
    repacked = f"{', '.join(found.repacked)} repacked first, as rows are not a multiple of 16 bytes apart"
    rows = f"rows of {found.packed_heads} packed heads" if found.packed_heads > 1 else "queries"
    merge = f"; a second kernel merges the parts from {found.partial_bytes:,} bytes" if found.partial_bytes else ""
    return {
        "form": _FORMS[found.serves],
        "tile": f"{taken.queries} {rows} by blocks of {taken.keys} keys, and {found.columns} columns of V{passes}",
        "work": f"{found.tiles:,} tiles for {found.ctas:,} CTAs",
        "keys": _cuts(found, call) + merge,
        "blocks": f"{found.computed_blocks:,} computed, {found.skipped_blocks:,} skipped as wholly hidden",
        "inputs": repacked if found.repacked else "read in place",
    }


def _print_candidates(found: _core.AttentionExplanation) -> None:
    rows = output.table("candidate", "stages of Q/K/V", "registers", "shared bytes", "verdict", numbers=range(1, 4))
    for each in found.candidates:
        name = f"{each.queries}x{each.keys}" + (f", K in {each.k_pieces} pieces" if each.k_pieces > 1 else "")
        if found.portable:
            name += f", {each.warps} warps, {each.resident_ctas} on an SM"
        stages = "/".join(map(str, each.stages))
        rows.add_row(name, stages, str(each.registers), f"{each.shared_bytes:,}", each.refusal or "taken")
    output.console().print(rows, _SERVING_RULE if found.serves else _RULE)


@with_call
def attention(arch: Arch = None, as_json: options.Json = False, *, call: Call) -> None:
    """Show the kernel for attention, the rule that sizes its tile, and the work that it makes."""
    gpu, target = choose_target(arch)
    found = _core.explain_attention(call.case(), gpu)
    if as_json:
        output.print_json({"target": target, **_json(found)})
        return
    fields = _fields(found, call) if found.candidates else {}
    output.print_fields({**call.heading(), "target": target, "plan": found.kernel, **fields})
    if found.candidates:
        _print_candidates(found)
