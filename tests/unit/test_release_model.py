"""Seeded histories of `publish` and `rollback`, against a simple model of their contract.

The row is a Dockerfile whose steps download something, so equal inputs give different images. Only
the build is made up. The second repository fails at a random request, and the command is run again.
"""

import hashlib
import json
import random
import re
import shutil
from collections import defaultdict, namedtuple
from contextlib import suppress

import pytest
import requests

from imgbuild import manifest
from imgbuild.build.inputs import source_hash
from imgbuild.cli.options import connect
from imgbuild.errors import ImgbuildError, Unavailable
from imgbuild.layers.cache import LayerCache
from imgbuild.model import Component, ImageRef, now
from imgbuild.model import TestRun as Results
from imgbuild.model.versions import stable_version_of, version_of
from imgbuild.oci.connection import Connection
from imgbuild.oci.digest import digest_of
from imgbuild.oci.image import Image
from imgbuild.oci.registry import Registry
from imgbuild.release import tags
from imgbuild.render.archive import make_tar
from imgbuild.spec.expand import load
from imgbuild.support.cache import Lease
from imgbuild.workflow.prepare.preparer import Preparer
from imgbuild.workflow.publish import command, publisher, rollback
from imgbuild.workflow.results import make_image_record
from imgbuild.workflow.schedule import Run
from imgbuild.workflow.workspace import Workspace
from support import servers
from support.cli import NO_ENGINE, Project

NAMES = "0.9.0 1.0.0 1.0.1 1.2 1.2.1 1.9.0 1.9.1 2.0.0 2.0.1 2.1.0rc1 3.0-SNAPSHOT 3.0.0-0 3.0.0 edge asr-v1.9.1"
ROW = {"name": "app", "dockerfile": "Dockerfile", "archs": ["cpu"], "nightly_tags": ["nightly"]}
ROW["tags"] = ["{release}", "{major}.{minor}", "{major}", "latest"]


class Built(namedtuple("Built", "code download release")):
    @property
    def identity(self):
        return self.code, self.download

    @property
    def inputs_and_packages(self):
        return self.code, self.download // 2  # every other download changes a package


class Model:
    """Each moving tag is a stack of the images that it has named."""

    def __init__(self):
        self.stacks, self.releases, self.withdrawn = defaultdict(list), {}, set()
        self.has_had = defaultdict(set)

    def named(self):
        return {tag: stack[-1] for tag, stack in self.stacks.items() if stack} | self.releases

    def publish(self, image):
        """Return the exit status."""
        name, version = image.release, stable_version_of(image.release)
        if name and self.named().get(name, image) != image:
            return 1
        if not name:
            moving = [] if self.is_barred(image) else ["nightly", "app"]
            latest = self.named().get("latest")
            moving += ["latest"] * bool(moving and not (latest and latest.release))
        elif version:
            series = ("app", "latest", f"{version.major}", f"{version.major}.{version.minor}")
            moving = [tag for tag in series if not self.has_had_newer(tag, version)]
        else:
            moving = [] if any(map(version_of, [name, *self.releases])) else ["app", "latest"]
        self.releases |= {name: image} if name else {}
        for tag in (t for t in moving if t not in self.releases and self.named().get(t) != image):
            if not self.stacks[tag] and tag in ("nightly", "latest"):
                self.stacks[tag] = [each for each in self.stacks["app"] if each != image]
            self.stacks[tag].append(image)
            self.has_had[tag].add(image)
        return 0

    def is_barred(self, night):
        if night in self.withdrawn or night == self.named().get("app"):
            return night in self.withdrawn
        is_rebuild = any(e.inputs_and_packages == night.inputs_and_packages for e in self.withdrawn)
        is_same = any(each.identity == night.identity for each in self.withdrawn)
        return is_same or (is_rebuild and night not in self.has_had["app"])

    def has_had_newer(self, tag, version):
        had = self.releases.values() if tag in ("app", "latest") else self.has_had[tag]
        good = (stable_version_of(each.release) for each in had if each not in self.withdrawn)
        return any(each and each > version for each in good)

    def roll_back(self, name):
        if name:
            if name not in self.releases:
                return 2
            image, target = self.releases[name], None
        else:
            image, *earlier = self.stacks["app"][::-1] or [None]
            earlier = [each for each in earlier if each not in self.withdrawn]
            if not earlier:
                return 2
            target = min(earlier, key=lambda each: each.identity == image.identity)
        version = stable_version_of(image.release)
        own = [f"{version.major}", f"{version.major}.{version.minor}"] if version else []
        leaving = {image}
        for tag in ("app", "latest", "nightly", *own):  # the same image under other seals goes too
            for each in reversed(self.stacks[tag]):
                if each.identity == image.identity:
                    leaving |= set() if each == target or (name and each.release) else {each}
                elif each not in self.withdrawn or each == self.stacks[tag][-1]:
                    break
        self.withdrawn |= leaving
        for stack in self.stacks.values():
            good = [n for n, each in enumerate(stack) if each not in self.withdrawn]
            del stack[good[-1] + 1 if good else len(stack) :]
        return 0


