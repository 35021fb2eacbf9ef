import socket
import subprocess
import sys

TOPOLOGY = """
users:
  app: {password: "${A_SECRET_THAT_IS_NOT_SET}"}
vhosts:
  media:
    unroutable: true
    queues:
      q: {retry: ["${DELAY:-1s}"]}
    permissions:
      app: {consume: [q]}
    parameters:
      shovel:
        from-production: {src-uri: "amqp://127.0.0.1:PORT", src-queue: q, dest-uri: "amqp://", dest-queue: q}
      federation-upstream:
        production: {uri: "amqp://127.0.0.1:PORT"}
  other: {}
"""
TESTS = """
import base64, json, os, sys, urllib.request
import pytest

def names(kind, url):
    login = {"Authorization": "Basic " + base64.b64encode(b"guest:guest").decode()}
    request = urllib.request.Request(f"{os.environ['API']}/{kind}/{url.rpartition('/')[2]}", headers=login)
    rows = json.load(urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request))
    return {row["name"] for row in rows}

def test_the_plugin_loads_nothing_heavy():
    assert not {"pika", "deepdiff", "jsonschema", "typer"} & sys.modules.keys()

@pytest.mark.parametrize("run", [1, 2])
@pytest.mark.rabbit_setup(vhost="media", variables={"DELAY": "2s"})
def test_fresh(rabbit_url, run):
    print("VHOST", rabbit_url.rpartition("/")[2])
    assert names("queues", rabbit_url) == {"q", "q.retry.1.2s", "q.error", "unroutable"}
    assert not names("parameters/shovel", rabbit_url) | names("parameters/federation-upstream", rabbit_url)

def test_no_choice(request):
    with pytest.raises(ValueError, match="Choose a vhost"):
        request.getfixturevalue("rabbit_url")
"""


def test_each_test_gets_a_fresh_vhost_without_links_or_users(broker, tmp_path, monkeypatch):
    (tmp_path / "pytest.ini").touch()
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        (tmp_path / "rabbit-setup.yml").write_text(TOPOLOGY.replace("PORT", str(held.getsockname()[1])))
        (tmp_path / "test_app.py").write_text(TESTS)
        monkeypatch.setenv("API", f"http://127.0.0.1:{broker.node.http_port}/api")
        command = [sys.executable, "-m", "pytest", "-rP", "--strict-markers"]
        output = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=400).stdout

    assert "4 passed" in output, output
    vhosts = {line.split()[1] for line in output.splitlines() if line.startswith("VHOST")}
    assert len(vhosts) == 2
    assert [broker.get("vhosts", name) for name in vhosts] == [None, None]
