"""Locks that exist only to be resolved from: the resolver keeps their pins where it can.

So a preference can never move a version that the user has pinned, or break a requirement.
"""

from collections.abc import Collection, Mapping
from typing import NamedTuple, TypeVar

from imgbuild.lock.lockfile import Lock, Pin, SourcePin

AnyPin = Pin | SourcePin
_P = TypeVar("_P", Pin, SourcePin)


class Key(NamedTuple):
    """A package's place in a lockfile."""

    part: str  # pypi, sources, tools, or conda with its layer
    name: str


def index_pins(lock: Lock) -> dict[Key, AnyPin]:
    """Return each pin that can be held back. The tools that build packages are among them."""
    sources = lock.sources or ()
    tools = (*(lock.sdist_tools or ()), *(tool for source in sources for tool in source.build))
    return {
        **{Key("pypi", pin.name): pin for pin in lock.pypi},
        **{Key("tools", pin.name): pin for pin in tools},
        **{Key("sources", pin.name): pin for pin in sources if pin.kind in ("git", "index")},
        **{Key(f"conda {pin.layer}", pin.name): pin for pin in lock.conda},
    }


def format_release(pin: AnyPin) -> str:
    """Return what tells one release of a package from another: its version, commit or build."""
    if isinstance(pin, SourcePin):
        return pin.commit[:12] if pin.commit else pin.version
    is_condas = pin.file and not pin.file.endswith(".whl")
    return pin.version + (f" {str(pin.file).rsplit('-', 1)[1].split('.')[0]}" if is_condas else "")


def prefer_pins(lock: Lock, pins: Mapping[Key, AnyPin], free: Collection[str] = ()) -> Lock:
    """Return the lockfile with these pins in place of its own, and none for the `free` names."""

    def chosen(part: str, own: tuple[_P, ...] | None) -> tuple[AnyPin, ...]:
        return tuple(pins.get(Key(part, p.name), p) for p in own or () if p.name not in free)

    def with_tools(source: AnyPin) -> AnyPin:
        assert isinstance(source, SourcePin)
        return source.model_copy(update={"build": chosen("tools", source.build)})

    own = {pin.name for pin in lock.pypi}
    gone = (pin for key, pin in pins.items() if key.part == "pypi" and key.name not in own)
    framework = (pin for pin in pins.values() if isinstance(pin, Pin) and pin.layer == "framework")
    older = next((pin.version.partition("+")[0] for pin in framework), None)
    changes = {
        "row": "",  # so that it is never taken for a current lockfile
        "resolved": lock.resolved and (older or lock.resolved),
        "pypi": (*chosen("pypi", lock.pypi), *gone),
        "conda": tuple(pins.get(Key(f"conda {p.layer}", p.name), p) for p in lock.conda),
        "sources": tuple(map(with_tools, chosen("sources", lock.sources))),
        "sdist_tools": chosen("tools", lock.sdist_tools),
        "held": None,
        "held_for": None,
    }
    return lock.model_copy(update=changes)


def find_held_pins(lock: Lock) -> dict[Key, AnyPin]:
    """Return the pins that a lockfile holds back."""
    held = {(each.name, each.version) for each in lock.held or ()}
    return {
        key: pin for key, pin in index_pins(lock).items() if (key.name, format_release(pin)) in held
    }
