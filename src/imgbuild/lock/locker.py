"""The two ways into this folder: checking a row, and locking it."""

from contextlib import suppress
from dataclasses import replace

from imgbuild import frameworks
from imgbuild.choose.finder import Finder
from imgbuild.choose.predict import predict
from imgbuild.errors import CellFailed, Unavailable
from imgbuild.lock import lockfile, offline
from imgbuild.lock.assess import InLock, assess
from imgbuild.lock.lockfile import Lock, LockResult
from imgbuild.lock.row_hash import is_current
from imgbuild.model import Assessment, Requirements, Targets
from imgbuild.support.once import Once
from imgbuild.verdict.problems import MENDABLE
from imgbuild.verdict.required import requirement


class Locker:
    """Cells with the same requirements and targets share one result, so no result names a cell."""

    def __init__(self) -> None:
        self._once = Once[LockResult]()

    def check(
        self, wanted: Requirements, targets: Targets, lock: Lock | None, finder: Finder
    ) -> LockResult:
        """Predict the verdicts with the least work. The result need not have a lockfile."""
        if lock and is_current(lock, wanted, targets) and _has_stated_hashes(lock, wanted):
            return self._judge(wanted, targets, lock, finder)
        packages, is_npm = wanted.packages, frameworks.ALL[wanted.framework].language == "node"
        if not (
            (packages.named and not is_npm)
            or packages.hashes
            or packages.sources
            or packages.conda
            or wanted.floats
        ):
            key = ("catalogue", wanted, targets, lock and lock.model_dump_json())
            return self._once(key, lambda: offline.predict_offline(wanted, targets, lock, finder))
        try:
            found = self._resolve(wanted, targets, lock, finder, needs_lock=bool(packages.hashes))
            if found.lock:
                lockfile.limit_to_hashes(found.lock, packages)  # it refuses as locking would
            return found
        except Unavailable:
            # The catalogue's refusal stands, unless the row's own index may have another build.
            with suppress(Unavailable):
                finder = replace(finder, online=False, index=None)
                found = offline.predict_offline(wanted, targets, lock, finder)
                if not wanted.index and (not found.assessment.ok or _is_framework_alone(wanted)):
                    return found
            raise

    def lock(
        self,
        wanted: Requirements,
        targets: Targets,
        previous: Lock | None,
        finder: Finder,
        *,
        frozen: bool,
    ) -> LockResult:
        """Keep a current lockfile that passes.

        Otherwise resolve, unless the lockfile is `frozen`.
        """
        if previous and is_current(previous, wanted, targets):
            with suppress(CellFailed):  # the user's hashes have changed, and the index may agree
                kept = lockfile.limit_to_hashes(previous, wanted.packages)
                if (found := self._judge(wanted, targets, kept, finder)).lock or frozen:
                    return found
        finder.announce("locking")
        found = self._resolve(wanted, targets, previous, finder, needs_lock=True)
        lock = found.lock and lockfile.limit_to_hashes(found.lock, wanted.packages)
        return replace(found, lock=lock)

    def _judge(
        self, wanted: Requirements, targets: Targets, lock: Lock, finder: Finder
    ) -> LockResult:
        """Judge a lockfile. No index is needed if this machine has measured its packages before."""
        finder = replace(finder, locked_hashes=frozenset(h for p in lock.pypi for h in p.sha256))
        exact = replace(wanted, version=lock.resolved or wanted.version)

        def work() -> LockResult:
            found = predict(exact, targets, lock.versions(), finder)
            if not isinstance(found, Assessment):
                python = lock.versions()["python"]
                sources, has_nvcc = lock.sources or (), lock.has_nvcc
                around = InLock(found, lock.pypi, python, finder, sources, has_nvcc)
                if lock.second_cudnn:
                    around.add_cudnn(lock.second_cudnn.version)
                found, _ = assess(around)
            return LockResult(exact.version, _advise_locking(found), lock if found.ok else None)

        return self._once(("judge", wanted, targets, lock.model_dump_json()), work)

    def _resolve(
        self,
        wanted: Requirements,
        targets: Targets,
        previous: Lock | None,
        finder: Finder,
        *,
        needs_lock: bool,
    ) -> LockResult:
        from imgbuild.lock.resolver import Resolver  # slow to import

        key = ("resolve", wanted, targets, previous and previous.model_dump_json(), needs_lock)
        return self._once(key, Resolver(wanted, targets, previous, finder, needs_lock).solve)


def _has_stated_hashes(lock: Lock, wanted: Requirements) -> bool:
    """Say whether the lockfile's files are among those that the user's own hashes allow."""
    with suppress(CellFailed):
        return bool(lockfile.limit_to_hashes(lock, wanted.packages))
    return False


def _is_framework_alone(wanted: Requirements) -> bool:
    own, packages = frameworks.ALL[wanted.framework].wheel_names, wanted.packages
    others = [text for text in packages.named if requirement(text).name not in own]
    return not (
        others
        or packages.hashes
        or packages.sources
        or packages.conda
        or wanted.project.indexes.every
    )


def _advise_locking(assessment: Assessment) -> Assessment:
    """Add the advice to lock again.

    A lockfile may hold a release that does not fit the row, where locking again finds one.
    """
    bundled = {package.name for package in assessment.packages if package.bundled}
    hint = " `imgbuild matrix lock` looks for a set that fits."
    findings = (
        replace(f, fix=f.fix + hint)
        if f.severity == "error" and f.cause in MENDABLE and bundled and f.package not in bundled
        else f
        for f in assessment.findings
    )
    return replace(assessment, findings=tuple(findings))
