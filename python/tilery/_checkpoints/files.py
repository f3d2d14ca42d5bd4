"""The files of a checkpoint, and which tensor is in which."""

import json
import sys
from bisect import bisect_left
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open

from tilery._errors import InvalidArgument
from tilery._json_file import read_json

_INDEX = "model.safetensors.index.json"

# A model is read layer by layer, and its index may take megabytes. The key is the content, so it is never stale.
_parse_index = lru_cache(maxsize=1)(json.loads)


@contextmanager
def _reading(path: Path) -> Iterator[None]:
    if not path.is_file():
        raise InvalidArgument(f"{path} does not exist. Check the path, or download it.")
    try:
        yield
    except (OSError, SafetensorError) as error:
        if path.suffix == ".json":
            raise InvalidArgument(f"{path} holds no tensors. Pass the model's folder, {path.parent}.") from error
        raise InvalidArgument(
            f"{path} is truncated, damaged or not a safetensors file ({error}). Download it again."
        ) from error


def _scan(paths: list[Path]) -> dict[str, str]:
    homes: dict[str, str] = {}
    for path in paths:
        with _reading(path), safe_open(path, framework="pt") as file:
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
    """With an index, a shard is opened only for a tensor that is read, so the others may be absent.

    It then stays open until `close`, since a model of many experts has thousands of tensors in each.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        self.folder = path if path.is_dir() else path.parent
        self.homes = _homes(path)
        self._keys = sorted(self.homes)
        self._files: dict[str, tuple[Any, set[str]]] = {}
        self._open = ExitStack()

    def close(self) -> None:
        self._files.clear()
        self._open.close()

    def under(self, prefix: str) -> list[str]:
        """The tensors whose names begin so."""
        return self._keys[bisect_left(self._keys, prefix) : bisect_left(self._keys, prefix + chr(sys.maxunicode))]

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
        name = self.homes[key]
        with _reading(home := self.folder / name):
            if name not in self._files:
                file = self._open.enter_context(safe_open(home, framework="pt"))
                self._files[name] = file, set(file.keys())
            file, keys = self._files[name]
            if key not in keys:
                raise InvalidArgument(f"`{key}` is missing from {home}, where the index puts it.")
            return file.get_tensor(key).clone()  # The file is mapped, and may change once we have returned.
