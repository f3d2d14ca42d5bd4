"""The options of `tilery bench model`."""

import re
import sys
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from tilery._bench.model import model_shapes
from tilery._bench.model_config import MAX_SIZE, ModelConfig, config_path
from tilery._bench.shapes import Shape
from tilery._cli import options
from tilery._errors import InvalidArgument

_DECODE = "1,32"
_PREFILL = "4096"
_CONTEXT = 4096
_CLASSES = {"decode": "decode", "context": "decode", "prefill": "prefill"}  # The one that each option bears on.


def _option(description: str, metavar: str, default: object, **limits: Any) -> Any:
    description = f"{description} The default is {default}."
    return typer.Option(help=description, metavar=metavar, rich_help_panel="For a model", **limits)


Config = Annotated[Path | None, typer.Argument(metavar="[CONFIG]", help="For model: a config.json, or its folder.")]
Decode = Annotated[str | None, _option("How many sequences decode a token at once.", "N,...", _DECODE)]
Prefill = Annotated[str | None, _option("The lengths of prompts.", "N,...", _PREFILL)]
Context = Annotated[int | None, _option("The keys of a sequence that decodes.", "N", _CONTEXT, min=1, max=MAX_SIZE)]


def _token_counts(text: str, option: str) -> list[int]:
    if re.fullmatch(r"[0-9]{1,3}(,0[0-9]{2})+", text):
        raise InvalidArgument(f'`{option}` is "{text}", but commas part the counts. Write each in plain digits.')
    counts = options.listed_numbers(text, option)
    if not all(1 <= count <= MAX_SIZE for count in counts):
        raise InvalidArgument(f'`{option}` is "{text}", but each count of tokens must be from 1 to {MAX_SIZE}.')
    return counts


class Model(NamedTuple):
    config: Path | None
    decode: str | None
    prefill: str | None
    context: int | None

    def require_absent(self, suite: str) -> None:
        if suite.endswith("config.json"):
            raise InvalidArgument(f"{suite} describes a model, not shapes. Run `tilery bench model` on it.")
        for name, value in self._asdict().items():
            if value is not None:
                given = f'The second argument "{value}"' if name == "config" else f"`--{name}`"
                raise InvalidArgument(f"{given} is only for `tilery bench model`, not for {suite}. Leave it out.")

    def read(self, group: str | None) -> tuple[Path, list[Shape]]:
        """The file, and its shapes. `group` is the only class that will run, if there is one."""
        for name, own in _CLASSES.items():
            if getattr(self, name) is not None and group and group.lower() != own:
                raise InvalidArgument(f'`--{name}` is for the class {own}, but `--class` is "{group}". Leave one out.')
        if self.config is None:
            raise InvalidArgument("`tilery bench model` needs a model. Add its config.json, or the folder of that.")
        decode = _token_counts(_DECODE if self.decode is None else self.decode, "--decode")
        prefill = _token_counts(_PREFILL if self.prefill is None else self.prefill, "--prefill")
        config = ModelConfig(config_path(self.config))
        shapes = model_shapes(config, decode, prefill, self.context or _CONTEXT)
        if config.doubt:
            print(f"warning: {config.doubt}", file=sys.stderr)
        return config.path, shapes
