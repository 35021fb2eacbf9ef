"""Queues change under real clients, which keep running. docs/guides/applications.md has the same recipes."""

import os
import subprocess
import sys
from contextlib import ExitStack

import pytest
import yaml
from celery import Celery

from rabbit_setup._sandbox.install import conda_prefix
from tests.support.applications import CELERY_WORKER, consumers, running
from tests.support.brokers import eventually
from tests.support.commands import ROOT
from tests.support.ladders import LivePublisher
from tests.support.project import allow


@pytest.fixture(scope="session")
def node_environment(tmp_path_factory):
    path = {"PATH": f"{conda_prefix('nodejs', '22')}/bin{os.pathsep}{os.environ['PATH']}"}
    folder = tmp_path_factory.mktemp("node")
    packages = ["amqp-connection-manager@5", "amqplib"]
    install = ["npm", "install", "--silent", "--no-audit", "--prefix", folder, *packages]
    subprocess.run(install, env=os.environ | path, check=True)
    return path | {"NODE_PATH": str(folder / "node_modules")}


@pytest.mark.long
def test_a_whole_vhost_becomes_quorum_under_five_clients(project, tmp_path, node_environment):
    programs = {
        name: [sys.executable, f"{name}_app.py"] for name in ("aio_pika", "kombu", "faststream", "worker")
    }
    programs["node"] = ["node", "node_app.js"]

    def write(default):
        defaults = {"declared_by": "app", "error_queue": True}
        queues = {name: {"bindings": [{"exchange": "amq.fanout"}]} for name in programs}
        return project.write(default_queue_type=default, queue_defaults=defaults, queues=queues)

    write("classic").apply()
    with ExitStack() as stack:
        url = project.broker.amqp_url(project.vhost)
        applications = [
            stack.enter_context(running([*program, url, name], tmp_path / name, **node_environment))
            for name, program in programs.items()
        ]
        eventually(
            lambda: [one.handled() for one in applications] and all(consumers(project, n) for n in programs)
        )

        with LivePublisher(project, "amq.fanout", "k", pause=0.05) as publisher:
            result = write("quorum").apply(*allow("moves-messages", "interrupts-consumers"))

        for application in applications:
            eventually(lambda application=application: application.handled() >= set(publisher.confirmed))
    assert {project.queue(name)["type"] for name in programs} == {"quorum"}
    assert (publisher.returned, "still lacks" in result.err) == (0, False)


def test_a_running_celery_worker_gains_retry(project, tmp_path):
    project.write().apply()
    url = project.broker.amqp_url(project.vhost)

    def subscription():
        """The broker lists a consumer before its channel, and then leaves it out for a moment."""
        rows = [r for r in project.broker.get("consumers", project.vhost) if r["queue"]["name"] == "celery"]
        return [
            (row["consumer_tag"], name) for row in rows if (name := dict(row["channel_details"]).get("name"))
        ]

    with running(CELERY_WORKER, tmp_path / "celery", BROKER_URL=url) as worker, Celery(broker=url) as client:
        before = eventually(lambda: [worker.handled()] and subscription())

        project.write(
            owns={"queues": ["celery"]}, queues={"celery": {"declared_by": "app", "retry": ["200ms"]}}
        )
        project.apply("--prune")
        client.send_task("note", ["rejected once", True])

        eventually(lambda: b"rejected once" in worker.handled())
        assert eventually(subscription) == before


def recipe(project, framework):
    page = (ROOT / "docs/guides/applications.md").read_text().partition(f"### {framework}")[2]
    return project.write(**yaml.safe_load(page.split("```")[1].removeprefix("yaml"))["vhosts"]["shop"])


def test_the_recipe_for_dramatiq(project, tmp_path):
    recipe(project, "Dramatiq").apply()
    url = project.broker.amqp_url(project.vhost)

    with running([sys.executable, "dramatiq_app.py", "task"], tmp_path / "out", BROKER_URL=url) as worker:
        eventually(lambda: worker.handled() and project.ready("default.XQ") == 1)

    assert (project.plan()["changes"], project.names("queues")) == (
        [],
        {"default", "default.DQ", "default.XQ"},
    )


def test_the_recipe_for_faststream(project, tmp_path):
    project.write().apply()
    url = project.broker.amqp_url(project.vhost)

    with running([sys.executable, "faststream_failing_app.py", url], tmp_path / "out") as application:
        eventually(
            lambda: [application.handled()] and project.queue("orders") and consumers(project, "orders")
        )
        recipe(project, "FastStream").apply()
        project.publish("", "orders", [b"bad"])

        eventually(lambda: project.ready("orders.retry.2.30s") == 1)
