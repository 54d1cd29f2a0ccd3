"""The layers of a cell's locked packages, put on its base in the engine.

Downloading, compiling bytecode, writing and loading overlap: the engine is given whichever first
layers are ready, while the later ones are still being made.
"""

import json
import os
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from typing import Any

from pydantic import TypeAdapter

from imgbuild.build.compiled import Beneath, Compiler
from imgbuild.build.events import Created
from imgbuild.build.side import LOADED, SideBuilds, kept
from imgbuild.engine.client import Engine, EngineImage
from imgbuild.engine.load import load
from imgbuild.layers import overlaps
from imgbuild.layers.stored import Stored
from imgbuild.layers.wheels import Package
from imgbuild.layers.writer import Writer
from imgbuild.lock.lockfile import Pin
from imgbuild.oci.layer import Layer
from imgbuild.render.layout import CondaLayer, Place, WheelLayer
from imgbuild.render.plan import place_of
from imgbuild.support.once import Once

_CREATED = "1980-01-01T00:00:00Z"
# A wheel of the user's that is this large has a layer to itself, so that it is written and pushed
# once. An image may have about 125 layers.
_LARGE, _MOST_LARGE = 30 << 20, 24
_BASE = TypeAdapter(tuple[str, tuple[Stored, ...]])
_taking_base = Once[None]()


@dataclass(frozen=True)
class Made:
    name: str
    layer: Layer
    claims: overlaps.Claims = field(default_factory=dict)  # empty unless it holds wheels
    identity: str = ""  # stands for it, whatever was edited in a project's own Python files


