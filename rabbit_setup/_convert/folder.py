"""A topology as a folder: a file per vhost, and one for the rest."""

import hashlib
import re
from collections.abc import Iterable

from rabbit_setup._convert.export_writer import WrittenTopology
from rabbit_setup._files.yaml_text import Section

CLUSTER_FILE = "_cluster.yml"
_LONGEST_STEM = 60
_WINDOWS_DEVICE = re.compile(r"(?:con|prn|aux|nul|com[0-9]|lpt[0-9])(?:\..*)?")


def as_files(written: WrittenTopology, remarks: Iterable[str] = ()) -> dict[str, str]:
    """Texts by file name."""
    rest = Section(written.layout.tree)
    vhosts = rest.pop("vhosts", {})
    files = {CLUSTER_FILE: written.header(remarks) + written.yaml(rest)}
    for label, body in vhosts.items():
        files[f"{_stem(label)}.yml"] = written.yaml({"vhosts": Section({label: body})})
    return files


def _stem(vhost: str) -> str:
    """It depends on no other vhost, and is unique also where the file system ignores case."""
    if vhost == "/":
        return "_default"
    stem = re.sub("[^a-z0-9._-]+", "-", vhost.lower())[:_LONGEST_STEM].strip("._-")
    if stem == vhost and not _WINDOWS_DEVICE.fullmatch(stem):
        return stem
    return f"{stem.replace('.', '-') or 'vhost'}+{hashlib.sha256(vhost.encode()).hexdigest()[:8]}"
