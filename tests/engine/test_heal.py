"""A lockfile that heals, on tiny real images."""

import json

import pytest

from support import binaries
from support.cli import causes, imgbuild
from support.containers import output
from support.servers import Index


def held(cell):
    return {each["name"]: (each["version"], each["refused"]) for each in cell["held"]}


def release(folder, name, version, code="", requires=()):
    binaries.wheel(folder, name, str(version), {f"{name}.py": code}, requires)


@pytest.mark.parametrize("count", [4, pytest.param(40, marks=pytest.mark.long)])
def test_four_nights(publisher, tmp_path, count):
    project, names = publisher, [f"part{number}" for number in range(count)]
    for name in names:
        release(tmp_path, name, 1, "works = True")
    release(tmp_path, "app", 1, "import part3", names)
    with Index(tmp_path) as index:
        test = "python -c \"assert __import__('part' + '1').works\""
        project.rows({"packages": ["app"], "index": index.url, "tests": [test]})
        first = project.run("build", "--upgrade").cell["image"]["id"]
        project.run("publish")
        for name in names:
            code = {"part3": "from os import gone", "part1": "works = False"}
            release(tmp_path, name, 2, code.get(name, "works = True"))

        cell = project.run("build", "--upgrade", "--skip-published").cell
        assert held(cell) == {"part1": ("1", "2"), "part3": ("1", "2")}
        assert sorted(project.locked()[name] for name in names) == ["1"] * 2 + ["2"] * (count - 2)
        assert (
            causes(cell, "warning") == ["package-held"] * 2
            and "gone" in cell["held"][1]["evidence"]
        )
        assert "part0 1 -> 2" in cell["changes"] and "part3 1 -> 2" not in cell["changes"]
        assert "part3 is held at 1" in imgbuild("diff", first, cell["image"]["id"]).out
        assert len(project.run("publish").cell["diff"]["held"]) == 2
        project.run("report")
        assert "part3 is held" in (project.folder / ".imgbuild/report/summary.md").read_text()

        done = project.run("build", "--upgrade", "--skip-published")
        assert done.cell["note"] == "already published" and "trying" not in done.err
        assert len(held(done.cell)) == len(held(project.run("lock", "--upgrade").cell)) == 2

        release(tmp_path, "part3", 3)
        done = project.run("build", "--upgrade")
        assert held(done.cell) == {"part1": ("1", "2")}
        assert "part3 is no longer held" in done.cell["changes"]
        index.fault = "down"
        before = project.rendered()
        project.run("build", "--upgrade", env={"UV_HTTP_RETRIES": "0"}, expect=3)
        assert project.rendered() == before


def test_a_hold_ends_when_another_package_mends_its_cause(project, tmp_path):
    release(tmp_path, "a", 1, "import b", ["b"]), release(tmp_path, "b", 1)
    with Index(tmp_path) as index:
        project.rows({"packages": ["a"], "index": index.url}).run("lock")
        release(tmp_path, "a", 2, "import b", ["b>=2"])
        release(tmp_path, "b", 2, "from os import gone")
        assert held(project.run("build", "--upgrade").cell)["b"] == ("1", "2")
        release(tmp_path, "b", 2.1)
        assert held(project.run("build", "--upgrade").cell) == {}
    assert (project.locked()["a"], project.locked()["b"]) == ("2", "2.1")


def test_a_hold_takes_the_newest_release_that_works_and_ends_once_the_code_is_ported(
    project, tmp_path
):
    release(tmp_path, "c", "1.0", "old = 1")
    project.write({"main.py": "import c; c.old"})
    with Index(tmp_path) as index:
        row = {"packages": ["c"], "copy": {"main.py": "/"}, "tests": ["python /main.py"]}
        project.rows(row | {"index": index.url}).run("lock")
        for version, code in {"1.1": "", "1.2": "old = 1", "2.0": "new = 1"}.items():
            release(tmp_path, "c", version, code)
        assert held(project.run("build", "--upgrade").cell) == {"c": ("1.2", "2.0")}
        release(tmp_path, "c", "1.3", "old = 1")
        assert held(project.run("build", "--upgrade").cell) == {"c": ("1.3", "2.0")}
        project.write({"main.py": "import c; c.new"})
        assert held(project.run("build", "--upgrade").cell) == {}
    assert project.locked()["c"] == "2.0"


@pytest.mark.long
def test_jinja2_2_11_gets_a_markupsafe_that_has_no_wheel_for_the_python(project):
    cell = project.rows({"packages": ["jinja2==2.11.3"], "python": "3.11"}).run("build").cell
    assert [(each["name"], each["version"]) for each in cell["held"]] == [("markupsafe", "2.0.1")]


def test_an_index_with_no_dates_is_stepped_back_and_a_pin_is_never_moved(project, tmp_path):
    for version in range(1, 8):
        release(tmp_path, "core", version, "quote = 1" if version <= 4 else "")
    release(tmp_path, "web", 1, "from core import quote", ["core"])
    with Index(tmp_path) as index:
        project.write({"requirements.txt": "web==1\ncore==7"}).defaults |= {"index": index.url}
        cell = project.rows({"requirements": ["requirements.txt"]}).run("build", expect=1).cell
        assert "Write `core==4` in requirements.txt" in cell["findings"][0]["fix"]
        assert not project.rendered()
        project.rows({"packages": ["web==1"]}).run("lock")
        assert "trying" not in project.run("build", "--locked", expect=1).err
        assert held(project.run("build").cell) == {"core": ("4", "7")}
    (path,) = project.folder.glob("images/*/lock.json")
    assert json.loads(path.read_text())["held"][0]["name"] == "core"


def test_a_clash_that_no_trial_mends_names_both_packages(project, tmp_path):
    release(tmp_path, "audio", 9)
    release(tmp_path, "speakers", 3, "import audio; audio.Metadata", ["audio"])
    with Index(tmp_path) as index:
        row = {"packages": ["speakers==3", "audio==9"], "index": index.url}
        cell = project.rows(row).run("build", expect=1).cell
    assert causes(cell) == ["python-dependency", "import-failed"]
    assert cell["findings"][0]["message"] == "speakers cannot be imported beside audio 9"


@pytest.mark.long
def test_flask_2_0_gets_the_newest_werkzeug_that_it_imports_with(project):
    cell = project.rows({"packages": ["flask==2.0.3"]}).run("build").cell
    assert [(each["name"], each["version"]) for each in cell["held"]] == [("werkzeug", "2.3.8")]


def test_a_missing_library_is_found_before_anything_is_compiled(project, tmp_path):
    release(tmp_path, "sound", 1, "raise OSError('PortAudio library not found')")
    binaries.package_folder(project.folder / "own", "own")
    with Index(tmp_path) as index:
        row = {"packages": ["sound", "./own"], "index": index.url}
        done = project.rows(row).run("build", expect=1)
    assert "system-library-missing" in causes(done.cell) and "building: own" not in done.err
    assert "] locking" not in project.run("build", expect=1).err


@pytest.mark.parametrize(
    "options", [{"user": "1042"}, {"user": "1042", "read_only": True}, {"read_only": True}]
)
def test_any_user_has_a_name_and_a_place_for_caches(client, tiny_tag, options):
    script = """import getpass, os, tempfile
getpass.getuser(), tempfile.mkdtemp()
os.makedirs(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
os.makedirs(os.environ["NUMBA_CACHE_DIR"])
print("fine")"""
    assert output(client, tiny_tag, ["python", "-c", script], **options) == "fine\n"
