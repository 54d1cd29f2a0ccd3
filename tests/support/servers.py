"""A package index, a registry and an engine of the tests' own, all on this machine."""

import base64
import hashlib
import os
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import docker
import pytest
import requests
import yaml
from packaging.utils import canonicalize_name

from support.cli import ROOT, wait_until

USER, PASSWORD = "builder", "correct-horse-battery"
_ON_ANOTHER_HOST = ["unshare", "--uts", "sh", "-c", 'hostname elsewhere && exec "$@"', "sh"]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Index(ThreadingHTTPServer):
    """Serves a folder's packages. `fault` may be "down", "corrupt" or "slow"."""

    if_absent, states_hashes = 404, True
    token = None  # what the path or query of each page must hold
    request_queue_size = 128  # uv opens 50 connections at once, and a dropped one waits for seconds

    def __init__(self, folder, password=None, tls=None):
        super().__init__(("127.0.0.1", 0), _IndexHandler)
        self.folder, self.password, self.fault = folder, password, None
        self.asked, self.released = [], threading.Event()
        login = f"{USER}:{password}@" if password else ""
        if tls:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(tls[1], tls[0])
            self.socket = context.wrap_socket(self.socket, server_side=True)
        self.url = f"{'https' if tls else 'http'}://{login}127.0.0.1:{self.server_port}/simple"
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def __exit__(self, *_):
        self.released.set()
        self.shutdown()
        self.server_close()


class _IndexHandler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        index, path = self.server, self.path.partition("?")[0]
        name = requests.utils.unquote(path.rstrip("/").rpartition("/")[2])
        index.asked.append(self.path)
        login = "Basic " + base64.b64encode(f"{USER}:{index.password}".encode()).decode()
        status, body = 200, b""
        if index.fault == "slow":
            index.released.wait(60)
        if index.fault == "down":
            status = 503
        elif index.password and self.headers["Authorization"] != login:
            status = 401
        elif index.token and not path.startswith("/files/") and index.token not in self.path:
            status = 403
        elif path.startswith("/files/"):
            body = (index.folder / name).read_bytes()
            if index.fault == "corrupt":  # still a valid archive, with another date inside
                body = body[:10] + b"\1" + body[11:]
        else:
            for file in index.folder.glob("*-*"):
                if canonicalize_name(file.name.split("-")[0]) == name:
                    digest = hashlib.sha256(file.read_bytes()).hexdigest()
                    digest = f"#sha256={digest}" if index.states_hashes else ""
                    body += f'<a href="/files/{requests.utils.quote(file.name)}{digest}">{file.name}</a>'.encode()
            status = 200 if body else index.if_absent
        with suppress(ConnectionError):
            self.send_response(status)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

    do_HEAD = do_GET


def certify(folder, is_leaf=False):
    """A key and its own certificate. uv takes one from a server only if it `is_leaf`."""
    folder.mkdir(parents=True, exist_ok=True)
    key, certificate = folder / "key.pem", folder / "certificate.pem"
    command = "openssl req -x509 -newkey rsa:2048 -nodes -days 1 -subj /CN=registry"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    names += ["-addext", "basicConstraints=critical,CA:FALSE"] if is_leaf else []
    subprocess.run([*command.split(), *names], check=True, capture_output=True)
    return key, certificate


