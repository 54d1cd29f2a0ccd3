"""What an image is made from, as three hashes, each of which covers the one before.

source  the files beside the matrix, and imgbuild's version: known with no engine
recipe  and the base's content: known before a build
inputs  and the versions of Debian's packages, which no lockfile holds: known after it

These hashes only let a build be skipped. seal/identity.py says when two images are the same.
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
from imgbuild.errors import Unavailable
from imgbuild.manifest import SHARED_DIGITS, from_labels
from imgbuild.model import Cell, Component
from imgbuild.render import host
from imgbuild.render.context import Files
from imgbuild.render.plan import RELEASE_SETTINGS, VENDOR
from imgbuild.support.text import clean
from imgbuild.verdict.required import list_required_names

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


def source_hash(cell: Cell, context: Files, *, with_release: bool = True) -> str:
    """Hash the cell's row and files. Without its release, two releases of one commit agree."""
    targets, config, wanted = cell.targets, cell.config, cell.requirements
    # What decides whether an image passes, and is in none of the rendered files.
    gates: list[object] = [cell.id, targets.archs, targets.driver, targets.allow_jit, config.tests]
    gates += [wanted.packages.optional, sorted(config.require or list_required_names(wanted))]
    if not config.start_test:
        gates.append("start_test: false")
    later_keys = ("gpu_tests", "features", "ready", "start_args", "start_env")
    gates += [(key, getattr(config, key)) for key in later_keys if getattr(config, key)]
    if config.dockerfile:  # with the settings that are applied after it
        gates += [config.dockerfile, config.target, config.build_args, config.secrets]
        gates += [config.user, config.env, config.labels]
    if cell.stored_names:  # but not their values, which are stored with the image
        gates += [cell.stored_names, cell.texts_in_image]
    if context.parents:
        gates.append(sorted(p.source if with_release else p.id for p in context.parents.values()))
    if config.image:
        gates += [config.image, config.labels]
    if not cell.has_lockfile:
        gates += [config.context, targets.cpu, targets.cards, cell.platform]
        gates.append(targets.datacenter_archs)
    digests = dict(context.digests)
    if not with_release:
        digests.pop(RELEASE_SETTINGS, None)
    elif cell.release:
        gates.append(f"release: {cell.release}")
    if with_release and context.git_states:  # tagging a commit changes a version that is from git
        gates.append(context.git_states)
    return _hash(__version__, sorted(digests.items()), gates)


@dataclass(frozen=True, kw_only=True)
class BuildInputs:
    cell: Cell
    source: str
    unreleased_source: str  # the same, without the release's name
    base: EngineImage | None  # None for a Dockerfile as it is, whose bases are among `others`
    override: str | None  # --base
    cuda_from: EngineImage | None = None
    others: Mapping[str, EngineImage] = field(default_factory=dict)  # of the project's Dockerfile
    # The sealed images of the cells that it builds on, by the names that its Dockerfile has for
    # them.
    parents: Mapping[str, EngineImage] = field(default_factory=dict)

    @property
    def base_name(self) -> str:
        return self.override or self.cell.requirements.base

    @property
    def our_base(self) -> EngineImage:
        """The base of a locked row's image."""
        assert self.base, "the row has a framework"
        return self.base

    @property
    def base_content(self) -> str:
        """A hash of the base. Its ID would not do, since that differs between kinds of engine."""
        borrowed = [self.cuda_from.layers] if self.cuda_from else []
        others = ((name, *_list_inherited(each)) for name, each in self.others.items())
        own = _list_inherited(self.base) if self.base else ()
        # A parent is known by its content, which is the same on whichever machine it was built.
        sealed = ((name, from_labels(each.labels)) for name, each in sorted(self.parents.items()))
        return _hash(*own, *borrowed, *others, *((n, each and each.identity) for n, each in sealed))

    @property
    def recipe(self) -> str:
        return _hash(self.source, self.base_content)

    @property
    def is_fully_locked(self) -> bool:
        """False if the row has apt packages, which no lockfile pins."""
        return not self.cell.requirements.apt

    def content_hash(self, installed: Iterable[Component]) -> str:
        """Hash the inputs without the release's name, to know a rebuild of a withdrawn image."""
        debian = None if self.is_fully_locked else debian_hash(installed)
        return _hash(self.unreleased_source, self.base_content, debian)

    def full_hash(self, installed: Iterable[Component]) -> str:
        """Return the `inputs` hash.

        It starts as the recipe does, so that tags can be found by either.
        """
        if self.is_fully_locked:
            return self.recipe
        return (
            self.recipe[:SHARED_DIGITS] + _hash(self.recipe, debian_hash(installed))[SHARED_DIGITS:]
        )


def _list_inherited(base: EngineImage) -> list[object]:
    """List what an image inherits from its base: the layers, the variables and other settings."""
    others = sorted(
        (k, json.dumps(v, sort_keys=True)) for k, v in base.settings.items() if k != "Env"
    )
    return [base.layers, base.env, *others]


def collect_inputs(
    bases: Bases,
    engine: Engine,
    cell: Cell,
    context: Files,
    override: str | None,
    parents: Mapping[str, EngineImage] | None = None,
) -> BuildInputs:
    wanted, platform = cell.requirements, cell.platform
    named = context.own.bases.get(engine.platform, ()) if context.own else ()
    others = {n: bases.image(engine, n, of) for n, of in named if n not in context.parents}
    if cell.config.image:  # its tag may have moved since the engine pulled it
        name = cell.fill(cell.config.image)
        others[name] = bases.image(engine, name, platform, follow="/" in name)
    return BuildInputs(
        cell=cell,
        source=source_hash(cell, context),
        unreleased_source=source_hash(cell, context, with_release=False),
        base=bases.image(engine, override or wanted.base, platform) if cell.has_lockfile else None,
        override=override,
        cuda_from=bases.image(engine, wanted.cuda_from, platform) if wanted.cuda_from else None,
        others=others,
        parents=parents or {},
    )


def simulate_apt(
    containers: Containers, inputs: BuildInputs, network: str | None
) -> list[Component]:
    """Return the Debian packages that a build would install today."""
    script = (VENDOR / "settings.sh").read_text(encoding="utf-8")
    done = containers.run(
        inputs.our_base.id,
        ["bash", "-c", _SIMULATE, script, *inputs.cell.requirements.apt],
        env={host.SETTINGS_ARGUMENT: host.pack_settings(None)},
        user="0",
        network=network,
    )
    listed = re.findall(r"^Inst ([^\s:]+)\S* (?:\[\S+\] )?\((\S+)", done.out, re.M)
    if done.status != 0:
        error_text = " ".join(clean(done.err).split())[-300:]
        fix = "Check the network and the base's mirror of Debian, and the names under `apt`."
        raise Unavailable(
            f"apt cannot say which versions it would install today: {error_text}", fix
        )
    versions = dict(listed)
    return [Component(kind="deb", name=name, version=v) for name, v in sorted(versions.items())]
