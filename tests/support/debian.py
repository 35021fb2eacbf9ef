"""Programs that conda-forge lacks, from Debian's packages, which are unpacked into the cache on first use."""

import subprocess
import tempfile
import zlib
from pathlib import Path

from rabbit_setup._sandbox.install import cache_folder
from rabbit_setup._sandbox.locks import locked


def output(*command, cwd=None):
    result = subprocess.run(command, cwd=cwd, capture_output=True, text=True, check=False)
    assert result.returncode == 0, f"{command}: {result.stdout}{result.stderr}"
    return result.stdout


def _unpack(root, prefix, packages):
    """It needs no root: apt keeps its lists in a folder of ours, and installs nothing."""
    with tempfile.TemporaryDirectory(dir=root.parent) as folder:
        Path(folder, "lists/partial").mkdir(parents=True)
        apt = ["apt-get", "-q", "-o", f"Dir::State::Lists={folder}/lists", "-o", f"Dir::Cache={folder}"]
        output(*apt, "update")
        Path(folder, "status").touch()  # as if nothing were installed, so that every package is listed
        wanted = ["--simulate", "--no-install-recommends", "install", *packages]
        everything, missing = (
            {line.split()[1] for line in output(*apt, *status, *wanted).splitlines() if line[:5] == "Inst "}
            for status in (["-o", f"Dir::State::status={folder}/status"], [])
        )
        output(*apt, "download", *missing, *(p for p in everything if p.startswith(prefix)), cwd=folder)
        for package in Path(folder).glob("*.deb"):
            output("dpkg", "-x", package, f"{folder}/root")
        Path(folder, "root").rename(root)


def unpacked(prefix, packages):
    """A folder with what `packages` need: all that have the prefix, and others that this machine lacks."""
    root = cache_folder() / "packages" / f"{prefix}-{zlib.crc32(' '.join(packages).encode()):x}"
    with locked(root.with_suffix(".lock")):
        if not root.exists():
            _unpack(root, prefix, packages)
    return root
