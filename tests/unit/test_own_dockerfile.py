"""Reading a project's Dockerfile: its inputs, and what `init` makes of it."""

import subprocess

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from imgbuild.errors import BadInput
from imgbuild.render import own_dockerfile
from imgbuild.spec import dockerfile
from imgbuild.spec.expand import load
from support.cli import NO_ENGINE, OFFLINE, Project, causes, imgbuild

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
    assert own.bases == (("node:22", "builder"), ("tools:1", "linux/amd64"))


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


def test_a_file_that_it_reads_is_held_to_the_rules_on_secrets(tmp_path):
    project = Project(tmp_path, env=OFFLINE).rows(ROW)
    project.write({"Dockerfile": START + "COPY . .", ".env": "TOKEN=abcdefgh"})
    assert causes(project.run("check", expect=1).cell) == ["secret-copied"]
    project.write({"Dockerfile.dockerignore": ".env"}).run("check")


PIECES = [
    "FROM",
    "COPY",
    "ARG",
    "ENV",
    "RUN",
    " ",
    "\n",
    "\\",
    "$",
    "{",
    "}",
    ":-",
    "<<A",
    "A",
    "--from=",
    "--mount=",
    '"',
    "[",
    "]",
    "#",
    "=",
    "0",
    "AS",
]


@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join))
def test_any_text_gives_instructions_in_order(text):
    ends = [n for each in dockerfile.instructions(text) for n in (each.first, each.end)]
    assert ends == sorted(ends)
    every = dockerfile.stages(text, {})
    assert all(dockerfile.lineage(every, stage)[0] is stage for stage in every)


BEFORE = {
    "nvidia": (
        """FROM node:22 AS web
RUN npm ci
FROM nvidia/cuda:12.4.1-cudnn-runtime-ubuntu22.04 AS runtime
RUN apt-get update && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \\
    python3.10 python3-pip ffmpeg git && rm -rf /var/lib/apt/lists/*
COPY requirements.txt /tmp/
RUN pip3 install -U pip && pip3 install --no-cache-dir -r /tmp/requirements.txt && mkdir /data
CMD ["python3", "app.py"]""",
        {
            "framework": "torch",
            "cuda": 12.4,
            "apt": ["ffmpeg", "git"],
            "requirements": ["requirements.txt"],
        },
        "RUN mkdir /data",
    ),
    "pytorch": (
        'ARG V=2.6.0\nFROM pytorch/pytorch:$V-cuda12.4-cudnn9-runtime\nRUN pip install "six>=1,<2"\n'
        "RUN pip install -e .\n",
        {"framework": "torch", "version": "2.6.0", "cuda": 12.4, "packages": ["six>=1,<2"]},
        "RUN pip install -e .",
    ),
    "tensorflow": (
        "FROM tensorflow/tensorflow:2.15.1-gpu\r\nRUN apt-get update && apt-get install -y $X\r\n",
        {"framework": "tensorflow", "version": "2.15.1"},
        "RUN apt-get update && apt-get install -y $X",
    ),
    "python": (
        "FROM python:3.12-slim\nRUN python -m pip install torch==2.6.0\nUSER 1",
        {"framework": "torch", "python": 3.12, "packages": ["torch==2.6.0"]},
        "USER 1",
    ),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", BEFORE)
def test_init_writes_the_row_and_prints_a_diff_that_applies(tmp_path, name):
    text, expected, kept = BEFORE[name]
    project = Project(tmp_path, env=NO_ENGINE).write({"Dockerfile": text})
    project.write({"requirements.txt": "torch==2.6.0"} if name == "nvidia" else {})
    done = imgbuild("init", "--json", cwd=tmp_path, env=NO_ENGINE)
    (row,) = yaml.safe_load((tmp_path / "matrix.yaml").read_text())["images"]
    assert (expected | {"dockerfile": "Dockerfile"}).items() <= row.items()
    assert (tmp_path / "Dockerfile").read_bytes() == text.encode()
    assert "FROM ${IMGBUILD_IMAGE}" in project.run("check", expect=2).err
    subprocess.run(["git", "apply"], input=done.json["diff"].encode(), cwd=tmp_path, check=True)
    after = (tmp_path / "Dockerfile").read_text()
    assert kept in after and "install" not in after.replace(kept, "")
    project.run("check")


def test_a_template_that_is_not_read_is_pointed_out(tmp_path):
    project = Project(tmp_path, env=OFFLINE).write({"templates/Dockerfile.j2": ""})
    row = {key: value for key, value in ROW.items() if key != "dockerfile"}
    assert "`dockerfile`" in project.rows(row).run("list").err
