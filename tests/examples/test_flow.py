"""The example pipelines from change to drift, in a git repository and on real brokers."""

import json
import re
import shutil
import sys

import pytest
import yaml

from tests.support.commands import ROOT
from tests.support.git import Repository
from tests.support.pipelines import ACTION, JobFailedError, Runner
from tests.support.project import command

BASE, BEFORE = "github.event.pull_request.base.sha", "github.event.before"
NO_COMMIT = "0" * 40


@pytest.fixture
def repository(tmp_path):
    repository = Repository(tmp_path / "checkout")
    (repository.path / ".git/info/exclude").write_text("*.json\nplan.md\n")
    return repository


@pytest.fixture
def runner(repository, tmp_path):
    return Runner(repository.path, tmp_path / "runner")


def edit(repository, name, old, new):
    text = (repository.path / name).read_text()
    assert old in text
    repository.commit({name: text.replace(old, new)})


def approve(repository, name, review):
    """Add the lines that the review asks for."""
    lines = review.partition("```text\n")[2].partition("```")[0]
    assert lines
    (repository.path / name).parent.mkdir(exist_ok=True)
    with (repository.path / name).open("a") as file:
        file.write(lines)
    repository.commit({})


def failure(job, *arguments):
    with pytest.raises(JobFailedError) as failed:
        job(*arguments)
    return failed.value


def keys(broker, vhost, queue):
    rows = broker.get("queues", vhost, queue, "bindings")
    return {row["routing_key"] for row in rows if row["source"] and row["routing_key"]}


def login(broker, user):
    return f"http://{user}:pw@127.0.0.1:{broker.node.http_port}"


@pytest.fixture
def environments(start_broker):
    brokers = {"staging": start_broker("shared", "3.13"), "production": start_broker("shared", "4.2")}
    yield brokers
    for broker in brokers.values():
        for name in ("market", "tenant-acme", "tenant-globex"):
            broker.delete("vhosts", name)
        for name in ("drift-check", "orders-service", "billing-service"):
            broker.delete("users", name)


@pytest.mark.parametrize("team", ["platform", "orders", "billing"])
@pytest.mark.parametrize("stage", ["staging", "production"])
def test_each_team_of_the_example_lints_clean(team, stage, monkeypatch):
    monkeypatch.chdir(ROOT / "examples/teams")
    files = f"teams/{team}/topology.yml --overlay teams/{team}/{stage}.yml --var-file variables/{stage}.yml"

    assert command("lint", *files.split(), "--scope", f"scopes/{team}.yml").out == "No problems.\n"


@pytest.mark.long
def test_three_teams_change_approve_apply_revert_and_drift(repository, runner, environments):
    workflow, production = repository.path / ".github/workflows/rabbitmq.yml", environments["production"]
    passwords = {f"secrets.{name}_PASSWORD": "pw" for name in ("DRIFT", "ORDERS", "BILLING")}

    def review(team, base):
        return runner.github(workflow, "review", {"matrix.team": team, BASE: base})

    def apply(before, name="production"):
        context = {
            "matrix.environment": name,
            "secrets.RABBIT_SETUP_URL": environments[name].url,
            BEFORE: before,
        }
        runner.github(workflow, "apply", context | passwords)
        return repository.git("rev-parse", "HEAD")

    def drift(name="production"):
        url = login(environments[name], "drift-check")
        runner.github(workflow, "drift", {"matrix.environment": name, "secrets.RABBIT_SETUP_URL": url})

    empty = repository.commit({})
    shutil.copytree(ROOT / "examples/teams", repository.path, dirs_exist_ok=True)
    repository.commit({})
    assert [("tenant-globex" in part) for part in review("platform", empty).split("\n## ")[1:]] == [
        False,
        True,
    ]
    for name in environments:
        applied = apply(NO_COMMIT, name)
        drift(name)
    assert environments["staging"].get("vhosts", "tenant-globex") is None
    assert production.get("policies", "tenant-globex", "backlog")["definition"]["max-length"] == 500000

    # One team reaches for the others' queues.
    edit(repository, "teams/billing/staging.yml", r"^billing\.invoices$", ".*")
    assert "outside-scope" in failure(review, "billing", applied).log
    repository.git("reset", "--hard", applied)

    # Another changes a key everywhere, and a delay in one overlay.
    edit(repository, "teams/orders/topology.yml", "payment.received", "payment.settled")
    edit(repository, "teams/orders/production.yml", "30s", "7m")
    shown = review("orders", applied)
    assert [("retry: [30s] → [7m]" in part) for part in shown.split("\n## ")[1:]] == [False, True]
    assert "interrupts-publishers" in failure(apply, applied).log
    assert keys(production, "market", "orders.paid") == {"payment.received"}

    approve(repository, "teams/orders/allow.txt", shown)
    changed = apply(applied)
    assert keys(production, "market", "orders.paid") == {"payment.settled"}
    assert production.get("queues", "market", "orders.paid.retry.1.7m")
    record = json.loads((repository.path / "record-orders.json").read_text())
    assert [(h["name"], h["allowed"]) for h in record["hazards"]] == [("interrupts-publishers", True)]

    repository.git("revert", "--no-edit", f"{applied}..HEAD")
    approve(repository, "teams/orders/allow.txt", review("orders", changed))
    apply(changed)
    assert keys(production, "market", "orders.paid") == {"payment.received"}
    drift()

    production.put("policies", "market", "ttl", body={"pattern": ".*", "definition": {"message-ttl": 60000}})
    production.post("bindings", "market", "e", "events", "q", "billing.invoices", body={"routing_key": "#"})
    found = failure(drift)
    assert found.code == 2
    assert 'policy "ttl"' in found.log
    assert 'routes messages from "events" into the queue "billing.invoices"' in found.log


