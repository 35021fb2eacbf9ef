import json

import pytest


@pytest.fixture
def write(tmp_path, monkeypatch):
    """Saves text, bytes or JSON data in the working folder, and returns the name."""
    monkeypatch.chdir(tmp_path)

    def save(name, content):
        text = content if isinstance(content, str | bytes) else json.dumps(content, indent=1)
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return name

    return save


@pytest.fixture
def objects_of():
    """The broker's own export of the vhosts and users whose names start with a prefix, sorted."""

    def read(broker, prefix):
        def is_ours(row):
            return row.get("vhost", row.get("name", "")).startswith(prefix)

        sections = {name: rows for name, rows in broker.get("definitions").items() if isinstance(rows, list)}
        return {
            name: sorted(json.dumps(row, sort_keys=True) for row in rows if is_ours(row))
            for name, rows in sections.items()
        }

    return read
