"""Open a saved plan, and look its secrets up again."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rabbit_setup._load.clusters import read_password_file
from rabbit_setup._load.problems import BadValueError
from rabbit_setup._load.variables import Variables
from rabbit_setup._model.errors import RefusedError
from rabbit_setup._model.secret import Secret
from rabbit_setup._plan import saved


def read_saved_plan(path: Path, given: Mapping[str, str]) -> saved.SavedPlan:
    with path.open("rb") as file:
        return parse_saved_plan(file.read(saved.MAX_BYTES + 1), given)


def parse_saved_plan(data: bytes, given: Mapping[str, str]) -> saved.SavedPlan:
    variables = Variables(given)

    def read_secret(entry: Mapping[str, Any]) -> Secret:
        if "file" in entry:
            return read_password_file(entry["file"])
        return (variables.uri if entry["is_uri"] else variables.secret)(entry["reference"])

    try:
        return saved.load(data, read_secret)
    except BadValueError as error:
        raise RefusedError(f"A secret of the saved plan cannot be looked up. {error.message}") from None
