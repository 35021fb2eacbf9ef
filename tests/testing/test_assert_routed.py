from dataclasses import dataclass

import pytest

from rabbit_setup import Event, UsageError, assert_routed, load

TOPOLOGY = """
vhosts:
  shop:
    unroutable: true
    exchanges:
      orders: {type: topic}
      inner: {type: fanout, internal: true, bindings: [{exchange: orders, routing_key: audit.*}]}
      hashed: {type: x-consistent-hash}
    queues:
      events:
        bindings:
          - {exchange: orders, routing_key: order.*}
          - {exchange: inner}
          - {exchange: hashed, routing_key: "1"}
  other:
    exchanges: {orders: {type: topic}}
"""


@pytest.fixture
def topology(tmp_path):
    (tmp_path / "topology.yml").write_text(TOPOLOGY)
    return load(tmp_path / "topology.yml")


def event(name, exchange, routing_key=""):
    return dataclass(type(name, (Event,), {}, exchange=exchange, routing_key=routing_key))


def test_every_class_that_reaches_no_queue_is_named(topology):
    good = [event("A", "orders", "order.new"), event("B", "orders", "audit.x"), event("C", "", "events")]
    assert_routed(topology, good, vhost="shop")

    bad = [
        event("Typo", "orders", "ordre.new"),
        event("Gone", "gone"),
        event("In", "inner"),
        event("H", "hashed"),
    ]
    with pytest.raises(AssertionError) as failure:
        assert_routed(topology, good + bad, vhost="shop")
    assert str(failure.value).splitlines() == [
        'Typo: routing key "ordre.new" on exchange "orders" of vhost "shop" reaches no queue.',
        'Gone: the files declare no exchange "gone".',
        'In: routing key "" on exchange "inner" of vhost "shop" is refused, since the exchange is internal.',
        'H: routing key "" on exchange "hashed" of vhost "shop" passes an exchange that cannot be simulated.',
    ]


def test_every_vhost_with_the_exchange_counts(topology):
    with pytest.raises(AssertionError, match='vhost "other" reaches no queue'):
        assert_routed(topology, [event("A", "orders", "order.new")])


def test_no_classes_prove_nothing(topology):
    with pytest.raises(UsageError):
        assert_routed(topology, [])
