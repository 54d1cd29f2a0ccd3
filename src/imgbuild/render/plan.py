"""A cell and its lock to the steps that make its image, in the order of their layers."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from imgbuild import frameworks
from imgbuild.compat import sonames
from imgbuild.frameworks.base import Framework
from imgbuild.model import Cell
from imgbuild.packages import facts
from imgbuild.resolve.lock import Lock, Pin

VENDOR = Path(__file__).with_name("vendor")
BASE = "base"
# Each of these is hundreds of megabytes, and has a layer to itself. They go by name, since an index
# need not tell sizes. Those that more releases share come first.
_APART = ("cufft", "curand", "cusolver", "cusparse", "cusparseLt", "nccl", "cublas", "cudnn")


@dataclass(frozen=True, kw_only=True)
class Step:
    name: str
    about: str
    command: tuple[str, ...]  # a script in vendor/steps, and its arguments
    inputs: tuple[str, ...] = ()  # files of the context, which it finds in /
    # All that it needs: BASE, or an earlier step's name. None means the image so far.
    needs: str | None = None
    ships: bool = True  # False for a step that only others need
    downloads: bool = True
    arguments: tuple[str, ...] = ()  # build arguments that it depends on
    pins: tuple[Pin, ...] = ()  # the wheels that it installs


@dataclass(frozen=True)
class ImagePlan:
    steps: tuple[Step, ...]  # before the user's files
    launcher: Step
    lists: dict[str, str]  # by their places in the context


def has_compiler(cell: Cell, lock: Lock) -> bool:
    if cell.compiler is not None:
        return cell.compiler
    return bool(lock.compiles) or any(facts.of(p.name, p.version).compiles for p in lock.pypi)


def make_plan(cell: Cell, lock: Lock) -> ImagePlan:
    planner = _Planner(cell, lock, frameworks.ALL[cell.framework])
    steps = (*planner.cuda(), *planner.python(), *planner.on_the_image())
    launcher = Step(
        name="launcher",
        about="The launcher, which chooses the GPU or the CPU, and the smoke tests.",
        command=("launcher", *planner.framework.modules),
        downloads=False,
    )
    return ImagePlan(steps, launcher, planner.lists)


def _library(pin: Pin) -> str:
    return next((name.lower() for name in _APART if sonames.is_wheel_of(pin.name, name)), "cuda")


def _requirement(pin: Pin) -> str:
    wanted = f"/{pin.file}" if pin.file else f"{pin.name}=={pin.version}"
    return wanted + "".join(f" --hash=sha256:{digest}" for digest in pin.sha256) + "\n"


class _Planner:
    def __init__(self, cell: Cell, lock: Lock, framework: Framework) -> None:
        self.cell, self.lock, self.framework = cell, lock, framework
        self.lists: dict[str, str] = {}

    def listed(self, name: str, text: str) -> str:
        self.lists[f"layers/{name}"] = text
        return f"layers/{name}"

    def conda(self, layer: str, name: str = "") -> str:
        pins = (p for p in self.lock.conda if p.layer == layer and name in ("", p.name))
        return self.listed(
            f"{name or layer}.conda", "".join(f"{p.file} {p.sha256[0]}\n" for p in pins)
        )

    def pins(self, layer: str) -> list[Pin]:
        return [pin for pin in self.lock.pypi if pin.layer == layer]

    def wheels(
        self, name: str, about: str, script: str, pins: list[Pin], needs: str, *more: str
    ) -> Iterator[Step]:
        if pins:
            listed = self.listed(f"{name}.txt", "".join(map(_requirement, pins)))
            yield Step(
                name=name,
                about=about,
                command=(script, f"/{name}.txt", *more),
                inputs=(listed, *(f"files/wheel/{pin.file}" for pin in pins if pin.file)),
                needs=needs,
                pins=tuple(pins),
            )

    def cuda(self) -> Iterator[Step]:
        """Before Python, so that images with different Pythons share these layers."""
        for pin in (pin for pin in self.lock.conda if pin.layer == "cuda"):
            yield Step(
                name=pin.name,
                about=f"{pin.name} {pin.version}.",
                command=("cuda-conda", f"/{pin.name}.conda"),
                inputs=(self.conda("cuda", pin.name),),
                needs=BASE,
            )
        if wheels := self.pins("cuda"):
            about = "A Python that only unpacks NVIDIA's wheels."
            yield Step(name="host", about=about, command=("host-python",), needs=BASE, ships=False)
        for name in ("cuda", *map(str.lower, _APART)):
            pins = [pin for pin in wheels if _library(pin) == name]
            about = f"NVIDIA's {'smaller wheels' if name == 'cuda' else name}."
            yield from self.wheels(name, about, "cuda-wheels", pins, "host")

    def python(self) -> Iterator[Step]:
        cell, framework = self.cell, self.framework
        if has_compiler(cell, self.lock):
            pinned = (VENDOR / "compiler.lock").read_text(encoding="utf-8")
            yield Step(
                name="gcc",
                about="A C and C++ compiler, for the packages that compile at run time.",
                command=("compiler", "/gcc.conda"),
                inputs=(self.listed("gcc.conda", pinned),),
                needs=BASE,
            )
        yield Step(
            name="python",
            about=f"Python {self.lock.versions()['python']}.",
            command=("python", "/python.conda", *["--nvidia"] * bool(self.pins("cuda"))),
            inputs=(self.conda("python"),),
            needs=BASE,
        )
        is_python = framework.language == "python"
        dropped = () if cell.devel or not is_python else framework.build_only
        own = [folder for folder in dropped if re.match(f"({framework.package})/", folder)]
        wants_clang = any(package.lower().startswith("libclang") for package in cell.packages)
        others = [] if wants_clang else [folder for folder in dropped if folder not in own]
        about = framework.runtime + ", less the headers that `devel: true` keeps" * bool(own) + "."
        script = "wheels" if is_python else "c-library"
        yield from self.wheels("framework", about, script, self.pins("framework"), "python", *own)
        about = "Its compiled dependencies."
        yield from self.wheels("large", about, "wheels", self.pins("large"), "python", *others)
        about = "Its other dependencies, which change most often."
        yield from self.wheels("small", about, "wheels", self.pins("small"), "python")

    def on_the_image(self) -> Iterator[Step]:
        cell, lock = self.cell, self.lock
        root = [lock.built_for_cuda] if self.framework.xla and lock.built_for_cuda else []
        about = "Links between the layers above, and the loader's cache."
        yield Step(name="link", about=about, command=("link", *root), downloads=False)
        if cell.apt:
            yield Step(
                name="apt",
                about="Your Debian packages. The argument changes with their versions.",
                command=("apt", "/apt.txt"),
                inputs=(self.listed("apt.txt", "".join(f"{name}\n" for name in cell.apt)),),
                arguments=("DEBIAN_VERSIONS",),
            )
        yield from self.compiled()
        if cell.user:
            yield Step(
                name="user", about="Your user.", command=("user", cell.user), downloads=False
            )

    def compiled(self) -> Iterator[Step]:
        """The steps that may borrow a compiler, which does not stay."""
        borrows = any(pin.layer == "compiler" for pin in self.lock.conda)
        compiler = self.conda("compiler") if borrows else ""
        if self.framework.language == "c":
            yield Step(
                name="smoke",
                about="The smoke tests, compiled as any C program here would be.",
                command=("c-smoke", "/compiler.conda", "/libtensorflow.c"),
                inputs=(compiler, "vendor/guest/smoke/libtensorflow.c"),
            )
        if npm := self.lock.npm:
            documents = {"package.json": npm["packages"][""], "package-lock.json": npm}
            lists = (self.listed(n, json.dumps(d, indent=2) + "\n") for n, d in documents.items())
            yield Step(
                name="npm",
                about="The npm packages, and the addon compiled against the library above.",
                command=("npm", "/compiler.conda", *(f"/{name}" for name in documents)),
                inputs=(compiler, *lists),
            )
        for step in self.wheels(
            "packages", "Your packages.", "wheels", self.pins("packages"), "python"
        ):
            if borrows:  # a source may need the headers of `apt`
                command = ("wheels", "--compiler", "/compiler.conda", *step.command[1:])
                step = replace(step, command=command, inputs=(compiler, *step.inputs), needs=None)
            yield step
