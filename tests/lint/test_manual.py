"""docs/reference/lint.md has an entry for each rule, and each rule has a bad and a good example."""

import re
import subprocess
import sys

import pytest

from rabbit_setup._audit.report import RULES_BY_HARM
from rabbit_setup._lint import check
from rabbit_setup._lint.registry import registered
from rabbit_setup._lint.rules import all_rules
from rabbit_setup._lint.silencers import INVALID_SILENCER, LOADING_WARNINGS
from tests.support.commands import ROOT
from tests.support.topologies import declared

MANUAL = (ROOT / "docs/reference/lint.md").read_text(encoding="utf-8")
ENTRY = re.compile(r"^### `([\w-]+)`\n\n(.*?)(?=^##|\Z)", re.DOTALL | re.MULTILINE)
ENTRIES = dict(ENTRY.findall(MANUAL))
NOT_SHOWN = dict(ENTRY.findall((ROOT / "tests/lint/examples.md").read_text(encoding="utf-8")))
EXAMPLES = ENTRIES | NOT_SHOWN
WITH_EXAMPLES = sorted(ENTRIES.keys() - {"misspelt-in-overlay", "dead-letter-policy-conflict"})


def example(text, label):
    return declared(re.search(rf"```yaml\n(# {label}.*?)```", text, re.DOTALL)[1])


def test_every_rule_has_an_entry_that_gives_its_severity():
    assert ENTRIES.keys() == {*all_rules(), *LOADING_WARNINGS, INVALID_SILENCER}
    for rule in all_rules().values():
        assert ENTRIES[rule.id].lower().startswith(rule.severity), rule.id


def test_no_example_of_the_manual_is_hidden_by_another():
    assert [rule for rule in NOT_SHOWN if "# bad" in ENTRIES[rule]] == []


def test_every_rule_of_an_audit_has_a_row_and_a_place_in_the_order():
    page = (ROOT / "docs/reference/audit.md").read_text(encoding="utf-8")
    rows = dict(re.findall(r"^\| `([\w-]+)` \| (error|warning) \|", page, re.MULTILINE))
    assert rows == {rule.id: rule.severity for rule in registered(needs_broker=True)}
    ordered = {id for ids in RULES_BY_HARM.values() for id in ids}
    assert rows.keys() == ordered - all_rules().keys()


def test_lint_does_not_load_the_rules_of_an_audit():
    script = (
        "import sys; from rabbit_setup._cli import run; run(['lint', 'examples/first.yml']);"
        "print([name for name in sys.modules if 'audit' in name or name.endswith('rules.routes')])"
    )
    printed = subprocess.run([sys.executable, "-c", script], cwd=ROOT, capture_output=True, text=True).stdout
    assert printed.splitlines()[-1] == "['rabbit_setup._lint.rules.routes']"


def test_every_id_of_loading_is_listed_and_its_warnings_can_be_silenced():
    code = "".join(path.read_text(encoding="utf-8") for path in (ROOT / "rabbit_setup/_files").glob("*.py"))
    assert set(re.findall(r'problems\.warning\(\s*"([\w-]+)"', code)) == set(LOADING_WARNINGS)
    assert [id for id in re.findall(r'problems\.error\(\s*"([\w-]+)"', code) if f"`{id}`" not in MANUAL] == []


@pytest.mark.parametrize("rule", WITH_EXAMPLES)
def test_the_bad_example_is_reported_at_a_line(rule):
    found = [d for d in check(example(EXAMPLES[rule], "bad")) if d.rule == rule]
    assert found
    assert all(d.line > 1 and d.help for d in found)


@pytest.mark.parametrize("rule", WITH_EXAMPLES)
def test_the_good_example_has_no_finding_at_all(rule):
    assert check(example(EXAMPLES[rule], "good")) == []


def test_the_example_of_silencing():
    assert check(example(MANUAL, "rabbit-setup: ignore-everywhere")) == []
    unsilenced = check(example(MANUAL.replace("# rabbit-setup:", "# note:"), "note: ignore-everywhere"))
    assert len({d.rule for d in unsilenced}) == 4
