import json
import os
import re
import shutil
import subprocess
from dataclasses import replace
from xml.etree import ElementTree

import pytest
from markdown_it import MarkdownIt

from imgbuild import model
from imgbuild.workflow.workspace import Workspace
from support.cli import Project

NASTY = "<script>document.title='x'</script> | [a](b) **c** `d` jax[cuda12] [/opt/x] _e_"
RECORD = model.RunRecord(
    id="a-2.6.0",
    framework="torch",
    version="2.6.0",
    status="failed",
    targets=("sm_86",),
    archs={"sm_86": model.Support(verdict="native", min_driver="525.60.13", basis="measured")},
    findings=(
        model.Finding(
            cause="smoke-failed",
            severity="error",
            message=f"\x1b[31m{NASTY}\0",
            fix="https://u:secret@h/",
        ),
    ),
    tests=(
        model.TestResult(
            name=NASTY, device="cpu", status="failed", stack="torch", detail="\x1b[0m"
        ),
        model.TestResult(name="conv2d", device="gpu", status="skipped", stack="torch"),
    ),
    image=model.ImageRef(
        id="sha256:ab", tags=("example.com/ml:a-2.6.0",), digest="sha256:cd", size=5_000_000_000
    ),
    labels={"note": NASTY},
    built=model.Built(components=(model.Component(kind="npm", name="@a/b", version="1.0.0"),)),
    finished="2026-01-02T00:00:00Z",
)


@pytest.fixture
def report(tmp_path):
    project = Project(tmp_path, defaults={"framework": "torch", "version": "2.6.0", "archs": 86})
    Workspace(tmp_path).save(replace(RECORD, status="passed", finished="2026-01-01T00:00:00Z"))
    Workspace(tmp_path / "jobs/one").save(RECORD)
    cells = (
        project.rows({"name": "a"}, {"name": "b"})
        .run("report", "--records", "jobs", "-o", "out")
        .cells
    )
    assert [cell["status"] for cell in cells.values()] == ["failed", "skipped"]
    texts = {path.name: path.read_text() for path in (tmp_path / "out").iterdir()}
    assert not any(re.search("secret|\x1b|\0", text) for text in texts.values())
    return texts


def test_markdown_shows_text_as_text(report):
    page = MarkdownIt("commonmark").enable("table").render(report["summary.md"])
    assert not re.search("<(script|a|code|em)", page)
    assert page.count(NASTY.replace("<", "&lt;").replace(">", "&gt;")) == 2 and "not run" in page


def test_junit(report):
    root = ElementTree.fromstring(report["junit.xml"])
    assert (root.get("tests"), root.get("failures"), root.get("skipped")) == ("4", "2", "2")
    assert f"{NASTY} [cpu]" in [case.get("name") for case in root.iter("testcase")]


def test_sbom(report):
    sbom = json.loads(report["a-2.6.0.cdx.json"])
    assert (sbom["bomFormat"], sbom["components"][0]["purl"]) == (
        "CycloneDX",
        "pkg:npm/%40a/b@1.0.0",
    )


def test_the_terminal_shows_brackets():
    from imgbuild.report import terminal

    assert NASTY in terminal.cells([RECORD]).plain


@pytest.mark.skipif(not shutil.which("chromium"), reason="chromium is not installed")
def test_the_page_in_a_browser(report, tmp_path):
    options = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking"
    )
    options += " --disable-component-update --disable-sync --dump-dom" + (
        " --no-sandbox" if os.geteuid() == 0 else ""
    )
    address = (tmp_path / "out/index.html").as_uri() + "?card=nvidia%20a10"
    command = ["chromium", *options.split(), f"--user-data-dir={tmp_path}/profile", address]
    page = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    assert "<title>imgbuild report</title>" in page and page.count("&lt;script&gt;") == 2
    shown = [tag for tag in re.findall('<th scope="col"[^>]*>', page) if "hidden" not in tag]
    assert len(shown) == 1 and "sm_86" in shown[0] and "A10 is sm_86" in page
    assert "docker pull example.com/ml:a-2.6.0" in page and not re.search(r"\bsrc=|<link", page)
