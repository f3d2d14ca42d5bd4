import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tilery import Format


@dataclass(frozen=True)
class Report:
    """What `accelerate` did. The keys are the names of modules; those of fused layers are joined by "+"."""

    changed: dict[str, str]  # What each became.
    left: dict[str, str]  # Why each was not changed, not quantized or not fused.

    def __str__(self) -> str:
        lines = []
        for title, entries in (("changed", self.changed), ("left", self.left)):
            patterns = {name: re.sub(r"(?<![^.])\d+(?![^.])", "*", name) for name in entries}
            counts = Counter((patterns[name], text) for name, text in entries.items())
            rows: dict[tuple[str, str], None] = {}
            for name, text in entries.items():
                count = counts[patterns[name], text]
                rows[f"{patterns[name]} ({count})" if count > 1 else name or "the model", text] = None
            width = max((len(name) for name, _ in rows), default=0)
            lines += [f"{title}:{'' if rows else ' nothing'}", *(f"  {name:{width}}  {text}" for name, text in rows)]
        return "\n".join(lines)

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))


def accelerate(
    model: Any,
    weights: "Format | str | None" = None,
    *,
    activations: "Format | str | None" = "auto",
    lm_head: bool = False,
    skip: Sequence[str] | str = (),
) -> Report:
    """Makes a PyTorch model run on Tilery, in place, and returns a report of what changed and what was left.

    Linear layers and experts become those of `tilery.nn`. Where the structure is known, the projections to queries,
    keys and values become one GEMM, and so do those of a gated MLP. A model of transformers also gets Tilery's
    attention. That and the experts have no backward pass.

    Args:
        model: Any `torch.nn.Module`. Unless it is quantized, its state dict stays as it is.
        weights: A format, such as "int4" or "fp8_row", to which the weights are rounded.
        activations: As for `tilery.nn.Linear`. Experts always take 16 bits.
        lm_head: True quantizes the output layer too, unless it is tied to the embeddings.
        skip: Patterns such as "*.layers.0" for the names of modules that stay as they are, with all inside them.

    Raises:
        InvalidArgument: The model is unchanged. So it is if quantizing fails, or runs out of memory.
    """
    from tilery.nn._convert import Conversion

    return Conversion(model, weights, activations, lm_head, skip).run()
