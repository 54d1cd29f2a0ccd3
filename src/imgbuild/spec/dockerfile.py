"""As much of a Dockerfile as says what it reads. The builder parses it, and has the last word."""

import json
import re
import shlex
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path

from imgbuild.spec.document import read_limited

UNKNOWN = "\0"  # in place of a variable whose value only the builder knows
_QUOTED = r"""\"(?:\\.|[^"\\])*"|'[^']*'"""
# Text in quotes, or a word that starts a here-document, with its dash and its name.
_HEREDOC = re.compile(rf"{_QUOTED}|\\.|(?<!\S)[0-9]*<<(-?)\s*((?:{_QUOTED}|[^\s<])+)(?!\S)")
_FLAG = re.compile(r"""--([\w-]+)(?:=((?:"[^"]*"|'[^']*'|\S)*))?\s*""")
_VARIABLE = re.compile(r"\\\$|\$(?:(\w+)|\{(\w+)(?:(:?[-+?]|##?|%%?|/)([^}]*))?\})")


@dataclass(frozen=True, kw_only=True)
class Instruction:
    name: str  # in capitals
    flags: tuple[tuple[str, str], ...]
    text: str  # what follows the flags, on one line and without its here-documents
    first: int  # its lines, counted from 0
    end: int

    @property
    def words(self) -> list[str]:
        with suppress(ValueError):
            if isinstance(listed := json.loads(self.text), list):
                return list(map(str, listed))
        with suppress(ValueError):
            return shlex.split(self.text.replace("\\$", "\\\\$"))
        return self.text.split()


@dataclass(kw_only=True)
class Stage:
    start: Instruction
    name: str  # in lower case; its number if it has none
    parent: str  # an image or an earlier stage, with variables filled in
    platform: str
    instructions: list[Instruction] = field(default_factory=list)
    reads: list[str] = field(default_factory=list)  # patterns of files in the context
    uses: list[str] = field(default_factory=list)  # the images and stages that it takes files from
    downloads: list[str] = field(default_factory=list)  # what ADD fetches with no checksum
    required_secrets: list[str] = field(default_factory=list)


def read_text(path: Path) -> str:
    data = read_limited(path, "Correct `dockerfile`: its path starts at the matrix's folder.")
    return data.decode("utf-8-sig", errors="replace")


def parse_instructions(text: str) -> Iterator[Instruction]:
    lines = re.split("\r?\n", text)
    stated = re.match(r"(?:#\s*\w+\s*=.*\n)*?#\s*escape\s*=\s*(`)", text, re.I)
    continued = re.compile(rf"{re.escape(stated[1] if stated else chr(92))}[ \t]*$")
    numbered = iter(enumerate(lines))
    meant = ((n, line) for n, line in numbered if line.strip() and line.lstrip()[0] != "#")
    for first, line in meant:
        last = first
        while continued.search(line):
            last, more = next(meant, (last, ""))
            line = continued.sub("", line) + more
        name, rest = [*line.split(None, 1), "", ""][:2]
        for dash, word in _HEREDOC.findall(rest) if name.upper() in ("RUN", "COPY", "ADD") else ():
            ending, tabs = re.sub(r"""["'\\]""", "", word), "\t" if dash else ""
            later = range(last + 1, len(lines) if word else 0)
            end = next((n for n in later if lines[n].lstrip(tabs) == ending), last)
            deque(islice(numbered, end - last), maxlen=0)  # pass over its lines
            last = end
        flags = []
        while flag := _FLAG.match(rest):
            flags.append((flag[1], re.sub("[\"']", "", flag[2] or "")))
            rest = rest[flag.end() :]
        keys = {"flags": tuple(flags), "text": rest.strip()}
        yield Instruction(name=name.upper(), first=first, end=last + 1, **keys)  # type: ignore[arg-type]


