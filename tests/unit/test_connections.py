"""Requests to an index."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from imgbuild.fetch.settings import Session


def test_requests_share_a_connection_and_no_login():
    seen = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            seen.append(
                (self.client_address, self.headers["Authorization"], self.headers["Cookie"])
            )
            self.send_response(204)
            self.send_header("Set-Cookie", "login=1")
            self.end_headers()

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        for login in ("me:secret@", ""):
            Session().get(f"http://{login}127.0.0.1:{server.server_port}/")
        server.shutdown()
    (first, login, _), second = seen
    assert login and second == (first, None, None)
