"""The tutorial and the guides do what they show."""

import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest

from tests.support.brokers import eventually
from tests.support.commands import ROOT
from tests.support.transcripts import Reader, shows

DOCS = ROOT / "docs"
# A page that has the reader save a topology file is one to follow.
PAGES = [
    page
    for page in sorted(DOCS.rglob("*.md"))
    if re.search(r"```yaml\n# rabbit-setup\S*\.yml", page.read_text())
    and page.stem != "rehearsing"  # it has a test of its own
]


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with mock.patch.dict(os.environ, XDG_STATE_HOME=str(tmp_path / "state"), BEFORE="main"):
        for role in ("AUTHOR", "COMMITTER"):
            os.environ |= {f"GIT_{role}_NAME": "A Reader", f"GIT_{role}_EMAIL": "reader@example.com"}
        yield


def guide(name):
    return (DOCS / f"guides/{name}.md").read_text()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def follow(text, broker, vhost, *written_vhosts):
    """On the shared broker, the tests' sandbox. So the vhosts are our own, and the sandbox stays up."""
    for written in written_vhosts:
        text = re.sub(rf"\b{written}\b(?!\.yml)", vhost, text)
        vhost += "x"
    os.environ["RABBIT_SETUP_URL"] = broker.url
    with socket.socket() as closed:
        # For a broker that is down: a port of our own, on which nothing listens.
        closed.bind(("127.0.0.1", 0))
        for written, ours in {
            "https://deploy@mq.example.com": broker.url,
            "amqp://thumbnailer:secret@mq.example.com": broker.node.amqp_url,
            "PASSWORD=…": "PASSWORD=guest",
            ":PORT": f":{broker.node.amqp_port}",
            "127.0.0.1:1/": f"127.0.0.1:{closed.getsockname()[1]}/",
            "--health-port 8081": f"--health-port {free_port()} --time-limit 1s",
            "$ rabbit-setup sandbox down\n": "",
        }.items():
            text = text.replace(written, ours)
        Reader().follow(text)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_reader_can_follow(page, broker, vhost, request):
    text = page.read_text()

    names = dict.fromkeys(re.findall(r"^vhosts:\n  (\w+):", text, re.MULTILINE))
    if re.search(r" for [0-9a-f]{12}$", text, re.MULTILINE):
        # An approval's stamp covers the vhost's name, so this page keeps its own.
        (vhost,) = names
        request.addfinalizer(lambda: broker.delete("vhosts", vhost))

    follow(text, broker, vhost, *names)


def test_a_reader_can_rehearse_and_undo(broker, vhost):
    def types():
        return {row["name"]: row["type"] for row in broker.get("queues", vhost)}

    rehearsal, undoing = guide("rehearsing").split("## Undo")

    follow(rehearsal, broker, vhost, "depot")
    assert types() == {"parcels": "quorum", "returns": "classic"}

    follow(undoing, broker, vhost, "depot")
    assert types() == {"parcels": "classic"}
    assert eventually(lambda: broker.get("queues", vhost, "parcels").get("messages") == 1)


def test_a_reader_can_audit(project):
    project.write(queues={"orders": {"type": "classic"}}).apply()
    project.path.unlink()

    follow(guide("audit"), project.broker, project.vhost, "shop")


def test_a_reader_can_export_adopt_drift_and_copy(project, start_broker, request):
    other, vhost = start_broker("shared", "3.13"), project.vhost
    request.addfinalizer(lambda: other.wipe(vhost))
    os.environ |= {"OLD": project.broker.url, "NEW": other.url}
    project.write(queues={"orders": {"type": "classic"}, "tmp.1": {}}).apply()
    project.path.unlink()
    # Other tests' vhosts are not ours to export.
    text = guide("export").replace("--exclude 'tmp.*'", "--exclude 'tmp.*' --overwrite --vhost legacy")
    text = text.replace("--with-secrets -o", "--with-secrets --vhost legacy -o")
    text = text.replace("apply copy.yml", "apply copy.yml --yes")

    follow(text, project.broker, vhost, "legacy")

    assert "declared_by: app" in Path(f"rabbit-setup/{vhost}.yml").read_text()
    assert "tmp.1" in Path("rabbit-setup/drift.yml").read_text()
    assert {row["name"] for row in other.get("queues", vhost)} == {"orders", "tmp.1"}


def test_a_reader_can_run_the_patterns_and_the_service(broker, vhost, monkeypatch):
    shutil.copytree(ROOT / "examples", "examples")
    for folder, written in (("runtime", "shop"), ("service", "store")):
        path = Path("examples", folder, "topology.yml")
        path.write_text(path.read_text().replace(f"\n  {written}:", f"\n  {vhost}{written}:"))
    opening, service = guide("patterns").split("\n## ")[:2]
    started = f"python -m uvicorn api:app --port {free_port()}  # in a second terminal\n… running on …"

    follow(opening, broker, f"{vhost}shop", "shop")
    monkeypatch.chdir("examples/service")
    follow(service.replace("uvicorn api:app &", started), broker, f"{vhost}store", "store")


def test_a_reader_can_route_and_draw():
    Path("examples").symlink_to(ROOT / "examples")

    Reader().follow(guide("routing").replace(" | dot -Tsvg > shop.svg", "\ndigraph …"))


def test_a_reader_can_convert():
    Reader().follow(guide("coming-from"))


def test_the_demo_swaps_a_queue_and_loses_nothing(broker, vhost, tmp_path):
    demo = tmp_path / "demo.py"
    demo.write_text((ROOT / "examples/swap_demo.py").read_text().replace("swap-demo", vhost))

    done = subprocess.run([sys.executable, demo, broker.node.amqp_url], capture_output=True, text=True)

    assert re.search(r"Of [1-9]\d+ messages, 0 were lost", done.stdout), done.stdout + done.stderr
    assert [row["type"] for row in broker.get("queues", vhost) if row["name"] == "orders"] == ["quorum"]


def test_output_must_have_the_lines_of_the_page_whole_and_in_order():
    output = "one   1\ntwo 2\nthree 3\n"

    assert shows(output, "one 1\n\nthree …\n")
    assert not shows(output, "three 3\none 1\n")
    assert not shows(output, "two\n")
