"""Describing what an image contains as the keys of a row, and listing what is left out."""

import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from imgbuild import frameworks
from imgbuild.errors import BadInput
from imgbuild.frameworks.base import Framework, Install
from imgbuild.oci.description import Description
from imgbuild.reference import sonames
from imgbuild.render.dockerfile import LAUNCHER
from imgbuild.render.user_files import Chooser
from imgbuild.report.summary import amount
from imgbuild.scan import contents
from imgbuild.scan.environment import Environment
from imgbuild.scan.layers import Contents, merge_hashes
from imgbuild.scan.metadata import Distribution, distributions
from imgbuild.scan.tree import Tree
from imgbuild.spec.project.pyproject import Project
from imgbuild.spec.yaml_text import format_list, format_mapping, quote
from imgbuild.support.text import listing, some_of
from imgbuild.workflow.init.image_variables import Variables
from imgbuild.workflow.init.public_paths import choose_public_paths

_OF_OURS = 250_000_000  # about the bytes of Debian and Python in an image that imgbuild lays out
# imgbuild brings its own Python and CUDA, so their packages and variables are not carried over.
_REPLACED_DEBS = re.compile(r"(lib)?python|cuda|lib(cu(blas|dnn|fft|rand|s)|nccl|npp|nv)|ca-certif")
_RUNNERS = ("uv", "poetry", "pdm", "pipenv", "conda", "mamba", "micromamba")
_WITH_VALUE = ("-n", "--name", "-p", "--prefix", "--extra", "--group", "--project", "--package")
_BRINGS_A_STACK = re.compile(r"/usr/local/(bin/python3\.[0-9]+|cuda[^/]*/.*)$")
# What package managers and builds leave behind, what imgbuild seals in, and CUDA and Python.
_HOUSEKEEPING = re.compile(
    r"/(var/(cache|log|lib/(dpkg|apt|ucf|systemd|pam|python))|tmp|run|proc|sys|dev|opt/(imgbuild|nvidia)"
    r"|etc/(alternatives|apt|dpkg|ssl/certs|ld\.so\.\w+(\.d)?|(passwd|group|g?shadow|sub[ug]id)-?)"
    r"|(etc|usr/local/share)/(ca-certificates(\.conf)?|inputrc|python3)"
    r"|usr/(local/)?(share/(doc|man|info)|(lib|include)/(lib)?python[^/]*)"
    r"|usr/local/(cuda[^/]*|bin/(imgbuild-|python|pip|pydoc|idle|2to3)[^/]*))(/|$)"
    r"|.*/(\.cache|__pycache__)(/|$)"
)
_MOST_NOTES = 12  # on folders. One more line names the rest.


