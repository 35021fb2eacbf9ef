"""Bindings on the exchange types that have rules of their own."""

import pytest

from tests.support.project import Project, allow

INTERRUPTS = allow("interrupts-publishers")


def ring(project, weight, exchange=None, **queue):
    def bound(key):
        return {"bindings": [{"exchange": "ring", "routing_key": key}]}

    queues = {"a": bound("1"), "b": {**bound(weight), **queue}}
    return project.write(
        owns="all", exchanges={"ring": {"type": "x-consistent-hash", **(exchange or {})}}, queues=queues
    )


def share_of_b(project):
    with project.broker.channel(project.vhost) as channel:
        for key in range(200):
            channel.basic_publish("ring", str(key), b"m", mandatory=True)
    counts = [len(project.bodies(name)) if project.queue(name) else 0 for name in "ab"]
    assert sum(counts) == 200
    return counts[1] / 200


@pytest.mark.parametrize("flags", [[], ["--prune"]])
def test_a_new_weight_is_in_force(each_project, flags):
    ring(each_project, "1").apply()

    assert "keys move between the queues" in ring(each_project, "9").refused(*flags)
    each_project.apply(*flags, *INTERRUPTS)

    assert 0.8 < share_of_b(each_project) < 1


def test_removing_a_second_weight_leaves_the_queue_on_the_ring(project):
    ring(project, "9").apply()
    project.broker.post("bindings", project.vhost, "e", "ring", "q", "b", body={"routing_key": "2"})

    project.apply(*INTERRUPTS)

    assert 0.8 < share_of_b(project) < 1


def test_an_auto_delete_ring_outlives_the_new_weight_of_its_only_queue(project):
    for weight in "12":
        exchanges = {"ring": {"type": "x-consistent-hash", "auto_delete": True}}
        queues = {"b": {"bindings": [{"exchange": "ring", "routing_key": weight}]}}
        project.write(exchanges=exchanges, queues=queues).apply(*INTERRUPTS)

    assert share_of_b(project) == 1


def test_a_replaced_queue_returns_to_the_ring_with_its_new_weight(project):
    ring(project, "1").apply()

    text = ring(project, "9", type="quorum").apply(*INTERRUPTS, *allow("moves-messages")).out

    assert "keys move" in text
    assert 0.8 < share_of_b(project) < 1


def test_a_queue_on_a_local_random_exchange_is_refused_before_any_write(project):
    def write(**queue):
        queues = {"q": {"bindings": [{"exchange": "x"}], **queue}}
        return project.write(exchanges={"x": {"type": "x-local-random"}}, queues=queues)

    write().apply()

    assert "takes only classic queues" in write(arguments={"x-team": "a"}).refused(*allow("moves-messages"))


def test_a_new_jms_selector_is_in_force(own_broker, vhost, tmp_path):
    own_broker.ctl("enable", "rabbitmq_jms_topic_exchange", program="rabbitmq-plugins")
    project = Project(tmp_path, own_broker, vhost)
    for selector in ("false.", "true."):
        bindings = [{"exchange": "x", "routing_key": "k", "arguments": {"rjms_erlang_selector": selector}}]
        project.write(
            owns="all", exchanges={"x": {"type": "x-jms-topic"}}, queues={"q": {"bindings": bindings}}
        )
        project.apply("--prune", *INTERRUPTS)

    project.publish("x", "k", [b"m"])

    assert project.bodies("q") == [b"m"]
