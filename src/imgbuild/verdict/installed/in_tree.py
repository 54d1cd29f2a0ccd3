"""What surrounds a package in a tree."""

import posixpath
import re
from collections import ChainMap, defaultdict
from collections.abc import Mapping, Sequence
from functools import cached_property

from imgbuild import frameworks
from imgbuild.model import Artifact, Library
from imgbuild.reference import sonames
from imgbuild.scan.loader import Loader
from imgbuild.scan.metadata import distributions
from imgbuild.support import sets
from imgbuild.verdict.glibc import Glibc, stack_is_allowed
from imgbuild.verdict.installed.stack import FoundStack
from imgbuild.verdict.kernels import is_vendor_decider
from imgbuild.verdict.needs import Presence


def _find_environment(path: str) -> str:
    return re.split("/lib(?:64)?/python|/(?:site|dist)-packages/", path)[0]


class InTree:
    def __init__(self, loader: Loader, stacks: Sequence[FoundStack]) -> None:
        self.loader, self.tree, self.stacks = loader, loader.tree, stacks
        markers = self.tree.texts(r"\.dist-info/INSTALLER$|-packages/[^/]+/METADATA$|/conda-meta/")
        self.is_whole = self.tree.kind == "image"
        # A wheel, even unpacked, is only a part.
        self.installed = self.is_whole or (
            self.tree.kind == "folder" and any(True for _ in markers)
        )
        self._exports: dict[str, set[int]] = {}
        self._chosen: dict[tuple[str, str], Library] = {}

    @cached_property
    def glibc(self) -> Glibc:
        libc = self.loader.find("libc.so.6") if self.tree.kind == "image" else None
        allows = stack_is_allowed(self.tree.env)
        return Glibc(version=libc.glibc if libc else None, allows_executable_stack=allows)

    @cached_property
    def nvcc(self) -> Presence:
        env = self.tree.env
        homes = (env.get("CUDA_HOME"), env.get("CUDA_PATH"), "/usr/local/cuda")
        folders = [*env.get("PATH", "").split(":"), *(f"{home}/bin" for home in homes if home)]
        if any(self.loader.library(f"{folder}/nvcc") for folder in folders):
            return "found"
        is_debians = self.loader.library("/usr/lib/nvidia-cuda-toolkit/bin/nvcc")
        return "absent" if self.tree.kind == "image" and not is_debians else "unknown"

    @cached_property
    def environments(self) -> dict[str, dict[str, str]]:
        """The versions of the Python packages, by the folder that they are installed in."""
        found: dict[str, dict[str, str]] = defaultdict(dict)
        for each in distributions(self.tree):
            found[each.root][each.name] = each.version
        return dict(found)

    def versions(self, package: Artifact) -> Mapping[str, str]:
        sites = self.tree.sites_with(posixpath.dirname(package.file))
        return ChainMap(*(self.environments.get(site, {}) for site in sites))

    def cudnn(self, package: Artifact) -> str | None:
        return next((s.installed("cudnn") for s in self.stacks if s.entry is package), None)

    def find(self, package: Artifact, library: Library, name: str) -> Presence:
        if not self.installed:
            return "unknown"
        preloaded = (
            stack.loaded.get(name) for stack in self.stacks if self._is_beside(stack, library)
        )
        if found := self.loader.find_for(library, name) or next(filter(None, preloaded), None):
            self._chosen[package.name, name] = found
            return "found"
        is_cuda = sonames.family(name)
        # Python code often loads a library of its own environment by its path.
        home = _find_environment(library.path) + "/" if "-packages/" in library.path else "/"
        # In imgbuild's images, site-packages/nvidia is a link that leads out of the environment.
        nvidia = self.tree.resolve(f"{package.file.rpartition('/')[0]}/nvidia") + "/"
        homes = (home, nvidia, *self._list_shared_sites(library))
        for path in self.loader.anywhere(name):
            is_usable = path.startswith(homes) and "/stubs/" not in path
            if is_usable and (found := self.loader.library(path)):
                self._chosen[package.name, name] = found
                return "off-path" if is_cuda else "found"
        of_framework = any(re.match(each.linked_as, name) for each in frameworks.ALL.values())
        return "absent" if self.tree.kind == "image" or is_cuda or of_framework else "found"

    def _is_beside(self, stack: FoundStack, library: Library) -> bool:
        root = stack.install.root + "/"
        is_in_one_environment = _find_environment(root) == _find_environment(library.path)
        return is_in_one_environment or root in self._list_shared_sites(library)

    def _list_shared_sites(self, library: Library) -> list[str]:
        """Return the site-packages folders of the program's Python, if it imports this library."""
        sites = [f"{site}/" for site in self.tree.python_path if site in self.environments]
        return sites if library.path.startswith(tuple(sites)) else []

    def instead_of(self, name: str) -> str | None:
        others = self.loader.anywhere(f"lib{sonames.family(name)}.so")
        majors = {sonames.major(path) for path in others} - {"", sonames.major(name)}
        return f"lib{sonames.family(name)}.so.{max(majors)}" if majors else None

    def vendor_code(self, package: Artifact, names: Sequence[str]) -> list[Library]:
        found = filter(None, (self._chosen.get((package.name, name)) for name in names))
        return list(filter(is_vendor_decider, self.loader.with_parts(found)))

    def nvrtc(self, name: str) -> str | None:
        """Return NVRTC's CUDA release.

        NVRTC's soname has only the major. The name of libnvrtc-builtins has the minor too.
        """
        for library in (lib for (_, each), lib in self._chosen.items() if each == name):
            folder = posixpath.dirname(library.path)
            for path in self.loader.anywhere("libnvrtc-builtins.so"):
                if path.startswith(f"{folder}/") and "." in (sonames.version(path) or ""):
                    return ".".join(str(sonames.version(path)).split(".")[:2])
            for each in distributions(self.tree):
                if sonames.is_wheel_of(each.name, "nvrtc") and library.path.startswith(each.root):
                    return ".".join(each.version.split(".")[:2])
        return None

    def exports(self, package: Artifact, framework: str) -> set[int] | None:
        home = _find_environment(package.libraries[0].path)
        if not any(
            stack.framework.name == framework and self._is_beside(stack, package.libraries[0])
            for stack in self.stacks
        ):
            return None
        if home not in self._exports:
            homes = (home, *self._list_shared_sites(package.libraries[0]))
            inside = (lib for lib in self.tree.libraries() if lib.path.startswith(homes))
            self._exports[home] = {key for lib in inside for key in sets.unpack(lib.exports)}
        return self._exports[home]
