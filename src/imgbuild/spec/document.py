"""YAML to plain data that remembers its lines. Every scalar stays text, so 2.10 is not 2.1."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from imgbuild.errors import BadInput

MAX_BYTES = 1 << 20
MAX_DEPTH = 32
MAX_NODES = 100_000
_QUOTE = "Put values that hold [ ] , : # * or start with > in quotes, and check the indentation."
_NO_MATRIX = "Name the matrix with -f, or write one with `imgbuild init`."
_PASTED = {
    b"```": "Remove the ``` lines of the Markdown fence.",
    "\xa0".encode(): "Replace the non-breaking space there with a plain one.",
    b"\t": "Indent with spaces, not tabs.",
}

Location = tuple[str | int, ...]


@dataclass(frozen=True)
class _Node:
    line: int
    value: "str | list[_Node] | dict[str, _Node]"
    size: int = 1  # with aliases expanded
    depth: int = 0

    def plain(self) -> Any:
        if isinstance(self.value, dict):
            return {key: node.plain() for key, node in self.value.items()}
        return self.value if isinstance(self.value, str) else [n.plain() for n in self.value]


def read_limited(path: Path, fix: str, limit: int = MAX_BYTES) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}", fix) from error
    if len(data) > limit:
        raise BadInput(f"{path} is larger than {limit >> 20} MiB", "Split it into several files.")
    return data


class Document:
    """Built from the parser's events, so that limits hold before anything is expanded."""

    def __init__(self, path: Path, if_absent: str = _NO_MATRIX) -> None:
        self.path = path
        self._anchors: dict[str, _Node] = {}
        data = read_limited(path, if_absent)
        try:
            self._events = yaml.parse(data, yaml.CBaseLoader)
            starts = (event for event in self._events if isinstance(event, yaml.DocumentStartEvent))
            roots = [self._read_node(next(self._events), 0) for _ in starts]
        except yaml.MarkedYAMLError as error:
            line = error.problem_mark.line + 1 if error.problem_mark else 1
            near = b"\n".join(data.split(b"\n")[max(0, line - 2) : line])
            fix = next((fix for sign, fix in _PASTED.items() if sign in near), _QUOTE)
            raise self._make_error(line, f"invalid YAML: {error.problem}", fix) from error
        except yaml.reader.ReaderError as error:
            line = data.count(b"\n", 0, error.position) + 1
            fix = "Save the file as UTF-8, without control characters."
            raise self._make_error(line, f"unreadable text: {error.reason}", fix) from error
        roots = [root for root in roots if root.value != ""]
        if len(roots) > 1:
            raise self._make_error(
                roots[1].line, "a second YAML document", "Keep one YAML document in each file."
            )
        if not roots:
            raise self._make_error(
                1, "the file is empty", "`imgbuild init` writes a starter matrix."
            )
        self._root = roots[0]
        self.data = self._root.plain()

    def line(self, location: Location) -> int:
        node = self._root
        for step in location:
            if isinstance(node.value, dict) and isinstance(step, str) and step in node.value:
                node = node.value[step]
            elif isinstance(node.value, list) and isinstance(step, int):
                node = node.value[min(step, len(node.value) - 1)]
        return node.line

    def error(self, location: Location, message: str, fix: str) -> BadInput:
        return self._make_error(self.line(location), message, fix)

    def _make_error(self, line: int, message: str, fix: str) -> BadInput:
        return BadInput(f"{self.path}, line {line}: {message}", fix)

    def _read_node(self, event: Any, depth: int) -> _Node:
        line = event.start_mark.line + 1
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                problem = f"*{event.anchor} is undefined, or used inside itself"
                raise self._make_error(
                    line, problem, "Define the anchor first, or quote the value."
                )
            node = self._anchors[event.anchor]
        elif event.tag:
            raise self._make_error(line, f"the YAML tag {event.tag} is not supported", "Remove it.")
        elif isinstance(event, yaml.ScalarEvent):
            null = not event.style and re.fullmatch("~|null|Null|NULL", event.value)
            node = _Node(line, "" if null else event.value)
        else:
            node = self._read_collection(event, depth + 1)
        self._check_limits(line, depth + node.depth, node.size)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _check_limits(self, line: int, depth: int, size: int) -> None:
        if depth > MAX_DEPTH:
            raise self._make_error(line, f"nested more than {MAX_DEPTH} deep", "Flatten it.")
        if size > MAX_NODES:
            problem = f"more than {MAX_NODES:,} values once aliases are expanded"
            raise self._make_error(line, problem, "Use `defaults`, or split the file.")

    def _read_collection(self, start: Any, depth: int) -> _Node:
        line, size = start.start_mark.line + 1, 1
        children = []
        for event in self._events:
            self._check_limits(line, depth, size)
            if isinstance(event, yaml.CollectionEndEvent):
                break
            children.append(self._read_node(event, depth))
            size += children[-1].size
        height = 1 + max((child.depth for child in children), default=0)
        value = (
            self._make_mapping(children) if isinstance(start, yaml.MappingStartEvent) else children
        )
        return _Node(line, value, size, height)

    def _make_mapping(self, children: list[_Node]) -> dict[str, _Node]:
        own: dict[str, _Node] = {}
        for key, node in zip(children[::2], children[1::2], strict=True):
            if not isinstance(key.value, str):
                raise self._make_error(key.line, "a key must be plain text", _QUOTE)
            if key.value in own:
                problem = f"'{key.value}' is already set on line {own[key.value].line}"
                raise self._make_error(
                    key.line, problem, "Remove one of the two. A new row starts with `- `."
                )
            own[key.value] = _Node(key.line, node.value, node.size, node.depth)
        merge = own.pop("<<", _Node(0, []))
        for source in merge.value if isinstance(merge.value, list) else [merge]:
            if not isinstance(source.value, dict):
                raise self._make_error(merge.line, "<< merges only mappings", "Point it at one.")
            own = source.value | own
        return own
