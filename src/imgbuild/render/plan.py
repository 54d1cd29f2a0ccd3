"""A cell and its lockfile to the layers of its image, and the steps that need a container."""

import json
import re
import shlex
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from packaging.utils import canonicalize_name

from imgbuild import frameworks
from imgbuild.frameworks.torch import OWN_PACKAGES
from imgbuild.lock.lockfile import UNKNOWN_VERSION, Lock, Pin, SourcePin, list_nvcc_users
from imgbuild.model import DEFAULT_BASE, RELEASE, Cell, Indexes, Requirements
from imgbuild.reference.tables import arch_lists
from imgbuild.render import layout
from imgbuild.render.layout import CondaLayer, WheelLayer

VENDOR = Path(__file__).with_name("vendor")
INPUTS = "/opt/imgbuild/inputs"  # where a step finds its inputs, by their last names
RELEASE_SETTINGS = "layers/release.env"  # the part of `build_env` that holds {release}


@dataclass(frozen=True, kw_only=True)
class Step:
    name: str
    about: str
    command: tuple[str, ...]  # a script in vendor/steps, and its arguments
    inputs: tuple[str, ...] = ()  # files of the context
    installs: bool = False  # whether it needs uv or micromamba
    arguments: tuple[str, ...] = ()  # build arguments that it depends on
    secrets: tuple[str, ...] = ()
    packages: tuple[str, ...] = ()  # those from an index that it builds
    title: str = ""  # for people, where its name would tell them little

    def __str__(self) -> str:
        return self.title or self.name


@dataclass(frozen=True, kw_only=True)
class ImagePlan:
    """In the order of the image. A plain `docker build` runs `installs` in place of the layers."""

    borrowed: tuple[str, ...]  # the libraries to take out of `cuda_from`
    stack: tuple[CondaLayer | WheelLayer, ...]  # CUDA, Python and the framework
    apt: Step | None
    packages: WheelLayer
    sources: Mapping[SourcePin, Step | None]  # each with the step that makes its wheel
    link: Step  # what a compiling step needs before it
    finish: tuple[Step, ...]  # before the user's files
    runs: tuple[Step, ...]  # the user's own, which come last
    installs: tuple[Step, ...]
    compiler: tuple[str, ...]  # the list of the compiler for sdists, if the lockfile has one
    sdist_settings: tuple[str, ...]  # the files with their variables and their tools' versions
    lists: dict[str, str] = field(repr=False)  # by their places in the context
    indexes: Indexes  # the project's, for the locked packages

    def has_layer(self, name: str) -> bool:
        return any(layer.name == name for layer in self.stack)


def make_plan(cell: Cell, lock: Lock) -> ImagePlan:
    planner, framework = _Planner(cell, lock), frameworks.ALL[cell.requirements.framework]
    stack, packages = tuple(layout.list_stack_layers(cell, lock)), layout.make_packages_layer(lock)
    apt = planner.apt()
    compiler = tuple(planner.conda_list("compiler"))
    # An sdist may need headers from `apt`, and Python must be there before any wheel.
    ordered = sorted(stack, key=lambda layer: isinstance(layer, WheelLayer))
    installs = [*map(planner.install, ordered), *filter(None, [apt])]
    has_sdists = bool(compiler) and lock.builds_others is not False
    sdist_settings = tuple(planner.sdist_settings()) if has_sdists else ()
    if packages.pins:
        step = planner.install(packages, compiler if has_sdists else ())
        installs.append(replace(step, inputs=(*step.inputs, *sdist_settings)))
    root = lock.built_for_cuda if framework.xla and lock.built_for_cuda else ""
    built_with = (pin for source in lock.sources or () for pin in source.build)
    names = {pin.name for pin in (*lock.pypi, *built_with, *(lock.sdist_tools or ()))}
    return ImagePlan(
        borrowed=tuple(lock.cuda_libraries or ()),
        stack=stack,
        apt=apt,
        packages=packages,
        sources={pin: None if pin.is_wheel else planner.source(pin) for pin in lock.sources or ()},
        link=Step(name="link", about="Links between the layers above.", command=("link", root)),
        finish=tuple(planner.finish(root, compiler)),
        runs=tuple(planner.runs()),
        installs=tuple(installs),
        compiler=compiler,
        sdist_settings=sdist_settings,
        lists=planner.lists,
        indexes=cell.requirements.indexes.binding_only(names),
    )


