"""Builds and pulls on one engine get along, in any order. Two machines share one registry."""

import io
import json
import random
import shutil
import tarfile
from contextlib import ExitStack, suppress

import pytest
from docker.errors import ImageNotFound

from imgbuild.oci.digest import digest_of
from support.cli import Project, imgbuild
from support.containers import derive

CELL = "torch-2.6.0"
STEPS = ("build", "publish", "pull", "rmi", "prune", "run", "diff", "candidate")


class Machine:
    """An engine, a cache and a checkout, with a method for each of STEPS."""

    def __init__(self, engine, project, registry, published, chance):
        self.client, self.project, self.registry = engine.client, project, registry
        self.published, self.chance = published, chance  # the editions that the registry has
        self.edition, self.built = None, None

    def tag(self):
        return f"{self.project.repository}:{self.chance.choice(sorted(self.registry.tags()))}"

    def imgbuild(self, *arguments):
        return imgbuild(*arguments, cwd=self.project.folder, env=self.project.env)

    def check_out(self, edition):
        self.edition, self.built = edition, None
        self.project.write({"edition": edition})

    def build(self, edition=None):
        self.check_out(edition or self.chance.choice("123"))
        self.built = self.project.run("build", "--locked").cell["image"]["id"]

    def publish(self):
        if self.built not in self.client.api.images(quiet=True):
            self.build(self.edition)
        self.project.run("publish")
        self.published.add(self.edition)

    def pull(self):
        self.client.images.pull(self.tag())

    def rmi(self):
        names = [tag for each in self.client.images.list() for tag in each.tags]
        ours = sorted(name for name in names if name.startswith(self.project.repository))
        for name in self.chance.sample(ours, self.chance.randint(min(1, len(ours)), len(ours))):
            with suppress(ImageNotFound):  # a digest and its tags may go together
                self.client.images.remove(name)

    def prune(self):
        self.imgbuild("prune")
        if self.chance.random() < 0.5:
            self.client.images.prune()

    def run(self):
        assert self.imgbuild("run", self.tag(), "cat", "/edition").out in self.published

    def diff(self):
        assert self.imgbuild("diff", self.tag(), self.tag(), "--json").json["packages"] == []

    def candidate(self):
        self.check_out(self.chance.choice(sorted(self.published)))
        assert self.project.run("test", "--candidate").cell["status"] == "passed"

    def check_that_docker_can_inspect_every_image(self):
        for image in self.client.images.list():
            assert image.attrs["Architecture"] and image.attrs["RootFS"]["Layers"], image.tags


def check_that_docker_can_use(client, name):
    """`save`, `push` and `FROM`, which each need every blob."""
    with tarfile.open(fileobj=io.BytesIO(b"".join(client.api.get_image(name)))) as archive:
        (saved,) = json.load(archive.extractfile("manifest.json"))
        assert saved["Layers"] and {*saved["Layers"]} <= {*archive.getnames()}
    copy = f"{name.partition('/')[0]}/copy-{digest_of(name.encode())[7:15]}"
    client.api.tag(name, copy, "1")
    assert '"error"' not in client.images.push(copy, "1")
    client.images.remove(f"{copy}:1")
    derive(client, name, "RUN test -s /edition").remove()


@pytest.mark.parametrize(
    ("seed", "other", "length"),
    [
        pytest.param(1, "overlay2", 24, marks=pytest.mark.on_each_engine),
        pytest.param(2, None, 40, marks=pytest.mark.long),
        pytest.param(3, "overlay2", 40, marks=pytest.mark.long),
    ],
)
def test_no_step_fails_for_what_an_earlier_one_left(
    publisher, registry, new_engine, tmp_path, seed, other, length
):
    chance, published, machines = random.Random(seed), set(), []
    publisher.write({"edition": "1"}).rows({"copy": {"edition": "/"}}).run("lock")
    with ExitStack() as stack:
        for number, kind in enumerate((None, other)):
            engine = stack.enter_context(new_engine(kind=kind))
            env = publisher.env | engine.env
            if number:
                env |= {"IMGBUILD_CACHE": str(tmp_path / "cache"), "IMGBUILD_BUILDER": "auto"}
            elif seed == 3:
                env |= {"IMGBUILD_BUILDER": "classic"}
            folder = shutil.copytree(publisher.folder, tmp_path / f"checkout-{number}")
            project = Project(folder, publisher.repository, publisher.defaults, env)
            machines.append(Machine(engine, project, registry, published, chance))
        machines[1].publish()
        every = [(number, step) for number in (0, 0, 1) for step in STEPS]
        for number, step in chance.sample(2 * every if length > len(every) else every, length):
            print(f"machine {number}: {step}")
            getattr(machines[number], step)()
            machines[number].check_that_docker_can_inspect_every_image()
        for machine in machines:
            machine.client.images.pull(name := f"{publisher.repository}:{CELL}")
            check_that_docker_can_use(machine.client, name)
