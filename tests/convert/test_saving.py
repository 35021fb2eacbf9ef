"""Files as people save them, and as we save them."""

import codecs
import json
import stat
from pathlib import Path

import pytest

from rabbit_setup import load
from tests.support.project import command

FIXTURES = Path(__file__).parent / "fixtures"
DEFINITIONS = FIXTURES / "definitions.json"
SAVED = {
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: codecs.BOM_UTF16_LE + text.replace("\n", "\r\n").encode("utf-16-le"),
    "big-endian": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
}


@pytest.mark.parametrize("how", SAVED)
@pytest.mark.parametrize("name", ["definitions.json", "toolkit.yml", "operator.yml"])
def test_each_format_reads_the_same_from_windows(write, name, how):
    path = write(name, SAVED[how]((FIXTURES / name).read_text(encoding="utf-8")))
    assert command("convert", path) == command("convert", FIXTURES / name)
    if name.endswith(".json"):
        assert load(path) == load(DEFINITIONS)


def test_json_as_powershell_rewrites_it_reads_the_same(write):
    text = json.dumps(json.loads(DEFINITIONS.read_bytes()), indent=4, separators=(",", ":  "))
    assert command("convert", write("d.json", SAVED["powershell"](text))) == command("convert", DEFINITIONS)


def test_a_folder_gets_a_file_per_vhost_whatever_their_names(write, tmp_path):
    names = ["/", "shop", "Shop", "../up", ".hidden", "_cluster", "_default", "nul", "日本", "x" * 255]
    path = write(
        "d.json", {"users": [{"name": "u"}], "queues": [{"vhost": name, "name": "q"} for name in names]}
    )

    assert command("convert", path, "-o", "out").code == 0
    files = [file.name.lower() for file in (tmp_path / "out").iterdir()]
    assert len(set(files)) == len(names) + 1
    assert {"_cluster.yml", "_default.yml", "shop.yml"} < set(files)
    assert load("out") == load(write("one.yml", command("convert", path).out))


@pytest.mark.parametrize(("output", "file"), [("t.yml", "t.yml"), ("out", "out/shop.yml")])
def test_nothing_is_overwritten_unasked(write, tmp_path, output, file):
    (tmp_path / "out").mkdir()
    write(file, "mine")

    refused = command("convert", DEFINITIONS, "-o", output)
    assert refused.code == 1
    assert "--overwrite" in refused.err
    assert {path.read_text() for path in tmp_path.rglob("*.yml")} == {"mine"}

    assert command("convert", DEFINITIONS, "-o", output, "--overwrite").code == 0
    assert load(output) == load(FIXTURES / "export-1.yml")


def test_other_files_in_the_folder_are_pointed_out(write):
    write("old.yaml", "")
    assert "also holds old.yaml" in command("convert", DEFINITIONS, "-o", ".").err


def test_secrets_are_saved_for_the_owner_alone(write, tmp_path):
    (tmp_path / write("t.yml", "")).chmod(0o644)
    assert command("convert", DEFINITIONS, "--with-secrets", "-o", "t.yml", "--overwrite").code == 0
    assert stat.S_IMODE((tmp_path / "t.yml").stat().st_mode) == 0o600
