"""Liveness and readiness over HTTP, for Kubernetes."""

import json
import socket
import threading
from dataclasses import asdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rabbit_setup._library.working.base import BaseWorker

_GRACE_SECONDS = 10


def serve_probes(worker: BaseWorker, host: str, port: int) -> None:
    class Probe(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            health, limit = worker.health(), worker._settings.handler_timeout
            # A restart cures no outage, so only a handler that its timeout failed to end counts as death.
            is_live = not limit or (health.oldest_handler_age or 0) < limit + _GRACE_SECONDS
            answers = {"/livez": is_live, "/readyz": is_live and health.connected}
            is_well = answers.get(self.path.partition("?")[0])
            if is_well is None:
                return self.send_error(404, "Ask for /livez or /readyz")
            self.send_response(200 if is_well else 503)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(asdict(health)).encode())
            return None

        def log_message(self, format: str, *args: object) -> None:
            """Probes come every few seconds."""

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    server = Server((host, port), Probe)
    threading.Thread(target=server.serve_forever, name="probes", daemon=True).start()
