"""Each way of failing to reach a broker has its own plain message."""

import socket

import httpx
import pytest
import respx
import trustme

from rabbit_setup import Broker, BrokerError, Publisher, Worker, load
from rabbit_setup._kinds.base import Request
from rabbit_setup._management.client import ApiClient
from rabbit_setup._management.target import resolve
from rabbit_setup._model.connection import ConnectionSettings
from rabbit_setup._model.secret import Secret
from rabbit_setup._sandbox.sandbox import free_ports
from tests.support.project import Project, command


@pytest.fixture
def closed_port():
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        yield reserved.getsockname()[1]


def test_wrong_port_password_prefix_and_scheme(project, closed_port):
    node = project.broker.node
    untagged = project.write().apply() and project.login("")
    wrong = {
        f"http://127.0.0.1:{closed_port}": "Cannot connect",
        f"http://127.0.0.1:{node.amqp_port}": "may be the AMQP port",
        f"http://guest:hunter2@127.0.0.1:{node.http_port}": 'refused the login of "guest"',
        f"http://{untagged}:pw@127.0.0.1:{node.http_port}": "management tag",
        f"http://127.0.0.1:{node.http_port}/mq": "path prefix",
        f"https://127.0.0.1:{node.http_port}": "does not speak TLS",
    }
    for url, message in wrong.items():
        result = command("plan", project.path, "--url", url)
        assert (result.code, message in result.err, "hunter2" in result.text) == (1, True, False), result.text


@pytest.mark.parametrize(
    "url",
    [
        "amqp://u:hunter2@127.0.0.1:9",
        "u:hunter2@127.0.0.1:9",
        "http://u:hunter2/x@127.0.0.1:9",
        "http://u:1#hunter2@127.0.0.1:9",
    ],
)
def test_a_malformed_url_is_not_repeated(project, url):
    result = command("plan", project.write().path, "--url", url)

    assert (result.code, "hunter2" in result.text) == (64, False)


def test_flags_and_variables_replace_parts_of_the_files_connection(project, closed_port, monkeypatch):
    project.write(
        {"connections": {"default": {"host": "127.0.0.1", "port": closed_port, "password": "${UNSET}"}}}
    )
    port = ["--port", project.broker.node.http_port]

    assert "needs UNSET" in command("plan", project.path, *port).err
    assert command("plan", project.path, *port, "-u", "guest", "-p", "guest").code == 0
    monkeypatch.setenv("RABBIT_SETUP_PASSWORD", "guest")
    assert command("plan", project.path, *port).code == 0
    monkeypatch.setenv("RABBIT_SETUP_URL", project.broker.url)
    assert command("plan", project.path).code == 0


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    for name, identity in (("server", "127.0.0.1"), ("client", "deploy")):
        issued = authority.issue_cert(identity)
        issued.cert_chain_pems[0].write_to_path(folder / f"{name}.pem")
        issued.private_key_pem.write_to_path(folder / f"{name}.key")
    return folder


