"""A `libcuda.so.1` whose every function answers "no CUDA device".

Loaded in place of the driver, it keeps a framework away from one that crashes or hangs, and lets
a build that links the driver load without one. It is written byte by byte so that no image needs
a compiler: one function, exported under many names.
"""

import struct
from collections.abc import Iterable

from imgbuild.model import AMD64, ARM64, Platform

# ELF's number for each CPU, and its code to return CUDA_ERROR_NO_DEVICE.
_MACHINES = {
    AMD64: (62, b"\xb8\x64\x00\x00\x00\xc3"),
    ARM64: (183, struct.pack("<II", 0x52800C80, 0xD65F03C0)),
}
_ALWAYS = ("cuInit", "cuDeviceGetCount", "cuGetErrorName", "cuGetErrorString")
_PAGE = 0x10000  # as large as on any Arm server


def null_driver(symbols: Iterable[str], platform: Platform) -> bytes:
    machine, code = _MACHINES[platform]
    names = sorted({*_ALWAYS, *symbols})
    code_at = 64 + 4 * 56  # after the ELF header and four program headers
    strings = b"\0libcuda.so.1\0"
    table = bytes(24)
    for name in names:
        table += struct.pack("<IBBHQQ", len(strings), 0x12, 0, 1, code_at, len(code))
        strings += name.encode() + b"\0"
    # One hash bucket, whose chain runs through every symbol.
    count = len(names) + 1
    hashes = struct.pack(f"<{3 + count}I", 1, count, 1, 0, *range(2, count), 0)

    table_at = code_at + 8
    hashes_at = table_at + len(table)
    strings_at = hashes_at + len(hashes)
    text_size = strings_at + len(strings)
    dynamic_at = -(-text_size // _PAGE) * _PAGE
    tags = {14: 1, 4: hashes_at, 5: strings_at, 6: table_at, 10: len(strings), 11: 24, 0: 0}
    dynamic = b"".join(struct.pack("<qQ", *tag) for tag in tags.items())

    def segment(kind: int, flags: int, at: int, size: int) -> bytes:
        return struct.pack("<IIQQQQQQ", kind, flags, at, at, at, size, size, _PAGE)

    text = b"".join(
        [
            b"\x7fELF\x02\x01\x01" + bytes(9),
            struct.pack("<HHIQQQIHHHHHH", 3, machine, 1, 0, 64, 0, 0, 64, 56, 4, 64, 0, 0),
            segment(1, 5, 0, text_size),  # PT_LOAD, executable
            segment(1, 6, dynamic_at, len(dynamic)),  # PT_LOAD, writable
            segment(2, 6, dynamic_at, len(dynamic)),  # PT_DYNAMIC
            segment(0x6474E551, 6, 0, 0),  # PT_GNU_STACK: the stack need not be executable
            code.ljust(8, b"\0"),
            table,
            hashes,
            strings,
        ]
    )
    return text.ljust(dynamic_at, b"\0") + dynamic
