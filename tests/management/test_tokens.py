"""A login by OAuth 2 token, for which the broker has no user and no permission."""

import base64
import hmac
import json
import threading
import time
import uuid

import pytest

from tests.support.project import allow, command
from tests.support.transcripts import shown

KEY = "only the broker of this test trusts this key"
SCOPES = ["tag:administrator", "configure:*/*", "write:*/*", "read:*/*"]
TRACE_SCOPE = "read:*/amq.rabbitmq.trace/*"


def encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def token(seconds, scopes=(*SCOPES, TRACE_SCOPE)):
    header = {"alg": "HS256", "typ": "JWT", "kid": "test"}
    claims = {
        "sub": "pipeline",
        "aud": "rabbitmq",
        "exp": int(time.time()) + seconds,
        "scope": [f"rabbitmq.{scope}" for scope in scopes],
    }
    signed = ".".join(encoded(json.dumps(part).encode()) for part in (header, claims))
    return f"{signed}.{encoded(hmac.digest(KEY.encode(), signed.encode(), 'sha256'))}"


@pytest.fixture(scope="module")
def broker(start_broker):
    broker = start_broker(f"tokens-{uuid.uuid4().hex[:10]}")
    key = f'{{map, #{{<<"alg">> => <<"HS256">>, <<"kty">> => <<"MAC">>, <<"value">> => <<"{KEY}">>}}}}'
    settings = [
        'rabbitmq_auth_backend_oauth2, resource_server_id, <<"rabbitmq">>',
        f'rabbitmq_auth_backend_oauth2, key_config, [{{signing_keys, #{{<<"test">> => {key}}}}}]',
        "rabbit, auth_backends, [rabbit_auth_backend_internal, rabbit_auth_backend_oauth2]",
    ]
    broker.ctl("enable", "rabbitmq_auth_backend_oauth2", program="rabbitmq-plugins")
    broker.ctl("eval", ", ".join(f"application:set_env({setting})" for setting in settings) + ".")
    yield broker
    broker.sandbox.down()


def test_a_token_applies_and_moves_messages_until_it_expires(project, monkeypatch):
    project.url = f"http://127.0.0.1:{project.broker.node.http_port}"
    monkeypatch.setenv("RABBIT_SETUP_TOKEN", token(3600) + "\n")  # as read from a file
    project.write(permissions={"guest": dict.fromkeys(("configure", "write", "read"), ".*")}).apply()
    project.write(queues={"q": {"type": "classic"}}).apply()
    project.publish("", "q", [b"kept"])

    project.write(queues={"q": {"type": "quorum"}}).apply(*allow("moves-messages"))

    assert (project.queue("q")["type"], project.bodies("q")) == ("quorum", [b"kept"])

    # A scope with no routing key gives no access to a topic exchange, and the trace is one.
    monkeypatch.setenv("RABBIT_SETUP_TOKEN", token(3600, SCOPES))
    project.write(queues={"q": {"type": "quorum"}, "plain": {"type": "classic"}}).apply()
    project.publish("", "plain", [b"kept"])
    project.write(queues={"q": {"type": "quorum"}, "plain": {"type": "quorum"}})
    told = project.run("plan").text
    assert "is caught" not in told
    assert TRACE_SCOPE in told, told
    project.apply(*allow("moves-messages", "loses-messages"))
    assert (project.queue("plain")["type"], project.bodies("plain")) == ("quorum", [b"kept"])
    assert "Check the token" in project.refused("--token", token(-3600))


@pytest.fixture
def short_tokens(tmp_path):
    """A script that prints tokens with five seconds to live."""
    file, done = tmp_path / "token", threading.Event()

    def issue():
        (tmp_path / "next").write_text(token(5))
        (tmp_path / "next").replace(file)

    def keep_issuing():
        while not done.wait(0.25):
            issue()

    issue()
    issuer = threading.Thread(target=keep_issuing)
    issuer.start()
    script = tmp_path / "print-token.sh"
    script.write_text(f"#!/bin/sh\ncat '{file}'\n")
    script.chmod(0o755)
    yield script
    done.set()
    issuer.join()


def test_a_move_and_a_worker_outlive_their_tokens(project, short_tokens, monkeypatch):
    project.write(queues={"q": {"type": "quorum"}}).apply()
    project.publish("", "q", [b"kept"])
    project.url = f"http://127.0.0.1:{project.broker.node.http_port}"
    monkeypatch.chdir(short_tokens.parent)

    # Proving a quorum queue empty takes over ten seconds, all of them under one lock.
    result = project.write(queues={"q": {"type": "classic"}}).run(
        *shown("hosted", "--token-command"), "--verbose"
    )

    assert result.code == 0, result.text
    assert (project.queue("q")["type"], project.bodies("q")) == ("classic", [b"kept"])
    assert token(0).partition(".")[0] not in result.text
    monkeypatch.setenv("RABBIT_SETUP_TOKEN_COMMAND", "./print-token.sh")
    assert project.plan()["changes"] == []
    project.write(queues={"jobs": {"error_queue": True}}).apply()
    flags = ("--queue", "jobs", "--vhost", project.vhost, "--url", project.url, "--time-limit", "8s")
    worked = command("work", "builtins:repr", "--verbose", *flags)
    assert (worked.code, "sending a new token" in worked.err) == (0, True), worked.err
    assert "credential expired" not in worked.err
