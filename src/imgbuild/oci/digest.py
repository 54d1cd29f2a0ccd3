"""The digests of bytes and streams."""

import hashlib

CHUNK = 1 << 20


def digest_of(content: bytes) -> str:
    return "sha256:" + hashlib.sha256(content).hexdigest()
