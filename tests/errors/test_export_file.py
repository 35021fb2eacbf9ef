"""The file of `errors export` appears whole or not at all."""

import subprocess
import sys

import pytest

from rabbit_setup._errors.export_file import new_file
from rabbit_setup._model.errors import UsageError

HALF_WAY = """
import pathlib, sys
from rabbit_setup._errors.export_file import new_file
with new_file(pathlib.Path(sys.argv[1])) as file:
    print("x" * 100_000, file=file, flush=True)
    print("written", flush=True)
    input()
"""


def test_a_killed_export_leaves_nothing(tmp_path):
    command = [sys.executable, "-c", HALF_WAY, tmp_path / "out.jsonl"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        assert process.stdout.readline() == b"written\n"
        process.kill()
    assert list(tmp_path.iterdir()) == []


def test_the_next_export_removes_the_draft_of_a_killed_one_and_no_other_file(tmp_path):
    for name in ("out.jsonl.123.part", "out.jsonl.mine.part"):
        (tmp_path / name).touch()
    with new_file(tmp_path / "out.jsonl") as file:
        file.write("whole")
    assert {p.name: p.read_text() for p in tmp_path.iterdir()} == {
        "out.jsonl": "whole",
        "out.jsonl.mine.part": "",
    }


def test_a_file_that_appears_meanwhile_is_not_overwritten(tmp_path):
    with pytest.raises(UsageError), new_file(tmp_path / "out.jsonl"):
        (tmp_path / "out.jsonl").write_text("earlier")
    assert [path.read_text() for path in tmp_path.iterdir()] == ["earlier"]
