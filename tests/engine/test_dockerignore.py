"""Our reading of .dockerignore against BuildKit's own, on random patterns."""

import itertools
import os
import random
import re
import shutil
import subprocess

from imgbuild.engine.client import context_name
from imgbuild.errors import BadInput
from imgbuild.render.user_files import Chooser
from support.skips import engine_lacks

FOLDERS = ["", "a/", "b.pem/", "a/b/", "a/a/", "A/", "a/b/a b/"]
FILES = ["x.pem", ".pem", "ab", "X.PEM", "a+b", "é", "[a]"]
PIECES = ["*", "**", "**/", "/", "/", "?", "a", "a", "b", ".pem", "x", "[ab]", "[^a]", "[a-c]", "\\[", "+", "é", "./", " "]  # fmt: skip
FIXED = [
    "**.pem",
    "**/*.pem\n!a",
    "**/*.pem\n!a/x.pem",
    "*\n!a/b",
    "a/**",
    "**",
    "a\n!**/ab",
    "/a/../A/",
    "**b",
]


def listing(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}


def test_we_take_the_files_that_buildkit_takes(has_buildkit, tmp_path):
    if not has_buildkit:
        engine_lacks("this engine has no BuildKit, or buildx is not installed")
    chance = random.Random(21)

    def line():
        return ("!" if chance.random() < 0.3 else "") + "".join(
            chance.choices(PIECES, k=chance.randint(1, 4))
        )

    texts = [*FIXED, *("\n".join(line() for _ in range(chance.randint(1, 3))) for _ in range(150))]
    texts = [text for text in texts if not re.search(r"^![ /]*(\./ *)*$", text, re.M)]  # an error
    for number, text in enumerate(texts):
        for folder, file in itertools.product(FOLDERS, FILES):
            (tmp_path / f"c{number}" / folder).mkdir(parents=True, exist_ok=True)
            (tmp_path / f"c{number}" / folder / file).touch()
        (tmp_path / f"c{number}/.dockerignore").write_text(text)

    program = ["docker-buildx"] if shutil.which("docker-buildx") else ["docker", "buildx"]
    (tmp_path / "empty").mkdir()
    for start in range(0, len(texts), 40):
        names = [f"c{number}" for number in range(start, min(start + 40, len(texts)))]
        steps = "".join(f"COPY --from={name} . /{name}/\n" for name in names)
        contexts = [f"--build-context={name}={name}" for name in names]
        subprocess.run(
            [*program, "build", "--quiet", "--file=-", "--output=out", *contexts, "empty"],
            input=f"FROM scratch\n{steps}".encode(),
            cwd=tmp_path,
            env=os.environ | {"BUILDX_BUILDER": context_name()},
            check=True,
        )

    differences = {}
    for number, text in enumerate(texts):
        context = tmp_path / f"c{number}"
        try:
            taken = Chooser(context, set()).tree("files/0", context)
        except BadInput:
            taken = {}
        ours = {name.removeprefix("files/0/") for name, entry in taken.items() if entry.is_file}
        if ours != (theirs := listing(tmp_path / "out" / context.name)):
            differences[text] = {"only ours": ours - theirs, "only BuildKit's": theirs - ours}
    assert not differences and not list(tmp_path.glob("out/c0/**/*.pem"))
