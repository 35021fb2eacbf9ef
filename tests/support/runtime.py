"""A deployed topology, a network that can fail, and workers in the background."""

import socket
import subprocess
import sys
import threading
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from dataclasses import dataclass

import yaml

import rabbit_setup
from tests.support.brokers import RealBroker, eventually


@dataclass
class Site:
    """A vhost, with a user that has only the compiled permissions."""

    broker: RealBroker
    vhost: str

    @property
    def url(self):
        return self.broker.amqp_url(self.vhost, f"{self.vhost}:secret")

    def ready(self, queue):
        return self.broker.ready(self.vhost, queue)

    def publish(self, queue, bodies, **properties):
        self.broker.publish(self.vhost, "in", queue, bodies, **properties)

    def take(self, queue, count=0):
        """Remove the messages, once there are at least that many."""
        eventually(lambda: self.ready(queue) >= count)
        return self.broker.take_all(self.vhost, queue)


def deploy(broker, vhost, folder, queues, exchanges=None, permission=None):
    """Apply the queues through a topology file. Each is bound to the exchange `in` by its own name."""
    exchanges = {"in": {"type": "direct"}, **(exchanges or {})}
    document = {
        "users": {vhost: {"password": "secret"}},
        "vhosts": {
            vhost: {
                "exchanges": exchanges,
                "queues": {
                    name: {"bindings": [{"exchange": "in", "routing_key": name}], **queue}
                    for name, queue in queues.items()
                },
                "permissions": {vhost: permission or {"consume": list(queues), "publish": list(exchanges)}},
            }
        },
    }
    path = folder / f"{vhost}.yml"
    path.write_text(yaml.safe_dump(document))
    with rabbit_setup.Broker(broker.url) as api:
        api.apply(api.plan(rabbit_setup.load(path)))
    return Site(broker, vhost)


class Cable:
    """A TCP relay to a broker, which a test can cut or freeze without disturbing the broker."""

    def __init__(self, site):
        self._target = ("127.0.0.1", site.broker.node.amqp_port)
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._sockets = []
        self._is_cut = False
        self._flowing = threading.Event()
        self._flowing.set()
        self.url = site.url.replace(f":{self._target[1]}/", f":{self._listener.getsockname()[1]}/")
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        self._is_cut = True
        while self._sockets:
            _shut(self._sockets.pop())

    def freeze(self):
        self._flowing.clear()

    def mend(self):
        self._is_cut = False
        self._flowing.set()

    def close(self):
        self.cut()
        self._flowing.set()
        _shut(self._listener)

    def _accept(self):
        with suppress(OSError):
            while True:
                near, _ = self._listener.accept()
                if self._is_cut:
                    _shut(near)
                    continue
                far = socket.create_connection(self._target)
                self._sockets += [near, far]
                for ends in [(near, far), (far, near)]:
                    ends[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._relay, args=ends, daemon=True).start()

    def _relay(self, source, target):
        with suppress(OSError):
            while data := source.recv(65536):
                self._flowing.wait()
                target.sendall(data)
        _shut(target)


def _shut(end):
    with suppress(OSError):
        end.shutdown(socket.SHUT_RDWR)
    end.close()


@contextmanager
def running(worker):
    """Run the worker on a thread, and stop it afterwards. Yields the future of `run`."""
    ended = Future()

    def run():
        try:
            ended.set_result(worker.run())
        except BaseException as error:
            ended.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    try:
        yield ended
    finally:
        worker.stop()
        ended.result(120)


@contextmanager
def python(*arguments, **options):
    """A Python process that does not outlive the block."""
    with subprocess.Popen([sys.executable, *map(str, arguments)], text=True, **options) as process:
        try:
            yield process
        finally:
            process.kill()


def lines_of(path):
    """The whole lines of a file that another process is appending to."""
    return path.read_text().split("\n")[:-1] if path.exists() else []
