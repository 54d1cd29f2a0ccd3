import ctypes
import struct
import tempfile
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from imgbuild.scan import fatbin as reader
from imgbuild.scan.elf import read_library
from imgbuild.seal.null_driver import null_driver
from support.binaries import entry, fatbin, library, wrap
from support.cli import HERE

targets = st.lists(st.sampled_from(["35", "50", "86", "90a", "100f", "120"]), max_size=4)
contents = st.lists(st.tuples(targets.filter(bool), targets), min_size=1, max_size=5)
SOUND = library(fatbin((50, 86), (86,)) * 2, soname="libx.so.1", runpath="$ORIGIN/a:/b")
MAIN = wrap(entry(2, 50, payload=b"payload!")) + bytes(24) + fatbin((86,), (86,))
MIXED = library(
    MAIN,
    source="int cuInit(void); int f(void) { return cuInit(); }",
    needed=["libcuda.so.1"],
    sections={".rodata": b"x" * 99 + fatbin((60,))},
)


def section(data):
    return reader.Reader(data).section(0, len(data))


def facts(data):
    with tempfile.TemporaryFile() as file:
        file.write(data)
        file.flush()
        return read_library("/libx.so", file)


@given(contents)
def test_counts_what_was_written(fatbins):
    code = section(b"".join(fatbin(sass, ptx) for sass, ptx in fatbins))
    assert len(code) == len(fatbins)
    assert code.sass() == Counter(t for sass, _ in fatbins for t in sass)
    assert code.ptx() == Counter(t for _, ptx in fatbins for t in ptx)


@given(contents, st.data())
def test_a_cut_fatbin_is_damage(fatbins, data):
    whole = fatbin(*fatbins[0])
    with pytest.raises(reader.Damaged):
        section(whole[: data.draw(st.integers(1, len(whole) - 1))])


@given(contents, st.binary(max_size=60))
def test_search_finds_fatbins_among_other_data(fatbins, noise):
    false_start = wrap(b"")[:8] + b"\xff" * 8
    data = b"".join(noise + false_start + fatbin(*each) for each in fatbins)
    assert len(reader.Reader(data).search([(0, len(data))])) == len(fatbins)


@given(st.lists(st.tuples(st.integers(0, len(SOUND) - 1), st.integers(0, 255)), max_size=60))
def test_no_mutation_of_a_library_raises(changes):
    data = bytearray(SOUND)
    for place, value in changes:
        data[place] = data[-1 - place % 2000] = value  # the section table is at the end
    found = facts(data)
    assert found.damage or len(found.main) <= 2


@given(st.integers(1, len(SOUND) - 1))
def test_a_cut_library_is_damage(length):
    assert facts(SOUND[:length]).damage


def test_reads_names_and_paths():
    found = facts(SOUND)
    assert (found.soname, found.runpath, found.damage) == ("libx.so.1", ("$ORIGIN/a", "/b"), None)


def test_header_sizes_are_read_and_lto_is_not_counted():
    code = section(wrap(entry(2, 50, header=192) + entry(8, 70) + entry(1, 86, (7, 1), 72)))
    assert [tuple(each) for each, _ in code.groups] == [(("50",), (("86", "7.1"),))]


def test_only_the_main_section_is_main_code():
    sections = {"__nv_relfatbin": fatbin((35,)), ".rodata": b"x" + fatbin((60,))}
    found = facts(library(fatbin((50,)), sections=sections))
    assert (found.main.sass(), found.other.sass()) == ({"50": 1}, {"60": 1})


def test_a_missing_section_table_is_damage():
    assert "section table" in facts(SOUND[:40] + struct.pack("<Q", 0) + SOUND[48:]).damage


def test_entries_are_limited(monkeypatch):
    monkeypatch.setattr(reader, "MAX_ENTRIES", 5)
    assert "entries" in facts(SOUND).damage


def test_the_null_driver_exports_what_a_library_imports(tmp_path):
    source = "int cuMemAlloc_v2(void); int f(void) { return cuMemAlloc_v2(); }"
    calls = facts(library(source=source, needed=["libcuda.so.1"])).driver_calls
    (tmp_path / "null.so").write_bytes(null_driver(calls, HERE))
    loaded = ctypes.CDLL(tmp_path / "null.so")
    assert (calls, loaded.cuInit(0), loaded.cuMemAlloc_v2()) == (("cuMemAlloc_v2",), 100, 100)
    assert not hasattr(loaded, "cuOther")
