"""Token services, signatures, and repositories that an earlier release wrote to."""

import base64
import io
import json
import os
import shutil
import subprocess
import tarfile

import pytest

from imgbuild.engine.client import Engine
from imgbuild.engine.export import export
from imgbuild.oci.digest import digest_of
from imgbuild.oci.registry import Registry
from imgbuild.scan.readers import unpacked
from support.cli import ROOT, imgbuild
from support.containers import derive, output
from support.servers import PASSWORD, USER, free_port
from support.skips import engine_lacks
from support.tokens import IDENTITY_TOKEN, TokenService

CELL = "torch-2.6.0"
LOGIN = {"IMGBUILD_REGISTRY_USERNAME": USER, "IMGBUILD_REGISTRY_PASSWORD": PASSWORD}


def picked(project, *options, expect=0, env=None):
    command = ["pick", project.repository, "--gpu=T4", "--json", *options]
    return imgbuild(*command, cwd=project.folder, env=project.env | (env or {}), expect=expect).json


def test_a_token_service_from_the_first_push_on(make_project, tiny, tmp_path):
    with TokenService(tmp_path) as service:
        registry = service.registry
        project = make_project(f"{registry.host}/ml").rows({})
        project.env["DOCKER_CONFIG"] = str(tmp_path)
        project.run("build", "--skip-published", env=LOGIN)
        wrong = LOGIN | {"IMGBUILD_REGISTRY_PASSWORD": "not-the-password"}
        assert (
            "refused the credentials" in project.run("publish", env=wrong, expect=3).json["error"]
        )
        assert project.run("publish", env=LOGIN).cell["note"] == "published"

        # What `az acr login` leaves.
        nobody = base64.b64encode(b"00000000-0000-0000-0000-000000000000:").decode()
        login = {"auth": nobody, "identitytoken": IDENTITY_TOKEN}
        (tmp_path / "config.json").write_text(json.dumps({"auths": {registry.host: login}}))
        project.rows({"env": {"NIGHT": "2"}}).run("build")
        assert project.run("publish").cell["image"]["digest"] == registry.tags()[CELL]
        assert [tag["tag"] for tag in picked(project)["tags"]] == [CELL]

        counted = registry.log().count('"GET /v2/ml/manifests/')  # Docker Hub counts these
        assert project.run("publish").cell["note"] == "unchanged"
        assert registry.log().count('"GET /v2/ml/manifests/') <= counted + 1


