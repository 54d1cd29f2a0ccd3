"""A requirements.txt, with pip's options."""

import json
import re
from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_name

from imgbuild.errors import BadInput
from imgbuild.model import NO_INDEX
from imgbuild.spec.document import read_limited
from imgbuild.spec.project.indexes import Declared, is_pypi
from imgbuild.spec.project.stated import Stated
from imgbuild.support import secrets

BESIDE = "A relative path starts at the folder of the file that names it."
_OPTION = re.compile(r"(--[\w-]+|-\w)[=\s]*(.*)")
_HASH = re.compile(r"\s--hash(?:=|\s+)(\S+)")
_MAX_FILES = 100
# They say how pip is to work, and not what it is to install.
_MEANINGLESS = (
    *("--prefer-binary", "--require-hashes", "--use-feature", "--use-pep517", "--no-cache-dir"),
    *("--no-build-isolation", "--upgrade", "-U", "--user", "--quiet", "-q", "--trusted-host"),
)


def read(path: Path, stated: Stated) -> None:
    read_lines(number_lines(read_text(path)), path, stated)


def read_lines(lines: Iterator[tuple[int, str]], path: Path, stated: Stated) -> None:
    """Read numbered lines of `path`, and the files that they include."""
    queue, no_index = [(path.resolve(), False)], None
    for position, (file, constrains) in enumerate(queue):
        for number, line in number_lines(read_text(file)) if position else lines:
            stated.origin = f"{file.name}, line {number}"
            try:
                if line == "--no-index":
                    no_index = stated.origin
                    continue
                expanded = secrets.expand(line)
                included = read_line(expanded, file.parent, stated, constrains=constrains)
                if included and included not in queue:
                    queue.append(included)
                if len(queue) > _MAX_FILES:
                    raise BadInput(f"more than {_MAX_FILES} included files", "Merge some.")
            except BadInput as error:
                raise BadInput(f"{stated.origin}: {error.message}", error.fix) from None
    if no_index:
        if not any(index.flat for index in stated.indexes.searched):
            fix = "Add --find-links for the packages, or remove it."
            raise BadInput(
                f"{no_index}: the option --no-index leaves no place to find packages", fix
            )
        stated.indexes.add(NO_INDEX, "default")


def read_line(
    line: str, beside: Path, stated: Stated, *, constrains: bool = False, direct: bool = True
) -> tuple[Path, bool] | None:
    """Read one line.

    Return any file that the line includes, and whether that file only constrains.
    """
    if not (option := _OPTION.fullmatch(line)):
        text, hashes = _HASH.sub("", line).strip(), _HASH.findall(line)
        if own := re.search(r"\s(--[\w-]+)", text):
            raise _refuse_option(own[1])
        allowed = _keep_sha256(hashes) if hashes else ()
        stated.add(text, beside, constrains=constrains, direct=direct, hashes=allowed)
        return None
    name, value = option[1], option[2].strip("\"'")
    if name in ("-r", "--requirement", "-c", "--constraint"):
        if "://" in value:
            raise BadInput("a file is included from a URL", "Save it beside this one.")
        included = (beside / value.replace("\\", "/")).resolve()
        return included, constrains or name in ("-c", "--constraint")
    if name in ("-e", "--editable"):
        stated.note("-e is installed as an ordinary package")
        stated.add(
            value if re.match(r"[./]|.*[:@]", value) else f"./{value}", beside, direct=direct
        )
    elif name in ("-f", "--find-links"):
        stated.add_index(Declared(value, flat=True), beside)
    elif name in ("-i", "--index-url", "--extra-index-url"):
        # PyPI goes last even as an extra index, so that it cannot shadow a private name.
        is_default = name != "--extra-index-url" or is_pypi(value)
        stated.add_index(Declared(value, "default" if is_default else "extra"), beside)
    elif name == "--pre":
        stated.prereleases = True
    elif name in ("--no-binary", "--only-binary") and (name, value) != ("--no-binary", ":all:"):
        names = (canonicalize_name(each) for each in value.split(",") if each not in ("", ":none:"))
        (stated.from_source if name == "--no-binary" else stated.only_wheels).extend(names)
    elif name in _MEANINGLESS:
        hint = "; set PIP_TRUSTED_HOST" if name == "--trusted-host" else ""
        stated.note(f"{name} is ignored{hint}")
    else:
        raise _refuse_option(name)
    return None


def _refuse_option(option: str) -> BadInput:
    fixes = {
        "--no-binary": "Name the packages to compile in its place.",
        "--no-deps": "Remove it, and name the dependencies to leave out under `without`.",
        "--config-settings": "Remove it; `build_env` sets variables for a compilation.",
    }
    return BadInput(f"the option {option} cannot be honoured", fixes.get(option, "Remove it."))


def _keep_sha256(stated: list[str]) -> tuple[str, ...]:
    """Return a line's sha256 hashes.

    As with pip, any one hash is enough, so hashes of other kinds are ignored.
    """
    matches = (re.fullmatch("sha256:([0-9a-f]+)", each.strip("\"'").lower()) for each in stated)
    if not (digests := sorted(match[1] for match in matches if match)):
        fix = "Add --hash=sha256: and its digits; `pip hash FILE` prints them."
        raise BadInput(f"the hash '{stated[0][:30]}' is not a sha256, which a lockfile holds", fix)
    return tuple(digests)


def read_text(path: Path) -> str:
    """Read a file's text.

    `pip freeze >` writes UTF-16 in PowerShell, and a comment may be in any encoding.
    """
    data = read_limited(path, BESIDE)
    return data.decode(json.detect_encoding(data), errors="replace")


def number_lines(text: str) -> Iterator[tuple[int, str]]:
    joined = ""
    for number, line in enumerate(re.split(r"\r\n|\r|\n", f"{text}\n\n"), 1):
        joined += re.sub(r"(^|\s)#.*", "", line).rstrip()
        if joined.endswith("\\"):
            joined = joined[:-1]
            continue
        if joined := joined.strip():
            yield number, joined
        joined = ""
