"""Putting the layers of a cell's locked packages on its base, and into the engine.

Downloading, compiling bytecode, writing and loading overlap: the engine is given whichever first
layers are ready, while the later ones are still being made.
"""

import os
import tarfile
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass, field, replace
from typing import Any

from imgbuild.build import export
from imgbuild.build.events import Created
from imgbuild.build.steps import LOADED, StepRunner
from imgbuild.build.wheel_builds import BuildEnvironment, WheelBuilder
from imgbuild.engine.client import EngineImage
from imgbuild.engine.load import load
from imgbuild.layers.wheels import Package
from imgbuild.layers.writer import Writer
from imgbuild.lock.lockfile import Pin
from imgbuild.oci.image import Image
from imgbuild.oci.layer import Layer
from imgbuild.render.layout import CondaLayer, Place, WheelLayer
from imgbuild.render.plan import locate_source
from imgbuild.support.meters import inherit_reporting

# A wheel of the user's that is this large has a layer to itself, so that it is written and pushed
# once. An image may have about 125 layers.
_LARGE, _MOST_LARGE = 30 << 20, 24
# On the containerd store a builder works on top of this empty layer, which the image then drops.
# The builder compresses its layers its own way, and without it they would unpack under the same
# names as the published ones. A later pull would then skip those (see engine/load.py).
_DIVIDER = bytes(4 * tarfile.BLOCKSIZE)


@dataclass(frozen=True)
class NamedLayer:
    name: str
    layer: Layer
    crcs: Mapping[str, int] = field(default_factory=dict)  # of its files, if it holds wheels


def _group_wheels(wheels: Sequence[Package]) -> list[tuple[str, list[Package]]]:
    """Return each large wheel alone under its name, and then all others under no name."""
    largest = sorted(wheels, key=lambda wheel: -wheel.size)[:_MOST_LARGE]
    large = [wheel for wheel in wheels if wheel in largest and wheel.size > _LARGE]
    rest = [wheel for wheel in wheels if wheel not in large]
    return [*((wheel.name, [wheel]) for wheel in large), *([("", rest)] if rest else [])]


