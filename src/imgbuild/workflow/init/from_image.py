"""`imgbuild init --from IMAGE`: the row that imgbuild would build for what an image holds."""

import json
import os
import tarfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from imgbuild import manifest
from imgbuild.audit.engine_image import record_layers
from imgbuild.audit.image_source import CachedImage, read_tree
from imgbuild.engine import transfer
from imgbuild.engine.client import Engine, EngineImage
from imgbuild.engine.containers import Containers
from imgbuild.errors import BadInput
from imgbuild.layers.contents import Records
from imgbuild.model import AddApt, Cell, LeaveOut, Platform
from imgbuild.scan.tree import Tree
from imgbuild.spec import working, yaml_text
from imgbuild.spec.expand import load
from imgbuild.spec.starter import Fleet
from imgbuild.support import files
from imgbuild.support.cache import Lease
from imgbuild.support.text import listing
from imgbuild.testing.program_python import find_program_environment
from imgbuild.workflow.init.command import WrittenMatrix, write_schema
from imgbuild.workflow.init.image_contents import ImageContents
from imgbuild.workflow.schedule import Outcome


def write_from_image(
    engine: Engine,
    file: Path,
    name: str,
    fleet: Fleet,
    repository: str,
    check: Callable[[Path], Outcome],
) -> WrittenMatrix:
    """Write and check the row. What is run in the image has no network."""
    platform = Platform(fleet.platforms[0]) if fleet.platforms else None
    image = transfer.inspect_and_repair(engine, name, platform) or transfer.pull(
        engine, name, platform or engine.platform
    )
    containers, sealed = (
        Containers(engine, platform=image.platform),
        manifest.from_labels(image.labels),
    )
    with Lease() as lease:
        layers = record_layers(engine, image, Records(lease))
        tree = read_tree(CachedImage(image, Records(lease)))
    if not (python := find_program_environment(containers, image, tree, layers)):
        raise BadInput(f"{name} has no Python to take packages from", "Keep its Dockerfile.")
    asked_for = containers.run(image.id, ["apt-mark", "showmanual"], user="0").out.split()
    of_packages = _paths_of_debian_packages(containers, image, tree)
    contents = ImageContents(
        image, layers, tree, python, asked_for, file.resolve().parent, of_packages
    )
    before = _find_cell(sealed.id, file.with_name(working.DEFAULT.name)) if sealed else None
    archs = fleet.archs or (sealed and (sealed.targets or ("cpu",))) or contents.usual_archs()
    keys = [f"name: {yaml_text.quote(sealed.id)}"] if sealed else []
    keys += [f"archs: {yaml_text.format_list(archs)}", f"platforms: [{image.platform}]"]
    keys += [f"driver: {fleet.driver}"] if fleet.driver else []
    for key in ("tests", "gpu_tests"):
        if before and (scripts := getattr(before.config, key)):
            keys.append(f"{key}: {json.dumps(scripts)}")
    for key in ("tags", "nightly_tags"):
        if before and getattr(before, key):
            keys.append(f"{key}: {yaml_text.format_list(getattr(before, key))}")
    if before and repository == "imgbuild":
        repository = before.repository
        if before.mirrors:
            keys.append(f"repository: {yaml_text.format_list([repository, *before.mirrors])}")
    head = [*yaml_text.format_head(write_schema(file), repository), "", "images:"]

    def checked(added: dict[str, list[str]]) -> Outcome:
        lines = [*head, *yaml_text.format_item([*keys, *contents.write_keys(added)])]
        files.write(file, "\n".join(lines) + "\n")
        return check(file)

    outcome, added = checked({}), dict[str, list[str]]()
    errors = (f for cell in outcome.results for f in cell.findings if f.severity == "error")
    for remedy in (f.remedy for f in errors if isinstance(f.remedy, AddApt | LeaveOut)):
        added.setdefault(remedy.key, []).extend(remedy.names)
    notes = [f"not carried over: {line}" for line in contents.describe_losses()]
    notes += (
        f"added {listing(names)} to `{key}`, as `check` proposed" for key, names in added.items()
    )
    notes += filter(None, [None if "apt" in added else contents.estimate_size()])
    return WrittenMatrix(f" from {name}", checked(added) if added else outcome, notes)


def _paths_of_debian_packages(
    containers: Containers, image: EngineImage, tree: Tree
) -> frozenset[str]:
    """List the paths that dpkg has installed, with the links among their folders followed."""
    if "/var/lib/dpkg/status" not in tree.files:
        return frozenset()
    paths = set[str]()
    with (
        containers.created(image.id, ["/never-started"]) as container,
        containers.open_tar(container, "/var/lib/dpkg/info") as stream,
        tarfile.open(fileobj=stream, mode="r|") as archive,
    ):
        for member in archive:
            if member.name.endswith(".list") and (content := archive.extractfile(member)):
                paths.update(os.fsdecode(content.read()).splitlines())
    split = (path.rpartition("/") for path in paths)
    return frozenset(paths | {f"{tree.resolve(folder)}/{name}" for folder, _, name in split})


def _find_cell(cell_id: str, matrix: Path) -> Cell | None:
    with suppress(BadInput):
        return next((cell for cell in load(matrix).cells if cell.id == cell_id), None)
    return None
