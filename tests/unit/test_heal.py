"""The search for packages to hold back, on made-up failures; and the refusals of a resolution."""

import gzip
import math
import random
from types import SimpleNamespace

import pytest

from imgbuild.lock.lockfile import Lock, Pin
from imgbuild.lock.preferences import index_pins
from imgbuild.model import Cell, Finding, ImageConfig, Requirements, Targets
from imgbuild.model import TestResult as Result
from imgbuild.render.archive import make_tar
from imgbuild.workflow.build.hold_candidates import hold_back_packages
from imgbuild.workflow.build.hold_search import HoldSearch, Trials
from imgbuild.workflow.results import make_record
from support import binaries
from support.cli import causes
from support.world import audit

NAMES = [f"p{number}" for number in range(40)]
WANTED = Requirements(framework="torch", version="2.6.0")
CELL = Cell(id="a", targets=Targets(), requirements=WANTED, config=ImageConfig())


PYTHON = Pin(name="python", version="3.11.0", layer="python", sha256=["0" * 64])
NO_INDEX = SimpleNamespace(indexes=lambda _: [], platform=None)


@pytest.fixture
def no_releases_between(monkeypatch):
    monkeypatch.setattr("imgbuild.fetch.pypi.history", lambda *_: {})


def lock_at(version):
    pins = (Pin(name=name, version=version, layer="packages", sha256=["0" * 64]) for name in NAMES)
    return Lock(row="", conda=(PYTHON,), pypi=tuple(pins))


def night(fails):
    """Heal 40 upgrades. `fails` gets the names that are upgraded. Returns the result and trials."""
    trials = []

    def run(cell, lock, tests):
        trials.append(tests)
        if not fails({pin.name for pin in lock.pypi if pin.version == "2"}):
            return make_record(cell, "passed", held=lock.held or ())
        found = make_record(
            cell, "failed", findings=[Finding("smoke-failed", "error", "failed", "", ("Error",))]
        )
        return type(found)(**vars(found) | {"tests": (Result("mine", "cpu", "failed", "torch"),)})

    newest = lock_at("2")
    healer = HoldSearch(
        CELL, newest, run(CELL, newest, None), Trials(lambda _, lock: lock, run, len)
    )
    assert len(index_pins(newest)) == 41
    return hold_back_packages(healer, lock_at("1"), NO_INDEX, upgrade=True), trials


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.usefixtures("no_releases_between")
def test_just_the_culprits_are_held_and_one_of_each_pair(seed):
    chance = random.Random(seed)
    left = chance.sample(NAMES, 6)
    groups = [
        {left.pop() for _ in range(chance.choice([1, 2]))} for _ in range(chance.randint(1, 3))
    ]
    found, trials = night(lambda upgraded: any(group <= upgraded for group in groups))
    held = {each.name for each in found.held}
    assert found.status == "passed" and trials[-1] is None
    assert len(held) == len(groups) and all(len(held & group) == 1 for group in groups)
    assert len(trials) <= 4 + len(groups) * (math.ceil(math.log2(40)) + 3)


@pytest.mark.usefixtures("no_releases_between")
def test_nothing_is_blamed_if_the_last_lock_fails_too():
    found, trials = night(lambda _: True)
    assert (found.status, found.held, len(trials)) == ("failed", (), 3)


@pytest.mark.parametrize("failures", [1, 2])
@pytest.mark.usefixtures("no_releases_between")
def test_a_flaky_test_blames_nothing(failures):
    answers = iter([True] * failures)
    found, _ = night(lambda _: next(answers, False))
    assert (found.status, found.held) == ("passed", ())


@pytest.mark.usefixtures("no_releases_between")
def test_the_search_stops_at_its_limit(monkeypatch):
    monkeypatch.setenv("IMGBUILD_HEAL_BUILDS", "3")
    found, trials = night(lambda upgraded: "p17" in upgraded)
    assert (
        found.status == "failed" and len(trials) == 4 and "3 builds" in found.findings[-1].message
    )


def error_of(cell):
    return next(finding for finding in cell["findings"] if finding["severity"] == "error")


def test_a_package_with_no_wheel_for_the_platform_is_named(world):
    binaries.wheel(world.folder, "video", "1", {}, tag="py3-none-win_amd64")
    finding = error_of(world.check(1, packages=["video==1"]))
    assert (finding["cause"], finding["package"]) == ("platform-mismatch", "video")


def test_a_floor_in_an_extra_counts_for_an_installed_framework(world):
    world.add("models", "4", {}, ["torch>=9.0; extra == 'torch'", "torch>=11; extra == 'dev'"])
    world.add("models", "5", {}, ["torch>=10; extra == 'torch'"])
    assert "chose models 4" in world.check(0, packages=["models"])["changes"][0]
    world.project.write({"requirements.txt": "models==5"})
    cell = world.check(1, requirements=["requirements.txt"])
    assert causes(cell) == ["python-dependency"]
    assert "write `models==4` in requirements.txt" in error_of(cell)["fix"]


def test_a_fault_in_the_projects_own_metadata_is_tried_once(world):
    for version in ("9.7", "9.8"):
        binaries.torch_wheel(world.folder, version, sass=(75,))
    count = world.folder / "count"
    backend = f"open({str(count)!r}, 'a').write('x')\nraise KeyError('VERSION')"
    system = "[build-system]\nrequires = []\nbuild-backend = 'own'\nbackend-path = ['.']"
    world.project.write({"pyproject.toml": system, "own.py": backend})
    cell = world.check(1, version="9.*", python="3.11", packages=["."], index=world.index.url)
    assert causes(cell) == ["build-failed"] and len(count.read_text()) <= 2


def test_a_lone_wheel_with_no_kernels_lists_the_cuda_libraries_that_it_links(tmp_path):
    files = {"codec/libcore4.so": binaries.library(needed=["libnppicc.so.12", "libcudart.so.12"])}
    (package,) = audit(binaries.wheel(tmp_path, "codec", "1", files), expect=1)["packages"]
    assert package["needs"] == ["libcudart.so.12", "libnppicc.so.12"]


@pytest.mark.slow
def test_an_upgrade_holds_a_package_whose_new_sdist_stops_the_resolver(world):
    for name in ("kit", "other"):
        world.add(name, "1", {})
    world.project.rows({"packages": ["kit", "other"]}).run("lock")
    world.add("other", "2", {})
    system = "[build-system]\nrequires = []\nbuild-backend = 'own'\nbackend-path = ['.']"
    files = {"kit-2/pyproject.toml": system.encode(), "kit-2/own.py": b"raise KeyError('BROKEN')"}
    (world.folder / "kit-2.tar.gz").write_bytes(gzip.compress(make_tar(files)))
    world.add("kit", "1.5", {})
    (held,) = world.project.run("lock", "--upgrade").cell["held"]
    assert (held["name"], held["refused"]) == ("kit", "2") and "BROKEN" in held["evidence"]
    assert (world.project.locked()["kit"], world.project.locked()["other"]) == ("1.5", "2")
