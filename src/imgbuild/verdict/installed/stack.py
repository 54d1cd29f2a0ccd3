"""One framework in a tree, with the CUDA libraries that it would really load."""

import re
from functools import cached_property

from imgbuild.frameworks.base import Framework, Install
from imgbuild.model import Library, Stack, Versions
from imgbuild.reference import sonames
from imgbuild.scan import elf
from imgbuild.scan.loader import Loader
from imgbuild.scan.metadata import distributions
from imgbuild.support.text import agree
from imgbuild.verdict import code, entries
from imgbuild.verdict.kernels import BuiltIn, is_vendor_decider


class FoundStack:
    def __init__(self, loader: Loader, framework: Framework, install: Install) -> None:
        self.loader, self.framework, self.install = loader, framework, install
        self.tree = loader.tree
        self.entry = entries.describe_framework(framework, install)
        self.built = self.entry.built_for
        self.version = next((d.version for d in install.distributions), None)
        self.subject = f"{framework.name}-{self.version}" if self.version else framework.name
        direct = list(self.entry.needs)
        pattern = re.compile(f"{framework.at_import}|{framework.on_gpu}")
        first = [library for library in install.libraries if pattern.match(library.name)]
        self.loaded = loader.load(first, direct, install.root, framework.wheel_sites(install))
        alone = (
            loader.load(first, direct, install.root, []) if framework.preloading else self.loaded
        )
        self.preloaded = [lib for name, lib in self.loaded.items() if name not in alone]
        vendors = (lib for name, lib in self.loaded.items() if sonames.family(name))
        self.needs = sorted(
            {*direct, *filter(sonames.family, (n for v in vendors for n in v.needed))}
        )

    @property
    def is_installed(self) -> bool:
        """Whether its CUDA libraries should be in the tree too. An unpacked wheel lacks them."""
        if self.tree.kind != "folder":
            return self.tree.kind == "image"
        markers = (f"{d.folder}/INSTALLER" for d in self.install.distributions)
        return self.install.root.endswith("-packages") or any(m in self.tree.files for m in markers)

    def find_late(self, name: str) -> Library | None:
        """Return the copy of a library that the framework would load when some work needs it."""
        own = [library for library in self.install.libraries if name in library.needed]
        first = own or self.install.libraries[:1]
        sites = self.framework.wheel_sites(self.install)
        return self.loader.load(first, [name], self.install.root, sites).get(name)

    def present(self, name: str) -> Library | None:
        """Return the copy that would be loaded, or else one that is off the loader's path."""
        others = map(self.loader.library, self.loader.anywhere(name))
        return self.loaded.get(name) or next(filter(None, others), None)

    @cached_property
    def vendor_libraries(self) -> list[Library]:
        """Needed CUDA libraries, and the parts that cuDNN opens from beside itself."""
        found = self.loader.with_parts(filter(None, map(self.present, self.needs)))
        return [lib for lib in found if lib not in self.install.libraries]

    @cached_property
    def code(self) -> BuiltIn:
        gaps = []
        for library in self.vendor_libraries:
            is_dispatcher = re.match(r"libcudnn\.so\.([89]|[1-9][0-9])", library.name)
            parts = [v for v in self.vendor_libraries if v.name.startswith("libcudnn_") and v.main]
            if is_dispatcher and not library.main and not any(map(is_vendor_decider, parts)):
                gaps.append(f"the parts that {library.path} opens are missing")
        return code.collect_framework_code(self.entry, self.vendor_libraries, gaps)

    @cached_property
    def linking_driver(self) -> list[Library]:
        """The libraries that link the driver and are loaded at import."""
        queue = [
            lib for lib in self.install.libraries if re.match(self.framework.at_import, lib.name)
        ]
        for library in queue:
            needed = (self.loaded.get(name) for name in library.needed)
            queue += [lib for lib in needed if lib and lib not in queue]
        return [library for library in queue if elf.DRIVER in library.needed]

    def installed(self, family: str) -> str | None:
        """Return a library's version: its package's, unless its own file name says otherwise."""
        names = [name for name in self.needs if sonames.family(name) == family]
        library = next(filter(None, map(self.present, names)), None)
        if not library:
            return None
        named = sonames.version(library.name)
        root = re.split("/nvidia/|/lib/[^/]*$", library.path)[0]
        beside = (each for each in distributions(self.tree) if each.root == root)
        stated = [each.version for each in beside if sonames.is_wheel_of(each.name, family)]
        package = {"cudnn": "cudnn|libcudnn", "cudart": "cudatoolkit|cuda-cudart"}[family]
        for path, _ in self.tree.texts(f"^{re.escape(root)}/conda-meta/(?:{package})-[0-9]"):
            stated.append(path.rsplit("-", 2)[1])
        # libcudart.so.11.0 is the name of every 11.x, and toolkit 11.8.0 has libcudart.so.11.8.89.
        parts = (named or "").split(".")
        telling = ".".join(parts[: 1 if len(parts) < 3 else 2 if family == "cudart" else None])
        return next((version for version in stated if agree(version, telling)), named)

    def stack(self) -> Stack:
        python = re.search(r"/python(3\.[0-9]+)/", self.install.root + "/")
        return Stack(
            name=self.framework.name,
            version=self.version,
            python=python[1] if python else None,
            built_for=self.built,
            installed=Versions(cuda=self.installed("cudart"), cudnn=self.installed("cudnn")),
        )
