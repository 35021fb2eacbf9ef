"""Get a RabbitMQ to run: conda-forge's build, or one that is already installed."""

import os
import re
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from rabbit_setup._model.errors import RabbitSetupError, UsageError
from rabbit_setup._sandbox.locks import locked

DEFAULT_VERSION = "4.2"
_NO_BUILD = 3

# py-rattler's threads can crash the interpreter as it exits, so it gets a process of its own.
_INSTALLER = f"""
import asyncio, os, sys
from rattler import VirtualPackage, install, solve
from rattler.exceptions import SolverError

async def main(spec, prefix):
    records = await solve(["conda-forge"], [spec], virtual_packages=VirtualPackage.detect())
    await install(records, prefix, show_progress=False)

try:
    asyncio.run(main(*sys.argv[1:]))
except SolverError:
    os._exit({_NO_BUILD})
os._exit(0)
"""


class NoBuildError(RabbitSetupError):
    """conda-forge has no such package for this platform."""


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rabbit-setup"


def conda_prefix(package: str, version: str, say: Callable[[str], None] = lambda _: None) -> Path:
    """The folder that holds a conda-forge package, installed on first use."""
    from importlib.util import find_spec

    prefix = cache_folder() / "packages" / f"{package}-{version}"
    complete = prefix / ".complete"
    with locked(prefix.with_name(f"{prefix.name}.lock")):
        if complete.exists():
            return prefix
        if not find_spec("rattler"):
            raise RabbitSetupError("The sandbox needs a package: pip install py-rattler")
        say(f"Installing {package} {version} from conda-forge into {prefix}")
        command = [sys.executable, "-c", _INSTALLER, f"{package}={version}", str(prefix)]
        result = subprocess.run(command, capture_output=True, text=True, check=False)
        if result.returncode == _NO_BUILD:
            raise NoBuildError(f"conda-forge has no {package} {version} for this platform.")
        if result.returncode:
            reason = result.stderr.strip().rpartition("\n")[2]
            raise RabbitSetupError(f"Could not install {package} {version} from conda-forge: {reason}")
        complete.touch()
    return prefix


def find_server(version: str | None, server: Path | None, say: Callable[[str], None]) -> list[Path]:
    """The `rabbitmq-server` script, followed by the folders that it needs on PATH."""
    if server is not None:
        if not (server.is_file() and os.access(server, os.X_OK)):
            raise UsageError(f"{server} is not a program. Give the path of a rabbitmq-server script.")
        say(f"Using the installed {server}")
        return [server.absolute(), server.absolute().parent]
    if version is not None and not re.fullmatch(r"[0-9]+(\.[0-9]+){0,2}", version):
        raise UsageError("Give the RabbitMQ version as numbers, such as 4.2 or 3.13.7.")
    try:
        prefix = conda_prefix("rabbitmq-server", version or DEFAULT_VERSION, say)
    except NoBuildError as error:
        installed = shutil.which("rabbitmq-server")
        if installed is None or version is not None:
            cure = "Choose another --rabbitmq version, or install RabbitMQ and give its path with --server."
            raise NoBuildError(f"{error} {cure}") from None
        say(str(error))
        return find_server(None, Path(installed), say)
    scripts = prefix / "lib" / "rabbitmq" / "sbin"
    return [scripts / "rabbitmq-server", scripts, prefix / "bin"]
