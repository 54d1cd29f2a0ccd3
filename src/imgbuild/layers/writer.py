"""A plan's layers, each written once and then known by what it was made from."""

import threading
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from hashlib import sha256
from pathlib import Path

from pydantic import TypeAdapter

from imgbuild.errors import Unavailable
from imgbuild.fetch import store
from imgbuild.layers import bytecode, conda, stream
from imgbuild.layers.contents import Records
from imgbuild.layers.members import Member, broken, members_of
from imgbuild.layers.stored import DIFF_ID, Blobs, damaged
from imgbuild.layers.stream import Outline, Part
from imgbuild.layers.wheels import Fetcher, Package
from imgbuild.lock.lockfile import Lock
from imgbuild.model import Compression
from imgbuild.oci.layer import GZIP, PLAIN, Blob, Layer, joined
from imgbuild.render.layout import CondaLayer, Place
from imgbuild.scan.readers import BROKEN
from imgbuild.support import cancel, files
from imgbuild.support.once import Once

_making = Once[None]()  # so that cells with a layer in common write it once
_installing_python = threading.Lock()


@dataclass(frozen=True)
class Recipe:
    """All that a layer of wheels depends on."""

    wheels: tuple[Package, ...]
    place: Place
    python: str | None  # the release that compiles its bytecode, if it has any


@dataclass(frozen=True)
class Written:
    recipe: Recipe
    diff_id: str
    size: int
    gzip: tuple[str, int]  # the digest and size of its packed form
    claims: dict[str, dict[str, int]]  # for each wheel, its paths and their CRCs
    bytecode: tuple[str, ...]  # the hashes of the archives that it took its bytecode from
    outline: str  # the hash of what it did not take from an archive, such as its headers


_WRITTEN = TypeAdapter(Written)


