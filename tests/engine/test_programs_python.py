"""What is tested is what the program runs on."""

import pytest

from support import binaries
from support.cli import causes

OTHER = "pip install --no-index --no-deps /other/*.whl"
SHARING = "python -m venv --without-pip --system-site-packages /v"
TORCH_EXTENSION = """
#include <stddef.h>
extern int c10_helper(void);
void *PyModuleDef_Init(void *);
static struct { void *base[5]; const char *name, *doc; long size; void *rest[5]; } module =
    {{(void *)1}, "kern", NULL, 0};
void *PyInit_kern(void) { c10_helper(); return PyModuleDef_Init(&module); }
"""


def build(project, rows, expect):
    cells = project.rows(*({"name": n, **row} for n, row in rows.items())).run(
        "build", expect=expect
    )
    return {name: cells.cells[f"{name}-2.6.0"] for name in rows}


@pytest.mark.on_each_engine
def test_another_release_in_front_or_none_fails_the_cell(project):
    (project.folder / "other").mkdir()
    binaries.wheel(project.folder / "other", "six", "1.15.0", {"six.py": ""})
    project.write({"serve": "#!/v/bin/python\n", "src/torch/__init__.py": ""})
    (project.folder / "serve").chmod(0o755)
    project.defaults |= {
        "packages": ["six==1.16.0"],
        "copy": {"other": "/other", "serve": "/serve", "src": "/src"},
    }
    empty = ["python -m venv --without-pip /v", "ln -s /serve /usr/local/bin/serve"]
    rows = {
        "user": {"run": [f"{OTHER} --user --ignore-installed"], "env": {"PYTHONUSERBASE": "/u"}},
        "path": {"run": [f"{OTHER} --target /deps"], "env": {"PYTHONPATH": "/deps"}},
        "empty": {"run": empty, "command": ["serve"]},
        "copy": {"env": {"PYTHONPATH": "/src"}},
        "line": {"run": [f"{OTHER} --target /deps"], "command": "PYTHONPATH=/deps python -c pass"},
        "activate": {
            "run": [SHARING, f"/v/bin/python -m {OTHER} --ignore-installed"],
            "command": ". /v/bin/activate && python -c pass",
        },
    }
    said = {
        "user": "six 1.15.0 in /u",
        "path": "six 1.15.0 in /deps",
        "empty": "no torch",
        "line": "six 1.15.0 in /deps",
        "activate": "six 1.15.0 in /v",
        "copy": "/src/torch",
    }
    for name, cell in build(project, rows, 1).items():
        errors = [f for f in cell["findings"] if f["cause"] == "python-dependency"]
        assert [said[name] in str(f["evidence"]) for f in errors] == [True], (
            name,
            cell["findings"],
        )


def test_an_environment_that_shares_the_locked_packages_is_tested_as_it_is(project):
    breaks = "echo 'raise TypeError(1)' >/v/lib/python3.11/site-packages/numpy.py"
    project.defaults["command"] = ["/v/bin/python", "-c", "print(1)"]
    cells = build(project, {"sound": {"run": [SHARING]}, "broken": {"run": [SHARING, breaks]}}, 1)
    assert cells["sound"]["status"] == "passed" and "smoke-failed" in causes(cells["broken"])


def test_an_extension_that_is_a_module_by_itself_is_imported_after_its_framework(project, tmp_path):
    helper = binaries.library(source="int c10_helper(void) { return 0; }", soname="libc10.so")
    (tmp_path / "libc10.so").write_bytes(helper)
    kern = binaries.library(
        binaries.fatbin((50, 80)), source=TORCH_EXTENSION, flags=[tmp_path / "libc10.so"]
    )
    wheel = binaries.wheel(
        project.folder, "kern", "1", {"kern.cpython-311-x86_64-linux-gnu.so": kern}
    )
    loads = "import ctypes; ctypes.CDLL(__path__[0] + '/lib/libc10.so')"
    torch = "/opt/conda/lib/python3.11/site-packages/torch"
    project.write({"libc10.so": helper})
    row = {"packages": [wheel.name], "copy": {"libc10.so": f"{torch}/lib/libc10.so"}}
    cell = project.rows(row | {"run": [f'echo "{loads}" >>{torch}/__init__.py']}).run("build").cell
    assert {test["name"]: test["status"] for test in cell["tests"]}["import kern"] == "passed"


def test_a_gpu_package_that_a_run_line_installs_gates_the_cell(project):
    (project.folder / "other").mkdir()
    files = {"ops/__init__.py": "", "ops/_C.so": binaries.library(binaries.fatbin([86]))}
    binaries.wheel(project.folder / "other", "ops", "1", files)
    cell = project.rows({"copy": {"other": "/other"}, "run": [OTHER]}).run("build", expect=1).cell
    assert causes(cell) == ["no-kernel-for-gpu"]


def test_an_extension_in_an_environment_of_its_own_is_loaded_by_the_programs_python(project):
    (project.folder / "other").mkdir()
    files = {"ops/__init__.py": "", "ops/_C.so": binaries.extension(binaries.fatbin([50, 80]))}
    binaries.wheel(project.folder / "other", "ops", "1", files)
    project.defaults |= {"copy": {"other": "/other"}, "env": {"PYTHONUSERBASE": "/u"}}
    breaks = "echo 'raise TypeError(1)' >/u/lib/python3.11/site-packages/ops/__init__.py"
    rows = {"sound": {"run": [f"{OTHER} --user"]}, "broken": {"run": [f"{OTHER} --user", breaks]}}
    loads = {
        name: next(test["status"] for test in cell["tests"] if test["name"] == "load ops")
        for name, cell in build(project, rows, 1).items()
    }
    assert loads == {"sound": "passed", "broken": "failed"}
