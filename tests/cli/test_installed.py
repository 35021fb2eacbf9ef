"""The package as it is installed, and the command on a terminal."""

import os
import pty
import subprocess
import sys
import zipfile

from tests.support.commands import COMMAND, ROOT
from tests.support.project import command_process


def test_the_wheel_works_outside_the_checkout(broker, tmp_path):
    subprocess.run(
        [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", tmp_path, ROOT], check=True
    )
    site = tmp_path / "site"
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(site)
    outside = {"env": {"PYTHONPATH": str(site)}, "cwd": tmp_path}
    where = [sys.executable, "-c", "import rabbit_setup; print(rabbit_setup.__file__)"]

    assert subprocess.check_output(where, text=True, **outside).startswith(str(site))
    assert (site / "rabbit_setup" / "py.typed").exists()
    for arguments in (["init"], ["lint", "--strict"], ["plan", "--url", broker.url, "--out", "plan.json"]):
        assert command_process(*arguments, **outside).code == 0


def test_version_and_completion():
    assert command_process("--version").out.startswith("rabbit-setup 0.")
    asked = {
        "_RABBIT_SETUP_COMPLETE": "complete_bash",
        "COMP_WORDS": "rabbit-setup plan --pr",
        "COMP_CWORD": "2",
    }
    assert command_process(env=asked).out.split() == ["--prune"]


def on_a_terminal(*arguments, typed="", **variables):
    ours, theirs = pty.openpty()
    environment = {k: v for k, v in os.environ.items() if k != "NO_COLOR"} | {"TERM": "xterm"} | variables
    streams = dict.fromkeys(("stdin", "stdout", "stderr"), theirs)
    with (
        subprocess.Popen([*COMMAND, *map(str, arguments)], env=environment, **streams),
        os.fdopen(ours, "r+b", 0) as terminal,
    ):
        os.close(theirs)
        terminal.write(typed.encode())
        shown = b""
        try:
            while chunk := terminal.read(4096):
                shown += chunk
        except OSError:  # how Linux says that the other side has closed
            pass
    return shown.decode()


def test_a_terminal_gets_colour_a_question_and_a_progress_bar(project):
    project.write(queues={"orders[bold]\x1b[5m": {}})
    apply, green = ["apply", project.path, "--url", project.url], "\x1b[32m"

    declined = on_a_terminal(*apply, typed="n\n", NO_COLOR="1")
    assert (green in declined, "Not applied" in declined, project.definitions()) == (False, True, None)

    accepted = on_a_terminal(*apply, typed="y\n")
    assert all(part in accepted for part in (green, "Apply this plan?", "Applying", r'"orders[bold]\x1b[5m"'))
    assert project.names("queues") == {"orders[bold]\x1b[5m"}
