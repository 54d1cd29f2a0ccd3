"""A project's Dockerfile as it is, on tiny images. The driver is a stand-in."""

import json
import subprocess

import pytest

from support import binaries
from support.binaries import fatbin, library
from support.cli import causes, imgbuild
from support.containers import output, said, shell
from support.dockerfiles import SYSTEM, VENV, install

SEEN = "import os, torch; print(os.environ.get('CUDA_VISIBLE_DEVICES'), torch.cuda.device_count())"


@pytest.mark.on_each_engine
@pytest.mark.quick
def test_it_is_built_judged_sealed_and_published(client, app, registry, driver, builder):
    app.write({".dockerignore": "site/**/*.txt\nbig", "big": "", "__pycache__/kept": ""})
    checked = app.rows({"tags": ["{release}", "{major}.{minor}"]}).run("check").cell
    assert (checked["id"], checked["status"], checked["framework"]) == ("app", "skipped", None)
    cell = app.run("build", "--release=1.2.3").cell
    assert cell["archs"]["sm_86"] == {
        "verdict": "native",
        "min_driver": "525.60.13",
        "basis": "measured",
    }
    passed = {test["name"] for test in cell["tests"] if test["status"] == "passed"}
    assert cell["framework"] == "torch" and passed == {"conv2d", "embedding", "train-step", "start"}
    image = cell["image"]["id"]
    config = client.images.get(image).attrs["Config"]
    assert (config["User"], config["Cmd"]) == ("app", ["python", "app.py"])
    assert not config.get("Entrypoint") and "NVIDIA" not in str(config["Env"])
    listed = output(client, image, ["sh", "-c", "stat -c '%U %a' /app/.venv; ls -A"]).split()
    assert listed[:2] == ["app", "700"] and "__pycache__" in listed
    assert not {"big", ".imgbuild"} & {*listed}
    assert app.run("build", "--release=1.2.3").cell["note"] == "up to date"
    assert app.run("publish", "--release=1.2.3").cell["note"] == "published"
    assert {"app", "1.2.3", "1.2"} <= registry.tags().keys()
    assert app.run("build", "--release=1.2.3", "--skip-published").cell["status"] == "skipped"
    assert app.run("test", "--release=1.2.3", "--candidate").cell["status"] == "passed"
    assert app.run("report").json["ok"]
    picked = imgbuild("pick", app.repository, "--gpu=T4", "--json").json["tags"]
    assert [each["tag"] for each in picked] == ["1.2", "1.2.3", "app"]
    app.write({"app.py": "import torch; torch.absent"})
    assert causes(app.run("build", expect=1).cell) == ["start-failed"]


def test_debians_python_falls_back_to_the_cpu_and_says_why(app, driver):
    image = app.write({"Dockerfile": SYSTEM}).rows({}).run("build").cell["image"]["id"]
    with shell(image, driver) as run:
        assert run(f'python3 -c "{SEEN}"', gpus="86").out == "None 1"
        done = run(f'python3 -c "{SEEN}"', gpus="120")
        assert done.out == "0" and "too new" in said(done)[0]
        assert json.loads(run("imgbuild-doctor --json", gpus="35").out)["case"] == "gpu-too-old"


def test_a_refusal_has_its_fix_in_a_dockerfiles_terms(app, tmp_path):
    app.write({"Dockerfile": SYSTEM})
    (finding,) = (f for f in app.rows({"archs": [120]}).run("build", expect=1).cell["findings"])
    assert finding["cause"] == "no-kernel-for-gpu" and finding["fix"].startswith("In Dockerfile")
    app.write(
        {"site/torch/lib/libtorch_cuda.so": library(fatbin((50, 80)) * 3, needed=["libcudnn.so.9"])}
    )
    (finding,) = app.rows({}).run("build", expect=1).cell["findings"]
    assert finding["cause"] == "cudnn-mismatch"
    assert "`RUN pip install nvidia-cudnn-cu12`" in finding["fix"]


def test_require_and_optional(app, tmp_path):
    install(app, binaries.wheel(tmp_path, "kit", "1", {"kit/_C.so": library(fatbin((90,)))}))
    cell = app.write({"Dockerfile": SYSTEM}).rows({"optional": ["kit"]}).run("build").cell
    assert not causes(cell)
    for row in ({}, {"require": ["kit"]}):  # nothing depends on it, so the project asked for it
        assert {*causes(app.rows(row).run("build", expect=1).cell)} == {"no-kernel-for-gpu"}
    only_kit = {"archs": [90], "optional": ["torch"]}
    assert app.rows(only_kit).run("build").cell["archs"]["sm_90"]["verdict"] == "native"


