"""The manifest: an image's static facts and verdicts, sealed in as a file and as a label."""

import re
import textwrap
from collections.abc import Iterable, Mapping
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from imgbuild.model import (
    Assessment,
    Component,
    Feature,
    Finding,
    Held,
    Package,
    Size,
    Stack,
    Support,
    Verdict,
)
from imgbuild.model.runtime import ASSEMBLED, Launcher, Runtime

LABEL = "imgbuild.manifest"
_PACKAGES = "imgbuild.packages"
CREATED = "org.opencontainers.image.created"
PATH = "/opt/imgbuild/manifest.json"
SHARED_DIGITS = 6  # of a recipe's hash, with which the hash of each of its inputs starts
_LATER: dict[str, Verdict] = {"n": "native", "j": "jit"}
_MAX_LABEL = 4096 - len(LABEL)  # containerd's limit, and nerdctl copies labels to containers


class Base(BaseModel):
    name: str
    id: str
    digest: str | None  # None for a base that came from no registry


class Manifest(BaseModel):
    model_config = ConfigDict(frozen=True)

    format: Literal[1] = Field(1, alias="schema")
    imgbuild: str
    id: str
    framework: str
    version: str
    inputs: str
    base: Base
    targets: tuple[str, ...]
    allow_jit: bool
    stacks: tuple[Stack, ...]
    archs: dict[str, Support]
    findings: tuple[Finding, ...]
    launcher: Launcher
    # imgbuild 0.1 wrote none of these.
    source: str = ""
    recipe: str = ""
    fingerprint: str = ""  # of the image that was sealed, which one built FROM it does not share
    later_archs: str = ""  # the GPUs beyond `archs` that the rule supports, as "108:n 130:j"
    packages: tuple[Package, ...] = ()
    components: tuple[Component, ...] = ()
    release: str | None = None
    sizes: tuple[Size, ...] = ()
    content: str = ""  # as `inputs`, but the same under any release's name; from imgbuild 0.5 on
    makes_no_claim: bool = False  # its row has `archs: [none]`
    held: tuple[Held, ...] = ()
    # From imgbuild 0.6 on. seal/identity.py explains both.
    identity: str = ""
    sealed_identity: str = ""
    features: dict[str, Feature] = {}  # as its files show them
    excused_features: tuple[str, ...] = ()  # those that may be broken in an image that passes
    values: dict[str, str] = {}  # what `build` found for the row's placeholders
    stored_runtime: Runtime | None = Field(None, alias="runtime")

    @property
    def runtime(self) -> Runtime:
        """The stored runtime, or the runtime of an image from before imgbuild 0.6.

        A label has neither a runtime nor a launcher, so this needs the whole manifest.
        """
        if self.stored_runtime:
            return self.stored_runtime
        if self.launcher.python or not self.launcher.model_fields_set:
            return Runtime(python=self.launcher.python)
        program_python = "python" if self.launcher.locked else None
        return ASSEMBLED.model_copy(update={"program_python": program_python})

    @property
    def is_cpu(self) -> bool:
        return not (self.targets or self.makes_no_claim)

    @property
    def assessment(self) -> Assessment:
        return Assessment(
            stacks=self.stacks,
            archs=self.archs,
            findings=self.findings,
            packages=self.packages,
            features=self.features,
        )

    def support(self, arch: str) -> Support | None:
        """Return the verdict for an architecture.

        A GPU newer than the table needs a driver newer than any that the table knows.
        """
        later = dict(item.split(":") for item in self.later_archs.split())
        if verdict := later.get(arch.removeprefix("sm_")):
            return Support(verdict=_LATER[verdict], min_driver=None, basis="measured")
        return self.archs.get(arch)

    def text(self) -> str:
        plain = {n: {"package"} for n, each in enumerate(self.findings) if not each.package}
        unknown = {
            n: {key for key in ("arch", "source") if not getattr(each, key)}
            for n, each in enumerate(self.components)
        }
        left_out = {"findings": plain, "components": unknown}
        return self.model_dump_json(by_alias=True, exclude_unset=True, exclude=left_out)

    def label(self) -> str:
        """Return the manifest, cut down to fit in a label. The verdicts are always kept."""
        short = self.model_copy(update={"launcher": Launcher(), "components": (), "packages": ()})
        short.model_fields_set.difference_update(
            ("sizes", "stored_runtime", "features", "excused_features")
        )
        for field in ("findings", "stacks", "held"):
            while len(short.text().encode()) > _MAX_LABEL and getattr(short, field):
                short = short.model_copy(update={field: getattr(short, field)[:-1]})
        return short.text()


def parse(text: str | bytes) -> Manifest | None:
    try:
        return Manifest.model_validate_json(text)
    except ValidationError:
        return None


def component_labels(components: Iterable[Component]) -> dict[str, str]:
    """Return the packages as `kind:name=version`, in as many labels as needed.

    One more label counts those labels.
    """
    text = " ".join(f"{each.kind}:{each.name}={each.version}" for each in components)
    pieces = textwrap.wrap(text, _MAX_LABEL - 20, break_long_words=False, break_on_hyphens=False)
    return {_PACKAGES: str(len(pieces))} | {f"{_PACKAGES}.{n}": p for n, p in enumerate(pieces, 1)}


def components_in(labels: Mapping[str, str]) -> list[Component] | None:
    """Return the packages that these labels list, or None for an image from before imgbuild 0.4."""
    if not labels.get(_PACKAGES, "").isdecimal():
        return None
    pieces = (
        labels.get(f"{_PACKAGES}.{n + 1}", "") for n in range(min(int(labels[_PACKAGES]), 999))
    )
    listed = re.findall(r"(pypi|conda|npm|deb|rpm):(\S+?)=(\S*)", " ".join(pieces))
    return [Component(kind=kind, name=name, version=version) for kind, name, version in listed]


def from_labels(labels: dict[str, str] | None) -> Manifest | None:
    return parse((labels or {}).get(LABEL, ""))


def is_seal_label(name: str) -> bool:
    return name in (LABEL, CREATED) or name.startswith(_PACKAGES)
