"""What one run does once and uses again: a layer's plain tar, and its connections to an index."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from imgbuild.fetch.settings import Session
from imgbuild.layers import spools


@pytest.fixture
def held(tmp_path, monkeypatch):
    monkeypatch.setattr(spools, "_ROOM", 0)
    monkeypatch.setattr(spools, "_MOST", 4)
    held = spools.Spools(tmp_path)
    yield held
    held.close()


def write(held, key):
    assert list(held.holding(key, [b"ab", b"cd"])) == [b"ab", b"cd"]


def test_a_layer_is_given_once_and_has_no_name(held, tmp_path):
    write(held, "one")
    assert not list(tmp_path.iterdir())
    assert b"".join(held.take("one")) == b"abcd" and held.take("one") is None


def test_half_a_layer_is_not_held(held):
    chunks = held.holding("one", [b"ab", b"cd"])
    next(chunks)
    chunks.close()
    assert held.take("one") is None


def test_no_more_is_held_until_the_engine_has_caught_up(held):
    write(held, "one")
    write(held, "two")
    held.drop(["one"])
    write(held, "three")
    assert [held.take(key) for key in ("one", "two")] == [None, None]
    assert b"".join(held.take("three")) == b"abcd"


def test_nothing_is_held_on_a_disk_that_is_nearly_full(held, monkeypatch):
    monkeypatch.setattr(spools, "_ROOM", 1 << 60)
    write(held, "one")
    assert held.take("one") is None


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
