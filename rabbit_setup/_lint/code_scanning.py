"""Findings for code hosts: GitHub's workflow commands, GitLab's Code Quality report, and SARIF 2.1.0."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from rabbit_setup._model.diagnostic import Diagnostic
from rabbit_setup._model.text import printable

_LINE_AND_COLUMN = re.compile(r":\d+:\d+")
_IN_DATA = {ord("%"): "%25", ord("\r"): "%0D", ord("\n"): "%0A"}
_IN_PROPERTY = _IN_DATA | {ord(":"): "%3A", ord(","): "%2C"}


def _from_here(path: str) -> Path:
    """Code hosts know a file by its path from the root of the checkout, where CI runs."""
    absolute = Path(os.path.normpath(Path(path).absolute()))
    return absolute.relative_to(Path.cwd()) if absolute.is_relative_to(Path.cwd()) else absolute


def annotation(diagnostic: Diagnostic) -> str:
    properties: dict[str, object] = {"title": diagnostic.rule}
    if diagnostic.path:
        place = {
            "file": _from_here(diagnostic.path).as_posix(),
            "line": diagnostic.line,
            "col": diagnostic.column,
        }
        properties = {**place, **properties}
    listed = ",".join(f"{name}={str(value).translate(_IN_PROPERTY)}" for name, value in properties.items())
    text = f"{printable(diagnostic.message)}\n{printable(diagnostic.help)}"
    return f"::{diagnostic.severity} {listed}::{text.translate(_IN_DATA)}"


def code_quality(diagnostics: Sequence[Diagnostic]) -> list[dict[str, object]]:
    """GitLab tells new findings from old by fingerprint, so that leaves out line numbers, which shift."""
    seen: Counter[str] = Counter()
    report: list[dict[str, object]] = []
    for diagnostic in diagnostics:
        path = _from_here(diagnostic.path or ".").as_posix()
        identity = ascii((diagnostic.rule, path, _LINE_AND_COLUMN.sub("", diagnostic.message)))
        seen[identity] += 1
        report.append(
            {
                "description": printable(f"{diagnostic.message} {diagnostic.help}"),
                "check_name": diagnostic.rule,
                "fingerprint": hashlib.sha256(f"{identity}{seen[identity]}".encode()).hexdigest(),
                "severity": "major" if diagnostic.severity == "error" else "minor",
                "location": {"path": path, "lines": {"begin": diagnostic.line or 1}},
            }
        )
    return report


def sarif(diagnostics: Sequence[Diagnostic], summaries: Mapping[str, str], version: str) -> dict[str, object]:
    """`summaries` are by rule."""
    rules = [
        {"id": rule, "shortDescription": _message(summaries.get(rule, rule.replace("-", " ").capitalize()))}
        for rule in sorted({diagnostic.rule for diagnostic in diagnostics})
    ]
    run = {
        "tool": {"driver": {"name": "rabbit-setup", "version": version, "rules": rules}},
        "columnKind": "unicodeCodePoints",
        "results": list(map(_result, diagnostics)),
    }
    return {"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]}


def _message(text: str) -> dict[str, str]:
    """SARIF reads {0} as a placeholder, and [text](target) as a link."""
    text = printable(text).replace("{", "{{").replace("}", "}}")
    return {"text": text.replace("[", "\\[").replace("]", "\\]") if "](" in text else text}


def _result(diagnostic: Diagnostic) -> dict[str, object]:
    result: dict[str, object] = {
        "ruleId": diagnostic.rule,
        "level": diagnostic.severity,
        "message": _message(f"{diagnostic.message} {diagnostic.help}"),
    }
    if diagnostic.path:
        path = _from_here(diagnostic.path)
        place = {
            "artifactLocation": {
                "uri": path.as_uri() if path.is_absolute() else quote(os.fsencode(path.as_posix()))
            },
            "region": {"startLine": diagnostic.line, "startColumn": diagnostic.column},
        }
        result["locations"] = [{"physicalLocation": place}]
    return result
