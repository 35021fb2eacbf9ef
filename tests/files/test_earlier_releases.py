"""Files that users kept from earlier releases.

Each release's own code wrote its definitions and allow file.
"""

import json
from pathlib import Path

from tests.support.git import Repository
from tests.support.project import command

FIRST, SECOND = (Path(__file__).with_name("fixtures") / release for release in ("24dab43", "f089cef"))


def test_topology_files_declare_what_they_did():
    def objects(text):
        lists = {kind: rows for kind, rows in json.loads(text).items() if isinstance(rows, list)}
        return {(kind, json.dumps(row, sort_keys=True)) for kind, rows in lists.items() for row in rows}

    now = command("convert", *FIRST.glob("*.yml"), "--to", "definitions").out
    assert objects(now) == objects((FIRST / "definitions.json").read_text()) != set()


def test_a_scope_file_keeps_its_limits(tmp_path):
    def lint(queue):
        (tmp_path / "team.yml").write_text(f"vhosts: {{market: {{queues: {{{queue}: {{}}}}}}}}")
        return command("lint", tmp_path / "team.yml", "--scope", SECOND / "scope.yml")

    assert lint("orders.paid").code == 0
    assert "outside-scope" in lint("billing.due").out


def test_an_allow_file_approves_what_it_did(tmp_path, monkeypatch):
    repository = Repository(tmp_path)
    monkeypatch.chdir(tmp_path)
    base = repository.commit({"rabbit-setup.yml": (SECOND / "before.yml").read_text()})
    lines = (SECOND / "allow.txt").read_text()
    repository.commit({"rabbit-setup.yml": (SECOND / "after.yml").read_text(), "allow.txt": lines})

    approvals = ["--allow-file", "allow.txt", "--allow-since", base]
    review = command("plan", "--against-ref", base, *approvals, "--format", "markdown").out
    assert review.count("(approved)") == len(lines.splitlines()) > 0