class InMemory:
    """Answers the requests of `Registry`, so that many histories are quick."""

    def __init__(self):
        self.stored = defaultdict(dict)

    def __call__(self, connection, method, address, params=None, data=None, **_):
        stored, reply = self.stored[connection.path], requests.Response()
        reply.status_code, reply._content, reply._content_consumed = 200, b"", True
        if address == "tags/list":
            names = [key[10:] for key in stored if re.match("manifests/(?!sha256:)", key)]
            reply._content = json.dumps({"tags": names}).encode()
        elif method in ("GET", "HEAD"):
            reply.status_code = 200 if address in stored else 404
            reply._content = stored.get(address, b"")
            reply.headers["Docker-Content-Digest"] = digest_of(reply._content)
        elif address.startswith("manifests/"):
            stored[address] = data
        elif method == "PATCH":
            data.seek(0)
            content = b"".join(iter(data.read, b""))
            stored[f"blobs/{digest_of(content)}"] = content
        reply.headers["Location"] = "upload"
        return reply


class World:
    def __init__(self, folder, host, name, chance, request):
        self.chance, self.request, self.requests_left = chance, request, None
        self.repositories = [f"{host}/{name}", f"{host}/{name}-second"]
        self.project = Project(folder / name, self.repositories)
        self.project.write({"Dockerfile": "FROM scratch\nCOPY code /"}).rows(ROW)

    def send(self, connection, *arguments, **options):
        if connection.path.endswith("-second") and self.requests_left is not None:
            self.requests_left -= 1
            if self.requests_left < 0:
                raise Unavailable("the second repository is down")
        return self.request(connection, *arguments, **options)

    def run(self, name):
        tags._registry.cache_clear()  # as in a new process
        matrix = load(self.project.folder / "matrix.yaml", name)
        return Run(matrix, Workspace(matrix.folder, matrix.every), lambda *_: None, connect)

    def build(self, built):
        """Leave what `matrix build` would: a sealed image in the cache, and its run record."""

        def hashed(*parts):
            return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]

        self.project.write({"code": str(built.code)})
        run = self.run(built.release)
        (cell,) = run.matrix.cells
        source = source_hash(cell, Preparer(run.workspace).files(cell))
        sealed = manifest.Manifest(
            **dict.fromkeys(("imgbuild", "framework", "version"), ""),
            **dict.fromkeys(("source", "recipe", "inputs"), source),
            **dict.fromkeys(("targets", "stacks", "findings"), ()),
            id="app",
            allow_jit=False,
            archs={},
            launcher={},
            base=manifest.Base(name="scratch", id="", digest=None),
            release=built.release,
            content=hashed(built.code),
            identity=hashed(built.identity),
            sealed_identity=hashed(built),
        )
        package = Component(kind="pypi", name="a", version=str(built.inputs_and_packages[1]))
        labels = {
            manifest.LABEL: sealed.label(),
            manifest.CREATED: now(),
            "built": json.dumps(built),
        }
        labels |= manifest.component_labels([package])
        with Lease() as lease:
            cache = LayerCache(lease, "gzip")
            layer = cache.blobs.pack([make_tar({"file": b""})])
            image = Image(b'{"architecture": "amd64"}', ()).append(layer, "seal")
            image = image.with_config({"Labels": labels}, now())
            cache.keep_sealed(digest_of(image.config), image)
        named = ImageRef(id=digest_of(image.config))
        run.workspace.save(make_image_record(cell, sealed, named, None, Results()))

    def until_it_ends(self, command):
        """Run a command, and again after each outage. Return its last status."""
        for requests_left in (*self.chance.choices(range(40), k=self.chance.randrange(3)), None):
            self.requests_left = requests_left
            try:
                status = command().status
            except ImgbuildError as error:
                status = error.status
            if status != 3:
                break
        self.requests_left = None
        return status

    def publish(self, name, dry_run=False):
        options = publisher.Options(base=None, require_gpu=False, dry_run=dry_run, key=None)
        return command.Release(self.run(name), options).publish()

    def roll_back(self, name):
        options = rollback.Options(to=None, release=name, dry_run=False)
        return rollback.roll_back(self.run(None), options)

    def named(self, repository):
        registry = Registry(repository)
        public = (t for t in registry.tags() if not re.search("-[0-9a-f]{12}|-newest", t))
        return {tag: Built(*json.loads(registry.labels(tag)["built"])) for tag in public}


