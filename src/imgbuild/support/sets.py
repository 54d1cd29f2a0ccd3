"""Large sets of names, kept as their CRCs in one short string."""

import base64
import struct
import zlib
from collections.abc import Iterable


def key(name: str | bytes) -> int:
    return zlib.crc32(name if isinstance(name, bytes) else name.encode(errors="replace"))


def pack(keys: Iterable[int]) -> str:
    listed = list(keys)
    return base64.b64encode(struct.pack(f"<{len(listed)}I", *listed)).decode()


def unpack(packed: str) -> tuple[int, ...]:
    data = base64.b64decode(packed)
    return struct.unpack(f"<{len(data) // 4}I", data)
