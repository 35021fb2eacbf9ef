"""Hold files to the variables, addresses and other files that their scope lists."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from rabbit_setup._files.problems import BadValueError
from rabbit_setup._model.connection import ConnectionSettings
from rabbit_setup._model.diagnostic import Diagnostic, diagnose
from rabbit_setup._model.inputs import Allowance, Inputs, Use
from rabbit_setup._model.text import quoted
from rabbit_setup._model.topology import matches_glob

OUTSIDE_SCOPE = "outside-scope"
_VERBS = {"variables": "read the environment variable", "addresses": "connect to", "files": "open"}
_ADDRESS = re.compile(r"[a-z]+://(?:[\w.-]+|\[[0-9a-f:.]+\])(?::\d+)?")


def allows(allowance: Allowance | None, use: Use) -> bool:
    return not allowance or any(matches_glob(glob, use.name) for glob in allowance.globs.get(use.section, ()))


def _refusal(allowance: Allowance, use: Use) -> tuple[str, str]:
    other = ""
    if use.section == "variables":
        is_set = os.environ.get(use.name)
        other = ", or use another name" if is_set else ", or give it a value under variables in the files"
    return (
        f"The scope does not let the files {_VERBS[use.section]} {quoted(use.name)}.",
        f"Have it listed under {use.section} in {quoted(allowance.path)}{other}.",
    )


def claim(inputs: Inputs, use: Use) -> None:
    """Call it before the use. Raises BadValueError."""
    if inputs.allowance and not allows(inputs.allowance, use):
        raise BadValueError(*_refusal(inputs.allowance, use), OUTSIDE_SCOPE)
    inputs.uses[use] = None


def uses_beyond(allowance: Allowance | None, inputs: Inputs) -> list[Diagnostic]:
    """For what was loaded before its scope was known."""
    refused = (use for use in inputs.uses if not allows(allowance, use))
    return [diagnose(OUTSIDE_SCOPE, None, *_refusal(allowance, use)) for use in refused] if allowance else []


def file_use(path: str | Path) -> Use:
    """A link counts as what it leads to."""
    return Use("files", os.path.realpath(str(path).replace("\0", "")))


def repository_root() -> Path:
    """Outside any repository, the current folder."""
    here = Path.cwd()
    return next((folder for folder in (here, *here.parents) if (folder / ".git").exists()), here)


def file_glob(glob: str, folder: Path) -> str:
    """Links are followed only outside the repository: a pull request can make one inside it."""
    whole = os.path.normpath(folder.resolve() / glob)
    is_mounted = Path(glob).is_absolute() and not Path(whole).is_relative_to(repository_root())
    return os.path.realpath(whole) if is_mounted else whole


def address_of(url: str) -> str:
    """With no login or path. Where a password cannot be told from the host, nothing of it is given."""
    try:
        parts = urlsplit(url.strip())
    except ValueError:
        return "(not an address)"
    address = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}".lower()
    if not _ADDRESS.fullmatch(address) or "@" in parts.path + parts.query + parts.fragment:
        return "(not an address)"
    return address + ("?" if parts.query else "")  # the options of an AMQP URL can name files


def connection_uses(connection: ConnectionSettings) -> Iterator[tuple[str, Use]]:
    """By key. A setting whose variable is unset leads nowhere."""
    values = {key: secret.value for key, secret in connection.settings.items() if secret.value is not None}
    for key, value in values.items():
        if key in ("url", "amqp_url"):
            yield key, Use("addresses", address_of(value))
        elif key.endswith("_file"):
            yield key, file_use(Path(connection.folders.get(key, ""), os.path.expanduser(value)))  # noqa: PTH111 - never raises
    if keys := [key for key in ("host", "port") if key in values]:
        parts = address_of(values.get("url", "http://127.0.0.1:15672")).partition("://")
        host = values.get("host", parts[2].partition(":")[0])
        host = f"[{host}]" if ":" in host and not host.startswith("[") else host
        place = f"{host}:{values.get('port', parts[2].partition(':')[2])}".rstrip(":")
        yield keys[0], Use("addresses", address_of(f"{parts[0]}://{place}"))
