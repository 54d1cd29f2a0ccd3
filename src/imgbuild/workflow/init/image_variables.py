"""Which of an image's variables and commands `init --from` carries over to a row."""

import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from imgbuild.support import git
from imgbuild.support.credentials import looks_random, looks_secret
from imgbuild.support.text import listing

# imgbuild brings its own Python and CUDA, and installs packages in its own way.
_REPLACED = re.compile(
    r"NVARCH|NV_\w+|NVIDIA_\w+|CUDA_(VERSION|HOME|PATH|ROOT|PKG_VERSION)|(CUDNN|NCCL)_VERSION"
    r"|LIBRARY_PATH|PYTHON_(VERSION|SHA256|(GET_)?PIP_\w+|SETUPTOOLS_VERSION)|GPG_KEY|VIRTUAL_ENV"
    r"|(CONDA|MAMBA|UV|PIP|POETRY|TINI|SSL_CERT)_\w+|DEBIAN_FRONTEND|TORCH_CUDA_ARCH_LIST|CUDAARCHS"
)
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")
_STANDARD_FOLDER = re.compile(r"(/usr(/local)?)?/(s?bin|lib(64)?)/?|/usr/local/(cuda|nvidia).*|")
_SHORTEST_PRIVATE = 8  # a shorter value, such as 1 or cuda, is on the host by chance
_LARGEST_SETTINGS = 1 << 20


class Variables:
    def __init__(self, env: Mapping[str, str], python_prefix: str, project: Path) -> None:
        self._env, self._prefix = env, python_prefix
        ignored = (p for p in git.list_ignored(project) if p.is_file())
        small = (p for p in ignored if p.stat().st_size < _LARGEST_SETTINGS)
        self._ignored_text = "\n".join(path.read_text("utf-8", "replace") for path in small)
        self._replaced = [name for name in env if _REPLACED.fullmatch(name)]
        own = (name for name in env if name not in (*self._replaced, *_SEARCH_PATHS))
        self._secret = [name for name in own if self._may_be_secret(name, env[name])]

    def carried(self) -> dict[str, str]:
        """Return the variables for the row. Of a search path, only the project's folders stay."""
        left = (*self._replaced, *self._secret, *_SEARCH_PATHS)
        paths = {name: ":".join(self._split_path(name)[0]) for name in _SEARCH_PATHS}
        own = {name: value for name, value in self._env.items() if name not in left}
        return own | {name: value for name, value in paths.items() if value}

    def describe_left_out(self) -> Iterator[str]:
        for name in self._secret:
            yield f"the variable {name}, which may be a secret"
        if self._replaced:
            yield f"the variables {listing(self._replaced)}: imgbuild brings Python and CUDA itself"
        for name in _SEARCH_PATHS:
            if folders := self._split_path(name)[1]:
                yield f"{listing(folders)} in {name}: imgbuild brings Python and CUDA itself"

    def has_secret(self, command: list[str]) -> bool:
        """Say whether a command line holds what may be a secret."""
        line = " ".join(command)
        options = re.findall(r"(?:--([\w-]+)[= ]|\b(\w+)=)['\"]?([^-\s$'\"][^\s'\"]*)", line)
        is_named = any(looks_secret(option or name, value) for option, name, value in options)
        values = (self._env[name] for name in self._secret)
        has_value = any(len(value) >= _SHORTEST_PRIVATE and value in line for value in values)
        return is_named or has_value or looks_random(line) or looks_secret("", line)

    def _may_be_secret(self, name: str, value: str) -> bool:
        is_plain = (
            len(value) < _SHORTEST_PRIVATE or value.startswith("/") or name in ("LANG", "LC_ALL")
        )
        is_private = not is_plain and (value in os.environ.values() or value in self._ignored_text)
        return is_private or looks_secret(name, value) or looks_random(value)

    def _split_path(self, name: str) -> tuple[list[str], list[str]]:
        """Return a search path's folders of the project's own, and those of its Python."""
        folders = [
            f for f in self._env.get(name, "").split(":") if not _STANDARD_FOLDER.fullmatch(f)
        ]
        pythons = [
            f
            for f in folders
            if f.startswith((f"{self._prefix}/bin", f"{self._prefix}/lib", "/opt/conda/"))
        ]
        return [folder for folder in folders if folder not in pythons], pythons
