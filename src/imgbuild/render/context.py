"""A cell and its lock to the files of `images/<id>/`."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path

import jinja2

from imgbuild import frameworks
from imgbuild.compat.tables import dotted, number
from imgbuild.frameworks.base import Framework
from imgbuild.model import Cell
from imgbuild.packages import facts
from imgbuild.render.user_files import UserFile
from imgbuild.resolve import lock as locks
from imgbuild.resolve.lock import Lock
from imgbuild.sources import store
from imgbuild.sources.settings import without_credentials

_HERE = Path(__file__).parent
VENDOR = _HERE / "vendor"
_GUEST = _HERE.parent / "guest"
_TOOLS = ("bootstrap.sh", "layer.sh", "settings.sh", "tools.lock")
_SCRIPTS = {"python": [], "c": ["c-library.sh"], "node": ["c-library.sh", "node.sh"]}
_SEARCH_PATHS = ("PATH", "LD_LIBRARY_PATH")
_DEFAULT_COMMAND = {"python": "python", "node": "node", "c": "bash"}


@dataclass(frozen=True)
class Context:
    generated: dict[str, bytes]
    user_files: dict[str, UserFile]  # they are not committed

    @cached_property
    def digests(self) -> dict[str, str]:
        ours = {name: hashlib.sha256(data).hexdigest() for name, data in self.generated.items()}
        return ours | {name: f"{f.mode:o} {f.digest}" for name, f in self.user_files.items()}


def word(text: str) -> str:
    """Text as one Dockerfile word, in which nothing is expanded."""
    if re.fullmatch(r"[\w@%+=:,./-]+", text, re.ASCII):
        return text
    return '"' + re.sub(r'([\\"$])', r"\\\1", text) + '"'


@cache
def _template() -> jinja2.Template:
    environment = jinja2.Environment(
        undefined=jinja2.StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {"word": word, "json": json.dumps}
    return environment.from_string((_HERE / "Dockerfile.j2").read_text(encoding="utf-8"))


@cache
def _vendored(framework: Framework) -> dict[str, bytes]:
    sources = {f"tools/{name}": VENDOR / name for name in _TOOLS}
    sources |= {name: VENDOR / name for name in _SCRIPTS[framework.language]}
    others = {name.replace("-", "_") for name in frameworks.ALL if name != framework.name}
    for path in _GUEST.rglob("*.*"):
        if path.suffix in (".py", ".sh", ".c", ".js") and path.stem not in others:
            sources[f"guest/{path.relative_to(_GUEST).as_posix()}"] = path
    return {f"vendor/{name}": path.read_bytes() for name, path in sorted(sources.items())}


def _layers(cell: Cell, lock: Lock) -> dict[str, str]:
    lists: dict[str, str] = {}
    for pin in lock.conda:
        name = f"{pin.layer}.conda"
        lists[name] = lists.get(name, "") + f"{pin.file} {pin.sha256[0]}\n"
    for pin in lock.pypi:
        name = f"{pin.layer}.txt"
        requirement = f"/wheel/{pin.file}" if pin.file else f"{pin.name}=={pin.version}"
        hashes = "".join(f" --hash=sha256:{digest}" for digest in pin.sha256)
        lists[name] = lists.get(name, "") + f"{requirement}{hashes}\n"
    if cell.apt:
        lists["apt.txt"] = "".join(f"{package}\n" for package in cell.apt)
    if lock.npm:
        lists["package.json"] = json.dumps(lock.npm["packages"][""], indent=2) + "\n"
        lists["package-lock.json"] = json.dumps(lock.npm, indent=2) + "\n"
    return lists


def _env(cell: Cell, framework: Framework) -> dict[str, str]:
    return {
        "NVIDIA_VISIBLE_DEVICES": "all",
        "NVIDIA_DRIVER_CAPABILITIES": "compute,utility",
        "TORCH_CUDA_ARCH_LIST": ";".join(map(dotted, cell.archs)),
        "TF_CUDA_COMPUTE_CAPABILITIES": ",".join(cell.archs),
        "CUDAARCHS": ";".join(str(number(arch)) for arch in cell.archs),
        "LANG": "C.UTF-8",
        "TINI_VERBOSITY": "0",  # it warns when it is not process 1, as under --init or Apptainer
        **framework.env,
        **{name: value for name, value in cell.env if name not in _SEARCH_PATHS},
    }


def _in_front(cell: Cell, name: str) -> str:
    """The user's part of a search path. It goes before the image's own, which it cannot replace."""
    folders = dict(cell.env).get(name, "").split(":")
    return "".join(f"{word(f)}:" for f in folders if f not in ("", f"${name}", f"${{{name}}}"))


def has_compiler(cell: Cell, lock: Lock) -> bool:
    if cell.compiler is not None:
        return cell.compiler
    return bool(lock.compiles) or any(facts.of(p.name, p.version).compiles for p in lock.pypi)


def with_held_wheels(cell: Cell, lock: Lock, context: Context) -> Context:
    """The same image, made from the wheels that this machine has downloaded already."""
    held = {}
    for pin in lock.pypi:
        path = (
            None
            if pin.file
            else store.held(
                pin.sha256, "3.12" if pin.layer == "cuda" else lock.versions()["python"]
            )
        )
        if path and (file := UserFile.plain(path)).digest == path.parent.name:
            held[f"files/held/{pin.layer}/{path.name}"] = file
    return render(cell, lock, context.user_files | held) if held else context


def render(cell: Cell, lock: Lock, copied: Mapping[str, UserFile]) -> Context:
    framework = frameworks.ALL[cell.framework]
    layers = _layers(cell, lock)
    if has_compiler(cell, lock):
        layers["run-time-compiler.conda"] = (VENDOR / "compiler.lock").read_text(encoding="utf-8")
    wants_clang = any(package.lower().startswith("libclang") for package in cell.packages)
    dropped = () if cell.devel else framework.build_only
    own = [folder for folder in dropped if re.match(f"({framework.package})/", folder)]
    others = [] if wants_clang else [folder for folder in dropped if folder not in own]
    dockerfile = _template().render(
        cell=cell,
        lock=lock,
        framework=framework,
        layers=layers,
        copied=[
            *layers,
            *_SCRIPTS[framework.language],
            *["libtensorflow.c"] * (framework.language == "c"),
        ],
        python=lock.versions()["python"],
        runtime_version=next((p.version for p in lock.pypi if p.layer == "framework"), None),
        held={name.split("/")[2] for name in copied if name.startswith("files/held/")},
        compiler=has_compiler(cell, lock),
        index=cell.index and without_credentials(cell.index),
        drop="; drop " + " ".join(own) if own else "",
        drop_from_large="; drop " + " ".join(others) if others else "",
        env=_env(cell, framework).items(),
        in_front={name: _in_front(cell, name) for name in _SEARCH_PATHS},
        command=cell.command or [_DEFAULT_COMMAND[framework.language]],
    )
    # What the launcher knows even in an image that was never sealed.
    stack = {
        "framework": framework.name,
        "language": framework.language,
        "tests": framework.tests,
        "cpu_env": dict(framework.cpu_env),
        "targets": cell.archs,
        "modules": framework.modules,
    }
    texts = {
        "Dockerfile": dockerfile,
        locks.FILE: lock.text(),
        "vendor/guest/stack.json": json.dumps(stack, indent=2) + "\n",
        **{f"layers/{name}": text for name, text in layers.items()},
    }
    user_files = dict(copied)
    if cell.wheel:
        user_files[f"files/wheel/{cell.wheel.name}"] = UserFile.plain(cell.wheel)
    if user_files:
        texts[".gitignore"] = "/files/\n"
    generated = {name: text.encode() for name, text in texts.items()}
    return Context(generated | _vendored(framework), user_files)
