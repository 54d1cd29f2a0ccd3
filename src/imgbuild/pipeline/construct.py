"""A context to an image, with the builder's log, its progress, and what a failure means."""

import re
import tempfile
from collections.abc import Callable, Mapping

from imgbuild.diagnose.logs import explain_text
from imgbuild.engine.build import BuildError, build
from imgbuild.engine.client import Engine, ImageInfo
from imgbuild.errors import Unavailable
from imgbuild.model import Cell, Finding
from imgbuild.pipeline.results import Refused, result
from imgbuild.pipeline.workspace import Workspace
from imgbuild.render import archive
from imgbuild.render.user_files import UserFile
from imgbuild.sources.download import INDEX_FIX

_INDEX_TROUBLE = re.compile(
    "Failed to (fetch|download)(?! and build)|error sending request|Download error|HTTP status"
    "|could not be queried|lack of valid authentication|Temporary failure resolving"
    "|Hash mismatch|SHA256 (sum )?doesn't match|Failed to extract|incorrect download"
    "|ECONN|ETIMEDOUT|ENOTFOUND|EAI_AGAIN|EINTEGRITY",
    re.I,
)
_CONTEXT_IN_MEMORY = 4 << 20


def construct(
    engine: Engine,
    workspace: Workspace,
    cell: Cell,
    entries: Mapping[str, bytes | UserFile],
    *,
    log: Callable[[str], object],
    on_step: Callable[[int, int, str], object] = lambda *_: None,
    arguments: Mapping[str, str] | None = None,
    network: str | None = None,
    use_cache: bool = True,
) -> ImageInfo:
    ours = False  # a step from the cache is another folder's to prune

    def on_line(line: str) -> None:
        nonlocal ours
        log(line)
        if step := re.match(r"Step ([0-9]+)/([0-9]+) : (.*)", line):
            ours = not step[3].startswith("FROM")
            on_step(int(step[1]), int(step[2]), step[3])
        elif line == " ---> Using cache":
            ours = False
        elif ours and (made := re.fullmatch(" ---> ([0-9a-f]{12})", line)):
            workspace.note_image(made[1])

    with tempfile.SpooledTemporaryFile(_CONTEXT_IN_MEMORY) as tar:
        archive.write_tar(entries, tar)
        tar.seek(0)
        try:
            built = build(
                engine,
                tar,
                on_line=on_line,
                arguments=arguments,
                network=network,
                use_cache=use_cache,
            )
        except BuildError as error:
            raise _failure(cell, error) from error
    if not (image := engine.image(built)):
        raise Unavailable(f"the image of {cell.id} was removed as it was built", "Run again.")
    return image


def _failure(cell: Cell, error: BuildError) -> Exception:
    said = [
        line.strip() for line in error.tail if not line.startswith((" ---> ", "Removing inter"))
    ]
    place = f"The whole log is .imgbuild/logs/{cell.id}.log."
    trouble = [line for line in said if _INDEX_TROUBLE.search(line)]
    if trouble and not any("Failed to build" in line for line in said):
        detail = " ".join(said[said.index(trouble[0]) :][:8])[:600]
        return Unavailable(
            f"an index failed while {cell.id} was built: {detail}", f"{INDEX_FIX} {place}"
        )
    finding = Finding(
        cause="build-failed",
        severity="error",
        message=f"{cell.id} did not build",
        evidence=tuple(dict.fromkeys([*said[:1], *said[-6:], error.message])),
        fix=f"Correct what that step installs. {place}",
    )
    explained = [f for f in explain_text("\n".join(said)) if f.severity == "error"]
    return Refused(result(cell, findings=(finding, *explained)))