class GitHub:
    path = ROOT / "examples/ci/github.yml"

    def __init__(self, runner, url, drift_url):
        self.runner = runner
        self.secrets = {"secrets.RABBIT_SETUP_URL": url, "secrets.RABBIT_SETUP_DRIFT_URL": drift_url}

    def review(self, base):
        summary = self.runner.github(self.path, "review", {BASE: base})
        assert summary == self.runner.comment.read_text()
        return summary

    def run(self, job, before=""):
        self.runner.github(self.path, job, self.secrets | {BEFORE: before})


class GitLab:
    path = ROOT / "examples/ci/gitlab.yml"

    def __init__(self, runner, url, drift_url):
        self.runner = runner
        self.secrets = {"RABBIT_SETUP_URL": url, "RABBIT_SETUP_DRIFT_URL": drift_url}

    def review(self, base):
        self.runner.gitlab(self.path, "review", {"CI_MERGE_REQUEST_DIFF_BASE_SHA": base})
        return (self.runner.checkout / "plan.md").read_text()

    def run(self, job, before=""):
        self.runner.gitlab(self.path, job, self.secrets | {"CI_COMMIT_BEFORE_SHA": before})


@pytest.fixture
def hosted(tmp_path):
    """The git URL of a copy of this project, which has the branch main and no tag."""
    copy = Repository(tmp_path / "hosted")
    for folder in ("rabbit_setup", "schemas"):
        shutil.copytree(ROOT / folder, copy.path / folder, ignore=shutil.ignore_patterns("__pycache__"))
    copy.commit({name: (ROOT / name).read_text() for name in ("pyproject.toml", "README.md", "LICENSE")})
    return copy.path.as_uri()


def install_as_github(runner, url):
    (ref,) = set(re.findall(r"uses: OWNER/rabbit-setup@(\S+)", (ROOT / "examples/ci/github.yml").read_text()))
    (step,) = [step for step in ACTION["runs"]["steps"] if step.get("name") == "Install"]
    script = f"git clone --quiet --branch {ref} {url} action\n{step['run']}"
    runner.install(script, PYTHON=sys.executable, GITHUB_ACTION_PATH="./action")


def install_as_gitlab(runner, url):
    (line,) = yaml.safe_load((ROOT / "examples/ci/gitlab.yml").read_text())["default"]["before_script"]
    image = '"$PYTHON" -m venv image; . image/bin/activate; echo "$PWD/image/bin" > "$GITHUB_PATH"'
    line = line.replace("https://github.com/OWNER/rabbit-setup", url)
    assert url in line
    runner.install(f"{image}\n{line}", PYTHON=sys.executable)


@pytest.mark.long
@pytest.mark.parametrize(("host", "install"), [(GitHub, install_as_github), (GitLab, install_as_gitlab)])
def test_one_team_from_install_to_drift(host, install, hosted, repository, runner, project):
    install(runner, hosted)
    newest = re.search(r"(?m)^## (.+)", (ROOT / "CHANGELOG.md").read_text())[1]
    assert runner.run("rabbit-setup --version") == f"rabbit-setup {newest}\n"

    broker, vhost, name = project.broker, project.vhost, "rabbit-setup.yml"
    pipeline = host(runner, broker.url, login(broker, f"{vhost}-login"))

    def merge(before):
        pipeline.run("plan")
        pipeline.run("apply", before)
        return repository.git("rev-parse", "HEAD")

    empty = repository.commit({})
    runner.run("rabbit-setup init")
    edit(repository, name, "\n  app:", f"\n  {vhost}:")
    assert "RabbitMQ plan: 4 to create\n" in pipeline.review(empty)
    applied = merge(NO_COMMIT)

    edit(repository, name, '"user.*"', "user.registered")
    approve(repository, "rabbit-setup/allow.txt", pipeline.review(applied))
    assert "**interrupts-publishers** (approved)" in pipeline.review(applied)
    changed = merge(applied)
    assert keys(broker, vhost, "emails") == {"user.registered"}

    repository.git("revert", "--no-edit", f"{applied}..HEAD")
    merge(changed)
    assert keys(broker, vhost, "emails") == {"user.*"}

    project.login("monitoring", "^$")
    pipeline.run("drift")
    broker.post("bindings", vhost, "e", "events", "q", "emails", body={"routing_key": "#"})
    assert failure(pipeline.run, "drift").code == 2