def locate_source(pin: SourcePin) -> str:
    """Return the place of a package's source in a context."""
    home = "files/sources" if pin.kind == "path" else "fetched"
    return f"{home}/{pin.file}" if pin.is_wheel else f"{home}/{pin.name}-{pin.file or 'source'}"


def locate_version_files(pin: SourcePin) -> str | None:
    """Return where a folder's version files go, if only its build can tell the version."""
    is_unknown = pin.kind == "path" and not pin.file and pin.version == UNKNOWN_VERSION
    return f"fetched/{pin.name}-stamped" if is_unknown else None


def _format_exports(variables: Mapping[str, str]) -> str:
    return "".join(f"export {name}={shlex.quote(value)}\n" for name, value in variables.items())


def list_last_names(inputs: Iterable[str]) -> list[str]:
    return [each.rpartition("/")[2] for each in inputs]


def plan_sdists_step(places: Sequence[str], plan: ImagePlan) -> Step:
    """Return the step that builds the locked packages which turn out to have no wheel."""
    return Step(
        name="sdists",
        about="Wheels for the packages that have none.",
        title="wheels for "
        + ", ".join(name.rpartition("-")[0] for name in list_last_names(places)),
        packages=tuple(canonicalize_name(n.rpartition("-")[0]) for n in list_last_names(places)),
        command=("sdists", "".join(list_last_names(plan.compiler)), *list_last_names(places)),
        inputs=(*plan.compiler, *plan.sdist_settings, *places),
        installs=True,
    )


def is_from_torch_index(wanted: Requirements, pin: Pin) -> bool:
    is_theirs = pin.name in OWN_PACKAGES and re.search(r"\+(cu[0-9]+|cpu)$", pin.version)
    return bool(is_theirs) and not (wanted.index or pin.file)


