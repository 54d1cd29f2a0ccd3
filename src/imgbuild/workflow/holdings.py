"""What an image holds, as the keys of a row, and what no row can carry."""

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
from imgbuild.report.summary import amount
from imgbuild.scan import contents
from imgbuild.scan.environment import Environment
from imgbuild.scan.layers import Contents
from imgbuild.scan.metadata import Distribution, distributions
from imgbuild.scan.tree import Tree
from imgbuild.spec.project.pyproject import Project
from imgbuild.spec.yaml_text import listed, mapped, quoted
from imgbuild.support.secrets import SECRET_NAME
from imgbuild.support.text import some_of, without_credentials

_OF_OURS = 250_000_000  # about the bytes of Debian and Python in an image that imgbuild lays out
# imgbuild brings its own Python and CUDA, so their packages and variables are not carried over.
_REPLACED_DEBS = re.compile(r"(lib)?python|cuda|lib(cu(blas|dnn|fft|rand|s)|nccl|npp|nv)|ca-certif")
_REPLACED_VARIABLES = re.compile(
    r"(LD_LIBRARY_|LIBRARY_)?PATH$|NV|CUDA|NCCL_VERSION|PYTHON_|GPG_KEY|VIRTUAL_ENV|CONDA|MAMBA"
    r"|SSL_CERT_|UV_|PIP_|POETRY_|DEBIAN_FRONTEND|TINI_|TORCH_CUDA_ARCH_LIST|CUDAARCHS"
)
_RUNNERS = ("uv", "poetry", "pdm", "pipenv", "conda", "mamba", "micromamba")
_WITH_VALUE = ("-n", "--name", "-p", "--prefix", "--extra", "--group", "--project", "--package")
_BRINGS_A_STACK = re.compile(r"/usr/local/(bin/python3\.[0-9]+|cuda[^/]*/.*)$")
_NO_ONES_OWN = re.compile(r"/(usr|etc|var|lib\w*|s?bin|tmp|run|opt/(imgbuild|nvidia))/|/\.cache/")


