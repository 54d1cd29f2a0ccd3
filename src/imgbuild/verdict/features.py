"""The state of each GPU feature, from the findings about it, and whether it fails the image."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from imgbuild.model import FEATURES, Feature, Finding, Library
from imgbuild.reference import features as tables
from imgbuild.support.text import listing

_ASKED_FOR = ("collectives", "compile")  # with no library these are absent, and others unknown


@dataclass(kw_only=True)
class FeatureUser:
    """A framework, or a package such as CuPy, with the libraries that it loads for its features."""

    name: str  # as features.toml has it
    package: str
    libraries: list[Library] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    needs_compile: bool = False  # a required package cannot work without Triton

    @property
    def features(self) -> list[str]:
        return tables.OF_FRAMEWORK[self.name]

    def list_libraries(self, feature: str) -> list[Library]:
        return [lib for lib in self.libraries if feature in tables.find_listed_features(lib.path)]

    def list_excused(self, wishes: Mapping[str, bool]) -> list[str]:
        """Return the features that may be broken. `wishes` is the row's `features`."""
        optional = () if self.needs_compile else tables.OPTIONAL.get(self.name, ())
        return [name for name in self.features if not wishes.get(name, name not in optional)]


def describe_breakage(names: Sequence[str]) -> str:
    return f"the GPU feature{'s' * bool(names[1:])} {listing(names)} cannot work"


def say_how_to_excuse(names: Sequence[str]) -> str:
    values = ", ".join(f"{name}: false" for name in names)
    return f"If your program does not use that, add `features: {{{values}}}` to its row."


def judge_features(
    users: Sequence[FeatureUser], findings: Sequence[Finding], wishes: Mapping[str, bool]
) -> tuple[dict[str, Feature], list[Finding]]:
    """Return each feature's state, and the findings with those of excused features lowered."""
    states = {
        name: _describe(name, users) for name in FEATURES if any(name in u.features for u in users)
    }
    judged = []
    # An error takes the place of a warning about the same cause, such as that a file is there
    # twice.
    certain = {(f.cause, name) for f in findings if f.severity == "error" for name in f.features}
    for finding in findings:
        if finding.severity == "warning" and certain & {
            (finding.cause, n) for n in finding.features
        }:
            continue
        affected = [user for user in users if user.package == finding.package] or users
        names = [name for name in finding.features if any(name in u.features for u in affected)]
        if finding.severity != "error" or not finding.features or not users:
            judged.append(finding)
            continue
        for name in (name for name in names if states[name].status != "broken"):
            states[name] = Feature(status="broken", detail=finding.message)
        if fatal := _list_fatal(names, affected, wishes):
            is_partial = finding.features != FEATURES
            judged.append(finding.with_advice(say_how_to_excuse(fatal)) if is_partial else finding)
        elif not names or any(name not in wishes for name in names):
            judged.append(replace(finding, severity="info"))
    for name in (name for name, is_wanted in wishes.items() if is_wanted):
        if states.get(name, Feature(status="absent")).status == "absent":
            judged.append(_report_demanded_but_absent(name))
    return states, judged


def _list_fatal(
    names: Collection[str], users: Sequence[FeatureUser], wishes: Mapping[str, bool]
) -> list[str]:
    needed = {n for user in users for n in user.features if n not in user.list_excused(wishes)}
    return [name for name in names if name in needed]


def _describe(name: str, users: Sequence[FeatureUser]) -> Feature:
    if any(user.list_libraries(name) for user in users if name in user.features):
        return Feature(status="ok")
    if name in _ASKED_FOR:
        return Feature(status="absent", detail="the image has no library for that")
    return Feature(status="unknown", detail="no separate library shows that; only a GPU can")


def _report_demanded_but_absent(name: str) -> Finding:
    return Finding(
        cause="cuda-library-mismatch",
        severity="error",
        message=f"`features` asks for {name}, and nothing in the image provides it",
        fix=f"Install the library or the framework that provides {name}, or remove that line.",
    )
