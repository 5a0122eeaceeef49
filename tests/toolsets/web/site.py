"""Web servers on loopback, and a DNS that knows no others."""

import contextlib
import socket
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

HTML = "text/html; charset=utf-8"


@dataclass
class Seen:
    method: str
    path: str
    headers: dict
    body: bytes


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def handle(self):
        self.server.connections += 1
        with contextlib.suppress(OSError):
            super().handle()

    def dispatch(self):
        self.body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.seen.append(Seen(self.command, self.path, dict(self.headers), self.body))
        route = self.server.routes.get(self.path.partition("?")[0])
        route(self) if route else self.reply("No such page", status=404)

    do_GET = do_POST = do_CONNECT = dispatch  # noqa: N815

    def reply(self, body="", content_type=HTML, status=200, headers=None):
        body = body.encode() if isinstance(body, str) else body
        self.send_response(status)
        given = {"Content-Type": content_type, "Content-Length": len(body), **(headers or {})}
        for name, value in given.items():
            if value is not None:
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


class Site(ThreadingHTTPServer):
    """`routes` maps a path to a function of the handler. `seen` is every request so far."""

    def __init__(self, tls=None):
        super().__init__(("127.0.0.1", 0), Handler)
        if tls:
            self.socket = tls.wrap_socket(self.socket, server_side=True)
        self.routes, self.seen, self.connections = {}, [], 0
        self.closing = threading.Event()
        self.port = self.server_address[1]
        self.host = f"127.0.0.1:{self.port}"
        self.url = f"{'https' if tls else 'http'}://{self.host}"
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def add(self, path, body="", content_type=HTML, status=200, headers=None):
        self.routes[path] = lambda request: request.reply(body, content_type, status, headers)
        return self.url + path

    def redirect(self, path, target):
        return self.add(path, status=302, headers={"Location": target})

    def handle(self, path, function):
        self.routes[path] = function
        return self.url + path

    def __exit__(self, *exception):
        self.closing.set()
        self.shutdown()
        self.server_close()


@contextlib.contextmanager
def loopback_only():
    """Resolve `*.test` to loopback and no other name at all. Yields the names that were asked."""
    real, asked = socket.getaddrinfo, []

    def resolve(host, *args, **kwargs):
        asked.append(host)
        if host in ("127.0.0.1", "localhost") or host.endswith(".test"):
            return real("127.0.0.1", *args, **kwargs)
        raise socket.gaierror(socket.EAI_NONAME, "Name or service not known")

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(socket, "getaddrinfo", resolve)
        for name in ("http_proxy", "https_proxy", "all_proxy", "no_proxy", "pantheon_search"):
            patch.delenv(name, raising=False)
            patch.delenv(name.upper(), raising=False)
        yield asked


@contextlib.contextmanager
def closed_port():
    """Hold a loopback port on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]
