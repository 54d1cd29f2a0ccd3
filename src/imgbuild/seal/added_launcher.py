"""Adding the launcher to the program's Python, in an image that imgbuild has not assembled."""

from imgbuild import frameworks
from imgbuild.model import Cell
from imgbuild.model.runtime import Launcher, NamedPackage
from imgbuild.render.context import list_guest_files, render_stack_file
from imgbuild.scan.environment import Environment
from imgbuild.scan.metadata import Distribution, distributions
from imgbuild.scan.tree import NULL_DRIVER
from imgbuild.seal import launcher_config, layer
from imgbuild.seal.decision_table import make_decision_table
from imgbuild.verdict.installed.assess import Audit
from imgbuild.verdict.installed.stack import FoundStack

_HOME = "/opt/imgbuild/python"
_COMMAND = """#!{python}
import sys
sys.path[0] = {home!a}
from imgbuild_guest.__main__ import main
sys.exit(main({name!a}, *sys.argv[1:]))
"""


def make_launcher(
    cell: Cell, audit: Audit, python: Environment, stacks: list[FoundStack]
) -> Launcher:
    """Return the launcher's settings, for the frameworks that this Python imports."""
    loose = {each.entry.name for each in audit.packages if each.entry.source == "files"}
    names = [*cell.config.require, *_list_clashing(cell, audit, python)]
    named = [NamedPackage(name=n, is_own=False) for n in dict.fromkeys(names) if n not in loose]
    launcher = launcher_config.make_launcher(cell, audit, next(iter(stacks), None), named)
    if launcher.table and (archs := launcher_config.judge_required_packages(audit)):
        # A GPU is used only if every framework supports it.
        launcher.table = make_decision_table(archs, cell.targets.allow_jit)
    required = {each.entry.name for each in audit.packages if each.required}
    for package in launcher.packages:
        package.optional |= package.name not in required
    launcher.measured += tuple(d.folder for each in stacks[1:] for d in each.install.distributions)
    launcher.python = python.program
    launcher.links_driver = any(each.linking_driver for each in stacks)
    launcher.modules = tuple(module for each in stacks for module in each.framework.modules)
    launcher.cpu_env = {k: v for each in stacks for k, v in each.framework.cpu_env.items()}
    # Its libraries need not be on the loader's path, and nothing promises a whole compiler.
    launcher.untested = ("cuda-libraries", "torch-compile", "triton")
    return launcher


def _list_clashing(cell: Cell, audit: Audit, python: Environment) -> list[str]:
    """Name the packages that nothing depends on, and that need another release of a package.

    `pip check` would name them. Whether that matters is left to their import.
    """
    packages = [each for each in distributions(audit.tree) if each.root in python.folders]
    packages.sort(key=lambda each: python.folders.index(each.root), reverse=True)
    by_name = {each.name: each for each in packages}
    depended_on = {needed.name for each in by_name.values() for needed in each.requires()}

    def has_clash(package: Distribution) -> bool:
        present = ((r, by_name[r.name].version) for r in package.requires() if r.name in by_name)
        return any(
            not needed.specifier.contains(version, prereleases=True) for needed, version in present
        )

    spared = {*depended_on, *cell.requirements.packages.optional}
    return sorted(name for name, each in by_name.items() if name not in spared and has_clash(each))


def make_files(
    cell: Cell,
    audit: Audit,
    python: Environment,
    stacks: list[FoundStack],
    launcher: Launcher,
) -> dict[str, bytes]:
    """Return the launcher's code, its commands, its hook and the null driver, by their paths."""
    framework = stacks[0].framework if stacks else frameworks.ALL["cuda"]
    modules = [*launcher.modules, *(m for each in launcher.packages for m in each.modules)]
    hook = f"{_HOME}\nimport imgbuild_guest.hook as hook; hook.install({modules!a})\n"
    texts = {
        f"{python.site}/imgbuild.pth": hook,
        f"{_HOME}/imgbuild_guest/stack.json": render_stack_file(framework, cell),
    }
    for name in ("doctor", "smoke"):
        script = _COMMAND.format(python=python.program, home=_HOME, name=name)
        texts[f"/usr/local/bin/imgbuild-{name}"] = script
    code = {name: data for name, data in list_guest_files().items() if name.endswith(".py")}
    return {
        NULL_DRIVER: layer.make_null_driver(audit, cell.platform),
        **{f"{_HOME}/imgbuild_guest/{name}": data for name, data in code.items()},
        **{path: text.encode() for path, text in texts.items()},
    }
