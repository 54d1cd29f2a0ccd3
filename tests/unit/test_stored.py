"""What users stored with a release still opens, and still has the hashes that it had."""

import json
from dataclasses import replace
from types import SimpleNamespace

import pytest

from imgbuild import manifest
from imgbuild.build import inputs
from imgbuild.lock import lockfile
from imgbuild.lock.row_hash import is_current
from imgbuild.model import Component
from imgbuild.oci.description import Description
from imgbuild.seal.layer import is_intact
from imgbuild.spec.expand import load
from imgbuild.workflow.results import hash_row
from imgbuild.workflow.workspace import read_record
from support.cli import ROOT

STORED = ROOT / "tests/stored"
# What 54e0bfd worked out for each sample: the row's key, and its source and recipe hashes.
HASHES = {
    "": ("c89d3f45e2a5", "7b29bf82416f", "f6cb1e11cb30"),
    "project": ("8603ce6fd714", "fb427c8bb9b6", "a6199c40950b"),
    "54e0bfd": ("f48813d34cca", "0f23e38ff5f4", "9c8c16fc639a"),
}


def cell_of(sample):
    (cell,) = load(STORED / sample / "matrix.yaml").cells
    return cell


def build_inputs(cell, monkeypatch):
    """For fixed files and a fixed base, and the version that the hashes were taken with."""
    monkeypatch.setattr(inputs, "__version__", "0.2.0")
    context = SimpleNamespace(digests={"Dockerfile": "0" * 64}, git_states={}, parents={})
    source = inputs.source_hash(cell, context)
    base = SimpleNamespace(layers=("sha256:0",), env={"PATH": "/bin"}, settings={})
    return inputs.BuildInputs(
        cell=cell, source=source, unreleased_source=source, base=base, override=None
    )


@pytest.mark.parametrize("sample", HASHES)
def test_a_stored_lock_is_current_and_is_written_back_unchanged(sample):
    stored = lockfile.read(STORED / sample)
    cell = cell_of(sample)
    assert is_current(stored, cell.requirements, cell.targets)
    assert stored.text() == (STORED / sample / "lock.json").read_text()


@pytest.mark.parametrize("sample", HASHES)
def test_the_hashes_in_records_and_tags_are_what_they_were(sample, monkeypatch):
    made_from = build_inputs(cell_of(sample), monkeypatch)
    assert (hash_row(cell_of(sample)), made_from.source, made_from.recipe) == HASHES[sample]
    assert made_from.full_hash([]) == made_from.recipe


def test_the_hash_of_inputs_with_debian_packages_is_what_it_was(monkeypatch):
    made_from = build_inputs(cell_of("54e0bfd"), monkeypatch)
    wanted = replace(made_from.cell.requirements, apt=("git",))
    with_apt = replace(made_from, cell=replace(made_from.cell, requirements=wanted))
    assert with_apt.full_hash([Component(kind="deb", name="git", version="1")]) == "9c8c162ce16e"


@pytest.mark.parametrize("sample", ["", "54e0bfd"])
def test_a_stored_record_and_manifest_open_whole(sample):
    stored = json.loads((STORED / sample / "record.json").read_text())
    record = read_record(STORED / sample / "record.json")
    assert [test.name for test in record.tests] == [test["name"] for test in stored["tests"]] != []
    assert record.row in (None, hash_row(cell_of(sample)))
    text = (STORED / sample / "manifest.json").read_text()
    assert json.loads(manifest.parse(text).text()) == json.loads(text)


def test_a_published_image_is_still_known_as_sealed_and_unchanged():
    image = Description.parse(json.loads((STORED / "54e0bfd/config.json").read_text()))
    sealed = manifest.from_labels(image.labels)
    assert sealed.id == "app-12.4" and is_intact(image, sealed)
    assert not is_intact(replace(image, layers=(*image.layers, "sha256:0")), sealed)