def test_https_and_amqps_with_a_private_ca_client_certificates_and_a_prefix(
    start_broker, certificates, unique, tmp_path
):
    ports = free_ports()
    https, amqps = next(ports), next(ports)
    options = {"cacertfile": "ca.pem", "certfile": "server.pem", "keyfile": "server.key"}
    lines = [f"{key} = {certificates / name}" for key, name in options.items()]
    lines += ["verify = verify_peer", "fail_if_no_peer_cert = true"]
    config = [f"{group}.{line}" for group in ("ssl_options", "management.ssl") for line in lines]
    config += [
        f"listeners.ssl.1 = 127.0.0.1:{amqps}",
        "management.ssl.ip = 127.0.0.1",
        f"management.ssl.port = {https}",
    ]
    broker = start_broker(
        f"tls-{unique}", config="\n".join([*config, "management.path_prefix = /mq"]), prefix="/mq"
    )
    tls = {
        "ca_file": certificates / "ca.pem",
        "cert_file": certificates / "client.pem",
        "key_file": certificates / "client.key",
    }
    url = f"https://127.0.0.1:{https}/mq"
    try:
        project = Project(certificates, broker, unique)
        root = {"connections": {"default": {"url": url, **{key: path.name for key, path in tls.items()}}}}
        assert command("apply", project.write(root, queues={"q": {}}).path, "--yes").code == 0
        amqp_url = f"amqps://guest:guest@127.0.0.1:{amqps}/{unique}"
        with Publisher(amqp_url, **tls) as publisher:
            publisher.publish("", "q", b"over TLS")

        project.write(root, queues={"q": {"type": "classic", "error_queue": True}})
        with Broker(url, **tls) as secured:
            secured.apply(secured.plan(load(project.path)), allow=["moves-messages"])
        bodies = []
        Worker(amqp_url, "q", lambda message: bodies.append(message.body), max_messages=1, **tls).run()
        assert (bodies, project.names("queues")) == ([b"over TLS"], {"q", "q.error"})

        faults = {
            "For a private CA, give ca_file": (url, {}),
            "certificate|cert_file": (url, {"ca_file": tls["ca_file"]}),
            "Use the name in the certificate": (url.replace("127.0.0.1", "localhost"), tls),
            "does not match its key": (url, tls | {"key_file": certificates / "server.key"}),
            "holds no readable certificate": (url, tls | {"ca_file": project.path}),
            "There is no certificate": (url, tls | {"ca_file": tmp_path / "missing.pem"}),
            "path prefix": (url.removesuffix("/mq"), tls),
        }
        for message, (address, given) in faults.items():
            with pytest.raises(BrokerError, match=message), Broker(address, **given) as wrong:
                wrong.plan(load(project.path))
    finally:
        broker.sandbox.down()


MOCK = "http://127.0.0.1:9"


def mocked_client(**overrides):
    return ApiClient(resolve(ConnectionSettings(), {"url": MOCK, **overrides}))


@respx.mock
def test_a_token_is_sent_as_a_bearer():
    route = respx.get(f"{MOCK}/api/whoami").respond(json={})

    mocked_client(token="abc.def\n").get("whoami")

    assert route.calls.last.request.headers["Authorization"] == "Bearer abc.def"


def test_a_real_broker_refuses_a_bad_token_plainly(project):
    assert "Check the token" in project.write().run("plan", "--token", "not-a-token").err


@respx.mock
@pytest.mark.parametrize(
    ("reason", "shown"),
    [
        (["invalid_regexp", [40, 97], [[109, 105, 115, 115], 2]], "invalid_regexp (a miss"),
        ("&quot;x&quot; &lt; 1", '"x" < 1'),
        ("bad hunter2 \x1bc", "bad *** \\x1bc"),
        ('unable to parse <<"amqp://u:hun"\n"ter2@h">>', "unable to parse ***"),
    ],
)
def test_odd_reasons_are_readable_and_hold_no_secret(reason, shown):
    respx.put(f"{MOCK}/api/users/u").respond(400, json={"error": "bad_request", "reason": reason})

    with pytest.raises(BrokerError) as caught:
        mocked_client().send(Request("PUT", ("users", "u"), {"password": Secret("hunter2")}))

    assert shown in str(caught.value)


@respx.mock
@pytest.mark.parametrize(
    "reply", [httpx.Response(200, json={}), httpx.Response(200, json=[1]), httpx.Response(204)]
)
def test_an_answer_that_is_no_list_is_never_an_empty_one(reply):
    respx.get(f"{MOCK}/api/queues").mock(return_value=reply)

    with pytest.raises(BrokerError, match="not RabbitMQ's management API"):
        mocked_client().rows("queues")


@respx.mock
def test_a_newer_brokers_404_for_a_forbidden_vhost_is_not_taken_for_done():
    respx.delete(f"{MOCK}/api/queues/v/q").respond(404, json={"error": "not_found", "reason": "Not Found"})

    with pytest.raises(BrokerError, match="no permission"):
        mocked_client().send(Request("DELETE", ("queues", "v", "q")))


@respx.mock
@pytest.mark.parametrize("name", [".", "..", ""])
def test_a_name_that_would_reach_the_parent_is_never_sent(name):
    with pytest.raises(BrokerError, match="No URL"):
        mocked_client().send(Request("DELETE", ("queues", "v", name)))
