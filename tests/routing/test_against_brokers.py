"""Random topologies on real brokers: the simulator must agree with them exactly."""

import random
from collections import defaultdict

import pika
import pytest

from rabbit_setup import Topology, route
from rabbit_setup._model.version import Version
from rabbit_setup._routing.deaths import journey
from rabbit_setup._routing.messages import RoutedMessage
from rabbit_setup._routing.policies import Policies
from rabbit_setup._routing.router import Router
from tests.support.brokers import eventually
from tests.support.topologies import in_vhost, send

WORDS = ["a", "b", "é", "", "a*"]
HEADERS = {"size": [1, 2, "1", True], "kind": ["pdf", "zip", ""], "x-team": ["red", "blue"]}
EXCHANGES = [f"e{number}" for number in range(9)]
QUEUES = [f"q{number}" for number in range(12)]


def some_key(rng, words):
    return ".".join(rng.choices(words, k=rng.choice([0, 1, 1, 2, 2, 3, 4])))


def some_headers(rng):
    return {name: rng.choice(HEADERS[name]) for name in rng.sample(list(HEADERS), rng.randint(0, 3))}


def random_vhost(rng, most_hashes):
    types = dict(
        zip(EXCHANGES, ["topic"] * 4 + ["direct", "direct", "headers", "headers", "fanout"], strict=True)
    )
    types |= {"amq.topic": "topic", "amq.match": "headers"}

    def binding():
        source = rng.choice(list(types))
        if types[source] != "headers":
            key = some_key(rng, [*WORDS, "*", "*", "#", "#"])
            return {"exchange": source, "routing_key": key} if key.count("#") <= most_hashes else binding()
        match = rng.choice([None, "all", "any", "all-with-x", "any-with-x"])
        return {"exchange": source, "arguments": some_headers(rng) | ({"x-match": match} if match else {})}

    def alternate():
        return rng.choice([*EXCHANGES, "missing", ""])

    exchanges = {
        name: {
            "type": types[name],
            "bindings": [binding() for _ in range(rng.randint(0, 2))],
            **({"alternate_exchange": alternate()} if rng.random() < 0.3 else {}),
        }
        for name in EXCHANGES
    }
    policies = {
        f"p{priority}": {
            "pattern": pattern,
            "priority": priority,
            "definition": {"alternate-exchange": alternate()},
        }
        for priority, pattern in enumerate(["^$|[0-3]", "[25]$|amq"])
    }
    queues = {name: {"bindings": [binding() for _ in range(rng.randint(1, 4))]} for name in QUEUES}
    return {"exchanges": exchanges, "queues": queues, "policies": policies}


def random_message(rng):
    exchange = rng.choice([*EXCHANGES, "amq.topic", "amq.match", ""])

    def key():
        return some_key(rng, [*WORDS, "a", "b", "*", "#"]) if exchange else rng.choice([*QUEUES, "nobody"])

    copies = {rng.choice(["CC", "BCC"]): [key()]} if rng.random() < 0.1 else {}
    return exchange, key(), some_headers(rng) | copies


@pytest.mark.parametrize("seed", range(5))
def test_the_simulator_names_exactly_the_queues_that_get_each_message(each_broker, vhost, seed):
    rng = random.Random(seed)
    topology = in_vhost(vhost, **random_vhost(rng, 2 if each_broker.version >= (4, 3) else 4))
    send(each_broker, topology.resources.values())
    messages = [random_message(rng) for _ in range(500)]
    with pika.BlockingConnection(pika.URLParameters(each_broker.amqp_url(vhost))) as connection:
        channel = connection.channel()
        channel.tx_select()
        for number, (exchange, key, headers) in enumerate(messages):
            channel.basic_publish(exchange, key, str(number).encode(), pika.BasicProperties(headers=headers))
        channel.tx_commit()
    received = defaultdict(list)
    for queue in sorted(QUEUES):
        for _, _, body in each_broker.take_all(vhost, queue):
            received[int(body)].append(queue)

    for number, (exchange, key, headers) in enumerate(messages):
        simulated = route(Topology(topology), exchange, key, headers=headers)
        assert list(simulated.queues) == received[number], (exchange, key, headers)
    assert len({tuple(queues) for queues in received.values()}) > 15


PATTERNS = ["", ".*", "^a", "b$", "^a\\.b$", "^..$", "[[:digit:]]", "(?i)^B", "^(?!a)", "\\Qa.\\E", "é|c"]
VALUES = {
    "message-ttl": [60_000, 90_000],
    "max-length": [5, 50],
    "max-length-bytes": [10**6, 10**7],
    "delivery-limit": [3, 30],
    "overflow": ["drop-head", "reject-publish"],
    "dead-letter-exchange": ["x"],
    "dead-letter-strategy": ["at-most-once"],
    "queue-mode": ["lazy"],
    "queue-version": [2],
    "queue-leader-locator": ["balanced"],
    "max-age": ["1D"],
    "consumer-timeout": [600_000],
    "alternate-exchange": ["x"],
}


