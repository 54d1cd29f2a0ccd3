"""Hosted registries' habits, played by a proxy in front of the real registry."""

import base64
import io
import json
import os
import shutil
import subprocess
import sys
import time

import pytest

from imgbuild import manifest
from imgbuild.errors import CellFailed
from imgbuild.oci import connection
from imgbuild.oci import registry as registries
from imgbuild.oci.digest import digest_of
from imgbuild.oci.image import Image
from imgbuild.oci.registry import OCI_MANIFEST, RawManifest, Registry
from imgbuild.release.cosign import Cosign
from support.cli import ROOT, Project, imgbuild
from support.proxy import Proxy
from support.servers import PASSWORD, USER, certify
from support.tokens import IDENTITY_TOKEN, TokenService


@pytest.fixture
def client_of(monkeypatch, tmp_path):
    def client_of(host):
        monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
        for name, value in {"": host, "_USERNAME": USER, "_PASSWORD": PASSWORD}.items():
            monkeypatch.setenv(f"IMGBUILD_REGISTRY{name}", value)
        return Registry(f"{host}/ml")

    return client_of


def upload(client, data=b"a layer"):
    client.upload(digest_of(data), io.BytesIO(data))
    return client.has_blob(digest_of(data))


def is_signed_and_verified(client, key):
    upload(client, b"{}")
    config = {"mediaType": "application/vnd.oci.image.config.v1+json", "size": 2}
    image = {"schemaVersion": 2, "mediaType": OCI_MANIFEST, "layers": []}
    manifest = RawManifest(
        json.dumps(image | {"config": config | {"digest": digest_of(b"{}")}}).encode()
    )
    client.put("signed", manifest)
    cosign = Cosign(client, str(key)).unlock()
    cosign.sign(manifest.digest, "{}")
    return cosign.verifies(manifest.digest)


def test_the_login_never_follows_a_location_to_plain_http(
    registry, client_of, tmp_path, monkeypatch
):
    """The registry does not know of the proxy's TLS, so each Location that it gives is http."""

    def ask_for_a_login(request):
        return None if request.headers["Authorization"] else (401, {"WWW-Authenticate": "Basic"})

    tls = certify(tmp_path / "tls")
    monkeypatch.setenv("SSL_CERT_FILE", str(tls[1]))
    with Proxy(registry.host, ask_for_a_login, tls) as proxy:
        client = client_of(proxy.host)
        assert (
            client.connection.request("POST", "blobs/uploads/")
            .headers["Location"]
            .startswith("http:")
        )
        assert upload(client)

        logins = []
        with Proxy(
            registry.host, lambda r: logins.append(r.headers["Authorization"])
        ) as other_port:
            client.connection.request("GET", f"http://{other_port.host}/v2/")
        assert not any(logins)


def test_a_stall_in_an_upload_is_waited_for(registry, client_of, monkeypatch):
    patches = []

    def stall(request):
        if request.command == "PATCH":
            patches.append(time.sleep(1.5))

    monkeypatch.setattr(connection, "_CONNECT_SECONDS", 0.5)
    with Proxy(registry.host, stall) as proxy:
        assert upload(client_of(proxy.host), bytes(30 << 20)) and len(patches) == 1


def test_a_write_that_is_forbidden_to_a_pull_token(client_of, tmp_path):
    def forbid(request):
        if request.command == "POST" and (token := request.headers["Authorization"]):
            claims = base64.urlsafe_b64decode(token.split(".")[1] + "==")
            return None if b"push" in claims else (403, {})
        return None

    with TokenService(tmp_path) as service, Proxy(service.registry.host, forbid) as proxy:
        service.repositories.add("ml")
        client = client_of(proxy.host)
        assert client.tags() == [] and upload(client)


def test_retry_after_is_obeyed(registry, client_of):
    opens_at = time.monotonic() + 5.5  # later than three plain tries would end

    def limit(request):
        return (429, {"Retry-After": "6"}) if time.monotonic() < opens_at else None

    with Proxy(registry.host, limit) as proxy:
        assert upload(client_of(proxy.host))


def test_certs_d_adds_to_the_usual_authorities(registry, client_of, tmp_path, monkeypatch):
    usual, own = certify(tmp_path / "usual"), certify(tmp_path / "own")
    monkeypatch.setenv("SSL_CERT_FILE", str(usual[1]))
    monkeypatch.setenv("HOME", str(tmp_path))
    with Proxy(registry.host, tls=own) as proxy, Proxy(registry.host, tls=usual) as storage:
        (folder := tmp_path / ".docker/certs.d" / proxy.host).mkdir(parents=True)
        shutil.copy(own[1], folder / "company-root.crt")
        client = client_of(proxy.host)
        assert upload(client) and client.connection.request("GET", f"https://{storage.host}/v2/").ok


def test_a_layer_past_the_registrys_limit_is_not_sent(registry, client_of, monkeypatch):
    monkeypatch.setitem(registries._LAYER_LIMITS, registry.host, 3)
    with pytest.raises(CellFailed, match="Split the largest"):
        upload(client_of(registry.host))
    assert "blobs/uploads" not in registry.log()


