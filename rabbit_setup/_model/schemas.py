"""The JSON schemas: `schemas/` in the repository, which a wheel carries inside the package."""

import json
from functools import cache
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parents[1]


def schema_file(name: str) -> Path:
    packaged = _PACKAGE / "schemas"
    return (packaged if packaged.is_dir() else _PACKAGE.parent / "schemas") / f"{name}.schema.json"


@cache
def schema(name: str) -> dict[str, Any]:
    return dict(json.loads(schema_file(name).read_bytes()))
