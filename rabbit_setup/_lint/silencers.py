"""`# rabbit-setup: ignore RULE` and `# rabbit-setup: ignore-everywhere RULE`."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping

from rabbit_setup._model.diagnostic import Diagnostic, diagnose
from rabbit_setup._model.located import Span
from rabbit_setup._model.text import did_you_mean, quoted
from rabbit_setup._model.topology import Source

INVALID_SILENCER = "invalid-silencer"
LOADING_WARNINGS = ("ambiguous-value", "empty-file", "empty-policy", "unroutable-exception-ignored")
_HERE, _EVERYWHERE = "ignore", "ignore-everywhere"

_DIRECTIVE = re.compile(r"#\s*rabbit[-_]setup\s*:(?P<words>.*)", re.IGNORECASE)
_QUOTED_OR_COMMENT = re.compile(
    r"""(?<![^\s\[{,])(?:"(?>(?:\\.|[^"\\]++)*)"|'[^']*+')|(?<!\S)(?P<comment>#.*)"""
)


class Silencers:
    def __init__(self, sources: Mapping[str, Source], rules: Collection[str]) -> None:
        self.faults: list[Diagnostic] = []
        self._known = {*rules, *LOADING_WARNINGS}
        self._everywhere: set[str] = set()
        self._lines: set[tuple[str, str | None, int | None]] = set()
        self._covered_until: dict[tuple[str, str], int] = {}
        for path, source in sources.items():
            for index, line in enumerate(source.lines):
                if "#" in line and (directive := _directive(line)):
                    self._read(directive, Span(path, index + 1, directive.start() + 1), source.lines)

    def cover(self, rule: str, lines: Iterable[tuple[str | None, int | None]]) -> bool:
        return rule in self._everywhere or any((rule, *line) in self._lines for line in lines)

    def _read(self, directive: re.Match[str], span: Span, lines: list[str]) -> None:
        without_reason = directive["words"].partition(" --")[0]
        verb, *rules = without_reason.replace(",", " ").split() or [""]
        if verb not in (_HERE, _EVERYWHERE) or not rules:
            cure = f"Write {_HERE} or {_EVERYWHERE}, and then the ids of the rules."
            self._report(span, "This comment silences nothing.", cure)
            return
        for rule in rules:
            if rule not in self._known:
                otherwise = "Use the id in a finding's brackets, and put a reason after --."
                message = f"{quoted(rule[:60])} is no rule that can be silenced."
                self._report(span, message, did_you_mean(rule, sorted(self._known), otherwise))
            elif verb == _EVERYWHERE:
                self._everywhere.add(rule)
            # A comment within a block that is silenced already would have it scanned again for nothing.
            elif span.line > self._covered_until.get((rule, span.path), 0):
                numbers = [index + 1 for index in _block(lines, span.line - 1)]
                self._lines.update((rule, span.path, number) for number in numbers)
                self._covered_until[rule, span.path] = max(numbers, default=len(lines))

    def _report(self, span: Span, message: str, help: str) -> None:
        self.faults.append(diagnose(INVALID_SILENCER, span, message, help, severity="warning"))


def _directive(line: str) -> re.Match[str] | None:
    if not _DIRECTIVE.search(line):
        return None
    comment = next((match for match in _QUOTED_OR_COMMENT.finditer(line) if match["comment"]), None)
    return _DIRECTIVE.search(line, comment.start()) if comment else None


def _block(lines: list[str], start: int) -> Iterator[int]:
    """The first line of YAML at or after `start`, and those nested under it."""
    depth = None
    for index in range(start, len(lines)):
        text = lines[index].lstrip()
        if not text or text.startswith("#"):
            continue
        # A list's dashes may stand right under its key.
        own = (len(lines[index]) - len(text), text.startswith("- "))
        if depth is not None and own <= depth:
            return
        depth = depth or own
        yield index
