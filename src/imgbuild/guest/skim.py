"""Packs the few bytes of each file that an audit reads: skim.py PATTERNS OUTPUT PATH...

With no paths it lists the files that are worth reading. PATTERNS is JSON, from scan/patterns.py.

Streaming an image's libraries out of the engine takes half a minute, and their headers a second.
A file is a run of pieces: an offset, a length and the bytes. An empty piece at its size ends it.
"""

import json
import mmap
import os
import re
import struct
import sys
from typing import IO, Dict, Iterator, List, Tuple

Span = Tuple[int, int]

_ELF_64 = b"\x7fELF\x02\x01"
_FATBIN = struct.pack("<IHH", 0xBA55ED50, 1, 16)
_ENTRY_SIZE = 48
_PROGBITS, _DYNAMIC, _DYNSYM = 1, 6, 11
_ALLOCATED, _EXECUTABLE = 2, 4
_NEEDED, _NAMING_TAGS = 1, (1, 14, 15, 29)  # needed, soname, rpath and runpath
_PIECE = 1 << 20


def _fatbins(data: mmap.mmap, position: int, limit: int, *, with_gaps: bool) -> Iterator[Span]:
    """The headers of fatbins. In .nv_fatbin the gaps count too, since anything there is damage."""
    while position < limit:
        start = data.find(_FATBIN, position, limit)
        if with_gaps:
            yield position, limit if start < 0 else start
        if start < 0:
            return
        entry = start + 16
        yield start, entry
        end = min(limit, entry + struct.unpack_from("<8xQ", data, start)[0])
        while entry < end:
            yield entry, entry + _ENTRY_SIZE
            entry += max(_ENTRY_SIZE, sum(struct.unpack_from("<4xIQ", data, entry)))
        position = end if with_gaps else start + 1


def _names(data: mmap.mmap, dynamic: Span, strings: Span) -> Iterator[Tuple[int, Span]]:
    """Where the dynamic section's strings are, by tag. Their whole table can be 80 MB."""
    for at in range(*dynamic, 16):
        tag, offset = struct.unpack_from("<qQ", data, at)
        if tag in _NAMING_TAGS:
            start = strings[0] + offset
            yield tag, (start, data.find(b"\0", start, strings[1]) + 1 or strings[1])


def _first_of_each(data: mmap.mmap, words: str, span: Span) -> Iterator[Span]:
    for word in words.encode().split():
        at = data.find(word, *span)
        if at >= 0:
            yield at, at + len(word)


def _library(data: mmap.mmap, patterns: Dict[str, str]) -> Iterator[Span]:
    table, row, count, names = struct.unpack_from("<40xQ10xHHH", data)
    segments, segment_size, segment_count = struct.unpack_from("<32xQ14xHH", data)
    yield 0, 64
    yield segments, segments + segment_size * segment_count
    yield table, table + row * count
    sections = [struct.unpack_from("<IIQ8xQQI", data, table + n * row) for n in range(count)]
    spans = [(start, min(len(data), start + size)) for _, _, _, start, size, _ in sections]
    yield spans[names]
    symbols: List[Span] = []
    links_driver = False
    cuda_name, framework, glibc = (
        re.compile(patterns[key].encode()) for key in ("cuda_name", "framework", "glibc")
    )
    for (name, kind, flags, _, _, link), span in zip(sections, spans):
        at = spans[names][0] + name
        if data[at : at + 11] == b".nv_fatbin\0":
            yield from _fatbins(data, *span, with_gaps=True)
        elif kind == _PROGBITS and flags & (_ALLOCATED | _EXECUTABLE) == _ALLOCATED:
            yield from _fatbins(data, *span, with_gaps=False)
            yield from (match.span() for match in cuda_name.finditer(data, *span))
        if data[at : at + 8] == b".rodata\0":
            yield from _first_of_each(data, patterns["constants"], span)
        if kind == _DYNSYM:
            symbols += [span, spans[link]]
            yield from _first_of_each(data, patterns["symbols"], spans[link])
            yield from (match.span() for match in glibc.finditer(data, *spans[link]))
        elif kind == _DYNAMIC:
            yield span
            for tag, (start, end) in _names(data, span, spans[link]):
                yield start, end
                links_driver |= tag == _NEEDED and data[start:end] == b"libcuda.so.1\0"
    if links_driver or any(framework.search(data, *names) for names in symbols[1::2]):
        yield from symbols


def _wanted(path: str, data: mmap.mmap, patterns: Dict[str, str]) -> List[Span]:
    if data[:6] == _ELF_64 and not re.search(patterns["whole"], path):
        try:
            return list(_library(data, patterns))
        except (struct.error, IndexError, OverflowError):
            pass  # the audit says what the damage is
    return [(0, len(data))]


def skim(path: str, output: IO[bytes], patterns: Dict[str, str]) -> None:
    size = os.path.getsize(path)
    if size:
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as data:
            for start, end in _wanted(path, data, patterns):
                for at in range(start, min(end, size), _PIECE):
                    piece = data[at : min(end, at + _PIECE)]
                    output.write(struct.pack("<QQ", at, len(piece)) + piece)
    output.write(struct.pack("<QQ", size, 0))


def _is_elf(path: str) -> bool:
    with open(path, "rb", 0) as file:
        return file.read(4) == _ELF_64[:4]


def listing(patterns: Dict[str, str]) -> Iterator[Tuple[str, str, str]]:
    """A path, what identifies its file, and a link's target."""
    named, source = re.compile(patterns["named"]).search, re.compile(patterns["source"]).search
    device, folders = os.stat("/").st_dev, ["/"]
    while folders:
        for entry in os.scandir(folders.pop()):
            path = entry.path
            if entry.is_symlink():
                yield path, "", os.readlink(path)
            elif entry.is_dir():
                if entry.stat().st_dev == device:
                    folders.append(path)
            elif entry.is_file() and (named(path) or (not source(path) and _is_elf(path))):
                status = entry.stat()
                yield path, f"{status.st_ino} {status.st_ctime_ns} {status.st_size}", ""


def main(as_json: str, output: str, *paths: str) -> None:
    patterns = json.loads(as_json)
    with open(output, "wb") as packed:
        if not paths:
            packed.write(json.dumps(list(listing(patterns))).encode())
        for path in paths:
            skim(path, packed, patterns)


if __name__ == "__main__":
    main(*sys.argv[1:])
