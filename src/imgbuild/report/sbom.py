"""A CycloneDX 1.6 bill of materials for one image."""

import json
from typing import Any
from urllib.parse import quote

from imgbuild import __version__
from imgbuild.model import Component, RunRecord


def _component(component: Component) -> dict[str, Any]:
    vendor = f"{quote(component.system.split('-')[0])}/" if component.system else ""
    name = f"{vendor}{quote(component.name)}@{quote(component.version, safe='')}"
    purl = f"pkg:{component.kind}/{name}"
    if component.system:
        purl += f"?distro={quote(component.system)}"
    elif component.kind == "conda" and component.sha256:  # a base's own may be from elsewhere
        purl += "?channel=conda-forge"
    entry = {
        "type": "library",
        "bom-ref": purl,
        "name": component.name,
        "version": component.version,
        "purl": purl,
    }
    hashes = [{"alg": "SHA-256", "content": component.sha256}]
    return {**entry, "hashes": hashes} if component.sha256 else entry


def sbom(result: RunRecord) -> str:
    components = {entry["bom-ref"]: entry for entry in map(_component, result.built.components)}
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
                "properties": [
                    {"name": name, "value": value} for name, value in properties.items()
                ],
            },
        },
        "components": list(components.values()),
        "dependencies": [{"ref": result.id, "dependsOn": list(components)}],
    }
    return json.dumps(document, indent=2) + "\n"