class Registry:
    def __init__(self, folder, secure=False, auth=None):
        self.folder, self.port = folder, free_port()
        self.host = f"127.0.0.1:{self.port}"
        self.storage, self.certificate = folder / "storage", folder / "certificate.pem"
        self.storage.mkdir(parents=True, exist_ok=True)
        self.url = f"{'https' if secure else 'http'}://{self.host}/v2"
        self.options = {"auth": (USER, PASSWORD), "verify": self.certificate} if secure else {}
        config = {
            "version": "0.1",
            "storage": {"filesystem": {"rootdirectory": str(self.storage)}},
            "http": {"addr": self.host},
            **({"auth": auth} if auth else {}),
        }
        if secure:
            (key, _), logins = certify(folder), folder / "logins"
            subprocess.run(
                ["htpasswd", "-Bbc", logins, USER, PASSWORD], check=True, capture_output=True
            )
            config["http"]["tls"] = {"certificate": str(self.certificate), "key": str(key)}
            config["auth"] = {"htpasswd": {"realm": "tests", "path": str(logins)}}
        (folder / "config.yml").write_text(yaml.safe_dump(config))

    def start(self):
        with (self.folder / "log").open("a") as log:
            command = ["docker-registry", "serve", self.folder / "config.yml"]
            self.process = subprocess.Popen(command, stdout=log, stderr=log)
        wait_until(lambda: listening(self.port))
        return self

    def kill(self, *_):
        self.process.kill()
        self.process.wait()

    __enter__, __exit__ = start, kill

    def log(self):
        return (self.folder / "log").read_text()

    def manifest(self, tag, path="ml"):
        kinds = ("docker.distribution.manifest.v2", "oci.image.manifest.v1", "oci.image.index.v1")
        kinds += ("docker.distribution.manifest.list.v2",)
        accept = {"Accept": ", ".join(f"application/vnd.{kind}+json" for kind in kinds)}
        options = {**self.options, "headers": accept | self.options.get("headers", {})}
        return requests.get(f"{self.url}/{path}/manifests/{tag}", **options)

    def tags(self, path="ml"):
        listed = requests.get(f"{self.url}/{path}/tags/list", **self.options).json().get("tags")
        return {t: self.manifest(t, path).headers["Docker-Content-Digest"] for t in listed or ()}


def need_root():
    if os.geteuid() != 0 or not shutil.which("apt-get"):
        pytest.skip("an engine or disk of the test's own needs root, on Debian or Ubuntu")


@contextmanager
def small_disk(folder, size):
    need_root()
    folder.mkdir(exist_ok=True, parents=True)
    subprocess.run(["mount", "-t", "tmpfs", "-o", f"size={size}", "tmpfs", folder], check=True)
    try:
        yield lambda size: subprocess.run(
            ["mount", "-o", f"remount,size={size}", folder], check=True
        )
    finally:
        subprocess.run(["umount", "--lazy", folder], check=False)  # an engine's goes with it


class PrivateEngine:
    """A second engine, to kill, freeze or fill. It starts with nothing but the base, pulled.

    An image that is named as `first` is pulled before the base. One that `is_remote` has another
    host name, so that imgbuild sends it archives, as it does to Docker Desktop.
    """

    def __init__(self, base, path=None, kind=None, inside=None, first=None, is_remote=False):
        need_root()
        self.folder = Path(tempfile.mkdtemp(prefix="engine", dir=inside))  # short: it holds sockets
        self.env = {"DOCKER_HOST": f"unix://{self.folder}/docker.sock"}
        self.pulled, self.path = [first, base] if first else [base], path
        self.elsewhere = _ON_ANOTHER_HOST if is_remote else []
        self.kind = {"IMGBUILD_ENGINE": kind} if kind else {}
        subprocess.run([ROOT / "scripts/engine-programs"], env=os.environ | self.kind, check=True)

    def start(self):
        env = {**os.environ, "PATH": ":".join(filter(None, [self.path, os.environ["PATH"]]))}
        with (self.folder / "log").open("a") as log:
            command = [*self.elsewhere, ROOT / "scripts/engine-daemon", self.folder]
            self.process = subprocess.Popen(command, env=env | self.kind, stdout=log, stderr=log)
        self.client = wait_until(self._connect)

    def _connect(self):
        with suppress(docker.errors.DockerException):
            return docker.DockerClient(self.env["DOCKER_HOST"], timeout=600)

    def __enter__(self):
        self.start()
        for name in self.pulled:
            self.client.images.pull(name)
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.process.wait()
        subprocess.run(["pkill", "-f", f"{self.folder}/exec"], check=False)  # left by a kill -9
        for line in reversed(Path("/proc/mounts").read_text().splitlines()):
            if line.split()[1].startswith(f"{self.folder}/"):
                subprocess.run(["umount", "--lazy", line.split()[1]], check=False)
        shutil.rmtree(self.folder, ignore_errors=True)
