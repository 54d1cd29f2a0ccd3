"""A cell and its lock to the steps that make its image, in the order of their layers."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from imgbuild import frameworks
from imgbuild.frameworks.base import Framework
from imgbuild.frameworks.torch import OWN_PACKAGES
from imgbuild.lock.lockfile import Lock, Pin, SourcePin, running_nvcc
from imgbuild.model import DEFAULT_BASE, Cell, Indexes, Requirements
from imgbuild.reference import facts, sonames
from imgbuild.reference.tables import arch_lists

VENDOR = Path(__file__).with_name("vendor")
BASE = "base"
_NVCC = re.compile("cuda-|libnv")  # its lock also has a gcc, and the image has one already
# Each of these is hundreds of megabytes, and has a layer to itself. They go by name, since an index
# need not tell sizes. Those that more releases share come first.
_OWN_LAYER = ("cufft", "curand", "cusolver", "cusparse", "cusparseLt", "nccl", "cublas", "cudnn")


@dataclass(frozen=True, kw_only=True)
class Step:
    name: str
    about: str
    command: tuple[str, ...]  # a script in vendor/steps, and its arguments
    inputs: tuple[str, ...] = ()  # files of the context, which it finds in /
    # What it runs on: BASE, or an earlier step's name. None means the image so far.
    needs: str | None = None
    ships: bool = True  # False for a step that only others need
    downloads: bool = True
    arguments: tuple[str, ...] = ()  # build arguments that it depends on
    pins: tuple[Pin, ...] = ()  # the wheels that it installs
    secrets: tuple[str, ...] = ()
    title: str = ""  # for people, where its command would tell them little

    def __str__(self) -> str:
        return self.title or " ".join(self.command)


@dataclass(frozen=True)
class ImagePlan:
    steps: tuple[Step, ...]  # before the user's files
    launcher: Step
    runs: tuple[Step, ...]  # the user's own, which come last
    borrowed: tuple[str, ...]  # the libraries to take out of `cuda_from`
    lists: dict[str, str]  # by their places in the context
    indexes: Indexes  # the project's, for the locked packages

    @property
    def every(self) -> tuple[Step, ...]:
        return (*self.steps, self.launcher, *self.runs)


def make_plan(cell: Cell, lock: Lock) -> ImagePlan:
    planner = _Planner(cell, lock, frameworks.ALL[cell.requirements.framework])
    steps = (*planner.cuda(), *planner.python(), *planner.on_the_image())
    launcher = Step(
        name="launcher",
        about="The launcher, which chooses the GPU or the CPU, and the smoke tests.",
        command=("launcher", *planner.framework.modules),
        downloads=False,
    )
    runs = tuple(
        Step(
            name=f"run-{number}",
            about="Your own step.",
            title=f"run: {line.splitlines()[0][:100]}",
            command=("run", f"/run-{number}.sh", *cell.config.secrets),
            inputs=(planner.listed(f"run-{number}.sh", f"{line}\n"),),
            secrets=cell.config.secrets,
        )
        for number, line in enumerate(cell.config.run, 1)
    )
    built_with = (pin for source in lock.sources or () for pin in source.build)
    indexes = cell.requirements.indexes.binding_only(
        {pin.name for pin in (*lock.pypi, *built_with)}
    )
    borrowed = tuple(lock.cuda_libraries or ())
    return ImagePlan(steps, launcher, runs, borrowed, planner.lists, indexes)


def place_of(pin: SourcePin) -> str:
    """The place of a package's source in a context."""
    home = "files/sources" if pin.kind == "path" else "fetched"
    return f"{home}/{pin.file}" if pin.is_wheel else f"{home}/{pin.name}-{pin.file or 'source'}"


def _conda_list(pins: Iterable[Pin]) -> str:
    return "".join(f"{pin.file} {pin.sha256[0]}\n" for pin in pins)


def _library(pin: Pin) -> str:
    return next(
        (name.lower() for name in _OWN_LAYER if sonames.is_wheel_of(pin.name, name)), "cuda"
    )


def from_torch_index(wanted: Requirements, pin: Pin) -> bool:
    return pin.name in OWN_PACKAGES and "+cu" in pin.version and not (wanted.index or pin.file)


