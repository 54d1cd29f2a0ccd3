"""Layers that are written straight from wheels, against what uv installs from the same wheels."""

import csv
import gzip
import io
import os
import signal
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from imgbuild.errors import CellFailed
from imgbuild.fetch import store
from imgbuild.layers import bytecode, conda, stream
from imgbuild.layers.members import list_members
from imgbuild.render.layout import Place
from imgbuild.scan.readers import read_path
from imgbuild.support import cache
from imgbuild.verdict.entries import list_packages
from imgbuild.verdict.per_gpu import Demands
from imgbuild.verdict.together import check_overwrites
from support import binaries
from support.cli import wait_until

PLACE = Place(python="3.11")
SITE = "lib/python3.11/site-packages"
NAMES = st.text("abz_ é字-.", min_size=1, max_size=8).map(lambda text: f"f{text}x") | st.just(
    "n" * 120
)
FOLDERS = ["kit", "kit/deep/" + "d" * 110, "kit-1.data/purelib/kit2", "kit-1.data/platlib"]
FOLDERS += ["kit-1.data/data/share/kit", "kit-1.data/scripts"]
CONTENTS = st.binary(max_size=600) | st.sampled_from([b"", bytes(3 << 20), b"#!python\nprint(1)\n"])
METHODS = st.sampled_from([zipfile.ZIP_DEFLATED, zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED])
MEMBERS = st.dictionaries(
    st.tuples(st.sampled_from(FOLDERS), NAMES).map("/".join),
    st.tuples(CONTENTS, METHODS, st.booleans(), st.booleans()),
    max_size=8,
)


def repacked(folder, members):
    """A wheel whose members have these contents, methods, bits for running, and zip64 fields."""
    files = {name: data for name, (data, *_) in members.items()}
    files["kit-1.dist-info/entry_points.txt"] = "[console_scripts]\nkit-run = kit.cli:main\n"
    path = binaries.wheel(folder, "kit", "1", files)
    with zipfile.ZipFile(io.BytesIO(path.read_bytes())) as old, zipfile.ZipFile(path, "w") as new:
        for name in old.namelist():
            _, method, runs, is_zip64 = members.get(name, (0, zipfile.ZIP_DEFLATED, False, False))
            info = zipfile.ZipInfo(name)
            info.compress_type, info.external_attr = method, (0o100755 if runs else 0o100644) << 16
            with new.open(info, "w", force_zip64=is_zip64) as member:
                member.write(old.read(name))
    return path


def parts(*wheels):
    return [stream.Part(wheel, list_members(wheel, PLACE)) for wheel in wheels]


def comparable(name, data, runs):
    """Installers word their scripts differently, name their own Python, and sort RECORD or not."""
    if name.endswith("/RECORD"):
        rows = csv.reader(data.decode().splitlines())
        data = sorted(row[:1] if "/bin/" in row[0] else row for row in rows)
    elif name == "bin/kit-run":
        data = b"from kit.cli import main" in data
    elif name.startswith("bin/") and data.startswith(b"#!/"):
        data = data.partition(b"\n")[2]
    return data, bool(runs)


@settings(max_examples=25)
@given(MEMBERS)
def test_a_random_wheel_gives_the_files_that_uv_installs(members):
    with tempfile.TemporaryDirectory() as name:
        wheel, prefix = repacked(name, members), Path(name, "prefix")
        uv = [sys.executable, "-m", "uv", "pip", "install", "-q", "--no-deps", "--no-cache"]
        env = os.environ | {"UV_NO_INSTALLER_METADATA": "1"}
        subprocess.run(
            [*uv, f"--python={sys.executable}", f"--prefix={prefix}", wheel], env=env, check=True
        )
        minor = "python{}.{}".format(*sys.version_info)
        paths = {
            str(path.relative_to(prefix)).replace(minor, "python3.11"): path
            for path in prefix.rglob("*")
            if path.is_file() and path.name != ".lock"
        }
        theirs = {n: comparable(n, p.read_bytes(), p.stat().st_mode & 1) for n, p in paths.items()}
        plain, packed = (
            b"".join(form(parts(wheel))) for form in (stream.stream_plain_tar, stream.stream_gzip)
        )
    assert gzip.decompress(packed) == plain
    with tarfile.open(fileobj=io.BytesIO(packed)) as layer:
        files = {each.name.removeprefix("opt/conda/"): each for each in layer if each.isreg()}
        ours = {n: comparable(n, layer.extractfile(m).read(), m.mode & 1) for n, m in files.items()}
    assert ours == theirs


