"""The company example, and the pieces for CI."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from rabbit_setup._files.topology import load_files
from rabbit_setup._sandbox.install import conda_prefix
from tests.support.commands import ROOT
from tests.support.pipelines import Runner
from tests.support.project import command

COMPANY = ROOT / "examples/company"


@pytest.mark.parametrize(
    "flags", [[], ["--rabbitmq", "3.13"], ["--overlay", ROOT / "examples/company-production.yml"]]
)
def test_the_company_passes_strict(flags):
    result = command("lint", COMPANY, "--strict", *flags)
    assert (result.code, result.out) == (0, "No problems.\n")


def test_each_teams_file_is_a_part_of_the_whole_and_has_no_error_alone():
    whole = load_files([COMPANY])
    assert (len(whole.scopes), len(whole.ladders)) == (3, 96)
    for file in COMPANY.iterdir():
        assert command("lint", file).code == 0
        own = load_files([file]).resources.values()
        assert [r.key for r in own if r.key.kind != "vhost" and r != whole.resources[r.key]] == []


@pytest.mark.server
@pytest.mark.parametrize("example", ["ci/github.yml", "teams/.github/workflows/rabbitmq.yml"])
def test_actionlint_accepts_the_workflow_and_its_use_of_the_action(tmp_path, example):
    workflow = tmp_path / ".github/workflows/rabbitmq.yml"
    workflow.parent.mkdir(parents=True)
    (tmp_path / ".git").mkdir()
    workflow.write_text((ROOT / "examples" / example).read_text().replace("OWNER/rabbit-setup@main", "./"))
    shutil.copy(ROOT / "action.yml", tmp_path)
    actionlint = conda_prefix("actionlint", "1.7") / "bin/actionlint"
    result = subprocess.run([actionlint], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert (result.returncode, result.stdout) == (0, "")


@pytest.fixture
def shell(tmp_path):
    """Runs a script in a checkout. HEAD~2 has no topology, HEAD~1 adds one, and the files change a key."""

    def run(script, **variables):
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        environment = {"PATH": path, "HOME": str(tmp_path), **variables}
        subprocess.run(["bash", "-eo", "pipefail", "-c", script], cwd=tmp_path, env=environment, check=True)

    run(f"""
        git init -q . && git config user.name test && git config user.email test@example.com
        git commit -q --allow-empty -m start
        mkdir rabbit-setup && cp {shlex.quote(str(ROOT / "examples/first.yml"))} rabbit-setup/
        git add . && git commit -q -m add
        sed -i.old 's/video/film/' rabbit-setup/first.yml && git commit -q -am edit
    """)
    return run


BASES = [("HEAD~1", "1 to create, 1 to delete"), ("HEAD~2", " to create\n")]


@pytest.mark.parametrize(("base", "totals"), BASES)
def test_the_action_lints_and_compares(shell, tmp_path, base, totals):
    runner = Runner(tmp_path, tmp_path / "runner")
    outputs = runner.action({"strict": True, "against": base, "variables": "a=1 2\n\nb=$(false)\n"}, {})
    plan = Path(outputs["plan"]).read_text()
    assert totals in plan
    assert plan == runner.summary.read_text()


@pytest.mark.parametrize(("base", "totals"), BASES)
def test_the_gitlab_review_job_runs(shell, tmp_path, base, totals):
    runner = Runner(tmp_path, tmp_path / "runner")
    runner.gitlab(ROOT / "examples/ci/gitlab.yml", "review", {"CI_MERGE_REQUEST_DIFF_BASE_SHA": base})
    assert totals in (tmp_path / "plan.md").read_text()
    assert (tmp_path / "code-quality.json").read_text().strip() == "[]"


def test_the_hook_lints_the_default_folder(shell):
    (hook,) = yaml.safe_load((ROOT / ".pre-commit-hooks.yaml").read_text())
    shell(f"{hook['entry']} | grep 'No problems'")
    assert hook["pass_filenames"] is False


def test_init_does_not_hide_the_folder_that_the_pipelines_read(shell, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert (command("init").code, Path("rabbit-setup.yml").exists()) == (1, False)
    assert command("init", "rabbit-setup/more.yml").code == 0


def test_nothing_tells_users_to_install_a_tag_or_a_public_package():
    texts = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.yml")]
    texts += ROOT.glob("rabbit_setup/**/*.py")
    unavailable = re.compile(r"""rabbit-setup@(?!main)\w|rev: v|install ["'`]?rabbit-setup(?! @)""")
    assert [path for path in texts if unavailable.search(path.read_text())] == []
