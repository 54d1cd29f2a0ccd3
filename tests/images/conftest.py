"""Real framework images. Each is built from a copy of its matrix, and removed afterwards."""

import os
import re
import shutil
from contextlib import contextmanager

import pytest

from support.cli import ROOT, Project
from support.turns import make_room, prune

OURS = f"imgbuild-test-{os.getpid()}"


@pytest.fixture(scope="session")
def building(client, base, tmp_path_factory):
    @contextmanager
    def build(example, cell_id, repository=OURS, row=None):
        project = Project(tmp_path_factory.mktemp("real"), repository, env={"IMGBUILD_BASE": base})
        if row:
            project.rows(row)
        else:
            source = ROOT / "examples" / example if example else ROOT
            if example:
                shutil.copytree(
                    source,
                    project.folder,
                    dirs_exist_ok=True,
                    ignore=shutil.ignore_patterns(".*", "images"),
                )
            else:
                shutil.copytree(ROOT / "images", project.folder / "images")
            text = re.sub("(?m)^repository: .*", "", (source / "matrix.yaml").read_text())
            (project.folder / "matrix.yaml").write_text(f"{text}repository: {repository}\n")
        try:
            project.cell = project.run("build", "--only", cell_id, timeout=3600).json["cells"][0]
            yield project
        finally:
            for image in client.images.list(repository):
                for tag in (tag for tag in image.tags if tag.startswith(f"{repository}:")):
                    client.images.remove(tag)
            prune(project)
            make_room(client)

    return build
