"""YAML for other programs to read."""

import re
from collections.abc import Iterable, Mapping, Sequence

import yaml

# Go's parsers take more for numbers and booleans than PyYAML does: 1e3, 0o7, y.
_PLAIN = re.compile(r"[A-Za-z][\w./-]+", re.ASCII)


class _Dumper(yaml.SafeDumper):
    pass


def _text(dumper: yaml.SafeDumper, text: str) -> yaml.ScalarNode:
    # Double quotes keep a text on one line, and read back the escape that printing may put into "##".
    quote = "'" if text.isprintable() and "##" not in text else '"'
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, None if _PLAIN.fullmatch(text) else quote)


_Dumper.add_representer(str, _text)


def manifest_text(documents: Sequence[Mapping[str, object]], remarks: Iterable[str]) -> str:
    comments = "".join(f"# {remark}\n" for remark in remarks)
    return comments + yaml.dump_all(documents, Dumper=_Dumper, sort_keys=False, width=2**30)
