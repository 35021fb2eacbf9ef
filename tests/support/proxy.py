"""An HTTP proxy in front of a test broker, which records requests and misbehaves on demand."""

import http.client
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Proxy(ThreadingHTTPServer):
    """`interfere(request)` may answer a request itself, and returns true if it has."""

    daemon_threads = True
    request_queue_size = 128

    def __init__(self, port, interfere=lambda request: False):
        super().__init__(("127.0.0.1", 0), _Request)
        self.upstream_port = port
        self.interfere = interfere
        self.requests = []
        self.url = f"http://guest:guest@127.0.0.1:{self.server_port}"

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def handle_error(self, *_):
        """A client that gave up is what several tests are about."""

    @property
    def writes(self):
        return [request for request in self.requests if request[0] != "GET"]


class _Request(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def forward(self, port=None):
        upstream = http.client.HTTPConnection("127.0.0.1", port or self.server.upstream_port, timeout=120)
        try:
            headers = {k: v for k, v in self.headers.items() if k.lower() != "accept-encoding"}
            upstream.request(self.command, self.path, self.body, headers)
            reply = upstream.getresponse()
            return reply.status, reply.read()
        finally:
            upstream.close()

    def answer(self, status, body=b""):
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
        return True

    def drop(self):
        self.close_connection = True
        return True

    def serve(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.command, self.path))
        if not self.server.interfere(self):
            self.answer(*self.forward())

    do_GET = do_PUT = do_POST = do_DELETE = serve

    def log_message(self, *_):
        pass
