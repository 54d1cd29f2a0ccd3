"""A proxy in front of a real registry or engine, which can answer a request in its place."""

import http.client
import socket
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class Proxy(ThreadingHTTPServer):
    """`intercept(request)` may return a status and headers. `target` is host:port, or a socket."""

    def __init__(self, target, intercept=lambda request: None, tls=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.target, self.intercept, self.host = target, intercept, f"127.0.0.1:{self.server_port}"
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls[1], tls[0])
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def handle(self):
        is_plain = not isinstance(self.connection, ssl.SSLSocket)
        if not (is_plain and self.connection.recv(1, socket.MSG_PEEK) == b"\x16"):
            super().handle()

    def forward(self):
        answer = self.server.intercept(self)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if answer:
            status, headers, data = answer[0], {"Content-Length": "0", **answer[1]}.items(), b""
        else:
            upstream = http.client.HTTPConnection(self.server.target.strip("/").split("/")[0])
            if self.server.target.startswith("/"):
                upstream.sock = socket.socket(socket.AF_UNIX)
                upstream.sock.connect(self.server.target)
            upstream.request(self.command, self.path, body, dict(self.headers))
            reply = upstream.getresponse()
            status, headers, data = reply.status, reply.getheaders(), reply.read()
        self.send_response(status)
        for name, value in headers:
            if name.lower() != "transfer-encoding":
                self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)

    do_GET = do_HEAD = do_POST = do_PUT = do_PATCH = forward
