"""The rules of `retry`, `error_queue`, `unroutable`, `consume` and `publish`."""

import pytest

CRASH_SAFE = {"x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish"}


def vhost(queue, rest=""):
    return f"vhosts:\n  v:\n    queues:\n      q:\n        {queue}\n{rest}"


def test_the_generated_names_and_definitions(files):
    objects = files.objects(vhost("retry: [200ms, 90s, 120m]"))

    assert [name for name in objects if not name.startswith("binding")] == [
        *("vhost/v", "queue/q", "exchange/q.error", "queue/q.error"),
        *("exchange/q.dead", "exchange/q.dead.first", "exchange/q.resend"),
        *("queue/q.retry.1.200ms", "exchange/q.retry.1", "queue/q.retry.2.90s", "exchange/q.retry.2"),
        *("queue/q.retry.3.2h", "exchange/q.retry.3"),
    ]
    assert objects["queue/q"]["type"] == "quorum"
    assert objects["queue/q"]["arguments"] == {"x-dead-letter-exchange": "q.dead", **CRASH_SAFE}
    wait = {"x-message-ttl": 90_000, "x-dead-letter-exchange": "q.retry.2", "x-delivery-limit": 10**9}
    assert objects["queue/q.retry.2.90s"]["arguments"] == wait | CRASH_SAFE


def test_the_backoff_form_is_another_way_to_write_the_list(files):
    backoff = files.objects(vhost("retry: {attempts: 5, delay: 1s, multiplier: 2.5, max_delay: 10s}"))

    assert backoff == files.objects(vhost("retry: [1s, 2500ms, 6250ms, 10s]"))
    assert files.objects(vhost("retry: {attempts: 1, delay: 1s}")) == files.objects(
        vhost("error_queue: true")
    )


@pytest.mark.parametrize(
    ("other", "reason"),
    [
        ("type: stream", "never dead-letters"),
        ("arguments: {x-dead-letter-exchange: amq.direct}", "x-dead-letter-exchange"),
        ("arguments: {x-max-length: 5}", "when it is full"),
        ("error_queue: false", "needs the error queue"),
    ],
)
def test_what_a_ladder_cannot_stand_beside(files, other, reason):
    error = files.error(vhost(f"retry: [1s]\n        {other}"))

    assert (error.rule, error.line, reason in error.message) == ("invalid-retry", 5, True)


def test_drop_head_gives_up_at_least_once(files):
    queue = files.queue("{retry: [1s], arguments: {x-max-length: 5, x-overflow: drop-head}}")

    assert queue["arguments"] == {
        "x-max-length": 5,
        "x-overflow": "drop-head",
        "x-dead-letter-exchange": "q.dead",
    }


def test_a_generated_name_that_collides_or_is_too_long_is_an_error_at_the_shorthand(files):
    collision = files.error(vhost("retry: [1s]", "      q.error: {}"))
    too_long = files.error(vhost("retry: [1s]").replace("q:", f"{'q' * 250}:"))

    assert [(error.rule, error.line) for error in (collision, too_long)] == [
        ("name-collision", 5),
        ("invalid-name", 5),
    ]


def test_via_policy_outranks_and_carries_the_policy_that_would_win(files):
    policies = """
    policies:
      low: {pattern: '^q$', definition: {expires: 1h}}
      high: {pattern: '^q$', priority: 7, definition: {message-ttl: 1s}}
      skipped: {pattern: '^q$', priority: 9, definition: {max-age: 1D}}"""

    objects = files.objects(vhost("{retry: [1s], type: classic, dead_letter_via: policy}", policies))

    assert objects["queue/q"]["arguments"] == {}
    assert objects["policy/rabbit-setup.dead-letter.q"] == {
        "pattern": "^q$",
        "apply_to": "queues",
        "priority": 8,
        "definition": {"message-ttl": 1000, "dead-letter-exchange": "q.dead"},
    }


def test_unroutable_reaches_declared_policies_unless_they_set_their_own(files):
    objects = files.objects("""
        vhosts:
          v:
            unroutable: {except: [inner*]}
            exchanges: {inner: ~, outer: ~}
            policies:
              any: {pattern: outer, definition: {federation-upstream-set: all}}
              own: {pattern: x, definition: {alternate-exchange: outer}}
              queues: {pattern: y, apply_to: queues, definition: {max-length: 1}}
              excepted: {pattern: inner, definition: {federation-upstream-set: all}}
    """)

    names = ("any", "own", "queues", "excepted")
    alternates = [objects[f"policy/{name}"]["definition"].get("alternate-exchange") for name in names]
    assert alternates == ["unroutable", "outer", None, None]
    assert objects["policy/rabbit-setup.unroutable"]["pattern"] == r"^(?!amq\.|(unroutable|inner.*)$)."


def test_consume_and_publish_compile_to_exact_patterns(files):
    text = """
        users: {u: ~}
        vhosts:
          v:
            exchanges: {"a+b": ~}
            queues: {q: {retry: [1s]}, "p[1]": ~}
            permissions:
              u: {consume: [q, "p[1]"], publish: a+b}
    """

    assert files.objects(text)["permission/u"] == {
        "configure": "^$",
        "write": r"^(a\+b|q\.resend)$",
        "read": r"^(p\[1\]|q)$",
    }
    assert "not both" in files.error(text.replace("publish:", "write:")).message
