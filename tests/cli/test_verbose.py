import base64
import logging

import httpx
import typer

from rabbit_setup._cli import build_app
from tests.support.project import command, command_process

SECRET = "s3cr3t-mark"


def leaves(group, path=()):
    children = getattr(group, "commands", {})
    yield from () if children else [(path, group)]
    for name, child in children.items():
        yield from leaves(child, (*path, name))


def test_every_command_has_it_once_however_often_the_application_is_built():
    build_app()
    found = {
        path: sum("--verbose" in option.opts for option in leaf.params)
        for path, leaf in leaves(typer.main.get_command(build_app()))
    }

    assert {("lint",), ("scale",), ("errors", "list"), ("sandbox", "up")} <= found.keys()
    assert set(found.values()) == {1}


def test_a_retry_is_logged_and_the_logger_is_left_as_it_was(respx_mock):
    respx_mock.get(path="/api/overview").mock(side_effect=[httpx.Response(503), httpx.Response(401)])
    respx_mock.get(path="/api/whoami").respond(401)
    log = logging.getLogger("rabbit_setup")
    before = (log.level, list(log.handlers), log.propagate)

    result = command("export", "--url", "http://127.0.0.1:9", "--token", SECRET, "--verbose")

    assert "GET http://127.0.0.1:9/api/overview?disable_stats=true: 503 after" in result.err
    assert "Waiting 0.1 s to try again after HTTP 503" in result.err
    assert SECRET not in result.text
    assert (log.level, log.handlers, log.propagate) == before


def test_requests_go_to_standard_error_with_no_secret_and_no_body(project, tmp_path):
    vhost, node, login = project.vhost, project.broker.node, f"{project.vhost}-login"
    project.broker.put("users", login, body={"password": SECRET, "tags": "administrator"})
    project.url = f"http://{login}:{SECRET}@127.0.0.1:{node.http_port}"
    project.write({"users": {f"{vhost}-u": {"password": SECRET}}}, queues={"q": {"error_queue": True}})
    (tmp_path / "app.py").write_text("def handle(message): pass")
    amqp = ("--amqp-url", f"amqp://{login}:{SECRET}@127.0.0.1:{node.amqp_port}/{vhost}", "--verbose")

    applied = project.run("apply", "--yes", "--verbose")
    published = command("publish", "--exchange", "", "--routing-key", "q", SECRET, *amqp)
    worked = command_process("work", "app:handle", "--queue", "q", "--max-messages", 1, *amqp, cwd=tmp_path)
    loud, quiet = project.run("plan", "--verbose"), project.run("plan")

    assert f"PUT http://127.0.0.1:{node.http_port}/api/queues/{vhost}/q: 201" in applied.err
    assert "AMQP basic.publish of 1" in published.err
    assert [worked.err.count(line) for line in ('basic.consume "q"', "basic.ack of 1", "Consuming")] == [
        1
    ] * 3
    assert (loud.out, quiet.err) == (quiet.out, "")
    everything = applied.text + published.text + worked.out + worked.err + loud.text
    assert SECRET not in everything
    assert base64.b64encode(f"{login}:{SECRET}".encode()).decode() not in everything
