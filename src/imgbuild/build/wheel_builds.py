"""Building wheels from source. Each is kept in the cache under a hash of all its inputs.

After any change a wheel is built again. A compiler cache, which is kept too, makes that quick if no
C or CUDA source has changed.
"""

import hashlib
import re
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from packaging.utils import parse_wheel_filename
from pydantic import TypeAdapter

from imgbuild.build.events import Output
from imgbuild.build.steps import StepRunner
from imgbuild.engine.client import EngineImage
from imgbuild.errors import CellFailed
from imgbuild.fetch import store
from imgbuild.layers.wheels import Fetcher, Package
from imgbuild.render import leaks
from imgbuild.render.plan import VENDOR, Step, plan_sdists_step
from imgbuild.render.user_files import UserFile
from imgbuild.render.vendor.steps.leaks import Scanner
from imgbuild.support import secrets
from imgbuild.support.once import Once

_HEADER = re.compile(r"\.(h|hh|hpp|cuh|inl|inc|ipp|tpp)$")
_SOURCE = re.compile(r"\.(c|cc|cpp|cxx|cu)$")
_WHEELS = TypeAdapter(tuple[Package, ...])
_compiling = Once[None]()


@dataclass(frozen=True)
class BuildEnvironment:
    """The image that a wheel is built on."""

    system: tuple[str, ...]  # the digests of its layers that hold no wheels
    installed: Mapping[str, int]  # the wheels' paths, and their CRCs
    image: Callable[[], EngineImage]

    @property
    def packages(self) -> str:
        """A hash of the installed wheels, whose code a build may run."""
        return hashlib.sha256(repr(sorted(self.installed.items())).encode()).hexdigest()


class WheelBuilder:
    def __init__(self, runner: StepRunner, fetcher: Fetcher) -> None:
        self.runner, self.fetcher, self.context = runner, fetcher, runner.job.context
        self.records, self.lease = fetcher.records, fetcher.records.lease

    def build_sdists(
        self, packages: Sequence[Package], environment: BuildEnvironment
    ) -> Sequence[Package]:
        """Build the wheels of the locked packages that have none."""
        plan = self.context.plan
        step = plan_sdists_step([f"fetched/{each.file}" for each in packages], plan)
        settings = [self.context.digests.get(name) for name in step.inputs]
        key = ("sdists", tuple(packages), settings, environment.system)
        with _compiling.turn(repr(key)):
            if not (wheels := self._find_cached(key)):
                more = {f"fetched/{p.file}": UserFile.plain(self.fetcher.path(p)) for p in packages}
                with self.runner.collect_output(environment.image(), step, more) as folder:
                    wheels = tuple(map(self._store_wheel, sorted(folder.glob("*.whl"))))
                self.records.put(key, _WHEELS, wheels)
        return wheels

    def build_source(self, step: Step, environment: BuildEnvironment) -> Package:
        """Build the wheel of a folder, a git repository or an sdist that has a step of its own."""
        starts = tuple(f"{place}/" for place in step.inputs)
        given = {name: f"{f.mode:o} {f.digest}" for name, f in self.runner.job.fetched.items()}
        inputs = {
            n: d for n, d in (self.context.digests | given).items() if f"{n}/".startswith(starts)
        }
        left_out = [name for name in self.context.left_out if name.startswith(starts)]
        key = (
            step.name,
            sorted(inputs.items()),
            left_out,
            environment.system,
            environment.packages,
        )
        with _compiling.turn(repr(key)):
            if wheels := self._find_cached(key):
                self.runner.listen(Output(f"{step} was compiled before"))
            else:
                wheels = (self._compile(step, inputs, left_out, environment),)
                self.records.put(key, _WHEELS, wheels)
        self._check_secrets(wheels[0], left_out)
        return wheels[0]

    def _compile(
        self,
        step: Step,
        inputs: Mapping[str, str],
        left_out: Sequence[str],
        environment: BuildEnvironment,
    ) -> Package:
        more: dict[str, bytes | UserFile] = {name: leaks.make_stand_in(name) for name in left_out}
        objects = self._compiler_cache_path(step, inputs, environment)
        if objects:
            is_kept = self.runner.job.use_cache and objects.exists()
            more["layers/ccache.tar"] = UserFile.plain(objects) if is_kept else b""
            more["layers/ccache.conda"] = self._ccache_list().encode()
            step = replace(step, inputs=(*step.inputs, "layers/ccache.tar", "layers/ccache.conda"))
        with self.runner.collect_output(environment.image(), step, more) as out:
            if objects and (out / "ccache.tar").exists():
                self.lease.keep(out / "ccache.tar", objects)
            return self._store_wheel(next(out.glob("*.whl")))

    def _ccache_list(self) -> str:
        """Return the conda packages of ccache for this platform, as a step installs them."""
        start = f"{self.runner.job.cell.platform.architecture} "
        lines = (VENDOR / "ccache.lock").read_text(encoding="utf-8").splitlines(keepends=True)
        return "".join(line.removeprefix(start) for line in lines if line.startswith(start))

    def _compiler_cache_path(
        self, step: Step, inputs: Mapping[str, str], environment: BuildEnvironment
    ) -> Path | None:
        """Return the path of the compiler cache for these sources, or None if there is nothing to
        compile.
        """
        tree = step.inputs[0]
        in_c = {n: d for n, d in inputs.items() if _SOURCE.search(n) or _HEADER.search(n)}
        is_archive = tree in inputs and not any(name.startswith(f"{tree}/") for name in inputs)
        if not (self._ccache_list() and (in_c or is_archive)):
            return None
        compilers = [digest for name, digest in inputs.items() if name.endswith(".conda")]
        headers = sorted(item for item in environment.installed.items() if _HEADER.search(item[0]))
        key = (
            step.name,
            sorted(in_c.items()),
            inputs.get(tree),
            compilers,
            environment.system,
            headers,
        )
        return self.lease.entry("objects", hashlib.sha256(repr(key).encode()).hexdigest())

    def _check_secrets(self, wheel: Package, left_out: Sequence[str]) -> None:
        """Refuse a wheel that holds a known secret, or that wants a file that was kept from it."""
        stand_ins = {leaks.make_stand_in(name): name for name in left_out}
        if not ((scanner := Scanner(secrets.known())).names or stand_ins):
            return
        with zipfile.ZipFile(self.fetcher.path(wheel)) as archive:
            for member in archive.infolist():
                is_small = member.file_size <= max(map(len, stand_ins), default=0)
                if is_small and (name := stand_ins.get(archive.read(member))):
                    raise leaks.refuse_secret_files(
                        self.runner.job.cell, [self.context.left_out[name]]
                    )
                with archive.open(member) as content:
                    if secret := scanner.names and scanner.in_stream(content):
                        message = f"{wheel.name} would hold {secret}, in {member.filename}"
                        fix = "Take it out of that file, or name the file in a .dockerignore."
                        raise CellFailed("secret-copied", message, fix)

    def _find_cached(self, key: object) -> tuple[Package, ...] | None:
        cached = self.records.get(key, _WHEELS) if self.runner.job.use_cache else None
        return cached if cached and all(store.find(w.sha256, self.lease) for w in cached) else None

    def _store_wheel(self, wheel: Path) -> Package:
        name, version, _, _ = parse_wheel_filename(wheel.name)
        path = store.keep(wheel, self.lease)
        return Package(name, str(version), path.name, path.parent.name, path.stat().st_size, True)
