"""The layers and images that this machine has made, read back from the cache alone.

A layer of wheels is not kept as a file. It is made from the cached wheels whenever it is read.
"""

import zipfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from hashlib import sha256
from pathlib import Path

from pydantic import TypeAdapter

from imgbuild.errors import Unavailable
from imgbuild.fetch import store
from imgbuild.layers import bytecode, stream
from imgbuild.layers.contents import Records
from imgbuild.layers.members import Member, list_members
from imgbuild.layers.stored import Blobs, Stored, discard_damaged
from imgbuild.layers.stream import Outline, Part
from imgbuild.layers.wheels import Package
from imgbuild.model import Compression, Platform
from imgbuild.oci.description import Description
from imgbuild.oci.digest import digest_of
from imgbuild.oci.image import Image
from imgbuild.oci.layer import GZIP, PLAIN, Blob, Layer, join_chunks
from imgbuild.render.layout import Place
from imgbuild.support import files
from imgbuild.support.cache import Lease
from imgbuild.support.once import Once


@dataclass(frozen=True)
class Recipe:
    """All that a layer of wheels depends on."""

    wheels: tuple[Package, ...]
    place: Place
    python: str | None  # the release that compiles its bytecode, if it has any


@dataclass(frozen=True)
class Written:
    """What a recipe gave, with the hashes that show whether it still gives the same."""

    recipe: Recipe
    diff_id: str
    size: int
    gzip: tuple[str, int]  # the digest and size of its packed form
    crcs: dict[str, int]  # of the wheels' files, by their paths
    bytecode: tuple[str, ...]  # the hashes of the archives that hold its bytecode
    outline: str  # the hash of the bytes that come from no archive, such as the tar's headers


@dataclass(frozen=True)
class Sealed:
    """A sealed image's config, which names its layers and its base."""

    config: str
    digest: str  # of the config
    compression: Compression  # that its layers had when it was built
    bases: tuple[str, ...] = ()  # the IDs of the bases whose blobs it has, as those came


WRITTEN, _SEALED = TypeAdapter(Written), TypeAdapter(Sealed)
_BASE = TypeAdapter(tuple[str, tuple[Stored, ...]])