def test_packages_in_several_folders_of_one_python_find_each_other(app, tmp_path):
    """torch finds NVIDIA's wheels anywhere on Python's path, and an extension finds torch."""
    kit = {"kit/__init__.py": "", "kit/_C.so": binaries.extension(fatbin((50, 80)))}
    for wheel in (
        binaries.cudnn_wheel(tmp_path, "8.9.7"),
        binaries.wheel(tmp_path, "kit", "1", kit),
    ):
        install(app, wheel, "more")
    torch = library(
        fatbin((50, 80)) * 3,
        source=f"void {binaries.SYMBOL}(void) {{}}",
        soname="libtorch_cuda.so",
        needed=["libcudnn.so.8"],
    )
    init = app.folder / "site/torch/__init__.py"
    preload = "import ctypes; ctypes.CDLL('/more/nvidia/cudnn/lib/libcudnn.so.8')\n"
    app.write(
        {
            "site/torch/lib/libtorch_cuda.so": torch,
            "site/torch/__init__.py": preload + init.read_text(),
        }
    )
    app.write({"Dockerfile": f"{SYSTEM}COPY more /more\nENV PYTHONPATH=/more"})
    cell = app.rows({"require": ["kit"]}).run("build").cell
    assert not causes(cell, "warning")
    assert {test["name"]: test["status"] for test in cell["tests"]}["load kit"] == "passed"
    app.write({"Dockerfile": f"{SYSTEM}COPY more /more"})
    assert causes(app.rows({}).run("build", expect=1).cell) == ["cudnn-mismatch"]


def test_the_environment_that_a_script_chooses_is_judged_and_an_empty_one_is_not_passed(app):
    hidden = VENV.replace("PATH=/app/.venv/bin:$PATH ", "")
    start = "#!/bin/sh\n. /app/.venv/bin/activate\nexec python app.py"
    app.write({"Dockerfile": hidden.replace('"python", "app.py"', '"sh", "start"'), "start": start})
    assert app.rows({}).run("build").cell["framework"] == "torch"
    app.write({"Dockerfile": hidden.replace('"python"', '"python3"')})
    assert causes(app.run("build", expect=1).cell) == ["cpu-only-build"]


def test_no_shell_and_no_python(client, app, tmp_path):
    no_shell = SYSTEM + 'RUN ["rm", "/bin/sh", "/bin/bash", "/bin/dash"]\nUSER 1000\n'
    no_shell += 'HEALTHCHECK CMD ["python3", "-V"]\nCMD ["python3", "-m", "http.server"]'
    image = app.write({"Dockerfile": no_shell}).rows({}).run("build").cell["image"]["id"]
    listed = output(client, image, ["imgbuild-smoke"])
    assert "train-step" in listed and "failed" not in listed

    (tmp_path / "main.c").write_text("int main(void) { return 0; }")
    subprocess.run(["gcc", "-static", tmp_path / "main.c", "-o", app.folder / "serve"], check=True)
    app.write({"Dockerfile": 'FROM scratch\nCOPY serve libkernels.so /\nCMD ["/serve"]'})
    needs_libc = app.write({"libkernels.so": library(fatbin((50, 80)))}).run("build", expect=1)
    assert causes(needs_libc.cell) == ["system-library-missing"]
    alone = library(fatbin((50, 80)), flags=["-nostdlib"])
    cell = app.write({"libkernels.so": alone}).run("build").cell
    assert cell["archs"]["sm_86"]["verdict"] == "native"
    assert [test["name"] for test in cell["tests"] if test["status"] == "passed"] == ["start"]


def test_an_image_for_amd_is_released_and_never_offered(app, base, registry):
    app.write({"libtorch_hip.so": library(needed=["libamdhip64.so.6"])})
    app.write({"amd/Dockerfile": f"FROM {base}\nCOPY libtorch_hip.so /\n", "Dockerfile": SYSTEM})
    amd = {
        "name": "amd",
        "dockerfile": "amd/Dockerfile",
        "tests": ["test ! -e /opt/imgbuild/python"],
    }
    assert causes(app.rows(amd).run("build", expect=1).cell) == ["not-nvidia"]
    app.rows(amd | {"archs": ["none"]}, {"archs": ["cpu"]}).run("build")
    app.run("publish", "--require-gpu")
    assert {"amd", "app"} <= registry.tags().keys() and app.run("report").json["ok"]
    picked = imgbuild("pick", app.repository, "--gpu=T4", "--json", expect=None).out
    assert '"app"' in picked and '"amd"' not in picked


