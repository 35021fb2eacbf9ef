"""The company example, through a broker and back. It takes a broker of its own, which boots from it."""

import pytest

from rabbit_setup import Broker, load
from rabbit_setup._sandbox.sandbox import Sandbox
from tests.support.brokers import RealBroker, eventually
from tests.support.commands import ROOT
from tests.support.project import command

COMPANY = ROOT / "examples" / "company"
# The sandbox logs in as guest, which a broker that boots from definitions does not create.
ADMINISTRATOR = "users: {guest: {password: guest, tags: [administrator]}}"


@pytest.fixture
def sandbox(tmp_path):
    sandbox = Sandbox(tmp_path / "sandbox")
    yield sandbox
    sandbox.down()


def retry_lines(topology):
    return {queue: ladder.origin.shorthand for queue, ladder in topology._declared.ladders.items()}


@pytest.mark.server
def test_it_survives_a_boot_from_definitions_and_an_apply(sandbox, write, tmp_path):
    company = load(COMPANY)
    overlay = write("administrator.yml", ADMINISTRATOR)
    assert (
        command("convert", COMPANY, "--overlay", overlay, "--to", "definitions", "-o", "boot.json").code == 0
    )
    config = (
        f"definitions.import_backend = local_filesystem\ndefinitions.local.path = {tmp_path / 'boot.json'}"
    )
    broker = RealBroker(sandbox.up("4.2", config=config)[0], sandbox)
    # The management API answers before the import ends; AMQP listens only after it.
    eventually(
        lambda: "amqp" in {row["protocol"] for row in broker.get("overview")["listeners"]}, timeout=400
    )

    with Broker(broker.url) as ours:
        assert ours.plan(company).changes == ()
        booted = ours.export()
        for row in broker.get("vhosts", query="disable_stats=true"):
            broker.delete("vhosts", row["name"])
        ours.apply(ours.plan(company))
        assert ours.export() == booted

        exported = load(write("export.yml", booted))
        assert ours.plan(exported).changes == ()
    assert len(retry_lines(company)) > 50
    assert retry_lines(exported) == retry_lines(company)
    assert exported == company
