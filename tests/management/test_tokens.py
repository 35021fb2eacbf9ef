"""A login by OAuth 2 token, for which the broker has no user and no permission."""

import base64
import hmac
import json
import time

import pytest

from tests.support.project import allow

KEY = "only the broker of this test trusts this key"
SCOPES = ["tag:administrator", "configure:*/*", "write:*/*", "read:*/*"]


def encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


def token(seconds):
    header = {"alg": "HS256", "typ": "JWT", "kid": "test"}
    claims = {
        "sub": "pipeline",
        "aud": "rabbitmq",
        "exp": int(time.time()) + seconds,
        "scope": [f"rabbitmq.{scope}" for scope in SCOPES],
    }
    signed = ".".join(encoded(json.dumps(part).encode()) for part in (header, claims))
    return f"{signed}.{encoded(hmac.digest(KEY.encode(), signed.encode(), 'sha256'))}"


@pytest.fixture
def broker(start_broker, unique):
    broker = start_broker(f"tokens-{unique}")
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
    assert "Check the token" in project.refused("--token", token(-3600))
