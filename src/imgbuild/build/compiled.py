"""The wheels that a build makes, kept in the cache by all that they were made from.

A folder's wheel is also reused when only Python files and documents differ that its build did no
more than copy, or never opened. Their new text then replaces the old inside it.
"""

import base64
import json
import re
import shutil
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from packaging.utils import parse_wheel_filename
from pydantic import TypeAdapter

from imgbuild.build.events import Output
from imgbuild.build.side import SideBuilds
from imgbuild.engine.client import EngineImage
from imgbuild.fetch import store
from imgbuild.layers.wheels import Fetcher, Package
from imgbuild.render.plan import Step, sdists_step
from imgbuild.render.user_files import UserFile
from imgbuild.support.once import Once

_HEADER = re.compile(r"\.(h|hh|hpp|cuh|inl|inc|pxd|a|cmake)$")
_compiling = Once[None]()


@dataclass(frozen=True)
class _Kept:
    wheels: tuple[Package, ...]
    files: dict[str, str] = field(default_factory=dict)  # the folder's, with their digests
    spare: dict[str, str | None] = field(default_factory=dict)  # each with its place in the wheel
    ran: dict[str, int | None] = field(default_factory=dict)  # installed files, with their CRCs


_KEPT = TypeAdapter(_Kept)


@dataclass(frozen=True)
class Beneath:
    """The image that a wheel is built on."""

    system: tuple[str, ...]  # the digests of its layers that hold no wheels
    installed: Mapping[str, int]  # the wheels' paths, and their CRCs
    image: Callable[[], EngineImage]


class Compiler:
    def __init__(self, side: SideBuilds, fetcher: Fetcher) -> None:
        self.side, self.fetcher, self.context = side, fetcher, side.job.context
        self.records, self.lease = fetcher.records, fetcher.records.lease

    def sdists(self, packages: Sequence[Package], beneath: Beneath) -> Sequence[Package]:
        step = sdists_step(
            [f"fetched/{each.file}" for each in packages], self.context.plan.compiler
        )
        tools = [self.context.digests[name] for name in self.context.plan.compiler]
        key = ("sdists", tuple(packages), tools, beneath.system)
        with _compiling.turn(repr(key)):
            if not (kept := self._recall(key)):
                more = {f"fetched/{p.file}": UserFile.plain(self.fetcher.path(p)) for p in packages}
                with self.side.output(beneath.image(), step, more) as folder:
                    kept = _Kept(tuple(map(self._keep, sorted(folder.glob("*.whl")))))
                self.records.put(key, _KEPT, kept)
        return kept.wheels

    def source(self, step: Step, beneath: Beneath) -> tuple[Package, Package]:
        """Its wheel as it is now, and as it was compiled."""
        place, *settings = step.inputs
        folder = {
            name.removeprefix(f"{place}/"): entry
            for name, entry in self.context.user_files.items()
            if name.startswith(f"{place}/")
        }
        files = {name: f"{entry.mode:o} {entry.digest}" for name, entry in folder.items()}
        headers = sorted(item for item in beneath.installed.items() if _HEADER.search(item[0]))
        key = (
            step.name,
            [self.context.digests[name] for name in settings],
            beneath.system,
            headers,
        )
        with _compiling.turn(repr(key)):
            kept = self._recall(key)
            if kept and _is_reusable(kept, files, beneath.installed):
                self.side.listen(Output(f"{step} was compiled before"))
            else:
                with self.side.output(beneath.image(), step, {}) as out:
                    seen = json.loads((out / "watched.json").read_bytes())
                    ran = {path: beneath.installed.get(path) for path in seen["ran"]}
                    kept = _Kept((self._keep(next(out.glob("*.whl"))),), files, seen["spare"], ran)
                self.records.put(key, _KEPT, kept)
        edited = (name for name in files if files[name] != kept.files[name])
        newer = {member: folder[name] for name in edited if (member := kept.spare[name])}
        return self._patched(kept.wheels[0], newer) if newer else kept.wheels[0], kept.wheels[0]

    def _recall(self, key: object) -> _Kept | None:
        kept = self.records.get(key, _KEPT) if self.side.job.use_cache else None
        return kept if kept and all(store.find(w.sha256, self.lease) for w in kept.wheels) else None

    def _keep(self, wheel: Path) -> Package:
        name, version, _, _ = parse_wheel_filename(wheel.name)
        path = store.keep(wheel, self.lease)
        return Package(name, str(version), path.name, path.parent.name, path.stat().st_size, True)

    def _patched(self, wheel: Package, newer: Mapping[str, UserFile]) -> Package:
        with self.lease.scratch() as folder:
            with (
                zipfile.ZipFile(self.fetcher.path(wheel)) as old,
                zipfile.ZipFile(folder / wheel.file, "w") as new,
            ):
                for member in old.infolist():
                    copy = zipfile.ZipInfo(member.filename)
                    copy.external_attr = member.external_attr
                    with new.open(copy, "w", force_zip64=True) as output:
                        if member.filename in newer:
                            newer[member.filename].copy_to(output)
                        elif member.filename.endswith(".dist-info/RECORD"):
                            output.write(_record(old.read(member).decode(), newer).encode())
                        else:
                            with old.open(member) as content:
                                shutil.copyfileobj(content, output)
            return self._keep(folder / wheel.file)


def _is_reusable(kept: _Kept, files: Mapping[str, str], installed: Mapping[str, int]) -> bool:
    if kept.files.keys() != files.keys() or any(installed.get(p) != c for p, c in kept.ran.items()):
        return False

    def is_as_good(name: str) -> bool:
        modes = (each[name].split()[0] for each in (files, kept.files))
        return files[name] == kept.files[name] or (name in kept.spare and len(set(modes)) == 1)

    return all(map(is_as_good, files))


def _record(text: str, newer: Mapping[str, UserFile]) -> str:
    rows = {line.rsplit(",", 2)[0]: line for line in text.splitlines()}
    for name, entry in newer.items():
        digest = base64.urlsafe_b64encode(bytes.fromhex(entry.digest)).decode().rstrip("=")
        rows[name] = f"{name},sha256={digest},{entry.size}"
    return "".join(f"{row}\n" for row in rows.values())
