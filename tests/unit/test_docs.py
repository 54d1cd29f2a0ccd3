"""The manual: its generated pages are current, its examples are valid, and its links lead somewhere."""

import re
import runpy
import shutil
import subprocess
import sys

import pytest
import yaml

from imgbuild.spec.schema import MatrixFile, Row
from imgbuild.testing.remote.job import read_template
from support.cli import ROOT

PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))]
# An example that is not part of a matrix starts with a comment that says what it is.
EXAMPLES = [
    pytest.param(text, id=f"{page.stem}-{number}")
    for page in PAGES
    for number, text in enumerate(re.findall(r"^```yaml\n(.*?)^```", page.read_text(), re.M | re.S))
]


def test_the_generated_pages_are_current():
    for path, text in runpy.run_path(ROOT / "scripts/reference.py")["render_pages"]().items():
        assert path.read_text() == text, "Run `make docs`."
        assert "None" not in text, "Give each argument and option a help text."


@pytest.mark.parametrize("text", EXAMPLES)
def test_each_yaml_example_is_valid(text, tmp_path):
    data = yaml.load(text, yaml.BaseLoader)  # a matrix's values are read as they are typed
    (path := tmp_path / "example.yml").write_text(text)
    if text.startswith("# .github/workflows/"):
        if not shutil.which("actionlint"):
            pytest.skip("actionlint is not installed")
        assert subprocess.run(["actionlint", path]).returncode == 0
    elif text.startswith("# pod.yaml"):
        assert read_template(path)["spec"]
    elif text.startswith("# A step of a GitHub workflow"):
        inputs = yaml.safe_load((ROOT / "action.yml").read_text())["inputs"]
        assert data[0]["with"].keys() <= inputs.keys()
    elif text.startswith(("# compose.yaml", "# Part of a pod")):
        assert "IMGBUILD_DEVICE" in str(data)
    elif data.keys() & {"schema", "compression", "defaults", "images", "exclude"}:
        assert MatrixFile.model_validate({"images": []} | data)
    else:
        assert Row.model_validate(data).model_fields_set


def test_the_site_builds_with_no_broken_link(tmp_path):
    command = [sys.executable, "-m", "mkdocs", "build", f"--site-dir={tmp_path}"]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for page in PAGES[:2]:  # which are not on the site
        for target in re.findall(r"\]\((?!http)([^)#]+)", page.read_text()):
            assert (ROOT / target).exists(), target


def test_no_table_cell_holds_more_than_40_words():
    rows = (line for page in PAGES for line in page.read_text().splitlines() if line[:1] == "|")
    assert not [cell for row in rows for cell in row.split(" | ") if len(cell.split()) > 40]
