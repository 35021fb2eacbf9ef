"""A topology file and a broker, driven through the command line in this process."""

import io
import json
from contextlib import redirect_stderr, redirect_stdout
from dataclasses import dataclass

import yaml

from rabbit_setup._cli import run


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


def command(*arguments):
    out, err = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with redirect_stdout(out), redirect_stderr(err):
        code = run(list(map(str, arguments)))
    return Result(code, out.buffer.getvalue().decode(), err.buffer.getvalue().decode())


def allow(*hazards):
    return [part for hazard in hazards for part in ("--allow", hazard)]


class Project:
    def __init__(self, folder, broker, vhost):
        self.path = folder / "rabbit-setup.yml"
        self.broker = broker
        self.vhost = vhost
        self.url = broker.url

    def write(self, root=None, **sections):
        """The file: `sections` are those of the test's vhost."""
        document = {**(root or {}), "vhosts": {**(root or {}).get("vhosts", {}), self.vhost: sections}}
        self.path.write_text(yaml.safe_dump(json.loads(json.dumps(document)), sort_keys=False))
        return self

    def run(self, name, *flags):
        return command(name, self.path, "--url", self.url, *flags)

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
