"""The real Symfony Messenger, from Debian's packages, which are unpacked into the cache on first use.

    app = Messenger(tmp_path, {"async": {"dsn": dsn(project, "orders"), "options": {...}}})
    app.run("setup")                    # as `messenger:setup-transports`
    app.send("async", ["a", "b"], failures=1)
    with app.working("async"):          # as `messenger:consume async`
        eventually(lambda: app.handled() == ["a", "b"])

A transport is written as in messenger.yaml: `dsn`, `options` and `retry_strategy`. The other settings are
`failure_transport` (a transport's name) and `serializer` (`php` or `json`). messenger.php is the application.
A test that uses this needs a broker fixture, or the mark `server`.
"""

import json
import os
import subprocess
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from urllib.parse import quote

from tests.support.debian import output, unpacked

SERIALIZERS = ["php", "json"]
_APPLICATION = Path(__file__).with_name("messenger.php")
_COMPONENTS = "messenger amqp-messenger event-dispatcher dependency-injection serializer property-access"
_PACKAGES = ["php-cli", "php-amqp", "php-xml", *(f"php-symfony-{name}" for name in _COMPONENTS.split())]


@cache
def php():
    """The command that runs PHP with Symfony on its include path."""
    root = unpacked("php", _PACKAGES)
    libraries = os.pathsep.join(map(str, root.glob("usr/lib/*-linux-*")))
    extensions = next(root.glob("usr/lib/php/*/amqp.so")).parent
    settings = [f"extension={extensions}/{name}.so" for name in ("amqp", "ctype", "dom", "iconv", "mbstring")]
    settings += [f"include_path={root}/usr/share/php", "display_errors=stderr"]
    program = next(root.glob("usr/bin/php[0-9]*"))
    return ["env", f"LD_LIBRARY_PATH={libraries}", program, "-n", *(f"-d{each}" for each in settings)]


def dsn(project, name="", login="guest:guest"):
    """`name` is that of the transport's exchange and queue."""
    return f"{project.broker.amqp_url(project.vhost, login)}/{quote(name)}".removesuffix("/")


class Messenger:
    def __init__(self, folder, transports, **settings):
        self._log = Path(folder, "messenger.log")
        self._log.touch()
        self._command = [*php(), _APPLICATION, json.dumps({"transports": transports, **settings}), self._log]

    def run(self, *arguments):
        return output(*self._command, *arguments)

    def send(self, transport, names, failures=0, delay=0):
        """The handler throws at the first `failures` attempts at each. `delay` is in milliseconds."""
        self.run("send", transport, str(failures), str(delay), *names)

    @contextmanager
    def working(self, transport):
        """The worker must live to the end of the block. It then finishes its message, and stops."""
        worker = subprocess.Popen([*self._command, "consume", transport])
        try:
            yield worker
            assert worker.poll() is None, "the worker has died"
        finally:
            worker.terminate()
            worker.wait(30)

    def attempts(self):
        """The name of the message, for each call of the handler."""
        return [line.split(" ", 1)[1] for line in self._log.read_text().splitlines()]

    def handled(self):
        """The same, for the calls that succeeded."""
        return [line[3:] for line in self._log.read_text().splitlines() if line.startswith("ok ")]
