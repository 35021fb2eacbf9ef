"""The variables, addresses and files that a scope lets a team's files use."""

import json
import subprocess
from pathlib import Path
from unittest.mock import Mock

import pytest

import rabbit_setup
from tests.support.project import command

NOWHERE = "http://127.0.0.1:15001"
SCOPED = ("--scope", "scope.yml")


@pytest.fixture(autouse=True)
def repository(tmp_path, monkeypatch):
    (tmp_path / "repo/team").mkdir(parents=True)
    (tmp_path / "outside.yml").write_text("private-line: [")
    (tmp_path / "folder").mkdir()
    (tmp_path / "folder/a.yml").write_text("private-line: [")
    monkeypatch.chdir(tmp_path / "repo")
    monkeypatch.setenv("THEIRS", "private-value")
    git("init")
    scope()
    Path("old.yml").write_text("vhosts: {v: }")


def git(*arguments):
    subprocess.run(["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *arguments], check=True)


def scope(more=""):
    Path("scope.yml").write_text(f"users: [u]\nvhosts: {{v: all, 't*': all}}\n{more}")


def team(text):
    Path("team/a.yml").write_text(text)


@pytest.mark.parametrize(
    ("text", "cure"),
    [
        ("vhosts: {v: {description: '${THEIRS:-x}'}}", "variables: ['THEIR?']"),
        ("users: {u: {password: '${UNSET}'}}", "variables: [UNSET]"),
        ("users: {u: {password_file: ../../outside.yml}}", "files: [../outside.yml]"),
        ("connections: {default: {ca_file: ca.pem}}", "files: ['team/*.pem']"),
        (f"connections: {{default: {{url: '{NOWHERE}/x'}}}}", f"addresses: ['{NOWHERE}/']"),
        ("connections: {default: {port: 15002}}", "addresses: ['http://127.0.0.1:*']"),
        (
            "connections: {default: {amqp_url: 'amqp://u@127.0.0.1:15003'}}",
            "addresses: ['amqp://127.0.0.1:15003']",
        ),
    ],
)
def test_each_use_is_refused_until_the_scope_lists_it(text, cure):
    team(text)
    for line in ("lint", "plan --against old.yml", f"plan --url {NOWHERE}", f"apply --yes --url {NOWHERE}"):
        result = command(*line.split(), "team", *SCOPED)
        assert (result.code, "outside-scope" in result.text, "private" in result.text) == (1, True, False)
    with pytest.raises(rabbit_setup.TopologyError):
        rabbit_setup.load("team", scope="scope.yml")
    unscoped = rabbit_setup.load("team")
    assert [found.rule for found in rabbit_setup.lint(unscoped, scope="scope.yml")] == ["outside-scope"]
    with rabbit_setup.Broker(NOWHERE) as broker, pytest.raises(rabbit_setup.RefusedError, match="scope"):
        broker.apply(broker.plan(unscoped, scope="scope.yml"))
    scope(cure)
    assert "outside-scope" not in command("lint", "team", *SCOPED).text


@pytest.mark.parametrize(
    "url", ["https://a.example.com@127.0.0.1", "https://127.0.0.1/.example.com", "http://a.example.com"]
)
def test_an_address_is_judged_by_its_scheme_and_real_host(url):
    scope("addresses: ['https://*.example.com']")
    team(f"connections: {{default: {{url: '{url}'}}}}")
    assert "outside-scope" in command("lint", "team", *SCOPED).text


def test_the_environment_overrides_only_what_the_scope_lists_and_the_plan_says_so():
    team("variables: {THEIRS: own}\nvhosts: {v: {description: '${THEIRS}'}}")
    refused = command("plan", "team", "--against", "old.yml", *SCOPED)
    assert (refused.code, "another name" in refused.text, "private" in refused.text) == (1, True, False)
    assert command("lint", "team", "--var", "THEIRS=given", *SCOPED).code == 0
    scope("variables: [THEIRS]")
    assert "overrides the files in: THEIRS." in command("plan", "team", "--against", "old.yml", *SCOPED).out


@pytest.mark.parametrize("value", ["zq7x", "zq7x-and-more"])
@pytest.mark.parametrize("body", ["type: '${THEIRS}'", "retry: ['${THEIRS}']", "durable: '${THEIRS}'"])
def test_a_faulty_value_of_the_environment_is_told_by_its_variable(monkeypatch, value, body):
    monkeypatch.setenv("THEIRS", value)
    team(f"vhosts: {{v: {{queues: {{q: {{{body}}}}}}}}}")
    result = command("plan", "team", "--url", f"http://u:{value}@127.0.0.1:15001")
    assert (result.code, '"${THEIRS}"' in result.text, "zq7x" in result.text) == (1, True, False)


@pytest.mark.parametrize("target", ["../../outside.yml", "../.git/config", "../../folder"])
def test_a_link_out_of_the_repository_is_followed_only_if_named_and_with_no_scope(target):
    team("vhosts: {v: }")
    Path("team/link.yml").symlink_to(target)
    for words in (["team"], ["team", *SCOPED], ["team/link.yml", *SCOPED], ["old.yml", "--overlay", "team"]):
        result = command("lint", *words)
        assert (result.code, "private" in result.text, "[core]" in result.text) == (1, False, False)
        assert "symbolic link" in result.text or "outside-scope" in result.text
    assert "symbolic link" not in command("lint", "team/link.yml").text


def test_a_link_of_an_earlier_commit_is_not_followed_out():
    team("vhosts: {v: }")
    Path("team/link.yml").symlink_to(Path("../outside.yml").resolve())
    git("add", ".")
    git("commit", "-m", "link")
    Path("team/link.yml").unlink()
    result = command("plan", "team", "--against-ref", "HEAD", *SCOPED)
    assert (result.code, "private" in result.text) == (1, False)


def test_an_allow_file_that_is_a_link_out_is_not_read_under_a_scope():
    Path("team/allow.txt").symlink_to("../../outside.yml")
    for line in ("plan --against old.yml", f"apply --yes --url {NOWHERE}"):
        result = command(*line.split(), "old.yml", "--allow-file", "team/allow.txt", *SCOPED)
        assert (result.code, "scope does not let" in result.text, "private" in result.text) == (
            1,
            True,
            False,
        )


def test_a_mounted_config_map_loads(tmp_path):
    (tmp_path / "mount/..2027").mkdir(parents=True)
    (tmp_path / "mount/..2027/a.yml").write_text("vhosts: {v: }")
    (tmp_path / "mount/..data").symlink_to("..2027")
    (tmp_path / "mount/a.yml").symlink_to("..data/a.yml")
    for path in ("mount", "mount/a.yml"):
        assert command("lint", tmp_path / path, *SCOPED).code == 0


def test_a_review_shows_a_changed_connection_and_can_remove_a_refused_variable():
    team("vhosts: {v: {description: '${THEIRS}'}}")
    git("add", ".")
    git("commit", "-m", "before")
    scope(f"addresses: ['{NOWHERE}']")
    team("connections: {default: {url: 'http://u:private@127.0.0.1:15001'}}\nvhosts: {v: }")
    for form in ("text", "json", "markdown"):
        result = command("plan", "team", "--against-ref", "HEAD", "--format", form, *SCOPED)
        assert (result.code, "127.0.0.1:15001" in result.out, "private" in result.text) == (0, True, False)


def test_a_saved_plan_is_held_to_the_scope_and_runs_name_their_broker(project, monkeypatch):
    monkeypatch.setenv("LIMIT", "5")
    root = {"variables": {"LIMIT": 50}, "connections": {"default": {"url": NOWHERE}}}
    project.write(root, queues={"q": {"arguments": {"x-max-length": "${LIMIT}"}}})
    monkeypatch.setenv("RABBIT_SETUP_URL", project.url)
    cluster, url = project.broker.get("cluster-name")["name"], f"127.0.0.1:{project.broker.node.http_port}"
    assert f'{url} (cluster "{cluster}")' in command("plan", project.path, "--out", "plan.json").out
    with monkeypatch.context() as terminal:
        terminal.setattr("sys.stdin", Mock(isatty=lambda: True, readline=lambda: "n"))
        assert f'{url} (cluster "{cluster}"). Apply this plan?' in command("apply", project.path).err
    record = command("apply", "--plan", "plan.json", "--yes", "--format", "json").json()
    assert record["overridden"] == ["LIMIT", "RABBIT_SETUP_URL"]

    monkeypatch.delenv("RABBIT_SETUP_URL")
    saved = json.loads(Path("plan.json").read_text())
    for key, text in (("url", NOWHERE), ("password", "${THEIRS}"), ("key_file", "key.pem")):
        settings = {key: {"reference": text, "is_uri": key == "url"}}
        saved["clusters"]["default"]["connection"] = {"settings": settings, "folders": {}}
        Path("plan.json").write_text(json.dumps(saved))
        assert "outside-scope" in command("apply", "--plan", "plan.json", "--url", project.url, *SCOPED).err
        with (
            rabbit_setup.Broker(project.url) as broker,
            pytest.raises(rabbit_setup.RefusedError, match="scope"),
        ):
            broker.apply(rabbit_setup.load_plan("plan.json"), scope="scope.yml")
