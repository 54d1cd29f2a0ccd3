"""What a project's Dockerfile installs that a row can, and the Dockerfile without those lines."""

import difflib
import posixpath
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from imgbuild.spec import dockerfile
from imgbuild.spec.dockerfile import UNKNOWN, Instruction, Stage
from imgbuild.spec.project.stated import TORCH_INDEX

_BASE = re.compile(
    r"(?:[\w.-]+\.\w+/)?(?:library/)?(nvidia/cuda|pytorch/pytorch|tensorflow/tensorflow|python)"
    r"(?::([^@]*))?(?:@.*)?"
)
_PIP = re.compile(r"(?:(?:\S*python[\d.]* -m |uv )?\S*pip[\d.]*) install\b(.*)")
_APT = re.compile(r"(?:\w+=\S+ )*apt(?:-get)? (?:-\S+ )*install\b(.*)")
_SYNC = re.compile(r"uv sync\b|poetry install\b")
# What only serves to install Python or packages, or to tidy up afterwards.
_HOUSEKEEPING = re.compile(
    r"(\w+=\S+ )*apt(-get)? (-\S+ )*(update|clean|autoremove)|rm -\w+ (/var/(lib|cache)/apt\S* ?)+$"
    r"|add-apt-repository .*deadsnakes|(ln -\w+|update-alternatives) .*/(python|pip)[\d.]*\b"
    r"|\S*pip[\d.]* cache purge"
)
_REPLACED_DEBS = re.compile(r"python[\d.]*(-|$)|cuda-|libcudnn|libnccl|libcublas")
_INSTALLERS = re.compile(r"(pip|setuptools|wheel|uv|poetry)\b(?![-_.])")
_HAVE_NO_EFFECT = re.compile(
    r"-[Uq]+|--(upgrade|quiet|no-cache(-dir)?|system|break-system-packages|prefer-binary)"
)


@dataclass(kw_only=True)
class Adoption:
    file: str
    framework: str | None = None
    version: str | None = None
    cuda: str | None = None
    cuda_is_the_bases: bool = False  # then a framework's wheels bring their own
    python: str | None = None
    is_devel: bool = False
    is_cpu: bool = False
    installs_itself: bool = False  # through uv or Poetry, which the image will not have
    apt: list[str] = field(default_factory=list)
    packages: list[str] = field(default_factory=list)
    requirements: list[str] = field(default_factory=list)
    diff: str = ""


def read(path: Path) -> Adoption | None:
    """None if it starts from an image whose content is not known."""
    text = dockerfile.text_of(path)
    every, found = dockerfile.stages(text, {"IMGBUILD_IMAGE": "ours"}), Adoption(file=path.name)
    chain = dockerfile.lineage(every, every[-1])[::-1] if every else []
    if not chain or not (base := _BASE.fullmatch(chain[0].parent)):
        return found if chain and chain[0].parent == "ours" else None
    _read_base(base[1], base[2] or "", found)
    lines = text.splitlines(keepends=True)
    newline = "\r\n" if lines[0].endswith("\r\n") else "\n"
    edits = dict(_edits(chain, path.parent, found))
    changed = list(lines)
    for each in sorted(edits, key=lambda each: -each.first):
        changed[each.first : each.end] = [line + newline for line in edits[each].splitlines()]
    changed.insert(every[0].start.first, f"ARG IMGBUILD_IMAGE{newline}")
    names = (f"a/{path.name}", f"b/{path.name}")
    found.diff = "".join(
        line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"
        for line in difflib.unified_diff(lines, changed, *names, n=1)
    )
    return found


def _read_base(image: str, tag: str, found: Adoption) -> None:
    version = next(iter(re.findall(r"^[0-9]+(?:\.[0-9]+)+", tag)), None)
    minor = version and ".".join(version.split(".")[:2])
    found.is_devel = "devel" in tag
    if image == "nvidia/cuda":
        found.cuda, found.cuda_is_the_bases = minor, True
    elif image == "python":
        found.python = minor
    else:
        found.framework, found.version = "torch" if "torch" in image else "tensorflow", version
        found.cuda = next(iter(re.findall(r"cuda([0-9]+\.[0-9]+)", tag)), None)
        found.is_cpu = found.framework == "tensorflow" and "gpu" not in tag


