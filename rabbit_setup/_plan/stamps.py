"""The stamp that ties a line of an allow file to one change. It needs no git history and no broker."""

import hashlib
import json

from rabbit_setup._model.plan import Step
from rabbit_setup._model.topology import Declared

STAMP_LENGTH = 12
_SALT_CHARACTERS = 5


def stamp_of_files(declared: Declared, *, destroy: bool = False) -> str:
    """Of all that they declare. Secrets count for nothing, so a review without them gets the same."""
    return _digest(
        [destroy, [(key, declared.resources[key].attributes) for key in sorted(declared.resources)]]
    )


def stamp_of_step(files: str, step: Step | None) -> str:
    """A new password need not change the files. The broker's salt tells one rotation from the next."""
    is_rotation = step and any(field.path == ("password",) for field in step.fields)
    if is_rotation and step and step.before and (stored := step.before.attributes.get("password_hash")):
        return _digest([files, (stored.value or "")[:_SALT_CHARACTERS]])
    return files


def _digest(value: object) -> str:
    text = json.dumps(value, sort_keys=True, default=lambda secret: None)
    return hashlib.sha256(text.encode()).hexdigest()[:STAMP_LENGTH]
