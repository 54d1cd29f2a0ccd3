"""Taking an image's blobs from the containerd store, by having the engine push to this process.

There `docker save` is four times slower than a push, and cannot leave out a layer.
"""

import io
import socket
import threading
import uuid
from collections.abc import Callable, Container
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import parse_qs, urlsplit

from docker.errors import APIError

from imgbuild.engine.client import Engine, EngineImage
from imgbuild.oci.image import digest_of

Taker = Callable[[io.BufferedReader, int], object]  # given a blob and its size
_TLS_HELLO = b"\x16"


def hand_over(engine: Engine, image: EngineImage, unwanted: Container[str], take: Taker) -> None:
    """Calls `take` from several threads. An engine that cannot reach this process gives nothing."""
    is_here = engine.info.get("Name") == socket.gethostname()
    # An image with no other tag would be deleted when our temporary one is removed.
    if not (engine.has_containerd and is_here and image.tags):
        return
    with _Server(unwanted, take) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        name = f"127.0.0.1:{server.server_port}/{server.repository}"
        try:
            engine.tag(image.id, name, "latest")
            with engine.calling(), suppress(APIError):
                events = engine.api.push(name, "latest", stream=True, auth_config={})
                with engine.streaming():
                    for _ in events:
                        if server.called.is_set():  # so that a kill leaves no name behind
                            break
                    Engine().remove(name)
                    for _ in events:
                        pass
        finally:
            server.shutdown()
            engine.remove(name)
    if server.errors:
        raise server.errors[0]


class _Server(ThreadingHTTPServer):
    daemon_threads = False  # so that closing the server waits for its threads
    request_queue_size = 128

    def __init__(self, unwanted: Container[str], take: Taker) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.unwanted, self.take = unwanted, take
        self.repository = f"imgbuild-{uuid.uuid4().hex}"
        self.called = threading.Event()
        self.errors: list[Exception] = []
        self._accepted: list[socket.socket] = []

    def verify_request(self, request: Any, client_address: object) -> bool:
        self._accepted.append(request)
        return True

    def server_close(self) -> None:
        """The engine keeps spare connections open, on which a thread would wait for ever."""
        for connection in self._accepted:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        super().server_close()

    def handle_error(self, *_: object) -> None:
        """A broken connection only means that a blob is missing afterwards."""


class _Body(io.RawIOBase):
    def __init__(self, source: Any, size: int) -> None:
        self.source, self.left = source, size

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count: int = self.source.readinto(memoryview(buffer)[: self.left])
        self.left -= count
        return count


class _Handler(BaseHTTPRequestHandler):
    """The least of a registry that a push needs."""

    server: _Server

    def handle(self) -> None:
        if self.connection.recv(1, socket.MSG_PEEK) == _TLS_HELLO:  # the engine tries HTTPS first
            self.connection.recv(1 << 16)
            self.wfile.write(b"HTTP/1.0 400 Bad Request\r\n\r\n")
        else:
            super().handle()

    def log_message(self, *_: object) -> None:
        pass

    def _reply(self, status: int, headers: dict[str, str] | None = None) -> None:
        self.send_response(status)
        for name, value in {"Content-Length": "0", **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_HEAD(self) -> None:
        self.server.called.set()
        self._reply(200 if self.path.rpartition("/")[2] in self.server.unwanted else 404)

    def do_POST(self) -> None:
        self._reply(202, {"Location": urlsplit(self.path).path + "blob"})

    def do_PUT(self) -> None:
        if not self.path.startswith(f"/v2/{self.server.repository}/"):
            return self._reply(404)
        size = int(self.headers["Content-Length"])
        body: Any = io.BufferedReader(_Body(self.rfile, size))
        if "/manifests/" in self.path:
            return self._reply(201, {"Docker-Content-Digest": digest_of(body.read())})
        try:
            self.server.take(body, size)
        except Exception as error:
            self.server.errors.append(error)
            return self._reply(400)
        digest = parse_qs(urlsplit(self.path).query)["digest"][0]
        return self._reply(201, {"Docker-Content-Digest": digest})
