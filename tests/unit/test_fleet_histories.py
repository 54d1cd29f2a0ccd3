"""Random histories of runners for two platforms, against the promises of publishing."""

import json
import random
from contextlib import suppress
from types import SimpleNamespace

import pytest

from imgbuild.errors import BadInput, CellFailed
from imgbuild.model import AMD64, ARM64, Cell, Targets
from imgbuild.oci.registry import RawManifest
from imgbuild.release import backward, decide, tags
from imgbuild.release.forward import OwnTags
from imgbuild.workflow.publish.index import publish_index

OWN = ("latest", "{release}")


class Crash(Exception):
    pass


class World:
    """It is the registry too. Before each write, other runners may act, or this one may crash."""

    name = "registry"

    def __init__(self, seed):
        self.random, self.depth = random.Random(seed), 0
        self.named, self.stored, self.images, self.built = {}, {}, {}, {}
        self.source, self.release, self.is_gated = 0, None, self.random.random() < 0.5

    def tags(self):
        return list(self.named)

    def digest(self, tag):
        return self.named.get(tag)

    def manifest(self, digest):
        return self.stored.get(digest)

    def labels(self, *_):
        return {}

    def put(self, tag, manifest, replace=True):
        if self.random.random() < 0.03:
            raise Crash
        if self.depth < 3 and self.random.random() < 0.15:
            self.happen()
        self.stored[manifest.digest] = manifest
        if not tag.startswith("sha256:") and (replace or tag not in self.named):
            assert not (tag.startswith("v") and tag in self.named), "a release's tag moved"
            self.named[tag] = manifest.digest
            self.check(tag, manifest)

    def check(self, tag, manifest):
        entries = manifest.data.get("manifests", [{"digest": manifest.digest}])
        parts = [self.images[entry["digest"]] for entry in entries]
        assert all(part.passed for part in parts), "a tag names what failed"
        if tag in ("cell", "latest") or tag.startswith("v"):
            assert [part.platform for part in parts] == [AMD64, ARM64]
            assert len({part.source for part in parts}) == 1, (
                "images of different files were joined"
            )
            assert not self.is_gated or all(part.on_gpu for part in parts), (
                "what was held went live"
            )
            assert not tag.startswith("v") or parts[0].release == tag

    def cell(self, platform):
        keys = {"id": "cell", "requirements": None, "config": None, "repository": "a/b"}
        keys |= {"tags": OWN, "platforms": (AMD64, ARM64), "release": self.release}
        return Cell(targets=Targets(platform=platform, archs=("sm_86",)), **keys)

    def edit(self, *_):
        self.release = self.random.choice([None, None, "v1", "v2"])
        self.source = f"{self.random.randrange(2)}{(self.release or 'v0')[1]:>011}"

    def build(self, runner, platform):
        manifest = RawManifest(json.dumps({"image": len(self.images)}).encode())
        self.built[runner, platform] = self.images[manifest.digest] = SimpleNamespace(
            manifest=manifest,
            platform=platform,
            source=self.source,
            release=self.release,
            inputs=f"{self.random.randrange(2)}{self.source[:1]}{self.source[2:]}",  # on two bases
            passed=self.random.random() < 0.8,
            on_gpu=self.random.random() < 0.7,
        )
        self.publish(runner, platform)

    def write(self, actions):
        for action in actions:
            tags.write(self, action)

    def publish(self, runner, platform):
        image, parts = self.built.get((runner, platform)), [self.cell(AMD64), self.cell(ARM64)]
        if not image or image.source != self.source:
            return
        self.stored[image.manifest.digest] = image.manifest
        candidate = decide.Candidate(
            tag_hash=image.inputs,
            failed=not image.passed,
            digest=image.manifest.digest,
            gpu_tested=image.on_gpu,
        )
        state, key = "uploading", self.cell(platform).key
        while state == "uploading":
            offer = decide.offer(
                tags.read_history(self, key), candidate, image.source, today="20260101"
            )
            self.write(offer.actions)
            state = offer.state
        offered = {
            p.platform: self.digest(decide.make_part_tag(p.key, image.source)) for p in parts
        }
        if state == "held" and all(offered.values()):
            options = SimpleNamespace(require_gpu=self.is_gated, dated_only=False)
            publisher = SimpleNamespace(options=options, dry_run=False, verifier=lambda _: None)
            images = {each: self.stored[digest] for each, digest in offered.items()}
            with suppress(CellFailed):  # another index has the release's tag
                publish_index(publisher, parts, images)

    def roll_back(self, *_):
        history = tags.read_history(self, "cell")
        with suppress(BadInput):
            own = OwnTags(tags={"latest": "latest"})
            plan = backward.plan_rollback(history, lambda _: own)
            self.write((*plan.begin, *plan.actions, *plan.end))

    def happen(self):
        events = [self.edit, self.build, self.publish, self.roll_back]
        (event,) = self.random.choices(events, [1, 6, 2, 1])
        self.depth += 1
        with suppress(Crash):
            event(self.random.randrange(2), self.random.choice([AMD64, ARM64]))
        self.depth -= 1


def live_through(seeds, monkeypatch):
    worlds = []
    monkeypatch.setattr(tags, "open_registry", lambda _: worlds[-1])
    monkeypatch.setattr(tags, "read_label_manifest", lambda *_: None)
    for seed in range(seeds):
        worlds.append(World(seed))
        worlds[-1].edit()
        for _ in range(40):
            worlds[-1].happen()
    return worlds


def test_a_tag_names_only_an_index_whose_every_image_passed(monkeypatch):
    worlds = live_through(150, monkeypatch)
    for ending in ("latest", "v1", "-withdrawn"):
        assert sum(any(tag.endswith(ending) for tag in each.named) for each in worlds) > 20


def test_the_histories_find_a_join_that_ignores_the_gate(monkeypatch):
    monkeypatch.setattr("imgbuild.workflow.publish.index._passed_on_gpu", lambda *_: True)
    with pytest.raises(AssertionError, match="what was held went live"):
        live_through(150, monkeypatch)