class _Planner:
    def __init__(self, cell: Cell, lock: Lock) -> None:
        self.wanted, self.config, self.archs = cell.requirements, cell.config, cell.targets.archs
        self.lock, self.framework = lock, frameworks.ALL[cell.requirements.framework]
        self.lists: dict[str, str] = {}
        self.release = cell.release

    def listed(self, name: str, text: str) -> str:
        self.lists[f"layers/{name}"] = text
        return f"layers/{name}"

    def of_conda(self, name: str, pins: Iterable[Pin]) -> str:
        return self.listed(f"{name}.conda", "".join(f"{p.file} {p.sha256[0]}\n" for p in pins))

    def conda_list(self, layer: str) -> Iterator[str]:
        if pins := [pin for pin in self.lock.conda if pin.layer == layer]:
            yield self.of_conda(layer, pins)

    def requirement(self, pin: Pin) -> str:
        wanted = f"{INPUTS}/{pin.file}" if pin.file else f"{pin.name}=={pin.version}"
        hashes = "".join(f" --hash=sha256:{digest}" for digest in pin.sha256)
        return wanted + hashes + (" # pytorch\n" if is_from_torch_index(self.wanted, pin) else "\n")

    def install(self, layer: CondaLayer | WheelLayer, compiler: Sequence[str] = ()) -> Step:
        """Return the step with which a plain `docker build` gets the files of a layer."""
        if isinstance(layer, CondaLayer):
            inputs = [self.of_conda(layer.name, layer.pins)]
            command = ["conda", *list_last_names(inputs), layer.prefix, *layer.left_out]
        else:
            inputs = [self.listed(f"{layer.name}.txt", "".join(map(self.requirement, layer.pins)))]
            options = {"root": layer.place.root, "leave-out": layer.place.left_out}
            options["compiler"] = "".join(list_last_names(compiler))
            command = [
                "wheels",
                *list_last_names(inputs),
                *(f"--{k}={v}" for k, v in options.items() if v),
            ]
            inputs += [*compiler, *(f"files/wheel/{pin.file}" for pin in layer.pins if pin.file)]
        return Step(
            name=layer.name,
            about=layer.about,
            command=tuple(command),
            inputs=tuple(inputs),
            installs=True,
        )

    def release_settings(self) -> Iterator[str]:
        """Yield the file with the part of `build_env` that names the release.

        It is empty with none.
        """
        if named := {k: v for k, v in self.wanted.packages.build_env if RELEASE in v}:
            values = {k: v.replace(RELEASE, self.release) for k, v in named.items() if self.release}
            self.lists[RELEASE_SETTINGS] = _format_exports(values)
            yield RELEASE_SETTINGS

    def sdist_settings(self) -> Iterator[str]:
        if plain := self.wanted.packages.plain_build_env:
            yield self.listed("sdists.env", _format_exports(plain))
        yield from self.release_settings()
        if tools := self.lock.sdist_tools:
            yield self.listed(
                "sdists.tools.txt", "".join(f"{p.name}=={p.version}\n" for p in tools)
            )

    def apt(self) -> Step | None:
        if not self.wanted.apt:
            return None
        return Step(
            name="apt",
            about="Your Debian packages. The argument changes with their versions.",
            command=("apt", *self.wanted.apt),
            arguments=("DEBIAN_VERSIONS",),
        )

    def finish(self, cuda: str, compiler: Sequence[str]) -> Iterator[Step]:
        yield Step(
            name="launcher",
            about="Links between the layers above, the launcher, and the smoke tests.",
            command=("launcher", cuda, *self.framework.modules),
            inputs=("vendor/guest",),
        )
        if self.framework.language == "c":
            yield Step(
                name="c-smoke",
                about="The smoke tests, compiled as any C program here would be.",
                command=("c-smoke", *list_last_names(compiler)),
                inputs=tuple(compiler),
                installs=True,
            )
        if npm := self.lock.npm:
            documents = {"package.json": npm["packages"][""], "package-lock.json": npm}
            lists = [self.listed(n, json.dumps(d, indent=2) + "\n") for n, d in documents.items()]
            yield Step(
                name="npm",
                about="The npm packages, and the addon compiled against the library above.",
                command=("npm", *list_last_names([*compiler, *lists])),
                inputs=(*compiler, *lists),
                installs=True,
            )
        if self.config.user:
            yield Step(name="user", about="Your user.", command=("user", self.config.user))

    def runs(self) -> Iterator[Step]:
        for number, line in enumerate(self.config.run, 1):
            yield Step(
                name=f"run-{number}",
                about="Your own step.",
                title=f"run: {line.splitlines()[0][:100]}",
                command=("run", f"run-{number}.sh", *self.config.secrets),
                inputs=(self.listed(f"run-{number}.sh", f"{line}\n"),),
                secrets=self.config.secrets,
            )

    def source(self, pin: SourcePin) -> Step:
        """Return the step that builds a package from source.

        The settings file lists what the compiled wheel depends on, and is in its cache key.
        """
        wanted, lock = self.wanted, self.lock
        has_nvcc = lock.has_nvcc and (pin.has_cuda or bool(list_nvcc_users([pin])))
        goes_without = pin.name in wanted.packages.optional and wanted.base == DEFAULT_BASE
        has_cuda = bool(self.archs) and (has_nvcc or (pin.has_cuda and not goes_without))
        stack = (p for p in lock.pypi if p.layer in ("framework", "cuda") or p.name == "numpy")
        against = [f"{p.name}=={p.version} {p.sha256[0] if p.file else ''}" for p in stack]
        env = {**arch_lists(self.archs), **({"FORCE_CUDA": "1"} if has_cuda else {})}
        own = ((k, v) for k, v in self.config.env if RELEASE not in v)
        env |= {k: v for k, v in own if k not in ("PATH", "LD_LIBRARY_PATH")}
        env |= wanted.packages.plain_build_env
        settings = [
            f"# Against {', '.join(map(str.strip, against))}\n",
            f"# From {pin.commit or pin.sha256 or 'a folder'}\n",
            f"subdirectory={shlex.quote(pin.subdirectory or '.')}\n",
            "has_cuda=1\n" if has_cuda else "",
            "" if pin.version == UNKNOWN_VERSION else f"version={shlex.quote(pin.version)}\n",
            _format_exports(env),
        ]
        inputs = [
            locate_source(pin),
            self.listed(f"{pin.name}.env", "".join(settings)),
            self.listed(f"{pin.name}.build.txt", "".join(map(self.requirement, pin.build))),
            *self.conda_list("nvcc" if has_nvcc else "compiler"),
        ]
        return Step(
            name=f"source-{pin.name}",
            about=f"A wheel of {pin.name}, built with tools that are not kept in the image.",
            title=pin.name,
            packages=(pin.name,) if pin.kind == "index" else (),
            command=("source", pin.name, *list_last_names(inputs)),
            inputs=(
                *inputs,
                *self.release_settings(),
                *filter(None, [locate_version_files(pin)]),
                *(f"files/wheel/{each.file}" for each in pin.build if each.file),
            ),
            installs=True,
        )
