"""A plan's layers, each written once and then known by what it was made from."""

import threading
import zipfile
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from hashlib import sha256
from pathlib import Path

from imgbuild.layers import bytecode, conda, stream
from imgbuild.layers.cache import WRITTEN, LayerCache, Recipe, Written
from imgbuild.layers.members import refuse_wheel
from imgbuild.layers.stored import DIFF_ID
from imgbuild.layers.stream import Part
from imgbuild.layers.wheels import Fetcher, Package
from imgbuild.lock.lockfile import Lock
from imgbuild.oci.layer import Layer, join_chunks
from imgbuild.render.layout import CondaLayer, Place
from imgbuild.scan.readers import BROKEN
from imgbuild.support import cancel
from imgbuild.support.meters import inherit_reporting
from imgbuild.support.once import Once

_making = Once[None]()  # so that cells with a layer in common write it once
_installing_python = threading.Lock()


class Writer:
    def __init__(self, cache: LayerCache, fetcher: Fetcher, lock: Lock, *, anew: bool) -> None:
        """Prepare to write layers.

        With `anew`, a layer is written again though the cache knows it.
        """
        self.cache, self.fetcher, self.lock, self.anew = cache, fetcher, lock, anew
        self.records, self.lease, self.blobs = cache.records, cache.lease, cache.blobs
        self.subdir, self.say = fetcher.finder.platform.conda_subdir, fetcher.finder.announce
        self.release, self.minor = lock.versions()["python"], fetcher.python
        self._python, self._prepared = Once[Path | None](), Once[None]()

    def python(self) -> Path | None:
        """Return the host's build of the locked Python, which compiles the bytecode."""

        def find() -> Path | None:
            with _installing_python:
                found = conda.install_host_python(self.lock, self.subdir, self.lease)
            if not found:
                self.say(f"no Python {self.release} runs on this machine, so there is no bytecode")
            return found

        return self._python("python", find)

    def conda(self, plan: CondaLayer) -> Layer:
        """Return the layer of these conda packages, written unless the cache has it."""
        has_python = any(pin.name == "python" for pin in plan.pins)
        python = self.python() if has_python else None
        key = ("conda", plan.prefix, [pin.sha256 for pin in plan.pins], plan.left_out, bool(python))
        with _making.turn(repr(key)):
            known = None if self.anew else self.records.get(key, DIFF_ID)
            if not (layer := self.blobs.recall(known) if known else None):
                self.say(f"writing the layer {plan.name}")
                tar = conda.stream_tar(plan, self.subdir, python, self.minor, self.lease)
                layer = self.blobs.pack(tar)
                self.records.put(key, DIFF_ID, layer.diff_id)
        return layer

    def recipe(self, wheels: Sequence[Package], place: Place) -> Recipe:
        """Return the recipe for these wheels. Outside Python's folders, its release is no part."""
        if place.root:
            return Recipe(tuple(wheels), replace(place, python=""), None)
        return Recipe(tuple(wheels), place, self.release if self.python() else None)

    def wheels(self, name: str, recipe: Recipe) -> tuple[Layer, Written]:
        """Return a layer of wheels, with all that it is read from in the cache."""

        def prepare() -> None:
            with ThreadPoolExecutor(4, initializer=inherit_reporting()) as pool:
                list(pool.map(lambda wheel: self.prepare(wheel, recipe), recipe.wheels))

        with _making.turn(recipe):
            found = None if self.anew else self.records.get(recipe, WRITTEN)
            if not (found and self.records.contents(found.diff_id)):
                prepare()
                self.say(f"writing the layer {name}")
                found = self._write(recipe)
            elif not self.cache.has_archives(found):
                prepare()
            if not self.records.path(key := ("written", found.diff_id)).exists():
                self.records.put(key, WRITTEN, found)
        return self.cache.layer(found, prepare), found

    def _write(self, recipe: Recipe) -> Written:
        parts, outline = self.cache.parts(recipe), sha256()
        diff_id, size = self.records.read(stream.stream_plain_tar(parts, outline.update))
        own = (self.cache.wheel(wheel, recipe.place) for wheel in recipe.wheels)
        crcs = {member.path: member.crc for part in own for member in part.members}
        gzip, hashes = (
            _compute_digest_and_size(stream.stream_gzip(parts)),
            self.cache.hashes(recipe),
        )
        found = Written(recipe, diff_id, size, gzip, crcs, hashes, outline.hexdigest())
        for key in (("written", diff_id), recipe):
            self.records.put(key, WRITTEN, found)
        return found

    def prepare(self, wheel: Package, recipe: Recipe) -> None:
        """Put a wheel and its bytecode into the cache."""

        def fill() -> None:
            self.fetcher.path(wheel)
            if entry := self.cache.bytecode_of(wheel, recipe):
                with _making.turn(entry):
                    if not _is_whole(entry):
                        self._compile(self.cache.wheel(wheel, recipe.place), entry)

        self._prepared((wheel, recipe.place), fill)

    def _compile(self, wheel: Part, entry: Path) -> None:
        """Compile a wheel's Python files into a zip, which goes into a layer as a wheel does.

        The zip is not deflated, since the host's zlib would then decide the layer's digest.
        """
        python = self.python()
        assert python
        with self.lease.scratch() as folder:
            with zipfile.ZipFile(folder / "zip", "w") as made:
                for path, data in bytecode.compile_sources(
                    python, self.minor, _list_sources(wheel)
                ):
                    made.writestr(zipfile.ZipInfo(path[1:]), data)
            self.lease.keep(folder / "zip", entry)


def _is_whole(bytecode: Path) -> bool:
    with suppress(FileNotFoundError, *BROKEN), zipfile.ZipFile(bytecode) as archive:
        return archive.testzip() is None
    return False


def _compute_digest_and_size(chunks: Iterator[bytes]) -> tuple[str, int]:
    seen, size = sha256(), 0
    for chunk in join_chunks(chunks):
        cancel.checkpoint()
        seen.update(chunk)
        size += len(chunk)
    return f"sha256:{seen.hexdigest()}", size


def _list_sources(part: Part) -> Iterator[tuple[str, bytes]]:
    try:
        with zipfile.ZipFile(part.archive) as archive:
            for path, content, _ in part.members:
                if bytecode.is_source(path) and not isinstance(content, bytes):
                    yield path, archive.read(content)
    except BROKEN as error:
        raise refuse_wheel(part.archive, error) from error
