"""A secret stands only where secrets belong."""

import base64
import json
import random
from pathlib import Path
from urllib.parse import quote

import pytest
import yaml

from rabbit_setup._files.schema_check import topology_shape
from tests.support.project import command

MARK = "zq7marked"
SECRET = f'{MARK}/é "&{MARK}'
ENVIRONMENT = {
    "BILLING_PASSWORD": SECRET,
    "INNOCENT": f"{MARK}-used",
    "COPY": f"is {MARK}-used",
    "DATABASE": f"postgres://app:{MARK}@db/app",
    "RABBIT_SETUP_FROM_URL": f"http://admin:{MARK}-own@127.0.0.1:15001",
    "OWN": f"{MARK}-own",
}
TEXTS = [
    *(f"${{{name}}}" for name in ENVIRONMENT),
    "a-${BILLING_PASSWORD:-orders}",
    "${alias}",
    "amqp://${BILLING_PASSWORD}@/v",
    "amqp://u:p@/${INNOCENT}",
    "at amqp://u:${INNOCENT}@/v",
    "amqp:///v?x=${DATABASE}",
]
COMMANDS = [
    "lint --format json",
    "lint",
    "plan --against old.yml --full",
    "plan --against old.yml --format json",
    "plan --against old.yml --format markdown",
    "graph",
    "generate prometheus",
]


def places(shape, text):
    """Each smallest value of this shape that holds the text once, as a value or as a name."""
    if shape.get("x-read") or not {"properties", "additionalProperties", "items"} & shape.keys():
        yield text
    if shape.get("x-read", "").endswith(("arguments", "definition", "parameter", "table")):
        yield from ({"x-a": text}, {text: 1}, {"x-a": [{"b": text}]}, {"uri": text}, {"x-message-ttl": text})
    for key, inner in shape.get("properties", {}).items():
        needed = dict.fromkeys(shape.get("required", ()), "n")
        yield from (needed | {key: value} for value in places(inner, text))
    if isinstance(inner := shape.get("additionalProperties"), dict):
        yield {text: None}
        yield from ({"n": value} for value in places(inner, text))
    if "items" in shape:
        yield from ([value] for value in places(shape["items"], text))


def documents(seed):
    """One for every place. The users come last, so `INNOCENT` is met before it is known for a password."""
    choice = random.Random(seed).choice
    for place in places(topology_shape(), "HERE"):
        document = json.loads(json.dumps(place).replace("HERE", choice(TEXTS)))
        for key, more in (
            ("variables", {"alias": "${INNOCENT}"}),
            ("users", {"z": {"password": "${INNOCENT}"}}),
        ):
            if isinstance(document.setdefault(key, {}), dict):
                document[key] |= more
        yield document


def assert_clean(text, document):
    forms = [base64.b64encode(b"x" * shift + MARK.encode()).decode()[4:-4] for shift in range(3)]
    for form in (MARK, quote(MARK), MARK.encode().hex(), *forms):
        assert form.lower() not in text.lower(), document


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name, value in ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    Path("old.yml").write_text("vhosts: {n: }")
    return tmp_path


def write(document):
    Path("rabbit-setup.yml").write_text(yaml.safe_dump(document, sort_keys=False))


def test_no_output_holds_a_secret_from_any_place_of_the_schema(folder, monkeypatch):
    from rabbit_setup import TopologyError, load

    choice, loaded, refused = random.Random(1).choice, 0, 0
    for number, document in enumerate(documents(1)):
        write(document)
        try:
            declared = load()._declared
        except TopologyError as error:
            refused += any(found.rule == "misplaced-secret" for found in error.diagnostics)
            assert_clean(repr(error.diagnostics), document)
            lines = [choice(COMMANDS)] if number % 10 == 0 else []
        else:
            loaded += 1
            assert_clean(repr((declared.resources, declared.connections)), document)
            lines = [COMMANDS[2], choice(COMMANDS)]
        for line in lines:
            assert_clean(command(*line.split()).text, document)
    assert loaded > 3
    assert refused > 100


def test_no_secret_reaches_a_record_a_saved_plan_or_the_broker(folder, project):
    users = {project.vhost: {"password": "${INNOCENT}"}}
    shape, choice = topology_shape()["properties"]["vhosts"]["additionalProperties"], random.Random(2)
    bodies = [body for body in places(shape, "HERE") if not {"name", "parameters"} & body.keys()]
    sample = [
        json.loads(json.dumps(b).replace("HERE", choice.choice(TEXTS))) for b in choice.sample(bodies, 25)
    ]
    for body in [*sample, {"queues": {"fine": None}}]:
        project.write({"variables": {"alias": "${INNOCENT}"}, "users": users}, **body)
        assert_clean(project.run("plan", "--out", "plan.json").text, body)
        assert_clean(project.run("apply", "--yes", "--format", "json").text, body)
    assert "fine" in project.names("queues")
    assert_clean(Path("plan.json").read_text() + json.dumps(project.broker.get("definitions")), "the end")
    project.broker.delete("users", project.vhost)


@pytest.mark.parametrize(
    ("name", "is_refused"),
    [
        *(
            (name, True)
            for name in ("PGPASSWORD", "DB_PASS_PROD", "api_key", "GITHUB_TOKEN", "RABBIT_SETUP_URL")
        ),
        *((name, False) for name in ("ROUTING_KEY", "PASSWORD_RESET_ROUTING_KEY", "TOKEN_QUEUE", "BYPASS")),
    ],
)
def test_a_name_decides_even_where_the_variable_is_unset(folder, name, is_refused):
    write({"vhosts": {"v": {"description": f"${{{name}:-x}}"}}})
    assert ("misplaced-secret" in command("lint").text) == is_refused


def test_a_stage_beside_a_password_and_a_short_password_are_no_secrets(folder):
    users = {"a": {"password": "${STAGE}-${BILLING_PASSWORD}"}, "b": {"password": "prod"}}
    write({"users": users, "vhosts": {"${STAGE}": None}})
    assert command("graph", "--var", "STAGE=prod").code == 0


def test_a_login_from_a_flag_is_a_secret_too(folder):
    write({"vhosts": {"v": {"description": "${X}"}}})
    result = command(
        "plan", "--url", "http://127.0.0.1:15001", "-p", f"{MARK}-flag", "--var", f"X={MARK}-flag"
    )
    assert "The variable X holds the login" in result.err
    assert MARK not in result.text