@dataclass(frozen=True)
class ImageContents:
    image: Description
    layers: Sequence[Contents]
    tree: Tree
    python: Environment
    asked_for: Sequence[str]  # the Debian packages that were not installed as dependencies
    project: Path
    of_packages: frozenset[str]  # the paths that belong to Debian packages

    @cached_property
    def packages(self) -> dict[str, Distribution]:
        """The Python packages that the program finds, by their names."""
        folders = self.python.folders
        visible = (each for each in distributions(self.tree) if each.root in folders)
        return {d.name: d for d in sorted(visible, key=lambda d: -folders.index(d.root))}

    @cached_property
    def stack(self) -> tuple[Framework, Install] | None:
        installs = (
            p for p in frameworks.find_installs(self.tree) if p[1].root in self.python.folders
        )
        return max(installs, key=lambda p: any(lib.main for lib in p[1].libraries), default=None)

    def usual_archs(self) -> tuple[str, ...]:
        return ("sm_75", "sm_86") if any(lib.main for lib in self.tree.libraries()) else ("cpu",)

    def write_keys(self, added: Mapping[str, Sequence[str]]) -> Iterator[str]:
        """Yield the row's lines. `added` has more items for `apt` and `without`."""
        yield from self._write_framework()
        yield f'python: "{self.python.version}"'
        if system := re.fullmatch(r"(ubuntu)-([0-9.]+)|(debian)-(13)", contents.system(self.tree)):
            yield f"base: {system[0].replace('-', ':')}{'-slim' if system[3] else ''}"
        yield from self._write_pins(added.get("without", ()))
        lists = {**added, "apt": [*self._list_apt_packages(), *added.get("apt", ())]}
        yield from (f"{key}: {format_list(names)}" for key, names in lists.items() if names)
        yield from self._write_settings()

    def _write_framework(self) -> Iterator[str]:
        if not self.stack:
            runtimes = (d.version for n, d in self.packages.items() if "cuda-runtime" in n)
            cuda = next(runtimes, self.image.env.get("CUDA_VERSION", "12.8"))
            yield from ("framework: cuda", f'version: "{".".join(cuda.split(".")[:2])}"')
            return
        framework, install = self.stack
        version = next((each.version for each in install.distributions), "latest")
        yield from (f"framework: {framework.name}", f"version: {quote(version.partition('+')[0])}")
        if framework.has_own_index and (built_for := framework.built_for(install).cuda):
            yield f'cuda: "{built_for}"'

    def _write_pins(self, without: Sequence[str]) -> Iterator[str]:
        """Yield `packages` and `constraints`.

        Only what nothing else needs is named, since a named package must import by itself.
        """
        of_framework = {each.name for each in self.stack[1].distributions} if self.stack else set()
        needed = {each.name for package in self.packages.values() for each in package.requires()}
        needed |= {
            r.name
            for name in of_framework
            for _, r in self.packages[name].added_by_extras()
            if sonames.is_cuda_package(r.name)
        }
        pins = {
            name: f"{name}=={each.version.partition('+')[0]}"
            for name, each in sorted(self.packages.items())
            if name not in (*of_framework, *without) and not self._is_from_no_index(each)
        }
        stated = {
            name
            for d in self._list_not_from_index()
            if d.name != self._own_name
            for name in (r.name for r in d.requires())
        }
        named = [
            pin
            for name, pin in pins.items()
            if (name not in needed or name in stated) and name != "pip"
        ]
        itself = ["."] if self._own_name in self.packages else []
        if named or itself:
            yield f"packages: {format_list([*itself, *named])}"
        if rest := [pin for pin in pins.values() if pin not in named]:
            yield from ("constraints:", *(f"  - {quote(pin)}" for pin in rest))

    @cached_property
    def _own_name(self) -> str | None:
        with suppress(BadInput):
            return Project(self.project / "pyproject.toml").name
        return None

    def _is_from_no_index(self, package: Distribution) -> bool:
        installer = self.tree.files.get(f"{package.folder}/INSTALLER")
        is_direct = f"{package.folder}/direct_url.json" in self.tree.sizes
        return is_direct and "conda" not in str(installer)

    def _list_not_from_index(self) -> list[Distribution]:
        of_framework = self.stack[1].distributions if self.stack else ()
        return [
            d for d in self.packages.values() if self._is_from_no_index(d) and d not in of_framework
        ]

    def _list_apt_packages(self) -> list[str]:
        """List the Debian packages that were asked for, above the layers of the system, Python and
        CUDA.
        """
        project_layers = [
            each for each in self.layers[1:] if not any(map(_BRINGS_A_STACK.match, each.sizes))
        ]
        lists = (
            re.fullmatch(r"/var/lib/dpkg/info/([^:]+)(:\w+)?\.list", p)
            for e in project_layers
            for p in e.sizes
        )
        names = {match[1] for match in lists if match}.intersection(self.asked_for)
        return sorted(name for name in names if not _REPLACED_DEBS.match(name))

    @cached_property
    def _prefix(self) -> str:
        return self.python.program.rpartition("/bin/")[0]

    @cached_property
    def _variables(self) -> Variables:
        return Variables(self.image.env | dict(self.python.variables), self._prefix, self.project)

    @cached_property
    def _home(self) -> str:
        return str(self.image.config.get("WorkingDir") or "/").rstrip("/")

    @cached_property
    def _added(self) -> list[str]:
        """The files and empty folders that are neither the system's nor any package's."""
        every, system = merge_hashes(self.layers), self.layers[0].hashes
        parents = {path.rpartition("/")[0] for path in every}
        is_shared = self._prefix in ("", "/usr", "/usr/local")
        of_python = (*(f"{f}/" for f in self.python.folders if "/lib" in f), f"{self.python.site}/")
        of_python += () if is_shared else (f"{self._prefix}/",)
        return [
            path
            for path, file_hash in every.items()
            if path not in parents and system.get(path) != file_hash
            if path not in self.of_packages and path != "/"
            if not self.tree.links.get(path, "").startswith("/etc/alternatives/")
            if not path.startswith(of_python) and not _HOUSEKEEPING.match(path)
        ]

    @cached_property
    def _copies(self) -> tuple[tuple[str, ...], list[str]]:
        """What lies both in the image's working folder and in the project; and the private part."""
        inside = (
            p.removeprefix(f"{self._home}/") for p in self._added if p.startswith(f"{self._home}/")
        )
        is_package, chooser = self._own_name in self.packages, Chooser(self.project, set())
        entries = chooser.tree("files/0", self.project)
        offered = {entry.path for entry in entries.values() if not entry.is_link}
        names = sorted(
            name
            for name in {path.split("/")[0] for path in inside}
            if (path := self.project / name) in offered
            if not (is_package and (path / "__init__.py").exists())
            if self._home or f"/{name}" not in self.layers[0].hashes
        )
        return choose_public_paths(self.project, entries, names)

    @cached_property
    def _commands(self) -> dict[str, list[str]]:
        config = self.image.config
        kind, *check = (config.get("Healthcheck") or {}).get("Test") or ["NONE"]
        entrypoint = [w for w in config.get("Entrypoint") or () if "nvidia_entrypoint" not in w]
        is_launched = tuple(entrypoint[: len(LAUNCHER)]) == LAUNCHER
        return {
            "entrypoint": _without_runner(entrypoint[len(LAUNCHER) if is_launched else 0 :]),
            "command": _without_runner(list(config.get("Cmd") or ())),
            "healthcheck": ["/bin/sh", "-c", *check] if kind == "CMD-SHELL" else check,
        }

    def _write_settings(self) -> Iterator[str]:
        config = self.image.config
        if env := self._variables.carried():
            yield f"env: {format_mapping(env)}"
        for key, name in (("user", "User"), ("workdir", "WorkingDir")):
            if config.get(name) not in (None, "", "/", "root", "0"):
                yield f"{key}: {quote(config[name])}"
        if copied := self._copies[0]:
            yield f"copy: {format_mapping({name: name for name in copied})}"
        lists = {k: v for k, v in self._commands.items() if not self._variables.has_secret(v)}
        lists |= {
            "expose": config.get("ExposedPorts") or [],
            "volumes": config.get("Volumes") or [],
        }
        programs = self.python.program.rpartition("/")[0] + "/"
        for key, values in (item for item in lists.items() if item[1]):
            moved = (
                re.sub(rf"{re.escape(programs)}(?=[\w.-]+(\s|$))", "", each) for each in values
            )
            yield f"{key}: {format_list(moved)}"

    def describe_losses(self) -> Iterator[str]:
        """Yield a line for each thing that the row lacks."""
        for each in (d for d in self._list_not_from_index() if d.name != self._own_name):
            yield (
                f"{each.name} {each.version}, which did not come from a package index: name it "
                "under `packages`"
            )
        yield from self._variables.describe_left_out()
        for key in (k for k, v in self._commands.items() if self._variables.has_secret(v)):
            yield f"the {key}, which may hold a secret"
        for name in self._copies[1]:
            yield f"{name}: in the project, it is ignored by git or looks like a secret"
        if (system := contents.system(self.tree)) != "debian-12" and not re.match(
            "ubuntu|debian-13", system
        ):
            yield f"the system {system}: the row is on Debian 12, whose packages differ"
        conda = {c.name for c in contents.components(self.tree) if c.kind == "conda"}
        if rest := sorted(conda - self.packages.keys()):
            yield f"conda's {some_of(rest, 8)}: name those that the program needs under `conda`"
        yield from self._describe_lost_paths()

    def _is_copied(self, path: str) -> bool:
        """Say whether `copy` brings a path of the image, as it does only if the project has it."""
        name = path.removeprefix(f"{self._home}/")
        is_named = f"{name}/".startswith(tuple(f"{each}/" for each in self._copies[0]))
        return name != path and is_named and os.path.lexists(self.project / name)

    def _describe_lost_paths(self) -> Iterator[str]:
        """Yield lines that name every file and empty folder which the row's image will lack."""
        sizes, volumes = Counter[str](), self.image.config.get("Volumes") or ()
        for path in (p for p in self._added if not self._is_copied(p) and p != self._home):
            if path in self.tree.sizes:
                depth = self._home.count("/") + 2 if path.startswith(f"{self._home or '?'}/") else 0
                depth = depth or (5 if path.startswith("/usr/") else 3)
                sizes["/".join(path.split("/")[:depth])] += self.tree.sizes[path]
            elif path not in volumes:
                yield f"the empty folder {path}: add `mkdir -p {path}` to `run` if it is needed"
        for place, size in sizes.most_common(_MOST_NOTES):
            about = f" ({amount(size)})" if size > 10**5 else ""
            yield f"{place}{about}: use `copy` or `run` if the program needs it"
        if rest := [place for place, _ in sizes.most_common()[_MOST_NOTES:]]:
            yield f"smaller files: {listing(rest)}"

    def estimate_size(self) -> str | None:
        """Estimate the size of the row's image. What `apt` will install there is not known."""
        if self._list_apt_packages():
            return None
        whole, sizes = sum(sum(each.sizes.values()) for each in self.layers), self.tree.sizes
        kept = sum(
            size
            for path, size in sizes.items()
            if path.startswith(f"{self.python.site}/") or self._is_copied(path)
        )
        has_wheels = any(map(sonames.is_toolkit_wheel, self.packages))
        cuda = {lib.soname: lib.path for lib in self.tree.libraries() if sonames.family(lib.name)}
        kept += _OF_OURS + (0 if has_wheels else sum(sizes.get(path, 0) for path in cuda.values()))
        gain = f"{amount(whole - kept)} smaller" if kept < whole else "no smaller"
        return f"its image would be about {amount(kept)}: {gain} than this one"


def _without_runner(words: list[str]) -> list[str]:
    """Drop a leading `uv run` or the like, since the row's image has only one environment."""
    if words[1:2] != ["run"] or words[0].rpartition("/")[2] not in _RUNNERS:
        return words
    rest = words[2:]
    while rest and rest[0].startswith("-"):
        rest = rest[2 if rest[0] in _WITH_VALUE else 1 :]
    return rest