@dataclass(frozen=True)
class Holdings:
    image: Description
    layers: Sequence[Contents]
    tree: Tree
    python: Environment
    asked_for: Sequence[str]  # the Debian packages that were not installed as dependencies
    project: Path

    @cached_property
    def packages(self) -> dict[str, Distribution]:
        """The Python packages that the program finds, by their names."""
        folders = self.python.folders
        found = (each for each in distributions(self.tree) if each.root in folders)
        return {d.name: d for d in sorted(found, key=lambda d: -folders.index(d.root))}

    @cached_property
    def stack(self) -> tuple[Framework, Install] | None:
        found = (p for p in frameworks.find_installs(self.tree) if p[1].root in self.python.folders)
        return max(found, key=lambda p: any(lib.main for lib in p[1].libraries), default=None)

    def usual_archs(self) -> tuple[str, ...]:
        return ("sm_75", "sm_86") if any(lib.main for lib in self.tree.libraries()) else ("cpu",)

    def keys(self, added: Mapping[str, Sequence[str]]) -> Iterator[str]:
        """Yield the row's lines. `added` has more items for `apt` and `without`."""
        yield from self._framework()
        yield f'python: "{self.python.version}"'
        if system := re.fullmatch(r"(ubuntu)-([0-9.]+)|(debian)-(13)", contents.system(self.tree)):
            yield f"base: {system[0].replace('-', ':')}{'-slim' if system[3] else ''}"
        yield from self._pins(added.get("without", ()))
        lists = {**added, "apt": [*self._debs(), *added.get("apt", ())]}
        yield from (f"{key}: {listed(names)}" for key, names in lists.items() if names)
        yield from self._settings()

    def _framework(self) -> Iterator[str]:
        if not self.stack:
            runtimes = (d.version for n, d in self.packages.items() if "cuda-runtime" in n)
            cuda = next(runtimes, self.image.env.get("CUDA_VERSION", "12.8"))
            yield from ("framework: cuda", f'version: "{".".join(cuda.split(".")[:2])}"')
            return
        framework, install = self.stack
        version = next((each.version for each in install.distributions), "latest")
        yield from (f"framework: {framework.name}", f"version: {quoted(version.partition('+')[0])}")
        if framework.has_own_index and (built_for := framework.built_for(install).cuda):
            yield f'cuda: "{built_for}"'

    def _pins(self, without: Sequence[str]) -> Iterator[str]:
        """Only what nothing else needs is named, since a named package must import by itself."""
        ours = {each.name for each in self.stack[1].distributions} if self.stack else set()
        needed = {each.name for package in self.packages.values() for each in package.requires()}
        needed |= {
            r.name
            for name in ours
            for _, r in self.packages[name].added_by_extras()
            if sonames.is_cuda_package(r.name)
        }
        pins = {
            name: f"{name}=={each.version.partition('+')[0]}"
            for name, each in sorted(self.packages.items())
            if name not in (*ours, *without) and not self._is_from_no_index(each)
        }
        stated = {
            name
            for d in self._unpinned()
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
            yield f"packages: {listed([*itself, *named])}"
        if rest := [pin for pin in pins.values() if pin not in named]:
            yield from ("constraints:", *(f"  - {quoted(pin)}" for pin in rest))

    @cached_property
    def _own_name(self) -> str | None:
        with suppress(BadInput):
            return Project(self.project / "pyproject.toml").name
        return None

    def _is_from_no_index(self, package: Distribution) -> bool:
        installer = self.tree.files.get(f"{package.folder}/INSTALLER")
        is_direct = f"{package.folder}/direct_url.json" in self.tree.sizes
        return is_direct and "conda" not in str(installer)

    def _unpinned(self) -> list[Distribution]:
        ours = self.stack[1].distributions if self.stack else ()
        return [d for d in self.packages.values() if self._is_from_no_index(d) and d not in ours]

    def _debs(self) -> list[str]:
        """Those that were asked for, above the system's layer and those of Python and CUDA."""
        own = [each for each in self.layers[1:] if not any(map(_BRINGS_A_STACK.match, each.sizes))]
        lists = (
            re.fullmatch(r"/var/lib/dpkg/info/([^:]+)(:\w+)?\.list", p)
            for e in own
            for p in e.sizes
        )
        names = {match[1] for match in lists if match}.intersection(self.asked_for)
        return sorted(name for name in names if not _REPLACED_DEBS.match(name))

    @cached_property
    def _env(self) -> dict[str, str]:
        return {k: v for k, v in self.image.env.items() if not _REPLACED_VARIABLES.match(k)}

    def _may_be_secret(self, name: str) -> bool:
        text = self._env[name]
        return bool(SECRET_NAME.search(name) and len(text) > 7) or without_credentials(text) != text

    @cached_property
    def _copied(self) -> list[str]:
        """What lies both in the image's working folder and in the project."""
        home = (self.image.config.get("WorkingDir") or "/").rstrip("/") + "/"
        names = {p.removeprefix(home).split("/")[0] for p in self.tree.sizes if p.startswith(home)}
        is_package = self._own_name in self.packages
        return sorted(
            name
            for name in names
            if (path := self.project / name).exists() and not _NO_ONES_OWN.match(f"{home}{name}/")
            if name not in (".git", "__pycache__") and not (path / "pyvenv.cfg").exists()
            if not (is_package and (path / "__init__.py").exists())
        )

    def _settings(self) -> Iterator[str]:
        config = self.image.config
        if env := {k: v for k, v in self._env.items() if not self._may_be_secret(k)}:
            yield f"env: {mapped(env)}"
        for key, name in (("user", "User"), ("workdir", "WorkingDir")):
            if config.get(name) not in (None, "", "/", "root", "0"):
                yield f"{key}: {quoted(config[name])}"
        if self._copied:
            yield f"copy: {mapped({name: name for name in self._copied})}"
        kind, *check = (config.get("Healthcheck") or {}).get("Test") or ["NONE"]
        entrypoint = [w for w in config.get("Entrypoint") or () if "nvidia_entrypoint" not in w]
        is_launched = tuple(entrypoint[: len(LAUNCHER)]) == LAUNCHER
        lists = {
            "entrypoint": entrypoint[len(LAUNCHER) if is_launched else 0 :],
            "command": config.get("Cmd") or (),
            "healthcheck": ["/bin/sh", "-c", *check] if kind == "CMD-SHELL" else check,
            "expose": config.get("ExposedPorts") or (),
            "volumes": config.get("Volumes") or (),
        }
        for key in ("entrypoint", "command"):
            lists[key] = _without_runner(list(lists[key]))
        programs = self.python.program.rpartition("/")[0] + "/"
        for key, values in (item for item in lists.items() if item[1]):
            moved = (
                re.sub(rf"{re.escape(programs)}(?=[\w.-]+(\s|$))", "", each) for each in values
            )
            yield f"{key}: {listed(moved)}"

    def left_behind(self) -> Iterator[str]:
        """Yield a line for each thing that the row lacks."""
        for each in (d for d in self._unpinned() if d.name != self._own_name):
            yield f"{each.name} {each.version}, which is from no index: name it under `packages`"
        for name in filter(self._may_be_secret, self._env):
            yield f"the variable {name}, which may be a secret"
        if (system := contents.system(self.tree)) != "debian-12" and not re.match(
            "ubuntu|debian-13", system
        ):
            yield f"the system {system}: the row is on Debian 12, whose packages differ"
        conda = {c.name for c in contents.components(self.tree) if c.kind == "conda"}
        if rest := sorted(conda - self.packages.keys()):
            yield f"conda's {some_of(rest, 8)}: name those that the program needs under `conda`"
        for folder, size in self._other_folders().most_common(10):
            yield f"{amount(size)} in {folder}: use `copy` or `run` if the program needs it"

    def _is_carried(self, path: str) -> bool:
        home = (self.image.config.get("WorkingDir") or "/").rstrip("/")
        kept = (*(f"{home}/{name}" for name in self._copied), self.python.site)
        return f"{path}/".startswith(tuple(f"{each}/" for each in kept))

    def _other_folders(self) -> Counter[str]:
        prefix, sizes = self.python.program.rpartition("/bin/")[0] + "/", Counter[str]()
        for path, size in self.tree.sizes.items():
            is_own = path.startswith("/usr/local/bin/") or not _NO_ONES_OWN.search(path)
            is_ours = path.startswith((prefix, "/usr/local/bin/imgbuild-")) or self._is_carried(
                path
            )
            if is_own and not is_ours and path not in self.layers[0].sizes:
                sizes["/".join(path.split("/")[: 4 if path.startswith("/usr/") else 3])] += size
        return sizes

    def saving(self) -> str:
        """Estimate the size of the row's image, beside this one's."""
        whole, sizes = sum(sum(each.sizes.values()) for each in self.layers), self.tree.sizes
        kept = sum(size for path, size in sizes.items() if self._is_carried(path))
        has_wheels = any(map(sonames.is_toolkit_wheel, self.packages))
        cuda = {lib.soname: lib.path for lib in self.tree.libraries() if sonames.family(lib.name)}
        kept += _OF_OURS + (0 if has_wheels else sum(sizes.get(path, 0) for path in cuda.values()))
        gain = f"{amount(whole - kept)} smaller" if kept < whole else "no smaller"
        return f"its image would be about {amount(kept)}, before `apt`: {gain} than this one"


def _without_runner(words: list[str]) -> list[str]:
    """Drop a leading `uv run` or the like, since the row's image has only one environment."""
    if words[1:2] != ["run"] or words[0].rpartition("/")[2] not in _RUNNERS:
        return words
    rest = words[2:]
    while rest and rest[0].startswith("-"):
        rest = rest[2 if rest[0] in _WITH_VALUE else 1 :]
    return rest
