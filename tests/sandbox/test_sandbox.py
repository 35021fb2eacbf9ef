"""The throwaway broker."""

import json
import re
import socket
from pathlib import Path

import pytest

from rabbit_setup._sandbox import install
from rabbit_setup._sandbox.sandbox import HOME_VARIABLE, Sandbox
from tests.support.brokers import RealBroker, eventually
from tests.support.project import command, command_process


def is_listening(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((host, port)) == 0


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv(HOME_VARIABLE, str(tmp_path / "sandbox"))
    yield tmp_path / "sandbox"
    Sandbox().down()


@pytest.mark.server
def test_a_new_user_goes_from_init_to_down(home, tmp_path):
    def run(*arguments):
        return command_process(*arguments, cwd=tmp_path)

    assert run("sandbox", "status").code == 1
    assert run("init").code == 0
    assert run("init").code == 1
    assert run("lint", "--strict").out == "No problems.\n"
    schema = re.search(r"\$schema=(\S+)", (tmp_path / "rabbit-setup.yml").read_text())[1]
    assert "vhosts" in json.loads((tmp_path / schema).read_text())["properties"]

    assert run("apply", "--sandbox", "--yes").code == 0

    (node,) = Sandbox().nodes()
    assert RealBroker(node, None).get("queues", "app", "emails.error")["type"] == "quorum"
    assert f"http://127.0.0.1:{node.http_port}" in run("sandbox", "status").out
    assert "sandbox down" in run("sandbox", "up", "--rabbitmq", "3.13").err
    ports = [node.amqp_port, node.http_port, node.prometheus_port, node.distribution_port, node.epmd_port]
    assert all(is_listening("127.0.0.1", port) for port in ports)
    if (table := Path("/proc/net/tcp")).exists():
        listeners = [line.split()[1] for line in table.read_text().splitlines() if line.split()[3] == "0A"]
        assert {address[:8] for address in listeners if int(address[9:], 16) in ports} == {"0100007F"}

    assert run("sandbox", "down").code == 0
    eventually(lambda: not any(is_listening("127.0.0.1", port) for port in ports))
    assert not (home / "broker").exists()


def test_without_a_build_it_takes_the_installed_server_and_says_so(home, broker, monkeypatch):
    def no_build(*_):
        raise install.NoBuildError("conda-forge has no rabbitmq-server 4.2 for this platform.")

    monkeypatch.setattr(install, "conda_prefix", no_build)
    assert "--server" in command("sandbox", "up", "--rabbitmq", "4.2").err
    monkeypatch.setenv("PATH", ":".join(broker.node.search_path), prepend=":")

    result = command("sandbox", "up", "--format", "json")

    assert f"Using the installed {broker.node.server}" in result.err
    assert result.json()["nodes"][0]["rabbitmq"].startswith(broker.release)


@pytest.mark.server
def test_a_version_that_does_not_exist_or_a_server_that_does_not_start(home, tmp_path):
    broken = tmp_path / "rabbitmq-server"
    broken.write_text("#!/bin/sh\necho no Erlang here\n")
    broken.chmod(0o755)

    assert "has no rabbitmq-server 0.1" in command("sandbox", "up", "--rabbitmq", "0.1").err
    assert command("sandbox", "up", "--rabbitmq", "../x").code == 64
    assert "no Erlang here" in command("sandbox", "up", "--server", broken).err
    assert Sandbox().nodes() == []
