"""Run the jobs of a GitHub workflow or a GitLab pipeline, with their scripts as they are written.

A job runs in the repository, with the command under test, or with the one that `install` has installed.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from tests.support.commands import ROOT

ACTION = yaml.safe_load((ROOT / "action.yml").read_text())


class JobFailedError(Exception):
    def __init__(self, code, log):
        super().__init__(code, log)
        self.code, self.log = code, log


class Runner:
    def __init__(self, checkout, scratch):
        self.checkout, self.scratch = checkout, scratch
        self.summary, self.comment = scratch / "summary.md", scratch / "comment.md"
        self.log = ""
        scratch.mkdir()
        self._program("rabbit-setup", f'PYTHONPATH="{ROOT}" exec "{sys.executable}" -m rabbit_setup "$@"')
        self._program("gh", f'cp "$5" "{self.comment}"')

    def _program(self, name, script):
        (self.scratch / name).write_text(f"#!/bin/sh\n{script}\n")
        (self.scratch / name).chmod(0o755)

    def install(self, script, **variables):
        """Run a pipeline's own install step. The command that it leaves on the path serves the later jobs."""
        paths = self.scratch / "paths"
        paths.write_text("")
        # pip needs this machine's settings, and must not see the checkout.
        environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        environment |= {"RUNNER_TEMP": str(self.scratch / "temp"), "GITHUB_PATH": str(paths), **variables}
        subprocess.run(
            ["bash", "-eo", "pipefail", "-c", script], cwd=self.scratch, env=environment, check=True
        )
        self._program("rabbit-setup", f'exec "{paths.read_text().strip()}/rabbit-setup" "$@"')

    def run(self, script):
        self.log = ""
        self._shell(script, {})
        return self.log

    def _shell(self, script, variables):
        """Returns the step's outputs."""
        output = self.scratch / "output"
        output.write_text("")
        environment = {
            "PATH": f"{self.scratch}{os.pathsep}{os.environ['PATH']}",
            **dict.fromkeys(("HOME", "RUNNER_TEMP"), str(self.scratch)),
            "GITHUB_STEP_SUMMARY": str(self.summary),
            "GITHUB_OUTPUT": str(output),
            **variables,
        }
        command = [shutil.which("bash"), "-eo", "pipefail", "-c", script]
        done = subprocess.run(
            command, cwd=self.checkout, env=environment, capture_output=True, text=True, check=False
        )
        self.log += done.stdout + done.stderr
        if done.returncode:
            raise JobFailedError(done.returncode, self.log)
        return dict(line.split("=", 1) for line in output.read_text().splitlines())

    def _step(self, step, context):
        variables = {name: _filled(value, context) for name, value in step.get("env", {}).items()}
        return self._shell(step["run"], variables)

    def action(self, inputs, context):
        given = {name: entry.get("default", "") for name, entry in ACTION["inputs"].items()}
        assert given.keys() >= inputs.keys()
        context = {f"inputs.{name}": _filled(value, context) for name, value in (given | inputs).items()}
        (review,) = [step for step in ACTION["runs"]["steps"] if step.get("id") == "review"]
        assert review["if"] == "inputs.path != ''"
        outputs = self._step(review, context) if context["inputs.path"] else {}
        found = {f"steps.review.outputs.{name}": value for name, value in outputs.items()}
        return {name: _filled(entry["value"], found) for name, entry in ACTION["outputs"].items()}

    def github(self, workflow, job, context):
        """`context` holds the values of `${{ … }}`. Returns the job's summary."""
        self.log, context = "", dict(context)
        self.summary.write_text("")
        for step in yaml.safe_load(Path(workflow).read_text())["jobs"][job]["steps"]:
            if "run" in step:
                self._step(step, context)
            elif step["uses"].startswith("OWNER/rabbit-setup@"):
                outputs = self.action(step.get("with", {}), context)
                context |= {
                    f"steps.{step.get('id')}.outputs.{name}": value for name, value in outputs.items()
                }
        return self.summary.read_text()

    def gitlab(self, pipeline, job, variables):
        self.log = ""
        self._shell("\n".join(yaml.safe_load(Path(pipeline).read_text())[job]["script"]), variables)


def _filled(value, context):
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return re.sub(r"\$\{\{ (\S+) \}\}", lambda match: context.get(match[1], ""), text)
