"""Rows of text as a table, for a terminal or for Markdown."""

import re
from collections.abc import Collection, Sequence

from rich.cells import cell_len

from rabbit_setup._model.text import printable

Rows = Sequence[Sequence[str]]


def text_table(rows: Rows, numeric: Collection[int]) -> str:
    """The first row is the heading. `numeric` are the columns that align right."""
    cells = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*cells, strict=True)]

    def padded(index: int, cell: str) -> str:
        padding = " " * (widths[index] - cell_len(cell))
        return padding + cell if index in numeric else cell + padding

    return "\n".join("  ".join(padded(*entry) for entry in enumerate(row)).rstrip() for row in cells)


def markdown_table(rows: Rows, numeric: Collection[int]) -> str:
    heading, *body = [[markdown_text(cell) for cell in row] for row in rows]
    rule = ["---:" if index in numeric else "---" for index in range(len(heading))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, rule, *body))


def markdown_text(text: str) -> str:
    """Text that stays text: no emphasis, link, mention, HTML or new cell."""
    return re.sub(r"[\\`*_\[\]<>|~&@#$]|:(?=//)", r"\\\g<0>", printable(text))
