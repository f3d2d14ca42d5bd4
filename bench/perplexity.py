"""A model's perplexity on a fixed text, for each format of weights. Prints the table of docs/transformers.md.

opticks.txt is the first Advertisement of Isaac Newton's Opticks (fourth edition, 1730), which is in the public domain.
Suzanne Lybarger, Steve Harris, Josephine Paolucci and the Online Distributed Proofreading Team transcribed it. Line
breaks and the marks for italics are left out.
"""

import argparse
import copy
from pathlib import Path
from typing import Any

import torch
import transformers

import tilery as ty

_FORMATS = {"bf16": None, "FP8": "fp8_row", "int4": "int4", "NVFP4": "nvfp4"}  # The `weights` of `accelerate`.


def log_probabilities(model: Any, ids: torch.Tensor) -> torch.Tensor:
    """Of each token but the first, given those before it."""
    return model(ids[None, :-1]).logits[0].double().log_softmax(-1)


def report(name: str, predicted: torch.Tensor, exact: torch.Tensor, ids: torch.Tensor) -> None:
    perplexity = torch.nn.functional.nll_loss(predicted, ids[1:]).exp()
    divergence = (exact.exp() * (exact - predicted)).sum(-1).mean()
    agreement = (predicted.argmax(-1) == exact.argmax(-1)).double().mean()
    print(f"| {name} | {perplexity:.3f} | {divergence:.4f} | {agreement:.1%} |", flush=True)


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--text", type=Path, default=Path(__file__).with_name("opticks.txt"))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    args = parser.parse_args()
    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    ids = tokenizer(args.text.read_text(encoding="utf-8"), return_tensors="pt").input_ids[0].to(args.device)
    stock = transformers.AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.bfloat16).to(args.device)

    print(f"{args.model} on {args.device}, predicting {len(ids) - 1} tokens of {args.text.name}\n")
    print("| model | perplexity | KL divergence | same best token |\n|---|---|---|---|")
    exact = log_probabilities(copy.deepcopy(stock).float(), ids)
    report("stock, fp32", exact, exact, ids)
    report("stock, bf16", log_probabilities(stock, ids), exact, ids)
    for name, weights in _FORMATS.items():
        model = copy.deepcopy(stock)
        ty.accelerate(model, weights)
        report(name, log_probabilities(model, ids), exact, ids)


if __name__ == "__main__":
    main()