def _edits(chain: list[Stage], folder: Path, found: Adoption) -> Iterator[tuple[Instruction, str]]:
    start = chain[0].start
    yield start, " ".join(["FROM ${IMGBUILD_IMAGE}", *start.text.split()[1:]])
    values: dict[str, str] = {}
    for each in dockerfile.instructions(dockerfile.text_of(folder / found.file)):
        if each.name in ("ARG", "ENV"):
            values |= dict(word.split("=", 1) for word in each.words if "=" in word)
        is_ours = any(each in stage.instructions for stage in chain)
        # Where commands are joined in other ways, taking one out could change what the rest do.
        if (
            is_ours
            and each.name == "RUN"
            and not re.search(r"\|\||<<|^\[|;\s*(do|then)\b|\$\(|`", each.text)
        ):
            commands = [
                part.strip()
                for part in re.split(r"&&(?=(?:[^\"']|\"[^\"]*\"|'[^']*')*$)", each.text)
            ]
            taken = [
                _take(" ".join(dockerfile.expand(c, values).split()), folder, found)
                for c in commands
            ]
            installs = any(
                _APT.match(c) for c, is_taken in zip(commands, taken, strict=True) if not is_taken
            )
            rest = [
                c for c, is_taken in zip(commands, taken, strict=True) if not is_taken or installs
            ]
            if rest != commands:
                flags = "".join(f"--{name}={value} " for name, value in each.flags)
                yield each, f"RUN {flags}" + " \\\n && ".join(rest) if rest else ""


def _take(command: str, folder: Path, found: Adoption) -> bool:
    """Put what a command installs in the row. False if the Dockerfile must still run it."""
    if _HOUSEKEEPING.match(command):
        return True
    if _SYNC.match(command):
        found.requirements += (n for n in ("uv.lock", "poetry.lock") if (folder / n).is_file())
        found.installs_itself |= not re.search("--no-(install-project|root)", command)
        return True
    match = _APT.match(command) or _PIP.match(command)
    words = []
    with suppress(ValueError):
        words = shlex.split(match[1]) if match and not re.search(r"[|;]\s|\s[<>]", match[1]) else []
    if not match or not words or UNKNOWN in command:
        return False
    if match.re is _PIP:
        return _take_pip(words, folder, found)
    names = [word for word in words if not word.startswith("-")]
    pythons = (re.match(r"python(3\.[0-9]+)", name) for name in names)
    found.python = next((each[1] for each in pythons if each), found.python)
    found.apt += (n.partition("=")[0] for n in names if not _REPLACED_DEBS.match(n))
    return True


def _take_pip(words: list[str], folder: Path, found: Adoption) -> bool:
    split = iter([part for w in words for part in (w.split("=", 1) if w.startswith("--") else [w])])
    packages, files, build = [], [], None
    for word in split:
        if word in ("-r", "--requirement"):
            name = posixpath.normpath(next(split, "")).lstrip("/")
            tails = ("/".join(name.split("/")[n:]) for n in range(name.count("/") + 1))
            files.append(next((tail for tail in tails if (folder / tail).is_file()), ""))
        elif word in ("-i", "--index-url", "--extra-index-url"):
            if not (build := TORCH_INDEX.search(next(split, ""))):
                return False
        elif word.startswith("-") or re.match(r"[./]|[^@]*\.whl$", word):
            if not _HAVE_NO_EFFECT.fullmatch(word):
                return False
        elif not _INSTALLERS.match(word):
            packages.append(word)
    if not all(files):
        return False
    if build and (cuda := re.fullmatch("cu([0-9]+)([0-9])", build[1])):
        found.cuda, found.cuda_is_the_bases = f"{cuda[1]}.{cuda[2]}", False
    found.is_cpu |= bool(build and build[1] == "cpu")
    found.packages += packages
    found.requirements += files
    return True
