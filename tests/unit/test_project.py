"""The repository's own promises."""

import ast
import graphlib
import re
import shutil
import subprocess
import textwrap

import pytest
import yaml

from imgbuild.cli.run import split
from support.cli import OFFLINE, ROOT, imgbuild

SOURCE = ROOT / "src/imgbuild"


def imports(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and not node.level:
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def test_the_guest_is_python_3_6():
    for path in (SOURCE / "guest").rglob("*.py"):
        assert ast.parse(path.read_text(), feature_version=(3, 6)).body


def test_the_committed_images_are_current_and_hold_no_address():
    imgbuild("matrix", "render", "--check", cwd=ROOT, env=OFFLINE)
    assert not any("://" in path.read_text() for path in ROOT.glob("images/*/lock.json"))


@pytest.mark.parametrize(
    "options", ["", "-it", "-v a:/b -p80:80 --rm", "-ite A=1 --name=x --ipc host"]
)
def test_run_finds_the_image_among_dockers_options(options):
    assert split([*options.split(), "image", "ls", "-v"]) == (
        options.split(),
        "image",
        ["ls", "-v"],
    )


@pytest.mark.skipif(not shutil.which("actionlint"), reason="actionlint is not installed")
@pytest.mark.parametrize(
    "path", sorted([*ROOT.glob("examples/ci/github-*"), *ROOT.glob(".github/workflows/*")]), ids=str
)
def test_the_github_workflows_pass_actionlint(path):
    done = subprocess.run(["actionlint", ROOT / path], capture_output=True)
    assert done.returncode == 0, done.stdout


def test_the_ci_examples_use_commands_and_flags_that_exist():
    text = "".join(path.read_text() for path in (ROOT / "examples/ci").iterdir())
    assert yaml.safe_load((ROOT / "examples/ci/gitlab-nightly.yml").read_text())["stages"]
    for command, rest in set(re.findall(r"imgbuild matrix (\w+)([^|\n]*)", text)):
        usage = imgbuild("matrix", command, "--help").out
        assert all(flag in usage for flag in re.findall(r"--[\w-]+", rest))


def test_modules_import_each_other_in_no_cycle():
    paths = {
        ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts): path
        for path in SOURCE.glob("**/[!_]*.py")
    }
    graph = {
        module: {part for name in imports(path) for part in (name, name.rpartition(".")[0])}
        for module, path in paths.items()
    }
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) >= len(paths)


def test_the_three_edits_in_contributing_add_a_key(tmp_path):
    snippets = re.findall(r"```\w+\n(.*?) *```", (ROOT / "CONTRIBUTING.md").read_text(), re.S)[-3:]
    key, field, lines = map(textwrap.dedent, snippets)
    copy = shutil.copytree(SOURCE, tmp_path / "src/imgbuild")
    for name, before, text in (
        ("spec/schema.py", "    start_test:", f"    {key}"),
        ("model/cell.py", "    start_test:", f"    {field}"),
        ("render/Dockerfile.j2", "ENTRYPOINT", lines),
    ):
        (copy / name).write_text((copy / name).read_text().replace(before, text + before))
    project = shutil.copytree(ROOT / "images", tmp_path / "project/images").parent
    matrix = yaml.safe_load((ROOT / "matrix.yaml").read_text())
    matrix["images"] = [row | {"stop_signal": "SIGINT"} for row in matrix["images"]]
    (project / "matrix.yaml").write_text(yaml.safe_dump(matrix))
    env = {**OFFLINE, "PYTHONPATH": str(copy.parent)}
    imgbuild("matrix", "render", "--only=tensorflow-*", cwd=project, env=env)
    (dockerfile,) = project.glob("images/tensorflow-*/Dockerfile")
    assert "\nSTOPSIGNAL SIGINT\n" in dockerfile.read_text()
