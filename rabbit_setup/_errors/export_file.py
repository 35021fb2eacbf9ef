"""The file of an export, which appears whole or not at all."""

import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TextIO

from rabbit_setup._model.errors import UsageError
from rabbit_setup._model.text import printable


@contextmanager
def new_file(path: Path) -> Iterator[TextIO]:
    """While the messages come in it has no name, so the system removes it if the process is killed."""
    _refuse_existing(path)
    # What a run left that was killed in its last step, below.
    for other in path.parent.iterdir():
        if re.fullmatch(rf"{re.escape(path.name)}\.[0-9]+\.part", other.name):
            other.unlink(missing_ok=True)
    with tempfile.TemporaryFile("w+", encoding="utf-8", dir=path.parent) as nameless:
        yield nameless
        nameless.seek(0)
        draft = path.with_name(f"{path.name}.{os.getpid()}.part")
        draft.touch(0o600, exist_ok=False)
        try:
            with draft.open("w", encoding="utf-8") as file:
                shutil.copyfileobj(nameless, file)
                file.flush()
                os.fsync(file.fileno())
            _refuse_existing(path)
            draft.rename(path)
        finally:
            draft.unlink(missing_ok=True)


def _refuse_existing(path: Path) -> None:
    """An earlier export may be the last copy of its messages."""
    if os.path.lexists(path):
        raise UsageError(
            f"{printable(str(path))} exists, and an export never overwrites. Choose another name."
        )
