"""The values that tags, labels and build arguments take, and the lines that show progress."""

import pytest

from imgbuild.cli import progress
from imgbuild.model import placeholders
from imgbuild.support.meters import Detail
from support.cli import OFFLINE, Project

VALUES = {"commit": "0123456789abcdef" * 2 + "01234567", "date": "20270102", "env:A": "{date}"}


@pytest.mark.parametrize(
    ("text", "filled"),
    [
        ("sha-{commit:7}", "sha-0123456"),
        ("{commit}", "0123456789ab"),
        ("{date}-{release}", "20270102-{release}"),
        ("{env:A}", "{date}"),  # a value is text
        ('{"date": 1} ${HOME}', '{"date": 1} ${HOME}'),
    ],
)
def test_placeholders_are_filled_once(text, filled):
    assert placeholders.fill(text, VALUES) == filled


@pytest.mark.parametrize(
    ("row", "named"),
    [
        ({"image": "a/b:1", "dockerfile": "Dockerfile"}, "dockerfile"),
        ({"image": "a/b:1", "packages": ["numpy"]}, "packages"),
        ({"image": "a/b:1", "tags": ["{comit}"]}, "comit"),
        ({"dockerfile": "Dockerfile", "build_args": {"BASE": "{image:none}"}}, "none"),
        ({"image": "a/b:1", "tested_on": ["H100"]}, "tested_on"),
    ],
)
def test_a_row_that_cannot_work_is_bad_input(tmp_path, row, named):
    project = Project(tmp_path, env=OFFLINE).write({"Dockerfile": "ARG BASE\nFROM $BASE"})
    done = project.rows({"name": "app", "archs": ["T4"]} | row).run("check", expect=2)
    assert named in done.json["error"]


def test_a_log_gets_a_line_after_a_silence_and_a_terminal_gets_a_bar(capsys, monkeypatch):
    display, detail = progress.Display(is_terminal=False), Detail("torch.whl")
    detail.done, detail.total = 10**9, 4 * 10**9
    display.update("app", "fetching")
    display.update("app", detail)
    display.break_silence()
    assert len(capsys.readouterr().err.splitlines()) == 1
    assert progress.LONGEST_SILENCE < 30
    monkeypatch.setattr(progress, "LONGEST_SILENCE", 0)
    display.break_silence()
    assert "fetching | torch.whl 1.00 GB of 4.00 GB" in capsys.readouterr().err
    assert "[#####---------------]" in display.render().plain
    display.update("app", "")
    assert display.render().plain == ""
