"""What an image is made from, as three hashes, each of which covers the one before.

source  the files beside the matrix, and imgbuild's version: known with no engine
recipe  and the base's content: known before a build
inputs  and the versions of Debian's packages, which no lock holds: known after it
"""

import hashlib
import json
import re
import threading
from collections.abc import Iterable
from dataclasses import dataclass

from imgbuild import __version__
from imgbuild.choose.build import demands
from imgbuild.engine import transfer
from imgbuild.engine.client import Engine, ImageInfo
from imgbuild.engine.containers import Containers
from imgbuild.errors import BadInput
from imgbuild.manifest import SHARED_DIGITS
from imgbuild.model import Cell, Component
from imgbuild.render import host
from imgbuild.render.context import Context
from imgbuild.render.plan import VENDOR

_SIMULATE = r"""set -e
source <(printf %s "$0") /tmp/settings /etc/ssl/certs/ca-certificates.crt
apt-get -qq -o Acquire::https::CaInfo="$SSL_CERT_FILE" -o APT::Update::Error-Mode=any update
dpkg-query --show --showformat '${db:Status-Abbrev}${Package} (${Version}\n' |
    sed -n 's/^.i./Inst /p'
apt-get --simulate --no-install-recommends install "$@"
"""


def _hash(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, default=str).encode()).hexdigest()[:12]


def debian_hash(installed: Iterable[Component]) -> str:
    return _hash(sorted({(each.name, each.version) for each in installed if each.kind == "deb"}))


def source_hash(cell: Cell, context: Context) -> str:
    gates: list[object] = [cell.id, cell.archs, cell.driver, cell.allow_jit, cell.tests]
    gates += [cell.optional, sorted(demands(cell).required)]
    if cell.skips_start_test:
        gates.append("start_test: false")
    return _hash(__version__, sorted(context.digests.items()), gates)


@dataclass(frozen=True, kw_only=True)
class Recipe:
    cell: Cell
    source: str
    base: ImageInfo
    override: str | None  # --base
    cuda_from: ImageInfo | None = None

    @property
    def base_name(self) -> str:
        return self.override or self.cell.base

    @property
    def base_content(self) -> str:
        """Not its ID: engines of different kinds give one image different IDs."""
        return _hash(
            self.base.layers, self.base.env, *([self.cuda_from.layers] if self.cuda_from else [])
        )

    @property
    def hash(self) -> str:
        return _hash(self.source, self.base_content)

    @property
    def is_whole(self) -> bool:
        """Whether it alone decides the image."""
        return not self.cell.apt

    def inputs(self, installed: Iterable[Component]) -> str:
        if self.is_whole:
            return self.hash
        return self.hash[:SHARED_DIGITS] + _hash(self.hash, debian_hash(installed))[SHARED_DIGITS:]


class Bases:
    """Each base is looked up once, so that every cell of a run builds on the same one."""

    def __init__(self, *, refresh: bool = False) -> None:
        self._refresh = refresh
        self._found: dict[str, ImageInfo] = {}
        self._lock = threading.Lock()

    def recipe(self, engine: Engine, cell: Cell, context: Context, override: str | None) -> Recipe:
        return Recipe(
            cell=cell,
            source=source_hash(cell, context),
            base=self._image(engine, override or cell.base),
            override=override,
            cuda_from=self._image(engine, cell.cuda_from) if cell.cuda_from else None,
        )

    def _image(self, engine: Engine, name: str) -> ImageInfo:
        with self._lock:
            if name not in self._found:
                present = None if self._refresh else engine.image(name)
                self._found[name] = present or transfer.pull(engine, name)
        image = self._found[name]
        if image.architecture != "amd64":
            fix = f"Run `docker pull --platform linux/amd64 {name}`."
            raise BadInput(f"{name} is for {image.architecture}, and images are for x86-64", fix)
        return image


def debian_on_offer(containers: Containers, recipe: Recipe, network: str | None) -> list[Component]:
    """What a build would install today. Nothing, if apt cannot say: the build finds out why."""
    script = (VENDOR / "settings.sh").read_text(encoding="utf-8")
    done = containers.run(
        recipe.base.id,
        ["bash", "-c", _SIMULATE, script, *recipe.cell.apt],
        env={host.SETTINGS_ARGUMENT: host.packed_settings(None)},
        user="0",
        network=network,
    )
    listed = re.findall(r"^Inst ([^\s:]+)\S* (?:\[\S+\] )?\((\S+)", done.out, re.M)
    versions = dict(listed) if done.status == 0 else {}
    return [Component(kind="deb", name=name, version=v) for name, v in sorted(versions.items())]
