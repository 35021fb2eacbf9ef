"""The configuration of Symfony Messenger and of RabbitMqBundle."""

from pathlib import Path

import pytest
import yaml

from tests.support.php import Messenger, dsn
from tests.support.project import command

FIXTURES = Path(__file__).parent / "fixtures"
MESSENGER, APP = {"framework": "symfony-messenger"}, {"declared_by": "app"}
HIDDEN = "%env(MESSENGER_TRANSPORT_DSN)%"


def messenger_yaml(transports, **settings):
    return yaml.safe_dump({"framework": {"messenger": {"transports": transports, **settings}}})


@pytest.fixture
def converted(write):
    def run(transports, *flags, rest=""):
        return command("convert", write("messenger.yaml", messenger_yaml(transports) + rest), *flags)

    return run


def queue_names(result):
    return {(vhost, queue) for vhost, body in result.tree["vhosts"].items() for queue in body["queues"]}


def test_amqp_transports_convert_and_the_rest_is_passed_over_quietly():
    result = command("convert", FIXTURES / "messenger.yaml", "--with-secrets")
    assert (result.err, "hunter2" in result.out) == ("", False)
    assert result.tree["vhosts"]["shop"] == {
        "exchanges": {
            "delays": {**APP, "type": "direct"},
            "failed": {**APP, "type": "fanout"},
            "orders": {**APP, "type": "topic"},
        },
        "queues": {
            "failed": {**MESSENGER, "bindings": [{"exchange": "failed"}]},
            "orders": {
                **MESSENGER,
                "error_queue": "failed",
                "arguments": {"x-max-priority": 5},
                "bindings": [{"exchange": "orders", "routing_key": ["order.*", "refund.#"]}],
            },
        },
    }


@pytest.mark.parametrize(
    ("transport", "flags", "queue"),
    [
        (HIDDEN, [], ("/", "messages")),
        (HIDDEN, ["--vhost", "shop"], ("shop", "messages")),
        (HIDDEN, ["--var", "MESSENGER_TRANSPORT_DSN=amqp://u:hunter2@h/a%2Fb/c"], ("a/b", "c")),
        (f"{HIDDEN}/mail", [], ("/", "mail")),
        (f"{HIDDEN}/%%2f/mail", [], ("/", "mail")),
        ({"dsn": HIDDEN, "options": {"vhost": "shop", "password": "hunter2"}}, [], ("shop", "messages")),
        (
            "amqp://%env(U)%:%env(hunter2)%@%env(H)%:%env(P)%/%env(resolve:V)%/%app.q%",
            [],
            ("${V}", "${app_q}"),
        ),
        ("amqps://u:p%40hunter2@h/%2f/q?password=a@b/hunter2", [], ("/", "q")),
        ("amqp://h/v/%env(key:queue:json:NAMES)%", [], ("v", "${NAMES_json_queue_key}")),
    ],
)
def test_a_dsn_gives_the_vhost_and_the_name_and_never_its_login(converted, transport, flags, queue):
    result = converted({"async": transport}, *flags)
    assert queue_names(result) == {queue}
    assert "hunter2" not in result.text


def test_what_a_variable_hides_is_assumed_aloud(converted):
    result = converted(
        {
            "async": HIDDEN,
            "mail": "%env(MAIL_DSN)%",
            "cache": "%env(REDIS_DSN)%/cache",
            "failed": {"dsn": "%env(FAILED_DSN)%", "options": {"table_name": "failed"}},
        }
    )
    assert queue_names(result) == {("/", "messages"), ("/", "${MAIL_DSN_NAME}")}
    assert 'taken for RabbitMQ, with the vhost "/", and to end in "messages"' in result.err
    assert result.err.count("not those of RabbitMQ") == 2


def test_options_left_from_the_recipe_do_not_hide_the_only_transport(converted):
    result = converted({"async": {"dsn": HIDDEN, "options": {"use_notify": True}}})
    assert queue_names(result) == {("/", "messages")}
    assert '"use_notify" is left out' in result.err


@pytest.mark.parametrize("password", ["a/hunter2", "a?hunter2", "1/hunter2", "a@b/hunter2", "a#hunter2"])
def test_a_password_that_breaks_the_dsn_does_not_become_a_name(converted, password):
    result = converted({"async": f"amqp://u:{password}@h/v/q"})
    assert (result.code, "hunter2" in result.text) == (1, False)
    assert "Percent-encode" in result.err


def test_parameters_constants_and_the_production_section(converted):
    rest = """
parameters: {dsn: "amqp://h/%vhost%", vhost: shop, env(TTL): "5000", ttl: "%env(int:TTL)%"}
when@dev: {framework: {messenger: {transports: {async: "sync://"}}}}
when@prod:
  framework:
    messenger:
      transports:
        async:
          retry_strategy: {max_retries: 0}
          options:
            queues:
              !php/const App\\Queue::MAIL : {arguments: {x-message-ttl: "%ttl%"}}
"""
    result = converted({"async": {"dsn": "%dsn%", "options": {"queues": {"dev": None}}}}, rest=rest)
    assert result.tree["vhosts"]["shop"]["queues"] == {
        "${Queue_MAIL}": {
            **MESSENGER,
            "framework_retries": False,
            "arguments": {"x-message-ttl": "${TTL:-5000}"},
            "bindings": [{"exchange": "messages"}],
        }
    }
    assert "when@dev is passed over" in result.err
    assert "warning" not in result.err


