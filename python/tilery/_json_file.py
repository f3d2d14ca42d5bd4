import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tilery._errors import InvalidArgument


def read_json(path: Path, parse: Callable[[bytes], Any] = json.loads) -> dict[str, Any]:
    try:
        content = parse(path.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise InvalidArgument(f"{path} cannot be read as JSON: {error}. Correct it, or download it again.") from error
    if not isinstance(content, dict):
        raise InvalidArgument(f"{path} holds a {type(content).__name__}, but must hold a JSON object.")
    return content
