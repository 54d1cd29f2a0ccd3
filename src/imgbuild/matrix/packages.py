"""The user's packages, from the matrix and from requirements files."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

import charset_normalizer
from packaging.requirements import InvalidRequirement, Requirement

from imgbuild.errors import BadInput
from imgbuild.matrix.document import read_limited

_NPM = re.compile(r"((?:@[a-z0-9][\w.-]*/)?[a-z0-9][\w.-]*)(?:@([\w .^~<>=|*+-]+))?", re.ASCII)
_INCLUDE = re.compile(r"(-r|--requirement|-c|--constraint)[= ]*(.+)")
_HASH = re.compile(r"\s--hash(?:=|\s+)(\S+)")
_MAX_FILES = 100


@dataclass
class Stated:
    """What a row and its files ask for."""

    wanted: list[str] = field(default_factory=list)
    constraints: list[str] = field(default_factory=list)
    hashes: list[tuple[str, tuple[str, ...]]] = field(default_factory=list)


def python_requirement(text: str) -> str:
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        fix = 'Write one like pandas or "pandas>=2,<3"; in a [list], commas need the quotes.'
        raise BadInput(f"'{text}' is not a package requirement", fix) from None
    if requirement.url:
        fix = "Put the package on an index and name that with `index`."
        raise BadInput(f"'{requirement.name}' comes from an address, which no lock may hold", fix)
    return str(requirement)


def npm_requirement(text: str) -> str:
    match = _NPM.fullmatch(text)
    if not match:
        raise BadInput(f"'{text}' is not an npm package", "Write one like express or express@4.")
    return f"{match[1]}@{match[2] or '*'}"


def _sha256s(stated: list[str]) -> tuple[str, ...]:
    """As with pip, any one of a line's hashes will do, so other kinds beside these are spare."""
    matches = (re.fullmatch("sha256:([0-9a-f]+)", each.strip("\"'").lower()) for each in stated)
    if not (digests := sorted(match[1] for match in matches if match)):
        fix = "Add --hash=sha256: and its digits; `pip hash FILE` prints them."
        raise BadInput(f"the hash '{stated[0][:30]}' is not a sha256, which a lock holds", fix)
    return tuple(digests)


def read_requirements(path: Path, stated: Stated) -> None:
    """Add what a file says, and the files that it includes."""
    queue = [(path.resolve(), False)]
    for file, constrains in queue:
        for number, line in _lines(file):
            try:
                if include := _INCLUDE.fullmatch(line):
                    is_constraint = include[1] in ("-c", "--constraint")
                    entry = ((file.parent / include[2]).resolve(), constrains or is_constraint)
                    queue += [entry] * (entry not in queue)
                    if len(queue) > _MAX_FILES:
                        raise BadInput(f"more than {_MAX_FILES} included files", "Merge some.")
                elif line.startswith("-"):
                    option = re.split("[= ]", line)[0]
                    fix = "Remove it. Another index is named with the matrix's `index` key."
                    raise BadInput(f"the option {option} is not supported", fix)
                else:
                    text = python_requirement(_HASH.sub("", line).strip())
                    (stated.constraints if constrains else stated.wanted).append(text)
                    if hashes := _HASH.findall(line):
                        stated.hashes.append((text, _sha256s(hashes)))
            except BadInput as error:
                raise BadInput(f"{file.name}, line {number}: {error.message}", error.fix) from None


def _lines(path: Path) -> Iterator[tuple[int, str]]:
    data = read_limited(path, "A relative path starts at the folder of the file that names it.")
    encodings = ["utf_8", "utf_16", "cp1252"]  # `pip freeze >` writes UTF-16 in PowerShell
    text = charset_normalizer.from_bytes(data, cp_isolation=encodings, threshold=1).best()
    if text is None:
        raise BadInput(f"{path} is not text", "Save it as UTF-8.")
    joined = ""
    for number, line in enumerate(f"{text}\n\n".splitlines(), 1):
        joined += re.sub(r"(^|\s)#.*", "", line).rstrip()
        if joined.endswith("\\"):
            joined = joined[:-1]
            continue
        if joined := joined.strip():
            yield number, joined
        joined = ""
