"""One tar gives one blob, on any machine."""

import gzip
import io
import json
import random
import tarfile
import zlib

import pytest
import zstandard

from imgbuild.layers import conda
from imgbuild.layers.case_twins import find_case_twins
from imgbuild.oci import packing

WORDS = [random.Random(n).randbytes(n % 9 + 1) for n in range(2000)]
DATA = b"".join(random.Random(1).choices(WORDS, k=700_000))


def packed(data, compression, piece):
    pieces = (data[start : start + piece] for start in range(0, len(data), piece))
    return b"".join(packing.packed(pieces, compression))


@pytest.mark.parametrize("compression", ["gzip", "zstd"])
def test_the_blob_depends_neither_on_the_pieces_nor_on_the_cores(compression, monkeypatch):
    first = packed(DATA, compression, 1 << 20)
    monkeypatch.setattr(packing, "_THREADS", 1)
    assert packed(DATA, compression, 4099) == first and len(first) < len(DATA) * 0.7
    unpacker = zstandard.ZstdDecompressor() if compression == "zstd" else None
    assert (unpacker.decompressobj() if unpacker else zlib.decompressobj(31)).decompress(
        first
    ) == DATA


def test_an_empty_stream_is_valid_gzip():
    assert gzip.decompress(packed(b"", "gzip", 1)) == b""


def package_of(files, folder):
    listed = {"paths_version": 1, "paths": [{"_path": n, "path_type": "hardlink"} for n in files]}
    with tarfile.open(path := folder / "terms-1-0.tar.bz2", "w:bz2") as archive:
        for name, data in {"info/paths.json": json.dumps(listed).encode(), **files}.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return path


def test_names_that_differ_in_case_survive_a_disk_that_ignores_it(tmp_path):
    files = {
        "t/X/X10": b"1",
        "t/x/xterm": b"2",
        "t/2/2621A": b"3",
        "t/2/2621a": b"4",
        "t/v/vt": b"5",
    }
    on_a_mac = {"t/X/X10": b"1", "t/X/xterm": b"2", "t/2/2621A": b"4", "t/v/vt": b"5"}
    twins = {
        f"/p/{n}": t for n, t in find_case_twins([package_of(files, tmp_path)], tmp_path).items()
    }
    layers = []
    for disk, written in (("linux", files), ("mac", on_a_mac)):
        for name, data in written.items():
            (tmp_path / disk / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / disk / name).write_bytes(data)
        paths = conda._add_twins(conda._list_paths(tmp_path / disk, "/p"), twins)
        layers.append(b"".join(conda._stream_paths(paths)))
    with tarfile.open(fileobj=io.BytesIO(layers[1])) as layer:
        assert {m.name[2:]: layer.extractfile(m).read() for m in layer if m.isreg()} == files
    assert layers[0] == layers[1]
