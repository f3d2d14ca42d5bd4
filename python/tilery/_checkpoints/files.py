"""The files of a checkpoint, and which tensor is in which."""

import json
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from tilery._errors import InvalidArgument

_INDEX = "model.safetensors.index.json"


def read_json(path: Path, parse: Callable[[bytes], Any] = json.loads) -> dict[str, Any]:
    try:
        content = parse(path.read_bytes())
    except (OSError, ValueError) as error:
        raise InvalidArgument(f"{path} cannot be read as JSON: {error}. Correct it, or download it again.") from error
    if not isinstance(content, dict):
        raise InvalidArgument(f"{path} holds a {type(content).__name__}, but must hold a JSON object.")
    return content


# A model is read layer by layer, and its index may take megabytes. The key is the content, so it is never stale.
_parse_index = lru_cache(maxsize=1)(json.loads)


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    if not path.is_file():
        raise InvalidArgument(f"{path} does not exist. Check the path, or download it.")
    try:
        with safe_open(path, framework="pt") as file:
            yield file
    except (OSError, SafetensorError) as error:
        if path.suffix == ".json":
            raise InvalidArgument(f"{path} holds no tensors. Pass the model's folder, {path.parent}.") from error
        raise InvalidArgument(
            f"{path} is truncated, damaged or not a safetensors file ({error}). Download it again."
        ) from error


def _scan(paths: list[Path]) -> dict[str, str]:
    homes: dict[str, str] = {}
    for path in paths:
        with _opened(path) as file:
            keys = file.keys()
        for key in keys:
            if (home := homes.setdefault(key, path.name)) != path.name:
                raise InvalidArgument(f"`{key}` is in both {path.parent / home} and {path}. Keep one in the folder.")
    return homes


def _shards(index: Path) -> dict[str, str]:
    shards = read_json(index, _parse_index).get("weight_map")
    if not isinstance(shards, dict) or set(map(type, shards.values())) - {str}:
        raise InvalidArgument(f"{index} has no `weight_map` from tensors to files. Download it again.")
    return shards


def _homes(path: Path) -> dict[str, str]:
    """The file of each tensor, relative to the folder."""
    if not path.is_dir():
        return _scan([path])
    if (single := path / "model.safetensors").exists():
        return _scan([single])
    if (index := path / _INDEX).exists():
        return _shards(index)
    if files := sorted(path.glob("[!.]*.safetensors")):
        return _scan(files)
    raise InvalidArgument(f"{path} holds no .safetensors file. Pass the folder that does; other kinds are not read.")


class Checkpoint:
    """With an index, a shard is opened only for a tensor that is read, so the others may be absent."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.folder = path if path.is_dir() else path.parent
        self.homes = _homes(path)

    def hint(self) -> str:
        """Ends a message about something that is missing, if it may be in another shard."""
        if self.path.is_dir() or all(file.name == self.path.name for file in self.folder.glob("*.safetensors*")):
            return ""
        return f" If the file is one shard of a model, pass the folder {self.folder}."

    def elsewhere(self, prefix: str) -> list[str]:
        """If this is one shard, the tensors with that prefix which the index beside it puts in others."""
        with suppress(InvalidArgument):  # A bare file needs no index.
            if not self.path.is_dir() and self.path.name in (shards := _shards(self.folder / _INDEX)).values():
                return [key for key in shards if key.startswith(prefix) and key not in self.homes]
        return []

    def read(self, key: str) -> Any:
        home = self.folder / self.homes[key]
        with _opened(home) as file:
            if key not in set(file.keys()):
                raise InvalidArgument(f"`{key}` is missing from {home}, where the index puts it.")
            return file.get_tensor(key).clone()  # The file is mapped, and may change once we have returned.