@pytest.mark.parametrize(
    "parameters", [{"p0": "%p0%"}, {f"p{n}": f"%p{n + 1}%" * 9 for n in range(20)} | {"p20": "x" * 9999}]
)
def test_parameters_without_end_are_refused(converted, parameters):
    result = converted({"async": "%p0%"}, rest=yaml.safe_dump({"parameters": parameters}))
    assert (result.code, "refers to itself" in result.err) == (1, True)


def test_options_of_later_versions(converted):
    bindings = {"events": {"binding_keys": ["a.*"]}}
    result = converted(
        {
            "out": {"dsn": "amqp://h/v/events", "options": {"queues": False}},
            "on": {"dsn": "amqp://h/v/on", "options": {"queues": [], "exchange": {"bindings": bindings}}},
            "plain": {"dsn": "amqp://h/v/plain", "options": {"exchange": {"name": ""}}},
        }
    )
    vhost = result.tree["vhosts"]["v"]
    assert vhost["queues"] == {"plain": MESSENGER}
    assert vhost["exchanges"].keys() == {"events", "on", "delays"}
    assert vhost["exchanges"]["on"]["bindings"] == [{"exchange": "events", "routing_key": "a.*"}]


def test_the_bundle():
    result = command("convert", FIXTURES / "old_sound_rabbit_mq.yaml")
    assert "hunter2" not in result.text
    (warning,) = result.err.splitlines()
    assert "only PHP can name them" in warning
    shop = result.tree["vhosts"]["shop"]
    assert shop["exchanges"].keys() == {"uploads", "mail", "logs", "random_int"}
    assert shop["exchanges"]["logs"]["bindings"] == [{"exchange": "uploads", "routing_key": "#"}]
    sent = {"label": "7", "x-message-ttl": 20000}
    assert shop["queues"] == {
        "resize": {
            **APP,
            "arguments": {"label": "7", "x-message-ttl": "20s"},
            "bindings": [{"exchange": "uploads", "routing_key": ["jpg", "png"], "arguments": sent}],
        },
        "welcome": {**APP, "bindings": [{"exchange": "mail"}]},
        "random_int-queue": {**APP, "bindings": [{"exchange": "random_int"}]},
    }
    assert result.tree["vhosts"]["reports"] == {"queues": {"totals": {**APP, "durable": False}}}


@pytest.mark.parametrize(
    ("name", "right", "wrong"),
    [
        ("messenger.yaml", "transport: failed", "transport: faild"),
        ("old_sound_rabbit_mq.yaml", "connection: reports", "connection: report"),
    ],
)
def test_a_misspelt_reference_is_reported(write, name, right, wrong):
    result = command("convert", write(name, (FIXTURES / name).read_text().replace(right, wrong)))
    assert f'Did you mean "{right.split()[1]}"' in result.err


def real_transports(project):
    query = "exchange[type]=topic&queues[q][binding_keys][1]=b.%23&queues[q][arguments][x-max-length]=9"
    options = {
        "renamed": {"exchange": {"name": "other", "type": "direct"}, "delay": {"exchange_name": "later"}},
        "keys": {
            "exchange": {"type": "topic", "arguments": {"alternate-exchange": "failed"}},
            "queues": {
                "one": {"binding_keys": ["a.*", "é"], "arguments": {"x-message-ttl": "60000"}},
                "two": {"binding_keys": [], "arguments": {"x-queue-type": "quorum", "x-delivery-limit": 3}},
                "three": None,
            },
        },
        "headers": {
            "exchange": {"type": "headers", "flags": 18},
            "queues": {"eu": {"flags": 18, "binding_arguments": {"x-match": "all", "zone": "eu", "n": 1}}},
        },
        "sender": {"queues": []},
    }
    return {
        "plain": {"dsn": dsn(project)},
        "failed": {"dsn": dsn(project, "failed")},
        "query": {
            "dsn": f"{dsn(project, 'query')}?{query}",
            "options": {"exchange": {"type": "direct"}, "queues": {"q": {"binding_keys": ["a", "lost"]}}},
        },
        **{name: {"dsn": dsn(project, name), "options": each} for name, each in options.items()},
    }


@pytest.mark.parametrize("first", ["messenger", "apply"])
def test_the_result_is_what_the_real_messenger_declares(project, write, tmp_path, first):
    transports = real_transports(project)
    source = write("messenger.yaml", messenger_yaml(transports, failure_transport="failed"))
    result = command("convert", source, "-o", project.path, "--overwrite")
    assert (result.code, "warning" in result.err) == (0, False), result.err
    application = Messenger(tmp_path, transports, failure_transport="failed")

    def objects():
        return project.names("queues"), project.names("exchanges"), project.bindings()

    if first == "messenger":
        project.broker.put("vhosts", project.vhost)
        application.run("setup")
        assert project.changes() == {}
    else:
        project.apply()
        applied = objects()
        application.run("setup")
        assert (objects(), project.changes()) == (applied, {})
    assert project.names("queues") == {"messages", "failed", "q", "renamed", "one", "two", "three", "eu"}
