"""What the Python that runs these tests may do right, and the oldest one that we allow does not."""

import re
from pathlib import Path

import rabbit_setup

POSSESSIVE_GROUP = re.compile(r"(?<![\\(])\)[*+?]\+")


def test_no_group_is_repeated_possessively():
    """Before 3.11.5, so on Debian 12, such a repeat can end in the wrong place. An atomic group does not."""
    assert POSSESSIVE_GROUP.search(r"(?:(?!}}).)++")
    found = [
        f"{path.name}: {line.strip()}"
        for path in Path(rabbit_setup.__file__).parent.rglob("*.py")
        for line in path.read_text().splitlines()
        if POSSESSIVE_GROUP.search(line)
    ]
    assert found == []