class _Planner:
    def __init__(self, cell: Cell, lock: Lock, framework: Framework) -> None:
        self.wanted, self.config, self.archs = cell.requirements, cell.config, cell.targets.archs
        self.lock, self.framework = lock, framework
        self.lists: dict[str, str] = {}

    def listed(self, name: str, text: str) -> str:
        self.lists[f"layers/{name}"] = text
        return f"layers/{name}"

    def conda(self, layer: str, name: str = "") -> str:
        pins = (p for p in self.lock.conda if p.layer == layer and name in ("", p.name))
        return self.listed(f"{name or layer}.conda", _conda_list(pins))

    def requirement(self, pin: Pin) -> str:
        wanted = f"/{pin.file}" if pin.file else f"{pin.name}=={pin.version}"
        hashes = "".join(f" --hash=sha256:{digest}" for digest in pin.sha256)
        return wanted + hashes + (" # pytorch\n" if from_torch_index(self.wanted, pin) else "\n")

    def pins(self, layer: str) -> list[Pin]:
        return [pin for pin in self.lock.pypi if pin.layer == layer]

    def wheels(
        self, name: str, about: str, script: str, pins: list[Pin], needs: str, *more: str
    ) -> Iterator[Step]:
        if pins:
            listed = self.listed(f"{name}.txt", "".join(map(self.requirement, pins)))
            yield Step(
                name=name,
                about=about,
                command=(script, f"/{name}.txt", *more),
                inputs=(listed, *(f"files/wheel/{pin.file}" for pin in pins if pin.file)),
                needs=needs,
                pins=tuple(pins),
            )

    def cuda(self) -> Iterator[Step]:
        """These steps come before Python's, so images with different Pythons share their layers."""
        for pin in (pin for pin in self.lock.conda if pin.layer == "cuda"):
            yield Step(
                name=f"conda-{pin.name}",  # a wheel's step may be named cudnn too
                about=f"{pin.name} {pin.version}.",
                command=("cuda-conda", f"/{pin.name}.conda"),
                inputs=(self.conda("cuda", pin.name),),
                needs=BASE,
            )
        if wheels := self.pins("cuda"):
            about = "A Python that only unpacks NVIDIA's wheels."
            yield Step(name="host", about=about, command=("host-python",), needs=BASE, ships=False)
        for name in ("cuda", *map(str.lower, _OWN_LAYER)):
            pins = [pin for pin in wheels if _library(pin) == name]
            about = f"NVIDIA's {'smaller wheels' if name == 'cuda' else name}."
            yield from self.wheels(name, about, "cuda-wheels", pins, "host")

    def has_compiler(self) -> bool:
        if self.config.compiler is not None:
            return self.config.compiler
        compiles = any(facts.of(p.name, p.version).compiles for p in self.lock.pypi)
        return self.lock.compiles or compiles or self.has_nvcc()

    def has_nvcc(self) -> bool:
        is_run = running_nvcc([*self.lock.pypi, *(self.lock.sources or ())])
        return bool(is_run) and self.lock.has_nvcc and self.config.compiler is not False

    def python(self) -> Iterator[Step]:
        framework = self.framework
        if self.has_compiler():
            pinned = (VENDOR / "compiler.lock").read_text(encoding="utf-8")
            yield Step(
                name="gcc",
                about="A C and C++ compiler, for the packages that compile at run time.",
                command=("compiler", "/gcc.conda"),
                inputs=(self.listed("gcc.conda", pinned),),
                needs=BASE,
            )
        if self.has_nvcc():
            pins = (p for p in self.lock.conda if p.layer == "nvcc" and _NVCC.match(p.name))
            yield Step(
                name="nvcc",
                about="CUDA's compiler, for the packages that run it.",
                command=("nvcc", "/run-nvcc.conda"),
                inputs=(self.listed("run-nvcc.conda", _conda_list(pins)),),
                needs=BASE,
            )
        yield Step(
            name="python",
            about=f"Python {self.lock.versions()['python']}.",
            command=("python", "/python.conda", *(["--nvidia"] if self.pins("cuda") else [])),
            inputs=(self.conda("python"),),
            needs=BASE,
        )
        is_python = framework.language == "python"
        dropped = () if self.config.devel or not is_python else framework.build_only
        own = [folder for folder in dropped if re.match(f"({framework.package})/", folder)]
        wants_clang = any(
            package.lower().startswith("libclang") for package in self.wanted.packages.named
        )
        others = [] if wants_clang else [folder for folder in dropped if folder not in own]
        about = framework.runtime + (", less the headers that `devel: true` keeps." if own else ".")
        script = "wheels" if is_python else "c-library"
        yield from self.wheels("framework", about, script, self.pins("framework"), "python", *own)
        about = "Its compiled dependencies."
        yield from self.wheels("large", about, "wheels", self.pins("large"), "python", *others)
        about = "Its other dependencies, which change most often."
        yield from self.wheels("small", about, "wheels", self.pins("small"), "python")

    def on_the_image(self) -> Iterator[Step]:
        lock = self.lock
        root = [lock.built_for_cuda] if self.framework.xla and lock.built_for_cuda else []
        about = "Links between the layers above, and the loader's cache."
        yield Step(name="link", about=about, command=("link", *root), downloads=False)
        if self.wanted.apt:
            yield Step(
                name="apt",
                about="Your Debian packages. The argument changes with their versions.",
                command=("apt", "/apt.txt"),
                inputs=(self.listed("apt.txt", "".join(f"{name}\n" for name in self.wanted.apt)),),
                arguments=("DEBIAN_VERSIONS",),
            )
        yield from self.compiled()
        yield from map(self.source, lock.sources or ())
        if self.config.user:
            yield Step(
                name="user", about="Your user.", command=("user", self.config.user), downloads=False
            )

    def compiled(self) -> Iterator[Step]:
        """The steps that may install a compiler, and remove it again."""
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
            if borrows and self.lock.builds_others is not False:
                # An sdist may need headers from `apt`, so this runs on the image and not a stage.
                command = ("wheels", "--compiler", "/compiler.conda", *step.command[1:])
                step = replace(step, command=command, inputs=(compiler, *step.inputs), needs=None)
            yield step

    def source(self, pin: SourcePin) -> Step:
        """The settings file lists all that the compiled wheel depends on, and is its cache key."""
        place, wanted, lock = place_of(pin), self.wanted, self.lock
        inputs = [place]
        if not pin.is_wheel:
            has_nvcc = pin.has_cuda and lock.has_nvcc
            goes_without = pin.name in wanted.packages.optional and wanted.base == DEFAULT_BASE
            has_cuda = has_nvcc or (pin.has_cuda and not goes_without)
            stack = (p for p in lock.pypi if p.layer in ("framework", "cuda") or p.name == "numpy")
            against = [f"{p.name}=={p.version} {p.sha256[0] if p.file else ''}" for p in stack]
            against += [*wanted.apt, *wanted.packages.conda]
            env = {**arch_lists(self.archs), **({"FORCE_CUDA": "1"} if has_cuda else {})}
            env |= {"SETUPTOOLS_SCM_PRETEND_VERSION": pin.version}
            env |= {k: v for k, v in self.config.env if k not in ("PATH", "LD_LIBRARY_PATH")}
            settings = [
                f"# Against {', '.join(map(str.strip, against))}\n",
                f"# From {pin.commit or pin.sha256 or 'a folder'}\n",
                f"subdirectory={shlex.quote(pin.subdirectory or '.')}\n",
                "has_cuda=1\n" if has_cuda else "",
                *(
                    f"export {k}={shlex.quote(v)}\n"
                    for k, v in (env | dict(wanted.packages.build_env)).items()
                ),
            ]
            inputs += [
                self.listed(f"{pin.name}.env", "".join(settings)),
                self.listed(f"{pin.name}.build.txt", "".join(map(self.requirement, pin.build))),
                self.conda("nvcc" if has_nvcc else "compiler"),
            ]
        own_wheels = [f"files/wheel/{each.file}" for each in pin.build if each.file]
        return Step(
            name=f"source-{pin.name}",
            about=f"{pin.name}."
            if pin.is_wheel
            else f"{pin.name}, built with tools that do not stay.",
            title=pin.name,
            command=("source", pin.name, *(f"/{each.rpartition('/')[2]}" for each in inputs)),
            inputs=(*inputs, *own_wheels),
        )
