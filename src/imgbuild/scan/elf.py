"""An ELF file to its facts. Nothing in the file is run."""

import mmap
import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from functools import cache
from typing import IO, Any, Literal

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.structs import ELFStructs

from imgbuild.model import DeviceCode, Fatbin, Library, Platform
from imgbuild.scan import fatbin, patterns
from imgbuild.support import sets
from imgbuild.support.text import numbers

MAGIC = b"\x7fELF"
DRIVER = "libcuda.so.1"

_ALLOCATED, _EXECUTABLE = 2, 4
# Sections that are not searched for fatbins. __nv_relfatbin is input for the linker, which no
# GPU is given, so counting it would overstate what is supported.
_NOT_SEARCHED = {".nv_fatbin", "__nv_relfatbin", ".eh_frame", ".gcc_except_table"}
_TAGS = {1: "needed", 14: "soname", 15: "rpath", 29: "runpath"}
_DYNAMIC = struct.Struct("<qQ")
_SYMBOL = struct.Struct("<IBxH16x")  # name, binding and type, section
_SEGMENT = struct.Struct("<II")  # type and flags
_WEAK, _STACK_SEGMENT = 2, 0x6474E551
_SYMBOLIC, _FLAGS, _SYMBOLIC_FLAG = 16, 30, 2
_GLIBC = re.compile(patterns.GLIBC_VERSION)
_FRAMEWORK, _CUDA_NAME = re.compile(patterns.FRAMEWORK_SYMBOL), re.compile(patterns.CUDA_NAME)
_CPUS = {"EM_X86_64": "amd64", "EM_AARCH64": "arm64", "EM_PPC64": "ppc64le"}
_RELEASE = re.compile(rb"Cuda compilation tools, release ([0-9]+\.[0-9]+)")
_UNREADABLE = (ELFError, ConstructError, struct.error, ValueError, OverflowError, KeyError)


def read_library(path: str, file: IO[bytes]) -> Library:
    """Read an open file, which the facts will call `path`. Damage is a fact, not an error."""
    try:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            return _Elf(data).read(path)
    except (fatbin.Damaged, *_UNREADABLE) as error:
        return Library(path=path, damage=str(error) or type(error).__name__)


@cache
def _layout(identity: bytes) -> ELFStructs:
    """Return the ELF structures.

    They are cached by class and byte order, since pyelftools takes 2 ms to make them.
    """
    if not re.fullmatch(MAGIC + b"[\1\2]{2}", identity):
        raise fatbin.Damaged("its class or byte order is not one of ELF's")
    layout = ELFStructs(little_endian=identity[5] == 1, elfclass=32 * identity[4])
    layout.create_basic_structs()
    layout.create_advanced_structs()
    return layout