def test_a_registry_on_loopback_is_reached_without_the_proxy(registry, monkeypatch):
    for name in ("http_proxy", "https_proxy"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    monkeypatch.setenv("no_proxy", "example.com")
    assert Registry(f"{registry.host}/never-pushed").tags() == []


def test_an_engine_on_this_machine_gives_only_the_layers_that_are_asked_for(tiny_tag):
    engine, taken = Engine.from_environment(), []
    if not engine.has_containerd:
        engine_lacks("the older store gives small layers too")
    image = engine.image(tiny_tag)

    def take(blob):
        taken.append(digest_of(unpacked(blob).read()))
        return taken[-1]

    with tarfile.open(fileobj=io.BytesIO(b"".join(engine.api.get_image(tiny_tag)))) as archive:
        (saved,) = json.load(archive.extractfile("manifest.json"))
    held = [path.removeprefix("blobs/").replace("/", ":") for path in saved["Layers"][:-2]]
    config = json.loads(export(engine, image, image.layers[-2:], take, held))
    assert {*taken} == {*image.layers[-2:]}
    assert tuple(config["rootfs"]["diff_ids"]) == image.layers
    assert engine.image(tiny_tag).tags == image.tags


@pytest.mark.parametrize("compression", ["gzip", "zstd"])
@pytest.mark.on_each_engine
def test_what_is_pulled_is_what_was_tested(client, publisher, registry, new_engine, compression):
    if compression == "zstd" and client.version()["Version"].startswith("20."):
        engine_lacks("Docker pulls zstd layers from version 23 on")
    with (publisher.rows({}).folder / "matrix.yaml").open("a") as matrix:
        matrix.write(f"compression: {compression}\n")
    built = publisher.run("build").cell["image"]
    publisher.run("publish")
    layers = registry.manifest("torch-2.6.0").json()["layers"]
    assert all(layer["mediaType"].endswith(compression) for layer in layers[1:])  # not the base's
    with new_engine() as engine:
        pulled = engine.client.images.pull(built["tags"][0]).attrs
        assert output(engine.client, built["tags"][0], ["imgbuild-smoke"]).count("passed") == 3
    tested = client.images.get(built["id"]).attrs
    assert pulled["RootFS"] == tested["RootFS"]
    assert pulled["Config"]["Labels"] == tested["Config"]["Labels"]


@pytest.mark.skipif(not shutil.which("cosign"), reason="cosign is not installed")
def test_signing_and_verifying(publisher, registry, tmp_path):
    def cosign(*arguments):
        env = os.environ | publisher.env
        return subprocess.run(["cosign", *arguments], env=env, check=True, capture_output=True)

    publisher.env["COSIGN_PASSWORD"] = "the key's own password"
    for name in ("ours", "theirs"):
        cosign("generate-key-pair", f"--output-key-prefix={tmp_path / name}")
    key, public = tmp_path / "ours.key", tmp_path / "ours.pub"
    publisher.rows({}).run("build")
    for stated, env, words in (
        (key, {"PATH": "/nonexistent"}, "not on PATH"),
        (key, {"COSIGN_PASSWORD": "wrong"}, "COSIGN_PASSWORD"),
        (public, {}, "private key"),
        ("absent.key", {}, "no key file"),
        ("", {}, "no key file"),  # a CI variable that is not set
    ):
        assert words in publisher.run("publish", "--sign", stated, env=env, expect=2).json["error"]
    assert not registry.tags()

    digest = publisher.run("publish", "--sign", key).cell["image"]["digest"]
    log = registry.log()
    assert log.index('.sig HTTP/1.1" 201') < log.index(f'"PUT /v2/ml/manifests/{CELL} ')
    offline = [f"--key={public}", "--new-bundle-format=false", "--insecure-ignore-tlog"]
    cosign("verify", *offline, f"{publisher.repository}:{CELL}")
    attested = cosign(
        "verify-attestation", *offline, "--type=cyclonedx", f"{publisher.repository}:{CELL}"
    )
    assert b"pkg:deb/debian/libc6" in base64.b64decode(json.loads(attested.stdout)["payload"])
    assert picked(publisher, "--verify", public)["tags"][0]["image"].endswith(f"{CELL}@{digest}")
    assert not picked(publisher, "--verify", tmp_path / "theirs.pub", expect=1)["tags"]
    assert "public key" in picked(publisher, "--verify", key, expect=2)["error"]

    publisher.rows({"env": {"SIGNED": "no"}}).run("build")
    publisher.run("publish")
    assert "signature" in picked(publisher, "--verify", public, expect=1)["rejected"][0]["reason"]
    assert publisher.run("publish", "--sign", key).cell["note"] == "unchanged"
    assert picked(publisher, "--verify", public)["tags"]


@pytest.mark.long
def test_a_repository_that_the_first_release_began(client, publisher, registry, base):
    sealed = json.loads((ROOT / "tests/stored/manifest.json").read_text())
    for day, names in (("01", []), ("02", [CELL])):
        label = json.dumps(json.dumps(sealed | {"id": CELL, "inputs": day * 6}))
        image = derive(client, base, f"LABEL imgbuild.manifest={label}")
        for name in (f"{CELL}-202001{day}-{day * 6}", *names):
            image.tag(publisher.repository, name)
            client.images.push(publisher.repository, name)
    old = registry.tags()
    publisher.rows({})
    (tag,) = picked(publisher)["tags"]
    assert tag["run"] == f"docker run --rm -it --shm-size=8g --gpus all {tag['image']}"
    publisher.run("build")
    publisher.run("publish")
    assert [tag["tag"] for tag in picked(publisher)["tags"]] == [CELL]
    for day in ("02", "01"):
        publisher.run("rollback", "--only", CELL)
        assert registry.tags()[CELL] == old[f"{CELL}-202001{day}-{day * 6}"]
