"""Wheels that pip or uv install, though they bend the standard."""

import zipfile

import pytest

from imgbuild.layers.members import list_members
from imgbuild.render.layout import Place
from support import binaries

SITE = "/opt/conda/lib/python3.11/site-packages"


def paths(wheel):
    return {member.path for member in list_members(wheel, Place(python="3.11"))}


@pytest.mark.parametrize(("version", "folder"), [("1.0", "OddB-1.0"), ("1.0+cu124", "oddb-1.0")])
def test_a_data_folder_that_is_spelt_otherwise(tmp_path, version, folder):
    files = {f"{folder}.data/scripts/tool": "", f"{folder}.data/purelib/oddb.py": ""}
    found = paths(binaries.wheel(tmp_path, "oddb", version, files))
    assert {"/opt/conda/bin/tool", f"{SITE}/oddb.py"} <= found


def test_entry_points_with_a_repeated_key_and_a_stray_line(tmp_path):
    text = "[console_scripts]\ntool = a:old\ntool = a:main\n[other]\nstray\n"
    wheel = binaries.wheel(tmp_path, "odd", "1", {"odd-1.dist-info/entry_points.txt": text})
    assert "/opt/conda/bin/tool" in paths(wheel)


def test_a_doubled_slash_and_a_careless_record(tmp_path):
    sound = binaries.wheel(tmp_path, "odd", "1", {"pkg//y.py": ""})
    (tmp_path / "odd").mkdir()
    with zipfile.ZipFile(sound) as old, zipfile.ZipFile(tmp_path / "odd" / sound.name, "w") as new:
        for name in old.namelist():
            data = old.read(name)
            new.writestr(
                name, data.replace(b"sha256=", b"sha256:") + b"\n" * name.endswith("RECORD")
            )
    assert f"{SITE}/pkg/y.py" in paths(tmp_path / "odd" / sound.name)


def test_a_wheel_is_not_listed_again_for_each_of_its_files(tmp_path, monkeypatch):
    wheel = binaries.wheel(tmp_path, "many", "1", {f"many/{n}.py": "" for n in range(200)})
    listings, namelist = [], zipfile.ZipFile.namelist
    monkeypatch.setattr(zipfile.ZipFile, "namelist", lambda z: listings.append(z) or namelist(z))
    assert len(paths(wheel)) > 200 and len(listings) < 10
