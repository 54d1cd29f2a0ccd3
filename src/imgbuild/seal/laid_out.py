"""The seal of an image that imgbuild has laid out from a lock."""

from typing import Any

from imgbuild import frameworks
from imgbuild.audit import locked_packages
from imgbuild.build.inputs import BuildInputs
from imgbuild.layers.contents import Records
from imgbuild.lock.lockfile import Lock, with_source_names
from imgbuild.model import Requirements
from imgbuild.oci.description import Description
from imgbuild.reference import sonames
from imgbuild.scan.environment import Observed
from imgbuild.scan.tree import NULL_DRIVER
from imgbuild.seal import launcher_config, layer, settings
from imgbuild.support.text import numbers
from imgbuild.verdict.installed.assess import Audit


def seal(
    inputs: BuildInputs,
    lock: Lock,
    image: Description,
    audit: Audit,
    records: Records,
    started: Observed | None,
) -> layer.Seal:
    cell, wanted = inputs.cell, with_source_names(inputs.cell.requirements, lock.sources)
    framework = frameworks.ALL[wanted.framework]
    stack = audit.stack_of(framework.runtime)
    launcher = launcher_config.launcher(cell, audit, stack, _named(wanted, lock))
    if framework.language == "python":
        launcher["locked"] = locked_packages.versions(wanted, lock, audit.tree)
    if started:
        launcher |= {"program": started.python, "variables": started.variables}
    sites = {each.entry.name: each.entry.file.rpartition("/")[0] for each in audit.packages}
    for package in launcher["packages"]:
        site = sites[package["name"]]
        if site and not locked_packages.HOME.fullmatch(site):  # a step installed it in a venv, say
            package["site"] = site
    files = {NULL_DRIVER: layer.null_driver_for(audit, cell.platform)}
    if modules := [module for each in launcher["packages"] for module in each["modules"]]:
        python = "{}.{}".format(*numbers(lock.versions()["python"]))
        line = f"import imgbuild_guest.hook as hook; hook.install({modules!a})\n"
        files[f"/opt/conda/lib/python{python}/site-packages/imgbuild_packages.pth"] = line.encode()
    about = layer.Contents(
        framework=framework.name,
        version=lock.resolved or wanted.version,
        base_name=inputs.base_name,
        base=inputs.base,
        launcher=launcher,
        files=files,
        held=lock.held or (),
    )
    return layer.make(inputs, settings.finished(cell, image), audit, about, records)


def _named(wanted: Requirements, lock: Lock) -> list[dict[str, Any]]:
    """The packages that the import test tries."""
    if lock.npm:
        names = sorted(
            {text.rpartition("@")[0] for text in wanted.packages.named}
            - {*wanted.packages.optional}
        )
        versions = (lock.npm["packages"][f"node_modules/{name}"]["version"] for name in names)
        return [{"name": n, "version": v} for n, v in zip(names, versions, strict=True)]
    from_conda = sorted(
        {spec.split()[0] for spec in wanted.packages.conda} - {*wanted.packages.optional}
    )
    own = {pin.name for pin in lock.sources or () if pin.kind == "path" and not pin.file}
    return [
        {"name": name, "is_own": name in own}
        for name in dict.fromkeys([*locked_packages.named(wanted, lock), *from_conda])
        if not sonames.is_toolkit_wheel(name)
    ]
