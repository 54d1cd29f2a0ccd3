"""What the seal says of an image that imgbuild has assembled from a lockfile."""

from imgbuild import frameworks
from imgbuild.audit import locked_packages
from imgbuild.build.inputs import BuildInputs
from imgbuild.lock.lockfile import Lock, add_source_names
from imgbuild.model import RELEASE, Cell, Requirements
from imgbuild.model.placeholders import needs_stored_value
from imgbuild.model.runtime import ASSEMBLED, NamedPackage, Runtime
from imgbuild.oci.description import Description
from imgbuild.reference import sonames
from imgbuild.render.dockerfile import split_by_use_of_release
from imgbuild.scan.tree import NULL_DRIVER
from imgbuild.seal import launcher_config
from imgbuild.seal.layer import SealContents, make_null_driver
from imgbuild.seal.settings import apply_row_settings
from imgbuild.support.text import numbers
from imgbuild.verdict.installed.assess import Audit


def finish_settings(cell: Cell, image: Description) -> Description:
    """Apply the settings that had to wait until the project's Dockerfile had been built."""
    labels = {name: text for name, text in cell.config.labels if needs_stored_value(text)}
    if not cell.config.dockerfile:
        return apply_row_settings(cell, image, labels) if labels else image
    labels |= {name: text for name, text in cell.config.labels if RELEASE in text}
    _, env = split_by_use_of_release(cell)
    return apply_row_settings(cell, image, labels, env, ASSEMBLED.entrypoint_prefix)


def describe_seal(inputs: BuildInputs, lock: Lock, audit: Audit, runtime: Runtime) -> SealContents:
    cell, wanted = inputs.cell, add_source_names(inputs.cell.requirements, lock.sources)
    framework = frameworks.ALL[wanted.framework]
    stack = audit.stack_of(framework.runtime)
    launcher = launcher_config.make_launcher(cell, audit, stack, _list_named(wanted, lock))
    if framework.language == "python":
        launcher.locked = locked_packages.installed_versions(wanted, lock, audit.tree)
    sites = {each.entry.name: each.entry.file.rpartition("/")[0] for each in audit.packages}
    for package in launcher.packages:
        site = sites[package.name]
        if site and not locked_packages.HOME.fullmatch(site):  # a step installed it in a venv, say
            package.site = site
    files = {NULL_DRIVER: make_null_driver(audit, cell.platform)}
    if modules := [module for each in launcher.packages for module in each.modules]:
        python = "{}.{}".format(*numbers(lock.versions()["python"]))
        line = f"import imgbuild_guest.hook as hook; hook.install({modules!a})\n"
        files[f"/opt/conda/lib/python{python}/site-packages/imgbuild_packages.pth"] = line.encode()
    return SealContents(
        framework=framework.name,
        version=lock.resolved or wanted.version,
        base_name=inputs.base_name,
        base=inputs.base,
        launcher=launcher,
        runtime=runtime,
        files=files,
        held=lock.held or (),
    )


def _list_named(wanted: Requirements, lock: Lock) -> list[NamedPackage]:
    """Return the packages that the import test tries."""
    optional = set(wanted.packages.optional)
    if lock.npm:
        names = sorted({text.rpartition("@")[0] for text in wanted.packages.named} - optional)
        locked = lock.npm["packages"]
        return [NamedPackage(name=n, version=locked[f"node_modules/{n}"]["version"]) for n in names]
    from_conda = sorted({spec.split()[0] for spec in wanted.packages.conda} - optional)
    own = {pin.name for pin in lock.sources or () if pin.kind == "path" and not pin.file}
    return [
        NamedPackage(name=name, is_own=name in own)
        for name in dict.fromkeys([*locked_packages.list_named(wanted, lock), *from_conda])
        if not sonames.is_toolkit_wheel(name)
    ]
