"""The headers of CUDA fatbins. Payloads are never read, so they need no unpacking.

A fatbin is a 16-byte header and a chain of entries, each a header and a payload.
The layout is the same from CUDA 8 to 13.
"""

import mmap
import re
import struct
from collections import Counter

from imgbuild.model import DeviceCode, Fatbin

Bytes = bytes | mmap.mmap

MAX_ENTRIES = 1_000_000
_START = struct.pack("<IHH", 0xBA55ED50, 1, 16)  # magic, version, header size
_SIZE = struct.Struct("<8xQ")
# kind, header size, payload size, minor and major version, architecture, flags
_ENTRY = struct.Struct("<H2xIQ8xHHI8xQ")
_PTX, _CUBIN = 1, 2
_ZSTD, _EXACT_GPU, _FAMILY = 0x8000, 0x100000, 0x200000
_SEARCH = re.compile(re.escape(_START))
_NOT_PADDING = re.compile(rb"[^\0]")

_Entry = tuple[int, int, int, int, int]


class Damaged(Exception):
    pass


class TooManyEntries(Damaged):
    pass


class Reader:
    """Reads the sections of one file, counting their entries against one limit."""

    def __init__(self, data: Bytes) -> None:
        self._data = data
        self._entries = 0

    def section(self, start: int, end: int) -> DeviceCode:
        """Read a section that holds nothing but fatbins. Anything else in the section is damage."""
        found: Counter[tuple[_Entry, ...]] = Counter()
        while byte := _NOT_PADDING.search(self._data, start, end):
            entries, start = self._fatbin(byte.start(), end)
            found[entries] += 1
        return _summarise(found)

    def search(self, spans: list[tuple[int, int]]) -> DeviceCode:
        """Find fatbins among other data, at each place where the magic number starts a whole, valid
        chain.
        """
        found: Counter[tuple[_Entry, ...]] = Counter()
        for start, end in spans:
            while match := _SEARCH.search(self._data, start, end):
                try:
                    entries, start = self._fatbin(match.start(), end)
                    found[entries] += 1
                except TooManyEntries:
                    raise
                except Damaged:
                    start = match.end()
        return _summarise(found)

    def _count(self) -> None:
        self._entries += 1
        if self._entries > MAX_ENTRIES:
            raise TooManyEntries(f"more than {MAX_ENTRIES:,} fatbin entries")

    def _fatbin(self, start: int, limit: int) -> tuple[tuple[_Entry, ...], int]:
        self._count()
        data = self._data
        if start + 16 > limit or data[start : start + 8] != _START:
            raise Damaged(f"no fatbin header at offset {start}")
        position = start + 16
        end = position + _SIZE.unpack_from(data, start)[0]
        if end > limit:
            raise Damaged(f"the fatbin at offset {start} runs past its section")
        entries = []
        while position < end:
            self._count()
            if position + _ENTRY.size > end:
                raise Damaged(f"the entry at offset {position} is cut off")
            kind, header, payload, minor, major, arch, flags = _ENTRY.unpack_from(data, position)
            if header < _ENTRY.size or position + header + payload > end:
                raise Damaged(f"the entry at offset {position} has an impossible size")
            if kind in (_PTX, _CUBIN):
                if not 10 <= arch < 1000:
                    raise Damaged(f"the entry at offset {position} names no architecture")
                entries.append((kind, arch, flags & (_ZSTD | _EXACT_GPU | _FAMILY), major, minor))
            position += header + payload
        return tuple(entries), end


def _summarise(found: Counter[tuple[_Entry, ...]]) -> DeviceCode:
    groups: Counter[Fatbin] = Counter()
    for entries, count in found.items():
        sass, ptx = [], []
        for kind, arch, flags, major, minor in sorted(entries):
            target = f"{arch}{'a' if flags & _EXACT_GPU else 'f' if flags & _FAMILY else ''}"
            if kind == _CUBIN:
                sass.append(target)
            else:
                ptx.append((target, f"{major}.{minor}"))
        if entries:
            groups[Fatbin(tuple(sass), tuple(ptx))] += count
    has_zstd = any(flags & _ZSTD for entries in found for _, _, flags, _, _ in entries)
    return DeviceCode(tuple(sorted(groups.items())), has_zstd)
