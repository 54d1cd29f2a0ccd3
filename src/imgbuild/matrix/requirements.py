"""A requirements.txt, with pip's options."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

import charset_normalizer
from packaging.utils import canonicalize_name

from imgbuild.errors import BadInput
from imgbuild.matrix.document import read_limited
from imgbuild.matrix.packages import Stated
from imgbuild.support.text import keep_secret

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
    read_lines(numbered(text_of(path)), path, stated)


def read_lines(lines: Iterator[tuple[int, str]], path: Path, stated: Stated) -> None:
    """Add what they say, and the files that they include."""
    queue = [(path.resolve(), False)]
    for position, (file, constrains) in enumerate(queue):
        for number, line in numbered(text_of(file)) if position else lines:
            stated.origin = f"{file.name}, line {number}"
            try:
                if included := read_line(
                    _expanded(line), file.parent, stated, constrains=constrains
                ):
                    queue += [included] * (included not in queue)
                if len(queue) > _MAX_FILES:
                    raise BadInput(f"more than {_MAX_FILES} included files", "Merge some.")
            except BadInput as error:
                raise BadInput(f"{stated.origin}: {error.message}", error.fix) from None


def read_line(
    line: str, beside: Path, stated: Stated, *, constrains: bool = False, direct: bool = True
) -> tuple[Path, bool] | None:
    """Returns the file that it includes, and whether that only constrains."""
    if not (option := _OPTION.fullmatch(line)):
        text, hashes = _HASH.sub("", line).strip(), _HASH.findall(line)
        if own := re.search(r"\s(--[\w-]+)", text):
            raise _refusal(own[1])
        allowed = _sha256s(hashes) if hashes else ()
        stated.add(text, beside, constrains=constrains, direct=direct, hashes=allowed)
        return None
    name, value = option[1], option[2].strip("\"'")
    if name in ("-r", "--requirement", "-c", "--constraint"):
        if "://" in value:
            raise BadInput("a file is included from an address", "Save it beside this one.")
        included = (beside / value.replace("\\", "/")).resolve()
        return included, constrains or name in ("-c", "--constraint")
    if name in ("-e", "--editable"):
        stated.note("-e is installed as an ordinary package")
        stated.add(
            value if re.match(r"[./]|.*[:@]", value) else f"./{value}", beside, direct=direct
        )
    elif name in ("-i", "--index-url", "--extra-index-url", "-f", "--find-links"):
        stated.add_place(value, flat=name in ("-f", "--find-links"))
    elif name == "--pre":
        stated.prereleases = True
    elif name in ("--no-binary", "--only-binary") and (name, value) != ("--no-binary", ":all:"):
        names = (canonicalize_name(each) for each in value.split(",") if each not in ("", ":none:"))
        (stated.from_source if name == "--no-binary" else stated.only_wheels).extend(names)
    elif name in _MEANINGLESS:
        stated.note(f"{name} is ignored" + "; set PIP_TRUSTED_HOST" * (name == "--trusted-host"))
    else:
        raise _refusal(name)
    return None


def _refusal(option: str) -> BadInput:
    fixes = {
        "--no-binary": "Name the packages to compile in its place.",
        "--no-deps": "Remove it, and name the dependencies to leave out under `without`.",
        "--config-settings": "Remove it; `build_env` sets variables for a compilation.",
    }
    return BadInput(f"the option {option} cannot be honoured", fixes.get(option, "Remove it."))


def _expanded(line: str) -> str:
    """As pip does, for logins."""

    def value(match: re.Match[str]) -> str:
        if match[1] not in os.environ:
            raise BadInput(f"{match[1]} is not set", "Export it, or take it out of that line.")
        keep_secret(os.environ[match[1]] if "@" in line[match.end() :] else None)
        return os.environ[match[1]]

    return re.sub(r"\$\{([A-Z0-9_]+)\}", value, line)


def _sha256s(stated: list[str]) -> tuple[str, ...]:
    """As with pip, any one of a line's hashes will do, so other kinds beside these are spare."""
    matches = (re.fullmatch("sha256:([0-9a-f]+)", each.strip("\"'").lower()) for each in stated)
    if not (digests := sorted(match[1] for match in matches if match)):
        fix = "Add --hash=sha256: and its digits; `pip hash FILE` prints them."
        raise BadInput(f"the hash '{stated[0][:30]}' is not a sha256, which a lock holds", fix)
    return tuple(digests)


def text_of(path: Path) -> str:
    encodings = ["utf_8", "utf_16", "cp1252"]  # `pip freeze >` writes UTF-16 in PowerShell
    data = read_limited(path, BESIDE)
    text = charset_normalizer.from_bytes(data, cp_isolation=encodings, threshold=1).best()
    if text is None:
        raise BadInput(f"{path} is not text", "Save it as UTF-8.")
    return str(text)


def numbered(text: str) -> Iterator[tuple[int, str]]:
    joined = ""
    for number, line in enumerate(f"{text}\n\n".splitlines(), 1):
        joined += re.sub(r"(^|\s)#.*", "", line).rstrip()
        if joined.endswith("\\"):
            joined = joined[:-1]
            continue
        if joined := joined.strip():
            yield number, joined
        joined = ""
