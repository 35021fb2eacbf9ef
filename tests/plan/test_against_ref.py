"""`plan --against-ref`, and approvals that count from a commit."""

import json
from pathlib import Path

import pytest

from tests.support.git import Repository
from tests.support.project import command


def queues(**entries):
    return json.dumps({"vhosts": {"v": {"owns": "all", "queues": entries}}})


@pytest.fixture
def repository(tmp_path, monkeypatch):
    repository = Repository(tmp_path / "re po")
    monkeypatch.chdir(repository.path)
    return repository


def changes(*arguments):
    result = command("plan", "--format", "json", *arguments)
    assert result.code == 0, result.text
    return [f"{c['action']} {c['name']}" for c in result.json()["changes"] if not c["generated_by"]]


def test_a_change_to_an_overlay_alone_is_seen(repository):
    repository.commit(
        {"rabbit-setup/a.yml": queues(q={}), "rabbit-setup/prod.yml": queues(q={"retry": ["5s"]})}
    )
    repository.commit({"rabbit-setup/prod.yml": queues(q={"retry": ["7m"]})})

    result = command("plan", "--overlay", "rabbit-setup/prod.yml", "--against-ref", "HEAD~1")

    assert "retry: [5s] → [7m]" in result.out
    assert repository.git("status", "--porcelain") == ""


def test_a_change_to_a_variable_file_alone_is_seen(repository):
    repository.commit(
        {"rabbit-setup/a.yml": queues(q={"retry": ["${wait}"]}), "rabbit-setup/v.yml": "wait: 5s"}
    )
    repository.write({"rabbit-setup/v.yml": "wait: 7m"})

    assert (
        "retry: [5s] → [7m]"
        in command("plan", "--var-file", "rabbit-setup/v.yml", "--against-ref", "HEAD").out
    )


def test_files_that_came_went_or_stand_behind_links(repository, monkeypatch):
    repository.write({"shared/é.yml": queues(linked={}), ".gitattributes": "* export-ignore\n"})
    repository.write({"team/rabbit-setup/gone.yml": queues(gone={})})
    Path("team/rabbit-setup/link").symlink_to("../../shared")
    repository.commit({})
    Path("team/rabbit-setup/gone.yml").unlink()
    repository.write({"team/rabbit-setup/new.yml": queues(new={}), "team/prod.yml": queues(more={})})
    monkeypatch.chdir("team")

    for paths in ([], [Path("rabbit-setup").absolute()], ["../team/rabbit-setup/"]):
        found = changes(*paths, "--overlay", "prod.yml", "--against-ref", "HEAD")
        assert sorted(found) == ["create more", "create new", "delete gone"]


def test_a_topology_that_is_new_is_all_created(repository):
    repository.commit({"README": ""})
    repository.write({"rabbit-setup.yml": queues(q={})})

    for ref in ("HEAD", "0" * 40):
        assert changes("--against-ref", ref) == ["create v", "create q"]


def test_what_git_does_not_keep_serves_both_sides(repository):
    user = json.dumps({"users": {"u": {"password_file": "secret"}}})
    repository.commit({"rabbit-setup.yml": user, ".gitignore": "secret\nlocal.yml\n"})
    repository.write({"secret": "s3cret", "local.yml": queues(q={})})

    result = command("plan", "--overlay", "local.yml", "--against-ref", "HEAD")

    assert result.out == "No changes.\n"
    assert '"local.yml", so it serves both sides' in result.err
    assert command("plan", "local.yml", "--against-ref", "HEAD").code == 64


@pytest.mark.parametrize(
    ("flags", "code", "text"),
    [
        (["--against-ref", "nope"], 1, 'no commit "nope"'),
        (["--against-ref=--output=x"], 1, "no commit"),
        (["--against-ref", ""], 1, "no commit"),
        (["--against-ref", "HEAD"], 1, 'as they were at "HEAD"'),
        (["--against-ref", "HEAD", "--out", "plan.json"], 64, "do not go together"),
        (["--against-ref", "HEAD", "--drift"], 64, "do not go together"),
    ],
)
def test_what_cannot_be_compared_is_said(repository, flags, code, text):
    repository.commit({"rabbit-setup.yml": "vhosts: ["})
    repository.write({"rabbit-setup.yml": queues(q={})})

    result = command("plan", *flags)

    assert (result.code, result.out) == (code, "")
    assert text in result.err


def test_only_the_approvals_added_since_a_commit_count(repository):
    spent = "loses-messages=queue/v/a\r\nloses-messages=queue/v/b\r\n"
    repository.commit({"rabbit-setup.yml": queues(a={}, b={}), "allow.txt": spent})
    added = "\ufeff# Why\n" + spent.replace("/a", "/a # touched") + "--allow loses-messages=queue/v/b"
    repository.write({"rabbit-setup.yml": queues(), "allow.txt": added})
    flags = ["plan", "--against-ref", "HEAD", "--format", "markdown", "--allow-file", "allow.txt"]

    text = command(*flags, "--allow-since", "HEAD").out

    assert '**loses-messages** `queue "a"' in text
    assert '**loses-messages** (approved) `queue "b"' in text
    assert "(approved)" not in command(*flags).out
    repository.write({"allow.txt": "\nloses-mesages\n"})
    assert "allow.txt:2: There is no hazard" in command(*flags).err


def test_approvals_as_people_paste_and_type_them(repository):
    repository.commit({"rabbit-setup.yml": queues(a={}, b={}, c={}, **{"c#d": {}})})
    pasted = "  --allow loses-messages=queue/v/a --allow=loses-messages=queue/v/b  # both\n"
    repository.write({"rabbit-setup.yml": queues(), "allow.txt": pasted + "loses-messages=queue/v/c#d\n"})

    text = command(
        "plan",
        "--against-ref",
        "HEAD",
        "--format",
        "markdown",
        "--allow-file",
        "allow.txt",
        "--allow-since",
        "HEAD",
    ).out

    approved = [line.split('"')[1] for line in text.splitlines() if "(approved)" in line]
    assert sorted(approved) == ["a", "b", "c#d"]
