"""An engine and a registry hold each layer as one blob, and a pull that skipped one is mended."""

import gzip
import io
import json
import zlib

import pytest

from imgbuild.engine.client import Engine
from imgbuild.model import AMD64
from imgbuild.oci.digest import digest_of
from imgbuild.oci.registry import RawManifest, Registry
from support.cli import HERE, imgbuild
from support.skips import engine_lacks

CELL = "torch-2.6.0"


def digests(name, tag):
    return [each["digest"] for each in Registry(name).image_manifest(tag, HERE)["layers"]]


def pack_again(repository, tag):
    """Give the tag's first layers other blobs, as imgbuild 0.4 and mirrors that repack do."""
    registry = Registry(repository)
    old = registry.digest(tag)
    manifest = registry.image_manifest(tag)
    for entry in manifest["layers"][:3]:
        with registry.blob(entry["digest"]) as blob:
            other = blob.read() + gzip.compress(b"", mtime=1)
        registry.upload(digest_of(other), io.BytesIO(other))
        entry.update(digest=digest_of(other), size=len(other))
    for each in [each for each in registry.tags() if registry.digest(each) == old]:
        registry.put(each, RawManifest(json.dumps(manifest).encode()))


def is_whole(name):
    return not Engine.from_environment().lacks_blobs(Engine.from_environment().image(name))


@pytest.mark.on_each_engine
def test_the_base_keeps_its_blobs_and_the_engine_holds_what_is_published(publisher, base):
    built = publisher.rows({}).run("build").cell["image"]
    pushed = publisher.run("publish").cell["image"]
    assert digests(publisher.repository, CELL)[:1] == digests(base, base.rpartition(":")[2])
    assert built["id"] == pushed["digest"] or not Engine.from_environment().has_containerd


@pytest.mark.on_each_engine
def test_an_image_whose_pull_skipped_blobs_can_be_run_compared_audited_and_tested(
    client, publisher
):
    if not Engine.from_environment().has_containerd:
        engine_lacks("only the containerd store keeps blobs")
    publisher.rows({}).run("build")
    name = publisher.run("publish").cell["image"]["tags"][0]
    pack_again(publisher.repository, CELL)
    for command in (
        ["run", name, "true"],
        ["diff", name, name],
        ["audit", name],
        ["matrix", "test", "--candidate"],
    ):
        client.images.pull(name)
        assert not is_whole(name), "this engine no longer skips blobs, so the mending can go"
        imgbuild(*command, cwd=publisher.folder, env=publisher.env)
        assert is_whole(name)
        client.images.remove(Engine.from_environment().image(name).id, force=True)


@pytest.mark.parametrize("reach", ["loopback", "archive"])
@pytest.mark.on_each_engine
def test_a_build_after_a_pull_of_the_same_layers_in_other_blobs(
    publisher, new_engine, reach, tmp_path
):
    if not Engine.from_environment().has_containerd:
        engine_lacks("only the containerd store keeps blobs")
    publisher.rows({}).run("build")
    name = publisher.run("publish").cell["image"]["tags"][0]
    pack_again(publisher.repository, CELL)
    with new_engine(first=name, is_remote=reach == "archive") as engine:
        image = publisher.run("build", env=engine.env).cell["image"]["id"]
        assert len(b"".join(engine.client.api.get_image(image))) > 50 << 20


def test_single_gzip_gives_layers_of_one_member(publisher):
    with (publisher.rows({}).folder / "matrix.yaml").open("a") as matrix:
        matrix.write("compression: single-gzip\n")
    publisher.run("build")
    publisher.run("publish")
    registry = Registry(publisher.repository)
    image = registry.image(registry.image_manifest(CELL, AMD64))
    for digest, diff_id in zip(digests(registry.name, CELL), image.layers, strict=True):
        with registry.blob(digest) as blob:
            assert digest_of(zlib.decompressobj(31).decompress(blob.read())) == diff_id


def test_a_pull_after_compression_has_changed_is_whole(client, publisher):
    if not Engine.from_environment().has_containerd:
        engine_lacks("only the containerd store keeps blobs")
    publisher.rows({}).run("build")
    with (publisher.folder / "matrix.yaml").open("a") as matrix:
        matrix.write("compression: zstd\n")
    client.images.pull(name := publisher.run("publish").cell["image"]["tags"][0])
    assert is_whole(name)


@pytest.mark.on_each_engine
def test_a_base_that_was_pulled_as_an_index_is_audited(base):
    assert imgbuild("audit", base, "--json", expect=None).json["platform"] == HERE
