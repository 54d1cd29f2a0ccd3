"""The seal of an image that a project's Dockerfile made alone. It only adds files and labels."""

from typing import Any

from imgbuild import frameworks
from imgbuild.build.inputs import BuildInputs
from imgbuild.engine.client import EngineImage
from imgbuild.layers.contents import Records
from imgbuild.model import Cell
from imgbuild.oci.description import Description
from imgbuild.render.context import guest_files, stack_file
from imgbuild.scan.environment import Environment
from imgbuild.scan.tree import NULL_DRIVER
from imgbuild.seal import launcher_config, layer, settings
from imgbuild.seal.decision_table import decision_table
from imgbuild.verdict.installed.assess import Audit
from imgbuild.verdict.installed.stack import FoundStack

_HOME = "/opt/imgbuild/python"
_COMMAND = """#!{python}
import sys
sys.path[0] = {home!a}
from imgbuild_guest.__main__ import main
sys.exit(main({name!a}, *sys.argv[1:]))
"""


def seal(
    inputs: BuildInputs,
    image: Description,
    audit: Audit,
    python: Environment | None,
    base: tuple[str, EngineImage | None],
    records: Records,
) -> layer.Seal:
    """Make the seal. An image with no Python, or with no claim, gets only the manifest."""
    cell, launcher, files = inputs.cell, {}, {}
    # The first is the one whose smoke tests run: a CUDA build before a CPU build.
    stacks = sorted(audit.stacks, key=lambda each: not each.code.deciders)
    imported = [each for each in stacks if python and each.install.root in python.folders]
    if python and not cell.targets.makes_no_claim:
        launcher = _launcher(cell, audit, imported) | {"python": python.program}
        launcher |= {"variables": dict(python.variables)} if python.variables else {}
        files = _files(cell, audit, python, imported, launcher)
    about = layer.Contents(
        framework=stacks[0].framework.name if stacks else "",
        version=(stacks[0].version or "") if stacks else "",
        base_name=base[0],
        base=base[1],
        launcher=launcher,
        files={audit.tree.resolve(path): data for path, data in files.items()},
    )
    return layer.make(inputs, settings.finished(cell, image), audit, about, records)


def _launcher(cell: Cell, audit: Audit, stacks: list[FoundStack]) -> dict[str, Any]:
    named = [{"name": name, "is_own": False} for name in cell.config.require]
    found = launcher_config.launcher(cell, audit, next(iter(stacks), None), named)
    if "table" in found:  # a GPU is used only if every framework serves it
        archs = launcher_config.required_archs(audit)
        found["table"] = decision_table(archs, cell.targets.allow_jit) if archs else found["table"]
    required = {each.entry.name for each in audit.packages if each.required}
    for package in found["packages"]:
        package["optional"] |= package["name"] not in required
    found["measured"] += (d.folder for each in stacks[1:] for d in each.install.distributions)
    return found | {
        "links_driver": any(each.linking_driver for each in stacks),
        "modules": [module for each in stacks for module in each.framework.modules],
        "cpu_env": {k: v for each in stacks for k, v in each.framework.cpu_env.items()},
        # Its libraries need not be on the loader's path, and nothing promises a whole compiler.
        "untested": ["cuda-libraries", "torch-compile", "triton"],
    }


def _files(
    cell: Cell,
    audit: Audit,
    python: Environment,
    stacks: list[FoundStack],
    launcher: dict[str, Any],
) -> dict[str, bytes]:
    framework = stacks[0].framework if stacks else frameworks.ALL["cuda"]
    modules = [*launcher["modules"], *(m for each in launcher["packages"] for m in each["modules"])]
    hook = f"{_HOME}\nimport imgbuild_guest.hook as hook; hook.install({modules!a})\n"
    texts = {
        f"{python.site}/imgbuild.pth": hook,
        f"{_HOME}/imgbuild_guest/stack.json": stack_file(framework, cell),
    }
    for name in ("doctor", "smoke"):
        script = _COMMAND.format(python=python.program, home=_HOME, name=name)
        texts[f"/usr/local/bin/imgbuild-{name}"] = script
    code = {name: data for name, data in guest_files().items() if name.endswith(".py")}
    return {
        NULL_DRIVER: layer.null_driver_for(audit, cell.platform),
        **{f"{_HOME}/imgbuild_guest/{name}": data for name, data in code.items()},
        **{path: text.encode() for path, text in texts.items()},
    }