class Assembly:
    def __init__(self, side: SideBuilds, writer: Writer, say: Callable[[str], object]) -> None:
        self.side, self.writer, self.say = side, writer, say
        self.job, self.plan, self.fetcher = side.job, side.job.context.plan, writer.fetcher
        self.made: list[Made] = []
        self.image = self.job.parent
        self._engine, self._loaded = Engine(), 0
        self._sdists: list[Package] = []

    def run(self) -> EngineImage:
        with (
            ThreadPoolExecutor(4) as self._fetching,
            ThreadPoolExecutor(max(1, min(4, (os.cpu_count() or 1) // 2))) as self._writing,
            ThreadPoolExecutor(3) as self._others,
        ):
            try:
                self._load_as_ready(list(self._start()))
            finally:
                for pool in (self._fetching, self._writing, self._others):
                    pool.shutdown(wait=False, cancel_futures=True)
        self._add_compiled()
        claims = {name: paths for each in self.made for name, paths in each.claims.items()}
        overlaps.check(claims, self.job.cell.requirements.packages.optional)
        return self._load()

    def release(self) -> None:
        """Once an image is built on the layers. After a failure they stay, for the next try."""
        for name in self._engine.names(LOADED):
            if name.startswith(self.side.name):
                self._engine.remove(name)

    def _start(self) -> Iterator[Future[list[Made]]]:
        def by_builder(name: str, step: Any) -> Future[list[Made]]:
            return self._others.submit(lambda: [Made(name, self.side.layer(step))])

        self.say("fetching")
        self._base = self._others.submit(self._take_base)
        self._others.submit(self.writer.python)
        if self.plan.borrowed:
            yield by_builder("cuda_from", None)
        for layer in self.plan.stack:
            if isinstance(layer, CondaLayer):
                yield self._others.submit(lambda p: [Made(p.name, self.writer.conda(p))], layer)
            else:
                yield self._start_wheels(layer)
        if self.plan.apt:
            yield by_builder("apt", self.plan.apt)
        yield self._start_wheels(self.plan.packages)

    def _start_wheels(self, layer: WheelLayer) -> Future[list[Made]]:
        def fetch(pin: Pin) -> Package:
            package = self.fetcher.choose(pin)
            if package.is_wheel and self.fetcher.is_new(package):  # compile its bytecode meanwhile
                self.writer.parts(package, self.writer.recipe([package], layer.place))
            return package

        def write() -> list[Made]:
            packages = [each.result() for each in chosen]
            self._sdists += (each for each in packages if not each.is_wheel)
            wheels = [each for each in packages if each.is_wheel]
            by_size = sorted(wheels if layer is self.plan.packages else [], key=lambda w: -w.size)
            large = [w for w in wheels if w in by_size[:_MOST_LARGE] and w.size > _LARGE]
            groups = {w.name: [w] for w in large} | {"": [w for w in wheels if w not in large]}
            return [self._write(n or layer.name, g, layer.place) for n, g in groups.items() if g]

        chosen = [self._fetching.submit(fetch, pin) for pin in layer.pins]
        return self._writing.submit(write)

    def _write(
        self, name: str, wheels: Sequence[Package], place: Place, identity: str = ""
    ) -> Made:
        recipe = self.writer.recipe(wheels, place)
        if not self.writer.known(recipe):
            with ThreadPoolExecutor(4) as pool:
                list(pool.map(lambda wheel: self.writer.parts(wheel, recipe), wheels))
        written = self.writer.write(name, recipe)
        return Made(name, self.writer.layer(written), written.claims, identity)

    def _load_as_ready(self, pending: list[Future[list[Made]]]) -> None:
        while pending:
            self.made += pending.pop(0).result()
            # Each load has a cost of its own, so none is started for layers that are about to come.
            if pending and wait(pending[:1], timeout=0.5).not_done:
                self._load()

    def _add_compiled(self) -> None:
        compiler, place = Compiler(self.side, self.fetcher), self.plan.packages.place
        if sdists := sorted(self._sdists, key=lambda package: package.name):
            self.made.append(self._write("sdists", compiler.sdists(sdists, self._beneath()), place))
        for pin, step in self.plan.sources.items():
            if step:
                wheel, compiled = compiler.source(step, self._beneath())
            else:
                path = {**self.job.context.user_files, **self.job.fetched}[place_of(pin)].path
                self.fetcher.local[path.name] = path
                wheel = compiled = Package.at(path, pin.name, pin.version, str(pin.sha256))
            self.made.append(self._write(pin.name, [wheel], place, compiled.sha256))

    def _beneath(self) -> Beneath:
        system = [*self.job.parent.layers, *(m.layer.diff_id for m in self.made if not m.claims)]
        paths = (paths for each in self.made for paths in each.claims.values())
        return Beneath(tuple(system), {p: crc for of in paths for p, crc in of.items()}, self._load)

    def _take_base(self) -> tuple[dict[str, Any], list[Layer]]:
        """The base's config, and its layers in the very form in which the engine holds them."""
        base, blobs = self.job.parent, self.writer.blobs
        key = ("base", base.id, base.platform)
        with _taking_base.turn(key):
            config, listed = blobs.records.get(key, _BASE) or ("", ())
            if not config or not all(
                blobs.layer(e) and blobs.records.contents(e.diff_id) for e in listed
            ):
                exported, found = kept(Engine(), base, base.layers, blobs)
                config, listed = exported.decode(), tuple(found[each] for each in base.layers)
                blobs.records.put(key, _BASE, (config, listed))
        return json.loads(config), [layer for layer in map(blobs.layer, listed) if layer]

    def _load(self) -> EngineImage:
        if self._loaded < len(self.made):
            self.say(f"loading {len(self.made)} layers")
            config, below = self._base.result()
            layers = [*below, *(each.layer for each in self.made)]
            history = config.get("history") or []
            if sum(not step.get("empty_layer") for step in history) != len(below):
                history = [{"created": _CREATED}] * len(below)
            ours = [{"created": _CREATED, "created_by": f"imgbuild: {m.name}"} for m in self.made]
            rootfs = {"type": "layers", "diff_ids": [layer.diff_id for layer in layers]}
            config = config | {"rootfs": rootfs, "history": [*history, *ours]}
            name, before = f"{self.side.name}-{uuid.uuid4().hex[:8]}", self.image
            self.image = replace(load(self._engine, config, layers, name), tags=(name,))
            self.side.listen(Created(self.image.id))
            if self._loaded:
                self._engine.remove(before.tags[0])
            self._loaded = len(self.made)
        return self.image
