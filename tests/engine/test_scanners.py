"""Scanners find the same system and packages in imgbuild's SBOM as in syft's own."""

import json
import os
import subprocess

import pytest

pytestmark = pytest.mark.long


def run(*command):
    env = os.environ | {"SYFT_CHECK_FOR_APP_UPDATE": "false"}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def read_with_syft(sbom):
    """Grype reads an SBOM with this same code, and cannot run without its advisories."""
    found = run("syft", "convert", sbom, "--output=json")
    packages = (each for each in found["artifacts"] if each["type"] == "deb")
    return (found["distro"]["id"], found["distro"]["versionID"]), {p["purl"] for p in packages}


def read_with_trivy(sbom):
    options = ["--scanners=license", "--list-all-pkgs", "--format=json", "--offline-scan"]
    found = run("trivy", "sbom", *options, "--skip-version-check", "--disable-telemetry", sbom)
    (system,) = (each for each in found["Results"] if each.get("Class") == "os-pkgs")
    return found["Metadata"]["OS"], {p["Name"]: p["SrcName"] for p in system["Packages"]}


def test_the_system_and_its_source_packages_are_found(client, app, tmp_path):
    image = app.rows({}).run("build").cell["image"]["id"]
    app.run("report")
    (ours,) = app.folder.glob(".imgbuild/report/**/*.cdx.json")
    with (tmp_path / "image.tar").open("wb") as archive:
        archive.writelines(client.api.get_image(image))
    theirs = tmp_path / "syft.cdx.json"
    scanned = run("syft", "scan", f"docker-archive:{archive.name}", "--output=cyclonedx-json@1.6")
    theirs.write_text(json.dumps(scanned))
    system, packages = read_with_syft(ours)
    assert system == ("debian", "12") and any("upstream=glibc" in purl for purl in packages)
    assert (system, packages) == read_with_syft(theirs)
    (system, sources), (their_system, their_sources) = map(read_with_trivy, (ours, theirs))
    assert system == their_system and sources.keys() == their_sources.keys()
    assert sources["libc6"] == "glibc"
