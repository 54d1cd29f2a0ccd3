"""The audit of an image that a project's Dockerfile made alone."""

from collections.abc import Collection, Sequence
from dataclasses import replace

from imgbuild import frameworks
from imgbuild.audit.own_gpu_code import require_own_gpu_code
from imgbuild.errors import BadInput, CellFailed
from imgbuild.model import Assessment, Cell, Finding
from imgbuild.reference import sonames
from imgbuild.scan import contents
from imgbuild.scan.environment import Environment
from imgbuild.scan.tree import NULL_DRIVER, Tree, lib_and_lib64
from imgbuild.verdict.entries import LOOSE, list_packages
from imgbuild.verdict.installed.assess import Audit, assess
from imgbuild.verdict.per_gpu import Demands

_OF_CUDA = ("cuda-library-mismatch", "cudnn-mismatch")


def audit_dockerfile_image(
    cell: Cell, tree: Tree, python: Environment | None, rpms: Sequence[str], added: Collection[str]
) -> Audit:
    """Judge what the program's Python finds in an image, and the libraries that no Python owns.

    `added` has the paths that the Dockerfile's own steps have added to its base.
    """
    listed = {(c.kind, c.name, c.version): c for c in contents.components(tree, rpms)}
    components = tuple(listed[key] for key in sorted(listed))
    optional = frozenset(cell.requirements.packages.optional)
    if cell.targets.makes_no_claim:
        used = list_nvidia_builds(_hide_unused_packages(tree, python, optional))
        refusals = tuple(_unchecked_nvidia_build(cell, name) for name in used)
        return Audit(Assessment(findings=refusals), tree, [], [], components)
    demanded = Demands(
        **vars(cell.targets),
        required=frozenset(cell.config.require),
        optional=optional,
        features=cell.config.features,
    )
    visible = _hide_unused_packages(tree, python, optional)
    if python:
        visible.files[NULL_DRIVER] = ""  # the seal will add it
    if not cell.targets.cpu:
        demanded = require_own_gpu_code(visible, added, demanded)
    try:
        audit = assess(visible, cell.id, demanded)
    except BadInput as error:  # `require` names a package that the program does not find
        raise CellFailed("python-dependency", error.message, error.fix) from None
    required: set[str | None] = {each.entry.name for each in audit.packages if each.required}
    required |= {name for s in audit.stacks for name in (s.entry.name, s.framework.cpu_wheel)}
    findings = (
        _adjust_severity(cell, f, required).for_dockerfile(cell.dockerfile_name)
        for f in audit.assessment.findings
    )
    assessment = replace(audit.assessment, findings=tuple(findings))
    assessment = assessment.with_python(python.version) if python else assessment
    return replace(audit, assessment=assessment, components=components)


def list_nvidia_builds(tree: Tree) -> list[str]:
    """Name the frameworks in a tree that have code for NVIDIA's GPUs."""
    installs = frameworks.find_installs(tree)
    return sorted({f.name for f, each in installs if any(lib.main for lib in each.libraries)})


def _unchecked_nvidia_build(cell: Cell, framework: str) -> Finding:
    return Finding(
        cause="cuda-library-mismatch",
        severity="error",
        message=f"{cell.id} has `archs: [none]`, and its {framework} is built for NVIDIA's GPUs",
        fix="Name those GPUs under `archs`. If the image is for other GPUs, install their build "
        f"of {framework}; if it uses {framework} only on the CPU, add `optional: [{framework}]`.",
        package=framework,
    )


def _hide_unused_packages(tree: Tree, python: Environment | None, optional: frozenset[str]) -> Tree:
    """Leave out the packages of other environments, hidden copies, and optional frameworks."""
    folders, hidden = python.folders if python else (), set[str]()

    def rank(root: str) -> int:
        return folders.index(root) if root in folders else len(folders)

    first_roots: dict[str, str] = {}
    for framework, install in sorted(frameworks.find_installs(tree), key=lambda p: rank(p[1].root)):
        names = {framework.name, *(each.name for each in install.distributions)}
        is_pythons = bool(install.distributions) or install.root.endswith("-packages")
        is_elsewhere = is_pythons and install.root not in folders
        first = first_roots.setdefault(framework.name, install.root)
        is_behind = install.root in folders and install.root not in lib_and_lib64(first)
        if names & optional or is_elsewhere or is_behind:
            hidden.update(library.path for library in install.libraries)
            hidden.update(each.folder for each in install.distributions)
    for entry in list_packages(tree):
        is_elsewhere = bool(entry.file) and entry.file.rpartition("/")[0] not in folders
        # Any program may load NVIDIA's libraries, through LD_LIBRARY_PATH.
        if entry.source == "pypi" and is_elsewhere and not sonames.is_toolkit_wheel(entry.name):
            hidden.update((entry.file, *(library.path for library in entry.libraries)))
    visible = replace(tree, files=dict(tree.files), links=dict(tree.links), sizes={})
    visible.remove(hidden)
    env = tree.env | dict(python.variables if python else ())
    return replace(visible, sizes=tree.sizes, python_path=folders, env=env)


def _adjust_severity(cell: Cell, finding: Finding, required: set[str | None]) -> Finding:
    """Lower an error to a warning if it need not stop the program.

    The tests will show whether it does.
    """
    if cell.targets.cpu:  # a CUDA build runs on the CPU too
        is_fatal = finding.package in cell.config.require or finding.cause == "platform-mismatch"
    elif finding.package == LOOSE and finding.cause == "system-library-missing":
        is_fatal = False  # most of the files that no package owns are never loaded
    else:
        is_fatal = finding.package in (None, *required) or finding.cause in _OF_CUDA
        is_fatal |= bool(finding.features)
    is_lowered = finding.severity == "error" and not is_fatal
    return replace(finding, severity="warning") if is_lowered else finding
