"""A cell passes only if all of it was judged."""

import pytest

from support import binaries
from support.binaries import fatbin, library
from support.cli import NOWHERE, OFFLINE, Project


@pytest.mark.parametrize(
    "line",
    [
        f"other @ {NOWHERE}/other-1-py3-none-any.whl",
        f"other @ git+{NOWHERE}/other.git",
        f"--extra-index-url {NOWHERE}/simple",
        f"--find-links {NOWHERE}/links.html",
    ],
)
def test_an_unreachable_address_does_not_turn_a_refusal_into_a_pass(world, line):
    world.add("kit", "1", {"_C.so": library(fatbin((90,)))})
    world.project.write({"r.txt": f"kit\n{line}"}).env["UV_HTTP_RETRIES"] = "0"
    assert world.check(3, requirements=["r.txt"])["status"] == "error"


def test_offline_a_lock_passes_only_with_its_packages_measured(world, tmp_path):
    world.add("kit", "1", {"_C.so": library(fatbin((75,)))})
    project = world.project.rows({"packages": ["kit"], "index": world.index.url})
    project.run("lock")
    world.index.fault = "down"
    assert project.run("check", env=OFFLINE).cell["archs"]["sm_75"]["verdict"] == "native"
    (measured,) = tmp_path.glob("cache/measured-*/kit_*")
    measured.unlink()
    for command in ("check", "lock"):
        assert project.run(command, env=OFFLINE, expect=3).cell["status"] == "error"


@pytest.mark.parametrize("version", ["2.8.0", "2.8.*"])
def test_an_outage_of_pytorchs_index_is_not_a_refusal(tmp_path, version):
    row = {"framework": "torch", "version": version, "cuda": "12.6", "archs": [61]}
    project = Project(tmp_path, env={"IMGBUILD_TORCH_INDEX": NOWHERE}).rows(row)
    assert project.run("check", expect=3).cell["status"] == "error"


def test_each_change_that_the_row_makes_is_printed(world):
    world.add("kit", "1", {}, ["helper", "bloat"])
    world.add("bloat", "1", {})
    for version in ("1", "2"):
        world.add("helper", version, {})
    binaries.torch_wheel(world.folder, "9.9", sass=(50, 75, 90), requires=["helper<2"])
    world.project.write({"r.txt": "kit"})
    assert world.check(0, requirements=["r.txt"], without=["bloat"])["changes"] == [
        "left out bloat, as `without` asks",
        "chose helper 1 for this row; the project alone takes 2",
    ]
