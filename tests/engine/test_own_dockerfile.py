"""A project's own Dockerfile, on tiny images."""

import re
import shlex

import pytest

from support import binaries
from support.cli import causes, imgbuild
from support.containers import derive, output
from support.skips import CLASSIC_IS_LONG, engine_lacks

START = "ARG IMGBUILD_IMAGE\nFROM ${IMGBUILD_IMAGE} AS runtime\n"
STAGES = """ARG IMGBUILD_IMAGE
ARG TOOLS
FROM ${TOOLS} AS web
ARG TITLE
RUN echo "$TITLE" >/page
FROM ${IMGBUILD_IMAGE} AS runtime
WORKDIR /app
RUN date +%N >made
COPY --from=web /page .
COPY *.sh ./
LABEL org.opencontainers.image.title=mine
ENTRYPOINT ["sh", "start.sh"]
CMD ["world"]
FROM runtime AS broken
RUN false
"""


def shell_in(cell, script):
    """Run the command that a failure has printed."""
    (command,) = re.findall("run: imgbuild (.*)", cell["findings"][0]["fix"])
    return imgbuild(*shlex.split(command), stdin=script).out


@CLASSIC_IS_LONG
@pytest.mark.on_each_engine
def test_it_is_built_sealed_and_started_and_only_its_own_inputs_count(
    client, project, base, builder
):
    project.write({"Dockerfile": STAGES, "start.sh": 'echo "$(cat page) $1 $(id -un) $V"'})
    row = {
        "dockerfile": "Dockerfile",
        "target": "runtime",
        "user": "app",
        "env": {"V": "{release}"},
    }
    project.rows(row | {"build_args": {"TOOLS": base, "TITLE": "hello"}})
    cell = project.run("build").cell
    first = client.images.get(cell["image"]["id"])
    assert output(client, first.id) == "hello world app dev\n"
    assert first.attrs["Config"]["Entrypoint"][-3:] == [
        "/usr/local/bin/imgbuild-exec",
        "sh",
        "start.sh",
    ]
    assert first.labels["org.opencontainers.image.title"] == "mine"
    assert "start" in [test["name"] for test in project.run("test").cell["tests"]]
    assert (
        project.write({".env": "TOKEN=unread", "notes.md": ""}).run("build").cell["note"]
        == "up to date"
    )

    project.write({"start.sh": "echo $V"})
    second = client.images.get(project.run("build", "--release=2").cell["image"]["id"])
    assert output(client, second.id) == "2\n"
    before, after = (image.attrs["RootFS"]["Layers"] for image in (first, second))
    assert before[:-2] == after[:-2] and before[-2] != after[-2]


@CLASSIC_IS_LONG
def test_after_a_failure_one_command_opens_the_state_before_it(project, builder):
    steps = "ARG SIZE=3\nWORKDIR /app\nRUN touch before\nRUN touch during \\\n && false\nRUN true\n"
    project.write({"Dockerfile": START + steps}).rows({"dockerfile": "Dockerfile"})
    failed = project.run("build", expect=1).cell
    assert (
        causes(failed) == ["build-failed"]
        and shell_in(failed, "pwd; ls; echo $SIZE") == "/app\nbefore\n3\n"
    )
    failed = (
        project.rows({"run": ["touch /first", "exit 4"], "env": {"A": "b"}})
        .run("build", expect=1)
        .cell
    )
    assert (
        shell_in(failed, "ls /first; echo $A; cat /opt/imgbuild/inputs/run-2.sh")
        == "/first\nb\nexit 4\n"
    )
    failed = (
        project.rows({"tests": ["false"], "entrypoint": ["true"], "user": "app"})
        .run("build", expect=1)
        .cell
    )
    assert shell_in(failed, "id -un") == "app\n"


