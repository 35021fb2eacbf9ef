"""The harness: write a topology file, apply it, run commands, publish, and read back."""

import io
import json
import os
import subprocess
import textwrap
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import yaml

import rabbit_setup
from rabbit_setup._cli import run
from tests.support.brokers import eventually
from tests.support.commands import COMMAND


@dataclass
class Result:
    code: int
    out: str
    err: str

    @property
    def text(self):
        return self.out + self.err

    def json(self):
        return json.loads(self.out)

    @property
    def tree(self):
        """The output, as an independent YAML reader sees it."""
        assert self.code == 0, self.err
        return yaml.load(self.out, yaml.CSafeLoader)


def command(*arguments):
    """Run it in this process."""
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with redirect_stdout(out), redirect_stderr(err):
        code = run(list(map(str, arguments)))
    return Result(code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())


def command_process(*arguments, env=None, cwd=None, stdin="", timeout=400):
    """Run it in a process of its own. It fails the test if a traceback was printed."""
    result = subprocess.run(
        [*COMMAND, *map(str, arguments)],
        env=os.environ | (env or {}),
        cwd=cwd,
        input=stdin,
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )
    assert "Traceback (most recent call last)" not in result.stderr, result.stderr
    return Result(result.returncode, result.stdout, result.stderr)


def allow(*hazards):
    return [part for hazard in hazards for part in ("--allow", hazard)]


class Project:
    """One vhost and its file. `broker` is None for commands that need none."""

    def __init__(self, folder, broker, vhost):
        self.path = folder / "rabbit-setup.yml"
        self.broker = broker
        self.vhost = vhost
        self.url = broker.url if broker else None

    def write(self, root=None, **sections):
        """The file: `sections` are those of the test's vhost."""
        document = {**(root or {}), "vhosts": {**(root or {}).get("vhosts", {}), self.vhost: sections}}
        self.path.write_text(yaml.safe_dump(json.loads(json.dumps(document)), sort_keys=False))
        return self

    def write_text(self, text, root=""):
        """The same, from the vhost's YAML."""
        body = textwrap.indent(textwrap.dedent(text), "    ")
        self.path.write_text(f"{root}\nvhosts:\n  {self.vhost}:\n{body}\n")
        return self

    def set_up(self):
        """Apply with no checks, for tests of something other than `apply`."""
        with rabbit_setup.Broker(self.url) as api:
            api.apply(api.plan(rabbit_setup.load(self.path)))
        return self

    def deploy(self, queues, exchanges=None, permission=None):
        """Set up queues, each bound to the exchange `in` by its own name, and the user of `app_url`."""
        exchanges = {"in": {"type": "direct"}, **(exchanges or {})}
        return self.write(
            {"users": {self.vhost: {"password": "secret"}}},
            exchanges=exchanges,
            queues={
                name: {"bindings": [{"exchange": "in", "routing_key": name}], **queue}
                for name, queue in queues.items()
            },
            permissions={self.vhost: permission or {"consume": list(queues), "publish": list(exchanges)}},
        ).set_up()

    @property
    def app_url(self):
        """The AMQP address for the user that `deploy` makes, who has only the compiled permissions."""
        return self.broker.amqp_url(self.vhost, f"{self.vhost}:secret")

    def run(self, name, *flags):
        return command(name, self.path, "--url", self.url, *flags)

    def cli(self, line, *words, then=()):
        """A command that is not told the file. `line` is split at spaces, and `then` goes after `--`."""
        address = ["--url", self.url] if self.url else []
        return command(*line.split(), *words, *address, *(["--", *then] if then else []))

    def plan(self, *flags):
        result = self.run("plan", "--format", "json", *flags)
        assert result.code == 0, result.text
        return result.json()

    def changes(self, *flags):
        return {
            (change["action"], change["kind"], change["name"]): change
            for change in self.plan(*flags)["changes"]
        }

    def apply(self, *flags):
        """Apply, and see that the next plan is empty."""
        result = self.run("apply", "--yes", *flags)
        assert result.code == 0, result.text
        again = [flag for flag in flags if flag == "--prune"]
        assert self.plan(*again)["changes"] == []
        return result

    def apply_until_clean(self, *hazards):
        """The old queue of a rename goes only in a later run, once the statistics show it idle."""
        with rabbit_setup.Broker(self.url, timeout=120) as api:

            def is_clean():
                api.apply(api.plan(rabbit_setup.load(self.path)), allow=hazards)
                plan = api.plan(rabbit_setup.load(self.path))
                assert plan.changes == ()
                return not plan.cleanup

            eventually(is_clean, timeout=90, interval=1)

    def refused(self, *flags, name="apply"):
        """The command must exit 1 and leave the definitions as they were."""
        before = self.definitions()
        result = self.run(name, "--yes", *flags)
        assert result.code == 1, result.text
        assert self.definitions() == before
        return result.text

    def definitions(self):
        """The vhost as the broker's own export has it."""
        if self.broker.get("vhosts", self.vhost, query="disable_stats=true") is None:
            return None
        exported = self.broker.get("definitions", self.vhost)
        return {
            k: sorted(json.dumps(row, sort_keys=True) for row in v)
            for k, v in exported.items()
            if isinstance(v, list)
        }

    def names(self, section):
        rows = self.broker.get(section, self.vhost, query="disable_stats=true")
        return {row["name"] for row in rows if row["name"] and not row["name"].startswith("amq.")}

    def queue(self, name):
        rows = self.broker.get("queues", self.vhost, query="disable_stats=true")
        return next((row for row in rows if row["name"] == name), None)

    def bindings(self):
        rows = self.broker.get("bindings", self.vhost)
        return {(row["source"], row["destination"], row["routing_key"]) for row in rows if row["source"]}

    def publish(self, exchange, routing_key, bodies, **properties):
        self.broker.publish(self.vhost, exchange, routing_key, bodies, **properties)

    def send(self, exchange, messages):
        self.broker.send(self.vhost, exchange, messages)

    def fill(self, queue, bodies):
        self.broker.fill(self.vhost, queue, bodies)

    def reject(self, queue, count):
        with self.broker.channel(self.vhost) as channel:
            for _ in range(count):
                method = eventually(lambda: channel.basic_get(queue)[0])
                channel.basic_reject(method.delivery_tag, requeue=False)

    def counts(self, queue):
        return self.broker.counts(self.vhost, queue)

    def await_ready(self, queue, count):
        eventually(lambda: self.counts(queue) == (count, 0))

    def take(self, queue, count=0):
        """Remove the messages, once there are at least that many and no consumer can be holding more."""
        eventually(lambda: (now := self.counts(queue))[0] >= count and now[1] == 0)
        return self.broker.take_all(self.vhost, queue)

    def ready(self, queue):
        return self.broker.ready(self.vhost, queue)

    def bodies(self, queue):
        return [body for _, _, body in self.broker.take_all(self.vhost, queue)]

    def login(self, tags, pattern=".*"):
        """Go on as a user of its own, with these tags and one permission in the vhost."""
        name = f"{self.vhost}-login"
        self.broker.put("users", name, body={"password": "pw", "tags": tags})
        if pattern is not None:
            self.broker.put(
                "permissions", self.vhost, name, body=dict.fromkeys(("configure", "write", "read"), pattern)
            )
        self.url = f"http://{name}:pw@127.0.0.1:{self.broker.node.http_port}"
        return name
