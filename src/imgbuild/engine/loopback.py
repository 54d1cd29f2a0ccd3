"""A registry on loopback that lives for one pull or push by the engine on this machine.

`docker load` takes twice as long as a pull, and `docker save` four times as long as a push. Neither
can leave out a layer by itself.
"""

import io
import socket
import threading
import uuid
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, Self
from urllib.parse import parse_qs, urlsplit

from imgbuild.engine.client import Engine
from imgbuild.oci.digest import CHUNK, digest_of
from imgbuild.oci.layer import Blob, reading

BlobConsumer = Callable[[io.BufferedReader], object]
_TLS_HELLO = b"\x16"


def may_reach_loopback(engine: Engine) -> bool:
    """Say whether the engine may be able to use this registry.

    Podman speaks plain HTTP only to registries that its settings name.
    """
    return engine.info.get("Name") == socket.gethostname() and not engine.is_podman


class LoopbackRegistry(ThreadingHTTPServer):
    daemon_threads = False  # so that closing the server waits for its threads
    request_queue_size = 128

    def __init__(
        self,
        offered: Mapping[str, Blob],
        unwanted: Collection[str] = (),
        take: BlobConsumer | None = None,
    ) -> None:
        """Start a registry.

        A pull gets what is `offered`, by digest or tag. A push gives its blobs to `take`.
        """
        super().__init__(("127.0.0.1", 0), _Handler)
        self.offered, self.unwanted, self.take = offered, set(unwanted), take
        self.repository = (
            f"imgbuild-{uuid.uuid4().hex}"  # other users of the machine cannot guess it
        )
        self.name = f"127.0.0.1:{self.server_port}/{self.repository}"
        self.called = threading.Event()
        self.errors: list[Exception] = []
        self._accepted: list[socket.socket] = []

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        for connection in self._accepted:  # the engine keeps spare ones, each with a thread of ours
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.server_close()
        if self.errors:
            raise self.errors[0]

    def verify_request(self, request: Any, client_address: object) -> bool:
        self._accepted.append(request)
        return True

    def handle_error(self, *_: object) -> None:
        """Ignore a broken connection, which only means that a blob is missing afterwards."""


class _Handler(BaseHTTPRequestHandler):
    server: LoopbackRegistry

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

    def _is_our_repository(self) -> bool:
        if is_ours := self.path.startswith(f"/v2/{self.server.repository}/"):
            self.server.called.set()
        return is_ours

    def _head(self) -> Blob | None:
        name, is_ours = self.path.rpartition("/")[2], self._is_our_repository()
        if is_ours and not self.server.errors and (blob := self.server.offered.get(name)):
            about = {"Content-Type": blob.media_type, "Docker-Content-Digest": blob.digest}
            self._reply(200, about | {"Content-Length": str(blob.size)})
            return blob
        is_there = self.path == "/v2/" or (is_ours and name in self.server.unwanted)
        self._reply(200 if is_there else 404, {"Content-Type": "application/octet-stream"})
        return None

    def do_HEAD(self) -> None:
        self._head()

    def do_GET(self) -> None:
        if blob := self._head():
            try:
                self.wfile.writelines(blob.chunks())
            except ConnectionError:
                pass
            except Exception as error:
                self.server.errors.append(error)

    def do_POST(self) -> None:
        self._reply(202, {"Location": urlsplit(self.path).path + uuid.uuid4().hex})

    def _body(self) -> io.BufferedReader:
        def chunked() -> Any:
            while size := int(self.rfile.readline(), 16):
                yield self.rfile.read(size)
                self.rfile.readline()
            self.rfile.readline()

        if "Content-Length" not in self.headers:
            return reading(chunked())
        sizes = range(int(self.headers["Content-Length"]), 0, -CHUNK)
        return reading(self.rfile.read(min(left, CHUNK)) for left in sizes)

    def _receive_blob(self) -> bool:
        body = self._body()
        try:
            if body.peek(1) and self.server.take:
                self.server.take(body)
            while body.read(CHUNK):
                pass
        except Exception as error:
            self.server.errors.append(error)
            self._reply(400)
            return False
        return True

    def do_PATCH(self) -> None:
        if not self._is_our_repository():
            self._reply(404)
        elif self._receive_blob():
            self._reply(202, {"Location": self.path, "Range": "0-0"})

    def do_PUT(self) -> None:
        if not self._is_our_repository():
            self._reply(404)
        elif "/manifests/" in self.path:
            self._reply(201, {"Docker-Content-Digest": digest_of(self._body().read())})
        elif self._receive_blob():
            digest = parse_qs(urlsplit(self.path).query)["digest"][0]
            self.server.unwanted.add(digest)  # the engine asks for it once more
            self._reply(201, {"Docker-Content-Digest": digest})
