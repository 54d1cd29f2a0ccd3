"""Reading a project's Dockerfile for its inputs."""

import pytest

from imgbuild.errors import BadInput
from imgbuild.model import AMD64, ARM64
from imgbuild.render import own_dockerfile
from imgbuild.spec.expand import load
from support.cli import OFFLINE, Project

ROW = {"framework": "torch", "version": "2.6.0", "archs": ["T4"], "dockerfile": "Dockerfile"}
START = "ARG IMGBUILD_IMAGE\nFROM ${IMGBUILD_IMAGE} AS runtime\n"
FILES = dict.fromkeys(["a.py", "b.py", "my notes", "src/x.py", "src/x.log", "conf/amd64.ini"], "")


def read(folder, text, **row):
    Project(folder).write({**FILES, "Dockerfile": text, ".dockerignore": "**/*.log"}).rows(
        ROW | row
    )
    return own_dockerfile.read(load(folder / "matrix.yaml").cells[0], set())


@pytest.mark.parametrize(
    ("steps", "expected"),
    [
        ("RUN true", ""),
        ("copy --chown=1:1 *.py /app/", "a.py,b.py"),
        ('ADD ["my notes", "https://example.com/a.py", "/x/"]', "my notes"),
        ("COPY a.py \\\n# b.py\n\n  /src/../src /app/", "a.py,src,src/x.py"),
        ("ARG TARGETARCH\nENV D=conf\nCOPY ${D}/$TARGETARCH.ini /", "conf/amd64.ini"),
        ("ARG NAME\nCOPY ${NAME:-b}.py /", "b.py"),
        ("COPY conf/$FROM_THE_BASE /", "conf,conf/amd64.ini"),
        ("RUN --mount=type=cache,target=/c --mount=source=a.py,target=/a true", "a.py"),
        ("RUN cat <<-'END'\nCOPY b.py /\n\tEND\nCOPY <<X a.py /y/\nFROM other\nX", "a.py"),
        ("COPY --from=runtime b.py /", ""),
        ('RUN echo "usage: tool <<INPUT here" >/u\nCOPY a.py /\nRUN cat <<INPUT\nINPUT', "a.py"),
        ("RUN python - << EOF\nfrom os import path\nEOF\nCOPY a.py /", "a.py"),
        ("RUN python - <<END-PY\nfrom os import path\nEND-PY\nCOPY a.py /", "a.py"),
        ("RUN python - <<EOF\n\tEOF\nfrom os import path\nEOF\nCOPY a.py /", "a.py"),
        ("ARG V=x/a.b.c\nARG W=${V##*/}\nCOPY ${W%%.*}.py /", "a.py"),
    ],
)
@pytest.mark.parametrize("saved", [str, lambda text: "\ufeff" + text.replace("\n", "\r\n")])
def test_its_context_has_just_the_files_that_it_reads(tmp_path, steps, expected, saved):
    found = read(tmp_path, saved(START + steps)).files.keys() - {"Dockerfile", ".dockerignore"}
    assert ",".join(sorted(found)) == expected


def test_its_other_bases_are_those_that_the_target_needs(tmp_path):
    text = f"""ARG NODE=20
FROM --platform=$BUILDPLATFORM node:$NODE AS web
FROM golang AS unused
{START.replace("ARG IMGBUILD_IMAGE", "")}COPY --from=0 /a /
RUN --mount=from=tools:1,target=/t true
FROM rust"""
    own = read(tmp_path, "ARG IMGBUILD_IMAGE\n" + text, target="runtime", build_args={"NODE": "22"})
    assert own.bases[ARM64] == (("node:22", ARM64), ("tools:1", AMD64))


def test_an_image_that_is_named_by_the_builders_cpu_or_by_part_of_a_variable(tmp_path):
    text = "ARG V=1.2.3\nFROM tool:${BUILDARCH} AS a\nFROM lib:${V%.*} AS b\n"
    own = read(
        tmp_path, "ARG IMGBUILD_IMAGE\n" + text + START + "COPY --from=a / /\nCOPY --from=b / /"
    )
    assert [name for name, _ in own.bases[ARM64]] == ["lib:1.2", "tool:arm64"]


def test_a_download_that_no_hash_follows_is_listed(tmp_path):
    adds = "ADD https://me:pw@a.invalid/w?key=1 /w\nADD --checksum=sha256:00 https://a.invalid/x /x"
    assert read(tmp_path, START + adds).downloads == ("https://a.invalid/w",)


@pytest.mark.parametrize(
    ("text", "row", "said"),
    [
        (START + "FROM python:3.11\nCOPY --from=runtime / /", {}, "starts from python:3.11"),
        ("FROM ${IMGBUILD_IMAGE}", {}, "Put `ARG IMGBUILD_IMAGE`"),
        (START, {"target": "runtme"}, "Did you mean runtime"),
        ("", {}, "no FROM"),
    ],
)
def test_one_that_cannot_start_from_ours_is_refused_before_any_work(tmp_path, text, row, said):
    with pytest.raises(BadInput, match=said):
        read(tmp_path, text, **row)


def test_a_template_that_is_not_read_is_pointed_out(tmp_path):
    project = Project(tmp_path, env=OFFLINE).write({"templates/Dockerfile.j2": ""})
    row = {key: value for key, value in ROW.items() if key != "dockerfile"}
    assert "`dockerfile`" in project.rows(row).run("list").err