@pytest.mark.parametrize(
    ("steps", "cause", "said"),
    [
        ("COPY other/*.whl /\nRUN pip install --no-index /*.whl", "python-dependency", "replaced"),
        (
            "COPY other/*.whl /\nRUN python -m venv /v && /v/bin/pip install --no-index /*.whl\n"
            "ENV PATH=/v/bin:$PATH",
            "python-dependency",
            "takes the place",
        ),
        ("COPY other/ops.so /app/", "no-kernel-for-gpu", "sm_50"),
        ('CMD ["python", "gone.py"]', "start-failed", "does not start"),
    ],
)
def test_what_it_breaks_is_refused(project, steps, cause, said):
    project.write(
        {"Dockerfile": START + steps, "other/ops.so": binaries.extension(binaries.fatbin([86]))}
    )
    binaries.torch_wheel(project.folder / "other", "2.5.0")
    cell = project.rows({"dockerfile": "Dockerfile"}).run("build", expect=1).cell
    assert any(f["cause"] == cause and said in f["message"] for f in cell["findings"]), cell[
        "findings"
    ]


@pytest.mark.quick
def test_the_builder_has_the_last_word_on_what_is_used(client, project, base, has_buildkit):
    """imgbuild reads neither a substitution, nor the instructions that a base brings along."""
    if not has_buildkit:
        engine_lacks("only BuildKit substitutes in a variable")
    tool = f"{project.repository}-tool"
    stages = f"ARG V=1_2\nARG IMGBUILD_IMAGE\nFROM {tool}:${{V/_/.}} AS tool\n"
    project.write({"Dockerfile": stages + START + "COPY --from=tool /out /out\nUSER 0:0"})
    project.rows({"dockerfile": "Dockerfile", "user": "app"})
    for word, setting in (("one", "a"), ("two", "a"), ("two", "b")):
        steps = f"RUN mkdir /out && echo {word} >/out/word\nONBUILD COPY *.ini /out/"
        derive(client, base, steps).tag(tool, "1.2")
        image = project.write({"app.ini": f"{setting}\n"}).run("build").cell["image"]["id"]
        said = output(client, image, ["sh", "-c", "cat /out/word /out/app.ini; id -un"])
        assert said.split() == [word, setting, "app"]
    assert project.run("build").cell["note"] == "up to date"


def test_a_file_that_looks_like_a_secret_is_judged_by_whether_it_reaches_a_layer(project, base):
    reading = f"ARG IMGBUILD_IMAGE\nFROM {base} AS web\nCOPY . /web\n{START}COPY --from=web /web/"
    project.write({".env": "TOKEN=unshared\n", "page": ""}).rows({"dockerfile": "Dockerfile"})
    project.write({"Dockerfile": reading + "page /"}).run("build")
    cell = project.write({"Dockerfile": reading + ".env /kept"}).run("build", expect=1).cell
    assert causes(cell) == ["secret-copied"] and cell["findings"][0]["evidence"] == [".env"]


def test_the_layers_prove_its_descent(project, base, has_buildkit):
    """Only the builder knows what this FROM names."""
    if not has_buildkit:
        engine_lacks("only BuildKit defines BUILDARCH")
    text = (
        f"ARG IMGBUILD_IMAGE\nFROM {base} AS amd64\nFROM {base} AS arm64\nFROM ${{BUILDARCH/x/y}}\n"
    )
    done = (
        project.write({"Dockerfile": text})
        .rows({"dockerfile": "Dockerfile"})
        .run("build", expect=2)
    )
    assert "lacks the layers" in done.err and "FROM ${IMGBUILD_IMAGE}" in done.err


def test_a_secret_is_offered_by_name_and_may_stay_in_no_layer(project, has_buildkit):
    if not has_buildkit:
        engine_lacks("secrets need BuildKit")
    project.env["TOKEN"] = "a-long-secret-value"
    project.rows({"dockerfile": "Dockerfile", "secrets": ["TOKEN"]})
    reading = START + "RUN --mount=type=secret,id=TOKEN "
    project.write({"Dockerfile": reading + "grep -c value /run/secrets/TOKEN"}).run("build")
    project.write({"Dockerfile": reading + "base64 /run/secrets/TOKEN >/kept\nRUN rm /kept"})
    (found,) = project.run("build", expect=1).cell["findings"]
    assert found["cause"] == "secret-copied" and "TOKEN in /kept" in found["message"]
    project.write({"Dockerfile": reading + "cat /run/secrets/TOKEN && false"})
    done = project.run("build", expect=1)
    assert "a-long" not in done.out + done.err + shell_in(
        done.cell, "env; cat /run/secrets/*; true"
    )