def random_policies(rng, keys, count):
    return {
        f"p{rng.random():.5f}": {
            "pattern": rng.choice(PATTERNS),
            "apply_to": rng.choice(
                ["all", "all", "queues", "exchanges", "classic_queues", "quorum_queues", "streams"]
            ),
            "priority": priority,
            "definition": {key: rng.choice(VALUES[key]) for key in rng.sample(keys, rng.randint(1, 2))},
        }
        for priority in rng.sample(range(-9, 9), count)
    }


def test_the_simulator_names_the_policy_that_wins(each_broker, vhost):
    rng = random.Random(1)
    names = ["a", "a.b", "axb", "b1", "é", "cb", "B", "a.c", "zz"]
    queues = {name: {"type": ["classic", "quorum", "stream"][n % 3]} for n, name in enumerate(names)}
    objects = in_vhost(vhost, queues=queues, exchanges={name: {} for name in names}).resources
    send(each_broker, objects.values())
    winners = set()
    for _ in range(12):
        sections = {
            "policies": random_policies(rng, list(VALUES), 6),
            "operator_policies": random_policies(rng, list(VALUES)[:4], 2),
        }
        resources = [r for r in in_vhost(vhost, **sections).resources.values() if r.key.kind != "vhost"]
        send(each_broker, resources)
        policies = Policies(resources, Version(*each_broker.version))
        for target in (resource for resource in objects.values() if resource.key.kind != "vhost"):
            rows = each_broker.get(f"{target.key.kind}s", vhost, query="disable_stats=true")
            row = next(row for row in rows if row["name"] == target.key.name)
            winner = policies.winner(target)
            assert (winner.key.name if winner else None) == (row.get("policy") or None), (
                target.key,
                sections,
            )
            if "effective_policy_definition" in row:
                assert policies.definition(target) == (row["effective_policy_definition"] or {})
            winners.add(winner)
        for policy in resources:
            each_broker.delete(
                "policies" if policy.key.kind == "policy" else "operator-policies", vhost, policy.key.name
            )
    assert len(winners) > 20


def test_a_rejected_message_takes_the_simulated_journey(each_broker, vhost):
    topology = in_vhost(vhost, queues={"work": {"retry": ["50ms", "100ms"]}})
    send(each_broker, topology.resources.values())
    work = next(key for key in topology.resources if key.name == "work")
    router = Router(topology.resources, Version(*each_broker.version))
    deaths = list(journey(router, work, RoutedMessage(work.sibling("exchange", ""), "work"), "rejected"))

    each_broker.publish(vhost, "", "work", [b"m"])
    with each_broker.channel(vhost) as channel:
        for _ in range(sum(death.reason == "rejected" for death in deaths)):
            channel.basic_reject(eventually(lambda: channel.basic_get("work")[0]).delivery_tag, requeue=False)
    (end,) = deaths[-1].trace.queues
    ((_, properties, _),) = eventually(lambda: each_broker.take_all(vhost, end.name))
    history = {(entry["queue"], entry["reason"]) for entry in properties.headers["x-death"]}
    assert history == {(death.queue.name, death.reason) for death in deaths}


@pytest.mark.parametrize(("argument", "policy", "operator"), [(2, 3, 4), (3, 2, 4), (4, 3, 2)])
def test_arguments_weigh_against_policies_as_on_the_broker(each_broker, vhost, argument, policy, operator):
    arguments = {"x-max-length": argument, "x-dead-letter-routing-key": "mine", "x-dead-letter-exchange": ""}
    definition = {"max-length": policy, "dead-letter-routing-key": "theirs"}
    topology = in_vhost(
        vhost,
        queues={"work": {"arguments": arguments}, "mine": {}, "theirs": {}},
        policies={"p": {"pattern": "work", "definition": definition}},
        operator_policies={"p": {"pattern": "work", "definition": {"max-length": operator}}},
    )
    send(each_broker, topology.resources.values())
    work = next(key for key in topology.resources if key.name == "work")
    settings = Router(topology.resources, Version(*each_broker.version)).settings(work)
    each_broker.publish(vhost, "", "work", [b"m"] * 6)
    assert each_broker.ready(vhost, "work") == settings["max-length"]
    eventually(
        lambda: each_broker.ready(vhost, settings["dead-letter-routing-key"]) == 6 - settings["max-length"]
    )
