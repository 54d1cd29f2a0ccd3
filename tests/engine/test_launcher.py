"""The launcher against a stand-in driver. Nothing here runs on a GPU."""

import json

import pytest

from support.binaries import library
from support.containers import derive, said, shell

SEEN = "import os, torch; print(os.environ.get('CUDA_VISIBLE_DEVICES'), torch.cuda.device_count())"
IMPORT = f'python -c "{SEEN}"'


@pytest.fixture(scope="module")
def run(tiny_tag, driver):
    with shell(tiny_tag, driver) as run:
        yield run


@pytest.mark.parametrize(
    ("world", "seen", "case", "words"),
    [
        ({}, "0", "no-driver", None),
        ({"gpus": "50,75,86"}, "None 3", "served", None),
        ({"gpus": "35"}, "0", "gpu-too-old", "Stand-in 35 (sm_35) is too old"),
        ({"gpus": "120"}, "0", "gpu-too-new", "too new"),
        ({"gpus": "89,107"}, "1 1", "some-served", "sm_107"),
        ({"gpus": "130"}, "0", "gpu-unknown", "sm_130"),
        ({"gpus": "86", "STANDIN_LEVEL": "11080"}, "0", "driver-too-old", "525.60.13"),
        ({"fault": "803"}, "0", "driver-broken", "reboot"),
        ({"fault": "802"}, "0", "fabric-manager-missing", "nvidia-fabricmanager"),
        ({"fault": "crash"}, "0", "driver-crashed", "crashed"),
        ({"fault": "hang", "IMGBUILD_PROBE_TIMEOUT": "1"}, "0", "driver-hung", "hangs"),
        ({"gpus": ""}, "0", "no-gpu", "shows no GPU"),
        ({"gpus": "86,50,35"}, "2,1 2", "some-served", "using Stand-in 86"),
        ({"gpus": "86,35,50", "CUDA_VISIBLE_DEVICES": "2,1,0"}, "2,0 2", "some-served", "sm_35"),
        ({"gpus": "86,35,50", "CUDA_VISIBLE_DEVICES": "2,9,1"}, "2,9,1 1", "served", None),
        ({"gpus": "86", "CUDA_VISIBLE_DEVICES": ""}, "0", "gpus-hidden", None),
        ({"fault": "crash", "IMGBUILD_DEVICE": "cpu"}, "0", "cpu-requested", None),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_cases(run, world, seen, case, words):
    done = run(IMPORT, **world)
    assert (done.status, done.out) == (0, seen), done.err
    assert [words in line for line in said(done)] == ([True] if words else [])
    assert json.loads(run("imgbuild-doctor --json", **world).out)["case"] == case
    if "IMGBUILD_DEVICE" not in world:
        strict = run(IMPORT, **world, IMGBUILD_DEVICE="gpu")
        refused = seen == "0"
        assert (strict.status, len(said(strict))) == (refused, refused or bool(words))


@pytest.mark.parametrize(
    "script",
    [
        f'env -u PATH /opt/conda/bin/python -I -c "{SEEN}"',
        f'bash -lc \'python -c "$0"\' "{SEEN}"',
        f'python -c "import subprocess, sys, torch; subprocess.run(sys.argv[1:])" {IMPORT}',
        f"imgbuild-exec env {IMPORT}",
    ],
)
def test_every_way_in_decides_and_warns_once(run, script):
    done = run(script, gpus="35")
    assert (done.out, len(said(done))) == ("0", 1), done.err


def test_a_script_may_choose_its_gpus_before_the_import(run):
    script = f"python -c \"import os; os.environ['CUDA_VISIBLE_DEVICES'] = '1'; {SEEN}\""
    assert run(script, gpus="35,86").out == "1 1"
    assert (
        run(
            f"imgbuild-exec env IMGBUILD_DEVICE=auto {IMPORT}", gpus="86", IMGBUILD_DEVICE="cpu"
        ).out
        == "None 1"
    )


def test_gpu_mode_stops_only_programs_that_import_the_framework(run):
    asks = "import importlib.util as u; print(bool(u.find_spec('torch')))"
    assert run(f'imgbuild-exec python -c "{asks}"', IMGBUILD_DEVICE="gpu").out == "True"
    caught = "try: import torch\nexcept Exception: pass"
    threaded = "import threading; threading.Thread(target=__import__, args=['torch']).start()"
    for program in (caught, threaded):
        assert run(f'python -c "{program}"', IMGBUILD_DEVICE="gpu").status == 1
    assert run("imgbuild-exec true", IMGBUILD_DEVICE="gpu").status == 1
    assert "auto, gpu or cpu" in run(IMPORT, IMGBUILD_DEVICE="cuda").err


def test_a_slow_driver_is_awaited_and_started_once(run):
    done = run(IMPORT, gpus="86", STANDIN_START="14")
    assert done.out == "None 1" and ["waiting" in line for line in said(done)] == [True]
    assert "stand-in: starting" not in done.err  # the framework found it started


@pytest.mark.parametrize("order", ["FASTEST_FIRST", "PCI_BUS_ID"])
def test_the_numbers_of_mixed_gpus_mean_the_same_cards_to_cuda_and_nvml(run, order):
    script = "imgbuild-exec sh -c 'echo $CUDA_DEVICE_ORDER $CUDA_VISIBLE_DEVICES'"
    assert run(script, gpus="86,35", CUDA_DEVICE_ORDER=order).out == "PCI_BUS_ID 1"
    child = "imgbuild-exec env CUDA_DEVICE_ORDER=FASTEST_FIRST imgbuild-exec imgbuild-doctor --json"
    gpus = json.loads(run(child, gpus="86,35").out)["gpus"]
    assert [gpu["arch"] for gpu in gpus if not gpu["refusal"]] == ["sm_86"]


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_gpu_mode_ends_a_pool_whose_workers_import_the_framework(run, method):
    pool = f"m.get_context('{method}').Pool(2, __import__, ['torch']).map(abs, [1])"
    done = run(f'timeout 60 python -c "import multiprocessing as m; {pool}"', IMGBUILD_DEVICE="gpu")
    assert done.status == 1 and 1 <= len(said(done)) <= 2


@pytest.mark.parametrize("garbled", ["", "{", "[]", "null", '{"question": 1}'])
def test_a_garbled_decision_is_none(run, garbled):
    done = run(IMPORT, gpus="35", IMGBUILD_DECISION=garbled)
    assert done.out == "0" and ["too old" in line for line in said(done)] == [True]


def test_another_copy_of_the_framework_does_not_get_the_verdicts(run):
    site = "/tmp/home/.local/lib/python3.11/site-packages"
    copy = f"mkdir -p {site} && cp -r /opt/conda/lib/python3.11/site-packages/torch {site}"
    done = run(f"{copy} && HOME=/tmp/home {IMPORT}", gpus="35")
    assert done.out == "None 1" and [site in line for line in said(done)] == [True]


def test_a_closed_standard_error_is_harmless(run):
    assert run(f"{IMPORT} 2>&-", gpus="35").out == "0"


def test_smoke_tests_check_values_and_the_device(run):
    assert run("imgbuild-smoke").status == 0
    wrong = run("imgbuild-smoke", STANDIN_ERROR="0.5")
    assert wrong.status == 1 and "wrong values" in wrong.out
    slipped = run("imgbuild-smoke", gpus="86")
    assert slipped.status == 1 and "it ran on the CPU, not on the GPU" in slipped.out


def test_the_null_driver_serves_every_library_that_links_the_driver(project):
    source = "int cuRare(void); int (*f)(void) = cuRare;"
    (project.folder / "libx.so").write_bytes(library(source=source, needed=["libcuda.so.1"]))
    loads = "IMGBUILD_DEVICE=cpu python -c \"import ctypes, torch; ctypes.CDLL('/opt/libx.so')\""
    assert project.rows({"copy": {"libx.so": "/opt/"}, "tests": [loads]}).run("build").json["ok"]


def test_verdicts_do_not_outlive_the_framework(client, tiny_tag, driver):
    image = derive(
        client,
        tiny_tag,
        "RUN cd /opt/conda/lib/*3.11/site-packages && mv torch-2* torch-9.dist-info",
    )
    try:
        with shell(image.id, driver) as run:
            done = run(IMPORT, gpus="35")
    finally:
        image.remove()
    assert done.out == "None 1" and "unknown" in said(done)[0]