class LayerCache:
    def __init__(self, lease: Lease, compression: Compression) -> None:
        self.lease, self.records = lease, Records(lease)
        self.blobs = Blobs(self.records, compression)
        self._wheels = Once[Part]()

    def keep_sealed(self, image_id: str, image: Image, bases: Sequence[str] = ()) -> None:
        """Remember a sealed image under its ID in the engine, which its run record names.

        `bases` has the IDs of the images that it was built on, which may be sealed images too.
        """
        beneath = [each for base in bases if (kept := self.sealed(base)) for each in kept.bases]
        config, compression = image.config, self.blobs.compression
        sealed = Sealed(config.decode(), digest_of(config), compression, (*bases, *beneath))
        self.records.put(("sealed", image_id), _SEALED, sealed)

    def list_layers(
        self, image: Description, bases: Sequence[str], is_sent: Callable[[str], bool]
    ) -> dict[str, Layer]:
        """Return those of an image's layers that the cache has, by their diff IDs."""
        layers = {each: layer for each in image.layers if (layer := self.recall(each, is_sent))}
        for base in filter(None, (self.base(each, image.platform) for each in reversed(bases))):
            layers |= base.by_diff_id
        return layers

    def sealed_image(
        self, image_id: str, is_sent: Callable[[str], bool] = lambda _: False
    ) -> Image | None:
        """Return a sealed image, or None if a part of it was removed from the cache."""
        if not (kept := self.sealed(image_id)):
            return None
        described = Image(config := kept.config.encode(), ()).described
        known = self.list_layers(described, kept.bases, is_sent)
        is_whole = known.keys() >= set(described.layers)
        return Image(config, tuple(known[each] for each in described.layers)) if is_whole else None

    def sealed(self, image_id: str) -> Sealed | None:
        kept = self.records.get(("sealed", image_id), _SEALED)
        return kept if kept and digest_of(kept.config.encode()) == kept.digest else None

    def keep_base(
        self, image_id: str, platform: Platform, config: bytes, layers: Sequence[Stored]
    ) -> None:
        self.records.put(("base", image_id, platform), _BASE, (config.decode(), tuple(layers)))

    def base(self, image_id: str, platform: Platform) -> Image | None:
        """Return a base with the blobs that it came with, or None if any was removed from the
        cache.
        """
        config, listed = self.records.get(("base", image_id, platform), _BASE) or ("", ())
        layers = tuple(filter(None, map(self.blobs.layer, listed)))
        return Image(config.encode(), layers) if config and len(layers) == len(listed) else None

    def recall(self, diff_id: str, is_sent: Callable[[str], bool]) -> Layer | None:
        """Return a layer that was made here, or None if it was removed from the cache.

        One whose blob `is_sent` already will not be read, so its wheels need not be here.
        """
        written = self.records.get(("written", diff_id), WRITTEN)
        if written and self.has_archives(written):
            return self.layer(written)
        if written and self.blobs.compression == "gzip":  # packed anew, it would be another blob
            return self.layer(written) if is_sent(written.gzip[0]) else None
        return self.blobs.recall(diff_id)

    def layer(self, written: Written, restore: Callable[[], object] = lambda: None) -> Layer:
        """Return a layer of wheels. `restore` is called before its bytes are read."""

        def made(form: Callable[[Sequence[Part], Outline], Iterator[bytes]]) -> Iterator[bytes]:
            """Equal archives and outlines give equal layers, and are far quicker to hash."""
            restore()
            if not self.has_archives(written) or self.hashes(written.recipe) != written.bytecode:
                raise self._discard_damaged(written)
            outline = sha256()
            yield from join_chunks(form(self.parts(written.recipe), outline.update))
            if outline.hexdigest() != written.outline:
                raise self._discard_damaged(written)

        chunks, (digest, size) = partial(made, stream.stream_plain_tar), written.gzip
        plain = Blob(digest=written.diff_id, size=written.size, media_type=PLAIN, chunks=chunks)
        if self.blobs.compression != "gzip":
            return Layer(plain=plain, packed=partial(self.blobs.packed, plain))
        gzip = Blob(
            digest=digest, size=size, media_type=GZIP, chunks=partial(made, stream.stream_gzip)
        )
        return Layer(plain=plain, packed=lambda: gzip)

    def parts(self, recipe: Recipe) -> list[Part]:
        """Return each wheel's own files, and after it its bytecode."""
        found = []
        for wheel in recipe.wheels:
            found.append(self.wheel(wheel, recipe.place))
            if entry := self.bytecode_of(wheel, recipe):
                with zipfile.ZipFile(entry) as kept:
                    found.append(Part(entry, [Member(f"/{i.filename}", i) for i in kept.filelist]))
        return found

    def wheel(self, wheel: Package, place: Place) -> Part:
        """Return a cached wheel, with its hash checked, and the files that it installs."""

        def read() -> Part:
            if not (path := store.find(wheel.sha256, self.lease)):
                raise discard_damaged([])
            return Part(path, list_members(path, place))

        return self._wheels((wheel, place), read)

    def bytecode_of(self, wheel: Package, recipe: Recipe) -> Path | None:
        """Return the place of the zip with a wheel's bytecode, or None if it is to have none."""
        members = self.wheel(wheel, recipe.place).members if recipe.python else ()
        has_sources = any(bytecode.is_source(member.path) for member in members)
        return self._locate_bytecode_entry(wheel, recipe) if has_sources else None

    def hashes(self, recipe: Recipe) -> tuple[str, ...]:
        """Hash each of the recipe's zips of bytecode."""
        entries = (self.bytecode_of(wheel, recipe) for wheel in recipe.wheels)
        return tuple(map(files.sha256, filter(None, entries)))

    def _locate_bytecode_entry(self, wheel: Package, recipe: Recipe) -> Path:
        place = recipe.place
        key = ("stored", wheel.sha256, recipe.python, place.left_out, place.shares_nvidia)
        return self.lease.entry("bytecode", sha256(repr(key).encode()).hexdigest())

    def has_archives(self, written: Written) -> bool:
        """Say whether the wheels and the bytecode of a layer are all in the cache."""
        wheels = written.recipe.wheels
        zips = sum(self._locate_bytecode_entry(wheel, written.recipe).exists() for wheel in wheels)
        has_wheels = all(self.lease.entry("wheels", wheel.sha256).exists() for wheel in wheels)
        return has_wheels and zips == len(written.bytecode)

    def _discard_damaged(self, written: Written) -> Unavailable:
        recipe = written.recipe
        records = map(self.records.path, (recipe, ("written", written.diff_id)))
        return discard_damaged(
            [*records, *(self._locate_bytecode_entry(w, recipe) for w in recipe.wheels)]
        )
