"""A tiny static program that asks a server in its own container for one address.

It is written byte by byte, so that `ready` needs no tool in the image and no compiler on the host.
Its exit status is the first digit of the HTTP status as a character, or 0 if no server answers.
"""

import socket
import struct
from urllib.parse import urlsplit

from imgbuild.model import AMD64, ARM64, Platform

PATH = "/.imgbuild-probe"
READY_STATUSES = (ord("2"), ord("3"))  # as for a probe of Kubernetes

_CALLS = ("close", "socket", "setsockopt", "connect", "sendto", "recvfrom", "exit")
_NUMBERS = {AMD64: (3, 41, 54, 42, 44, 45, 60), ARM64: (57, 198, 208, 203, 206, 207, 93)}
_MACHINES = {AMD64: 62, ARM64: 183}
# On x86-64, the instruction that sets the register of each argument, and then of the call's number.
_MOVES = (b"\xbf", b"\xbe", b"\xba", b"\x41\xba", b"\x41\xb8", b"\x41\xb9", b"\xb8")
_BASE, _HEADERS, _PAGE = 0x400000, 64 + 56, 0x10000
# Linux's numbers, whatever the host is.
_IPV4, _IPV6, _STREAM, _SOCKET_LEVEL, _RECEIVE_TIMEOUT = 2, 10, 1, 1, 20
_NO_SIGNAL, _WAIT_FOR_ALL = 0x4000, 0x100
_DESCRIPTOR, _PATIENCE_SECONDS = 3, 5
_REPLY = b"HTTP/1.1 \0"  # its last byte becomes the status's first digit


def make_probe(url: str, platform: Platform) -> bytes:
    """Return the program for an address. It tries IPv4's loopback address, and then IPv6's."""
    parts, data = urlsplit(url), bytearray()

    def store(content: bytes) -> tuple[int, int]:
        data.extend(content)
        return _BASE + _HEADERS + len(data) - len(content), len(content)

    path = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    request = store(
        f"GET {path} HTTP/1.1\r\nHost: {parts.netloc}\r\nConnection: close\r\n\r\n".encode()
    )
    reply, patience = store(_REPLY), store(struct.pack("<qq", _PATIENCE_SECONDS, 0))
    port = struct.pack(">H", parts.port or 80)
    addresses = {
        _IPV4: socket.inet_aton("127.0.0.1") + bytes(8),
        _IPV6: bytes(4) + (1).to_bytes(16) + bytes(4),
    }
    code = b""
    for family, host in addresses.items():
        address = store(struct.pack("<H", family) + port + host)
        code += _call(platform, "close", _DESCRIPTOR) + _call(platform, "socket", family, _STREAM)
        code += _call(
            platform, "setsockopt", _DESCRIPTOR, _SOCKET_LEVEL, _RECEIVE_TIMEOUT, *patience
        )
        code += _call(platform, "connect", _DESCRIPTOR, *address)
        code += _call(platform, "sendto", _DESCRIPTOR, *request, _NO_SIGNAL)
        code += _call(platform, "recvfrom", _DESCRIPTOR, *reply, _WAIT_FOR_ALL)
    code += _call(platform, "exit", sum(reply) - 1, reads_first=True)
    data.extend(bytes(-len(data) % 4))
    entry, size = _BASE + _HEADERS + len(data), _HEADERS + len(data) + len(code)
    header = struct.pack(
        "<HHIQQQIHHHHHH", 2, _MACHINES[platform], 1, entry, 64, 0, 0, 64, 56, 1, 0, 0, 0
    )
    segment = struct.pack("<IIQQQQQQ", 1, 7, 0, _BASE, _BASE, size, size, _PAGE)
    return b"\x7fELF\x02\x01\x01" + bytes(9) + header + segment + bytes(data) + code


def _call(platform: Platform, name: str, *arguments: int, reads_first: bool = False) -> bytes:
    """Encode a system call. With `reads_first`, its first argument is the byte at that address."""
    values = [*arguments, *[0] * (6 - len(arguments)), _NUMBERS[platform][_CALLS.index(name)]]
    if platform == AMD64:
        moves = (move + struct.pack("<I", v) for move, v in zip(_MOVES, values, strict=True))
        return b"".join(moves) + b"\x0f\xb6\x3f" * reads_first + b"\x0f\x05"  # movzx, syscall
    words = []
    for register, value in zip((0, 1, 2, 3, 4, 5, 8), values, strict=True):
        words.append(0xD2800000 | (value & 0xFFFF) << 5 | register)  # movz
        words.append(0xF2A00000 | (value >> 16) << 5 | register)  # movk
    words += [0x39400000] * reads_first + [0xD4000001]  # ldrb, svc
    return struct.pack(f"<{len(words)}I", *words)
