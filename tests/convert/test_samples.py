"""Other people's files, from the folder that RABBIT_SETUP_TEST_SAMPLES names."""

import json
import os
from pathlib import Path
from urllib.error import HTTPError

import pytest

from rabbit_setup import Broker, load
from tests.support.project import command

FOLDER = os.environ.get("RABBIT_SETUP_TEST_SAMPLES")


def samples(pattern):
    return pytest.mark.parametrize(
        "path", sorted(Path(FOLDER).glob(pattern)) if FOLDER else [], ids=lambda p: p.name
    )


@samples("*/*")
def test_it_converts_or_loads(write, path):
    if path.parent.name != "rabbit-setup":
        result = command("convert", path, "-o", "t.yml")
        if path.name.endswith("amq-names.json"):
            assert "no object to convert" in result.err
            assert all("the broker's own" in line for line in result.err.splitlines()[:-1])
            return
        assert result.code == 0
        path = "t.yml"
    assert not [found for found in load(path)._declared.diagnostics if found.severity == "error"]


def confined(definitions, prefix):
    """In vhosts and users of the test's own, without guest and whatever would reach beyond them."""
    own = definitions.get("original_vhost_name")
    if own:
        definitions["vhosts"] = [{"name": own, "metadata": definitions["metadata"]}]
    sections = {name: rows for name, rows in definitions.items() if isinstance(rows, list)}
    sections.pop("global_parameters", None)
    sections["parameters"] = [
        row
        for row in sections.get("parameters", [])
        if row["component"] in ("operator_policy", "vhost-limits")
    ]
    vhosts = sections.setdefault("vhosts", [])
    used = {row["vhost"] for rows in sections.values() for row in rows if "vhost" in row}
    vhosts += [{"name": name} for name in sorted(used - {row["name"] for row in vhosts})]
    for name, rows in sections.items():
        rows[:] = [row for row in rows if row.get("name" if name == "users" else "user") != "guest"]
        for row in rows:
            if own and name != "vhosts":
                row["vhost"] = own
            for key in row.keys() & ({"name"} if name in ("users", "vhosts") else {"vhost", "user"}):
                row[key] = f"{prefix}-{row[key]}"
    return sections


@samples("definitions/*")
def test_importing_and_applying_leave_equal_objects(broker, vhost, write, objects_of, path):
    definitions = confined(json.loads(path.read_bytes()), vhost)
    try:
        broker.post("definitions", body=definitions)
    except HTTPError as error:
        pytest.skip(f"RabbitMQ 4.2 refuses it: {error.__notes__[0][:200]}")
    # The STOMP plugin makes the queues of its subscriptions itself, so no topology declares them.
    imported = {
        section: [row for row in rows if '"stomp-subscription-' not in row]
        for section, rows in objects_of(broker, vhost).items()
    }

    topology = load(write("t.yml", command("convert", write("d.json", definitions), "--with-secrets").out))
    with Broker(broker.url) as ours:
        assert ours.plan(topology).changes == ()
        broker.wipe(vhost)
        ours.apply(ours.plan(topology))
    assert objects_of(broker, vhost) == imported