def expand(text: str, values: Mapping[str, str], otherwise: str = UNKNOWN) -> str:
    def value(match: re.Match[str]) -> str:
        found, how = values.get(match[1] or match[2], otherwise), match[3] or "?"
        if match[0] == "\\$":
            return "$"
        if UNKNOWN in found or how == "/":
            return UNKNOWN
        if how[0] in "#%":
            return _trim(found, how, match[4])
        is_other = {"-": not found, "+": bool(found), "?": False}[how[-1]]
        return expand(match[4], values, otherwise) if is_other else found

    return _VARIABLE.sub(value, text)


def _trim(value: str, how: str, pattern: str) -> str:
    """Return a value less the start (#) or end (%) that matches.

    A doubled sign takes the longest.
    """
    cuts = [(value[:n], value[n:]) for n in range(len(value) + 1)]
    cuts = cuts if how[0] == "#" else [(end, start) for start, end in reversed(cuts)]
    left = [rest for gone, rest in cuts if fnmatchcase(gone, pattern)] or [value]
    return left[-1] if how[1:] else left[0]


def parse_stages(text: str, arguments: Mapping[str, str]) -> list[Stage]:
    """Parse a Dockerfile's stages.

    `arguments` are those that the builder is given, or defines itself.
    """
    found: list[Stage] = []
    outer = {name: value for name, value in arguments.items() if re.match("TARGET|BUILD", name)}
    values, ending = outer, dict[str, dict[str, str]]()
    for each in parse_instructions(text):
        words = each.words
        if each.name == "FROM" and words:
            parent = expand(words[0], outer, "")
            platform = expand(dict(each.flags).get("platform", ""), outer, "")
            name = words[2].lower() if words[2:] else str(len(found))
            found.append(Stage(start=each, name=name, parent=parent, platform=platform))
            values = ending[name] = dict(ending.get(parent.lower(), {}))
            continue
        if each.name == "ARG":
            for name, has_default, default in (word.partition("=") for word in words):
                own = expand(default, values) if has_default else outer.get(name, "")
                values[name] = arguments.get(name, own)
        elif each.name == "ENV" and words:
            pairs = words if "=" in words[0] else [f"{words[0]}={' '.join(words[1:])}"]
            values |= {n: expand(v, values) for n, _, v in (p.partition("=") for p in pairs)}
        if found:
            _note_inputs(found[-1], each, values)
    return found


def _note_inputs(stage: Stage, each: Instruction, values: Mapping[str, str]) -> None:
    stage.instructions.append(each)
    if each.name in ("COPY", "ADD"):
        if source := dict(each.flags).get("from"):
            stage.uses.append(expand(source, values))
        else:
            local = (word for word in each.words[:-1] if not re.match(r"<<|\w+://|git@", word))
            stage.reads += (expand(word, values) for word in local)
            remote = (
                word for word in each.words[:-1] if re.match(r"\w+://|git@", expand(word, values))
            )
            stage.downloads += () if "checksum" in dict(each.flags) else remote
    for mount in (value for name, value in each.flags if name == "mount"):
        keys = {
            k.lower(): expand(v, values) for k, _, v in (p.partition("=") for p in mount.split(","))
        }
        if keys.get("type") == "secret" and keys.get("required", "false").lower() != "false":
            place = keys.get("target") or keys.get("dst") or ""
            stage.required_secrets.append(keys.get("id") or place.rpartition("/")[2])
        elif keys.get("from"):
            stage.uses.append(keys["from"])
        elif keys.get("type", "bind") == "bind":
            stage.reads.append(keys.get("source") or keys.get("src") or ".")


def find_stage(every: list[Stage], name: str) -> Stage | None:
    by_number = every[int(name) :][:1] if name.isdecimal() else []
    return next(
        (stage for stage in (*every, *by_number) if stage.name == name.lower()),
        next(iter(by_number), None),
    )


def list_ancestors(every: list[Stage], stage: Stage) -> list[Stage]:
    """Return the stage, and the stages that it is built on. The last stage starts from an image."""
    parent = find_stage(every[: every.index(stage)], stage.parent)
    return [stage, *(list_ancestors(every, parent) if parent else ())]
