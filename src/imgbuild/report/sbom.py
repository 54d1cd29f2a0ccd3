"""A CycloneDX 1.6 bill of materials for one image."""

import json
from collections.abc import Mapping
from typing import Any
from urllib.parse import quote, urlencode

from imgbuild import __version__
from imgbuild.model import Component, RunRecord


def _component(component: Component) -> dict[str, Any]:
    vendor = f"{quote(_split_system(component.system)[0])}/" if component.system else ""
    qualifiers, properties = {"arch": component.arch, "distro": component.system}, {}
    version = component.version
    if component.source:  # advisories name source packages, which each scanner reads its own way
        name, _, source_version = component.source.partition("@")
        upstream = name if source_version == version else component.source
        qualifiers["upstream"] = None if upstream == component.name else upstream
        properties = {
            "aquasecurity:trivy:SrcName": name,
            "aquasecurity:trivy:SrcVersion": source_version,
        }
    if component.kind == "rpm":
        qualifiers["epoch"], _, version = version.rpartition(":")
        qualifiers["upstream"] = (
            component.source and f"{component.source.replace('@', '-')}.src.rpm"
        )
    elif component.kind == "conda" and component.sha256:  # a base's own may be from elsewhere
        qualifiers["channel"] = "conda-forge"
    query = urlencode(sorted((key, value) for key, value in qualifiers.items() if value))
    purl = f"pkg:{component.kind}/{vendor}{quote(component.name)}@{quote(version, safe='')}"
    purl += f"?{query}" if query else ""
    entry: dict[str, Any] = {
        "type": "library",
        "bom-ref": purl,
        "name": component.name,
        "version": component.version,
        "purl": purl,
    }
    if component.sha256:
        entry["hashes"] = [{"alg": "SHA-256", "content": component.sha256}]
    return entry | ({"properties": _as_properties(properties)} if properties else {})


def _split_system(system: str) -> tuple[str, str]:
    """Return the name and the version of a system such as debian-12 or opensuse-leap-15.6."""
    name, _, version = system.rpartition("-")
    return (name, version) if name and version[:1].isdigit() else (system, "")


def _describe_system(system: str) -> dict[str, Any]:
    name, version = _split_system(system)
    properties = _as_properties({"syft:distro:id": name, "syft:distro:versionID": version})
    entry = {"type": "operating-system", "bom-ref": f"os:{system}", "name": name}
    return entry | {"version": version, "properties": properties}


def _as_properties(values: Mapping[str, str]) -> list[dict[str, str]]:
    return [{"name": name, "value": value} for name, value in values.items()]


def sbom(result: RunRecord) -> str:
    components = {entry["bom-ref"]: entry for entry in map(_component, result.built.components)}
    of_system = [_component(each)["bom-ref"] for each in result.built.components if each.system]
    systems = [_describe_system(s) for s in {each.system for each in result.built.components} if s]
    others = [ref for ref in components if ref not in of_system]
    dependencies = [{"ref": result.id, "dependsOn": [*(s["bom-ref"] for s in systems), *others]}]
    dependencies += ({"ref": each["bom-ref"], "dependsOn": of_system} for each in systems)
    properties = {f"imgbuild:label:{name}": value for name, value in result.labels.items()}
    properties |= {f"imgbuild:verdict:{arch}": each.verdict for arch, each in result.archs.items()}
    properties["imgbuild:platform"] = result.platform
    document = {
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {
            **({"timestamp": result.finished} if result.finished else {}),
            "tools": {
                "components": [{"type": "application", "name": "imgbuild", "version": __version__}]
            },
            "component": {
                "type": "container",
                "bom-ref": result.id,
                "name": result.id,
                "version": result.image.digest or result.image.id,
                "properties": _as_properties(properties),
            },
        },
        "components": [*systems, *components.values()],
        "dependencies": dependencies,
    }
    return json.dumps(document, indent=2) + "\n"