def test_a_secret_in_a_layer_or_in_gits_settings_is_refused(app):
    binaries.commit(app.rows({}).folder)
    app.write({".env": "TOKEN=abcdefgh"})
    assert causes(app.run("build", expect=1).cell) == ["secret-copied"]
    (app.folder / ".env").unlink()
    with (app.folder / ".git/config").open("a") as config:
        config.write("[http]\n\textraheader = AUTHORIZATION: basic dG9rZW4=\n")
    assert ".git/config" in str(app.run("build", expect=1).cell["findings"])
    assert app.write({".dockerignore": ".git"}).run("build").cell["status"] == "passed"


def test_a_second_repository_follows_the_first(app, base, registry, tmp_path):
    def tags_of(name):
        return {tag: digest for tag, digest in registry.tags(name).items() if "-20" not in tag}

    def release(name, expect=0):
        app.write({"Dockerfile": f"FROM {base}\nENV V={name}"}).run("build", f"--release={name}")
        return app.run("publish", f"--release={name}", expect=expect)

    row = {"archs": ["cpu"], "tags": ["{release}", "{major}", "latest"]}
    app.rows(row | {"repository": [app.repository, "127.0.0.1:9/down"]})
    release("1.0.0", expect=3)
    app.rows(row | {"repository": [app.repository, f"{registry.host}/second"]})
    for name in ("1.0.0", "1.1.0", "2.0.0rc1"):
        release(name)
    first = tags_of("ml")
    assert tags_of("second") == first and first["1"] == first["latest"] == first["1.1.0"]
    assert "2" not in first
    app.run("rollback", "--only=app")
    second = tags_of("second")
    assert second["1"] == second["latest"] == second["app"] == first["1.0.0"]


def test_an_nvidia_build_cannot_go_unjudged(app):
    app.write({"Dockerfile": SYSTEM})
    (finding,) = app.rows({"archs": ["none"]}).run("build", expect=1).cell["findings"]
    assert "is built for NVIDIA's GPUs" in finding["message"]
    app.rows({"archs": ["none"], "optional": ["torch"]}).run("build")


def test_the_python_of_a_shell_line_is_observed(app):
    start = VENV.replace("PATH=/app/.venv/bin:$PATH ", "VIRTUAL_ENV=/app/.venv ").rpartition("CMD")[
        0
    ]
    commands = {
        "variable": "$VIRTUAL_ENV/bin/python app.py",
        "folder": "cd /app && .venv/bin/python src/app.py",
        "activate": "python3 -V && . /app/.venv/bin/activate && exec python app.py",
        "path": "PYTHONPATH=/app/.venv/lib/python3.11/site-packages python3 app.py",
    }
    app.write({name: f"{start}CMD {command}" for name, command in commands.items()})
    app.rows(*({"name": name, "dockerfile": name} for name in commands))
    assert [cell["framework"] for cell in app.run("build").cells.values()] == ["torch"] * 4


def test_the_launcher_loads_cuda_from_wheels_for_onnx_runtime(app, tmp_path, driver):
    """The stand-in's `load` opens the CUDA provider, as the real one's first session does."""
    load = "import ctypes\ndef load(): ctypes.CDLL(__path__[0] + '/capi/libonnxruntime_providers_cuda.so')"
    provider = library(fatbin((50, 80)) * 3, needed=["libcudart.so.12"])
    files = {
        "onnxruntime/__init__.py": load,
        "onnxruntime/capi/libonnxruntime_providers_cuda.so": provider,
    }
    files["nvidia/cuda_runtime/lib/libcudart.so.12"] = library(soname="libcudart.so.12")
    install(app, binaries.wheel(tmp_path, "onnxruntime-gpu", "1.22.0", files), "ort")
    app.write({"Dockerfile": SYSTEM.replace("site/", "ort/")})
    cell = app.rows({}).run("build", expect=1).cell  # the stand-in cannot run the smoke tests
    assert causes(cell)[0] == "smoke-failed"
    with shell(cell["image"]["id"], driver) as run:
        assert run("python3 -c 'import onnxruntime; onnxruntime.load()'", gpus="86").status == 0