@pytest.mark.skipif(not shutil.which("cosign"), reason="cosign is not installed")
def test_signing_with_an_identity_token_and_a_cosign_that_hides_its_flags(tmp_path, monkeypatch):
    wrapper = tmp_path / "bin/cosign"
    wrapper.parent.mkdir()
    script = f'case "$*" in *--help*) exec >/dev/null;; esac\nexec {shutil.which("cosign")} "$@"'
    wrapper.write_text(f"#!/bin/sh\n{script}")
    wrapper.chmod(0o755)
    monkeypatch.setenv("PATH", f"{wrapper.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("DOCKER_CONFIG", str(tmp_path))
    monkeypatch.setenv("COSIGN_PASSWORD", "")
    subprocess.run(["cosign", "generate-key-pair"], cwd=tmp_path, check=True, capture_output=True)
    with TokenService(tmp_path) as service:
        login = {service.registry.host: {"identitytoken": IDENTITY_TOKEN}}
        (tmp_path / "config.json").write_text(json.dumps({"auths": login}))
        assert is_signed_and_verified(
            Registry(f"{service.registry.host}/ml"), tmp_path / "cosign.key"
        )


@pytest.mark.long
@pytest.mark.parametrize("version", ["2.5", "2.6"])
def test_signing_with_an_older_cosign(registry, tmp_path, monkeypatch, version):
    """In 2.5, `attest` has a flag that `sign` lacks."""
    install = [sys.executable, ROOT / "scripts/conda_tools.py", tmp_path, f"cosign {version}.*"]
    subprocess.run(install, check=True)
    monkeypatch.setenv("PATH", f"{tmp_path}/bin:{os.environ['PATH']}")
    monkeypatch.setenv("COSIGN_PASSWORD", "")
    subprocess.run(["cosign", "generate-key-pair"], cwd=tmp_path, check=True, capture_output=True)
    assert is_signed_and_verified(Registry(f"{registry.host}/ml"), tmp_path / "cosign.key")


def test_a_blob_is_mounted_where_the_token_must_cover_its_repository(client_of, tmp_path):
    """As Quay does, the proxy starts a plain upload if the token may not read the source."""

    def mount_only_if_covered(request):
        token = request.headers["Authorization"]
        claims = base64.urlsafe_b64decode(token.split(".")[1] + "==") if token else b""
        if token and b'"name": "ml"' not in claims:
            request.path = (
                request.path.partition("?")[0] if "mount=" in request.path else request.path
            )

    with (
        TokenService(tmp_path) as service,
        Proxy(service.registry.host, mount_only_if_covered) as proxy,
    ):
        assert upload(client_of(proxy.host))
        other = Registry(f"{proxy.host}/other")
        other.start_upload()
        assert other.mount(digest_of(b"a layer"), "ml") and other.has_blob(digest_of(b"a layer"))


@pytest.mark.skipif(not shutil.which("cosign"), reason="cosign is not installed")
@pytest.mark.parametrize("demands", ["a signature", "a scan"])
def test_harbor_blocks_an_image_until_it_has_what_a_project_demands(registry, tmp_path, demands):
    """As Harbor does, the proxy lets cosign read an image in order to sign it."""
    written = set()

    def block(request):
        name = request.path.rpartition("/manifests/")[2]
        written.update([name] if request.command == "PUT" else [])
        is_signed = demands == "a signature" and any(each.endswith(".sig") for each in written)
        is_image = name in written and not name.startswith("sha256-")
        is_read = (
            request.command in ("GET", "HEAD") and "cosign" not in request.headers["User-Agent"]
        )
        return (412, {}) if is_read and is_image and not is_signed else None

    env = {"COSIGN_PASSWORD": ""}
    subprocess.run(["cosign", "generate-key-pair"], cwd=tmp_path, env=os.environ | env, check=True)
    with Proxy(registry.host, block) as proxy:
        project = Project(tmp_path / "app", f"{proxy.host}/ml", env=env)
        project.write({"Dockerfile": "FROM scratch\nCOPY file /", "file": ""})
        project.rows({"name": "app", "dockerfile": "Dockerfile", "archs": ["cpu"]}).run("build")
        assert project.run("publish", f"--sign={tmp_path}/cosign.key").cell["note"] == "published"
        if demands == "a scan":
            assert "wait for the scan" in project.run("publish", expect=3).json["error"]
    assert "app" in registry.tags()


def test_pick_reads_few_images_of_a_long_history_and_puts_releases_first(registry, client_of):
    """Docker Hub counts each GET of a manifest as a pull."""
    client = client_of(registry.host)
    sealed = manifest.parse((ROOT / "tests/stored/manifest.json").read_text())
    for release in (None, "2.0.0rc1", *(f"1.{number}.0" for number in range(120))):
        labels = {manifest.LABEL: sealed.model_copy(update={"release": release}).label()}
        config = json.dumps({"architecture": "amd64", "config": {"Labels": labels}}).encode()
        upload(client, config)
        raw = RawManifest(b"".join(Image(config, ()).manifest()[0].chunks()))
        for tag in [release] if release else ["nightly", sealed.id]:
            client.put(tag, raw)

    def pick(*options):
        before = registry.log().count('"GET /v2/ml/manifests/')
        listed = imgbuild(
            "pick", client.name, f"--gpu={sealed.targets[0]}", "--json", *options
        ).json
        reads = registry.log().count('"GET /v2/ml/manifests/') - before
        return [each["tag"] for each in listed["tags"]], listed["unread"], reads

    names, unread, reads = pick()
    assert names[:2] == ["1.119.0", "1.118.0"] and names[-3:] == ["2.0.0rc1", "nightly", sealed.id]
    assert reads < 30 and len(names) + unread == 123 == len(pick("--all")[0])
