"""Rows of text as a table, for a terminal or for Markdown."""

import re
import sys
from collections.abc import Collection, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from rabbit_setup._model.text import printable

Rows = Sequence[Sequence[str]]


def text_table(rows: Rows, numeric: Collection[int]) -> str:
    """The first row is the heading. `numeric` are the columns that align right."""
    table = Table(box=None, show_header=False, pad_edge=False)
    for index in range(len(rows[0])):
        table.add_column(justify="right" if index in numeric else "left", no_wrap=True)
    # Each column is one tall cell, which rich lays out much faster than thousands of rows.
    table.add_row(*(Text("\n".join(map(printable, column))) for column in zip(*rows, strict=True)))
    # Wide enough for any row: a name is never folded or cut.
    lines = Console(width=sys.maxsize, force_terminal=False).render_lines(table, pad=False)
    return "\n".join("".join(segment.text for segment in line).rstrip() for line in lines)


def markdown_table(rows: Rows, numeric: Collection[int]) -> str:
    heading, *body = [[markdown_text(cell) for cell in row] for row in rows]
    rule = ["---:" if index in numeric else "---" for index in range(len(heading))]
    return "\n".join(f"| {' | '.join(row)} |" for row in (heading, rule, *body))


def markdown_text(text: str) -> str:
    """Text that stays text: no emphasis, link, mention, HTML or new cell."""
    return re.sub(r"[\\`*_\[\]<>|~&@#$]|:(?=//)", r"\\\g<0>", printable(text))