class Assembly:
    def __init__(
        self,
        runner: StepRunner,
        writer: Writer,
        say: Callable[[str], object],
        before_compiling: Callable[[EngineImage], object],
    ) -> None:
        """Prepare an assembly.

        `before_compiling` gets the image so far, once, if a package's source is to be built.
        """
        self._before_compiling = [before_compiling]
        self.runner, self.writer, self.say = runner, writer, say
        self.job, self.plan, self.fetcher = runner.job, runner.job.context.plan, writer.fetcher
        self.made: list[NamedLayer] = []
        self.image = self.job.parent
        self._engine, self._loaded = runner.engine.reconnect(), 0
        self._sdists: list[Package] = []
        self._divider = writer.blobs.pack([_DIVIDER]) if self._engine.has_containerd else None

    @property
    def layered(self) -> Image:
        """The base with the layers that are made so far, as a builder is given it."""
        image = self._base.result()
        for each in self.made:
            image = image.append(each.layer, each.name)
        return image.append(self._divider, "divider") if self._divider else image

    def export_result(self, built: EngineImage) -> Image:
        """Export the image that a builder has made on these layers from the engine."""
        image = export.export_new_layers(self.layered, self._engine, built, self.writer.blobs)
        return image.without(self._divider) if self._divider else image

    def export_base(self) -> Image:
        """Return the base. It is exported from the engine unless the cache has it."""
        return export.export_base(
            self._engine.reconnect(), self.job.parent, self.writer.cache, anew=self.writer.anew
        )

    def run(self) -> EngineImage:
        """Make every layer, and return the engine's image of the base with them on it."""
        with (
            ThreadPoolExecutor(4, initializer=inherit_reporting()) as self._fetching,
            ThreadPoolExecutor(max(1, min(4, (os.cpu_count() or 1) // 2))) as self._writing,
            ThreadPoolExecutor(3, initializer=inherit_reporting()) as self._others,
        ):
            try:
                self._load_as_ready(list(self._start_layers()))
            finally:
                for pool in (self._fetching, self._writing, self._others):
                    pool.shutdown(wait=False, cancel_futures=True)
        self._add_compiled()
        return self._load()

    def remove_temporary_tags(self) -> None:
        """Remove the layers' temporary tags from the engine.

        A failed build keeps them for the next try.
        """
        for name in self._engine.list_tags(LOADED):
            if name.startswith(self.runner.name):
                self._engine.remove(name)

    def _start_layers(self) -> Iterator[Future[list[NamedLayer]]]:
        def by_builder(name: str, step: Any) -> Future[list[NamedLayer]]:
            base = self._base.result
            return self._others.submit(
                lambda: [NamedLayer(name, self.runner.make_layer(step, base()))]
            )

        self.say("fetching")
        self._base = self._others.submit(self.export_base)
        self._others.submit(self.writer.python)
        if self.plan.borrowed:
            yield by_builder("cuda_from", None)
        for layer in self.plan.stack:
            if isinstance(layer, CondaLayer):
                yield self._others.submit(
                    lambda p: [NamedLayer(p.name, self.writer.conda(p))], layer
                )
            else:
                yield self._start_wheels(layer)
        if self.plan.apt:
            yield by_builder("apt", self.plan.apt)
        yield self._start_wheels(self.plan.packages)

    def _start_wheels(self, layer: WheelLayer) -> Future[list[NamedLayer]]:
        def fetch(pin: Pin) -> Package:
            package = self.fetcher.choose(pin)
            if package.is_wheel and self.fetcher.is_new(package):  # compile its bytecode meanwhile
                self.writer.prepare(package, self.writer.recipe([package], layer.place))
            return package

        def write() -> list[NamedLayer]:
            packages = [each.result() for each in chosen]
            self._sdists += (each for each in packages if not each.is_wheel)
            wheels = [each for each in packages if each.is_wheel]
            groups = _group_wheels(wheels) if layer is self.plan.packages else [("", wheels)]
            return [
                self._write(n or layer.name, group, layer.place) for n, group in groups if group
            ]

        chosen = [self._fetching.submit(fetch, pin) for pin in layer.pins]
        return self._writing.submit(write)

    def _write(self, name: str, wheels: Sequence[Package], place: Place) -> NamedLayer:
        layer, written = self.writer.wheels(name, self.writer.recipe(wheels, place))
        if self._engine.has_containerd:
            layer.packed()  # now, while the engine loads the layers before it
        return NamedLayer(name, layer, written.crcs)

    def _load_as_ready(self, pending: list[Future[list[NamedLayer]]]) -> None:
        while pending:
            self.made += pending.pop(0).result()
            # Each load has a cost of its own, so none is started for layers that are about to come.
            if pending and wait(pending[:1], timeout=0.5).not_done:
                self._load()

    def _add_compiled(self) -> None:
        compiler, place = WheelBuilder(self.runner, self.fetcher), self.plan.packages.place
        if sdists := sorted(self._sdists, key=lambda package: package.name):
            self.made.append(
                self._write(
                    "sdists", compiler.build_sdists(sdists, self._build_environment()), place
                )
            )
        given = {**self.job.context.user_files, **self.job.fetched}
        paths = {
            pin: given[locate_source(pin)].path
            for pin, step in self.plan.sources.items()
            if not step
        }
        self.fetcher.local |= {path.name: path for path in paths.values()}
        wheels = [Package.at(p, pin.name, pin.version, str(pin.sha256)) for pin, p in paths.items()]
        self.made += (
            self._write(name or "wheels", group, place) for name, group in _group_wheels(wheels)
        )
        for pin, step in self.plan.sources.items():
            if step:
                self.made.append(
                    self._write(
                        pin.name, [compiler.build_source(step, self._build_environment())], place
                    )
                )

    def _build_environment(self) -> BuildEnvironment:
        system = [*self.job.parent.layers, *(m.layer.diff_id for m in self.made if not m.crcs)]
        installed = {path: crc for each in self.made for path, crc in each.crcs.items()}
        return BuildEnvironment(tuple(system), installed, self._load_for_compiling)

    def _load_for_compiling(self) -> EngineImage:
        image = self._load()
        while self._before_compiling and any(self.plan.sources.values()):
            self._before_compiling.pop()(image)
        return image

    def _load(self) -> EngineImage:
        if self._loaded < len(self.made):
            self.say(f"loading {len(self.made)} layers")
            name, before = f"{self.runner.name}-{uuid.uuid4().hex[:8]}", self.image
            self.image = replace(load(self._engine, self.layered, name), tags=(name,))
            self.runner.listen(Created(self.image.id))
            if self._loaded:
                self._engine.remove(before.tags[0])
            self._loaded = len(self.made)
        return self.image
