"""A proxy on loopback before the S3 server, which counts requests and adds delay, a link's limit and faults."""

import ssl
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from http.client import HTTPConnection
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import unquote

_CODES = {403: "AccessDenied", 500: "InternalError", 503: "SlowDown"}


@dataclass
class Request:
    method: str
    path: str
    """As in /bucket/key, without the query."""
    query: str
    range: str | None
    payer: str | None
    sent_bytes: int = 0


class Proxy(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, upstream_port: int, delay_s: float, bytes_per_s: float | None, certificate: Path | None) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.upstream_port, self.delay_s, self.bytes_per_s = upstream_port, delay_s, bytes_per_s
        self.requests: list[Request] = []
        self.fault: Callable[[Request], int | str | None] = lambda request: None
        """Gives 403, 500 or 503; "drop" to cut the reply in half; "stall" to stop there; "silence"; or None."""
        self.closing = threading.Event()
        self._link, self._free_at = threading.Lock(), 0.0
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_name("private.key"))
            self.socket = context.wrap_socket(self.socket, server_side=True, do_handshake_on_connect=False)
        self.endpoint = f"http{'s' * bool(certificate)}://127.0.0.1:{self.server_port}"
        self.options = {"endpoint_url": self.endpoint}

    def gets(self, part: str = "") -> list[Request]:
        """The reads of objects whose path holds `part`."""
        return [each for each in self.requests if each.method == "GET" and not each.query and part in each.path]

    def wait_for_link(self, size: int) -> None:
        if self.bytes_per_s:
            with self._link:
                # A sleep that overran is made up for, or the link would be slower than it is set.
                self._free_at = due = max(self._free_at, time.monotonic() - 0.005) + size / self.bytes_per_s
            time.sleep(max(0.0, due - time.monotonic()))

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # A client that was killed is no error.
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version, disable_nagle_algorithm = "HTTP/1.1", True
    server: Proxy

    def handle(self) -> None:
        self._upstream = HTTPConnection("127.0.0.1", self.server.upstream_port, timeout=60)
        try:
            super().handle()
        finally:
            self._upstream.close()

    def _relay(self) -> None:
        proxy, (path, _, query) = self.server, self.path.partition("?")
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, unquote(path), query, *map(self.headers.get, ("Range", "x-amz-request-payer")))
        proxy.requests.append(request)
        fault = proxy.fault(request)
        time.sleep(proxy.delay_s)
        if isinstance(fault, int):
            data = f"<Error><Code>{_CODES[fault]}</Code><Message>{_CODES[fault]}</Message></Error>".encode()
            return self._reply(request, fault, [("Content-Length", str(len(data)))], data)
        if fault != "silence":
            proxy.wait_for_link(len(body))
            # The Host header stays, as the signature covers it.
            headers = {name: value for name, value in self.headers.items() if name.lower() != "expect"}
            self._upstream.request(self.command, self.path, body or None, headers)
            reply = self._upstream.getresponse()
            data = reply.read()
            kept = [each for each in reply.getheaders() if each[0].lower() != "transfer-encoding"]
            kept += [] if reply.getheader("Content-Length") else [("Content-Length", str(len(data)))]
            self._reply(request, reply.status, kept, data[: len(data) // 2] if fault else data)
        if fault in ("stall", "silence"):
            proxy.closing.wait()
        self.close_connection |= bool(fault)

    def _reply(self, request: Request, status: int, headers: list[tuple[str, str]], data: bytes) -> None:
        self.send_response_only(status)
        for header in headers:
            self.send_header(*header)
        self.end_headers()
        for start in range(0, 0 if self.command == "HEAD" else len(data), 2**18):
            piece = memoryview(data)[start : start + 2**18]
            self.server.wait_for_link(len(piece))
            request.sent_bytes += len(piece)
            self.wfile.write(piece)

    do_GET = do_HEAD = do_PUT = do_POST = do_DELETE = _relay

    def log_message(self, format: str, *args: Any) -> None:
        """`Proxy.requests` is the log."""


@contextmanager
def s3_proxy(
    upstream_port: int, delay_s: float = 0.0, bytes_per_s: float | None = None, certificate: Path | None = None
) -> Iterator[Proxy]:
    with Proxy(upstream_port, delay_s, bytes_per_s, certificate) as proxy:
        threading.Thread(target=proxy.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield proxy
        finally:
            proxy.closing.set()
            proxy.shutdown()
