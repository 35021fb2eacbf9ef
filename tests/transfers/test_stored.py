"""What a killed apply has left on a broker is finished whole, whichever release it was.

Each file in half_done/ is what one vhost held after a real kill. Its name gives the release, or the format.
"""

import base64
import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pika
import pytest

from tests.support.project import Project

STORED = sorted(Path(__file__).with_name("half_done").glob("*.json"))


def restore(project, stored):
    """Each message enters through a stand-in for the exchange that it came through."""
    broker, vhost, definitions = project.broker, project.vhost, stored["definitions"]
    broker.put("vhosts", vhost)
    for queue in definitions["queues"]:
        broker.put("queues", vhost, queue["name"], body=queue)
    with broker.channel(vhost) as channel:
        for message in stored["messages"]:
            properties = pika.BasicProperties()
            properties.decode(base64.b64decode(message["properties"]))
            # No client may publish to the firehose's exchange.
            if exchange := message["exchange"].removeprefix("amq."):
                channel.exchange_declare(exchange, "fanout")
                channel.queue_bind(message["queue"], exchange)
            channel.basic_publish(
                exchange, message["routing_key"], message["body"], properties, mandatory=True
            )
            if exchange:
                channel.exchange_delete(exchange)
    broker.post("definitions", vhost, body={**definitions, "queues": []})
    broker.put("vhosts", vhost, body={"tracing": stored["tracing"]})


def finish(project, path):
    stored = json.loads(path.read_text().replace("rabbit@NODE", project.broker.get("overview")["node"]))
    restore(project, stored)
    project.write(**stored["files"])
    project.apply_until_clean("moves-messages", f"loses-messages=queue/{project.vhost}/old")

    assert {name.partition(".")[0] for name in project.names("queues") | project.names("exchanges")} == {
        "q",
        "x",
    }
    assert {b for b in project.bindings() if b[0] == "x"} == {("x", "q", "a.*"), ("x", "q", "b")}
    assert not project.broker.get("vhosts", project.vhost, query="disable_stats=true")["tracing"]
    found = {
        (queue, body.decode(), method.routing_key, properties.headers["tenant"])
        for queue in project.names("queues")
        for method, properties, body in project.broker.take_all(project.vhost, queue)
    }
    assert found == {
        ("q.retry.1.1h" if body == "waiting" else "q", body, key, "t7")
        for body, key in stored["sent"].items()
    }, path.name


@pytest.mark.long
@pytest.mark.parametrize("origin", ["24dab43", "f089cef", "marker-2"])
def test_it_is_finished_whole(broker, vhost, tmp_path, origin):
    paths = [path for path in STORED if path.name.startswith(origin)]
    assert paths

    def in_its_own_vhost(path):
        (folder := tmp_path / path.stem).mkdir()
        finish(Project(folder, broker, f"{vhost}-{path.stem}"), path)

    with ThreadPoolExecutor(len(paths)) as pool:
        list(pool.map(in_its_own_vhost, paths))