def live_through(world, steps):
    chance, model, built = world.chance, Model(), Built(0, 0, None)
    names = chance.sample(NAMES.split(), len(NAMES.split()))
    for step in range(steps):
        if chance.random() < 0.3:
            name = chance.choice([None, None, *chance.choices([*model.releases, "7.7"])])
            done, expected = f"rollback {name}", model.roll_back(name)
            status = world.until_it_ends(lambda: world.roll_back(name))  # noqa: B023
        else:
            name = names.pop() if names and chance.random() < 0.6 else None
            code, download = (
                built.code + (chance.random() < 0.3),
                built.download + (chance.random() < 0.7),
            )
            built = Built(code, download, name)
            world.build(built)
            before, planned = model.named(), world.publish(name, dry_run=True).results[0].changes
            done, expected = f"publish {built}", model.publish(built)
            status = world.until_it_ends(lambda: world.publish(name))  # noqa: B023
            moved = {tag for tag, image in model.named().items() if before.get(tag) != image}
            assert {line.split()[2] for line in planned if "would move" in line} == moved, done
        assert status == expected, (step, done)
        for repository in world.repositories:
            assert world.named(repository) == model.named(), (step, done, repository)
    return model


@pytest.fixture
def new_world(tmp_path, monkeypatch):
    monkeypatch.setenv("DOCKER_HOST", NO_ENGINE["DOCKER_HOST"])

    def make(host, seed, request):
        world = World(tmp_path, host, f"seed-{seed}", random.Random(seed), request)
        monkeypatch.setattr(
            Connection, "request", lambda *given, **rest: world.send(*given, **rest)
        )
        return world

    yield make
    tags._registry.cache_clear()


@pytest.mark.parametrize("seed", range(12))
def test_after_every_step_each_tag_names_what_the_model_says(new_world, seed):
    assert live_through(new_world("registry.invalid", seed, InMemory()), 25).withdrawn


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("docker-registry"), reason="docker-registry is not installed")
def test_the_same_holds_in_a_real_registry(new_world, tmp_path):
    with servers.Registry(tmp_path / "registry") as registry:
        assert live_through(new_world(registry.host, 3, Connection.request), 14).withdrawn


def test_the_histories_find_a_rollback_that_withdraws_a_second_image(new_world, monkeypatch):
    monkeypatch.setattr(rollback.backward, "find_unfinished_rollback", lambda _: None)
    with pytest.raises(AssertionError, match="rollback"):
        for seed in range(12):
            live_through(new_world("registry.invalid", seed, InMemory()), 25)


@pytest.mark.parametrize("failing", range(12))
def test_a_rollback_of_two_cells_that_fails_at_any_write_withdraws_one_image_of_each(
    new_world, failing
):
    memory, writes_left = InMemory(), []

    def request(connection, method, *given, **rest):
        if method == "PUT" and writes_left and writes_left.pop():
            raise Unavailable("down")
        return memory(connection, method, *given, **rest)

    world = new_world("registry.invalid", 0, request)
    for number in range(3):
        world.build(Built(number, 0, f"1.{number}.0"))
        world.publish(f"1.{number}.0")
    first = memory.stored["seed-0"]
    memory.stored["other"] = {key.replace("app", "other"): data for key, data in first.items()}
    other = {"name": "other", "repository": "registry.invalid/other"}
    world.project.rows(ROW | {"repository": world.repositories[0]}, ROW | other)
    writes_left += [True, *[False] * failing]
    with suppress(Unavailable):
        assert world.roll_back(None).status == 3
    assert world.roll_back(None).status == 0
    assert world.named(world.repositories[0])["app"].release == "1.1.0"
    assert world.named(other["repository"])["other"].release == "1.1.0"