def test_a_deflate_stream_is_copied_and_gnu_tar_reads_it(tmp_path):
    wheel = repacked(tmp_path, {"kit/a.bin": (os.urandom(9000) * 3, zipfile.ZIP_DEFLATED, 0, 0)})
    info, packed = (
        zipfile.ZipFile(wheel).getinfo("kit/a.bin"),
        b"".join(stream.stream_gzip(parts(wheel))),
    )
    start = info.header_offset + 30 + len(info.filename)
    assert wheel.read_bytes()[start : start + info.compress_size] in packed
    listed = subprocess.run(["tar", "-tz"], input=packed, capture_output=True, check=True).stdout
    assert f"opt/conda/{SITE}/kit/a.bin".encode() in listed.split()


@pytest.mark.parametrize(
    "name", ["../a.py", "/etc/a", "kit-1.data/scripts/../../a", "kit/.wh.a.py"]
)
def test_a_member_that_escapes_its_folder(tmp_path, name):
    with pytest.raises(CellFailed, match=r"kit-1.*cannot be installed"):
        list_members(binaries.wheel(tmp_path, "kit", "1", {name: "a"}), PLACE)


@pytest.mark.parametrize("method", [zipfile.ZIP_DEFLATED, zipfile.ZIP_STORED])
def test_a_wrong_crc(tmp_path, method):
    wheel = repacked(tmp_path, {"kit/a.bin": (b"some text", method, 0, 0)})
    crc = zipfile.ZipFile(wheel).getinfo("kit/a.bin").CRC.to_bytes(4, "little")
    wheel.write_bytes(wheel.read_bytes().replace(crc, b"\1\2\3\4"))
    with pytest.raises(CellFailed, match="CRC"):
        b"".join(stream.stream_plain_tar(parts(wheel)))


@pytest.mark.parametrize(
    ("path", "clashes"),
    [
        ("one/table.txt", True),
        ("tests/a.py", False),
        ("README.md", False),
        ("one/LICENSE", False),
        ("one/LICENSES.py", True),
        ("one/include/swig/headers.i", False),
        ("one/__init__.py", False),
    ],
)
def test_two_wheels_with_different_files_at_one_path(tmp_path, path, clashes):
    for name, own in (("one", "ab"), ("two", "cd")):
        files = {f"one/{each}.py": name for each in own} | {path: name}
        with zipfile.ZipFile(binaries.wheel(tmp_path, name, "1", files)) as wheel:
            wheel.extractall(tmp_path / "env" / SITE)
    found = list_packages(read_path(tmp_path / "env"))
    assert [f.severity for f in check_overwrites(found, Demands())] == (
        ["error"] if clashes else []
    )
    spared = check_overwrites(found, Demands(optional=frozenset({"two"})))
    assert all(finding.severity == "warning" for finding in spared)


def add(lease, size):
    with lease.scratch() as folder:
        (folder / "a.whl").write_bytes(os.urandom(size))
        return store.keep(folder / "a.whl", lease)


def test_the_cache_keeps_to_its_limit_and_spares_what_is_in_use(monkeypatch):
    monkeypatch.setenv("IMGBUILD_CACHE_LIMIT", "2.5M")
    with cache.Lease() as running:
        in_use = add(running, 1 << 20)
        others = []
        for _ in range(3):
            with cache.Lease() as lease:
                others.append(add(lease, 1 << 20))
        assert [path.exists() for path in (in_use, *others)] == [True, False, False, True]
        assert cache.trim(0)[1] < 1.1 * 2**20
    assert cache.trim(0)[1] == 0


def test_a_wheel_that_has_changed_in_the_cache_is_dropped():
    with cache.Lease() as lease:
        place = lease.entry("wheels", "0" * 64)
        place.mkdir()
        (place / "a.whl").write_text("another")
        assert store.find("0" * 64, lease) is None and not place.exists()


def test_a_killed_run_leaves_nothing():
    script = """
import time
from imgbuild.support.cache import Lease
with Lease() as lease, lease.scratch() as folder:
    (folder / "half").write_text("half")
    time.sleep(60)"""
    home = Path(os.environ["IMGBUILD_CACHE"])
    with subprocess.Popen([sys.executable, "-c", script]) as process:
        wait_until(lambda: list(home.rglob("half")))
        cache.trim(0)
        assert list(home.rglob("half"))
        process.send_signal(signal.SIGKILL)
    with cache.Lease():
        pass
    assert not list(home.glob("leases/*"))


@pytest.mark.slow
@pytest.mark.parametrize("minor", ["3.6", "3.14"])
def test_the_oldest_and_newest_python_compile_bytecode(minor):
    class Lock:
        conda = ()

        def versions(self):
            return {"python": minor}

    source = "# coding: shift_jis\n名 = '\\N{EM DASH}'"
    with cache.Lease() as lease:
        python = conda.install_host_python(Lock(), "another-platform", lease)
        made = dict(
            bytecode.compile_sources(python, minor, [("/a/b.py", source.encode("shift_jis"))])
        )
    assert list(made) == [f"/a/__pycache__/b.cpython-{minor.replace('.', '')}.pyc"]