class _Elf:
    def __init__(self, data: mmap.mmap) -> None:
        self.data = data
        layout = _layout(data[:6])
        elf = self.elf = layout.Elf_Ehdr.parse(data[:64])
        self.hosts_cuda = layout.elfclass == 64 and layout.little_endian and not self.is_cubin
        self.sections: list[tuple[str, Any]] = []
        if not self.hosts_cuda:
            return
        if not elf["e_shoff"] or not elf["e_shnum"]:
            raise fatbin.Damaged("it has no section table")
        # Headers only: pyelftools' section objects parse hash tables that are of no use here.
        size = elf["e_shentsize"]
        offsets = (elf["e_shoff"] + index * size for index in range(elf["e_shnum"]))
        headers = [layout.Elf_Shdr.parse(data[at : at + size]) for at in offsets]
        if not 0 < elf["e_shstrndx"] < len(headers):
            raise fatbin.Damaged("its sections have no names")
        names = headers[elf["e_shstrndx"]]
        self.sections = [(self.string(names, h["sh_name"]), h) for h in headers]

    @property
    def is_cubin(self) -> bool:
        return bool(self.elf["e_machine"] == "EM_CUDA")

    def span(self, header: Any) -> tuple[int, int]:
        start, end = header["sh_offset"], header["sh_offset"] + header["sh_size"]
        if end > len(self.data):
            raise fatbin.Damaged("a section runs past the end of the file")
        return start, end

    def string(self, table: Any, offset: int) -> str:
        start, end = self.span(table)
        stop = self.data.find(b"\0", start + offset, min(end, start + offset + 65536))
        if stop < 0:
            raise fatbin.Damaged("a name lies outside its string table")
        return self.data[start + offset : stop].decode(errors="replace")

    def rows(self, kind: str, row: struct.Struct) -> Iterator[tuple[Any, tuple[int, ...]]]:
        """Yield the rows of the sections of one type, each with its string table."""
        for _, header in self.sections:
            if header["sh_type"] == kind:
                if header["sh_link"] >= len(self.sections):
                    raise fatbin.Damaged("a section links to one that does not exist")
                strings = self.sections[header["sh_link"]][1]
                for at in range(*self.span(header), row.size):
                    yield strings, row.unpack_from(self.data, at)

    def read(self, path: str) -> Library:
        if self.is_cubin:  # from ABI version 8 on, the architecture is in the flags' second byte
            arch = self.elf["e_flags"] >> 8 * (self.data[8] >= 8) & 255
            code = DeviceCode(((Fatbin((str(arch),), ()), 1),))
            return Library(path=path, kind="cubin", main=code)
        tags: dict[str, list[str]] = {name: [] for name in _TAGS.values()}
        for strings, (tag, value) in self.rows("SHT_DYNAMIC", _DYNAMIC):
            if tag in _TAGS:
                tags[_TAGS[tag]].append(self.string(strings, value))
        reader = fatbin.Reader(self.data)
        library = Library(
            path=path,
            kind=self.kind(path),
            platform=Platform.of(_CPUS.get(self.elf["e_machine"], "other")),
            opens=self.opens(tags["needed"]),
            soname=next(iter(tags["soname"]), None),
            needed=tuple(tags["needed"]),
            rpath=tuple(part for value in tags["rpath"] for part in value.split(":")),
            runpath=tuple(part for value in tags["runpath"] for part in value.split(":")),
            other=reader.search(list(self.data_spans())),
            driver_calls=self.driver_calls() if DRIVER in tags["needed"] else (),
        )
        imports, exports = self.framework_symbols()
        library = replace(
            library,
            imports=sets.pack(imports),
            exports=sets.pack(exports),
            glibc=self.glibc(),
            executable_stack=library.kind != "program" and self.wants_executable_stack(),
            needs_numpy_1=library.kind == "module" and self.needs_numpy_1(),
            nvrtc_outputs=self.nvrtc_outputs(),
            exposes_llvm=self.has_symbol(patterns.LLVM_SYMBOL) and not self.binds_to_itself(),
        )
        for name, header in self.sections:
            if name == ".nv_fatbin" and header["sh_type"] != "SHT_NOBITS":
                library = replace(library, main=reader.section(*self.span(header)))
                if not any(name.startswith("libcudart.") for name in library.needed):
                    library = replace(library, compiled_with=self.find_release(header))
        if patterns.PTXAS.search(path) and (release := _RELEASE.search(self.data)):
            return replace(library, version=release[1].decode())
        return library

    def find_release(self, fatbins: Any) -> str | None:
        """Return the CUDA release that nvcc has noted in the first cubins, if they are plain."""
        start, end = self.span(fatbins)
        release = _RELEASE.search(self.data, start, min(end, start + (1 << 20)))
        return release[1].decode() if release else None

    def data_spans(self) -> Iterator[tuple[int, int]]:
        for name, header in self.sections:
            is_data = header["sh_flags"] & (_ALLOCATED | _EXECUTABLE) == _ALLOCATED
            if is_data and header["sh_type"] == "SHT_PROGBITS" and name not in _NOT_SEARCHED:
                yield self.span(header)

    def driver_calls(self) -> tuple[str, ...]:
        rows = self.rows("SHT_DYNSYM", _SYMBOL)
        imported = (self.string(table, name) for table, (name, _, at) in rows if name and not at)
        return tuple(sorted(name for name in imported if re.fullmatch(r"cu[A-Z]\w*", name)))

    def symbol_tables(self) -> Iterator[tuple[tuple[int, int], tuple[int, int]]]:
        """Yield where the dynamic symbols are, and where their names are."""
        for _, header in self.sections:
            if header["sh_type"] == "SHT_DYNSYM" and header["sh_link"] < len(self.sections):
                yield self.span(header), self.span(self.sections[header["sh_link"]][1])

    def has_symbol(self, text: bytes) -> bool:
        return any(self.data.find(text, *names) >= 0 for _, names in self.symbol_tables())

    def has_constant(self, text: bytes) -> bool:
        spans = (self.span(header) for name, header in self.sections if name == ".rodata")
        return any(self.data.find(text, *span) >= 0 for span in spans)

    def glibc(self) -> str | None:
        found = (m for _, names in self.symbol_tables() for m in _GLIBC.finditer(self.data, *names))
        return max((match[1].decode() for match in found), key=numbers, default=None)

    def wants_executable_stack(self) -> bool:
        """Say whether the file needs an executable stack.

        On x86-64, a file that does not say is taken to want one.
        """
        first, size, count = (self.elf[key] for key in ("e_phoff", "e_phentsize", "e_phnum"))
        segments = dict(_SEGMENT.unpack_from(self.data, first + n * size) for n in range(count))
        unstated = bool(count) and self.elf["e_machine"] == "EM_X86_64"
        return bool(segments.get(_STACK_SEGMENT, unstated) & 1)

    def needs_numpy_1(self) -> bool:
        uses_api = all(map(self.has_constant, (patterns.NUMPY_API, patterns.NUMPY_1)))
        return uses_api and not self.has_constant(patterns.NUMPY_2)

    def nvrtc_outputs(self) -> tuple[str, ...]:
        calls = {"ptx": patterns.GET_PTX, "cubin": patterns.GET_CUBIN}
        return tuple(k for k, f in calls.items() if self.has_symbol(f) or self.has_constant(f))

    def binds_to_itself(self) -> bool:
        rows = (row for _, row in self.rows("SHT_DYNAMIC", _DYNAMIC))
        return any(t == _SYMBOLIC or (t == _FLAGS and value & _SYMBOLIC_FLAG) for t, value in rows)

    def kind(self, path: str) -> Literal["library", "module", "program"]:
        if not patterns.LIBRARY.search(path):
            starts = any(name == ".interp" for name, _ in self.sections)
            return "program" if starts or self.elf["e_type"] != "ET_DYN" else "library"
        return "module" if self.has_symbol(patterns.MODULE_SYMBOL) else "library"

    def opens(self, needed: list[str]) -> tuple[str, ...]:
        found = (m for span in self.data_spans() for m in _CUDA_NAME.finditer(self.data, *span))
        names = {match[0][:-1].decode() for match in found}
        if self.has_symbol(patterns.NVRTC_SYMBOL):
            names |= {name for name in needed if name.startswith("libnvrtc.")}
        return tuple(sorted(names))

    def framework_symbols(self) -> tuple[list[int], list[int]]:
        """Return the framework's symbols that this file needs in order to load, and those it
        defines.
        """
        imports: list[int] = []
        exports: list[int] = []
        data = self.data
        for (first, last), (start, end) in self.symbol_tables():
            if _FRAMEWORK.search(data, start, end):
                for name, info, section in _SYMBOL.iter_unpack(data[first:last]):
                    at = start + name
                    if (section or info >> 4 != _WEAK) and _FRAMEWORK.match(data, at, end):
                        key = sets.key(data[at : data.find(b"\0", at, end)])
                        (exports if section else imports).append(key)
        return imports, exports
