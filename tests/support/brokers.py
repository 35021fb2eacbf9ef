"""Real brokers for tests, and a reader of them that shares no code with the product's client."""

import base64
import json
import signal
import subprocess
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path
from urllib.parse import quote

import pika


def eventually(probe, timeout=60, interval=0.1):
    """The first true result of `probe`."""
    deadline = time.monotonic() + timeout
    while not (result := probe()):
        assert time.monotonic() < deadline, f"still {result!r} after {timeout} s"
        time.sleep(interval)
    return result


class RealBroker:
    """One node of a sandbox. Paths are given as parts: `get("queues", vhost, name)`."""

    def __init__(self, node, sandbox, prefix=""):
        self.prefix = prefix
        self.node = node
        self.sandbox = sandbox
        self.url = node.url
        self.version = tuple(map(int, self.get("overview")["rabbitmq_version"].split(".")[:2]))
        self.release = "{}.{}".format(*self.version)

    def request(self, method, *parts, body=None, query="", login="guest:guest"):
        """The decoded reply, or None for a GET or DELETE of what does not exist."""
        path = "/".join(quote(part, safe="") for part in parts)
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.node.http_port}{self.prefix}/api/{path}?{query}",
            method=method,
            data=None if body is None else json.dumps(body).encode(),
            headers={
                "Authorization": "Basic " + base64.b64encode(login.encode()).decode(),
                "Content-Type": "application/json",
            },
        )
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request, timeout=120
            ) as reply:
                return json.loads(reply.read() or "null")
        except urllib.error.HTTPError as error:
            if error.code == 404 and method in ("GET", "DELETE"):
                return None
            error.add_note(error.read().decode(errors="replace"))
            raise

    def get(self, *parts, query=""):
        # While another test deletes its vhost, a list can fail or have a row with no name.
        for _ in range(5):
            with suppress(urllib.error.HTTPError):
                found = self.request("GET", *parts, query=query)
                if parts != ("vhosts",) or all("name" in row for row in found):
                    return found
            time.sleep(0.2)
        return self.request("GET", *parts, query=query)

    def put(self, *parts, body=None):
        return self.request("PUT", *parts, body=body or {})

    def post(self, *parts, body=None):
        return self.request("POST", *parts, body=body or {})

    def delete(self, *parts):
        return self.request("DELETE", *parts)

    def wipe(self, prefix):
        """Delete the vhosts and users whose names start with it."""
        for kind in ("vhosts", "users"):
            for row in self.get(kind, query="disable_stats=true"):
                if row["name"].startswith(prefix):
                    if row.get("protected_from_deletion"):
                        self.delete(kind, row["name"], "deletion", "protection")
                    self.delete(kind, row["name"])

    def amqp_url(self, vhost, login="guest:guest"):
        return f"amqp://{login}@127.0.0.1:{self.node.amqp_port}/{quote(vhost, safe='')}"

    @contextmanager
    def channel(self, vhost, login="guest:guest"):
        """A bare pika channel with confirms on."""
        connection = pika.BlockingConnection(pika.URLParameters(self.amqp_url(vhost, login)))
        try:
            channel = connection.channel()
            channel.confirm_delivery()
            yield channel
        finally:
            if connection.is_open:
                connection.close()

    def publish(self, vhost, exchange, routing_key, bodies, **properties):
        with self.channel(vhost) as channel:
            for body in bodies:
                persistent = pika.BasicProperties(**{"delivery_mode": 2, **properties})
                channel.basic_publish(exchange, routing_key, body, persistent)

    def send(self, vhost, exchange, messages):
        """Publish (routing key, body, properties) in one transaction, which is faster than confirms."""
        with pika.BlockingConnection(pika.URLParameters(self.amqp_url(vhost))) as connection:
            channel = connection.channel()
            channel.tx_select()
            for key, body, properties in messages:
                channel.basic_publish(exchange, key, body, properties)
            channel.tx_commit()

    def fill(self, vhost, queue, bodies):
        self.send(vhost, "", ((queue, body, pika.BasicProperties(delivery_mode=2)) for body in bodies))

    def counts(self, vhost, queue):
        """The exact numbers of ready messages and of consumers."""
        with self.channel(vhost) as channel:
            reply = channel.queue_declare(queue, passive=True).method
            return reply.message_count, reply.consumer_count

    def ready(self, vhost, queue):
        return self.counts(vhost, queue)[0]

    def take_all(self, vhost, queue):
        """Remove the ready messages, as (method, properties, body)."""
        taken = []
        with self.channel(vhost) as channel:
            count = channel.queue_declare(queue, passive=True).method.message_count
            channel.basic_qos(prefetch_count=500)
            for method, properties, body in channel.consume(queue, inactivity_timeout=30) if count else ():
                assert method is not None, f"{queue} delivered {len(taken)} of {count} messages"
                taken.append((method, properties, body))
                channel.basic_ack(method.delivery_tag)
                if len(taken) == count:
                    break
        return taken

    # The rest is for the `own_broker` fixtures only: it disturbs every test on the node.

    def kill(self):
        self.node.stop(signal.SIGKILL)

    def stop(self):
        self.node.stop(signal.SIGTERM)

    def start(self):
        self.node.launch()
        self.node.wait_until_ready()

    def freeze(self):
        self.node.send(signal.SIGSTOP)

    def thaw(self):
        self.node.send(signal.SIGCONT)

    @contextmanager
    def prompt_forwarder(self):
        """For restarts inside the block: dead letters that a restart holds up go on within seconds.

        By default the broker looks every three minutes for those that have waited three, so it can take six.
        """
        setting = "dead_letter_worker_publisher_confirm_timeout"
        config = Path(self.node.folder, "advanced.config")
        config.write_text(f"[{{rabbit, [{{{setting}, 5000}}]}}].")
        try:
            yield
        finally:
            config.unlink()
            if self.node.is_running():
                self.thaw()
                self.ctl("eval", f"application:set_env(rabbit, {setting}, 180000).")

    def log_tail(self, count=60):
        logs = sorted(Path(self.node.folder, "log").glob("*.log"))
        return "\n".join(
            line for log in logs for line in log.read_text(errors="replace").splitlines()[-count:]
        )

    def ctl(self, *arguments, program="rabbitmqctl"):
        command = [str(Path(self.node.server).with_name(program)), *arguments]
        return subprocess.run(
            command, env=self.node.environment(), check=True, capture_output=True, text=True
        ).stdout
