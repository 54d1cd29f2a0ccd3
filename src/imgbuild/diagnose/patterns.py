"""Many regular expressions in one pass. Python's own would take a pass for each."""

from collections.abc import Container, Iterator, Sequence
from typing import Any

import re2

_OPTIONS = re2.Options()
_OPTIONS.encoding = re2.Options.Encoding.LATIN1
_OPTIONS.max_mem = 64 << 20


class Patterns:
    """RE2 cannot look around, so a match does not count if it fills a group named `but`."""

    def __init__(self, texts: Sequence[str]) -> None:
        self._texts = [text.encode() for text in texts]
        self._all = re2.Set.SearchSet(_OPTIONS)
        for text in self._texts:
            self._all.Add(text)
        self._all.Compile()

    def first_matches(self, data: bytes, done: Container[int]) -> Iterator[tuple[int, Any]]:
        """Yield each pattern's number and first match, leaving out the numbers in `done`."""
        for number in sorted(n for n in self._all.Match(data) or () if n not in done):
            for match in re2.finditer(self._texts[number], data, _OPTIONS):
                if "but" not in groups(match):
                    yield number, match
                    break


def groups(match: Any) -> dict[str, str]:
    found = {name: match[number] for name, number in match.re.groupindex.items()}
    return {name.decode(): text.decode(errors="ignore") for name, text in found.items() if text}
