"""Where `check` and `scale` keep their notes on this machine."""

import hashlib
import json
import os
from pathlib import Path


def state_folder(given: Path | None) -> Path:
    return given or Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "rabbit-setup"


def digest(*parts: str) -> str:
    """A short name, safe for a file or a queue, for something whose own name may hold anything."""
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:16]
