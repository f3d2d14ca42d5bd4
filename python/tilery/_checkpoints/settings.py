"""The settings of a checkpoint's quantization, wherever its configuration keeps them."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import Any

from tilery._errors import InvalidArgument
from tilery._json_file import read_json

# Each file of a model's folder, and the method that it is for if it names none.
_FILES = {
    "config.json": None,
    "hf_quant_config.json": "modelopt",
    "quantize_config.json": "gptq",
    "quant_config.json": "awq",
}
_MODEL_KEYS = {"model_type", "architectures", "text_config"}
_TELLING_KEYS = {"quant_algo": "modelopt", "desc_act": "gptq", "w_bit": "awq"}


def _plain(value: Any) -> Any:
    return value.lower() if isinstance(value, str) else list(value) if isinstance(value, tuple) else value


def _spell(value: Any) -> str:
    return json.dumps(value, default=repr, skipkeys=True)


class Settings:
    """What several sources say, which must agree. Strings are in lower case, and null is the same as absent."""

    def __init__(self, sources: Mapping[str, Mapping[str, Any]]) -> None:
        self._sources = sources

    def __bool__(self) -> bool:
        return bool(self._sources)

    def _find(self, keys: str) -> list[tuple[str, Any]]:
        """Where the setting is given, and its value there. `keys` lists its names, between bars."""
        return [
            (f"`{key}` in {source}", values[key])
            for source, values in self._sources.items()
            for key in keys.split("|")
            if values.get(key) is not None
        ]

    def get(self, keys: str, default: Any = None) -> Any:
        found = self._find(keys)
        for place, value in found[1:]:
            if _plain(value) != _plain(found[0][1]):
                raise self.refusal(keys, f"but {place} is {_spell(value)}. Pass the right settings as `config`")
        return _plain(found[0][1]) if found else default

    def choice(self, keys: str, allowed: Sequence[Any], default: Any = None) -> Any:
        """Without a default it must be given."""
        value = self.get(keys, default)
        if value not in allowed:
            listed = ", ".join(map(_spell, allowed))
            if value is None:
                raise self.refusal(keys, f"but must be one of {listed}. Pass a `config` that has it")
            way_out = "Use a checkpoint that is quantized so, or pass `config` if the setting is wrong"
            raise self.refusal(keys, f"but Tilery implements only {listed}. {way_out}")
        return value

    def size(self, keys: str) -> int | None:
        """A positive integer, -1 or nothing."""
        value = self.get(keys)
        if value is None or (type(value) is int and (value > 0 or value == -1)):
            return value
        raise self.refusal(keys, "but must be a positive integer, or -1 for a whole row")

    def block(self, keys: str) -> tuple[int, int]:
        match self.get(keys):
            case [int(rows), int(columns)] if rows > 0 and columns > 0:
                return rows, columns
        raise self.refusal(keys, "but must be two positive integers, such as [128, 128]")

    def names(self, keys: str) -> list[str]:
        """The keys of the object that the setting is, or the strings of the list."""
        value = self.get(keys, [])
        if not isinstance(value, (Mapping, list)) or not all(isinstance(name, str) for name in value):
            raise self.refusal(keys, "but must be an object, or a list of strings")
        return list(value)

    def within(self, key: str) -> "Settings":
        """The object that the setting is. `key` is taken as it is, since it may be a pattern."""
        sources = {}
        for source, values in self._sources.items():
            if (inner := values.get(key)) is None:
                continue
            if not isinstance(inner, Mapping):
                raise InvalidArgument(f"`{key}` in {source} is {_spell(inner)}, but must be an object.")
            sources[f"`{key}` of {source}"] = inner
        return Settings(sources)

    def refusal(self, keys: str, fault: str) -> InvalidArgument:
        if found := self._find(keys):
            return InvalidArgument(f"{found[0][0]} is {_spell(found[0][1])}, {fault}.")
        where = " and ".join(self._sources) or "the configuration"
        return InvalidArgument(f"`{keys.partition('|')[0]}` is missing from {where}, {fault}.")


def matches(pattern: str, name: str) -> bool:
    try:
        return re.match(pattern, name) is not None
    except re.error as error:
        raise InvalidArgument(f"the configuration's pattern {pattern!r} is no regular expression: {error}.") from error


def _section(source: str, content: Mapping[str, Any], *, is_model: bool) -> Mapping[str, Any] | None:
    """The part about quantization. Only a model's configuration may have none."""
    # A multimodal model may keep it with its language model, whose key differs from one to the next.
    names = sorted((key for key in content if str(key).endswith("_config")), key=lambda key: key != "text_config")
    for holder in (content, *(content[key] for key in names if is_model and isinstance(content[key], Mapping))):
        for key in ("quantization_config", "compression_config", "quantization"):
            if section := holder.get(key):
                if not isinstance(section, Mapping):
                    raise InvalidArgument(f"`{key}` in {source} is {section!r}, but must be an object.")
                return _section(source, section, is_model=False)
    return None if is_model and "quant_method" not in content else content


def _contents(path: Path, config: Any) -> dict[str, Mapping[str, Any]]:
    """By the name that messages give each."""
    if config is None:
        return {str(file): read_json(file) for name in _FILES if (file := path / name).is_file()}
    if isinstance(config, (str, PathLike)):
        if (file := Path(config).expanduser()).is_dir():
            raise InvalidArgument(
                f"`config` is a folder. Pass the path of a JSON file, such as {file / 'config.json'}."
            )
        return {str(config): read_json(file)}
    content = config.to_dict() if hasattr(config, "to_dict") else config
    if not isinstance(content, Mapping):
        raise InvalidArgument(f"`config` is {config!r}, but must be a dict or the path of a JSON file.")
    return {"`config`": content}


def find_settings(path: Path, config: Any) -> Settings:
    """They are empty if nothing says how the checkpoint is quantized."""
    sources = {}
    for source, content in _contents(path, config).items():
        file_name = Path(source).name
        section = _section(source, content, is_model=file_name == "config.json" or not _MODEL_KEYS.isdisjoint(content))
        if section is not None and "tilery" not in section:  # Tilery's own tensors describe themselves.
            told = [method for key, method in _TELLING_KEYS.items() if key in section]
            method = section.get("quant_method") or next(iter(told), _FILES.get(file_name))
            sources[source] = {**section, "quant_method": method}
    return Settings(sources)


def stated_in(folder: Path, keys: str, values: Sequence[Any]) -> Settings:
    """The folder's files that give the setting one of `values`. The caller did not ask for them, so none is refused."""
    sources: dict[str, Mapping[str, Any]] = {}
    for file in (folder / name for name in _FILES):
        with suppress(InvalidArgument):
            if (settings := find_settings(folder, file)).get(keys) in values:
                sources |= settings._sources
    return Settings(sources)
