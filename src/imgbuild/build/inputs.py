"""What an image is made from, as three hashes, each of which covers the one before.

source  the files beside the matrix, and imgbuild's version: known with no engine
recipe  and the base's content: known before a build
inputs  and the versions of Debian's packages, which no lock holds: known after it
"""

import hashlib
import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from imgbuild import __version__
from imgbuild.build.bases import Bases
from imgbuild.engine.client import Engine, EngineImage
from imgbuild.engine.containers import Containers
from imgbuild.manifest import SHARED_DIGITS
from imgbuild.model import Cell, Component, Platform
from imgbuild.render import host
from imgbuild.render.context import Context
from imgbuild.render.own_dockerfile import BUILDERS_OWN
from imgbuild.render.plan import VENDOR
from imgbuild.verdict.required import required_names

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
    targets, config, wanted = cell.targets, cell.config, cell.requirements
    # What decides whether an image passes, and is in none of the rendered files.
    gates: list[object] = [cell.id, targets.archs, targets.driver, targets.allow_jit, config.tests]
    gates += [wanted.packages.optional, sorted(required_names(wanted))]
    if not config.start_test:
        gates.append("start_test: false")
    if config.dockerfile:  # with the settings that are applied after it
        gates += [config.dockerfile, config.target, config.build_args, config.secrets]
        gates += [config.user, config.env, config.labels]
    if cell.release:
        gates.append(f"release: {cell.release}")
    return _hash(__version__, sorted(context.digests.items()), gates)


@dataclass(frozen=True, kw_only=True)
class BuildInputs:
    cell: Cell
    source: str
    base: EngineImage
    override: str | None  # --base
    cuda_from: EngineImage | None = None
    others: Mapping[str, EngineImage] = field(default_factory=dict)  # of the project's Dockerfile

    @property
    def base_name(self) -> str:
        return self.override or self.cell.requirements.base

    @property
    def base_content(self) -> str:
        """A hash of the base. Its ID would not do, since that differs between kinds of engine."""
        borrowed = [self.cuda_from.layers] if self.cuda_from else []
        others = ((name, each.layers, each.env) for name, each in self.others.items())
        return _hash(self.base.layers, self.base.env, *borrowed, *others)

    @property
    def recipe(self) -> str:
        return _hash(self.source, self.base_content)

    @property
    def is_fully_locked(self) -> bool:
        """False if the row has apt packages, which no lock pins."""
        return not self.cell.requirements.apt

    def full_hash(self, installed: Iterable[Component]) -> str:
        """The `inputs` hash. It starts as the recipe does, so that tags can be found by either."""
        if self.is_fully_locked:
            return self.recipe
        return (
            self.recipe[:SHARED_DIGITS] + _hash(self.recipe, debian_hash(installed))[SHARED_DIGITS:]
        )


def inputs_of(
    bases: Bases, engine: Engine, cell: Cell, context: Context, override: str | None
) -> BuildInputs:
    wanted, platform = cell.requirements, cell.platform
    return BuildInputs(
        cell=cell,
        source=source_hash(cell, context),
        base=bases.image(engine, override or wanted.base, platform),
        override=override,
        cuda_from=bases.image(engine, wanted.cuda_from, platform) if wanted.cuda_from else None,
        others={
            name: bases.image(engine, name, engine.platform if of == BUILDERS_OWN else Platform(of))
            for name, of in (context.own.bases if context.own else ())
        },
    )


def debian_on_offer(
    containers: Containers, inputs: BuildInputs, network: str | None
) -> list[Component]:
    """The Debian packages that a build would install today, or none if apt fails."""
    script = (VENDOR / "settings.sh").read_text(encoding="utf-8")
    done = containers.run(
        inputs.base.id,
        ["bash", "-c", _SIMULATE, script, *inputs.cell.requirements.apt],
        env={host.SETTINGS_ARGUMENT: host.packed_settings(None)},
        user="0",
        network=network,
    )
    listed = re.findall(r"^Inst ([^\s:]+)\S* (?:\[\S+\] )?\((\S+)", done.out, re.M)
    versions = dict(listed) if done.status == 0 else {}
    return [Component(kind="deb", name=name, version=v) for name, v in sorted(versions.items())]
