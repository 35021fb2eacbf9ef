"""`errors discard` and `replay` need evidence that a named queue holds dead letters."""

import pika
import pytest

from tests.support.messaging import bodies, failed

TOPOLOGY = """
    exchanges: {dead: {type: direct}, shards: {type: x-consistent-hash}}
    queue_defaults: {type: classic}
    queues:
      jobs: {}
      delayed: {}
      delay: {arguments: {x-message-ttl: 1h, x-dead-letter-exchange: "", x-dead-letter-routing-key: delayed}}
      perishable: {arguments: {x-message-ttl: 1h, x-dead-letter-exchange: dead}}
      perishable.dlq: {bindings: [{exchange: dead, routing_key: perishable}]}
      bystander: {bindings: [{exchange: dead, routing_key: other}]}
      retried: {arguments: {x-dead-letter-exchange: "", x-dead-letter-routing-key: wait}}
      wait: {arguments: {x-message-ttl: 1h, x-dead-letter-exchange: "", x-dead-letter-routing-key: retried}}
      sharded: {arguments: {x-dead-letter-exchange: shards}}
      graveyard: {bindings: [{exchange: shards, routing_key: 1}]}
"""
DOUBTS = {
    "jobs": "nothing dead-letters into it",
    "bystander": "nothing dead-letters into it",
    "delayed": "has a TTL as a wait queue does",
    "perishable": 'go on to "perishable.dlq"',
    "wait": 'go on to "retried"',
}


def test_work_that_has_not_failed_goes_only_on_the_users_word(broker, make_project):
    project = make_project(broker, TOPOLOGY)
    project.send("", [(name, b"1", None) for name in DOUBTS])
    project.send("", [(name, b"1", failed("gone", "KeyError")) for name in ("perishable.dlq", "graveyard")])
    for name, doubt in DOUBTS.items():
        for action in ("discard --yes", "discard --dry-run", "replay --yes"):
            result = project.cli(f"errors {action} --queue {name}")
            assert (result.code, doubt in result.err, "--any-queue" in result.err) == (1, True, True), name
        assert "marks messages as redelivered" in project.cli(f"errors list --queue {name}").err
        assert "1 parked message" in project.cli(f"errors list --work-queue --queue {name}").out
        project.await_ready(name, 1)

    for words in ("jobs --any-queue", "perishable.dlq", "graveyard"):
        assert project.cli(f"errors discard --yes --queue {words}").code == 0
        assert project.counts(words.split()[0]) == (0, 0)


def test_a_refusal_marks_no_message_as_redelivered(broker, make_project):
    project = make_project(broker, "queues: {aside: {type: classic}, work: {type: classic}}")
    project.send("", [("aside", b"1", failed("work", "KeyError"))])
    for action in ("discard --yes", "replay --yes", "replay --dry-run", "list"):
        assert project.cli(f"errors {action} --queue aside").code == 1
    assert [method.redelivered for method, _, _ in project.take("aside")] == [False]

    project.send("", [("aside", b"1", failed("work", "KeyError"))])
    for action in ("list", "show", "export"):
        assert "KeyError" in project.cli(f"errors {action} --queue aside --any-queue").out
    assert project.cli("errors replay --queue aside --any-queue").code == 0
    assert bodies(project.take("work")) == [b"1"]


def test_a_replay_never_goes_into_a_queue_that_can_expire(broker, make_project):
    onward = 'x-message-ttl: 1m, x-dead-letter-exchange: "", x-dead-letter-routing-key: work'
    project = make_project(
        broker,
        f"""
        queue_defaults: {{type: classic}}
        queues:
          error: {{}}
          work: {{}}
          fleeting: {{arguments: {{x-expires: 1h}}}}
          wait: {{arguments: {{x-expires: 1h, {onward}}}}}
        """,
    )
    project.send("", [("error", b"1", failed("wait", "KeyError"))])
    for to, reason in (
        ("", "Replayed 0 of 1"),
        ("--to wait", "can expire"),
        ("--to fleeting", "expires could drop"),
    ):
        result = project.cli(f"errors replay --yes --queue error {to}")
        assert (result.code, reason in result.text) == (1, True), result.text
        project.await_ready("error", 1)
    assert project.cli("errors replay --yes --queue error --to work").code == 0
    assert [project.ready(queue) for queue in ("wait", "fleeting", "work")] == [0, 0, 1]


@pytest.mark.parametrize(
    ("settings", "preview"),
    [
        ("type: classic", "discard 3 of 5"),
        ("type: quorum, arguments: {x-delivery-limit: 20}", "up to 5 of 5"),
    ],
)
def test_discard_leaves_what_has_no_sign_of_failure(broker, make_project, settings, preview):
    project = make_project(broker, f"queues: {{error: {{{settings}}}, work: {{type: classic}}}}")
    death = {"queue": "work", "reason": "rejected", "count": 1, "exchange": "", "routing-keys": ["work"]}
    messages = {
        b"new": None,
        b"ours": failed("work", "KeyError"),
        b"on its next try": failed("error", "KeyError"),
        b"moved": pika.BasicProperties(headers={"rabbit-setup-deaths": [death]}),
        b"spring": pika.BasicProperties(headers={"x-exception-stacktrace": "java.io.IOException: no"}),
    }
    project.send("", [("error", *message) for message in messages.items()])
    assert preview in project.cli("errors discard --dry-run --queue error").out

    result = project.cli("errors discard --yes --queue error")
    assert (result.code, "Discarded 3 of 5" in result.out, "Left 2 with no" in result.out) == (3, True, True)
    assert bodies(project.take("error")) == [b"new", b"on its next try"]

    project.send("", [("error", b"new", None)])
    assert project.cli("errors discard --yes --queue error --any-queue").code == 0
    assert project.counts("error") == (0, 0)


def test_a_frameworks_error_queue_that_cannot_be_looked_at_is_replayed(broker, make_project):
    error = "{type: quorum, arguments: {x-delivery-limit: 20}}"
    project = make_project(broker, f"queues: {{error: {error}, work: {{type: classic}}}}")
    project.send("", [("error", b"1", pika.BasicProperties(headers={"NServiceBus.FailedQ": "work"}))])
    assert project.cli("errors replay --yes --queue error").code == 0
    assert bodies(project.take("work")) == [b"1"]
