"""A token service for the tests' registry, which can behave as Azure's and Quay's do."""

import base64
import json
import threading
import time
import uuid
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import padding

from support.servers import PASSWORD, USER, Registry, certify

IDENTITY_TOKEN = "a-long-lived-refresh-token"


def _encoded(data):
    return base64.urlsafe_b64encode(data).rstrip(b"=").decode()


class TokenService(ThreadingHTTPServer):
    """Plain HTTP. Like Quay's, it grants no pull on a repository that nobody has pushed to."""

    def __init__(self, folder):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.key, self.certificate = certify(folder)
        self.logins, self.repositories = [], set()
        realm = f"http://127.0.0.1:{self.server_port}/token"
        token = {"realm": realm, "service": "tests", "issuer": "tests"}
        auth = {"token": token | {"rootcertbundle": str(self.certificate)}}
        self.registry = Registry(folder, auth=auth)

    def __enter__(self):
        threading.Thread(target=self.serve_forever, daemon=True).start()
        self.registry.start()
        self.registry.options = {
            "headers": {"Authorization": f"Bearer {self.token({'ml': ['pull']})}"}
        }
        return self

    def __exit__(self, *_):
        self.registry.kill()
        self.shutdown()
        self.server_close()

    def token(self, granted):
        chain = "".join(self.certificate.read_text().splitlines()[1:-1])
        claims = {
            "iss": "tests",
            "aud": "tests",
            "sub": USER,
            "jti": uuid.uuid4().hex,
            "nbf": int(time.time()) - 60,
            "exp": int(time.time()) + 3600,
            "access": [{"type": "repository", "name": n, "actions": a} for n, a in granted.items()],
        }
        parts = ({"typ": "JWT", "alg": "RS256", "x5c": [chain]}, claims)
        text = ".".join(_encoded(json.dumps(part).encode()) for part in parts)
        key = serialization.load_pem_private_key(self.key.read_bytes(), None)
        return f"{text}.{_encoded(key.sign(text.encode(), padding.PKCS1v15(), hashes.SHA256()))}"


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def answer(self, query, accepted):
        granted = {}
        for _, name, actions in (scope.split(":") for scope in query.get("scope", ())):
            if accepted and "push" in actions:
                self.server.repositories.add(name)
            if accepted and name in self.server.repositories:
                granted[name] = [*granted.get(name, ()), *actions.split(",")]
        token = self.server.token(granted)
        body = json.dumps({"token": token, "access_token": token}).encode()
        self.send_response(200 if accepted else 401)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def do_GET(self):
        login = base64.b64decode(self.headers.get("Authorization", "")[6:]).decode()
        self.server.logins.append(login)
        self.answer(parse_qs(urlsplit(self.path).query), login == f"{USER}:{PASSWORD}")

    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        self.answer(form, form.get("refresh_token") == [IDENTITY_TOKEN])