class Writer:
    def __init__(
        self,
        fetcher: Fetcher,
        lock: Lock,
        subdir: str,
        say: Callable[[str], object],
        *,
        compression: Compression,
        anew: bool,
    ) -> None:
        """With `anew`, a layer is written again though the cache knows it."""
        self.fetcher, self.lock, self.subdir, self.say, self.anew = fetcher, lock, subdir, say, anew
        self.records: Records = fetcher.records
        self.lease, self.blobs = self.records.lease, Blobs(self.records, compression)
        self.release, self.minor = lock.versions()["python"], fetcher.python
        self._python, self._parts = Once[Path | None](), Once[list[Part]]()

    def python(self) -> Path | None:
        def find() -> Path | None:
            with _installing_python:
                found = conda.host_python(self.lock, self.subdir, self.lease)
            if not found:
                self.say(f"no Python {self.release} runs on this machine, so there is no bytecode")
            return found

        return self._python("python", find)

    def conda(self, plan: CondaLayer) -> Layer:
        has_python = any(pin.name == "python" for pin in plan.pins)
        python = self.python() if has_python else None
        key = ("conda", plan.prefix, [pin.sha256 for pin in plan.pins], plan.left_out, bool(python))
        with _making.turn(repr(key)):
            known = None if self.anew else self.records.get(key, DIFF_ID)
            if not (layer := self.blobs.recall(known) if known else None):
                self.say(f"writing the layer {plan.name}")
                tar = conda.tar_of(plan, self.subdir, python, self.minor, self.lease)
                layer = self.blobs.pack(tar)
                self.records.put(key, DIFF_ID, layer.diff_id)
        return layer

    def recipe(self, wheels: Sequence[Package], place: Place) -> Recipe:
        """Outside Python's own folders, nothing depends on its release."""
        if place.root:
            return Recipe(tuple(wheels), replace(place, python=""), None)
        return Recipe(tuple(wheels), place, self.release if self.python() else None)

    def known(self, recipe: Recipe) -> Written | None:
        found = None if self.anew else self.records.get(recipe, _WRITTEN)
        return found if found and self.records.contents(found.diff_id) else None

    def write(self, name: str, recipe: Recipe) -> Written:
        with _making.turn(recipe):
            if found := self.known(recipe):
                return found
            self.say(f"writing the layer {name}")
            by_wheel = {wheel.name: self.parts(wheel, recipe) for wheel in recipe.wheels}
            outline = sha256()
            diff_id, size = self.records.read(
                stream.plain(self._every_part(recipe), outline.update)
            )
            claims = {n: {m.path: m.crc for m in parts[0].members} for n, parts in by_wheel.items()}
            hashes = self._bytecode_hashes(recipe)
            gzip = _digest_and_size(stream.gzip(self._every_part(recipe)))
            found = Written(recipe, diff_id, size, gzip, claims, hashes, outline.hexdigest())
            for key in (("written", diff_id), recipe):
                self.records.put(key, _WRITTEN, found)
            return found

    def layer(self, written: Written) -> Layer:
        """Its wheels are fetched only if its bytes are asked for."""

        def made(form: Callable[[Sequence[Part], Outline], Iterator[bytes]]) -> Iterator[bytes]:
            """Equal archives and outlines give equal layers, and are far quicker to hash."""
            self._check_archives(written)
            outline = sha256()
            yield from joined(form(self._every_part(written.recipe), outline.update))
            self._check_archives(written)  # a wheel of the user's may have been replaced meanwhile
            if outline.hexdigest() != written.outline:
                raise self._damaged(written)

        chunks, (digest, size) = partial(made, stream.plain), written.gzip
        plain = Blob(digest=written.diff_id, size=written.size, media_type=PLAIN, chunks=chunks)
        if self.blobs.compression != "gzip":
            return Layer(plain=plain, packed=partial(self.blobs.packed, plain))
        gzip = Blob(digest=digest, size=size, media_type=GZIP, chunks=partial(made, stream.gzip))
        return Layer(plain=plain, packed=lambda: gzip)

    def _check_archives(self, written: Written) -> None:
        for wheel in written.recipe.wheels:
            self.fetcher.path(wheel)
        if self._bytecode_hashes(written.recipe) != written.bytecode:
            raise self._damaged(written)

    def _damaged(self, written: Written) -> Unavailable:
        recipe = written.recipe
        records = map(self.records.path, (recipe, ("written", written.diff_id)))
        return damaged([*records, *(self._bytecode_entry(w, recipe) for w in recipe.wheels)])

    def _bytecode_hashes(self, recipe: Recipe) -> tuple[str, ...]:
        parts = (part for wheel in recipe.wheels for part in self.parts(wheel, recipe)[1:])
        return tuple(files.sha256(part.archive) for part in parts)

    def recall(self, diff_id: str) -> Layer | None:
        """A layer that this machine has made before, and can make again."""
        written = self.records.get(("written", diff_id), _WRITTEN)
        compiled = [w for w in written.recipe.wheels if w.is_made_here] if written else []
        if written and all(store.find(wheel.sha256, self.lease) for wheel in compiled):
            return self.layer(written)
        return self.blobs.recall(diff_id)

    def _every_part(self, recipe: Recipe) -> list[Part]:
        return [part for wheel in recipe.wheels for part in self.parts(wheel, recipe)]

    def parts(self, wheel: Package, recipe: Recipe) -> list[Part]:
        """A wheel's own files, and then its bytecode."""

        def find() -> list[Part]:
            path = self.fetcher.path(wheel)
            own = Part(path, members_of(path, recipe.place))
            has_sources = any(bytecode.is_source(member.path) for member in own.members)
            if not (recipe.python and has_sources):
                return [own]
            return [own, self._bytecode(own, self._bytecode_entry(wheel, recipe))]

        return self._parts((wheel, recipe.place), find)

    def _bytecode_entry(self, wheel: Package, recipe: Recipe) -> Path:
        place = recipe.place
        key = ("stored", wheel.sha256, recipe.python, place.left_out, place.shares_nvidia)
        return self.lease.entry("bytecode", sha256(repr(key).encode()).hexdigest())

    def _bytecode(self, own: Part, entry: Path) -> Part:
        """Compile a wheel's Python files into a zip, which goes into a layer as a wheel does.

        The zip is not deflated, since the host's zlib would then decide the layer's digest.
        """
        with _making.turn(entry):
            if not _is_whole(entry):
                python = self.python()
                assert python
                with self.lease.scratch() as folder:
                    with zipfile.ZipFile(folder / "zip", "w") as made:
                        for path, data in bytecode.compiled(python, self.minor, _sources(own)):
                            made.writestr(zipfile.ZipInfo(path[1:]), data)
                    self.lease.keep(folder / "zip", entry)
        with zipfile.ZipFile(entry) as kept:
            return Part(entry, [Member(f"/{info.filename}", info) for info in kept.infolist()])


def _is_whole(bytecode: Path) -> bool:
    with suppress(FileNotFoundError, *BROKEN), zipfile.ZipFile(bytecode) as archive:
        return archive.testzip() is None
    return False


def _digest_and_size(chunks: Iterator[bytes]) -> tuple[str, int]:
    seen, size = sha256(), 0
    for chunk in joined(chunks):
        cancel.checkpoint()
        seen.update(chunk)
        size += len(chunk)
    return f"sha256:{seen.hexdigest()}", size


def _sources(part: Part) -> Iterator[tuple[str, bytes]]:
    try:
        with zipfile.ZipFile(part.archive) as archive:
            for path, content, _ in part.members:
                if bytecode.is_source(path) and not isinstance(content, bytes):
                    yield path, archive.read(content)
    except BROKEN as error:
        raise broken(part.archive, error) from error
