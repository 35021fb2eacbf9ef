"""Rows of text as a table, for a terminal or for Markdown."""

import re
from collections.abc import Collection, Sequence

from rich.cells import cell_len

from rabbit_setup._model.text import printable

Rows = Sequence[Sequence[str]]


def text_table(rows: Rows, numeric: Collection[int]) -> str:
    """The first row is the heading. `numeric` are the columns that align right."""
    columns = []
    for index, column in enumerate(zip(*rows, strict=True)):
        cells = [(text, cell_len(text)) for text in map(printable, column)]
        widest = max(width for _, width in cells)
        pad = str.rjust if index in numeric else str.ljust
        columns.append([pad(text, len(text) + widest - width) for text, width in cells])
    return "\n".join("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def markdown_table(rows: Rows, numeric: Collection[int]) -> str:
    heading, *body = [[markdown_text(cell) for cell in row] for row in rows]
    rule = ["---:" if index in numeric else "---" for index in range(len(heading))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, rule, *body))


def markdown_text(text: str) -> str:
    """Text that stays text: no emphasis, link, mention, HTML or new cell."""
    return re.sub(r"[\\`*_\[\]<>|~&@#$]|:(?=//)", r"\\\g<0>", printable(text))
