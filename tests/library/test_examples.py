import email
import shutil
import subprocess
import sys

import pytest
from aiosmtpd.controller import Controller

from rabbit_setup import Broker, load
from rabbit_setup._sandbox.sandbox import free_ports
from tests.support.brokers import eventually
from tests.support.commands import ROOT, python
from tests.support.project import Project

EXAMPLES = ROOT / "examples" / "runtime"
OUTPUT = {
    "async_worker.py": {f"sent receipt {n}" for n in range(20)},
    "chain.py": ["picked 1", "packed 1", "shipped 1", "picked 2", "packed 2", "shipped 2"],
    "idempotency.py": ["booked: [(990,)]"],
    "metrics.py": [
        'rabbit_setup_handled_total{outcome="done",queue="receipts",type="Receipt"} 1.0',
        'rabbit_setup_handled_total{outcome="parked",queue="receipts",type="Receipt"} 1.0',
        'rabbit_setup_published_total{exchange="orders",status="confirmed"} 2.0',
    ],
    "outbox.py": ["relayed 3 and then 0", *(f"{{'order': {n}}}" for n in (1, 2, 3))],
    "priority.py": ["password reset 1", "password reset 2", "newsletter 1", "newsletter 2"],
    "typed_messages.py": ["order 1: charged 9.90 USD", "order 2: charged 5.00 EUR", "order 1: refunded"],
}


@pytest.fixture
def apply_as(broker, vhost, tmp_path):
    """Apply an example's topology, with its vhost renamed to the test's own."""

    def apply_as(path, name):
        renamed = tmp_path / "topology.yml"
        renamed.write_text(path.read_text().replace(f"  {name}:", f"  {vhost}:", 1))
        with Broker(broker.url) as api:
            api.apply(api.plan(load(renamed)))
        return broker.amqp_url(vhost)

    return apply_as


def run(folder, *arguments):
    result = subprocess.run(
        [sys.executable, *arguments], cwd=folder, capture_output=True, text=True, timeout=300
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.splitlines()


def test_no_example_is_left_out():
    with_their_own_test = {"mail_on_fallback.py", "retry_demo.py", "test_application.py"}
    assert {path.name for path in EXAMPLES.glob("*.py")} == OUTPUT.keys() | with_their_own_test


def test_the_examples_print_what_they_promise(apply_as, tmp_path):
    url = apply_as(EXAMPLES / "topology.yml", "shop")
    for name, expected in OUTPUT.items():
        assert type(expected)(run(tmp_path, EXAMPLES / name, url)) == expected, name


def test_the_retry_demo(apply_as, broker, vhost, tmp_path):
    lines = run(tmp_path, EXAMPLES / "retry_demo.py", apply_as(ROOT / "examples" / "first.yml", "media"))
    broken = [line.split(": ")[2].split()[0] for line in lines if "Message broken" in line]
    assert broken == ["retried", "retried", "retried", "parked"]
    [(_, parked, _)] = Project(tmp_path, broker, vhost).take("thumbnails.error", 1)
    assert parked.message_id == "broken"


def test_an_applications_own_tests(broker, tmp_path):
    (tmp_path / "pytest.ini").touch()
    options = ["-c", "pytest.ini", "--strict-markers", "-p", "no:cacheprovider"]
    assert "3 passed" in run(tmp_path, "-m", "pytest", *options, EXAMPLES / "test_application.py")[-1]


REQUESTS = """
from api import app
from fastapi.testclient import TestClient

with TestClient(app) as client:
    assert client.post("/orders", json={"customer": "c-1", "cents": 990}).status_code == 202
    assert client.get("/livez").status_code == 200
    assert client.get("/readyz").json()["connected"]
"""


def test_the_service_its_worker_and_its_unit_tests(apply_as, tmp_path, monkeypatch):
    folder = shutil.copytree(ROOT / "examples" / "service", tmp_path / "service")
    assert "3 passed" in run(folder, "-m", "pytest", "-q")[-1]
    monkeypatch.setenv("RABBIT_SETUP_AMQP_URL", apply_as(folder / "topology.yml", "store"))
    work = ["work", "billing:handlers", "--queue", "billing", "--tracing", "--max-messages", "1"]
    lines = run(folder, "-c", REQUESTS) + run(folder, "-m", "rabbit_setup", *work)
    assert "charged c-1 990 cents" in lines
    traces = {line.split(": ")[1]: line.split(": ")[0] for line in lines if line.startswith("trace ")}
    assert (
        len({traces[name] for name in ("place order", "send orders", "process billing", "charge card")}) == 1
    )


class Mailbox(list):
    async def handle_DATA(self, server, session, envelope):
        self.append(email.message_from_bytes(envelope.content)["Subject"])
        return "250 OK"


def test_an_outage_sends_two_mails(deploy, cable_to, tmp_path):
    project = deploy(
        {"q": {"bindings": [{"exchange": "orders", "routing_key": "receipt.new"}]}}, {"orders": {}}
    )
    cable, mailbox = cable_to(project), Mailbox()
    smtp = Controller(mailbox, hostname="127.0.0.1", port=next(free_ports()), ready_timeout=60)
    smtp.start()
    cable.cut()
    arguments = [EXAMPLES / "mail_on_fallback.py", cable.url, f"127.0.0.1:{smtp.port}"]
    try:
        with python(*arguments, cwd=tmp_path, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as example:
            print("line\n" * 49 + "line", file=example.stdin, flush=True)
            assert [example.stdout.readline() for _ in range(50)] == ["spooled\n"] * 50
            cable.mend()
            eventually(lambda: len(mailbox) >= 2)
            example.stdin.close()
            assert example.wait(60) == 0
    finally:
        smtp.stop()
    assert mailbox == ["RabbitMQ is not taking messages", "RabbitMQ is back; 50 messages fell back"]
    assert len(project.take("q")) == 50
