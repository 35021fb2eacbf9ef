"""Read topology files, among which a broker's definitions JSON may stand."""

import re
from collections.abc import Iterable, Mapping

from rabbit_setup._files.files import StrPath
from rabbit_setup._files.parse import Node, parse
from rabbit_setup._files.problems import Problems
from rabbit_setup._files.topology import load_files
from rabbit_setup._model.inputs import Allowance, OnVhosts
from rabbit_setup._model.located import Span
from rabbit_setup._model.topology import Declared, Source

# An opening brace, after any byte-order mark and white space, in UTF-8 or UTF-16.
_STARTS_AS_JSON = re.compile(rb"[\xef\xbb\xbf\xfe\xff\0\s]*\{")


def read(
    paths: Iterable[StrPath],
    overlays: Iterable[StrPath],
    variables: Mapping[str, str],
    var_files: Iterable[StrPath] = (),
    allowance: Allowance | None = None,
    on_vhosts: OnVhosts | None = None,
) -> Declared:
    """As much as can be read. The faults are among its diagnostics."""
    return load_files(paths, overlays, variables, parse_any, var_files, allowance, on_vhosts)


def parse_any(path: str, source: Source, problems: Problems) -> list[tuple[Node, Span]] | None:
    """A topology file, or a broker's definitions in the same form."""
    if not _STARTS_AS_JSON.match(source.data):
        return parse(path, source, problems)
    from rabbit_setup._convert.definitions_as_topology import parse_json_file

    return parse_json_file(path, source, problems)
