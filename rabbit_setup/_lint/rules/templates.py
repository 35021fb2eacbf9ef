"""Files that another tool should have rendered first."""

import re
from collections.abc import Iterator

from rabbit_setup._lint.context import Context
from rabbit_setup._lint.registry import Finding, rule
from rabbit_setup._model.located import Span

# Outside quotes, such a tag is a syntax error, which the loader names.
_TAG = re.compile(r"\{\{-?\s*+[.$\w][^{}]*+\}\}")


@rule("unrendered-template", "warning", warns_in_plan=True)
def unrendered_template(context: Context) -> Iterator[Finding]:
    """A quoted name or value has a tag of Jinja or Helm."""
    for path, source in context.declared.sources.items():
        for number, line in enumerate(source.lines, 1):
            if "{{" in line and (tag := _TAG.search(line.partition("#")[0])):
                message = "This looks like a Jinja or Helm template. The broker would get the braces as text."
                cure = "Render the file first, or use ${NAME} for values and for_each for loops."
                yield Finding(None, message, cure, Span(path, number, tag.start() + 1))
                break
