"""A plan to a lock, moving as few of an earlier lock's pins as it can."""

from collections.abc import Sequence

from imgbuild.check.plan import Plan
from imgbuild.errors import CellFailed
from imgbuild.model import Cell
from imgbuild.resolve import node, python
from imgbuild.resolve.lock import Layer, Lock, Pin, row_hash
from imgbuild.sources import conda
from imgbuild.support.text import numbers

# Used and removed within one build step. Its programs need no more than the oldest base has.
_COMPILER = ("gxx_impl_linux-64 12.*", "sysroot_linux-64 2.17.*", "make", "pkg-config")


def _solve(specs: Sequence[str], layer: Layer, previous: Lock | None) -> list[Pin]:
    prefer = [str(pin.file) for pin in (previous.conda if previous else ()) if pin.layer == layer]
    return [
        Pin(name=r.name, version=r.version, layer=layer, file=r.file, sha256=(str(r.sha256),))
        for r in sorted(conda.solve(specs, prefer), key=lambda remote: remote.name)
    ]


def resolve(cell: Cell, plan: Plan, previous: Lock | None) -> Lock:
    failures = []
    for choice in plan.pythons:
        try:
            return _resolve_for(choice, cell, plan, previous)
        except CellFailed as failure:
            failures.append(failure)
    raise failures[0]


def _resolve_for(choice: str, cell: Cell, plan: Plan, previous: Lock | None) -> Lock:
    framework = plan.framework
    # From 3.13 there is a free-threaded build too, which the wheels are not made for.
    minor = numbers(choice)[1]
    build = f"*_cp3{minor}" if minor >= 13 else "*_cpython"
    interpreter = [f"python {choice}.* {build}", "tini", *framework.conda]
    pins = [
        Pin(name=a.name, version=a.version, layer="cuda", file=a.file, sha256=(a.sha256,))
        for a in plan.cuda.conda
    ]
    pins += _solve(interpreter, "python", previous)
    version = next(pin.version for pin in pins if pin.name == "python")
    wheels, from_source = python.resolve(cell, plan, version, previous.pypi if previous else ())
    if from_source or framework.language != "python":
        pins += _solve(_COMPILER, "compiler", previous)
    is_node = framework.language == "node"
    return Lock(
        schema=1,
        row=row_hash(cell),
        built_for_cuda=plan.assessment.stacks[0].built_for.cuda,
        conda=tuple(pins),
        pypi=tuple(wheels),
        npm=node.resolve(cell, previous.npm if previous else None) if is_node else None,
    )
