"""A package index of the tests' own, and a project that uses it."""

import zipfile

from support import binaries
from support.cli import NO_ENGINE, Project, causes, imgbuild


class World:
    """An index with a stand-in torch 9.9 for CUDA 12.4, and whatever a test adds."""

    def __init__(self, folder, index):
        self.folder, self.index = folder, index
        env = {**NO_ENGINE, "UV_DEFAULT_INDEX": index.url, "IMGBUILD_CACHE": str(folder / "cache")}
        env["UV_CACHE_DIR"] = str(folder / "uv")
        self.project = Project(folder / "project", env=env)
        self.project.defaults = {"framework": "torch", "version": "9.9", "archs": [75]}
        self.torch = binaries.torch_wheel(folder, "9.9", sass=(50, 60, 70, 75, 80, 90))
        for name in ("numpy", "setuptools", "pip"):
            self.add(name, "1", {})

    def add(self, name, version, files, requires=()):
        module = name.replace("-", "_")
        files = {f"{module}/{path}": data for path, data in {"__init__.py": "", **files}.items()}
        return binaries.wheel(self.folder, name, version, files, requires)

    def check(self, expect=None, **row):
        return self.project.rows(row).run("check", expect=expect).cell

    def install(self, *wheels):
        site = self.folder / "env/lib/python3.11/site-packages"
        for wheel in wheels:
            zipfile.ZipFile(wheel).extractall(site)
        return site

    def both(self, wheel, *archs, expect):
        """The findings of each, once they are seen to agree."""
        name, version = wheel.name.split("-")[:2]
        checked = self.check(expect, packages=[f"{name}=={version}"], archs=list(archs))
        options = [f"--require={name}", *(f"--arch={arch}" for arch in archs)]
        audited = audit(self.install(self.torch, wheel), *options, expect=expect)
        assert verdicts(checked) == verdicts(audited) and causes(checked) == causes(audited)
        return checked


def audit(target, *options, expect):
    return imgbuild("audit", target, "--json", *options, env=NO_ENGINE, expect=expect).json


def verdicts(holder):
    return {
        package["name"]: {a: (s["verdict"], s["min_driver"]) for a, s in package["archs"].items()}
        for package in holder["packages"]
    }
